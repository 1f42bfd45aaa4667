//! A parameter's first values, by the rules of `torch.nn.init`.

use super::Param;
use crate::device::HOST;
use crate::error::{check_non_negative, check_size, ensure};
use crate::primitives::Unary;
use crate::shape::fold;
use crate::{Error, Result, Rng, Tensor, ops};

/// To draw a layer's parameter anew, give its [`set_value`](Self::set_value) the value of one of these.
///
/// Each is an error if the shape is too large, or a bound, deviation or gain is negative or not finite.
/// Those that take a gain need two axes or more: `[outputs, inputs, ..]`.
impl Param {
    /// A parameter whose elements are all `value`.
    pub fn filled(shape: &[usize], value: f32) -> Result<Self> {
        Ok(Self::new(ops::filled(HOST, shape, value)?))
    }

    /// A parameter drawn evenly from `-bound` to `bound`.
    pub fn uniform(shape: &[usize], bound: f32, rng: &mut Rng) -> Result<Self> {
        check_non_negative("bound", bound)?;
        let draws = std::iter::repeat_with(|| rng.uniform(-bound, bound));
        Ok(Self::new(Tensor::from_values(shape, draws)?))
    }

    /// A parameter drawn from the normal distribution around zero.
    pub fn normal(shape: &[usize], deviation: f32, rng: &mut Rng) -> Result<Self> {
        check_non_negative("deviation", deviation)?;
        // No draw is beyond 6 deviations, so none overflows.
        ensure(deviation <= 1e37, "deviation", "at most 1e37", format_args!("{deviation:e}"))?;
        let draws = std::iter::repeat_with(|| deviation * rng.normal());
        Ok(Self::new(Tensor::from_values(shape, draws)?))
    }

    /// Glorot and Bengio's (2010): even draws with a variance of `gain² · 2 / (fan_in + fan_out)`.
    pub fn xavier_uniform(shape: &[usize], gain: f32, rng: &mut Rng) -> Result<Self> {
        let (fan_in, fan_out) = fans("xavier_uniform", shape, gain)?;
        Self::uniform(shape, gain * (6.0 / (fan_in + fan_out)).sqrt(), rng)
    }

    /// That of He et al. (2015): even draws with a variance of `gain² / fan_in`. The gain for ReLU, which
    /// is PyTorch's default, is √2.
    pub fn kaiming_uniform(shape: &[usize], gain: f32, rng: &mut Rng) -> Result<Self> {
        let (fan_in, _) = fans("kaiming_uniform", shape, gain)?;
        Self::uniform(shape, gain * (3.0 / fan_in).sqrt(), rng)
    }

    /// `gain` times a matrix with orthonormal columns, or rows if it has fewer of those. The axes after
    /// the first count as one. Made from normal draws, it is uniform over such matrices.
    pub fn orthogonal(shape: &[usize], gain: f32, rng: &mut Rng) -> Result<Self> {
        fans("orthogonal", shape, gain)?;
        let (rows, cols) = fold(shape, 1);
        let draws = std::iter::repeat_with(|| rng.normal());
        let lines =
            ops::orthonormal_rows(Tensor::from_values(&[rows.min(cols), rows.max(cols)], draws)?)?;
        let matrix = if rows < cols { lines } else { ops::swap_axes(&lines, 0, 1)? };
        Ok(Self::new(ops::unary(Unary::Scale(gain), &matrix)?.reshape(shape)?))
    }
}

/// How many inputs each output has, and how many outputs each input.
fn fans(rule: &str, shape: &[usize], gain: f32) -> Result<(f32, f32)> {
    check_non_negative("gain", gain)?;
    match (shape, check_size(rule, shape)?) {
        (&[outputs, inputs, ..], len @ 1..) => Ok(((len / outputs) as f32, (len / inputs) as f32)),
        _ => Err(Error::shape(rule, "[outputs, inputs, ..], with no axis of 0", shape)),
    }
}

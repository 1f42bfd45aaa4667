//! The convolution along each sequence of a ragged batch.

use super::convolution::Convolution;
use crate::error::{check_positive, check_shape, check_size, ensure};
use crate::packed::{Arrangement, Floats, Plain, Ragged, RowMap, Window};
use crate::primitives::Binary;
use crate::{Param, Recorded, Result, Rng, Tensor, ops};

/// PyTorch's `nn.Conv1d`, from a ragged `[N, inputs]` to a ragged `[M, outputs]`. Each sequence gets what
/// it would get alone, with zeros beyond its ends. Its [`Window`] gives the new lengths.
///
/// Its parameters are `weight`, `[outputs, inputs / groups, size]`, and `bias`, `[outputs]`. It computes
/// in f32 on every device. [`Tape::conv1d`](crate::Tape::conv1d) trains it.
///
/// ```
/// use packrnn::{Conv1d, PackedSequence, Rng, Window, ndarray::Array2};
///
/// let halving = Conv1d::new(40, 64, Window::centered(3).stride(2), &mut Rng::new(1))?;
/// let frames = PackedSequence::from_arrays(&[Array2::ones((7, 40)), Array2::ones((10, 40))])?;
/// assert_eq!(halving.forward(&frames)?.lengths(), [4, 5]);
/// # Ok::<(), packrnn::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Conv1d {
    weight: Param,
    bias: Option<Param>,
    inputs: usize,
    window: Window,
}

crate::impl_module!(Conv1d { weight, bias });

impl Conv1d {
    /// A layer with a bias, drawn evenly from ±1/√(`inputs` · size).
    ///
    /// # Errors
    /// If a size, the stride or the dilation is zero or too large.
    pub fn new(inputs: usize, outputs: usize, window: Window, rng: &mut Rng) -> Result<Self> {
        Self::grouped(inputs, outputs, window, 1, rng)
    }

    /// A layer in which each of `groups` equal parts of the outputs reads only its part of the inputs.
    /// With a group for each input it is depthwise.
    ///
    /// # Errors
    /// Also unless `groups` divides both sizes.
    pub fn grouped(
        inputs: usize,
        outputs: usize,
        window: Window,
        groups: usize,
        rng: &mut Rng,
    ) -> Result<Self> {
        check_positive("conv1d: inputs", inputs)?;
        check_positive("conv1d: outputs", outputs)?;
        let divides = inputs.is_multiple_of(groups) && outputs.is_multiple_of(groups);
        ensure(
            divides,
            "conv1d: groups",
            format_args!("a divisor of {inputs} and {outputs}"),
            groups,
        )?;
        window.check()?;
        let bound = ((inputs / groups) as f32 * window.size as f32).sqrt().recip();
        let shape = [outputs, inputs / groups, window.size];
        check_size("conv1d: weight", &shape)?;
        let weight = Param::uniform(&shape, bound, rng)?;
        Ok(Self { weight, bias: Some(Param::uniform(&[outputs], bound, rng)?), inputs, window })
    }

    /// The same layer with no bias.
    #[must_use]
    pub fn without_bias(self) -> Self {
        Self { bias: None, ..self }
    }

    /// `[outputs, inputs / groups, size]`.
    pub fn weight(&self) -> &Param {
        &self.weight
    }

    /// `[outputs]`.
    pub fn bias(&self) -> Option<&Param> {
        self.bias.as_ref()
    }

    /// From `[N, inputs]` to `[M, outputs]`.
    ///
    /// # Errors
    /// If the input has another shape.
    pub fn forward<L: Arrangement>(&self, x: &impl Floats<Form = L>) -> Result<Ragged<Tensor, L>> {
        Ok(self.run(&x.tensor(), x.form())?.output)
    }

    pub(crate) fn run<L: Arrangement>(
        &self,
        x: &Tensor,
        from: &L,
    ) -> Result<Recorded<Ragged<Tensor, L>, Convolution>> {
        check_shape("conv1d: input", x.shape(), &[from.row_count(), self.inputs])?;
        let (onto, taps) = self.window.taps(from)?;
        let record = Convolution {
            input: x.to_device(self.weight.device())?,
            weight: self.weight.value().clone(),
            taps: RowMap::new(
                &[from.row_count()],
                &[onto.row_count(), self.window.size],
                taps,
                Plain,
            ),
        };
        let mut output = record.forward()?;
        if let Some(bias) = &self.bias {
            output = ops::binary(Binary::Add, output, bias.value())?;
        }
        Ok(Recorded { output: Ragged::trusted(output, onto), record })
    }
}

//! The CRF, CTC, a convolution, and cells of one's own, each forward and backward.

use anyhow::{Result, bail};
use packrnn::autograd::expression::{sigmoid, tanh};
use packrnn::packed::{Arrangement, Packing};
use packrnn::{
    Conv1d, Crf, Ctc, Direction, LayerNorm, Linear, Loss, Module, PackedSequence, Reduction, Rng,
    Tape, Tensor, Var, Window,
};
use serde::Deserialize;

use crate::clock::time;
use crate::random;

type Pack = PackedSequence<Var>;

#[derive(Deserialize)]
pub struct Tool {
    tool: String,
    lengths: Vec<usize>,
    /// The tags, the classes, or the inputs and the units.
    width: usize,
    /// The length of each CTC target.
    #[serde(default)]
    labels: Vec<usize>,
    /// A convolution's taps, and its groups.
    #[serde(default)]
    filter: [usize; 2],
}

/// Ba, Kiros and Hinton's cell, as a user would write it.
struct LayerNormLstm {
    from_input: Linear,
    from_state: Linear,
    /// Of the two products, and of the cell state.
    norms: (LayerNorm, LayerNorm, LayerNorm),
}
packrnn::impl_module!(LayerNormLstm { from_input, from_state, norms });

impl LayerNormLstm {
    fn run(&self, tape: &Tape, x: &Pack, zeros: &Tensor) -> packrnn::Result<Pack> {
        let x = tape.layer_norm(&self.norms.0, &tape.linear(&self.from_input, x)?)?;
        let (y, _) = tape.scan(&x, Direction::Forward, [zeros, zeros], |x, [h, c]| {
            let from_state = tape.layer_norm(&self.norms.1, &tape.linear(&self.from_state, &h)?)?;
            let [i, f, g, o] = tape.chunk(&tape.eval(from_state + x)?, 1)?;
            let c = tape.eval(sigmoid(f) * c + sigmoid(i) * tanh(g))?;
            let h = tape.eval(sigmoid(o) * tanh(tape.layer_norm(&self.norms.2, &c)?))?;
            Ok((h.clone(), [h, c]))
        })?;
        Ok(y)
    }
}

impl Tool {
    /// Times `pass` on a random input, and the backward pass from the sum of its result. The weights
    /// change before each, as after an optimiser's step.
    fn run<M: Module>(
        &self,
        mut model: M,
        pass: impl Fn(&Tape, &M, &Pack) -> packrnn::Result<Var>,
    ) -> Result<f64> {
        let rows = random(&[self.lengths.iter().sum(), self.width], &mut Rng::new(2));
        time(|| {
            for (_, param) in model.params_mut() {
                param.values_mut()?;
            }
            let tape = Tape::recording();
            let x = tape
                .input(&PackedSequence::new(rows.clone(), Packing::from_lengths(&self.lengths)?)?);
            let loss = tape.loss(&pass(&tape, &model, &x)?, Loss::Sum)?;
            tape.backward(&loss)
        })
    }

    pub fn seconds(&self) -> Result<f64> {
        let (rng, width, forward) = (&mut Rng::new(1), self.width, Direction::Forward);
        let zeros = Tensor::zeros(&[self.lengths.len(), width])?;
        let mut ids = |lengths: &[usize]| {
            let own = |&length| Vec::from_iter((0..length).map(|_| 1 + rng.below(width - 1)));
            PackedSequence::from_slices(lengths.iter().map(own))
        };
        let (tags, targets) = (ids(&self.lengths)?, ids(&self.labels)?);
        match self.tool.as_str() {
            "crf" => self
                .run(Crf::new(width, rng)?, |tape, crf, x| tape.crf_loss(crf, x, &tags, Loss::Sum)),
            "ctc" => self
                .run(None::<Crf>, |tape, _, x| tape.ctc_loss(&Ctc::new(), x, &targets, Loss::Sum)),
            "conv" => {
                let layer = Conv1d::grouped(
                    width,
                    width,
                    Window::centered(self.filter[0]),
                    self.filter[1],
                    rng,
                )?;
                self.run(layer, |tape, layer, x| Ok(tape.conv1d(layer, x)?.into_data()))
            }
            "max pool" => self.run(None::<Crf>, |tape, _, x| {
                Ok(tape.pool_windows(x, Window::centered(3).stride(2), Reduction::Max)?.into_data())
            }),
            "layer-norm lstm" => {
                let cell = LayerNormLstm {
                    from_input: Linear::new(width, 4 * width, rng)?.without_bias(),
                    from_state: Linear::new(width, 4 * width, rng)?.without_bias(),
                    norms: (
                        LayerNorm::new(4 * width)?,
                        LayerNorm::new(4 * width)?,
                        LayerNorm::new(width)?,
                    ),
                };
                self.run(cell, |tape, cell, x| Ok(cell.run(tape, x, &zeros)?.into_data()))
            }
            "min-gru" => self.run(Linear::new(width, 2 * width, rng)?, |tape, layer, x| {
                let (y, _) = tape.scan(&tape.linear(layer, x)?, forward, [&zeros], |x, [h]| {
                    let [z, candidate] = tape.chunk(&x, 1)?;
                    let h = tape.eval(&h + sigmoid(z) * (candidate - &h))?;
                    Ok((h.clone(), [h]))
                })?;
                Ok(y.into_data())
            }),
            "fused min-gru" => self.run(Linear::new(width, 2 * width, rng)?, |tape, layer, x| {
                let [z, candidate] = tape.chunk(&tape.linear(layer, x)?, 1)?;
                let z = tape.sigmoid(&z)?;
                let (kept, new) = (tape.eval(1.0 - &z)?, tape.eval(z * candidate)?);
                Ok(tape.linear_recurrence(&kept, &new, forward, None)?.into_data())
            }),
            other => bail!("no tool {other}"),
        }
    }
}

//! A regressor on padded float features, with a loss of its own: at each step it gives the mean and
//! the variance of a Gaussian.
//!
//! The target is a running average of one feature minus the other, with noise of deviation 0.1.

use packrnn::ndarray::{Array1, Array2, Array3};
use packrnn::{Cell, Layout, Linear, Loss, Optimizer, PackedSequence, pack_padded};
use packrnn::{Result, Rng, Rnn, Tape, Var, train::Schedule};

const STEPS: usize = 20;

type Features = PackedSequence<Array2<f32>>;
type Targets = PackedSequence<Array1<f32>>;

struct Regressor {
    gru: Rnn,
    head: Linear,
}
packrnn::impl_module!(Regressor { gru, head });

struct Gaussians {
    mean: PackedSequence<Var>,
    log_variance: PackedSequence<Var>,
}

impl Regressor {
    fn predict(&self, tape: &Tape, features: &Features) -> Result<Gaussians> {
        let both = tape.linear(&self.head, tape.rnn(&self.gru, features, None)?.output())?;
        let log_variance = tape.clamp(&tape.index(&both, 1, 1)?, -8.0, 2.0)?;
        Ok(Gaussians { mean: tape.index(&both, 1, 0)?, log_variance })
    }
}

impl Gaussians {
    /// Twice the negative log-likelihood less a constant, over the real tokens.
    fn loss(&self, tape: &Tape, targets: &Targets) -> Result<Var> {
        let square = tape.powf(&tape.sub(targets, &self.mean)?, 2.0)?;
        let scaled = tape.div(&square, &tape.exp(&self.log_variance)?)?;
        tape.loss(&tape.add(&self.log_variance, &scaled)?, Loss::Mean)
    }
}

fn batch(size: usize, rng: &mut Rng) -> Result<(Features, Targets)> {
    let lengths: Vec<_> = (0..size).map(|_| 1 + rng.below(STEPS)).collect();
    let x = Array3::from_shape_simple_fn((size, STEPS, 2), || rng.normal());
    let mut average = 0.0;
    let y = Array2::from_shape_fn((size, STEPS), |(row, step)| {
        let earlier = if step == 0 { 0.0 } else { average };
        average = 0.7 * earlier + 0.3 * (x[[row, step, 0]] - x[[row, step, 1]]);
        average + 0.1 * rng.normal()
    });
    let layout = Layout::BatchFirst;
    Ok((pack_padded(&x, &lengths, layout)?, pack_padded(&y, &lengths, layout)?))
}

/// Returns the root mean square error on new data, and the deviation that the model expects.
pub(crate) fn train() -> Result<(f32, f32)> {
    let rng = &mut Rng::new(1);
    let gru = Rnn::builder(Cell::Gru, 2, 16).build(rng)?;
    let mut model = Regressor { gru, head: Linear::new(16, 2, rng)? };
    let mut optimizer = Optimizer::adamw(2e-2);
    for step in 0..400 {
        let (features, targets) = batch(32, rng)?;
        let tape = Tape::recording();
        let loss = model.predict(&tape, &features)?.loss(&tape, &targets)?;
        optimizer.set_rate_factor(Schedule::cosine(400, 0.0).factor(step));
        optimizer.step(&mut model, &tape.backward(&loss)?)?;
    }
    let (features, targets) = batch(500, rng)?;
    let tape = Tape::inference();
    let Gaussians { mean, log_variance } = model.predict(&tape, &features)?;
    let square = tape.squared_error(&mean, &targets, Loss::Mean)?.item()?;
    let variance = tape.loss(&tape.exp(&log_variance)?, Loss::Mean)?.item()?;
    Ok((square.sqrt(), variance.sqrt()))
}

fn main() -> Result<()> {
    let (error, deviation) = train()?;
    println!("held-out error {error:.3}, where the model expects {deviation:.3}");
    Ok(())
}

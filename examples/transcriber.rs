//! CTC: a convolution halves the frames, and a BiGRU learns to spell them without being shown where
//! each letter lies.
//!
//! The "speech" is made up. Each letter is a noisy tone of a few frames, and a pause follows it.

use packrnn::ndarray::{Array1, Array2};
use packrnn::{
    Cell, Conv1d, Ctc, Linear, Loss, Optimizer, PackedSequence, Result, Rng, Rnn, Tape, Var, Window,
};

/// The letters are the classes from 1. Class 0 is the blank.
const LETTERS: usize = 5;

struct Batch {
    frames: PackedSequence<Array2<f32>>,
    texts: PackedSequence<Array1<usize>>,
}

fn batch(size: usize, rng: &mut Rng) -> Result<Batch> {
    let (mut recordings, mut texts) = (Vec::new(), Vec::new());
    for _ in 0..size {
        let text = Vec::from_iter((0..1 + rng.below(6)).map(|_| 1 + rng.below(LETTERS)));
        let mut sounds = Vec::new();
        for &letter in &text {
            sounds.extend(vec![letter; 2 + rng.below(4)]);
            sounds.extend(vec![0; 2 + rng.below(2)]);
        }
        let energy = |(frame, band)| f32::from(sounds[frame] == band + 1) + 0.15 * rng.normal();
        recordings.push(Array2::from_shape_fn((sounds.len(), LETTERS), energy));
        texts.push(text);
    }
    Ok(Batch {
        frames: PackedSequence::from_arrays(&recordings)?,
        texts: PackedSequence::from_slices(texts)?,
    })
}

struct Transcriber {
    halving: Conv1d,
    rnn: Rnn,
    output: Linear,
}
packrnn::impl_module!(Transcriber { halving, rnn, output });

impl Transcriber {
    fn log_probabilities(&self, tape: &Tape, batch: &Batch) -> Result<PackedSequence<Var>> {
        let features = tape.gelu(&tape.conv1d(&self.halving, &batch.frames)?)?;
        let encoded = tape.rnn(&self.rnn, &features, None)?;
        tape.log_softmax(&tape.linear(&self.output, encoded.output())?, 1)
    }
}

/// Returns the share of new recordings that are spelt right.
pub(crate) fn train() -> Result<f32> {
    let mut rng = Rng::new(1);
    let mut model = Transcriber {
        halving: Conv1d::new(LETTERS, 24, Window::centered(3).stride(2), &mut rng)?,
        rnn: Rnn::builder(Cell::Gru, 24, 24).bidirectional(true).build(&mut rng)?,
        output: Linear::new(48, 1 + LETTERS, &mut rng)?,
    };
    let (ctc, mut optimizer) = (Ctc::new(), Optimizer::adam(1e-2));
    for _ in 0..200 {
        let (batch, tape) = (batch(32, &mut rng)?, Tape::recording());
        let loss = tape.ctc_loss(
            &ctc,
            &model.log_probabilities(&tape, &batch)?,
            &batch.texts,
            Loss::Mean,
        )?;
        optimizer.step(&mut model, &tape.backward(&loss)?)?;
    }

    let test = batch(200, &mut rng)?;
    let frames = model.log_probabilities(&Tape::inference(), &test)?.value();
    let (found, texts) = (ctc.beam_search(&frames, 4)?, test.texts.to_arrays()?);
    println!(
        "{} lies in its frames as {}",
        texts[0],
        ctc.align(&frames, &test.texts)?.to_arrays()?[0]
    );
    let right = found.iter().zip(&texts).filter(|(best, text)| best[0].labels == text.to_vec());
    Ok(right.count() as f32 / texts.len() as f32)
}

fn main() -> Result<()> {
    println!("{:.1}% of new recordings are spelt right", 100.0 * train()?);
    Ok(())
}

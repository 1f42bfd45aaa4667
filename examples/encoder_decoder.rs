//! An attention encoder-decoder of your own, trained from padded batches to reverse sequences.

use packrnn::autograd::{Memory, Score};
use packrnn::models::Search;
use packrnn::ndarray::Array2;
use packrnn::{
    Attention, Cell, Embedding, Layout, Linear, Loss, Optimizer, Result, Rng, Rnn, State, Tape,
    Var, pack_padded,
};

const SYMBOLS: usize = 12;
/// Starts and ends each target.
const END: u32 = 0;

struct Model {
    embedding: Embedding,
    encoder: Rnn,
    decoder: Rnn,
    attention: Attention,
    output: Linear,
}
packrnn::impl_module!(Model { embedding, encoder, decoder, attention, output });

struct Decoding(Memory, State<Var>);

impl Model {
    fn encode(&self, tape: &Tape, padded: &Array2<u32>, lengths: &[usize]) -> Result<Decoding> {
        let embedded =
            tape.embed(&self.embedding, &pack_padded(padded, lengths, Layout::BatchFirst)?)?;
        let encoded = tape.rnn(&self.encoder, &embedded, None)?;
        Ok(Decoding(tape.memory(&self.attention, encoded.output())?, encoded.state().clone()))
    }

    /// Goes on from the given `rows` of the last step, each with its token, and returns the logits.
    fn step(&self, tape: &Tape, at: &mut Decoding, rows: &[usize], tokens: &[u32]) -> Result<Var> {
        let memory = at.0.select(rows)?;
        let state = at.1.try_map(|part| tape.select_rows(part, rows))?;
        let embedded = tape.embed(&self.embedding, tokens)?;
        let stepped = tape.rnn_step(&self.decoder, &embedded, Some(&state))?;
        let attended = tape.attend(&self.attention, &memory, stepped.output())?;
        let both = tape.concatenate([attended.context(), stepped.output()], 1)?;
        *at = Decoding(memory, stepped.state().clone());
        tape.linear(&self.output, &both)
    }
}

/// Padded sources and targets, and the sources' lengths.
fn batch(size: usize, rng: &mut Rng) -> (Array2<u32>, Array2<u32>, Vec<usize>) {
    let lengths: Vec<_> = (0..size).map(|_| 1 + rng.below(8)).collect();
    let sources = Array2::from_shape_simple_fn((size, 8), || 1 + rng.below(SYMBOLS - 1) as u32);
    let reversed = |(row, step): (usize, usize)| {
        if (1..=lengths[row]).contains(&step) { sources[[row, lengths[row] - step]] } else { END }
    };
    (sources.clone(), Array2::from_shape_fn((size, 10), reversed), lengths)
}

/// Returns the share of new sequences that come out exactly right.
pub(crate) fn train() -> Result<f32> {
    let mut rng = Rng::new(1);
    let mut model = Model {
        embedding: Embedding::builder(SYMBOLS, 24).build(&mut rng)?,
        encoder: Rnn::builder(Cell::Gru, 24, 32).bidirectional(true).build(&mut rng)?,
        decoder: Rnn::builder(Cell::Gru, 24, 64).build(&mut rng)?,
        attention: Attention::new(Score::General, 64, 64, &mut rng)?,
        output: Linear::new(128, SYMBOLS, &mut rng)?,
    };
    let mut optimizer = Optimizer::adam(1e-2);
    for update in 0..600 {
        let (sources, targets, lengths) = batch(32, &mut rng);
        let tape = Tape::recording();
        let targets = pack_padded(
            &targets,
            &lengths.iter().map(|len| len + 2).collect::<Vec<_>>(),
            Layout::BatchFirst,
        )?;
        let (inputs, expected) = (targets.trim(0, 1)?, targets.trim(1, 0)?);
        let (mut at, mut logits) = (model.encode(&tape, &sources, &lengths)?, Vec::new());
        // The first step puts the rows in the targets' order. Later ones drop the rows that have ended.
        let (mut rows, tokens) = (inputs.sorted_indices().to_vec(), inputs.data().to_vec());
        for step in inputs.arrangement().step_offsets().windows(2) {
            logits.push(model.step(
                &tape,
                &mut at,
                &rows[..step[1] - step[0]],
                &tokens[step[0]..step[1]],
            )?);
            rows.sort_unstable();
        }
        let logits = tape.pack_steps(&logits, inputs.arrangement())?;
        let loss = tape.cross_entropy(&logits, &expected, Loss::Mean)?;
        let mut gradients = tape.backward(&loss)?;
        gradients.clip_norm(1.0)?;
        optimizer.set_rate_factor(packrnn::train::Schedule::cosine(600, 0.0).factor(update));
        optimizer.step(&mut model, &gradients)?;
    }
    let (sources, targets, lengths) = batch(200, &mut rng);
    let tape = Tape::inference();
    let mut at = model.encode(&tape, &sources, &lengths)?;
    let found = Search::beam(3).run(&[12; 200], END, END, |rows, tokens| {
        let logits = model.step(&tape, &mut at, rows, tokens)?;
        Ok(tape.log_softmax(&logits, 1)?.value().clone())
    })?;
    let right = |&row: &usize| found[row][0].tokens == targets.row(row).to_vec()[1..=lengths[row]];
    Ok((0..200).filter(right).count() as f32 / 200.0)
}

fn main() -> Result<()> {
    println!("{:.1}% of new sequences reversed exactly", 100.0 * train()?);
    Ok(())
}

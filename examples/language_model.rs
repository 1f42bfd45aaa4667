//! The whole flow of a language model: a padded batch with lengths is packed, embedded with masked
//! dropout, run through an LSTM or a GRU, and trained. Flags: `--gru`, `--batch-first`.

use packrnn::ndarray::Array2;
use packrnn::{
    Cell, Embedding, Layout, Linear, Loss, Optimizer, Result, Rng, Rnn, Tape, pack_padded,
};

const WORDS: usize = 30;

struct Model {
    embedding: Embedding,
    rnn: Rnn,
    output: Linear,
}
packrnn::impl_module!(Model { embedding, rnn, output });

/// Sentences that count up in threes from anywhere. The padding, -1, is never read.
fn batch(layout: Layout, rng: &mut Rng) -> (Array2<i64>, Vec<usize>) {
    let lengths: Vec<_> = (0..32).map(|_| 2 + rng.below(11)).collect();
    let mut ids = Array2::from_elem((32, 12), -1);
    for (mut sentence, &length) in ids.rows_mut().into_iter().zip(&lengths) {
        let first = rng.below(WORDS);
        (0..length).for_each(|step| sentence[step] = ((first + 3 * step) % WORDS) as i64);
    }
    (if layout == Layout::BatchFirst { ids } else { ids.reversed_axes() }, lengths)
}

/// Returns the last loss.
pub(crate) fn train(cell: Cell, layout: Layout) -> Result<f32> {
    let mut rng = Rng::new(1);
    let mut model = Model {
        embedding: Embedding::builder(WORDS, 32).dropout(0.1).build(&mut rng)?,
        rnn: Rnn::builder(cell, 32, 64).build(&mut rng)?,
        output: Linear::new(64, WORDS, &mut rng)?,
    };
    let (mut optimizer, mut mean) = (Optimizer::adam(1e-2), 0.0);
    for step in 1..=200 {
        let (padded, lengths) = batch(layout, &mut rng);
        let sentences = pack_padded(&padded, &lengths, layout)?;
        let (inputs, targets) = (sentences.trim(0, 1)?, sentences.trim(1, 0)?);

        let tape = Tape::training(&mut rng);
        let embedded = tape.embed(&model.embedding, &inputs)?;
        let encoded = tape.rnn(&model.rnn, &embedded, None)?;
        let loss =
            tape.linear_cross_entropy(&model.output, encoded.output(), &targets, Loss::Mean)?;
        let mut gradients = tape.backward(&loss)?;
        gradients.clip_norm(1.0)?;
        optimizer.step(&mut model, &gradients)?;

        mean = loss.item()?;
        if step % 40 == 0 {
            println!("step {step}: perplexity {:.2}", mean.exp());
        }
    }
    Ok(mean)
}

fn main() -> Result<()> {
    let given = |flag: &str| std::env::args().any(|argument| argument == flag);
    let cell = if given("--gru") { Cell::Gru } else { Cell::Lstm };
    train(cell, if given("--batch-first") { Layout::BatchFirst } else { Layout::TimeMajor })
        .map(drop)
}

//! `packrnn nmt translate` and `packrnn nmt score`.

use std::io::{BufWriter, Write, stdout};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use packrnn::Device;
use packrnn::models::{Likelihood, Search, TranslateOptions, Translation, Translator};
use packrnn::text::TextReader;
use serde_json::json;

use super::flags::{Columns, Input};
use super::progress::say;

/// The most lines that are answered together.
const BATCH: usize = 512;

/// Answers standard input in batches of the lines that have arrived, so that a typed line waits for
/// no other. The lines before one that cannot be read are still answered.
fn answer_lines<T>(
    mut text: TextReader,
    read: impl Fn(&mut TextReader) -> packrnn::Result<Option<T>>,
    mut answer: impl FnMut(&[T], &mut dyn Write) -> Result<()>,
) -> Result<()> {
    let mut out = BufWriter::new(stdout().lock());
    let mut lines = Vec::new();
    loop {
        let more = read(&mut text).map(|line| line.map(|line| lines.push(line)).is_some());
        if !matches!(more, Ok(true)) || lines.len() == BATCH || !text.has_line_ready() {
            answer(&std::mem::take(&mut lines), &mut out)?;
            out.flush()?;
        }
        if !more? {
            return Ok(());
        }
    }
}

#[derive(Args)]
pub struct Translate {
    /// The model's folder
    #[arg(long, value_name = "DIR")]
    model: PathBuf,
    /// The width of the beam; 1 is greedy
    #[arg(long, value_name = "N", default_value_t = 5)]
    beam: usize,
    /// Answer each line with a JSON array of this many translations and their scores
    #[arg(long, value_name = "N")]
    n_best: Option<usize>,
    /// Hypotheses are ranked by log-probability over length to this power
    #[arg(long, value_name = "POWER", default_value_t = 1.0)]
    length_penalty: f32,
    /// The most tokens in a translation [default: twice the source's, and 20]
    #[arg(long, value_name = "N")]
    max_length: Option<usize>,
    /// Replace each <unk> by the source word that it attends to
    #[arg(long)]
    replace_unknown: bool,
    /// Draw the first sentence's attention as SVG
    #[arg(long, value_name = "FILE")]
    plot_attention: Option<PathBuf>,
    #[command(flatten)]
    input: Input,
}

impl Translate {
    pub fn run(&self, device: &Device) -> Result<()> {
        let model = Translator::load_for_inference(&self.model, device)?;
        let mut options = TranslateOptions::default();
        options.search = Search::beam(self.beam)
            .n_best(self.n_best.unwrap_or(1))
            .length_penalty(self.length_penalty);
        (options.max_length, options.replace_unknown) = (self.max_length, self.replace_unknown);
        // Refuses bad options before anyone has typed a line.
        model.translate(&[""], &options)?;
        let (mut picture, mut number) = (self.plot_attention.as_ref(), 0u64);
        answer_lines(
            self.input.open("-")?,
            |text| text.next().transpose(),
            |lines, out| {
                for found in model.translate(lines, &options)? {
                    number += 1;
                    if found[0].truncated {
                        say(format_args!(
                            "Line {number} is too long: only its first {} tokens are translated.",
                            found[0].source.len()
                        ));
                    }
                    if let Some(path) = picture.take_if(|_| !found[0].source.is_empty()) {
                        super::plots::attention(path, &found[0])?;
                    }
                    let scored = found.iter().map(to_json);
                    match self.n_best {
                        Some(_) => writeln!(out, "{}", scored.collect::<serde_json::Value>())?,
                        None => writeln!(out, "{}", found[0].text)?,
                    }
                }
                Ok(())
            },
        )
    }
}

fn to_json(Translation { text, log_probability, score, .. }: &Translation) -> serde_json::Value {
    json!({ "text": text, "log_probability": log_probability, "score": score })
}

#[derive(Args)]
pub struct Score {
    /// The model's folder
    #[arg(long, value_name = "DIR")]
    model: PathBuf,
    #[command(flatten)]
    columns: Columns,
    #[command(flatten)]
    input: Input,
}

impl Score {
    pub fn run(&self, device: &Device) -> Result<()> {
        let model = Translator::load_for_inference(&self.model, device)?;
        answer_lines(
            self.columns.choose(self.input.open("-")?)?,
            |text| text.next_pair(),
            |pairs, out| {
                for Likelihood { tokens, log_probability, .. } in model.score(pairs)? {
                    ensure!(
                        !log_probability.is_nan(),
                        "the model gives NaN, as if its training had diverged"
                    );
                    let line = json!({ "tokens": tokens, "log_probability": log_probability });
                    writeln!(out, "{line}")?;
                }
                Ok(())
            },
        )
    }
}

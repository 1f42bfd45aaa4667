//! `packrnn nmt translate` and `packrnn nmt score`.

use std::io::{BufWriter, Write, stdout};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use packrnn::Device;
use packrnn::models::{Ensemble, Likelihood, Search, TranslateOptions, Translation, Translator};
use packrnn::text::TextReader;
use serde::Serialize;
use serde_json::json;

use super::flags::{Columns, Input};
use super::pairs::PairReader;
use super::progress::say;

/// The most lines that are answered together.
const BATCH: usize = 512;

/// Answers a text in batches of the lines that have arrived, so that a typed line waits for no other.
/// The lines before one that cannot be read are still answered.
fn answer_lines<Text, Line>(
    mut text: Text,
    read: impl Fn(&mut Text) -> Result<Option<Line>>,
    has_line_ready: impl Fn(&Text) -> bool,
    mut answer: impl FnMut(&[Line], &mut dyn Write) -> Result<()>,
) -> Result<()> {
    let mut out = BufWriter::new(stdout().lock());
    let mut lines = Vec::new();
    loop {
        let more = read(&mut text).map(|line| line.map(|line| lines.push(line)).is_some());
        if !matches!(more, Ok(true)) || lines.len() == BATCH || !has_line_ready(&text) {
            answer(&std::mem::take(&mut lines), &mut out)?;
            out.flush()?;
        }
        if !more? {
            return Ok(());
        }
    }
}

#[derive(Args)]
pub struct Models {
    /// The model's folder. Give the flag several times for an ensemble
    #[arg(long = "model", value_name = "DIR", required = true)]
    folders: Vec<PathBuf>,
}

impl Models {
    pub fn load(&self, device: &Device) -> packrnn::Result<Vec<Translator>> {
        self.folders.iter().map(|folder| Translator::load_for_inference(folder, device)).collect()
    }
}

#[derive(Args)]
pub struct Decoding {
    /// The width of the beam; 1 is greedy
    #[arg(long, value_name = "N", default_value_t = 5)]
    beam: usize,
    /// Hypotheses are ranked by log-probability over length to this power
    #[arg(long, value_name = "POWER", default_value_t = 1.0)]
    length_penalty: f32,
    /// The fewest tokens in a translation
    #[arg(long, value_name = "N", default_value_t = 0)]
    min_length: usize,
    /// The most tokens in a translation [default: twice the source's, and 20]
    #[arg(long, value_name = "N")]
    max_length: Option<usize>,
    /// Replace each <unk> by the source word that it attends to
    #[arg(long)]
    replace_unknown: bool,
}

impl Decoding {
    pub fn options(&self) -> TranslateOptions {
        let mut options = TranslateOptions::default();
        options.search =
            Search::beam(self.beam).length_penalty(self.length_penalty).min_length(self.min_length);
        (options.max_length, options.replace_unknown) = (self.max_length, self.replace_unknown);
        options
    }
}

#[derive(Args)]
pub struct Translate {
    #[command(flatten)]
    models: Models,
    /// The sentences, one a line, or - for standard input
    #[arg(default_value = "-")]
    file: PathBuf,
    /// Another way to name that file
    #[arg(long, value_name = "FILE", conflicts_with = "file")]
    source: Option<PathBuf>,
    /// Answer each line with a JSON array of this many translations, with their scores and alignments. It widens a narrower beam [default: one, as text]
    #[arg(long, value_name = "N")]
    n_best: Option<usize>,
    #[command(flatten)]
    decoding: Decoding,
    /// Draw the first sentence's attention as SVG
    #[arg(long, value_name = "FILE")]
    plot_attention: Option<PathBuf>,
    #[command(flatten)]
    input: Input,
}

impl Translate {
    pub fn run(&self, device: &Device) -> Result<()> {
        let models = self.models.load(device)?;
        let ensemble = Ensemble::new(&models)?;
        let mut options = self.decoding.options();
        options.search = options.search.n_best(self.n_best.unwrap_or(1));
        // Refuses bad options before anyone has typed a line.
        ensemble.translate(&[""], &options)?;
        let (mut picture, mut number) = (self.plot_attention.as_ref(), 0u64);
        answer_lines(
            self.input.open(self.source.as_ref().unwrap_or(&self.file))?,
            |text| Ok(text.next().transpose()?),
            TextReader::has_line_ready,
            |lines, out| {
                for found in ensemble.translate(lines, &options)? {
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
                    if self.n_best.is_some() {
                        let entries: Vec<_> = found.iter().map(NBestEntry::of).collect();
                        writeln!(out, "{}", serde_json::to_string(&entries)?)?;
                    } else {
                        writeln!(out, "{}", found[0].text)?;
                    }
                }
                Ok(())
            },
        )
    }
}

/// The fields of a [`Translation`] that `--n-best` prints.
#[derive(Serialize)]
struct NBestEntry<'a> {
    text: &'a str,
    log_probability: f32,
    score: f32,
    source: &'a [String],
    target: &'a [String],
    alignment: &'a [usize],
    token_log_probabilities: &'a [f32],
}

impl<'a> NBestEntry<'a> {
    fn of(translation: &'a Translation) -> Self {
        Self {
            text: &translation.text,
            log_probability: translation.log_probability,
            score: translation.score,
            source: &translation.source,
            target: &translation.target,
            alignment: &translation.alignment,
            token_log_probabilities: &translation.token_log_probabilities,
        }
    }
}

#[derive(Args)]
pub struct Score {
    #[command(flatten)]
    models: Models,
    /// The pairs, one a line with a tab between its sides, or - for standard input
    #[arg(default_value = "-")]
    file: PathBuf,
    /// The sources in a file of their own
    #[arg(long, value_name = "FILE", requires = "target", conflicts_with_all = ["file", "columns"])]
    source: Option<PathBuf>,
    /// Their translations
    #[arg(long, value_name = "FILE", requires = "source", conflicts_with_all = ["file", "columns"])]
    target: Option<PathBuf>,
    #[command(flatten)]
    columns: Columns,
    #[command(flatten)]
    input: Input,
}

impl Score {
    fn open(&self) -> Result<PairReader> {
        match (&self.source, &self.target) {
            (Some(source), Some(target)) => PairReader::sides(&self.input, source, target),
            _ => Ok(PairReader::Tabs(self.columns.choose(self.input.open(&self.file)?)?)),
        }
    }

    pub fn run(&self, device: &Device) -> Result<()> {
        let models = self.models.load(device)?;
        let ensemble = Ensemble::new(&models)?;
        let pairs = self.open()?;
        answer_lines(pairs, PairReader::next_pair, PairReader::has_pair_ready, |pairs, out| {
            for Likelihood { tokens, log_probability, .. } in ensemble.score(pairs)? {
                ensure!(
                    !log_probability.is_nan(),
                    "the model gives NaN, as if its training had diverged"
                );
                writeln!(
                    out,
                    "{}",
                    json!({ "tokens": tokens, "log_probability": log_probability })
                )?;
            }
            Ok(())
        })
    }
}

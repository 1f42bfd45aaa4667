//! `packrnn nmt eval`, and the test set of `packrnn nmt train`.

use std::fmt;
use std::fs::File;
use std::io::{Write, stdout};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;
use packrnn::Device;
use packrnn::models::{Ensemble, Evaluation, TranslateOptions, Translator};
use packrnn::text::{Bleu, Tokenize};
use serde::Serialize;

use super::flags::{Input, named};
use super::nmt::{Decoding, Models};
use super::pairs::PairReader;
use super::progress::say;

#[derive(Args)]
pub struct Flags {
    #[command(flatten)]
    models: Models,
    /// The sentences to translate, one a line
    #[arg(long, value_name = "FILE")]
    source: PathBuf,
    /// Their right translations
    #[arg(long, value_name = "FILE", visible_alias = "target")]
    reference: PathBuf,
    /// How BLEU splits a line: 13a, char for scripts without spaces, or none for tokenised text
    #[arg(long, value_name = "NAME", default_value = "13a", value_parser = named::<Tokenize>)]
    tokenize: Tokenize,
    /// Write the model's translations to this file
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Print the scores as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    decoding: Decoding,
    #[command(flatten)]
    input: Input,
}

impl Flags {
    pub fn run(&self, device: &Device) -> Result<()> {
        let output = self.output.as_ref().and_then(|path| path.canonicalize().ok());
        let is_output = |path: &PathBuf| output.is_some() && path.canonicalize().ok() == output;
        ensure!(
            !is_output(&self.source) && !is_output(&self.reference),
            "--output would replace a file of the test set"
        );
        let models = self.models.load(device)?;
        let pairs =
            PairReader::sides(&self.input, &self.source, &self.reference)?.into_test_set()?;
        if let Some(path) = &self.output {
            // This finds a bad path before the work is done, and leaves a file's content as it is.
            let opened = File::options().create(true).append(true).open(path);
            opened.with_context(|| path.display().to_string())?;
        }
        let found =
            Ensemble::new(&models)?.evaluate(&pairs, &self.decoding.options(), self.tokenize)?;
        if !found.bleu.is_meaningful() {
            say(format_args!(
                "Warning: BLEU means nothing for these references with the tokeniser {}. Go by chrF, \
                 or use --tokenize char if they are written without spaces.",
                self.tokenize
            ));
        }
        let scores = Scores::new(&found, Some(found.bleu.score()), self.tokenize)?;
        let line = if self.json { serde_json::to_string(&scores)? } else { scores.to_string() };
        let printed = writeln!(stdout(), "{line}");
        if let Some(path) = &self.output {
            let text = found.translations.join("\n") + "\n";
            std::fs::write(path, text).with_context(|| path.display().to_string())?;
        }
        Ok(printed?)
    }
}

#[derive(Serialize)]
pub struct Scores {
    pub perplexity: f64,
    pub bleu: Option<f64>,
    pub chrf: f64,
    tokenize: Tokenize,
    sentences: usize,
}

impl Scores {
    fn new(found: &Evaluation, bleu: Option<f64>, tokenize: Tokenize) -> Result<Self> {
        let (perplexity, sentences) = (found.likelihood.perplexity(), found.translations.len());
        ensure!(!perplexity.is_nan(), "the model gives NaN, as if its training had diverged");
        Ok(Self { perplexity, bleu, chrf: found.chrf.score(), tokenize, sentences })
    }

    /// Those of a run's test set. As in validation, BLEU counts characters if no tokeniser is `chosen`
    /// and words do not suit the text, and it is left out where it would mean nothing.
    pub fn of_test_set(
        model: &Translator,
        pairs: &[[String; 2]],
        chosen: Option<Tokenize>,
    ) -> Result<Self> {
        let mut tokenize = chosen.unwrap_or(Tokenize::V13a);
        let mut found = model.evaluate(pairs, &TranslateOptions::default(), tokenize)?;
        if chosen.is_none() && !found.bleu.is_meaningful() {
            tokenize = Tokenize::Char;
            found.bleu = Bleu::with(tokenize);
            for (translation, [_, reference]) in found.translations.iter().zip(pairs) {
                found.bleu.add(translation, reference);
            }
        }
        Self::new(&found, found.bleu.is_meaningful().then(|| found.bleu.score()), tokenize)
    }
}

impl fmt::Display for Scores {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { perplexity, bleu, chrf, tokenize, sentences } = self;
        if let Some(bleu) = bleu {
            write!(f, "BLEU {bleu:.2} (tokeniser {tokenize}), ")?;
        }
        write!(f, "chrF {chrf:.2}, perplexity {perplexity:.2} over {sentences} sentences")
    }
}

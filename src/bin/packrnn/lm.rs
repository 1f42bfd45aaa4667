//! `packrnn lm eval` and `packrnn lm generate`.

use std::io::{BufWriter, Write, stdout};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use packrnn::models::{Context, LanguageModel, Sampling, ScoredToken};
use packrnn::text::Vocabulary;
use packrnn::{Device, Rng};
use serde::Serialize;
use serde_json::json;

use super::flags::{Input, named};

#[derive(Args)]
pub struct Eval {
    /// The model's folder
    #[arg(long, value_name = "DIR")]
    model: PathBuf,
    /// The text, or - for standard input
    file: PathBuf,
    /// Print a JSON object for each line, with its natural log-probability
    #[arg(long)]
    per_line: bool,
    /// Print a JSON object for each token, likewise
    #[arg(long)]
    per_token: bool,
    /// stream (each line follows the one before) or sentences (each line is scored alone) [default: as the model was trained]
    #[arg(long, value_parser = named::<Context>)]
    context: Option<Context>,
    /// Print the summary as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    input: Input,
}

/// What `--per-token` prints.
#[derive(Serialize)]
struct TokenRow<'a> {
    line: u64,
    log_probability: f32,
    token: Option<&'a str>,
}

impl Eval {
    pub fn run(&self, device: &Device) -> Result<()> {
        let mut model = LanguageModel::load_for_inference(&self.model, device)?;
        if let Some(context) = self.context {
            model.set_context(context);
        }
        let mut out = BufWriter::new(stdout().lock());
        let mut line = 1u64;
        let mut in_line = 0u64;
        let mut sum = 0.0;
        let mut unknown = 0u64;
        let total = model.evaluate_with(self.input.open(&self.file)?, |scored| {
            let ScoredToken { id, log_probability, .. } = scored;
            in_line += 1;
            sum += f64::from(log_probability);
            unknown += u64::from(id == Vocabulary::UNKNOWN);
            if self.per_token {
                let row = TokenRow { line, log_probability, token: model.vocabulary().token(id) };
                writeln!(out, "{}", serde_json::to_string(&row)?)?;
            }
            if id == Vocabulary::END {
                if self.per_line {
                    let row = json!({ "line": line, "tokens": in_line, "log_probability": sum });
                    writeln!(out, "{row}")?;
                }
                // The other end of a pipe may be waiting for this line before it sends the next.
                out.flush()?;
                (line, in_line, sum) = (line + 1, 0, 0.0);
            }
            anyhow::Ok(())
        })?;
        let (perplexity, tokens) = (total.perplexity(), total.tokens);
        // Infinity can be right, for a text with a token that the model bans.
        ensure!(!perplexity.is_nan(), "the model gives NaN, as if its training had diverged");
        if self.json || self.per_line || self.per_token {
            writeln!(
                out,
                "{}",
                json!({ "perplexity": perplexity, "tokens": tokens, "unknown": unknown })
            )?;
        } else {
            writeln!(
                out,
                "Perplexity {perplexity:.2} over {tokens} tokens, {unknown} of them <unk>"
            )?;
        }
        Ok(out.flush()?)
    }
}

#[derive(Args)]
pub struct Generate {
    /// The model's folder
    #[arg(long, value_name = "DIR")]
    model: PathBuf,
    /// The text to go on from
    #[arg(long, value_name = "TEXT", default_value = "")]
    prompt: String,
    /// How many tokens to add
    #[arg(long, value_name = "N", default_value_t = 200)]
    tokens: usize,
    /// Below 1 is safer and above 1 is wilder; 0 takes the likeliest token [default: 1]
    #[arg(long)]
    temperature: Option<f32>,
    /// Draw among only this many of the likeliest tokens [default: all]
    #[arg(long, value_name = "K")]
    top_k: Option<usize>,
    /// Draw among the fewest likeliest tokens that together have this probability [default: 1]
    #[arg(long, value_name = "P")]
    top_p: Option<f32>,
    /// The seed of the draws
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
}

impl Generate {
    pub fn run(&self, device: &Device) -> Result<()> {
        let model = LanguageModel::load_for_inference(&self.model, device)?;
        let mut sampling = Sampling::default();
        override_fields!(sampling, self, temperature, top_k, top_p);
        let mut out = stdout().lock();
        model.generate_with(
            &self.prompt,
            self.tokens,
            sampling,
            &mut Rng::new(self.seed),
            |part| {
                out.write_all(part.as_bytes())?;
                anyhow::Ok(out.flush()?)
            },
        )?;
        Ok(writeln!(out)?)
    }
}

//! Sampling text.

use super::{Context, LanguageModel};
use crate::error::{check_non_negative, check_positive, ensure};
use crate::text::Vocabulary;
use crate::{PackedSequence, Result, Rng, Tape};

/// The most tokens in one sample.
const MAX_TOKENS: usize = 1 << 24;

/// How the next token is drawn. The default is from the model's own distribution.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Sampling {
    /// What the logits are divided by. At 0 the likeliest token is taken.
    pub temperature: f32,
    /// Draws among only this many of the likeliest tokens.
    pub top_k: Option<usize>,
}

impl Default for Sampling {
    fn default() -> Self {
        Self { temperature: 1.0, top_k: None }
    }
}

impl Sampling {
    /// Always the likeliest token.
    pub fn greedy() -> Self {
        Self { temperature: 0.0, top_k: None }
    }

    fn draw(self, logits: &[f32], rng: &mut Rng) -> u32 {
        let mut ids: Vec<_> = (0..logits.len()).collect();
        let kept = if self.temperature == 0.0 { 1 } else { self.top_k.unwrap_or(ids.len()) };
        if kept < ids.len() {
            ids.select_nth_unstable_by(kept, |&a, &b| {
                logits[b].total_cmp(&logits[a]).then(a.cmp(&b))
            });
            ids.truncate(kept);
            ids.sort_unstable();
        }
        let max = ids.iter().map(|&id| logits[id]).fold(f32::NEG_INFINITY, f32::max);
        let weight = |id: usize| {
            f64::from(((logits[id] - max) / self.temperature.max(f32::MIN_POSITIVE)).exp())
        };
        ids[rng.weighted(ids.iter().map(|&id| weight(id)))] as u32
    }
}

impl LanguageModel {
    /// `prompt`, as the vocabulary spells it, and then `tokens` more. Each `<eos>` is a line end.
    ///
    /// # Errors
    /// If the temperature is negative, `top_k` is 0, `tokens` is over 2<sup>24</sup>, or the model
    /// gives NaN.
    pub fn generate(
        &self,
        prompt: &str,
        tokens: usize,
        sampling: Sampling,
        rng: &mut Rng,
    ) -> Result<String> {
        check_non_negative("temperature", sampling.temperature)?;
        check_positive("top_k", sampling.top_k.unwrap_or(1))?;
        ensure(tokens <= MAX_TOKENS, "tokens", format_args!("at most {MAX_TOKENS}"), tokens)?;
        let mut ids = Vec::new();
        for line in prompt.split('\n') {
            ids.push(Vocabulary::END);
            ids.extend(self.vocabulary.encode(line)?);
        }
        let (mut read, mut state) = (0, None);
        for _ in 0..tokens {
            let line_start = ids[read..].iter().rposition(|&id| id == Vocabulary::END);
            if let Some(start) = line_start.filter(|_| self.config.context == Context::Sentences) {
                (read, state) = (read + start, None);
            }
            let tape = Tape::inference();
            let encoded =
                self.encode(&tape, &PackedSequence::from_slices([&ids[read..]])?, state.as_ref())?;
            let logits = tape.linear(self.output_layer(), encoded.last())?;
            (read, state) = (ids.len(), Some(encoded.state().detach()));
            let logits = logits.value().values()?;
            let is_usable = logits.iter().all(|&logit| logit < f32::INFINITY);
            ensure(is_usable, "the model's logits", "numbers", "NaN or infinity")?;
            ids.push(sampling.draw(logits, rng));
        }
        self.vocabulary.decode(&ids[1..])
    }
}

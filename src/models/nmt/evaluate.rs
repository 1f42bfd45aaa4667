//! Measuring a translator against given translations.

use super::ensemble::{BATCH_TOKENS, mix};
use super::model::{MAX_SOURCE, Sentences};
use super::{Ensemble, TranslateOptions, Translator};
use crate::error::ensure;
use crate::models::Likelihood;
use crate::packed::Ragged;
use crate::text::{Batching, Bleu, Chrf, Tokenize, Vocabulary};
use crate::warn::warn;
use crate::{Loss, Offsets, Result, Tape, Tensor};

const END: u32 = Vocabulary::END;
/// The lines that are translated together. Their weights of attention are held until all are done.
const LINES: usize = 4096;

/// How well a test set is translated.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Evaluation {
    /// That of the references, given their sources.
    pub likelihood: Likelihood,
    /// The translations' BLEU. Ask whether it [is meaningful](Bleu::is_meaningful) before showing it.
    pub bleu: Bleu,
    /// Their chrF.
    pub chrf: Chrf,
    /// The best translation of each source.
    pub translations: Vec<String>,
}

/// The ids of a source and of its target, with no `<eos>`.
struct Encoded {
    source: Vec<u32>,
    target: Vec<u32>,
}

impl Encoded {
    fn longer_side(&self) -> usize {
        self.source.len().max(self.target.len())
    }
}

impl Translator {
    /// The likelihood of each pair's target, with its `<eos>`, given its source.
    ///
    /// # Errors
    /// If a side has more than 1,024 tokens.
    pub fn score(&self, pairs: &[[impl AsRef<str>; 2]]) -> Result<Vec<Likelihood>> {
        Ensemble::of_one(self).score(pairs)
    }

    /// Translates each pair's source, and measures that against its reference. A pair with more than
    /// 1,024 tokens on a side is left out of the likelihood, with a warning.
    ///
    /// # Errors
    /// As [`Self::translate`], or if there are no pairs.
    pub fn evaluate(
        &self,
        pairs: &[[impl AsRef<str>; 2]],
        options: &TranslateOptions,
        tokenize: Tokenize,
    ) -> Result<Evaluation> {
        Ensemble::of_one(self).evaluate(pairs, options, tokenize)
    }
}

impl Ensemble<'_> {
    /// As [`Translator::score`].
    pub fn score(&self, pairs: &[[impl AsRef<str>; 2]]) -> Result<Vec<Likelihood>> {
        let pairs = self.encode(pairs)?;
        let longest = pairs.iter().map(Encoded::longer_side).max().unwrap_or(0);
        let expected = format!("sentences of at most {MAX_SOURCE} tokens");
        ensure(longest <= MAX_SOURCE, "score", expected, longest)?;
        self.likelihoods(&pairs)
    }

    /// As [`Translator::evaluate`].
    pub fn evaluate(
        &self,
        pairs: &[[impl AsRef<str>; 2]],
        options: &TranslateOptions,
        tokenize: Tokenize,
    ) -> Result<Evaluation> {
        ensure(!pairs.is_empty(), "the test set", "at least one pair", "none")?;
        let (mut bleu, mut chrf, mut translations) =
            (Bleu::with(tokenize), Chrf::new(), Vec::new());
        for pairs in pairs.chunks(LINES) {
            let sources: Vec<_> = pairs.iter().map(|[source, _]| source).collect();
            for (mut found, [_, reference]) in
                self.translate(&sources, options)?.into_iter().zip(pairs)
            {
                let best = found.swap_remove(0).text;
                bleu.add(&best, reference.as_ref());
                chrf.add(&best, reference.as_ref());
                translations.push(best);
            }
        }
        let mut encoded = self.encode(pairs)?;
        encoded.retain(|pair| pair.longer_side() <= MAX_SOURCE);
        let expected = format!("a pair with at most {MAX_SOURCE} tokens on each side");
        ensure(!encoded.is_empty(), "the test set", expected, "only longer ones")?;
        if encoded.len() < pairs.len() {
            warn(format_args!(
                "pairs with over {MAX_SOURCE} tokens on a side: {}; the perplexity leaves them out, and \
                 only that many tokens of a source are translated",
                pairs.len() - encoded.len()
            ));
        }
        let mut likelihood = Likelihood::default();
        for own in self.likelihoods(&encoded)? {
            likelihood.add(own.tokens, -own.log_probability);
        }
        Ok(Evaluation { likelihood, bleu, chrf, translations })
    }

    fn encode(&self, pairs: &[[impl AsRef<str>; 2]]) -> Result<Vec<Encoded>> {
        let mut encoded = Vec::new();
        for [source, target] in pairs {
            encoded.push(Encoded {
                source: self.source_vocabulary().encode(source.as_ref())?,
                target: self.target_vocabulary().encode(target.as_ref())?,
            });
        }
        Ok(encoded)
    }

    fn likelihoods(&self, pairs: &[Encoded]) -> Result<Vec<Likelihood>> {
        let mut all = vec![Likelihood::default(); pairs.len()];
        let lengths: Vec<_> = pairs.iter().map(Encoded::longer_side).collect();
        for batch in Batching::tokens(BATCH_TOKENS).bucketed(usize::MAX).in_order(&lengths)? {
            let own = || batch.iter().map(|&pair| &pairs[pair]);
            let sources = Sentences::from_slices(own().map(|pair| &pair.source))?;
            let targets = Sentences::from_slices(
                own().map(|pair| [&[END], &pair.target[..], &[END]].concat()),
            )?;
            let tokens = self.token_log_probabilities(&sources, &targets)?;
            let (values, bounds) = (tokens.data().values()?, tokens.arrangement().bounds());
            for (&pair, ends) in batch.iter().zip(bounds.windows(2)) {
                for &log_probability in &values[ends[0]..ends[1]] {
                    all[pair].add(1, -f64::from(log_probability));
                }
            }
        }
        Ok(all)
    }

    /// Those of each target's tokens after its first.
    fn token_log_probabilities(
        &self,
        sources: &Sentences,
        targets: &Sentences,
    ) -> Result<Ragged<Tensor, Offsets>> {
        let (tape, mut each) = (Tape::inference(), Vec::new());
        for model in self.models {
            let losses = model.loss(&tape, sources, targets, Loss::PerToken.into())?;
            each.push(tape.mul(&losses, &-1.0)?);
        }
        let predicted = targets.trim(1, 0)?;
        Ragged::new(mix(&tape, &each)?.value().clone(), predicted.arrangement().clone())?.convert()
    }
}

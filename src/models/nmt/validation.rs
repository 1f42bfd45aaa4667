//! Measuring a translator while it is trained.

use super::pairs::Pairs;
use super::{Ensemble, TranslateOptions, Translator};
use crate::models::trainer::Validation;
use crate::models::{Likelihood, Run, Sample, Search};
use crate::text::{Batching, Bleu, Chrf, Tokenize};
use crate::{Loss, Result, Tape};

/// Target tokens in a batch.
const BATCH_TOKENS: usize = 2048;
/// The translations that go into the log.
const SAMPLES: usize = 3;

pub(super) struct Validator<'a> {
    pub pairs: Pairs<'a>,
    sources: Vec<String>,
    references: Vec<String>,
    /// None if BLEU means nothing for the references.
    pub tokenize: Option<Tokenize>,
}

impl<'a> Validator<'a> {
    /// Without a `chosen` tokeniser for BLEU, it takes the first of `13a` and `char` that suits the text.
    pub fn new(pairs: Pairs<'a>, chosen: Option<Tokenize>, run: &mut Run) -> Result<Self> {
        let sources = pairs.texts(pairs.corpus.source())?;
        let references = pairs.texts(pairs.corpus.target())?;
        let suits = |&tokenize: &Tokenize| {
            let mut bleu = Bleu::with(tokenize);
            references.iter().for_each(|reference| bleu.add("", reference));
            bleu.is_meaningful()
        };
        let tokenize = match chosen {
            Some(chosen) => Some(chosen).filter(suits),
            None => [Tokenize::V13a, Tokenize::Char].into_iter().find(suits),
        };
        match (chosen, tokenize) {
            (None, Some(Tokenize::Char)) => run.note(
                "The references are not sentences of spaced words, so BLEU counts characters.".into(),
            ),
            (_, None) => run.note(format!(
                "BLEU is left out, since it means nothing for these references with the tokeniser {}.",
                chosen.unwrap_or(Tokenize::Char)
            )),
            _ => {}
        }
        Ok(Self { pairs, sources, references, tokenize })
    }

    /// The loss, and the scores of greedy decoding.
    pub fn validate(&self, model: &Translator) -> Result<Validation> {
        let mut total = Likelihood::default();
        let mut translations = vec![String::new(); self.pairs.count()];
        let greedy = TranslateOptions { search: Search::beam(1), ..TranslateOptions::default() };
        for batch in Batching::tokens(BATCH_TOKENS).bucketed(100).in_order(&self.pairs.lengths())? {
            let (sources, targets) = self.pairs.pack(&batch)?;
            let loss = model.loss(&Tape::inference(), &sources, &targets, Loss::Sum.into())?;
            total.add(targets.tokens() - batch.len(), loss.item()?.into());
            if !total.loss().is_finite() {
                break;
            }
            let found = Ensemble::of_one(model).search(&sources, &greedy)?;
            for (pair, found) in batch.into_iter().zip(found) {
                if let Some((best, _)) = found.first() {
                    translations[pair] = model.target_vocabulary().decode(&best.tokens)?;
                }
            }
        }
        let (bleu, chrf) = self.scores(&translations);
        let sample = |(pair, translation): (usize, String)| Sample {
            source: self.sources[pair].clone(),
            reference: self.references[pair].clone(),
            translation,
        };
        let samples = translations.into_iter().take(SAMPLES).enumerate().map(sample).collect();
        Ok(Validation { loss: total.loss(), bleu, chrf: Some(chrf), samples })
    }

    /// BLEU and chrF.
    fn scores(&self, translations: &[String]) -> (Option<f64>, f64) {
        let (mut bleu, mut chrf) = (self.tokenize.map(Bleu::with), Chrf::new());
        for (translation, reference) in translations.iter().zip(&self.references) {
            let [translation, reference] = if self.pairs.corpus.target().has_kept_text() {
                [translation.clone(), reference.clone()]
            } else {
                // A reference's unknown word is lost, and must not match the translation's `<unk>`.
                [translation.replace("<unk>", "\u{fffc}"), reference.replace("<unk>", "\u{fffd}")]
            };
            if let Some(bleu) = &mut bleu {
                bleu.add(&translation, &reference);
            }
            chrf.add(&translation, &reference);
        }
        (bleu.map(|bleu| bleu.score()), chrf.score())
    }
}

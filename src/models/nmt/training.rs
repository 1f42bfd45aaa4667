//! Training on sentence pairs.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::model::Sentences;
use super::{TranslateOptions, Translator};
use crate::error::{check_probability, check_range, ensure};
use crate::models::common::MAX_LENGTH;
use crate::models::trainer::{self, Pass, SAMPLE_TOKENS, Task, Validation};
use crate::models::{Likelihood, Recipe, Run, Search, Summary};
use crate::text::{Batching, Bleu, ParallelCorpus};
use crate::train::Cluster;
use crate::{CrossEntropy, Loss, PackedSequence, Result, Rng, Tape};

/// Target tokens in a batch of validation.
const VALIDATION_TOKENS: usize = 2048;

/// How a translator is trained.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct NmtRecipe {
    /// The optimiser and its schedule.
    pub optimization: Recipe,
    /// How pairs are batched, by the lengths of their targets.
    pub batching: Batching,
    /// The fraction of each target that is spread over all tokens.
    pub label_smoothing: f32,
    /// Training pairs with more tokens than this on a side are skipped, as are those with an empty side.
    pub skip_longer_than: usize,
}

/// The default [`Recipe`], bucketed batches of 64, smoothing of 0.1, and sides of up to 200 tokens.
impl Default for NmtRecipe {
    fn default() -> Self {
        Self {
            optimization: Recipe::default(),
            batching: Batching::sequences(64).bucketed(100),
            label_smoothing: 0.1,
            skip_longer_than: 200,
        }
    }
}

impl Translator {
    /// Trains the model, and leaves it with the weights that the recipe keeps.
    ///
    /// # Errors
    /// If a corpus has no usable pair or another vocabulary, a setting is out of range or differs
    /// from that of a resumed run, the perplexity stops being finite, or saving fails.
    pub fn train(
        &mut self,
        corpus: &ParallelCorpus,
        valid: Option<&ParallelCorpus>,
        recipe: &NmtRecipe,
        mut run: Run,
    ) -> Result<Summary> {
        check_range("skip_longer_than", recipe.skip_longer_than, MAX_LENGTH)?;
        check_probability("label_smoothing", recipe.label_smoothing)?;
        let mut pairs = |name, corpus, most| Pairs::new(name, corpus, self, most, &mut run);
        let train = pairs("training", corpus, recipe.skip_longer_than)?;
        let valid = valid
            .map(|valid| {
                pairs(
                    "validation",
                    valid,
                    recipe.skip_longer_than.max(super::translate::MAX_SOURCE),
                )
            })
            .transpose()?;
        trainer::train(self, NmtTask { train, valid, recipe }, &recipe.optimization, run)
    }
}

/// The usable pairs of a corpus.
struct Pairs<'a> {
    corpus: &'a ParallelCorpus,
    spans: Vec<Spans>,
}

/// Where a pair lies among the corpus's ids.
struct Spans {
    source: Range<usize>,
    /// It has an `<eos>` on either side.
    target: Range<usize>,
}

impl<'a> Pairs<'a> {
    fn new(
        name: &str,
        corpus: &'a ParallelCorpus,
        model: &Translator,
        most: usize,
        run: &mut Run,
    ) -> Result<Self> {
        let known = corpus.source().vocabulary() == model.source_vocabulary()
            && corpus.target().vocabulary() == model.target_vocabulary();
        ensure(known, format_args!("the {name} text"), "the model's vocabularies", "others")?;
        let (mut spans, mut empty, mut long) = (Vec::new(), 0, 0);
        for (source, target) in corpus.source().spans().zip(corpus.target().spans()) {
            match (source.len() - 2, target.len() - 2) {
                (0, _) | (_, 0) => empty += 1,
                (a, b) if a.max(b) > most => long += 1,
                _ => spans.push(Spans { source: source.start + 1..source.end - 1, target }),
            }
        }
        let skipped =
            format!("{empty} with an empty side, and {long} with a side of over {most} tokens");
        ensure(!spans.is_empty(), format_args!("the {name} text"), "a usable pair", &skipped)?;
        if empty + long > 0 {
            run.note(format!("Using {} {name} pairs, and skipping {skipped}.", spans.len()));
        }
        Ok(Self { corpus, spans })
    }

    /// The tokens to predict in a pair.
    fn length(&self, pair: usize) -> usize {
        self.spans[pair].target.len() - 1
    }

    fn lengths(&self) -> Vec<usize> {
        (0..self.spans.len()).map(|pair| self.length(pair)).collect()
    }

    fn source(&self, pair: usize) -> &[u32] {
        &self.corpus.source().ids()[self.spans[pair].source.clone()]
    }

    fn target(&self, pair: usize) -> &[u32] {
        &self.corpus.target().ids()[self.spans[pair].target.clone()]
    }

    /// The sources and the targets of some pairs.
    fn pack(&self, pairs: &[usize]) -> Result<(Sentences, Sentences)> {
        let sources = PackedSequence::from_slices(pairs.iter().map(|&pair| self.source(pair)))?;
        let targets = PackedSequence::from_slices(pairs.iter().map(|&pair| self.target(pair)))?;
        Ok((sources, targets))
    }

    fn fingerprint(&self) -> String {
        format!(
            "{} into {}",
            self.corpus.source().fingerprint(),
            self.corpus.target().fingerprint()
        )
    }

    /// The loss, and the BLEU of greedy decoding against the references as the vocabulary spells them.
    fn validate(&self, model: &Translator) -> Result<Validation> {
        let mut total = Likelihood::default();
        let mut bleu = Bleu::new();
        let vocabulary = model.target_vocabulary();
        let greedy = TranslateOptions { search: Search::beam(1), ..TranslateOptions::default() };
        for pairs in Batching::tokens(VALIDATION_TOKENS).bucketed(100).in_order(&self.lengths())? {
            let (sources, targets) = self.pack(&pairs)?;
            let loss = model.loss(&Tape::inference(), &sources, &targets, Loss::Sum.into())?;
            total.add(targets.tokens() - pairs.len(), loss.item()?.into());
            if !total.loss().is_finite() {
                break;
            }
            for (&pair, best) in pairs.iter().zip(model.search(&sources, &greedy)?) {
                // An unknown word of the reference must not match an `<unk>` of the translation.
                let hypothesis = match best.first() {
                    Some((best, _)) => vocabulary.decode(&best.tokens)?,
                    None => String::new(),
                };
                bleu.add(
                    &hypothesis.replace("<unk>", "<unmatched>"),
                    &vocabulary.decode(self.target(pair))?,
                );
            }
        }
        Ok(Validation { loss: total.loss(), bleu: Some(bleu.score()) })
    }
}

struct NmtTask<'a> {
    train: Pairs<'a>,
    valid: Option<Pairs<'a>>,
    recipe: &'a NmtRecipe,
}

impl Task for NmtTask<'_> {
    type Model = Translator;
    type Batch = Vec<usize>;
    type Packed = (Sentences, Sentences);

    fn settings(&self) -> Value {
        let valid = self.valid.as_ref().map(Pairs::fingerprint);
        let train = self.train.fingerprint();
        json!({ "recipe": self.recipe, "training_text": train, "validation_text": valid })
    }

    fn plan(&self, rng: &mut Rng) -> Result<Vec<Vec<usize>>> {
        self.recipe.batching.shuffled(&self.train.lengths(), rng)
    }

    fn pack(&self, batch: &Vec<usize>, cluster: &Cluster) -> Result<Self::Packed> {
        let own =
            cluster.share(&batch.iter().map(|&pair| self.train.length(pair)).collect::<Vec<_>>());
        self.train.pack(&own.iter().map(|&index| batch[index]).collect::<Vec<_>>())
    }

    fn forward(&mut self, tape: &Tape, model: &Translator, batch: Self::Packed) -> Result<Pass> {
        let (sources, targets) = batch;
        let objective = model.loss(
            tape,
            &sources,
            &targets,
            CrossEntropy::new(Loss::Sum).label_smoothing(self.recipe.label_smoothing),
        )?;
        Ok(Pass {
            loss: objective.clone(),
            objective,
            tokens: targets.tokens() - targets.lengths().len(),
            rate_factor: 1.0,
        })
    }

    fn sample_loss(&self, model: &Translator) -> Result<f64> {
        let (mut pairs, mut tokens) = (Vec::new(), 0);
        while tokens < SAMPLE_TOKENS && pairs.len() < self.train.spans.len() {
            tokens += self.train.length(pairs.len());
            pairs.push(pairs.len());
        }
        let (sources, targets) = self.train.pack(&pairs)?;
        Ok(model.loss(&Tape::inference(), &sources, &targets, Loss::Mean.into())?.item()?.into())
    }

    fn validator(&self) -> Option<impl Fn(&Translator) -> Result<Validation>> {
        let valid = self.valid.as_ref()?;
        Some(|model: &_| valid.validate(model))
    }
}

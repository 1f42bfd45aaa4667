//! Training on sentence pairs.

use serde::{Deserialize, Serialize};

use super::Translator;
use super::model::{MAX_SOURCE, Sentences};
use super::pairs::Pairs;
use super::validation::Validator;
use crate::error::{check_probability, check_range, ensure};
use crate::models::common::MAX_LENGTH;
use crate::models::trainer::{self, Pass, SAMPLE_TOKENS, Task, TaskSettings, Validation};
use crate::models::{Metric, Recipe, Run, Summary};
use crate::text::{Batching, ParallelCorpus, Tokenize};
use crate::train::Cluster;
use crate::{CrossEntropy, Loss, Result, Rng, Tape};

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
    /// How validation's BLEU splits a line. Without it that is `13a`, or `char` where `13a` would make
    /// the score meaningless.
    pub tokenize: Option<Tokenize>,
}

/// The default [`Recipe`], bucketed batches of 64, smoothing of 0.1, and sides of up to 200 tokens.
impl Default for NmtRecipe {
    fn default() -> Self {
        Self {
            optimization: Recipe::default(),
            batching: Batching::sequences(64).bucketed(100),
            label_smoothing: 0.1,
            skip_longer_than: 200,
            tokenize: None,
        }
    }
}

impl Translator {
    /// Trains the model, and leaves it with the weights that the recipe keeps.
    ///
    /// For validation to give sacreBLEU's scores, read its target with
    /// [`CorpusBuilder::keeping_text`](crate::text::CorpusBuilder::keeping_text).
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
        let train = Pairs::new("training", corpus, self, recipe.skip_longer_than, &mut run)?;
        let mut validator = None;
        if let Some(valid) = valid {
            let most = recipe.skip_longer_than.max(MAX_SOURCE);
            let pairs = Pairs::new("validation", valid, self, most, &mut run)?;
            validator = Some(Validator::new(pairs, recipe.tokenize, &mut run)?);
        }
        check_metric(recipe.optimization.best_by, validator.as_ref())?;
        if recipe.optimization.fine_tune {
            run.note(format!(
                "{:.1}% of the training text's source tokens and {:.1}% of its target tokens are \
                 unknown to the model.",
                corpus.source().percent_unknown(),
                corpus.target().percent_unknown()
            ));
        }
        trainer::train(self, NmtTask { train, validator, recipe }, &recipe.optimization, run)
    }
}

fn check_metric(best_by: Metric, validator: Option<&Validator>) -> Result<()> {
    let Some(validator) = validator else {
        let expected = "a validation text to translate";
        return ensure(best_by == Metric::Perplexity, "best_by", expected, "none");
    };
    let is_usable = best_by != Metric::Bleu || validator.tokenize.is_some();
    let expected = "chrf or perplexity, since BLEU means nothing for these references";
    ensure(is_usable, "best_by", expected, "bleu")
}

struct NmtTask<'a> {
    train: Pairs<'a>,
    validator: Option<Validator<'a>>,
    recipe: &'a NmtRecipe,
}

impl Task for NmtTask<'_> {
    type Model = Translator;
    type Batch = Vec<usize>;
    type Packed = (Sentences, Sentences);

    fn settings(&self) -> TaskSettings<impl Serialize> {
        TaskSettings {
            recipe: self.recipe,
            training_text: self.train.fingerprint(),
            validation_text: self.validator.as_ref().map(|valid| valid.pairs.fingerprint()),
        }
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
        while tokens < SAMPLE_TOKENS && pairs.len() < self.train.count() {
            tokens += self.train.length(pairs.len());
            pairs.push(pairs.len());
        }
        let (sources, targets) = self.train.pack(&pairs)?;
        Ok(model.loss(&Tape::inference(), &sources, &targets, Loss::Mean.into())?.item()?.into())
    }

    fn validator(&self) -> Option<impl Fn(&Translator) -> Result<Validation>> {
        let validator = self.validator.as_ref()?;
        Some(|model: &_| validator.validate(model))
    }
}

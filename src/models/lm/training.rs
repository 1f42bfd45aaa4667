//! Training on a stream or on sentences.

use std::ops::Range;

use ndarray::Array1;
use serde::Serialize;

use super::model::Examples;
use super::{Context, LanguageModel, LmRecipe};
use crate::error::{check_non_negative, check_range, ensure};
use crate::models::common::{MAX_BATCH, MAX_LENGTH};
use crate::models::trainer::{self, Pass, SAMPLE_TOKENS, Task, TaskSettings, Validation};
use crate::models::{Likelihood, Metric, Run, Summary};
use crate::parts::part;
use crate::text::{Batching, Corpus};
use crate::train::Cluster;
use crate::{Loss, Result, Rng, State, Tape, Var, Weights};

/// Tokens in a batch of validation.
const VALIDATION_TOKENS: usize = 2048;

impl LanguageModel {
    /// Trains the model, and leaves it with the weights that the recipe keeps.
    ///
    /// A stream is cut into `batch_size` parts that are read side by side, in validation too.
    ///
    /// # Errors
    /// If a corpus is empty or has another vocabulary, a setting is out of range or differs from that
    /// of a resumed run, the perplexity stops being finite, or saving fails.
    pub fn train(
        &mut self,
        corpus: &Corpus,
        valid: Option<&Corpus>,
        recipe: &LmRecipe,
        mut run: Run,
    ) -> Result<Summary> {
        check_range("batch_size", recipe.batch_size, MAX_BATCH)?;
        check_range("window", recipe.window, MAX_LENGTH)?;
        check_non_negative("activation_penalty", recipe.activation_penalty)?;
        check_non_negative("temporal_penalty", recipe.temporal_penalty)?;
        let is_by_perplexity = recipe.optimization.best_by == Metric::Perplexity;
        ensure(
            is_by_perplexity,
            "best_by",
            "perplexity, for a language model",
            "a translator's score",
        )?;
        let text = |name, corpus| Text::new(name, corpus, self, recipe.batch_size);
        let train = text("the training text", corpus)?;
        let valid = valid.map(|valid| text("the validation text", valid)).transpose()?;
        if recipe.optimization.fine_tune {
            let share = corpus.percent_unknown();
            run.note(format!(
                "{share:.1}% of the training text's tokens are unknown to the model."
            ));
        }
        let streams = part(recipe.batch_size, 1, run.cluster().size(), run.cluster().rank());
        trainer::train(
            self,
            LmTask { train, valid, recipe, streams, state: None },
            &recipe.optimization,
            run,
        )
    }
}

/// A corpus in sequences. Each overlaps the one before by a token, which it does not predict.
struct Text<'a> {
    corpus: &'a Corpus,
    context: Context,
    spans: Vec<Range<usize>>,
}

enum Batch {
    /// Some steps of every stream.
    Window {
        steps: Range<usize>,
        rate_factor: f32,
    },
    Sentences(Vec<usize>),
}

impl<'a> Text<'a> {
    fn new(name: &str, corpus: &'a Corpus, model: &LanguageModel, streams: usize) -> Result<Self> {
        ensure(
            corpus.vocabulary() == model.vocabulary(),
            name,
            "the model's vocabulary",
            "another",
        )?;
        ensure(corpus.lines().any(|line| !line.is_empty()), name, "some words", "none")?;
        let context = model.config.context;
        let edge =
            |stream: usize| (corpus.tokens() as u128 * stream as u128 / streams as u128) as usize;
        let spans: Vec<_> = match context {
            Context::Stream => {
                (0..streams).map(|stream| edge(stream)..edge(stream + 1) + 1).collect()
            }
            Context::Sentences => corpus.spans().collect(),
        };
        let long =
            spans.iter().position(|span| context == Context::Sentences && span.len() > MAX_LENGTH);
        let expected =
            format_args!("sentences of under {MAX_LENGTH} tokens, or training on a stream");
        ensure(
            long.is_none(),
            name,
            expected,
            format_args!("a longer one in line {}", long.unwrap_or(0) + 1),
        )?;
        Ok(Self { corpus, context, spans })
    }

    fn lengths(&self) -> Vec<usize> {
        self.spans.iter().map(|span| span.len() - 1).collect()
    }

    /// Covers the streams with windows, whose lengths and factors on the rate `next` gives.
    fn windows(&self, mut next: impl FnMut() -> (usize, f32)) -> Vec<Batch> {
        let longest = self.lengths().into_iter().max().unwrap_or(0);
        let mut start = 0;
        let mut batches = Vec::new();
        while start < longest {
            let (len, rate_factor) = next();
            batches.push(Batch::Window { steps: start..start + len, rate_factor });
            start += len;
        }
        batches
    }

    /// The inputs and the targets of `steps` of some sequences.
    fn pack(
        &self,
        sequences: impl Iterator<Item = usize> + Clone,
        steps: Range<usize>,
    ) -> Result<Examples> {
        let shifted = |shift: usize| {
            let steps = steps.clone();
            sequences.clone().map(move |sequence| {
                let ids = &self.corpus.ids()[self.spans[sequence].clone()];
                &ids[shift..][steps.start.min(ids.len() - 1)..steps.end.min(ids.len() - 1)]
            })
        };
        Examples::new(shifted(0), shifted(1))
    }

    fn likelihood(&self, model: &LanguageModel) -> Result<Likelihood> {
        let batches = match self.context {
            Context::Stream => self.windows(|| (VALIDATION_TOKENS.div_ceil(self.spans.len()), 1.0)),
            Context::Sentences => Batching::tokens(VALIDATION_TOKENS)
                .in_order(&self.lengths())?
                .into_iter()
                .map(Batch::Sentences)
                .collect(),
        };
        let (mut total, mut state) = (Likelihood::default(), None);
        for batch in batches {
            let Examples { inputs, targets } = match batch {
                Batch::Window { steps, .. } => self.pack(0..self.spans.len(), steps)?,
                Batch::Sentences(lines) => self.pack(lines.into_iter(), 0..usize::MAX)?,
            };
            total.add(
                targets.tokens(),
                model.losses(&inputs, &targets, &mut state, Loss::Sum)?.item()?.into(),
            );
        }
        Ok(total)
    }
}

/// This rank's part of a batch.
struct Packed {
    examples: Examples,
    /// Whether it starts from the state that the batch before left.
    goes_on: bool,
    rate_factor: f32,
}

struct LmTask<'a> {
    train: Text<'a>,
    valid: Option<Text<'a>>,
    recipe: &'a LmRecipe,
    /// This rank's streams, and their state.
    streams: Range<usize>,
    state: Option<State<Var>>,
}

impl Task for LmTask<'_> {
    type Model = LanguageModel;
    type Batch = Batch;
    type Packed = Packed;

    fn settings(&self) -> TaskSettings<impl Serialize> {
        TaskSettings {
            recipe: self.recipe,
            training_text: self.train.corpus.fingerprint(),
            validation_text: self.valid.as_ref().map(|valid| valid.corpus.fingerprint()),
        }
    }

    fn plan(&self, rng: &mut Rng) -> Result<Vec<Batch>> {
        let &LmRecipe { batch_size, window, random_windows, .. } = self.recipe;
        Ok(match self.train.context {
            Context::Stream if random_windows => self.train.windows(|| {
                let mean = window as f32 * if rng.below(20) == 0 { 0.5 } else { 1.0 };
                let len = ((mean + 5.0 * rng.normal()) as usize).max(5);
                (len, len as f32 / window as f32)
            }),
            Context::Stream => self.train.windows(|| (window, 1.0)),
            Context::Sentences => Batching::sequences(batch_size)
                .shuffled(&self.train.lengths(), rng)?
                .into_iter()
                .map(Batch::Sentences)
                .collect(),
        })
    }

    fn pack(&self, batch: &Batch, cluster: &Cluster) -> Result<Packed> {
        Ok(match batch {
            Batch::Window { steps, rate_factor } => Packed {
                examples: self.train.pack(self.streams.clone(), steps.clone())?,
                goes_on: steps.start > 0,
                rate_factor: *rate_factor,
            },
            Batch::Sentences(lines) => {
                let own = cluster.share(
                    &lines.iter().map(|&line| self.train.spans[line].len() - 1).collect::<Vec<_>>(),
                );
                let examples =
                    self.train.pack(own.iter().map(|&index| lines[index]), 0..usize::MAX)?;
                Packed { examples, goes_on: false, rate_factor: 1.0 }
            }
        })
    }

    fn forward(&mut self, tape: &Tape, model: &LanguageModel, batch: Packed) -> Result<Pass> {
        let Packed { examples: Examples { inputs, targets }, goes_on, rate_factor } = batch;
        let state = self.state.take().filter(|_| goes_on);
        let encoded = model.encode(tape, &inputs, state.as_ref())?;
        self.state = (self.train.context == Context::Stream).then(|| encoded.state().detach());
        let dropped = model.drop_out(tape, encoded.output(), model.config.output_dropout)?;
        let mut objective =
            tape.linear_cross_entropy(model.output_layer(), &dropped, &targets, Loss::Sum)?;
        let (loss, width) = (objective.clone(), model.config.output_size() as f32);
        // Each penalty is a mean, so it counts once for each token of the summed loss.
        let penalty = |squares: Var, weight: f32| tape.mul(&squares, &(weight / width));
        if self.recipe.activation_penalty > 0.0 {
            let squares = tape.squared_error(&dropped, &0.0, Loss::Sum)?;
            objective = tape.add(&objective, &penalty(squares, self.recipe.activation_penalty)?)?;
        }
        if self.recipe.temporal_penalty > 0.0 {
            let later = tape.trim(encoded.output(), 1, 0)?;
            let earlier = tape.trim(encoded.output(), 0, 1)?;
            let squares = tape.squared_error(&later, &earlier, Loss::PerSequence)?;
            let tokens_per_change =
                targets.lengths().iter().map(|&len| len as f32 / (len.max(2) - 1) as f32);
            let squares = tape.matmul(&squares, &tokens_per_change.collect::<Array1<_>>())?;
            objective = tape.add(&objective, &penalty(squares, self.recipe.temporal_penalty)?)?;
        }
        Ok(Pass { objective, loss, tokens: targets.tokens(), rate_factor })
    }

    fn sample_loss(&self, model: &LanguageModel) -> Result<f64> {
        let ids = self.train.corpus.ids();
        let losses = model.token_losses(&ids[..ids.len().min(SAMPLE_TOKENS)], &mut None)?;
        Ok(losses.iter().copied().map(f64::from).sum::<f64>() / losses.len() as f64)
    }

    fn validator(&self) -> Option<impl Fn(&LanguageModel) -> Result<Validation>> {
        let valid = self.valid.as_ref()?;
        Some(|model: &_| {
            Ok(Validation { loss: valid.likelihood(model)?.loss(), ..Validation::default() })
        })
    }

    fn carried(&self) -> Weights {
        let parts = self
            .state
            .iter()
            .flat_map(|state| [("hidden", state.hidden()), ("cell", state.cell())]);
        let layers = parts.flat_map(|(name, layers)| {
            layers
                .iter()
                .enumerate()
                .map(move |(layer, part)| (format!("{name}.{layer}"), part.value().clone()))
        });
        layers.collect()
    }

    fn carry(&mut self, all: &Weights) -> Result<()> {
        let layers = |name: &str| {
            let names = (0..)
                .map(|layer| format!("{name}.{layer}"))
                .take_while(|name| all.get(name).is_some());
            let own = |name: String| {
                crate::models::stored::check_matrix(
                    all,
                    &name,
                    [self.recipe.batch_size, all.matrix_shape(&name)?[1]],
                )?;
                let all_streams = all.get(&name).expect("just seen");
                Ok(Tape::inference().slice(all_streams, 0, self.streams.clone())?.detach())
            };
            names.map(own).collect::<Result<Vec<_>>>()
        };
        self.state = Some(State::new(layers("hidden")?, layers("cell")?))
            .filter(|state| !state.hidden().is_empty());
        Ok(())
    }
}

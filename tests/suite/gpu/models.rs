//! Both models, trained and used.

use std::path::Path;

use packrnn::autograd::Score;
use packrnn::models::{
    Context, Ensemble, Event, LanguageModel, LmConfig, LmRecipe, NmtConfig, NmtRecipe, Recipe, Run,
    Sampling, Start, Summary, TranslateOptions, Translator,
};
use packrnn::text::{Batching, ParallelCorpus};
use packrnn::train::Algorithm;
use packrnn::{Cell, Device, Module, Precision, Result, Rng, Weights};

use super::support::*;
use crate::checkpoints::assert_same_run;
use crate::models::{lines, small, small_translator, vocabulary};
use crate::support::*;
use crate::translation::opinionated;

/// One of the models, and how it is trained.
#[derive(Clone, Debug)]
pub enum Job {
    Lm(LmConfig, LmRecipe),
    Nmt(NmtConfig, NmtRecipe),
}

impl Job {
    pub fn lm(preset: &str) -> Self {
        let (config, mut recipe) = small(preset);
        recipe.optimization.rate = 2.0;
        Self::Lm(config, recipe)
    }

    pub fn translator() -> Self {
        let (mut config, recipe) = small_translator();
        (config.dropout, config.word_dropout) = (0.2, 0.1);
        Self::Nmt(config, recipe)
    }

    /// Between them they take every path of both models.
    fn all() -> Vec<Self> {
        let (Self::Lm(mut regularised, recipe), Self::Nmt(mut deep, nmt_recipe)) =
            (Self::lm("tied-small"), Self::translator())
        else {
            unreachable!()
        };
        (regularised.zoneout, regularised.state_dropout) = (0.1, 0.2);
        regularised.context = Context::Sentences;
        (deep.cell, deep.num_layers, deep.attention) = (Cell::Gru, 2, Score::Additive);
        let (mut tied, mut long_run) = (deep.clone(), nmt_recipe.clone());
        (tied.tied, long_run.batching) = (true, Batching::sequences(2));
        let own = &mut long_run.optimization;
        // Adam would hide a wrong scale of the summed gradients.
        (own.optimizer, own.rate) = (Algorithm::Sgd, 1.0);
        (own.accumulate, own.valid_every) = (2, Some(7));
        let presets = ["zaremba-small", "tied-small", "awd-lstm"].map(Self::lm);
        let translators =
            [Self::translator(), Self::Nmt(deep, nmt_recipe), Self::Nmt(tied, long_run)];
        [&presets[..], &[Self::Lm(regularised, recipe)], &translators].concat()
    }

    /// Trains from the same start every time, with validation, and returns the weights.
    pub fn train(&self, device: &Device, steps: usize, run: Run) -> Result<(Summary, Weights)> {
        let limit = |recipe: &mut Recipe| (recipe.epochs, recipe.steps) = (steps, Some(steps));
        let rng = &mut Rng::new(1);
        match self.clone() {
            Self::Lm(config, mut recipe) => {
                limit(&mut recipe.optimization);
                let mut model = moved(&LanguageModel::new(config, &vocabulary(), rng)?, device);
                let summary = model.train(&lines(40, 1), Some(&lines(6, 2)), &recipe, run)?;
                Ok((summary, model.weights()))
            }
            Self::Nmt(config, mut recipe) => {
                limit(&mut recipe.optimization);
                let pairs = |count| ParallelCorpus::new(lines(count, 1), lines(count, 2));
                let mut model =
                    moved(&Translator::new(config, &vocabulary(), &vocabulary(), rng)?, device);
                let summary = model.train(&pairs(48)?, Some(&pairs(3)?), &recipe, run)?;
                Ok((summary, model.weights()))
            }
        }
    }

    /// The losses of 20 steps and of each validation, and then the weights.
    fn twenty_steps(&self, device: &Device) -> Result<Vec<packrnn::Tensor>> {
        let mut losses = Vec::new();
        let run = Run::in_memory().observe(|event| {
            if let Event::Step { loss, .. } | Event::Validation { loss, .. } = event {
                losses.push(*loss as f32);
            }
        });
        let (summary, weights) = self.train(device, 20, run)?;
        assert_eq!(summary.steps, 20);
        Ok([list(losses)].into_iter().chain(weights.iter().map(|(_, x)| x.clone())).collect())
    }

    fn resume(&self, device: &Device, steps: usize, folder: &Path) -> Result<Weights> {
        Ok(self.train(device, steps, Run::open(folder, Start::Resume)?)?.1)
    }
}

#[test]
#[ignore = "needs a GPU"]
fn both_models_follow_the_cpu_for_twenty_steps() -> Outcome {
    for job in Job::all() {
        let (found, expected) = (job.twenty_steps(&gpu())?, job.twenty_steps(&Device::cpu())?);
        assert_close(&job, &found[0], &expected[0]);
        assert_alike(1e-3, &job, &found[1..], &expected[1..]);
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn tf32_and_bf16_stay_near_its_losses() -> Outcome {
    for job in [Job::lm("awd-lstm"), Job::translator()] {
        let expected = job.twenty_steps(&Device::cpu())?;
        for (precision, tolerance) in [(Precision::Tf32, 1e-3), (Precision::Bf16, 1e-2)] {
            let found = job.twenty_steps(&gpu().with_precision(precision)?)?;
            assert_within(tolerance, (&job, precision), &found[0], &expected[0]);
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn a_resumed_run_has_the_same_bits_and_a_checkpoint_moves_between_devices() -> Outcome {
    for job in [Job::lm("tied-small"), Job::lm("awd-lstm"), Job::translator()] {
        let folder = tempfile::tempdir()?;
        let [whole, broken, moving] =
            ["whole", "broken", "moving"].map(|name| folder.path().join(name));
        let expected = job.resume(&gpu(), 15, &whole)?;
        for steps in [4, 9, 15] {
            job.resume(&gpu(), steps, &broken)?;
        }
        assert_same_run(&whole, &broken);

        job.resume(&gpu(), 4, &moving)?;
        job.resume(&Device::cpu(), 9, &moving)?;
        assert_weights_within(1e-3, &job.resume(&gpu(), 15, &moving)?, &expected);
        // A CPU has no tf32, so the precision may change too.
        job.resume(&gpu().with_precision(Precision::Tf32)?, 17, &moving)?;
        job.resume(&Device::cpu(), 19, &moving)?;
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn both_models_write_what_they_write_on_the_cpu() -> Outcome {
    let rng = &mut Rng::new(1);
    let (mut config, _) = small("tied-small");
    config.init_range = Some(1.0);
    let model = LanguageModel::new(config, &vocabulary(), rng)?;
    let write =
        |model: &LanguageModel| model.generate("w2", 12, Sampling::default(), &mut Rng::new(2));
    assert_eq!(write(&moved(&model, &gpu()))?, write(&model)?);
    let second_token = |model: &LanguageModel| {
        let (_, state) = model.predict_next(&[2, 3], None)?;
        anyhow::Ok(model.predict_next(&[4, 5], Some(&state.select(&[1, 1])?))?.0)
    };
    assert_close("next token", &second_token(&moved(&model, &gpu()))?, &second_token(&model)?);

    let models = [opinionated(2)?, opinionated(1)?];
    let on_gpu = models.each_ref().map(|model| moved(model, &gpu()));
    let (lines, mut options) = (["w2 w3 w4", "", "w9"], TranslateOptions::default());
    for (count, min_length) in [(1, 0), (2, 3)] {
        options.search = options.search.min_length(min_length);
        let (found, expected) =
            (Ensemble::new(&on_gpu[..count])?, Ensemble::new(&models[..count])?);
        let score =
            |ensemble: Ensemble| anyhow::Ok(ensemble.score(&[["w2", "w3"]])?[0].loss() as f32);
        assert_close("likelihood", &score(found)?.into(), &score(expected)?.into());
        let found = found.translate(&lines, &options)?.concat();
        for (found, expected) in
            found.into_iter().zip(expected.translate(&lines, &options)?.concat())
        {
            assert_eq!(found.text, expected.text);
            assert_close("score", &found.score.into(), &expected.score.into());
            assert_within(1e-4, "attention", &found.attention.into(), &expected.attention.into());
        }
    }
    Ok(())
}

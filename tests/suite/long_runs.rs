//! Validation within epochs, kept checkpoints, accumulated gradients and fine-tuning.

use std::path::Path;

use packrnn::models::{
    Context, Event, LanguageModel, Metric, NmtRecipe, Recipe, Run, Start, Summary, Translator,
};
use packrnn::text::{Batching, ParallelCorpus};
use packrnn::train::Algorithm;
use packrnn::{Module, Rng, Weights};
use tempfile::tempdir;

use crate::models::{corpus, lines, small, small_translator, vocabulary};
use crate::support::*;

/// Trains a small translator, whose recipe is changed by `change`, on 6 batches an epoch.
fn train(change: impl Fn(&mut NmtRecipe), run: Run) -> packrnn::Result<(Translator, Summary)> {
    let (config, mut recipe) = small_translator();
    change(&mut recipe);
    let pairs = |count| ParallelCorpus::new(lines(count, 1), lines(count, 1));
    let mut model = Translator::new(config, &vocabulary(), &vocabulary(), &mut Rng::new(1))?;
    let summary = model.train(&pairs(24)?, Some(&pairs(8)?), &recipe, run)?;
    Ok((model, summary))
}

fn kept_names(folder: &Path) -> Outcome<Vec<String>> {
    let kept = Run::checkpoints(folder)?;
    Ok(kept.iter().map(|path| path.file_name().unwrap().display().to_string()).collect())
}

/// Learns a text that unlearns the validation text, so that each validation is worse than the last.
fn get_worse(change: impl Fn(&mut Recipe)) -> Outcome<Vec<Event>> {
    let (config, mut recipe) = small("tiny");
    (recipe.optimization.optimizer, recipe.optimization.rate) = (Algorithm::Sgd, 1.0);
    change(&mut recipe.optimization);
    let (text, valid) = (corpus(["w2 ".repeat(300)]), corpus(["w3 ".repeat(14)]));
    let mut events = Vec::new();
    let run = Run::in_memory().observe(|event| events.push(event.clone()));
    let mut model = LanguageModel::new(config, &vocabulary(), &mut Rng::new(1))?;
    model.train(&text, Some(&valid), &recipe, run)?;
    Ok(events)
}

fn rates(events: &[Event]) -> Vec<f32> {
    let rate =
        |event: &Event| if let Event::Step { rate, .. } = event { Some(*rate) } else { None };
    events.iter().filter_map(rate).collect()
}

#[test]
fn the_plateau_and_the_patience_count_validations_after_the_first_step() -> Outcome {
    for fine_tune in [false, true] {
        let events = get_worse(|own| {
            (own.valid_every, own.patience, own.fine_tune) = (Some(2), Some(2), fine_tune)
        })?;
        assert_eq!(rates(&events), [1.0, 1.0, 1.0, 1.0, 0.5, 0.5]);
    }
    let events =
        get_worse(|own| (own.valid_every, own.steps, own.decay_patience) = (Some(1), Some(6), 1))?;
    assert_eq!(rates(&events), [1.0, 1.0, 1.0, 0.5, 0.5, 0.25]);
    let events = get_worse(|own| (own.valid_every, own.steps) = (Some(1), Some(15)))?;
    assert_eq!(format!("{events:?}").matches("plateaus have cut the rate").count(), 1);
    Ok(())
}

#[test]
fn a_result_from_between_validations_is_not_lost_when_the_run_is_extended() -> Outcome {
    let folder = tempdir()?;
    let earlier = folder.path().join("earlier-result.safetensors");
    let train_until = |steps, start| {
        let change = |recipe: &mut NmtRecipe| {
            (recipe.optimization.valid_every, recipe.optimization.steps) = (Some(2), Some(steps));
        };
        anyhow::Ok(train(change, Run::open(&folder, start)?)?.0.weights())
    };
    let result = train_until(3, Start::New)?;
    assert!(train_until(3, Start::Resume)? == result && !earlier.exists());
    train_until(4, Start::Resume)?;
    assert_eq!(Weights::read(&earlier)?, result);
    train_until(1, Start::Overwrite)?;
    assert!(!earlier.exists());
    Ok(())
}

#[test]
fn the_best_model_is_that_of_the_chosen_score() -> Outcome {
    let mut chosen_steps = Vec::new();
    for best_by in [Metric::Perplexity, Metric::Bleu, Metric::Chrf] {
        let mut seen = Vec::new();
        let run = Run::in_memory().observe(|event| {
            if let Event::Validation { step, loss, bleu, chrf, .. } = *event {
                let score = match best_by {
                    Metric::Bleu => bleu.unwrap(),
                    Metric::Chrf => chrf.unwrap(),
                    _ => -loss,
                };
                seen.push((score, -loss, step));
            }
        });
        let change = |recipe: &mut NmtRecipe| {
            let own = &mut recipe.optimization;
            (own.best_by, own.valid_every, own.decay_factor) = (best_by, Some(1), 1.0);
            (own.epochs, own.rate) = (3, 0.1);
        };
        let (model, summary) = train(change, run)?;
        let (_, loss, step) = seen.into_iter().max_by(|a, b| a.partial_cmp(b).unwrap()).unwrap();
        assert_eq!(summary.valid_perplexity, Some((-loss).exp()));
        let until_then = |recipe: &mut NmtRecipe| {
            change(recipe);
            (recipe.optimization.steps, recipe.optimization.keep_best) = (Some(step), false);
        };
        assert_eq!(model.weights(), train(until_then, Run::in_memory())?.0.weights());
        chosen_steps.push(step);
    }
    assert!(chosen_steps.iter().any(|&step| step != chosen_steps[0]), "{chosen_steps:?}");

    let (config, mut recipe) = small("tiny");
    recipe.optimization.best_by = Metric::Bleu;
    let mut model = LanguageModel::new(config, &vocabulary(), &mut Rng::new(1))?;
    let refused = model.train(&lines(5, 1), Some(&lines(5, 2)), &recipe, Run::in_memory());
    assert_refused(refused, &["best_by"]);
    Ok(())
}

#[test]
fn accumulated_batches_are_one_larger_batch() -> Outcome {
    let weights = |size, accumulate| {
        let change = |recipe: &mut NmtRecipe| {
            recipe.batching = Batching::sequences(size);
            let own = &mut recipe.optimization;
            (own.accumulate, own.epochs, own.optimizer, own.rate) =
                (accumulate, 4, Algorithm::Sgd, 1.0);
        };
        let (model, summary) = train(change, Run::in_memory())?;
        assert_eq!(summary.steps, 4);
        anyhow::Ok(model.weights())
    };
    // The last batch of five is short, and 9 is more batches than an epoch has.
    for (size, accumulate) in [(8, 3), (5, 5), (12, 9)] {
        assert_weights_within(1e-4, &weights(size, accumulate)?, &weights(24, 1)?);
    }
    Ok(())
}

#[test]
fn the_latest_checkpoints_are_kept_and_averaged() -> Outcome {
    let folder = tempdir()?;
    let until = |steps| {
        move |recipe: &mut NmtRecipe| {
            let own = &mut recipe.optimization;
            (own.epochs, own.steps, own.keep_best) = (9, Some(steps), false);
            (own.valid_every, own.keep) = (Some(4), Some(2));
        }
    };
    train(until(9), Run::open(&folder, Start::New)?)?;
    assert_eq!(kept_names(folder.path())?, ["checkpoint-8", "checkpoint-9"]);
    train(until(12), Run::open(&folder, Start::Resume)?)?;
    assert_eq!(kept_names(folder.path())?, ["checkpoint-8", "checkpoint-12"]);
    assert!(
        !folder.path().join("checkpoint-4").exists()
            && !folder.path().join("checkpoint-9").exists()
    );

    let earlier = train(until(8), Run::in_memory())?.0.weights();
    let later = train(until(12), Run::in_memory())?.0.weights();
    let mean = Translator::average(&Run::checkpoints(&folder)?)?.weights();
    for (name, found) in mean.iter() {
        let both = values(&get(&earlier, name)).into_iter().zip(values(&get(&later, name)));
        assert_eq!(values(found), both.map(|(a, b)| a.midpoint(b)).collect::<Vec<_>>(), "{name}");
    }

    let other = [folder.path(), &fixture_path("version-1/nmt")];
    assert_refused(Translator::average(&other), &["version-1", "the tokens of"]);
    assert_refused(Translator::average(&other[..0]), &["at least one model"]);
    train(|_| (), Run::open(&folder, Start::Overwrite)?)?;
    assert!(kept_names(folder.path())?.is_empty() && !folder.path().join("checkpoint-12").exists());
    Ok(())
}

#[test]
fn fine_tuning_never_returns_a_worse_model_and_counts_unknown_words() -> Outcome {
    let (mut config, mut recipe) = small("tiny");
    config.context = Context::Sentences;
    recipe.optimization.fine_tune = true;
    let mut model = LanguageModel::new(config, &vocabulary(), &mut Rng::new(1))?;
    let (start, mut said) = (model.weights(), String::new());
    let (text, valid) = (corpus(["w2 w2 w2 new".into()]), corpus(["w3 ".repeat(14)]));
    let run = Run::in_memory().observe(|event| said += &format!("{event:?}"));
    model.train(&text, Some(&valid), &recipe, run)?;
    assert_eq!(model.weights(), start);
    for words in ["25.0%", "Validation { step: 0,", "the model that the run started from"] {
        assert!(said.contains(words), "{said}");
    }
    Ok(())
}

#[test]
fn a_resumed_run_may_lower_its_rate_and_not_raise_it() -> Outcome {
    let folder = tempdir()?;
    let resume = |rate, steps| {
        let mut last = None;
        let run = Run::open(&folder, Start::Resume)?.observe(|event| {
            if let Event::Step { rate, .. } = event {
                last = Some(*rate);
            }
        });
        train(
            |recipe| (recipe.optimization.rate, recipe.optimization.steps) = (rate, Some(steps)),
            run,
        )?;
        Ok(last)
    };
    assert_eq!([resume(0.01, 2)?, resume(0.001, 4)?], [Some(0.01), Some(0.001)]);
    assert_refused(resume(0.01, 5), &["rate is 0.01, and was 0.001 "]);
    Ok(())
}

//! Model folders, resumed runs, and checkpoints of a user's own.

use std::fs;
use std::path::Path;
use std::sync::atomic::AtomicBool;

use packrnn::models::{Context, LanguageModel, Run, Start, Summary, Translator};
use packrnn::ndarray::Array1;
use packrnn::text::{ParallelCorpus, TextReader, Vocabulary};
use packrnn::train::{Checkpoints, Plateau};
use packrnn::{Cell, Gradients, Module, Optimizer, Rng, Rnn, State};
use tempfile::tempdir;

use crate::models::{lines, small, small_translator, vocabulary};
use crate::support::*;

type Train<'a> = &'a (dyn Fn(usize, Run) -> packrnn::Result<Summary> + Sync);

fn train_language_model(
    preset: &str,
    context: Context,
    steps: usize,
    run: Run,
) -> packrnn::Result<Summary> {
    let (mut config, mut recipe) = small(preset);
    config.context = context;
    (recipe.optimization.steps, recipe.optimization.momentum) = (Some(steps), 0.5);
    recipe.optimization.average_after = recipe.optimization.average_after.and(Some(0));
    LanguageModel::new(config, &vocabulary(), &mut Rng::new(1))?.train(
        &lines(12, 1),
        Some(&lines(4, 2)),
        &recipe,
        run,
    )
}

pub fn train_translator(steps: usize, run: Run) -> packrnn::Result<Summary> {
    let (mut config, mut recipe) = small_translator();
    let pairs = |seed| ParallelCorpus::new(lines(14, seed), lines(14, seed + 1));
    config.dropout = 0.2;
    recipe.optimization.epochs = 9;
    recipe.optimization.steps = Some(steps);
    recipe.optimization.rate = 0.2;
    Translator::new(config, &vocabulary(), &vocabulary(), &mut Rng::new(1))?.train(
        &pairs(1)?,
        Some(&pairs(3)?),
        &recipe,
        run,
    )
}

pub fn assert_same_run(a: &Path, b: &Path) {
    for name in ["model.safetensors", "training.safetensors"] {
        assert!(
            fs::read(a.join(name)).unwrap() == fs::read(b.join(name)).unwrap(),
            "{name} differs"
        );
    }
}

#[test]
fn a_run_that_stops_after_every_step_ends_like_an_unbroken_one() -> Outcome {
    let trainers: [Train; 3] = [
        &|steps, run| train_language_model("awd-lstm", Context::Stream, steps, run),
        &|steps, run| train_language_model("tied-small", Context::Sentences, steps, run),
        &train_translator,
    ];
    for train in trainers {
        let whole = tempdir()?;
        let extended = tempdir()?;
        let interrupted = tempdir()?;
        let expected = train(20, Run::open(&whole, Start::New)?)?;
        for steps in 1..=20 {
            let summary =
                on_threads(1 + steps % 3, || train(steps, Run::open(&extended, Start::Resume)?))?;
            assert!(steps < 20 || summary.valid_perplexity == expected.valid_perplexity);
            let summary = train(
                20,
                Run::open(&interrupted, Start::Resume)?.stop_when(&AtomicBool::new(true)),
            )?;
            assert_eq!((summary.steps, summary.interrupted), (steps, true));
        }
        train(20, Run::open(&interrupted, Start::Resume)?)?;
        assert_same_run(whole.path(), extended.path());
        assert_same_run(whole.path(), interrupted.path());
    }
    Ok(())
}

#[test]
fn resuming_refuses_other_data_or_settings_by_name() -> Outcome {
    let folder = tempdir()?;
    let (config, mut recipe) = small("tiny");
    let mut model = LanguageModel::new(config, &vocabulary(), &mut Rng::new(1))?;
    model.train(&lines(5, 1), None, &recipe, Run::open(&folder, Start::New)?)?;
    assert_refused(
        model.train(&lines(5, 2), None, &recipe, Run::open(&folder, Start::Resume)?),
        &["give the same data", "training_text is"],
    );
    recipe.batch_size = 7;
    assert_refused(
        model.train(&lines(5, 1), None, &recipe, Run::open(&folder, Start::Resume)?),
        &["batch_size is 7, and was 3"],
    );
    Ok(())
}

#[test]
fn a_folder_is_neither_shared_nor_overwritten_unasked() -> Outcome {
    let folder = tempdir()?;
    let first = Run::open(&folder, Start::New)?;
    assert_refused(Run::open(&folder, Start::Overwrite), &["another run"]);
    train_translator(1, first)?;
    assert_refused(Run::open(&folder, Start::New), &["Start::Resume", "Start::Overwrite"]);
    assert_refused(Translator::load(&folder)?.save(&folder), &["without a model"]);
    assert_refused(LanguageModel::load(&folder), &["holds a translator"]);
    assert_refused(Checkpoints::open(&folder), &["holds a run"]);
    train_language_model("tied-small", Context::Stream, 1, Run::open(&folder, Start::Overwrite)?)?;
    assert!(LanguageModel::load(&folder)?.config().tied);
    Ok(())
}

/// The rate rises until the model is ruined, and every step is saved.
#[test]
fn a_run_that_diverges_stops_and_keeps_a_checkpoint_that_works() -> Outcome {
    let text = vocabulary().decode(&lines(30, 1).ids()[1..])?;
    for (cell, rate, seed) in
        [(Cell::RnnRelu, 3e4, 1), (Cell::RnnRelu, 3e4, 2), (Cell::Lstm, 1e5, 3)]
    {
        let folder = tempdir()?;
        let (mut config, mut recipe) = small("zaremba-small");
        config.cell = cell;
        let own = &mut recipe.optimization;
        (own.rate, own.warm_up, own.clip_norm, own.decay_after) = (rate, 10_000, None, 99);
        own.epochs = 99;
        let run = Run::open(&folder, Start::New)?.save_every(std::time::Duration::ZERO);
        let mut model = LanguageModel::new(config, &vocabulary(), &mut Rng::new(seed))?;
        assert_refused(model.train(&lines(30, 1), None, &recipe, run), &["step ", "not finite"]);
        let kept = LanguageModel::load(&folder)?;
        assert!(kept.evaluate(TextReader::new(text.as_bytes(), "text")?)?.perplexity() < 1e8);
    }
    Ok(())
}

#[test]
fn a_run_that_ends_worse_than_guessing_warns_and_is_saved() -> Outcome {
    let (folder, mut notes) = (tempdir()?, String::new());
    let (config, mut recipe) = small("tiny");
    let mut model = LanguageModel::new(config, &vocabulary(), &mut Rng::new(1))?;
    let (mut weights, mut bias) = (model.weights(), Array1::zeros(vocabulary().size()));
    bias[Vocabulary::UNKNOWN as usize] = 50.0;
    weights.insert("decoder.bias", bias);
    model.load_weights(&weights)?;
    recipe.optimization.epochs = 2;
    let run = Run::open(&folder, Start::New)?.observe(|event| notes += &format!("{event:?}"));
    model.train(&lines(5, 1), None, &recipe, run)?;
    assert_eq!(["saves wait", "ends far worse"].map(|words| notes.matches(words).count()), [1, 1]);
    assert_eq!(LanguageModel::load(&folder)?.weights(), model.weights());
    Ok(())
}

fn files_in(folder: &Path) -> Outcome<Vec<(std::path::PathBuf, Vec<u8>)>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        files.push((path.clone(), fs::read(path)?));
    }
    files.sort();
    Ok(files)
}

/// The step of each line of a run's log.
fn logged_steps(folder: &Path) -> Outcome<Vec<u64>> {
    let step =
        |line| Ok(serde_json::from_str::<serde_json::Value>(line)?["step"].as_u64().unwrap());
    fs::read_to_string(folder.join(Run::LOG))?.lines().map(step).collect()
}

#[test]
fn overwriting_changes_nothing_before_its_first_save() -> Outcome {
    let (folder, fresh) = (tempdir()?, tempdir()?);
    train_translator(12, Run::open(&folder, Start::New)?)?;
    let before = files_in(folder.path())?;
    let train = |rate, run| {
        let (config, mut recipe) = small("zaremba-small");
        let own = &mut recipe.optimization;
        (own.rate, own.warm_up, own.clip_norm, own.epochs) = (rate, 1000, None, 2);
        let mut model = LanguageModel::new(config, &vocabulary(), &mut Rng::new(1))?;
        model.train(&lines(200, 1), None, &recipe, run)
    };
    assert_refused(train(1e5, Run::open(&folder, Start::Overwrite)?), &["not finite"]);
    assert!(files_in(folder.path())? == before);
    train(1.0, Run::open(&folder, Start::Overwrite)?)?;
    train(1.0, Run::open(&fresh, Start::New)?)?;
    assert_eq!(logged_steps(folder.path())?, logged_steps(fresh.path())?);
    Ok(())
}

#[test]
fn resuming_cuts_the_log_back_to_whole_lines() -> Outcome {
    let folder = tempdir()?;
    train_translator(4, Run::open(&folder, Start::New)?)?;
    let (log, line) = (folder.path().join(Run::LOG), "{\"step\": 77777}\n");
    let whole_lines = fs::read(&log)?.len() / line.len();
    fs::write(log, line.repeat(100))?;
    train_translator(8, Run::open(&folder, Start::Resume)?)?;
    assert_eq!(logged_steps(folder.path())?, [vec![77777; whole_lines], vec![8]].concat());
    Ok(())
}

#[test]
fn a_save_that_was_cut_short_is_whole_or_absent() -> Outcome {
    let (newer, expected) = (tempdir()?, tempdir()?);
    train_translator(2, Run::open(&newer, Start::New)?)?;
    train_translator(3, Run::open(&expected, Start::New)?)?;
    let names = ["config.json", "training.json", "model.safetensors", "training.safetensors"];
    for (stage, moved) in
        [(".staging", 0), (".commit", 0), (".commit", 2), (".commit", 3), (".commit", 4)]
    {
        let folder = tempdir()?;
        train_translator(1, Run::open(&folder, Start::New)?)?;
        let older = Translator::load(&folder)?.weights();
        fs::create_dir(folder.path().join(stage))?;
        for (index, name) in names.iter().enumerate() {
            fs::copy(
                newer.path().join(name),
                folder.path().join(if index < moved { "" } else { stage }).join(name),
            )?;
        }
        assert!(
            Translator::load(&folder)?.weights()
                == if stage == ".commit" { Translator::load(&newer)?.weights() } else { older }
        );
        train_translator(3, Run::open(&folder, Start::Resume)?)?;
        assert_same_run(folder.path(), expected.path());
    }
    Ok(())
}

#[test]
fn a_users_own_loop_restores_everything() -> Outcome {
    let folder = tempdir()?;
    let build = |seed| Rnn::builder(Cell::Lstm, 2, 3).build(&mut Rng::new(seed));
    let mut model = build(1)?;
    let mut optimizer = Optimizer::adam(0.1);
    let mut gradients = Gradients::new();
    let pass = model.forward_train(
        &crate::recurrence::random_pack(&[3], 2, &mut Rng::new(1)),
        None,
        None,
    )?;
    pass.record.backward(None, Some(pass.output.state()), &mut gradients)?;
    optimizer.step(&mut model, &gradients)?;
    let progress: (Rng, Plateau, State) =
        (Rng::new(4), Plateau::new(0.5, 1), pass.output.state().clone());
    let checkpoints = Checkpoints::open(&folder)?;
    let mut other = build(2)?;
    let mut fresh = Optimizer::adam(0.1);
    assert_eq!(checkpoints.restore::<u8>(&mut other, &mut fresh)?, None);
    optimizer.set_rate_factor(0.5);
    checkpoints.save(&model, &optimizer, &progress)?;
    assert_refused(checkpoints.save(&other, &fresh, &f32::NAN), &["NaN"]);
    assert_eq!(checkpoints.restore(&mut other, &mut fresh)?, Some(progress));
    assert_eq!((other.weights(), fresh.state()), (model.weights(), optimizer.state()));
    assert_eq!(format!("{fresh:?}"), format!("{optimizer:?}"));
    Ok(())
}

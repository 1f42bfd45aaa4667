//! The folders in `fixtures/version-1` must never be written again, and must always open.

use std::fs;

use packrnn::models::{LanguageModel, TranslateOptions, Translator};
use packrnn::text::TextReader;
use packrnn::train::{Checkpoints, Plateau};
use packrnn::{Linear, Module, Optimizer, Rng, Weights};
use tempfile::TempDir;

use crate::program::{SMALL_LM, SMALL_NMT, run, saved_step, texts};
use crate::support::*;

/// The texts, with a copy of a fixture in the folder `copy`.
fn copied(name: &str) -> Outcome<TempDir> {
    let folder = texts();
    let copy = folder.path().join("copy");
    fs::create_dir(&copy)?;
    for file in fs::read_dir(fixture_path("version-1").join(name))? {
        let file = file?;
        fs::copy(file.path(), copy.join(file.file_name()))?;
    }
    Ok(folder)
}

#[test]
fn models_open() -> Outcome {
    let model = LanguageModel::load(fixture_path("version-1/lm"))?;
    let text = b"the old fox on the hill bakes a pie , and it is proud of the pie .";
    assert!(model.evaluate(TextReader::new(&text[..], "text")?)?.perplexity() < 4.0);
    let translator = Translator::load(fixture_path("version-1/nmt"))?;
    let found =
        translator.translate(&["drei hundert ein und zwanzig"], &TranslateOptions::default())?;
    assert_eq!(found[0][0].text, "three hundred twenty one");
    assert!(
        Weights::read(fixture_path("version-1/nmt/model.safetensors"))? == translator.weights()
    );
    Ok(())
}

#[test]
fn runs_go_on_to_where_an_unbroken_one_ends() -> Outcome {
    for (name, train) in [("lm-run", SMALL_LM), ("nmt-run", SMALL_NMT)] {
        let folder = copied(name)?;
        assert_eq!(saved_step(&folder.path().join("copy")), 9);
        run(&folder, &format!("{train} --steps 11 --out copy --resume"), "");
        run(&folder, &format!("{train} --steps 11 --out whole"), "");
        let read =
            |name: &str| Weights::read(folder.path().join(name).join("training.safetensors"));
        assert_weights_within(1e-4, &read("copy")?, &read("whole")?);
    }
    Ok(())
}

#[test]
fn a_users_checkpoint_opens_with_its_generator_and_plateau() -> Outcome {
    let folder = copied("checkpoint")?;
    let mut model = Linear::new(2, 1, &mut Rng::new(9))?;
    let mut optimizer = Optimizer::adam(0.1);
    let progress =
        Checkpoints::open(folder.path().join("copy"))?.restore(&mut model, &mut optimizer)?;
    assert_eq!(progress, Some((Rng::new(4), Plateau::new(0.5, 1))));
    assert_eq!(values(model.weight().value()), [1.0, 2.0]);
    assert_eq!(values(&get(&optimizer.state(), "weight.steps")), [0.0, 1.0]);
    Ok(())
}

#[test]
fn a_model_with_an_option_from_a_later_release_is_refused() -> Outcome {
    let folder = copied("lm")?;
    let config = folder.path().join("copy/config.json");
    fs::write(&config, fs::read_to_string(&config)?.replace("\"tied\"", "\"later\": 1, \"tied\""))?;
    assert_refused(LanguageModel::load(folder.path().join("copy")), &["config.json", "later"]);
    Ok(())
}

//! What the program does about flags and files that would spoil a run.

use std::fs;
use std::path::Path;

use crate::program::{SMALL_LM, SMALL_NMT, feed, run, texts};
use crate::support::*;

/// The exit status and the standard error of a command.
fn said(folder: impl AsRef<Path>, arguments: &str) -> (i32, String) {
    let output = feed(folder, arguments, b"");
    (output.status.code().unwrap(), String::from_utf8(output.stderr).unwrap())
}

#[track_caller]
fn assert_says(folder: impl AsRef<Path>, arguments: &str, status: i32, words: &str) {
    let found = said(folder, arguments);
    assert!(found.0 == status && found.1.contains(words), "{arguments}: {found:?}");
}

#[test]
fn the_rate_follows_the_optimiser_and_a_resumed_run_keeps_its_own() -> Outcome {
    let (folder, lm) = (texts(), SMALL_LM.replace(" --rate 2", ""));
    for (arguments, expected) in [
        (format!("{lm} --steps 1 --overwrite"), 20.0),
        (format!("{lm} --steps 1 --overwrite --optimizer adam"), 0.001),
        (format!("{lm} --steps 1 --overwrite --optimizer adamw --preset tiny"), 0.005),
        (format!("{SMALL_NMT} --steps 1 --overwrite --optimizer sgd"), 1.0),
        (format!("{lm} --steps 1 --overwrite --optimizer adam --rate 0.03"), 0.03),
        (format!("{lm} --steps 2 --resume --optimizer adam"), 0.03),
    ] {
        run(&folder, &format!("{arguments} --out m"), "");
        let state: serde_json::Value =
            serde_json::from_slice(&fs::read(folder.path().join("m/training.json"))?)?;
        let rate = state["settings"]["task"]["recipe"]["optimization"]["rate"].as_f64().unwrap();
        assert_eq!(rate as f32, expected, "{arguments}");
    }
    Ok(())
}

#[test]
fn a_perplexity_that_is_not_finite_fails_and_saves_nothing() {
    let (folder, lm) = (texts(), SMALL_LM.replace(" --rate 2", ""));
    for train in [lm.as_str(), &lm.replace(" --valid b", ""), SMALL_NMT] {
        for steps in [1, 30] {
            let arguments = format!("{train} --rate 1e6 --clip-norm 0 --steps {steps} --out m");
            assert_says(&folder, &arguments, 1, "not finite");
            assert!(!folder.path().join("m/model.safetensors").exists());
        }
    }
}

#[test]
fn a_model_without_its_data_is_warned_of_or_refused_in_a_line() {
    let folder = texts();
    for (train, command) in [(SMALL_LM, "lm train"), (SMALL_NMT, "nmt train")] {
        run(&folder, &format!("{train} --steps 1 --out m --overwrite"), "");
        assert_says(&folder, &format!("{command} --init-from m --steps 1"), 0, "built-in demo");
        // As in the folders of release 0.1.
        fs::remove_file(folder.path().join("m/flags.toml")).unwrap();
        let (status, text) = said(&folder, &format!("{command} --out m --resume"));
        assert!(status == 1 && text.contains("give the same data") && text.len() < 400, "{text}");
    }
}

#[test]
fn the_flags_that_errors_name_work() -> Outcome {
    let folder = texts();
    fs::write(folder.path().join("cut"), b"f\xc3\xbcnf a\nb \xc3\n")?;
    fs::write(folder.path().join("latin"), b"f\xfcnf 1 2\n")?;
    fs::write(folder.path().join("three"), "a b\tc d\tCC-BY\n".repeat(2))?;
    for (train, flag, then) in [
        ("lm train --preset tiny --train cut", "--replace-bad-bytes", "U+FFFD: 1"),
        ("lm train --preset tiny --train latin --vectors latin", "--encoding latin1", "cover 1 of"),
        ("nmt train --hidden-size 4 --pairs three", "--columns 1,2", "Saved"),
    ] {
        assert_says(&folder, &format!("{train} --steps 1"), 1, flag);
        assert_says(&folder, &format!("{train} --steps 1 {flag}"), 0, then);
    }
    fs::write(folder.path().join("utf8"), "fünf a\n")?;
    let train = "lm train --preset tiny --train utf8 --vectors latin --steps 1";
    assert_says(&folder, train, 0, "--vectors-encoding");
    assert_says(&folder, &format!("{train} --vectors-encoding latin1"), 0, "cover 1 of");
    Ok(())
}

#[test]
fn far_too_many_threads_are_capped() -> Outcome {
    let threads = 5 * std::thread::available_parallelism()?.get();
    if threads <= 1024 {
        let folder = texts();
        assert_says(&folder, &format!("{SMALL_LM} --steps 1 --threads {threads}"), 0, "far more");
    }
    Ok(())
}

#[cfg(feature = "tokenizers")]
#[test]
fn subwords_say_what_they_could_not_do() -> Outcome {
    let folder = texts();
    let train = format!("{SMALL_LM} --steps 1");
    assert_says(&folder, &format!("{train} --unit subwords --vocabulary-size 5"), 0, "and not 5");
    fs::write(folder.path().join("dropping"), crate::text::DROPPING_TOKENIZER)?;
    fs::write(folder.path().join("a"), "ab a b\n".repeat(20))?;
    fs::write(folder.path().join("b"), "ab a b\n".repeat(20))?;
    assert_says(&folder, &format!("{train} --tokenizer dropping"), 0, "dropout is turned off");
    Ok(())
}

#[test]
fn int8_is_refused_for_training_and_runs_a_trained_model() {
    let folder = texts();
    for train in [SMALL_LM, SMALL_NMT] {
        assert_says(&folder, &format!("{train} --precision int8 --out m"), 1, "only for inference");
        assert!(!folder.path().join("m").exists());
    }
    let folder = fixture_path("version-1");
    assert_eq!(
        run(&folder, "nmt translate --model nmt --precision int8", "zwei hundert"),
        "two hundred\n"
    );
}

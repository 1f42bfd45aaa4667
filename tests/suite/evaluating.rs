//! The program's commands that score and average models.

use std::fs;
use std::io::{BufRead, BufReader, Write};

use crate::program::{SMALL_LM, SMALL_NMT, command, complaint, feed, json, run, texts};
use crate::support::*;

#[test]
fn a_test_set_gets_the_same_scores_from_training_and_from_eval() -> Outcome {
    let folder = texts();
    let copying =
        "nmt train --source a --target a --embedding-size 8 --hidden-size 16 --batch-size 4";
    let train = format!("{copying} --rate 0.03 --test-source b --test-target b");
    let summary = json(&run(&folder, &format!("{train} --out m --json"), "")).remove(0);
    let eval = "nmt eval --model m --source b --reference b --output found --json";
    let scores = json(&run(&folder, eval, "")).remove(0);
    for key in ["perplexity", "bleu", "chrf"] {
        assert!(scores[key].as_f64() > Some(0.0), "{scores}");
        assert_eq!(scores[key], summary[format!("test_{key}")]);
    }
    let translations = fs::read_to_string(folder.path().join("found"))?;
    for file in ["b", "--source b"] {
        assert_eq!(run(&folder, &format!("nmt translate --model m {file}"), ""), translations);
    }

    let pairs = json(&run(&folder, "nmt score --model m --source b --target b", ""));
    let sum = |key: &str| pairs.iter().map(|pair| pair[key].as_f64().unwrap()).sum::<f64>();
    let perplexity = (-sum("log_probability") / sum("tokens")).exp();
    assert!((perplexity / scores["perplexity"].as_f64().unwrap() - 1.0).abs() < 1e-6);
    Ok(())
}

#[test]
fn a_bad_test_set_is_refused_before_any_work() -> Outcome {
    let folder = texts();
    fs::write(folder.path().join("short"), "one line\n")?;
    fs::write(folder.path().join("empty"), "")?;
    run(&folder, &format!("{SMALL_NMT} --steps 1 --out m"), "");
    let with_test_set = format!("{SMALL_NMT} --test-source short --test-target a --out new");
    for (arguments, cause) in [
        ("nmt eval --model m --source a --reference short", "short: has 1 lines, but a has 42"),
        ("nmt eval --model m --source empty --reference empty", "empty"),
        ("nmt eval --model m --source - --reference -", "only one side"),
        ("nmt eval --model m --source a --reference b --output ./b", "would replace"),
        ("nmt eval --model m --source a --reference b --output no/file", "no/file"),
        (&with_test_set, "short: has 1 lines, but a has 42"),
    ] {
        assert!(complaint(&folder, arguments).contains(cause), "{arguments}");
    }
    assert!(!folder.path().join("new").exists());
    let few_words = feed(&folder, "nmt eval --model m --source short --reference short", b"");
    assert!(String::from_utf8(few_words.stderr)?.contains("BLEU means nothing"));
    Ok(())
}

#[test]
fn the_n_best_of_an_ensemble_has_alignments_and_scores_of_tokens() {
    let flags = "--model nmt --model nmt --beam 1 --n-best 3 --min-length 2";
    let printed = run(fixture_path("version-1"), &format!("nmt translate {flags}"), "zwei hundert");
    let found = json(&printed).remove(0);
    let length = |value: &serde_json::Value| value.as_array().unwrap().len();
    assert_eq!((length(&found), &found[0]["text"]), (3, &"two hundred".into()));
    let lengths = ["source", "target", "alignment", "token_log_probabilities"];
    assert_eq!(lengths.map(|key| length(&found[0][key])), [2, 2, 2, 3]);
}

#[test]
fn a_runs_last_checkpoints_or_several_models_are_averaged() -> Outcome {
    for (model, train) in [("lm", SMALL_LM), ("nmt", SMALL_NMT)] {
        let folder = texts();
        let average = |flags: &str| format!("{model} average --model {flags}");
        run(&folder, &format!("{train} --steps 8 --valid-every 2 --keep 3 --out m"), "");
        run(&folder, &average("m --last 2 --out last"), "");
        run(&folder, &average("m/checkpoint-6 m/checkpoint-8 --out named"), "");
        run(&folder, &average("m --out all"), "");
        let weights = |name: &str| fs::read(folder.path().join(name).join("model.safetensors"));
        assert!(weights("last")? == weights("named")? && weights("last")? != weights("all")?);
        run(&folder, &format!("{train} --steps 1 --out plain"), "");
        run(&folder, &format!("{train} --steps 1 --word-dropout 0.3 --out dropped"), "");
        run(&folder, &average("plain dropped --out both"), "");
        run(&folder, &format!("{train} --steps 1 --cell gru --out gru"), "");
        for (flags, cause) in [
            ("plain gru --out new", "the cell of plain"),
            ("m --last 4 --out new", "expected 1 to 3"),
            ("m last --last 1 --out new", "several"),
            ("plain --out new", "--keep"),
            ("last --out new", "not a run's folder"),
            ("m --out m", "without a model"),
        ] {
            assert!(complaint(&folder, &average(flags)).contains(cause), "{flags}");
        }
    }
    Ok(())
}

#[test]
fn eval_answers_each_piped_line_at_once_and_can_score_it_alone() -> Outcome {
    for (context, is_alone) in [("stream", false), ("sentences", true)] {
        let arguments = format!("lm eval --model lm --per-line --context {context} -");
        let mut child = command(fixture_path("version-1"), &arguments).spawn()?;
        let mut keyboard = child.stdin.take().unwrap();
        let mut screen = BufReader::new(child.stdout.take().unwrap()).lines();
        let mut answers = Vec::new();
        for typed in ["the cat", "", "the cat"] {
            writeln!(keyboard, "{typed}")?;
            answers.push(json(&screen.next().unwrap()?)[0]["log_probability"].as_f64().unwrap());
        }
        assert_eq!(answers[0] == answers[2], is_alone);
        drop(keyboard);
        assert!(child.wait()?.success());
    }
    Ok(())
}

#[test]
fn generate_prints_as_it_goes() -> Outcome {
    // Drawing all of these would take minutes.
    let arguments = "lm generate --model lm --tokens 16000000 --top-p 0.9";
    let mut child = command(fixture_path("version-1"), arguments).spawn()?;
    assert!(BufReader::new(child.stdout.take().unwrap()).lines().next().is_some());
    assert!(child.wait()?.success());
    Ok(())
}

#[test]
fn a_character_model_keeps_indentation_on_request() -> Outcome {
    let folder = texts();
    fs::write(folder.path().join("a"), "if x:\n    y\t \n")?;
    let train = format!("{SMALL_LM} --keep-whitespace --steps 1 --out m");
    assert!(complaint(&folder, &train).contains("--unit characters"));
    run(&folder, &format!("{train} --unit characters"), "");
    assert_eq!(json(&run(&folder, "lm eval --model m a --json", ""))[0]["tokens"], 14);
    Ok(())
}

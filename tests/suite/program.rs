//! The `packrnn` program.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Output, Stdio};

use serde_json::Value;
use tempfile::{TempDir, tempdir};

use crate::support::*;

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_packrnn");
pub const SMALL_LM: &str = "lm train --train a --valid b --embedding-size 8 --hidden-size 8 --batch-size 5 --window 6 --rate 2";
pub const SMALL_NMT: &str = "nmt train --source a --target b --valid-source b --valid-target a --embedding-size 8 --hidden-size 8 --batch-size 8";

/// A folder with two texts of 42 lines, `a` and `b`.
pub fn texts() -> TempDir {
    let folder = tempdir().unwrap();
    for (name, seed) in [("a", 1), ("b", 2)] {
        let corpus = crate::models::lines(42, seed);
        fs::write(
            folder.path().join(name),
            corpus.vocabulary().decode(&corpus.ids()[1..]).unwrap(),
        )
        .unwrap();
    }
    folder
}

pub fn command(folder: impl AsRef<Path>, arguments: &str) -> Command {
    let mut command = Command::new(PROGRAM);
    command
        .current_dir(folder)
        .args(arguments.split(' '))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command
}

pub fn feed(folder: impl AsRef<Path>, arguments: &str, input: &[u8]) -> Output {
    let mut child = command(folder, arguments).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input).ok();
    child.wait_with_output().unwrap()
}

/// The standard output of a command that succeeds.
#[track_caller]
pub fn run(folder: impl AsRef<Path>, arguments: &str, input: &str) -> String {
    let output = feed(folder, arguments, input.as_bytes());
    assert!(output.status.success(), "{arguments}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

pub fn saved_step(folder: &Path) -> u64 {
    let state = fs::read(folder.join("training.json")).unwrap_or_default();
    serde_json::from_slice::<Value>(&state)
        .map_or(0, |state| state["position"]["step"].as_u64().unwrap())
}

/// The standard error of a command that ends with the status 1.
#[track_caller]
pub fn complaint(folder: impl AsRef<Path>, arguments: &str) -> String {
    let output = feed(folder, arguments, b"");
    assert_eq!(output.status.code(), Some(1), "{arguments}: {output:?}");
    String::from_utf8(output.stderr).unwrap()
}

pub fn json(output: &str) -> Vec<Value> {
    output.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
}

#[test]
fn with_no_files_a_language_model_learns_logs_and_samples() -> Outcome {
    let folder = tempdir()?;
    let output = run(&folder, "lm train --epochs 2 --json", "");
    assert!(
        json(&output)[0]["valid_perplexity"].as_f64().unwrap() < 2.5
            && output.contains("proud of the"),
        "{output}"
    );
    assert!(json(&fs::read_to_string(folder.path().join("lm-model/log.jsonl"))?).len() > 10);
    assert!(fs::read_to_string(folder.path().join("lm-model/loss.svg"))?.contains("validation"));
    let sample = run(
        &folder,
        "lm generate --model lm-model --prompt the --tokens 9 --top-k 3 --temperature 0.5 --seed 4",
        "",
    );
    assert_eq!(sample.split(' ').count(), 10);
    Ok(())
}

#[test]
fn evaluation_agrees_with_training_and_with_its_own_lines_and_tokens() {
    let folder = texts();
    let summary = json(&run(
        &folder,
        &format!("{SMALL_LM} --test b --context sentences --epochs 1 --out m --json"),
        "",
    ))
    .remove(0);
    let rows = json(&run(&folder, "lm eval --model m b --per-line --per-token", ""));
    let perplexity = |key: &str| {
        let sum: f64 = rows
            .iter()
            .filter(|row| row.get(key).is_some())
            .filter_map(|row| row["log_probability"].as_f64())
            .sum();
        (-sum / rows[rows.len() - 1]["tokens"].as_f64().unwrap()).exp()
    };
    for other in
        [perplexity("token"), perplexity("tokens"), summary["valid_perplexity"].as_f64().unwrap()]
    {
        assert!((other / summary["test_perplexity"].as_f64().unwrap() - 1.0).abs() < 1e-5);
    }
}

#[test]
fn a_run_starts_from_word_vectors_or_from_another_model() -> Outcome {
    let folder = texts();
    fs::write(folder.path().join("vectors"), "w3 0.25 0.5 0.75\nother 1 1 1\n")?;
    let output = feed(
        &folder,
        "lm train --train a --preset tiny --vectors vectors --freeze-vectors --steps 2 --out first",
        b"",
    );
    assert!(String::from_utf8(output.stderr)?.contains("cover 1 of 12"));
    run(
        &folder,
        "lm train --train - --init-from first --rate 0 --steps 1 --out second",
        "w3 new words",
    );
    let [first, second] = ["first", "second"].map(|name| {
        packrnn::Weights::read(folder.path().join(name).join("model.safetensors")).unwrap()
    });
    assert!(
        first == second
            && values(&get(&first, "embedding.weight"))
                .chunks(3)
                .any(|row| row == [0.25, 0.5, 0.75])
    );
    Ok(())
}

#[test]
fn bad_input_gets_a_message_and_no_panic() -> Outcome {
    let folder = texts();
    fs::write(folder.path().join("short"), "one line\n")?;
    fs::write(folder.path().join("empty"), "")?;
    fs::write(folder.path().join("latin"), b"caf\xe9\n")?;
    run(&folder, &format!("{SMALL_LM} --steps 1 --out taken"), "");
    let usage = feed(&folder, "lm train --preset huge", b"");
    assert_eq!(usage.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&usage.stderr).contains("zaremba-small"));
    for (arguments, cause) in [
        ("lm train --train missing", "missing"),
        ("lm train --train empty", "some words"),
        ("lm train --train a --hidden-size 99999999999", "at most"),
        ("lm train --train a --batch-size 0", "batch_size"),
        ("lm train --train a --word-dropout 2", "probability"),
        ("lm train --train a --threads 0", "--threads"),
        ("lm train --train a --device cuda:99", "device"),
        ("lm train --train latin", "--encoding latin1"),
        ("lm train --train a --out taken", "--resume"),
        ("lm train --train a --out taken", "--overwrite"),
        ("lm eval --model a b", "config.json"),
        ("nmt train --source a --target short", "short: has 1 lines, but a has 42"),
        ("nmt train --source a --target b --hidden-size 7", "even"),
    ] {
        let output = feed(&folder, arguments, b"");
        assert!(
            output.status.code() == Some(1)
                && String::from_utf8_lossy(&output.stderr).contains(cause),
            "{arguments}: {output:?}"
        );
    }
    Ok(())
}

#[cfg(not(feature = "mpi"))]
#[test]
fn a_build_without_mpi_refuses_to_be_one_of_several_ranks() -> Outcome {
    let folder = texts();
    for launcher in ["OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"] {
        let train = format!("{SMALL_LM} --steps 1");
        let output = command(&folder, &train).env(launcher, "4").output()?;
        let said = String::from_utf8(output.stderr)?;
        assert!(
            !output.status.success() && said.contains("feature `mpi`") && said.contains("--no-mpi")
        );
        assert!(
            command(&folder, &train).arg("--no-mpi").env(launcher, "4").output()?.status.success()
        );
    }
    Ok(())
}

#[test]
fn translation_answers_each_line_at_once_and_in_order() -> Outcome {
    let models = fixture_path("version-1");
    assert_eq!(
        run(&models, "nmt translate --model nmt", "zwei hundert\n\r\n \ndrei\u{2028}hundert"),
        "two hundred\n\n\nthree hundred\n"
    );
    let mut child = command(&models, "nmt translate --model nmt --n-best 2").spawn()?;
    let mut keyboard = child.stdin.take().unwrap();
    let mut screen = BufReader::new(child.stdout.take().unwrap()).lines();
    for (typed, answers) in [("", 1), ("zwei hundert", 2)] {
        writeln!(keyboard, "{typed}")?;
        assert_eq!(json(&screen.next().unwrap()?)[0].as_array().unwrap().len(), answers);
    }
    drop(screen);
    writeln!(keyboard, "into a closed pipe")?;
    let output = child.wait_with_output()?;
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    let scores = json(&run(
        &models,
        "nmt score --model nmt",
        "zwei hundert\ttwo hundred\nzwei hundert\tnine\n",
    ));
    assert!(scores[0]["log_probability"].as_f64() > scores[1]["log_probability"].as_f64());
    assert_eq!([&scores[0]["tokens"], &scores[1]["tokens"]], [3, 2]);
    assert_eq!(
        feed(&models, "nmt translate --model nmt", b"zwei hundert\n\xff\n").stdout,
        b"two hundred\n"
    );
    Ok(())
}

#[test]
fn words_stay_text_in_the_picture_of_attention() -> Outcome {
    let folder = tempdir()?;
    let picture = folder.path().join("attention.svg");
    run(
        fixture_path("version-1"),
        &format!("nmt translate --model nmt --plot-attention {}", picture.display()),
        "\n<script>&\u{1} zwei\n",
    );
    assert!(fs::read_to_string(picture)?.contains("&lt;script&gt;&amp;\u{fffd}"));
    Ok(())
}

#[cfg(feature = "tokenizers")]
#[test]
fn a_folder_keeps_its_subwords_and_a_tokenizer_file_is_taken() -> Outcome {
    let folder = texts();
    run(
        &folder,
        &format!("{SMALL_NMT} --unit subwords --vocabulary-size 20 --steps 40 --rate 0.02 --out m"),
        "",
    );
    let translation = run(&folder, "nmt translate --model m --beam 1", "w2 w3\n");
    assert!(translation.starts_with('w') && !translation.contains('▁'), "{translation}");
    let stored: Value =
        serde_json::from_slice(&fs::read(folder.path().join("m/source-vocabulary.json"))?)?;
    fs::write(folder.path().join("tokenizer.json"), stored["tokenizer"].to_string())?;
    run(&folder, &format!("{SMALL_LM} --tokenizer tokenizer.json --steps 1 --out lm"), "");
    fs::remove_file(folder.path().join("tokenizer.json"))?;
    assert_eq!(run(&folder, "lm generate --model lm --prompt w11\tw2 --tokens 0", ""), "w11 w2\n");
    Ok(())
}

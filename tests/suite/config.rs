//! Config files, a run's stored flags, and the program's help.

use std::fs;

use crate::checkpoints::assert_same_run;
use crate::program::{SMALL_LM, SMALL_NMT, command, complaint, json, run, saved_step, texts};
use crate::support::*;

/// The same as [`SMALL_NMT`], but for its batches.
const CONFIG: &str = r#"
source = "a"
target = "b"
valid_source = "b"
valid-target = "a"
embedding-size = 8
hidden-size = 8
batch-tokens = 20
lr = 0.01
tied = true
steps = 1_000
json = true
overwrite = false
"#;

#[test]
fn a_config_file_gives_the_flags_that_are_not_typed() -> Outcome {
    let folder = texts();
    fs::write(folder.path().join("run.toml"), CONFIG)?;
    run(&folder, &format!("{SMALL_NMT} --rate 0.01 --tied --steps 3 --out typed"), "");
    let printed =
        run(&folder, "nmt train --steps 3 --config run.toml --batch-size 8 --out read", "");
    assert_eq!(json(&printed)[0]["steps"], 3);
    assert_same_run(&folder.path().join("typed"), &folder.path().join("read"));

    // These flags need others, which only the file or the folder has.
    fs::write(folder.path().join("run.toml"), format!("{CONFIG}out = 'read'"))?;
    run(&folder, "nmt train --config run.toml --resume --batch-size 8 --steps 4 --source a", "");
    let printed =
        run(&folder, "nmt train --resume --out read --test-source a --test-target b --json", "");
    assert!(json(&printed)[0]["steps"] == 4 && json(&printed)[0]["test_chrf"].is_number());
    Ok(())
}

#[test]
fn a_mistake_in_a_config_file_is_named_with_the_file() -> Outcome {
    let folder = texts();
    for (toml, cause) in [
        ("epoch = 3", "epoch is not a flag"),
        ("epochs = \"many\"", "epochs cannot be \"many\""),
        ("epochs = -1", "epochs cannot be \"-1\""),
        ("cell = \"lsmt\"", "layer-norm-lstm"),
        ("resume = 1", "true or false"),
        ("source = \"\"", "expected a value"),
        ("rate = 1\nlr = 2", "rate is set twice"),
        ("[model]\ntied = true", "section"),
        ("config = \"run.toml\"", "only for the command line"),
        ("tied = true\nepochs =", "line 2"),
    ] {
        fs::write(folder.path().join("run.toml"), toml)?;
        let said = complaint(&folder, "nmt train --config run.toml");
        assert!(said.contains("run.toml: ") && said.contains(cause), "{toml}: {said}");
    }
    assert!(complaint(&folder, "lm train --config absent.toml").contains("absent.toml"));
    Ok(())
}

#[test]
fn a_run_resumes_from_its_folder_alone_in_any_directory() -> Outcome {
    for train in [SMALL_LM, SMALL_NMT] {
        let (folder, train) = (texts(), format!("{train} --decay constant"));
        let (whole, broken) = (folder.path().join("whole"), folder.path().join("broken"));
        run(&folder, &format!("{train} --seed 7 --epochs 2 --out whole"), "");
        run(&folder, &format!("{train} --seed 7 --steps 3 --out broken"), "");
        let resume = format!("{} --resume --out .", &train[..train.find(" --").unwrap()]);
        run(&broken, &resume, "");
        assert_eq!(saved_step(&broken), 3);
        run(&broken, &format!("{resume} --epochs 2"), "");
        assert_same_run(&whole, &broken);

        // A start that is refused leaves the stored flags as they were.
        let stored = fs::read(broken.join("flags.toml"))?;
        assert!(complaint(&broken, &format!("{resume} --seed 8")).contains("seed is 8, and was 7"));
        assert_eq!(fs::read(broken.join("flags.toml"))?, stored);
        run(&broken, &format!("{resume} --lr 0.0003"), "");
        run(&broken, &format!("{resume} --steps 30"), "");
        assert!(fs::read_to_string(broken.join("log.jsonl"))?.contains(r#""rate":0.0003,"#));

        fs::remove_file(broken.join("flags.toml"))?;
        assert!(complaint(&broken, &resume).contains("full command"));
    }
    Ok(())
}

#[test]
fn help_shows_the_default_of_every_flag_that_has_one() {
    let commands = ["lm train", "lm eval", "lm generate", "nmt train", "nmt eval", "nmt translate"];
    for command in commands {
        let help = run(".", &format!("{command} -h"), "");
        // A long flag has its help on a line of its own.
        for flag in help.split("      --").skip(1) {
            let value = flag.split_whitespace().nth(1).unwrap();
            let is_setting = value.contains('<') && !["<FILE>", "<DIR>"].contains(&value);
            assert!(!is_setting || flag.contains("[default: "), "{command} --{flag}");
        }
    }
    assert!(run(".", "nmt train --help", "").contains("[default: 0.001]"));
    assert!(run(".", "lm train --help", "").contains("[default: 200; awd-lstm: 1150; tiny: 128]"));
}

#[test]
fn the_count_of_threads_is_from_the_flag_or_else_from_rayons_variable() -> Outcome {
    let warns = |arguments| -> Outcome<bool> {
        let mut command = command(fixture_path("version-1"), arguments);
        let output = command.env("RAYON_NUM_THREADS", "1024").output()?;
        Ok(String::from_utf8(output.stderr)?.contains("1024 threads are far more"))
    };
    assert_eq!(warns("lm generate --model lm")?, std::thread::available_parallelism()?.get() < 256);
    assert!(!warns("lm generate --model lm --threads 1")?);
    Ok(())
}

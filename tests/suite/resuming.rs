//! The program, killed and resumed.

use std::path::Path;
use std::process::{Child, Command};
use std::time::Duration;

use packrnn::models::{LanguageModel, Run, Translator};
use packrnn::{Module, Rng};

use crate::checkpoints::assert_same_run;
use crate::program::{PROGRAM, SMALL_LM, SMALL_NMT, command, json, run, saved_step, texts};
use crate::support::*;

/// Waits until a run has saved a later step than `after`, or has ended.
pub fn await_progress(child: &mut Child, folder: &Path, after: u64) {
    while saved_step(folder) <= after && child.try_wait().unwrap().is_none() {
        std::thread::sleep(Duration::from_micros(200));
    }
}

pub fn signal(name: &str, process: u32) {
    assert!(
        Command::new("sh")
            .args(["-c", &format!("kill -{name} {process}")])
            .status()
            .unwrap()
            .success()
    );
}

fn opens(folder: &Path) -> bool {
    LanguageModel::load(folder).is_ok() || Translator::load(folder).is_ok()
}

/// Starts `first`, and after each kill `again`, until a run into the folder `broken` ends by itself.
fn kill_until_done(folder: &Path, first: &str, again: &str) -> Outcome {
    let (broken, rng) = (folder.join("broken"), &mut Rng::new(1));
    for kills in 0.. {
        let step = saved_step(&broken);
        let train = if kills == 0 { first } else { again };
        let resume =
            format!("{train} --out broken --resume --save-every 0 --threads {}", 1 + kills % 2);
        let mut child = command(folder, &resume).spawn()?;
        await_progress(&mut child, &broken, step);
        std::thread::sleep(Duration::from_micros(rng.below(6000) as u64));
        child.kill()?;
        let output = child.wait_with_output()?;
        assert!(opens(&broken) && output.status.code().is_none_or(|code| code == 0), "{output:?}");
        if output.status.success() {
            assert!(kills > 0);
            break;
        }
    }
    Ok(())
}

#[test]
fn both_trainers_survive_kills_at_many_points() -> Outcome {
    for train in [SMALL_LM, SMALL_NMT] {
        let folder = texts();
        let train = format!("{train} --steps 60");
        run(&folder, &format!("{train} --out whole"), "");
        kill_until_done(folder.path(), &train, &train)?;
        assert_same_run(&folder.path().join("whole"), &folder.path().join("broken"));
    }
    Ok(())
}

/// A run's log, without what depends on the clock.
fn timeless_log(folder: &Path) -> Outcome<Vec<serde_json::Value>> {
    let mut lines = json(&std::fs::read_to_string(folder.join(Run::LOG))?);
    for line in &mut lines {
        let is_timed = |key: &str| ["time", "seconds", "tokens_per_second"].contains(&key);
        line.as_object_mut().unwrap().retain(|key, _| !is_timed(key));
    }
    Ok(lines)
}

#[test]
fn a_run_with_every_option_for_long_runs_survives_kills_and_resumes_from_its_folder() -> Outcome {
    let folder = texts();
    let train = format!("{SMALL_NMT} --tied --rate 0.05");
    run(&folder, &format!("{train} --steps 2 --out start"), "");
    let config = "steps = 40\naccumulate = 2\nvalid-every = 4\nbest-by = 'bleu'\nkeep = 3\n\
                  patience = 20\ndecay-factor = 0.9\ninit-from = 'start'";
    std::fs::write(folder.path().join("run.toml"), config)?;
    let train = format!("{train} --config run.toml");
    run(&folder, &format!("{train} --out whole"), "");
    kill_until_done(folder.path(), &train, "nmt train")?;
    let [whole, broken] = ["whole", "broken"].map(|name| folder.path().join(name));
    assert_same_run(&whole, &broken);
    assert_eq!(timeless_log(&whole)?, timeless_log(&broken)?);
    let kept = |folder| -> Outcome<Vec<_>> {
        Run::checkpoints(folder)?.iter().map(|kept| Ok(Translator::load(kept)?.weights())).collect()
    };
    assert!(kept(&whole)?.len() == 3 && kept(&whole)? == kept(&broken)?);
    Ok(())
}

#[test]
fn ctrl_c_and_sigterm_save_and_stop() -> Outcome {
    let folder = texts();
    let out = folder.path().join("m");
    for name in ["INT", "TERM"] {
        let step = saved_step(&out);
        let mut child =
            command(&folder, &format!("{SMALL_LM} --epochs 1000000 --out m --resume --json"))
                .spawn()?;
        await_progress(&mut child, &out, step);
        signal(name, child.id());
        let output = child.wait_with_output()?;
        let summary: serde_json::Value = serde_json::from_slice(&output.stdout)?;
        assert_eq!(
            (output.status.code(), summary["steps"].as_u64()),
            (Some(130), Some(saved_step(&out)))
        );
    }
    Ok(())
}

/// A run with no end whose reader has gone. It starts with SIGHUP ignored or not, whatever these
/// tests started with.
#[cfg(target_os = "linux")]
fn endless_run(folder: &Path, hang_up: &str) -> Outcome<Child> {
    use std::process::Stdio;

    let mut command = Command::new("env");
    command.current_dir(folder).args([&format!("--{hang_up}-signal=HUP"), PROGRAM]);
    command.args(SMALL_LM.split(' ')).args(["--epochs", "1000000", "--out", "m", "--json"]);
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    (child.stdout, child.stderr) = (None, None);
    await_progress(&mut child, &folder.join("m"), 0);
    Ok(child)
}

#[cfg(target_os = "linux")]
#[test]
fn a_hang_up_saves_and_stops_unless_it_was_ignored() -> Outcome {
    let folder = texts();
    let mut child = endless_run(folder.path(), "default")?;
    signal("HUP", child.id());
    assert_eq!(child.wait()?.code(), Some(130));

    let folder = texts();
    let (mut child, out) = (endless_run(folder.path(), "ignore")?, folder.path().join("m"));
    signal("HUP", child.id());
    await_progress(&mut child, &out, saved_step(&out) + 50);
    assert!(child.try_wait()?.is_none());
    signal("INT", child.id());
    assert_eq!(child.wait()?.code(), Some(130));
    Ok(())
}

#[test]
fn a_disk_that_takes_no_more_leaves_the_last_checkpoint() -> Outcome {
    let folder = texts();
    run(&folder, &format!("{SMALL_NMT} --steps 2 --out m"), "");
    // The limit on a file's size lets the model through, and not the larger optimiser's state.
    let script =
        format!("trap '' XFSZ; ulimit -f 24; exec \"$0\" {SMALL_NMT} --steps 4 --out m --resume");
    let output = Command::new("sh").current_dir(&folder).args(["-c", &script, PROGRAM]).output()?;
    assert!(
        output.status.code() == Some(1)
            && String::from_utf8_lossy(&output.stderr).contains("training.safetensors"),
        "{output:?}"
    );
    assert!(
        opens(&folder.path().join("m"))
            && saved_step(&folder.path().join("m")) == 2
            && !folder.path().join("m/.staging").exists()
    );
    Ok(())
}

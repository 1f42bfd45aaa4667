//! The program on several local ranks, under Open MPI.

use std::path::Path;
use std::process::{Command, Stdio};

use packrnn::Weights;

use crate::checkpoints::assert_same_run;
use crate::program::{PROGRAM, SMALL_LM, SMALL_NMT, run, saved_step, texts};
use crate::resuming::{await_progress, signal};
use crate::support::*;

/// `mpirun`, still without its ranks.
pub fn launcher(folder: impl AsRef<Path>) -> Command {
    let mut command = Command::new("mpirun");
    command.current_dir(folder).args([
        "--allow-run-as-root",
        "--oversubscribe",
        "--timeout",
        "120",
    ]);
    command.env("OMPI_MCA_btl", "self,vader").env("OMPI_MCA_mpi_yield_when_idle", "1");
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

fn mpirun(folder: impl AsRef<Path>, ranks: usize, arguments: &str) -> Command {
    let mut command = launcher(folder);
    command.args(["-n", &ranks.to_string(), PROGRAM]).args(arguments.split(' '));
    command
}

fn run_on(folder: impl AsRef<Path>, ranks: usize, arguments: &str) -> Outcome {
    let output = mpirun(folder, ranks, &format!("{arguments} --json")).output()?;
    assert!(
        output.status.success() && String::from_utf8_lossy(&output.stdout).lines().count() == 1,
        "{output:?}"
    );
    Ok(())
}

fn losses(folder: &Path) -> Outcome<packrnn::Tensor> {
    let loss = |line| {
        serde_json::from_str::<serde_json::Value>(line).unwrap()["loss"].as_f64().unwrap() as f32
    };
    Ok(list(std::fs::read_to_string(folder.join("log.jsonl"))?.lines().map(loss)))
}

/// Two or five streams, and last batches of two sentences, give uneven shares and empty ones.
#[test]
fn two_and_three_ranks_follow_one_process() -> Outcome {
    let stream = format!(
        "{} --preset zaremba-small --random-windows --activation-penalty 1 --temporal-penalty 1",
        SMALL_LM.replace("--batch-size 5", "--batch-size 2")
    );
    let sentences = format!("{SMALL_LM} --preset zaremba-small --context sentences --tied");
    let uneven = stream.replace("--batch-size 2", "--batch-size 5");
    for train in
        [stream, uneven, sentences, format!("{SMALL_NMT} --dropout 0 --optimizer lazy-adam")]
    {
        let (folder, train) = (texts(), format!("{train} --steps 20"));
        let weights =
            |name: &str| Weights::read(folder.path().join(name).join("model.safetensors"));
        run(&folder, &format!("{train} --out 1"), "");
        for ranks in [2, 3] {
            run_on(&folder, ranks, &format!("{train} --out {ranks}"))?;
            assert_close(
                &train,
                &losses(&folder.path().join(ranks.to_string()))?,
                &losses(&folder.path().join("1"))?,
            );
            assert_weights_within(1e-4, &weights(&ranks.to_string())?, &weights("1")?);
        }
    }
    Ok(())
}

#[test]
fn ranks_resume_their_own_masks_and_states() -> Outcome {
    let (folder, train) = (texts(), format!("{SMALL_LM} --preset awd-lstm"));
    run_on(&folder, 2, &format!("{train} --steps 9 --out whole"))?;
    for steps in [2, 9] {
        run_on(&folder, 2, &format!("{train} --steps {steps} --out broken --resume"))?;
    }
    assert_same_run(&folder.path().join("whole"), &folder.path().join("broken"));
    Ok(())
}

#[test]
fn ranks_draw_different_masks() -> Outcome {
    let folder = texts();
    std::fs::write(folder.path().join("same"), "w2 w3 w4 w5 w6 w7\n".repeat(2))?;
    run_on(&folder, 2, "lm train --train same --batch-size 2 --window 3 --steps 1 --out m")?;
    let state = values(&get(
        &Weights::read(folder.path().join("m/training.safetensors"))?,
        "carried.hidden.0",
    ));
    assert_ne!(state[..200], state[200..]);
    Ok(())
}

#[test]
fn an_error_or_a_death_on_one_rank_ends_the_job() -> Outcome {
    let (folder, train) = (texts(), format!("{SMALL_NMT} --epochs 1000000 --out m"));
    let (out, mut job) = (folder.path().join("m"), mpirun(&folder, 2, &train).spawn()?);
    await_progress(&mut job, &out, 0);
    let ranks = String::from_utf8(
        Command::new("pgrep").args(["-P", &job.id().to_string()]).output()?.stdout,
    )?;
    signal("KILL", ranks.lines().last().unwrap().parse()?);
    assert!(String::from_utf8(job.wait_with_output()?.stderr)?.contains("signal 9"));
    // Only the first rank sees that the folder is taken. A launcher that would wait for the other
    // ranks is no reason to hang.
    let mut patient = mpirun(&folder, 2, &train);
    patient.env("OMPI_MCA_orte_abort_on_non_zero_status", "0");
    patient.env("OMPI_MCA_orte_allowed_exit_without_sync", "1");
    for mut job in [mpirun(&folder, 2, &train), patient] {
        let output = job.output()?;
        let said = String::from_utf8(output.stderr)?;
        // A job that hangs meets the launcher's time limit, and exits with 110. Open MPI's notice of
        // `MPI_Abort` is no use as proof: version 4 sometimes loses it on a busy machine.
        assert_eq!(output.status.code(), Some(1), "{said}");
        assert!(said.contains("--resume"), "{said}");
    }
    run_on(&folder, 2, &format!("{train} --resume --steps {}", saved_step(&out) + 20))
}

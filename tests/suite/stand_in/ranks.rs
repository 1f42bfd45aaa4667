//! MPI ranks with a GPU each.

use std::path::Path;

use packrnn::Weights;

use super::program::libraries;
use crate::mpi::launcher;
use crate::program::{PROGRAM, SMALL_LM, SMALL_NMT, run, texts};
use crate::support::*;

/// Trains on two ranks, and returns what they said. Each sees the GPUs in its entry of `visible`.
fn train(folder: &Path, arguments: &str, visible: [&str; 2], has_nccl: bool) -> Outcome<String> {
    let mut folders = vec![libraries()];
    folders.extend(has_nccl.then(|| libraries().join("nccl")));
    let mut command = launcher(folder);
    command.env("LD_LIBRARY_PATH", std::env::join_paths(folders)?).env("TMPDIR", folder);
    for (rank, gpus) in visible.into_iter().enumerate() {
        command.args((rank > 0).then_some(":")).args(["-n", "1", "env"]);
        // Without a PATH, no Python's wheels are found.
        command.args([&format!("CUDA_VISIBLE_DEVICES={gpus}"), "PATH=", "HOME=", "VIRTUAL_ENV="]);
        command.arg(PROGRAM).args(arguments.split(' '));
    }
    let output = command.output()?;
    assert!(output.status.success(), "{output:?}");
    Ok(String::from_utf8(output.stderr)?)
}

#[test]
#[ignore = "needs the stand-in"]
fn ranks_find_their_gpus_and_follow_one_process() -> Outcome {
    let machines = [
        (["0,1", "0,1"], true, "Summing gradients by NCCL."),
        // As under `srun --gpus-per-task=1`.
        (["0", "1"], true, "Summing gradients by NCCL."),
        (["0", "1"], false, "through the host, since rank 0 lacks NCCL."),
        (["0", "0"], true, "through the host, since ranks 0 and 1 share a GPU."),
        (["0", "-1"], true, "Rank 1 is using the CPU"),
    ];
    let lm = format!("{SMALL_LM} --preset zaremba-small --context sentences --tied");
    for job in [lm, format!("{SMALL_NMT} --dropout 0 --optimizer lazy-adam")] {
        let (folder, job) = (texts(), format!("{job} --steps 12"));
        let weights =
            |name: &str| Weights::read(folder.path().join(name).join("model.safetensors"));
        run(&folder, &format!("{job} --out one"), "");
        for (number, (visible, has_nccl, note)) in machines.into_iter().enumerate() {
            let arguments = format!("{job} --device auto --out {number}");
            let said = train(folder.path(), &arguments, visible, has_nccl)?;
            assert!(said.contains(note), "{said}");
            assert_weights_within(1e-4, &weights(&number.to_string())?, &weights("one")?);
        }
    }
    Ok(())
}

//! The program where memory is short, or the file system has no locks and cannot sync.

use std::fs;
use std::process::Command;

use crate::program::{PROGRAM, SMALL_LM, command, saved_step, texts};
use crate::support::*;

/// Loaded ahead of the C library, it stands for such a file system.
const REFUSALS: &str = "
#include <errno.h>
int flock(int file, int operation) { errno = ENOLCK; return -1; }
int fsync(int file) { errno = EINVAL; return -1; }
";

#[test]
fn a_file_system_without_locks_or_syncs_gets_a_warning() -> Outcome {
    let folder = texts();
    fs::write(folder.path().join("refusals.c"), REFUSALS)?;
    let flags = ["-shared", "-fPIC", "refusals.c", "-o", "refusals.so"];
    assert!(Command::new("cc").current_dir(&folder).args(flags).status()?.success());
    let mut train = command(&folder, &format!("{SMALL_LM} --steps 3 --save-every 0 --out m"));
    let output = train.env("LD_PRELOAD", folder.path().join("refusals.so")).output()?;
    let said = String::from_utf8(output.stderr)?;
    assert!(output.status.success() && saved_step(&folder.path().join("m")) == 3, "{said}");
    assert_eq!(["be locked", "be synced"].map(|words| said.matches(words).count()), [1, 1]);
    Ok(())
}

#[test]
fn running_out_of_memory_is_an_error_with_the_sizes() -> Outcome {
    let folder = texts();
    fs::write(folder.path().join("long"), "w2 w3 w4 w5\n".repeat(100_000))?;
    // The weights are too large, and then the activations.
    for arguments in [
        "lm train --train a --hidden-size 20000",
        "nmt train --source a --target b --hidden-size 20000",
        "lm train --train long --batch-size 1000 --window 500",
    ] {
        let script = format!("ulimit -d 300000; exec \"$0\" {arguments} --threads 2");
        let output =
            Command::new("sh").current_dir(&folder).args(["-c", &script, PROGRAM]).output()?;
        let said = String::from_utf8(output.stderr)?;
        let words = ["out of memory", "shape [", "bytes", "--hidden-size"];
        assert!(
            output.status.code() == Some(1) && words.iter().all(|word| said.contains(word)),
            "{said}"
        );
    }
    Ok(())
}

//! Files from `torch.save`, with whatever else they hold.

use std::fs;

use packrnn::{Tensor, Weights};
use tempfile::tempdir;

use crate::support::*;

fn read(bytes: &[u8]) -> packrnn::Result<Weights> {
    let folder = tempdir().unwrap();
    fs::write(folder.path().join("file.pt"), bytes).unwrap();
    Weights::read(folder.path().join("file.pt"))
}

#[test]
fn every_dense_float_tensor_is_found_and_no_code_runs() -> Outcome {
    // As text, NaN equals itself.
    let spelt = |x: &Tensor| format!("{:?} {:?}", x.shape(), values(x));
    let listed =
        |all: &Weights| Vec::from_iter(all.iter().map(|(name, x)| (name.to_owned(), spelt(x))));
    for (name, expected) in cases("pytorch/expected") {
        let found = Weights::read(fixture_path(&format!("pytorch/{name}.pt")))?;
        assert_eq!(listed(&found), listed(&expected), "{name}");
    }
    assert!(!fs::exists("code-has-run")?);
    Ok(())
}

#[test]
fn a_changed_value_or_a_cut_is_refused() -> Outcome {
    let mut bytes = fs::read(fixture_path("pytorch/tensor.pt"))?;
    let first = values(&get(&read(&bytes)?, "tensor"))[0].to_le_bytes();
    let at = bytes.windows(4).position(|window| window == first).unwrap();
    bytes[at] ^= 1;
    assert_refused(read(&bytes), &["file.pt", "tensor", "checksum"]);
    let legacy = fs::read(fixture_path("lstm-legacy.pt"))?;
    assert_refused(read(&legacy[..legacy.len() - 1]), &["file.pt", "cut short"]);
    Ok(())
}

/// The legacy file of one tensor, with opcodes that work on its dict before the pickle ends.
fn with_opcodes(opcodes: &[u8]) -> Outcome<Vec<u8>> {
    let mut bytes = fs::read(fixture_path("pytorch/protocol-1.pt"))?;
    let end = bytes.windows(3).position(|window| window == b"s.]").unwrap() + 1;
    bytes.splice(end..end, opcodes.iter().copied());
    Ok(bytes)
}

#[test]
fn deep_nesting_is_read_and_endless_sharing_is_refused() -> Outcome {
    let (tuple_of_one, tuple_of_a_copy) = (b"\x85", b"2\x86");
    let deep = read(&with_opcodes(&tuple_of_one.repeat(200_000))?)?;
    assert!(deep.get(&format!("{}weight", "0.".repeat(200_000))).is_some());
    assert_eq!(read(&with_opcodes(&tuple_of_a_copy.repeat(3))?)?.len(), 8);
    assert_refused(read(&with_opcodes(&tuple_of_a_copy.repeat(60))?), &["64 times its size"]);
    // Sharing costs nothing where it leads to no tensor.
    let barren = [&b"]"[..], &tuple_of_a_copy.repeat(60), b"\x86"].concat();
    assert!(read(&with_opcodes(&barren)?)?.get("0.weight").is_some());
    Ok(())
}

//! Calls that go on working although they are probably mistakes, and so warn.

use std::process::Command;

use packrnn::ndarray::array;
use packrnn::text::{TextReader, Unit, Vocabulary, WordVectors};
use packrnn::{
    Groups, Linear, Loss, Module, Optimizer, PackedSequence, Param, Reduction, Rng, Tape, Weights,
};

use crate::support::*;

/// A call, and some words of its one warning, or `None` if it must give none.
type Case<'a> = (Option<&'a str>, &'a dyn Fn() -> Outcome);

/// Runs each case in a process of its own, by starting `test` again, and checks its standard error.
fn check_warnings(test: &str, cases: &[Case]) -> Outcome {
    if let Ok(index) = std::env::var("WARNING_CASE") {
        return cases[index.parse::<usize>()?].1();
    }
    for (index, (expected, _)) in cases.iter().enumerate() {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["--exact", &format!("warnings::{test}")]);
        let output = command.env("WARNING_CASE", index.to_string()).output()?;
        assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"), "{output:?}");
        let said = String::from_utf8(output.stderr)?;
        assert_eq!(said.lines().count(), expected.iter().count(), "case {index}: {said}");
        assert!(said.contains(expected.unwrap_or_default()), "case {index}: {said}");
    }
    Ok(())
}

#[test]
fn plain_rows_beside_a_pack() -> Outcome {
    let logits = PackedSequence::from_arrays(&[array![[9f32, 0.]], array![[0., 9.], [0., 9.]]])?;
    let pack = PackedSequence::from_slices([vec![1f32], vec![2., 3.]])?;
    let same_order = PackedSequence::from_slices([vec![1f32], vec![2.], vec![3.]])?;
    let (tape, plain, mask) = (Tape::inference(), array![1f32, 2., 3.], array![true, false, false]);
    let warns = Some("packed order");
    check_warnings(
        "plain_rows_beside_a_pack",
        &[
            (warns, &|| {
                for _ in 0..2 {
                    let loss = tape.cross_entropy(&logits, &[0, 1, 1], Loss::Mean)?;
                    assert!((loss.item()? - 6.0).abs() < 1e-3);
                }
                Ok(())
            }),
            (None, &|| {
                let targets = logits.in_packed_order(array![1, 0, 1])?;
                assert!(tape.cross_entropy(&logits, &targets, Loss::Mean)?.item()? < 2e-4);
                Ok(())
            }),
            (warns, &|| Ok(tape.squared_error(&pack, &plain, Loss::Sum).map(drop)?)),
            (warns, &|| Ok(tape.squared_error(&plain, &pack, Loss::Sum).map(drop)?)),
            (warns, &|| {
                Ok(tape.binary_cross_entropy_with_logits(&pack, &plain, Loss::Sum).map(drop)?)
            }),
            (warns, &|| Ok(tape.gather(&logits, 1, &array![[0], [1], [1]]).map(drop)?)),
            (warns, &|| Ok(tape.masked_fill(&pack, &mask, 0.0).map(drop)?)),
            (warns, &|| {
                Ok(tape
                    .reduce(&pack, &Groups::by_index(&[0, 1, 1], 2)?, Reduction::Sum)
                    .map(drop)?)
            }),
            (None, &|| Ok(tape.pool(&pack, Reduction::Sum).map(drop)?)),
            (None, &|| Ok(tape.squared_error(&pack, &0.0, Loss::Sum).map(drop)?)),
            (None, &|| Ok(tape.squared_error(pack.data(), &plain, Loss::Sum).map(drop)?)),
            (None, &|| Ok(tape.squared_error(&same_order, &plain, Loss::Sum).map(drop)?)),
        ],
    )
}

fn update(optimizer: &mut Optimizer, layer: &mut Linear) -> Outcome {
    let tape = Tape::recording();
    let loss = tape.loss(&tape.linear(&*layer, &array![[1f32]])?, Loss::Sum)?;
    Ok(optimizer.step(layer, &tape.backward(&loss)?)?)
}

#[test]
fn one_optimiser_for_two_modules() -> Outcome {
    let new = || Linear::new(1, 1, &mut Rng::new(1));
    let alternate = |mut optimizer: Optimizer| {
        let mut layers = [new()?, new()?];
        (0..6).try_for_each(|step| update(&mut optimizer, &mut layers[step % 2]))
    };
    check_warnings(
        "one_optimiser_for_two_modules",
        &[
            (Some("mixes their moments"), &|| alternate(Optimizer::adam(0.1))),
            (Some("mixes their moments"), &|| alternate(Optimizer::sgd(0.1).momentum(0.9))),
            (Some("mixes their moments"), &|| {
                let (mut a, mut b, tape) = (Param::new(1.0), Param::new(1.0), Tape::recording());
                let loss = tape.sub(&a, &b)?;
                let (gradients, mut optimizer) = (tape.backward(&loss)?, Optimizer::adam(0.1));
                optimizer.step(&mut a, &gradients)?;
                Ok(optimizer.step(&mut b, &gradients)?)
            }),
            (None, &|| alternate(Optimizer::sgd(0.1))),
            (None, &|| {
                let (mut optimizer, mut layer) = (Optimizer::adam(0.1), new()?);
                for _ in 0..3 {
                    update(&mut optimizer, &mut layer)?;
                    layer = layer.clone();
                    update(&mut optimizer, &mut layer)?;
                    layer = Linear::from_weights(&layer.weights())?;
                }
                Ok(())
            }),
        ],
    )
}

#[test]
fn files_that_are_read_with_a_doubt() -> Outcome {
    let text = |bytes: &[u8]| {
        TextReader::new(bytes, "text")?.replace_bad_bytes().try_for_each(|line| Ok(line.map(drop)?))
    };
    let vocabulary = Vocabulary::new(Unit::Words, ["a"])?;
    let vectors =
        |bytes: &[u8]| Ok(WordVectors::from_reader(bytes, "file", &vocabulary).map(drop)?);
    check_warnings(
        "files_that_are_read_with_a_doubt",
        &[
            (Some("text: lone CRs read as spaces: 2"), &|| text(b"a\rb\rc\r\n")),
            (None, &|| text(b"a\r\nb\r\r\nc")),
            (None, &|| text(b"a\rb\r")),
            (Some("text: bad bytes replaced by U+FFFD: 4"), &|| text(b"a\xe2\x82 b\xff\n c\0d")),
            (Some("file: words that are not UTF-8: 1"), &|| vectors(b"a 1 2\nf\xfcnf 1 2\n")),
            (Some("the first being entry 2"), &|| vectors(b"a 1 2\nb 0.5 1 2\nc 1 2\n")),
            (Some("weights: is damaged"), &|| {
                let folder = tempfile::tempdir()?;
                let path = folder.path().join("weights");
                named([("w", list([1.0; 4]))]).write(&path)?;
                crate::damage::overwrite_end(&path, 0xff)?;
                assert!(values(&get(&Weights::read(path)?, "w"))[0].is_nan());
                Ok(())
            }),
        ],
    )
}

#[test]
fn far_more_threads_than_cores() -> Outcome {
    let cores = std::thread::available_parallelism()?.get();
    let x = random(&[300, 300], &mut Rng::new(1));
    let multiply =
        |threads| on_threads(threads, || Ok(Tape::inference().matmul(&x, &x).map(drop)?));
    let cases: [Case; 2] = [(Some("cores"), &|| multiply(5 * cores)), (None, &|| multiply(cores))];
    check_warnings("far_more_threads_than_cores", &cases)
}

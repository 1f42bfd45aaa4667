//! What the tests share.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::path::PathBuf;

use packrnn::ndarray::{Array2, ArrayD};
use packrnn::{Rng, Tensor, Weights};
use proptest::test_runner::{Config, RngSeed};

pub type Outcome<T = ()> = anyhow::Result<T>;

/// Cargo runs tests in the package's root, and a copy of their binary must be run there too.
pub fn fixture_path(name: &str) -> PathBuf {
    std::path::absolute("tests/fixtures").unwrap().join(name)
}

/// The cases in a file that `reference/fixtures.py` wrote.
pub fn cases(file: &str) -> Vec<(String, Weights)> {
    let all = Weights::read(fixture_path(&format!("{file}.safetensors"))).unwrap();
    let names: BTreeSet<_> = all.iter().map(|(name, _)| name.split('.').next().unwrap()).collect();
    assert!(!names.is_empty());
    names.into_iter().map(|name| (name.to_owned(), all.under(name))).collect()
}

pub fn case(file: &str, name: &str) -> Weights {
    cases(file).into_iter().find(|(own, _)| own == name).unwrap().1
}

#[track_caller]
pub fn get(case: &Weights, name: &str) -> Tensor {
    case.get(name).unwrap_or_else(|| panic!("the fixture lacks {name}")).clone()
}

/// The same shape, and elements within `tolerance` of the largest expected one.
#[track_caller]
pub fn assert_within(tolerance: f32, what: impl Debug, found: &Tensor, expected: &Tensor) {
    assert_eq!(found.shape(), expected.shape(), "{what:?}");
    let (found, expected) = (found.values().unwrap(), expected.values().unwrap());
    let scale = expected.iter().fold(0.0, |scale, x| x.abs().max(scale));
    for (index, (a, b)) in found.iter().zip(expected).enumerate() {
        assert!((a - b).abs() <= tolerance * scale, "{what:?}: element {index} is {a}, not {b}");
    }
}

#[track_caller]
pub fn assert_close(what: impl Debug, found: &Tensor, expected: &Tensor) {
    assert_within(1e-5, what, found, expected);
}

#[track_caller]
pub fn assert_weights_within(tolerance: f32, found: &Weights, expected: &Weights) {
    assert!(expected.iter().count() > 0);
    expected
        .iter()
        .for_each(|(name, value)| assert_within(tolerance, name, &get(found, name), value));
}

/// An error whose message has all of `words`.
#[track_caller]
pub fn assert_refused<T>(result: packrnn::Result<T>, words: &[&str]) {
    let message = result.err().expect("an error").to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{message:?} lacks one of {words:?}");
}

pub fn values(tensor: &Tensor) -> Vec<f32> {
    tensor.values().unwrap().to_vec()
}

pub fn list(values: impl IntoIterator<Item = f32>) -> Tensor {
    packrnn::ndarray::Array1::from_iter(values).into()
}

pub fn random(shape: &[usize], rng: &mut Rng) -> Tensor {
    ArrayD::from_shape_simple_fn(shape, || rng.uniform(-1.0, 1.0)).into()
}

/// The fixed weights of `reference/operations.py`.
pub fn ramp(rows: usize, cols: usize) -> Array2<f32> {
    Array2::from_shape_fn((rows, cols), |(row, col)| ((row * cols + col) as f32).sin())
}

pub fn named<const N: usize>(tensors: [(&str, Tensor); N]) -> Weights {
    tensors.into_iter().map(|(name, tensor)| (name.to_owned(), tensor)).collect()
}

/// An enum of the library, by the name that it has in files.
pub fn parse<T: serde::de::DeserializeOwned>(name: &str) -> T {
    serde_json::from_value(name.into()).unwrap()
}

pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

pub fn on_threads<T: Send>(threads: usize, work: impl FnOnce() -> T + Send) -> T {
    rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap().install(work)
}

/// The instruction sets that this CPU has, the active one first.
pub fn instruction_sets() -> Outcome<Vec<&'static str>> {
    Ok(match packrnn::instruction_set()? {
        "avx512" => vec!["avx512", "avx512f", "avx2", "portable"],
        "avx512f" => vec!["avx512f", "avx2", "portable"],
        "portable" => vec!["portable"],
        other => vec![other, "portable"],
    })
}

/// Runs some of the tests again, in a process with these variables, and returns what it printed.
pub fn rerun(filters: &[&str], variables: &[(&str, &str)]) -> Outcome<String> {
    let mut command = std::process::Command::new(std::env::current_exe()?);
    let output = command.args(filters).envs(variables.iter().copied()).output()?;
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && !report.contains(" 0 passed"), "{variables:?}: {report}");
    Ok(report.into_owned())
}

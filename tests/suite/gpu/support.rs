//! What the GPU's tests share.

use std::fmt::Debug;
use std::sync::LazyLock;

use libloading::{Library, Symbol};
use packrnn::{Device, Loss, Module, Param, Result, Rng, Tape, Tensor, Var};

use crate::support::*;

pub fn gpu() -> Device {
    Device::cuda(0).unwrap()
}

/// One of the stand-in's own functions, unless the driver is the real one.
#[expect(unsafe_code)]
pub fn stand_in<F>(name: &str) -> Option<Symbol<'static, F>> {
    // SAFETY: packrnn opens the same library.
    static DRIVER: LazyLock<Library> =
        LazyLock::new(|| unsafe { Library::new("libcuda.so.1") }.unwrap());
    // SAFETY: each caller gives the type that the stand-in declares.
    unsafe { DRIVER.get(name) }.ok()
}

/// One of the stand-in's counts, such as `downloads`.
pub fn count(what: &str) -> Option<i64> {
    let count = stand_in::<extern "C" fn(*const u8, usize) -> i64>("stand_in_count")?;
    Some(count(what.as_ptr(), what.len()))
}

/// Whether to use the sizes that fill a real GPU. They take the stand-in many minutes, so it gets them
/// only if `STAND_IN_FULL_SIZES` is set.
pub fn has_full_sizes() -> bool {
    count("waits").is_none() || std::env::var_os("STAND_IN_FULL_SIZES").is_some()
}

/// Rows and columns: none, and then enough to cross a warp, a block, a chunk of a sum and the grid.
/// The stand-in's grid has 4,096 threads, and a large GPU's over half a million.
pub fn sizes() -> Vec<[usize; 2]> {
    let mut sizes = vec![[0, 5], [3, 0], [1, 1], [3, 33], [19, 257], [1100, 4], [2, 4200]];
    if has_full_sizes() {
        sizes.extend([[2600, 301], [21_000, 33], [3, 250_003]]);
    }
    sizes
}

/// Those of [`sizes`] that have columns, as a layer must.
pub fn layer_sizes() -> impl Iterator<Item = [usize; 2]> {
    sizes().into_iter().filter(|&[_, cols]| cols > 0)
}

pub fn ids(count: usize, below: usize, rng: &mut Rng) -> Vec<usize> {
    (0..count).map(|_| rng.below(below)).collect()
}

/// Lengths that add up to `tokens`. Some are zero, and some are longer than a warp.
pub fn lengths(tokens: usize, rng: &mut Rng) -> Vec<usize> {
    let (mut lengths, mut left) = (vec![0], tokens);
    while left > 0 {
        let most = [3, 8, 70][rng.below(3)];
        lengths.push(rng.below(most).min(left));
        left -= lengths[lengths.len() - 1];
    }
    lengths
}

/// Numbers from -1 to 1 among which there are many ties, and zeros.
pub fn coarse(shape: &[usize], rng: &mut Rng) -> Tensor {
    random(shape, rng).view().unwrap().mapv(|x| (x * 4.0).round() / 4.0).into()
}

pub fn moved<M: Module + Clone>(module: &M, device: &Device) -> M {
    let mut module = module.clone();
    module.set_device(device).unwrap();
    module
}

/// As [`assert_within`], where NaN and the infinities must be the same on both sides.
#[track_caller]
pub fn assert_alike(tolerance: f32, what: impl Debug, found: &[Tensor], expected: &[Tensor]) {
    assert_eq!(found.len(), expected.len(), "{what:?}");
    for (number, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert_eq!(found.shape(), expected.shape(), "{what:?}, tensor {number}");
        let (found, expected) = (values(found), values(expected));
        let finite = expected.iter().filter(|x| x.is_finite());
        // What cancels to zero on one side leaves a rounding error on the other.
        let scale = finite.fold(0.05, |scale, x| x.abs().max(scale));
        for (index, (a, b)) in found.iter().zip(&expected).enumerate() {
            let is_alike = a == b || a.is_nan() && b.is_nan() || (a - b).abs() <= tolerance * scale;
            assert!(is_alike, "{what:?}, tensor {number}: element {index} is {a}, not {b}");
        }
    }
}

pub const TOLERANCE: f32 = 5e-5;

/// A result, and the gradients of its inputs and of the model's parameters. Dropout is on.
pub fn results_on<M: Module + Clone>(
    device: &Device,
    model: &M,
    inputs: &[Tensor],
    operation: impl Fn(&Tape, &M, &[Var]) -> Result<Var>,
) -> Result<Vec<Tensor>> {
    let (model, tape) = (moved(model, device), Tape::training(&mut Rng::new(2)));
    let inputs = inputs.iter().map(|x| Ok(tape.input(&x.to_device(device)?)));
    let inputs = inputs.collect::<Result<Vec<_>>>()?;
    let y = operation(&tape, &model, &inputs)?;
    let weighted = tape.mul(&y, &random(y.shape(), &mut Rng::new(3)))?;
    let loss = tape.loss(&weighted, Loss::Sum)?;
    let gradients = tape.backward(&loss)?;
    let mut all = vec![y.value().clone()];
    for input in &inputs {
        all.push(gradients.input(input)?.clone());
    }
    for (_, param) in model.params() {
        all.extend(gradients.get(param)?);
    }
    Ok(all)
}

/// Holds an operation and its gradients on the GPU to the CPU's. Behind the stand-in it also checks
/// that the work stayed there: nothing is downloaded until the result is read.
pub fn check_model<M: Module + Clone>(
    what: impl Debug,
    model: &M,
    inputs: &[Tensor],
    operation: impl Fn(&Tape, &M, &[Var]) -> Result<Var>,
) -> Outcome {
    let expected = results_on(&Device::cpu(), model, inputs, &operation)?;
    let before = count("downloads");
    let found = results_on(&gpu(), model, inputs, &operation)?;
    assert_eq!(count("downloads"), before, "{what:?} downloads something");
    assert_alike(TOLERANCE, &what, &found[..1], &expected[..1]);
    let has_elements = !values(&found[0]).is_empty();
    assert!(
        before.is_none() || !has_elements || count("downloads") > before,
        "{what:?} is on the host"
    );
    assert_alike(TOLERANCE, (&what, "gradients"), &found[1..], &expected[1..]);
    Ok(())
}

/// The same without parameters.
pub fn check(
    what: impl Debug,
    inputs: &[Tensor],
    operation: impl Fn(&Tape, &[Var]) -> Result<Var>,
) -> Outcome {
    check_model(what, &None::<Param>, inputs, |tape, _, inputs| operation(tape, inputs))
}

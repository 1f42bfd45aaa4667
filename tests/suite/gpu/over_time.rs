//! Windows, scans and the linear recurrence.

use packrnn::packed::{Arrangement, Packing, Ragged};
use packrnn::{Direction, Reduction, Rng, Var, Window};

use super::support::*;
use crate::more_operations::convolution;
use crate::support::*;

#[test]
#[ignore = "needs a GPU"]
fn the_linear_recurrence_pooling_and_running_sums() -> Outcome {
    let rng = &mut Rng::new(1);
    for shape @ [rows, cols] in sizes() {
        let packing = Packing::from_lengths(&lengths(rows, rng))?;
        let ragged = |x: &Var| Ragged::new(x.clone(), packing.clone());
        let inputs = [
            random(&shape, rng),
            random(&shape, rng),
            random(&[packing.lengths().len(), cols], rng),
        ];
        check(("recurrence", shape), &inputs, |tape, x| {
            let h = tape.linear_recurrence(
                &ragged(&x[0])?,
                &ragged(&x[1])?,
                Direction::Reverse,
                Some(&x[2]),
            )?;
            Ok(tape.linear_recurrence(&0.5, &h, Direction::Forward, None)?.into_data())
        })?;
        check(("pool_windows", shape), &inputs[..1], |tape, x| {
            Ok(tape
                .pool_windows(&ragged(&x[0])?, Window::centered(3).stride(2), Reduction::Max)?
                .into_data())
        })?;
        check(("cumsum", shape), &inputs[..1], |tape, x| tape.cumsum(&x[0], 1))?;
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn convolutions() -> Outcome {
    let rng = &mut Rng::new(1);
    for (name, _) in cases("convolutions") {
        let (layer, width) = convolution(&name)?;
        for rows in [0, if has_full_sizes() { 70_000 } else { 500 }] {
            let packing = Packing::from_lengths(&lengths(rows, rng))?;
            check_model(
                (&name, rows),
                &layer,
                &[random(&[rows, width], rng)],
                |tape, layer, x| {
                    Ok(tape
                        .conv1d(layer, &Ragged::new(x[0].clone(), packing.clone())?)?
                        .into_data())
                },
            )?;
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn a_scan_stays_on_the_gpu_and_topk_finds_the_same_places() -> Outcome {
    let (rng, packing) = (&mut Rng::new(1), Packing::from_lengths(&[2, 0, 4, 3])?);
    check("scan", &[random(&[9, 6], rng), random(&[4, 3], rng)], |tape, x| {
        let rows = Ragged::new(x[0].clone(), packing.clone())?;
        let (y, [h]) = tape.scan(&rows, Direction::Reverse, [&x[1]], |x, [h]| {
            let [a, b] = tape.chunk(&x, 1)?;
            let h = tape.if_else(
                &packrnn::ndarray::array![true, false, true],
                &tape.eval(a * &h + b)?,
                &h,
            )?;
            Ok((h.clone(), [h]))
        })?;
        tape.concatenate([y.data(), &h], 0)
    })?;
    let (tape, x) = (packrnn::Tape::inference(), coarse(&[5, 40], rng));
    assert_eq!(tape.topk(&x.to_device(&gpu())?, 1, 6)?.1, tape.topk(&x, 1, 6)?.1);
    Ok(())
}

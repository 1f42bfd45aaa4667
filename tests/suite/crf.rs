//! The CRF against a sum over every path, in f64.

use packrnn::ndarray::{Array1, Array2, ArrayView2, Ix2, array};
use packrnn::{CattedSequence, Crf, Loss, Module, PackedSequence, Rng, Tape, Tensor};

use crate::support::*;

/// Every list of `len` numbers below `count`.
pub fn all_paths(count: usize, len: usize) -> impl Iterator<Item = Vec<usize>> {
    (0..count.pow(len as u32))
        .map(move |number| (0..len).map(|step| number / count.pow(step as u32) % count).collect())
}

pub fn log_sum(scores: impl Iterator<Item = f64> + Clone) -> f64 {
    let best = scores.clone().fold(f64::MIN, f64::max);
    best + scores.map(|score| (score - best).exp()).sum::<f64>().ln()
}

/// A path's transitions, where `edge` stands for the start and for the end.
fn transitions(path: &[usize], edge: usize) -> Vec<[usize; 2]> {
    let padded = [&[edge], path, &[edge]].concat();
    padded.windows(2).map(|pair| [pair[0], pair[1]]).filter(|_| !path.is_empty()).collect()
}

fn is_forbidden(from: Option<usize>, to: Option<usize>) -> bool {
    matches!(
        (from, to),
        (None, Some(1)) | (Some(2), None) | (Some(0), Some(1)) | (Some(1), Some(1))
    )
}

/// What one sequence gives.
struct Exact {
    loss: f64,
    best: Vec<usize>,
    marginals: Array2<f64>,
    /// How often each transition is expected, less how often the true path has it.
    d_table: Array2<f64>,
}

fn brute_force(table: &Array2<f64>, emissions: ArrayView2<f32>, truth: &[usize]) -> Exact {
    let count = emissions.ncols();
    let score = |path: &[usize]| {
        let emitted = path.iter().enumerate().map(|(step, &tag)| f64::from(emissions[[step, tag]]));
        emitted.chain(transitions(path, count).into_iter().map(|pair| table[pair])).sum::<f64>()
    };
    let paths = Vec::from_iter(all_paths(count, truth.len()).map(|path| (score(&path), path)));
    let all = log_sum(paths.iter().map(|(score, _)| *score));
    let (mut marginals, mut d_table) = (Array2::zeros(emissions.dim()), Array2::zeros(table.dim()));
    for (score, path) in &paths {
        let probability = (score - all).exp();
        path.iter().enumerate().for_each(|(step, &tag)| marginals[[step, tag]] += probability);
        transitions(path, count)
            .into_iter()
            .for_each(|pair| d_table[pair] += probability - f64::from(path == truth));
    }
    let best = paths.iter().max_by(|a, b| a.0.total_cmp(&b.0)).unwrap().1.clone();
    Exact { loss: all - score(truth), best, marginals, d_table }
}

/// The scores of a CRF's transitions, or their gradients, with the edges in the last row and column.
fn as_table(parts: [Tensor; 3]) -> Array2<f64> {
    let [start, end, between] = parts.map(|part| values(&part));
    let count = start.len();
    Array2::from_shape_fn((count + 1, count + 1), |(from, to)| match (from < count, to < count) {
        (true, true) => between[from * count + to].into(),
        (false, true) => start[to].into(),
        (true, false) => end[from].into(),
        (false, false) => 0.0,
    })
}

fn narrowed(wide: &Array2<f64>) -> Tensor {
    wide.mapv(|x| x as f32).into()
}

/// With a `spread` of 100, the probabilities of most paths are too small for an f32.
fn check(count: usize, lengths: &[usize], spread: f32, has_rules: bool) -> Outcome {
    let rng = &mut Rng::new(count as u64);
    let mut crf = Crf::new(count, rng)?;
    for (_, param) in crf.params_mut() {
        param.set_value(&random(param.shape(), rng).view()? * spread)?;
    }
    let mut table = as_table([0, 1, 2].map(|index| crf.params()[index].1.value().clone()));
    if has_rules {
        crf = crf.forbidding(is_forbidden)?;
        let tag = |number: usize| Some(number).filter(|&number| number < count);
        table
            .indexed_iter_mut()
            .filter(|((from, to), _)| is_forbidden(tag(*from), tag(*to)))
            .for_each(|(_, score)| *score = f64::NEG_INFINITY);
    }
    let (mut emissions, mut truths) = (Vec::new(), Vec::new());
    for &length in lengths {
        emissions.push(random(&[length, count], rng).to_array::<Ix2>()? * spread);
        let is_allowed = |path: &Vec<usize>| {
            transitions(path, count).into_iter().all(|pair| table[pair].is_finite())
        };
        let mut allowed = Vec::from_iter(all_paths(count, length).filter(is_allowed));
        truths.push(allowed.swap_remove(rng.below(allowed.len())));
    }

    let (tape, weights) = (Tape::recording(), random(&[lengths.len()], rng));
    let (pack, tags) =
        (PackedSequence::from_arrays(&emissions)?, PackedSequence::from_slices(&truths)?);
    let x = tape.input(&pack);
    let losses = tape.crf_loss(&crf, &x, &tags, Loss::PerSequence)?;
    let (sum, mean) =
        (tape.crf_loss(&crf, &x, &tags, Loss::Sum)?, tape.crf_loss(&crf, &x, &tags, Loss::Mean)?);
    let weighted = tape.loss(&tape.mul(&losses, &weights)?, Loss::Sum)?;
    let gradients = tape.backward(&weighted)?;
    let by_sequence = |rows: &Tensor| pack.in_packed_order(rows.to_array::<Ix2>()?)?.to_arrays();
    let (d_emissions, marginals) =
        (by_sequence(gradients.input(x.data())?)?, by_sequence(crf.marginals(&pack)?.data())?);
    let best = crf.decode(&CattedSequence::from_arrays(&emissions)?)?.to_arrays()?;

    let (what, tolerance) = ((count, spread, has_rules), 1e-5 * spread);
    let (mut exact_losses, mut d_table) = (Vec::new(), Array2::zeros(table.dim()));
    for (sequence, weight) in values(&weights).into_iter().map(f64::from).enumerate() {
        let mut exact = brute_force(&table, emissions[sequence].view(), &truths[sequence]);
        assert_eq!(best[sequence].to_vec(), exact.best, "{what:?}");
        assert_within(
            tolerance,
            what,
            &marginals[sequence].clone().into(),
            &narrowed(&exact.marginals),
        );
        truths[sequence]
            .iter()
            .enumerate()
            .for_each(|(step, &tag)| exact.marginals[[step, tag]] -= 1.0);
        let errors = d_emissions[sequence].mapv(f64::from) - exact.marginals * weight;
        assert!(errors.iter().all(|error| error.abs() < tolerance.into()), "{what:?}: {errors}");
        exact_losses.push(exact.loss as f32);
        d_table += &(exact.d_table * weight);
    }
    assert_close(what, losses.value(), &list(exact_losses.clone()));
    let total: f32 = exact_losses.iter().sum();
    assert_close(
        what,
        &list([sum.item()?, mean.item()? * pack.tokens() as f32]),
        &list([total; 2]),
    );
    let found =
        as_table([0, 1, 2].map(|index| gradients.get(crf.params()[index].1).unwrap().unwrap()));
    assert_within(tolerance, what, &narrowed(&found), &narrowed(&d_table));
    Ok(())
}

#[test]
fn losses_gradients_marginals_and_best_paths_are_those_of_brute_force() -> Outcome {
    for (spread, has_rules) in [(2.0, false), (2.0, true), (100.0, true)] {
        check(3, &[2, 6, 0, 1, 4], spread, has_rules)?;
        check(19, &[3, 1, 2], spread, has_rules)?;
    }
    check(1, &[3, 0], 2.0, false)
}

#[test]
fn bio_forbids_only_an_inside_that_continues_nothing() -> Outcome {
    let names = ["O", "B-A", "I-A", "B-X-Y", "I-X-Y"];
    let crf = Crf::new(5, &mut Rng::new(1))?.bio(&names)?;
    let emissions = PackedSequence::from_arrays(&[Array2::zeros((2, 5))])?;
    for path in all_paths(5, 2) {
        let loss = Tape::inference().crf_loss(
            &crf,
            &emissions,
            &PackedSequence::from_slices([&path])?,
            Loss::Sum,
        );
        match path[..] {
            [first @ (2 | 4), _] => assert_refused(
                loss,
                &[&format!("the start to tag {first} at step 0 of sequence 0")],
            ),
            [0 | 3, 2] | [0 | 1, 4] => assert_refused(loss, &["forbidden", "at step 1"]),
            _ => assert!(loss?.item()?.is_finite()),
        }
    }
    assert_refused(crf.clone().bio(&["O"]), &["5 names"]);
    assert_refused(crf.bio(&["O", "B-A", "I-A", "E-A", "S-A"]), &["E-A"]);
    Ok(())
}

#[test]
fn bad_input_and_sequences_without_a_path_are_named() -> Outcome {
    let (crf, tape) = (Crf::new(2, &mut Rng::new(1))?, Tape::recording());
    let pack = |last: [f32; 2]| {
        PackedSequence::from_arrays(&[array![[0.0, 1.0]], array![[0.0, 1.0], last, [1.0, 0.0]]])
    };
    let tags = PackedSequence::from_slices([vec![0], vec![1, 1, 0]])?;
    for bad in [[f32::NEG_INFINITY; 2], [f32::NAN, 0.0], [0.0, f32::INFINITY]] {
        assert_refused(crf.decode(&pack(bad)?), &["finite score", "sequence 1"]);
        let losses = values(tape.crf_loss(&crf, &pack(bad)?, &tags, Loss::PerSequence)?.value());
        assert!(losses[0].is_finite() && !losses[1].is_finite(), "{bad:?}: {losses:?}");
    }
    let good = pack([0.0; 2])?;
    assert_refused(crf.clone().forbidding(|_, to| to.is_none())?.decode(&good), &["sequence 0"]);
    assert_refused(tape.crf_loss(&crf, &good, &tags, Loss::PerToken), &["PerToken"]);
    assert_refused(
        tape.crf_loss(&crf, &good, &tags.select(&[1, 0])?, Loss::Sum),
        &["lengths [3, 1]"],
    );
    assert_refused(
        tape.crf_loss(&crf, &good, &tags.map(|tags| tags * 2)?, Loss::Sum),
        &["0..2", "step 0 of sequence 1"],
    );
    assert_refused(Crf::new(3, &mut Rng::new(1))?.marginals(&good), &["[4, 3]", "[4, 2]"]);

    let (nothing, no_tags) = (good.select(&[])?, tags.select(&[])?);
    assert_eq!(crf.decode(&nothing)?.data(), Array1::<usize>::zeros(0));
    let loss = tape.crf_loss(&crf, &nothing, &no_tags, Loss::Mean)?;
    assert_eq!((loss.item()?, tape.backward(&loss)?.norm()?), (0.0, 0.0));
    Ok(())
}

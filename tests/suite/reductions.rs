//! Scatter and segment reductions at their edges.

use packrnn::ndarray::array;
use packrnn::{Groups, PackedSequence, Reduction};

use crate::support::*;

const INF: f32 = f32::INFINITY;

/// The value and gradient of one group.
fn reduce(x: &[f32], reduction: Reduction) -> (f32, Vec<f32>) {
    let pass =
        Groups::by_sizes(&[x.len()]).unwrap().reduce_train(&list(x.to_vec()), reduction).unwrap();
    (pass.output.item().unwrap(), values(&pass.record.backward(&list([1.0])).unwrap()))
}

#[test]
fn an_empty_group_gives_the_identity() {
    use Reduction::*;
    for (reduction, identity) in [
        (Sum, 0.0),
        (Mean, 0.0),
        (Product, 1.0),
        (Max, -INF),
        (LogSumExp, -INF),
        (Min, INF),
        (First, 0.0),
        (Last, 0.0),
    ] {
        assert_eq!(reduce(&[], reduction), (identity, vec![]), "{reduction:?}");
        assert!(reduce(&[f32::NAN, 1.0, f32::NAN], reduction).0.is_nan(), "{reduction:?}");
    }
}

#[test]
fn logsumexp_is_stable() {
    let (value, gradient) = reduce(&[1000.0, 1000.0, -INF], Reduction::LogSumExp);
    assert_close("value", &value.into(), &(1000.0 + 2f32.ln()).into());
    assert_close("gradient", &list(gradient), &list([0.5, 0.5, 0.0]));
    assert_eq!(reduce(&[1e30, 1e30], Reduction::LogSumExp), (1e30, vec![0.5, 0.5]));
    assert_eq!(reduce(&[-INF, -INF], Reduction::LogSumExp), (-INF, vec![0.0, 0.0]));
}

#[test]
fn products_are_exact_at_zeros_and_negatives() {
    assert_eq!(reduce(&[-2.0, 3.0, -4.0], Reduction::Product), (24.0, vec![-12.0, 8.0, -6.0]));
    assert_eq!(reduce(&[-2.0, 0.0, 4.0], Reduction::Product), (0.0, vec![0.0, -8.0, 0.0]));
    assert_eq!(reduce(&[0.0, 5.0, 0.0], Reduction::Product), (0.0, vec![0.0; 3]));
}

#[test]
fn the_first_of_a_tie_takes_the_gradient() {
    assert_eq!(reduce(&[1.0, 2.0, 2.0, 1.0], Reduction::Max), (2.0, vec![0.0, 1.0, 0.0, 0.0]));
    assert_eq!(reduce(&[1.0, 2.0, 2.0, 1.0], Reduction::Min), (1.0, vec![1.0, 0.0, 0.0, 0.0]));
}

#[test]
fn a_bad_index_is_refused() {
    assert_refused(Groups::by_index(&[0, -1], 2), &["index", "-1 at position [1]"]);
    assert_refused(Groups::by_index(&[0], usize::MAX), &["at most"]);
    assert_refused(
        Groups::by_sizes(&[2]).unwrap().reduce(&array![1.0], Reduction::Sum),
        &["[2, ..]", "[1]"],
    );
}

#[test]
fn pieces_pool_into_words_and_special_ones_into_none() -> Outcome {
    let pieces =
        PackedSequence::from_slices([vec![9.0, 1.0, 3.0, 5.0, 9.0], vec![9.0], vec![2.0, 4.0]])?;
    let words = PackedSequence::from_slices([vec![-1, 0, 0, 1, -1], vec![-1], vec![0, 1]])?;
    for (reduction, first) in [
        (Reduction::Sum, 4.0),
        (Reduction::Mean, 2.0),
        (Reduction::Max, 3.0),
        (Reduction::First, 1.0),
        (Reduction::Last, 3.0),
    ] {
        let pooled = pieces.pool_words(&words, reduction)?;
        assert_eq!(
            (pooled.lengths(), values(pooled.data())),
            (&[2, 0, 2][..], vec![first, 2.0, 5.0, 4.0])
        );
    }
    Ok(())
}

//! Packing, padding and the operations on sequences.

use packrnn::ndarray::{Array1, Array2, Array3, ArrayD, array, s};
use packrnn::packed::{Arrangement, Packing};
use packrnn::{
    CattedSequence, Embedding, Layout, Loss, Offsets, PackedSequence, Padding, Rng, Tape, Tensor,
    cat_padded, pack_padded, pad_packed,
};
use proptest::prelude::*;

use crate::support::*;

const BATCH_FIRST: Layout = Layout::BatchFirst;

#[test]
fn lengths_in_any_order_sort_stably_and_may_be_zero() -> Outcome {
    let pack = PackedSequence::from_slices([&["a"][..], &[], &["b", "c"], &["d"]])?;
    assert_eq!(pack.data(), array!["b", "a", "d", "c"]);
    assert_eq!(
        (pack.batch_sizes(), pack.sorted_indices(), pack.unsorted_indices()),
        (&[3, 1][..], &[2, 0, 3, 1][..], &[1, 3, 0, 2][..])
    );
    assert_eq!(
        (pack.first()?, pack.last()?),
        (array!["a", "", "b", "d"], array!["a", "", "c", "d"])
    );
    Ok(())
}

#[test]
fn no_sequences_make_a_valid_pack() -> Outcome {
    let pack = pack_padded(&Array3::<f32>::zeros((4, 0, 2)), &[], Layout::TimeMajor)?;
    assert_eq!((pack.data().shape(), pack.batch_sizes()), (&[0, 2][..], &[][..]));
    assert_eq!(pad_packed(&pack.reverse()?, BATCH_FIRST, 0.0)?.shape(), [0, 0, 2]);
    Ok(())
}

#[test]
fn wrong_lengths_are_refused_with_their_numbers() {
    let padded = Array2::<u8>::zeros((2, 3));
    assert_refused(pack_padded(&padded, &[1, 4], BATCH_FIRST), &["lengths[1]", "3", "4"]);
    assert_refused(pack_padded(&padded, &[1, 1], Layout::TimeMajor), &["3 sequences", "found 2"]);
    assert_refused(pack_padded(&Tensor::from(1.0), &[], BATCH_FIRST), &["time axis"]);
    assert_refused(Packing::from_lengths(&[usize::MAX, 2]), &["at most"]);
}

#[test]
fn hand_built_packings_are_checked_and_so_are_deserialised_ones() -> Outcome {
    let parse = |sizes: &[usize], indices: &[usize]| {
        let arrangement = serde_json::json!({ "batch_sizes": sizes, "sorted_indices": indices });
        let json = serde_json::json!({ "data": array![1, 2, 3], "arrangement": arrangement });
        let built = Packing::new(sizes, Some(indices))
            .and_then(|packing| PackedSequence::new(array![1, 2, 3], packing));
        assert_eq!(
            serde_json::from_value::<PackedSequence<Array1<i32>>>(json).ok().as_ref(),
            built.as_ref().ok()
        );
        built
    };
    assert_eq!(parse(&[2, 1], &[1, 0])?.lengths(), [1, 2]);
    assert_refused(parse(&[1, 2], &[0, 1]), &["batch_sizes", "2 at step 1"]);
    assert_refused(parse(&[3, 0], &[0, 1, 2]), &["batch_sizes", "0 at step 1"]);
    assert_refused(parse(&[2, 2], &[0, 1]), &["[4, ..]", "[3]"]);
    assert_refused(parse(&[2, 1], &[1, 1]), &["permutation"]);
    assert_refused(parse(&[2, 1], &[0]), &["at least 2"]);
    Ok(())
}

#[test]
fn padding_is_never_read_and_gets_no_gradient() -> Outcome {
    let embedding = Embedding::builder(2, 1).build(&mut Rng::new(1))?;
    assert_eq!(embedding.forward(&pack_padded(&array![[1, 99]], &[1], BATCH_FIRST)?)?.tokens(), 1);
    let tape = Tape::recording();
    let x = tape.input(&array![[3.0, f32::NAN]]);
    let pack = tape.pack_padded(&x, &[1], BATCH_FIRST)?;
    let loss = tape.squared_error(&pack, &0.0, Loss::Sum)?;
    assert_eq!(values(tape.backward(&loss)?.input(&x)?), [6.0, 0.0]);
    Ok(())
}

#[test]
fn total_length_left_padding_and_masks_agree() -> Outcome {
    let pack = PackedSequence::from_slices([vec![1], vec![2, 3]])?;
    let left = Padding::left(BATCH_FIRST).total_length(3);
    assert_eq!(pad_packed(&pack, left, 9)?, array![[9, 9, 1], [9, 2, 3]]);
    assert_eq!(left.mask(pack.lengths())?, array![[true, true, false], [true, false, false]]);
    assert_refused(pad_packed(&pack, left.total_length(1), 9), &["length 1", "2"]);
    Ok(())
}

#[test]
fn strided_views_pack_like_copies() -> Outcome {
    let whole = Array3::from_shape_fn((4, 6, 3), |(a, b, c)| (100 * a + 10 * b + c) as f32);
    let view = whole.slice(s![..;-1, ..;2, 1..]).permuted_axes([1, 0, 2]);
    let expected = pack_padded(&view.as_standard_layout(), &[4, 1, 2], BATCH_FIRST)?;
    assert_eq!(pack_padded(&view, &[4, 1, 2], BATCH_FIRST)?, expected);
    assert_eq!(
        pack_padded(&Tensor::from(view.to_owned()), &[4, 1, 2], BATCH_FIRST)?.data().to_array()?,
        expected.data()
    );
    Ok(())
}

#[test]
fn packs_of_other_lengths_or_order_do_not_combine() -> Outcome {
    let pack =
        |order: &[usize]| PackedSequence::new(array![[1], [2]], Packing::new(&[2], Some(order))?);
    assert_eq!(pack(&[0, 1])?.join_features(&pack(&[0, 1])?)?.data(), array![[1, 1], [2, 2]]);
    assert_refused(pack(&[0, 1])?.join_features(&pack(&[1, 0])?), &["[0, 1]", "[1, 0]"]);
    assert_refused(pack(&[0, 1])?.map(|data| data.slice(s![..1, ..]).to_owned()), &["[2, ..]"]);
    Ok(())
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn layouts_round_trip(
        lengths in prop::collection::vec(0..6usize, 1..7),
        trailing in prop::collection::vec(0..3usize, 0..3),
        left: bool,
        time_major: bool,
        shift in -9..9isize,
        cut in 0..7usize,
    ) {
        let mut counter = 0..;
        let sequence = |&length: &usize| {
            ArrayD::from_shape_simple_fn([&[length], &trailing[..]].concat(), || {
                counter.next().unwrap()
            })
        };
        let list: Vec<ArrayD<i64>> = lengths.iter().map(sequence).collect();
        let (pack, catted) =
            (PackedSequence::from_arrays(&list)?, CattedSequence::from_arrays(&list)?);
        prop_assert_eq!(&pack.to_arrays()?, &list);
        prop_assert_eq!(&pack.convert::<Offsets>()?, &catted);

        let layout = if time_major { Layout::TimeMajor } else { BATCH_FIRST };
        let padding =
            if left { Padding::left(layout) } else { Padding::right(layout) }.total_length(6);
        let padded = pad_packed(&catted, padding, -1)?;
        prop_assert_eq!(&pack_padded(&padded, &lengths, padding)?, &pack);
        prop_assert_eq!(&cat_padded(&padded, &lengths, padding)?, &catted);

        prop_assert_eq!(&pack.reverse()?.roll(shift)?.reverse()?.roll(shift)?, &pack);
        let cut = cut.min(lengths.len());
        prop_assert_eq!(&PackedSequence::join(&pack.split(&[cut, lengths.len() - cut])?)?, &pack);
        prop_assert_eq!(
            &serde_json::from_str::<PackedSequence<ArrayD<i64>>>(&serde_json::to_string(&pack)?)?,
            &pack
        );
    }
}

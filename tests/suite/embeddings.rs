//! Embeddings and bags at their edges.

use packrnn::embedding::EmbeddingConfig;
use packrnn::ndarray::{Array2, array};
use packrnn::packed::Ids;
use packrnn::{
    Bags, Embedding, EmbeddingBag, LinearRef, Loss, Module, Offsets, PackedSequence, Reduction,
    Rng, Tape,
};

use crate::support::*;

const MODES: [Reduction; 3] = [Reduction::Sum, Reduction::Mean, Reduction::Max];

/// Four rows of one number: 1, 2, 3 and 4.
fn table(options: impl Fn(EmbeddingConfig) -> EmbeddingConfig) -> Embedding {
    options(Embedding::builder(4, 1)).build_from(array![[1.0], [2.0], [3.0], [4.0]]).unwrap()
}

/// The rows, and the table's gradient from their sum.
fn look_up(embedding: &Embedding, ids: &[i32]) -> Outcome<[Vec<f32>; 2]> {
    let tape = Tape::training(&mut Rng::new(1));
    let rows = tape.embed(embedding, ids)?;
    let loss = tape.loss(&rows, Loss::Sum)?;
    Ok([values(rows.value()), values(&tape.backward(&loss)?.get(embedding.weight())?.unwrap())])
}

fn pool<I: Ids + ?Sized>(
    embedding: Embedding,
    mode: Reduction,
    bags: &Bags<I>,
) -> Outcome<[Vec<f32>; 2]> {
    let (layer, tape) = (EmbeddingBag::new(embedding, mode)?, Tape::training(&mut Rng::new(1)));
    let rows = tape.embed_bags(&layer, bags, None)?;
    let loss = tape.loss(&rows, Loss::Sum)?;
    let gradient = tape.backward(&loss)?.rows(layer.embedding().weight())?.expect("it is sparse");
    let mut dense = vec![0.0; layer.embedding().weight().shape()[0]];
    gradient.rows().iter().zip(values(gradient.values())).for_each(|(&row, d)| dense[row] = d);
    Ok([values(rows.value()), dense])
}

#[test]
fn without_a_padding_id_every_row_learns_and_repeats_add() -> Outcome {
    assert_eq!(
        look_up(&table(|config| config), &[3, 0, 3])?,
        [vec![4.0, 1.0, 4.0], vec![1.0, 0.0, 0.0, 2.0]]
    );
    Ok(())
}

#[test]
fn repeated_ids_add_in_the_order_of_the_batch() -> Outcome {
    let (embedding, mut gradients) = (table(|config| config), packrnn::Gradients::new());
    embedding
        .forward_train(&[0, 0, 0], None)?
        .record
        .backward(&array![[1e8], [-1e8], [1.0]].into(), &mut gradients)?;
    assert_eq!(values(gradients.rows(embedding.weight())?.unwrap().values()), [1.0]);
    Ok(())
}

#[test]
fn padding_idx_gives_the_stored_row_and_no_gradient() -> Outcome {
    assert_eq!(
        look_up(&table(|config| config.padding_idx(1)), &[1, 2])?,
        [vec![2.0, 3.0], vec![0.0, 0.0, 1.0, 0.0]]
    );
    assert_eq!(
        values(&Embedding::builder(3, 2).padding_idx(1).build(&mut Rng::new(1))?.forward(&[1])?),
        [0.0; 2]
    );
    assert_eq!(
        pool(
            table(|config| config.padding_idx(1)),
            Reduction::Mean,
            &Bags::rows(&array![[1, 2]])?
        )?[0],
        [3.0]
    );
    Ok(())
}

#[test]
fn ignore_label_gives_zeros_and_may_lie_outside() -> Outcome {
    assert_eq!(
        look_up(&table(|config| config.ignore_label(-1)), &[-1, 2])?,
        [vec![0.0, 3.0], vec![0.0, 0.0, 1.0, 0.0]]
    );
    assert_eq!(look_up(&table(|config| config.ignore_label(2)), &[2])?, [vec![0.0], vec![0.0; 4]]);
    Ok(())
}

#[test]
fn any_other_id_outside_is_refused_with_its_position() -> Outcome {
    let embedding = table(|config| config);
    assert_refused(
        embedding.forward(&array![[0i8, 1], [-1, 2]]),
        &["-1 at position [1, 0]", "0..4"],
    );
    assert_refused(embedding.forward(&[u64::MAX]), &["18446744073709551615"]);
    assert_refused(
        embedding.forward(&PackedSequence::from_slices([vec![0], vec![1, 4]])?),
        &["4 at step 1 of sequence 1"],
    );
    assert_refused(
        Embedding::builder(4, 1).padding_idx(4).build(&mut Rng::new(1)),
        &["padding_idx", "4"],
    );
    Ok(())
}

#[test]
fn max_norm_changes_the_table_only_when_asked() -> Outcome {
    let mut embedding = table(|config| config.max_norm(2.0));
    let [rows, gradient] = look_up(&embedding, &[0, 3])?;
    assert_close("rows", &list(rows), &list([1.0, 2.0]));
    assert_eq!(
        (gradient, values(embedding.weight().value())),
        (vec![1.0, 0.0, 0.0, 1.0], vec![1.0, 2.0, 3.0, 4.0])
    );
    embedding.renormalize(&[0, 3, 3])?;
    assert_close("table", embedding.weight().value(), &array![[1.0], [2.0], [3.0], [2.0]].into());
    Ok(())
}

#[test]
fn frequency_scaling_counts_each_id_by_itself_in_every_mode() -> Outcome {
    let scaled = || table(|config| config.scale_grad_by_freq(true));
    assert_eq!(look_up(&scaled(), &[1, 1, 3])?[1], [0.0, 1.0, 0.0, 1.0]);
    assert_eq!(
        pool(scaled(), Reduction::Sum, &Bags::rows(&array![[1, 1, 3]])?)?[1],
        [0.0, 1.0, 0.0, 1.0]
    );
    assert_eq!(
        pool(scaled(), Reduction::Max, &Bags::rows(&array![[3, 3, 1]])?)?[1],
        [0.0, 0.0, 0.0, 0.5]
    );
    Ok(())
}

#[test]
fn masked_dropout_drops_whole_words_with_every_option() -> Outcome {
    let config = Embedding::builder(2000, 1)
        .dropout(0.25)
        .max_norm(1.5)
        .scale_grad_by_freq(true)
        .padding_idx(0)
        .ignore_label(-1);
    let embedding = config.build_from(Array2::from_elem((2000, 1), 3.0))?;
    let ids: Vec<_> = (0..2000).chain(0..2000).collect();
    let [rows, gradient] = look_up(&embedding, &ids)?;
    assert_eq!(rows[..2000], rows[2000..]);
    assert!((440..560).contains(&rows[..2000].iter().filter(|&&row| row == 0.0).count()));
    assert!(rows.iter().all(|&row| row == 0.0 || (row - 2.0).abs() < 1e-5));
    assert_close(
        "gradient",
        &list(gradient[1..].iter().map(|d| 1.5 * d)),
        &list(rows[1..2000].to_vec()),
    );
    assert_close("off", &embedding.forward(&ids)?, &Array2::from_elem((4000, 1), 1.5).into());
    for mode in MODES {
        let [pooled, d_table] = pool(
            embedding.clone(),
            mode,
            &Bags::rows(&Array2::from_shape_vec((4000, 1), ids.clone())?)?,
        )?;
        assert_eq!((&pooled[1..2000], &d_table), (&rows[1..2000], &gradient), "{mode:?}");
    }
    Ok(())
}

#[test]
fn a_tied_output_layer_sees_the_unmasked_table_and_merges_its_gradient() -> Outcome {
    for (p, looked_up) in [(1.0, 0.0), (0.0, 1.0)] {
        let embedding = table(|config| config.dropout(p));
        let tape = Tape::training(&mut Rng::new(1));
        let row = tape.embed(&embedding, &[2])?;
        let logits = tape.linear(LinearRef::new(embedding.weight(), None), &array![[1.0]])?;
        assert_eq!(values(logits.value()), [1.0, 2.0, 3.0, 4.0]);
        let both = tape.concatenate([&row, &logits], 1)?;
        let loss = tape.loss(&both, Loss::Sum)?;
        assert_eq!(
            values(&tape.backward(&loss)?.get(embedding.weight())?.unwrap()),
            [1.0, 1.0, 1.0 + looked_up, 1.0]
        );
    }
    Ok(())
}

#[test]
fn empty_bags_are_zero_and_ids_past_the_last_offset_count_for_none() -> Outcome {
    let offsets = Offsets::from_bounds(&[0, 0, 1, 1])?;
    let ragged = PackedSequence::from_slices([vec![], vec![1], vec![]])?;
    let expected = [vec![0.0, 2.0, 0.0], vec![0.0, 1.0, 0.0, 0.0]];
    for mode in MODES {
        assert_eq!(
            pool(
                table(|config| config.scale_grad_by_freq(true)),
                mode,
                &Bags::with_offsets(&[1, 3, 1], &offsets)?
            )?,
            expected
        );
        assert_eq!(pool(table(|config| config), mode, &Bags::sequences(&ragged)?)?, expected);
    }
    Ok(())
}

#[test]
fn bad_offsets_and_modes_are_refused() -> Outcome {
    assert_refused(Offsets::from_bounds(&[1, 2]), &["0 first", "1"]);
    assert_refused(Offsets::from_starts(&[0, 3, 2], 4), &["2 after 3"]);
    assert_refused(
        Bags::with_offsets(&[1], &Offsets::from_bounds(&[0, 2])?),
        &["2 or more", "[1]"],
    );
    assert_refused(EmbeddingBag::new(table(|config| config), Reduction::Product), &["Product"]);
    let mean = EmbeddingBag::new(table(|config| config), Reduction::Mean)?;
    assert_refused(
        mean.forward_train(&Bags::rows(&array![[1]])?, Some(&array![[1.0]].into()), None),
        &["per_sample_weights", "Sum"],
    );
    Ok(())
}

#[test]
fn a_frozen_table_gets_no_gradient() -> Outcome {
    let (mut embedding, tape) = (table(|config| config), Tape::recording());
    embedding.set_frozen(true);
    let row = tape.embed(&embedding, &[1])?;
    assert_eq!(tape.backward(&row)?.get(embedding.weight())?, None);
    Ok(())
}

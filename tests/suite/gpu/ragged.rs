//! Packing, scatters, lookups, bags and attention.

use packrnn::autograd::Score;
use packrnn::embedding::EmbeddingConfig;
use packrnn::packed::{Arrangement, Packing, Ragged};
use packrnn::{
    Attention, Bags, Embedding, Groups, Layout, Loss, Offsets, PackedSequence, Reduction, Result,
    Rng, Tape, Var,
};

use super::support::*;
use crate::support::*;

const REDUCTIONS: [Reduction; 8] = {
    use Reduction::*;
    [Sum, Mean, Max, Min, Product, LogSumExp, First, Last]
};

type OnPack = fn(&Tape, &PackedSequence<Var>) -> Result<Var>;

#[test]
#[ignore = "needs a GPU"]
fn operations_on_sequences() -> Outcome {
    let operations: [(&str, OnPack); 7] = [
        ("pad", |tape, x| tape.pad_packed(x, Layout::BatchFirst, -1.0)),
        ("pad and pack", |tape, x| {
            let padded = tape.pad_packed(&tape.reverse(x)?, Layout::TimeMajor, 0.0)?;
            Ok(tape.cat_padded(&padded, x.lengths(), Layout::TimeMajor)?.into_data())
        }),
        ("last", |tape, x| tape.last(x)),
        ("repeat", |tape, x| Ok(tape.repeat(&tape.first(x)?, x.arrangement())?.into_data())),
        ("softmax", |tape, x| Ok(tape.softmax_over_time(x)?.into_data())),
        ("locked dropout", |tape, x| Ok(tape.locked_dropout(x, 0.3)?.into_data())),
        ("loss", |tape, x| tape.loss(x, Loss::PerSequence)),
    ];
    let rng = &mut Rng::new(1);
    for [tokens, cols] in sizes() {
        let packing = Packing::from_lengths(&lengths(tokens, rng))?;
        for (name, operation) in operations {
            check((name, tokens, cols), &[random(&[tokens, cols], rng)], |tape, x| {
                operation(tape, &Ragged::new(x[0].clone(), packing.clone())?)
            })?;
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn scatters_with_every_reduction() -> Outcome {
    let rng = &mut Rng::new(1);
    for [rows, cols] in sizes() {
        let count = rows / 3 + 2;
        let groups = Groups::by_index(&ids(rows, count, rng), count)?;
        let (inputs, sizes) = ([coarse(&[rows, cols], rng)], Offsets::from_lengths(&[rows])?);
        // A piece whose word is negative is in no group.
        let words = (0..rows as i64).map(|row| row / 2 - 1);
        let words = Ragged::<_, Offsets>::from_slices([Vec::from_iter(words)])?;
        for reduction in REDUCTIONS {
            let what = (reduction, rows, cols);
            check(what, &inputs, |tape, x| tape.reduce(&x[0], &groups, reduction))?;
            check(("words", what), &inputs, |tape, x| {
                let pieces = Ragged::new(x[0].clone(), sizes.clone())?;
                Ok(tape.pool_words(&pieces, &words, reduction)?.into_data())
            })?;
        }
    }
    let (nan, inf) = (f32::NAN, f32::INFINITY);
    let odd = [list([1.0, nan, nan, -inf, -inf, 2.0, -inf, inf, 0.0])];
    let groups = Groups::by_sizes(&[3, 2, 2, 2])?;
    REDUCTIONS.into_iter().try_for_each(|reduction| {
        check(("odd numbers", reduction), &odd, |tape, x| tape.reduce(&x[0], &groups, reduction))
    })
}

fn embeddings(width: usize) -> [EmbeddingConfig; 5] {
    let plain = Embedding::builder(23, width);
    [
        plain,
        plain.padding_idx(1).ignore_label(2).scale_grad_by_freq(true).dropout(0.3),
        plain.max_norm(0.7).ignore_label(2),
        plain.max_norm(0.7).norm_type(1.5).dropout(0.2),
        plain.max_norm(0.7).norm_type(f32::INFINITY),
    ]
}

#[test]
#[ignore = "needs a GPU"]
fn lookups_and_bags_with_every_option() -> Outcome {
    let rng = &mut Rng::new(1);
    for [tokens, width] in layer_sizes() {
        let (ids, offsets) = (ids(tokens, 23, rng), Offsets::from_lengths(&lengths(tokens, rng))?);
        let bags = Bags::with_offsets(&ids, &offsets)?;
        let inputs = [random(&[23, width], rng), random(&[tokens], rng)];
        for (number, config) in embeddings(width).into_iter().enumerate() {
            let what = (tokens, width, number);
            check_model(what, &config.build(rng)?, &[], |tape, table, _| {
                tape.add(&tape.embed(table, &ids)?, &tape.embed(table, &ids[..tokens.min(1)])?)
            })?;
            check(("second order", what), &[random(&[tokens, width], rng)], |tape, x| {
                tape.lookup_gradient(&config, &ids, &x[0])
            })?;
            for mode in [Reduction::Sum, Reduction::Mean, Reduction::Max] {
                check((mode, what), &inputs, |tape, x| {
                    let weights = (mode == Reduction::Sum).then_some(&x[1]);
                    tape.lookup_bags(&config, &x[0], &bags, mode, weights)
                })?;
            }
            let mut on_cpu = config.build(rng)?;
            let mut on_gpu = moved(&on_cpu, &gpu());
            on_cpu.renormalize(&ids)?;
            on_gpu.renormalize(&ids)?;
            assert_close(("renormalize", what), on_gpu.weight().value(), on_cpu.weight().value());
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn attention_of_every_kind() -> Outcome {
    let rng = &mut Rng::new(1);
    for [tokens, width] in layer_sizes().filter(|&[_, width]| width < 1000) {
        let packing = Packing::from_lengths(&lengths(tokens, rng))?;
        let beam = ids(packing.lengths().len() + 2, packing.lengths().len(), rng);
        let inputs = [random(&[tokens, width], rng), random(&[beam.len(), width], rng)];
        for score in [Score::Dot, Score::General, Score::Additive] {
            let attention = Attention::new(score, width, width, rng)?;
            check_model((score, tokens, width), &attention, &inputs, |tape, attention, x| {
                let encoded = Ragged::new(x[0].clone(), packing.clone())?;
                let memory = tape.memory(attention, &encoded)?.select(&beam)?;
                let first = tape.attend(attention, &memory, &tape.mul(&x[1], &0.1)?)?;
                let query = tape.mul(first.context(), &0.1)?;
                Ok(tape.attend(attention, &memory, &query)?.context().clone())
            })?;
        }
    }
    Ok(())
}

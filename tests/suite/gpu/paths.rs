//! The CRF and CTC.

use packrnn::ndarray::Array1;
use packrnn::packed::{Arrangement, Packing, Ragged};
use packrnn::{CattedSequence, Crf, Ctc, Loss, PackedSequence, Rng};

use super::support::*;
use crate::support::*;

/// Tags, and the lengths of a batch. They cross a warp, a block and the grid.
fn crf_sizes() -> Vec<(usize, Vec<usize>)> {
    let mut sizes = vec![
        (3, vec![]),
        (1, vec![2, 0]),
        (5, vec![3, 0, 40, 1]),
        (35, vec![2; 20]),
        (270, vec![3]),
    ];
    if has_full_sizes() {
        sizes.extend([(17, vec![9; 5000]), (4, vec![100_000])]);
    }
    sizes
}

#[test]
#[ignore = "needs a GPU"]
fn the_crf_with_and_without_rules() -> Outcome {
    let rng = &mut Rng::new(1);
    for (count, lengths) in crf_sizes() {
        let (packing, tokens) = (Packing::from_lengths(&lengths)?, lengths.iter().sum());
        let (free, inputs) = (Crf::new(count, rng)?, [random(&[tokens, count], rng)]);
        let ruled = free.clone().forbidding(|from, to| to == Some(1) && from != Some(0))?;
        let tags = Array1::from_iter(
            ids(tokens, count, rng).into_iter().map(|tag| if tag == 1 { 0 } else { tag }),
        );
        let tags = Ragged::new(tags, packing.clone())?;
        for (crf, total) in [(free, Loss::PerSequence), (ruled, Loss::Mean)] {
            check_model((count, total), &crf, &inputs, |tape, crf, x| {
                tape.crf_loss(crf, &Ragged::new(x[0].clone(), packing.clone())?, &tags, total)
            })?;
            let (on_gpu, x) =
                (moved(&crf, &gpu()), Ragged::new(inputs[0].clone(), packing.clone())?);
            assert_eq!(on_gpu.decode(&x)?, crf.decode(&x)?);
            assert_alike(
                TOLERANCE,
                count,
                &[on_gpu.marginals(&x)?.into_data()],
                &[crf.marginals(&x)?.into_data()],
            );
        }
    }
    let no_end = moved(&Crf::new(2, rng)?.forbidding(|_, to| to.is_none())?, &gpu());
    assert_refused(
        no_end.decode(&crate::recurrence::random_pack(&[0, 2], 2, rng)),
        &["sequence 1"],
    );
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn ctc_with_impossible_targets_too() -> Outcome {
    let rng = &mut Rng::new(1);
    // Each sequence's frames and labels.
    let mut batches = vec![
        vec![],
        vec![(7, 3), (0, 0), (1, 1), (4, 0), (40, 17)],
        vec![(3, 1); 20],
        vec![(270, 130)],
    ];
    if has_full_sizes() {
        batches.push(vec![(50, 12); 5000]);
    }
    for batch in batches {
        let frames = Vec::from_iter(batch.iter().map(|&(frames, _)| frames));
        let (packing, inputs) =
            (Packing::from_lengths(&frames)?, [random(&[frames.iter().sum(), 4], rng)]);
        let ctc = Ctc::new().blank(3).zero_infinity(true);
        let mut targets = |extra: usize| {
            CattedSequence::from_slices(
                batch.iter().map(|&(_, labels)| ids(labels + extra, 3, rng)),
            )
        };
        let (fitting, longer) = (targets(0)?, targets(2)?);
        for (targets, total) in [(&fitting, Loss::Mean), (&longer, Loss::PerSequence)] {
            check((batch.first(), total), &inputs, |tape, x| {
                tape.ctc_loss(&ctc, &Ragged::new(x[0].clone(), packing.clone())?, targets, total)
            })?;
        }
        let x = PackedSequence::new(inputs[0].clone(), packing)?;
        let on_gpu = x.to_device(&gpu())?;
        assert_eq!(ctc.align(&on_gpu, &fitting)?, ctc.align(&x, &fitting)?);
        assert_eq!(
            (ctc.greedy(&on_gpu)?, ctc.beam_search(&on_gpu, 3)?),
            (ctc.greedy(&x)?, ctc.beam_search(&x, 3)?)
        );
    }
    Ok(())
}

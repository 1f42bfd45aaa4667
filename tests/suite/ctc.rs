//! CTC against PyTorch, and against a sum over every alignment.

use std::collections::BTreeMap;

use packrnn::ndarray::{Array2, Ix2, array};
use packrnn::{CattedSequence, Ctc, Layout, Loss, PackedSequence, Rng, Tape};

use crate::crf::{all_paths, log_sum};
use crate::support::*;

const NEVER: f32 = f32::NEG_INFINITY;

#[test]
fn the_loss_matches_pytorch_with_every_option() -> Outcome {
    let targets: [&[u8]; 6] =
        [&[1, 2, 2, 3, 1, 1, 1, 3, 2, 1, 3], &[3, 3], &[], &[1, 1], &[2], &[3, 3]];
    let targets = CattedSequence::from_slices(targets)?;
    crate::operations::check("ctc", |name, tape, inputs| {
        let (total, blank) = name.split_once('_').unwrap();
        let total = [Loss::Mean, Loss::Sum, Loss::PerSequence]
            .into_iter()
            .find(|own| format!("{own:?}") == total);
        let logits = tape.pack_padded(&inputs[0], &[30, 7, 1, 3, 12, 2], Layout::TimeMajor)?;
        let ctc = Ctc::new().blank(blank.parse().unwrap()).zero_infinity(true);
        tape.ctc_loss(&ctc, &tape.log_softmax(&logits, 1)?, &targets, total.unwrap())
    })
}

/// Every alignment with its log-probability, by its labels. The blank is class 1.
fn alignments(frames: &Array2<f32>) -> BTreeMap<Vec<usize>, Vec<(f64, Vec<usize>)>> {
    let mut all = BTreeMap::<_, Vec<_>>::new();
    for path in all_paths(frames.ncols(), frames.nrows()) {
        let score =
            path.iter().enumerate().map(|(step, &class)| f64::from(frames[[step, class]])).sum();
        let mut labels = path.clone();
        labels.dedup();
        labels.retain(|&class| class != 1);
        all.entry(labels).or_default().push((score, path));
    }
    all
}

#[test]
fn losses_gradients_alignments_and_a_wide_beam_are_those_of_brute_force() -> Outcome {
    let (rng, ctc) = (&mut Rng::new(1), Ctc::new().blank(1));
    for length in [0, 1, 2, 6] {
        // The scores need not be normalised.
        let frames = random(&[length, 3], rng).to_array::<Ix2>()? * 3.0;
        let (pack, all) = (PackedSequence::from_arrays(&[frames.view()])?, alignments(&frames));
        let beam = ctc.beam_search(&pack, 200)?.remove(0);
        assert_eq!(beam.len(), all.len());
        assert!(beam.is_sorted_by(|a, b| a.log_probability >= b.log_probability));
        for found in beam {
            let (paths, targets) =
                (&all[&found.labels], PackedSequence::from_slices([&found.labels])?);
            let total = log_sum(paths.iter().map(|(score, _)| *score));
            let best = &paths.iter().max_by(|a, b| a.0.total_cmp(&b.0)).unwrap().1;
            assert_eq!(&ctc.align(&pack, &targets)?.data().to_vec(), best);

            let tape = Tape::recording();
            let x = tape.input(&pack);
            let loss = tape.ctc_loss(&ctc, &x, &targets, Loss::Sum)?;
            for value in [-loss.item()?, found.log_probability] {
                assert!((f64::from(value) - total).abs() < 1e-5, "{found:?}: {value}, not {total}");
            }
            let mut expected = Array2::zeros(frames.dim());
            for (score, path) in paths {
                path.iter().enumerate().for_each(|(step, &class)| {
                    expected[[step, class]] -= (score - total).exp() as f32
                });
            }
            assert_close(&found, tape.backward(&loss)?.input(x.data())?, &expected.into());
        }
    }
    Ok(())
}

/// Prefix beam search as it is usually written: every prefix tries every class. The blank is class 0.
fn plain_search(frames: &Array2<f32>, width: usize) -> Vec<Vec<usize>> {
    let mut beam = vec![(Vec::new(), [1.0, 0.0])];
    for frame in frames.exp().mapv(f64::from).rows() {
        let mut next = BTreeMap::<Vec<usize>, [f64; 2]>::new();
        for (prefix, [in_blank, in_label]) in beam {
            next.entry(prefix.clone()).or_default()[0] += (in_blank + in_label) * frame[0];
            for class in 1..frame.len() {
                let repeats = prefix.last() == Some(&class);
                let (merged, longer) =
                    if repeats { (in_label, in_blank) } else { (0.0, in_blank + in_label) };
                next.entry(prefix.clone()).or_default()[1] += merged * frame[class];
                next.entry([&prefix[..], &[class]].concat()).or_default()[1] +=
                    longer * frame[class];
            }
        }
        beam = next.into_iter().collect();
        beam.sort_by(|(_, a), (_, b)| (b[0] + b[1]).total_cmp(&(a[0] + a[1])));
        beam.truncate(width);
    }
    beam.into_iter().map(|(prefix, _)| prefix).collect()
}

#[test]
fn a_narrow_beam_keeps_what_trying_every_class_would() -> Outcome {
    let rng = &mut Rng::new(1);
    for (classes, width) in [(3, 4), (9, 1), (9, 3), (30, 5)] {
        let frames = Vec::from_iter(
            (0..8).map(|_| Array2::from_shape_simple_fn((25, classes), || rng.normal() - 2.0)),
        );
        let found = Ctc::new().beam_search(&PackedSequence::from_arrays(&frames)?, width)?;
        for (found, frames) in found.into_iter().zip(&frames) {
            assert_eq!(
                Vec::from_iter(found.into_iter().map(|own| own.labels)),
                plain_search(frames, width)
            );
        }
    }
    Ok(())
}

#[test]
fn greedy_decoding_merges_repeats_and_then_drops_blanks() -> Outcome {
    let one_hot = |classes: &[usize]| {
        Array2::from_shape_fn((classes.len(), 3), |(step, class)| f32::from(classes[step] == class))
    };
    let frames =
        PackedSequence::from_arrays(&[one_hot(&[2]), one_hot(&[]), one_hot(&[1, 1, 0, 1, 2, 2])])?;
    assert_eq!(Ctc::new().greedy(&frames)?, [vec![2], vec![], vec![1, 1, 2]]);
    assert_eq!(Ctc::new().blank(2).greedy(&frames)?, [vec![], vec![], vec![1, 0, 1]]);
    Ok(())
}

#[test]
fn an_impossible_target_is_reported_or_zeroed() -> Outcome {
    let (ctc, zeroing) = (Ctc::new(), Ctc::new().zero_infinity(true));
    let frames = PackedSequence::from_arrays(&[
        array![[-1.0, -1.0, -1.0]],
        array![[-1.0, -1.0, NEVER], [-1.0, -1.0, NEVER]],
    ])?;
    let targets = |second: &[i32]| PackedSequence::from_slices([&[1], second]).unwrap();
    let run = |ctc: &Ctc, second: &[i32]| {
        let tape = Tape::recording();
        let x = tape.input(&frames);
        let losses = tape.ctc_loss(ctc, &x, &targets(second), Loss::PerSequence)?;
        let sum = tape.loss(&losses, Loss::Sum)?;
        Ok((values(losses.value()), values(tape.backward(&sum)?.input(x.data())?)))
    };
    let only_the_first = vec![0.0, 0.0, 0.0, 0.0, -1.0, 0.0, 0.0, 0.0, 0.0];
    assert_refused(
        run(&ctc, &[1, 1]),
        &["sequence 1", "3 frames", "2 labels", "zero_infinity", "found 2"],
    );
    assert_eq!(run(&ctc, &[2])?, (vec![1.0, f32::INFINITY], only_the_first.clone()));
    for second in [&[1, 1][..], &[2]] {
        assert_eq!(run(&zeroing, second)?, (vec![1.0, 0.0], only_the_first.clone()));
        assert_refused(zeroing.align(&frames, &targets(second)), &["sequence 1"]);
    }

    assert_refused(run(&ctc, &[1, 0]), &["the blank", "step 1 of sequence 1"]);
    assert_refused(run(&ctc, &[3]), &["0..3", "step 0 of sequence 1"]);
    assert_refused(run(&ctc.blank(3), &[1]), &["blank", "0..3"]);
    assert_refused(ctc.align(&frames, &targets(&[]).select(&[0])?), &["2 sequences"]);
    assert_refused(ctc.beam_search(&frames, 0), &["width"]);
    let spoilt = frames.map(|all| all.mapv(|x| if x == NEVER { f32::NAN } else { x }))?;
    assert_refused(ctc.greedy(&spoilt), &["NaN"]);
    assert_refused(ctc.beam_search(&spoilt, 2), &["NaN", "sequence 1"]);
    assert_refused(ctc.align(&spoilt, &targets(&[2])), &["sequence 1"]);
    assert!(
        Tape::inference().ctc_loss(&zeroing, &spoilt, &targets(&[2]), Loss::Sum)?.item()?.is_nan()
    );
    Ok(())
}

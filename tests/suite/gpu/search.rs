//! The highest scores.

use packrnn::models::{Hypothesis, Search};
use packrnn::{Device, Result, Rng, Tensor};

use super::support::*;
use crate::support::*;

#[test]
#[ignore = "needs a GPU"]
fn argmax_takes_the_first_of_equals_and_the_first_nan() -> Outcome {
    let rng = &mut Rng::new(1);
    let (nan, lowest) = (f32::NAN, f32::NEG_INFINITY);
    let odd = list([1.0, nan, nan, lowest, lowest, lowest]).reshape(&[2, 3])?;
    for x in sizes().iter().map(|shape| coarse(shape, rng)).chain([odd]) {
        for axis in (0..2).filter(|&axis| x.shape()[axis] > 0) {
            assert_eq!(x.to_device(&gpu())?.argmax(axis)?, x.argmax(axis)?, "{:?}", x.shape());
        }
    }
    Ok(())
}

/// The scores have many ties, and those of a quarter of the tokens are `lowest`.
fn search(device: &Device, beam: usize, words: usize, lowest: f32) -> Result<Vec<Vec<Hypothesis>>> {
    let rng = &mut Rng::new(1);
    let max_lengths: Vec<_> = (0..18).map(|sequence| sequence % 3).collect();
    Search::beam(beam).n_best(beam).run(&max_lengths, 0, 0, |parents, _| {
        let scores = coarse(&[parents.len(), words], rng);
        let scores = scores.view()?.mapv(|x| if x < -0.5 { lowest } else { x - 1.0 });
        Tensor::from(scores).to_device(device)
    })
}

#[test]
#[ignore = "needs a GPU"]
fn beam_search_finds_what_the_cpu_finds() -> Outcome {
    for (beam, words) in [(1, 1), (1, 33), (4, 700), (12, 3), (300, 19)] {
        let found = search(&gpu(), beam, words, f32::NEG_INFINITY)?;
        assert!(
            found == search(&Device::cpu(), beam, words, f32::NEG_INFINITY)?,
            "{beam}, {words}"
        );
        assert!(found.iter().any(|own| !own.is_empty()));
    }
    assert_refused(search(&gpu(), 2, 40, f32::NAN), &["NaN"]);
    Ok(())
}

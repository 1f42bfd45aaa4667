//! The time loop and every cell against a plain f64 reference, on seeded random problems.

mod case;
mod graph;
mod reference;

use super::schedule::Cut;
use crate::Rng;
use crate::cpu::matmul::Format;
use crate::cpu::setup::setup;
use crate::cpu::simd::Isa;
use crate::cpu::threads::Threads;
use case::Case;
use reference::{Kind, Results, solve};

const KINDS: &[Kind] = &[
    Kind::Lstm,
    Kind::ProjectedLstm,
    Kind::Gru,
    Kind::GruResetFirst,
    Kind::Tanh,
    Kind::Relu,
    Kind::LayerNormLstm,
    Kind::LayerNormGru,
];

/// Each result may differ by `tolerance` times the largest element of its reference.
#[track_caller]
fn assert_matches(found: &Results, expected: &Results, tolerance: f64, what: &str) {
    for (name, found) in found {
        let expected = &expected[name];
        assert_eq!(found.len(), expected.len(), "{what}: {name}");
        let allowed = tolerance * expected.iter().fold(0.0, |largest, x| x.abs().max(largest));
        for (index, (a, b)) in found.iter().zip(expected).enumerate() {
            assert!((a - b).abs() <= allowed, "{what}: {name}[{index}] is {a}, not {b}");
        }
    }
}

/// Falling lengths, of which some may be zero.
fn lengths(batch: usize, longest: usize, rng: &mut Rng) -> Vec<usize> {
    let mut lengths: Vec<_> = (1..batch).map(|_| rng.below(longest + 1)).collect();
    lengths.push(longest);
    lengths.sort_by(|a, b| b.cmp(a));
    lengths
}

fn on_threads(count: usize, test: impl FnOnce(Threads) + Send) {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(count).build().unwrap();
    pool.install(|| test(Threads::all()));
}

/// Checks training and inference against the reference, and that every cut gives the same bits.
fn check(case: &Case, threads: Threads, cuts: &[Cut], what: &str) {
    let (expected, alone) = (solve(&case.problem), case.run(Format::F32, Threads::ONE, None, true));
    assert!(alone.keys().eq(expected.keys()), "{what}");
    assert_matches(&alone, &expected, 1e-5, what);
    for &cut in cuts {
        let threads = threads.at_most(cut.groups * cut.parts);
        for trains in [true, false] {
            let found = case.run(Format::F32, threads, Some(cut), trains);
            assert_matches(&found, &alone, 0.0, &format!("{what}, {cut:?}"));
        }
    }
}

#[test]
fn every_cell_matches_at_widths_of_several_panels_and_at_every_cut() {
    let cuts = [1, 2, 3].map(|groups| [1, 2, 3, 4].map(|parts| Cut { groups, parts }));
    let (lanes, panel) = (setup().lanes, setup().panel_width);
    let edges = [2, lanes - 1, lanes, lanes + 1, panel, panel + 1, 2 * panel - 1, 4 * panel];
    on_threads(4, |threads| {
        for &kind in KINDS {
            for seed in 0..16 {
                let rng = &mut Rng::new(seed as u64 + 100 * kind as u64);
                let units = edges.get(seed).copied().unwrap_or_else(|| 2 + rng.below(5 * panel));
                let case =
                    Case::new(kind, units, &lengths(1 + rng.below(15), 1 + rng.below(5), rng), rng);
                let what = format!("{kind:?}, seed {seed}, {units} units");
                check(&case, threads, cuts.as_flattened(), &what);
            }
        }
    });
}

/// The input's projection runs ahead in pieces, and the weights' gradients take blocks of tokens.
#[test]
fn every_cell_matches_on_more_tokens_than_one_block() {
    on_threads(4, |threads| {
        for &kind in KINDS {
            let rng = &mut Rng::new(kind as u64);
            let case = Case::new(kind, 70, &lengths(70, 36, rng), rng);
            assert!(case.problem.input.len() > 960);
            let cuts = [Cut { groups: 1, parts: 1 }, Cut { groups: 2, parts: 2 }];
            check(&case, threads, &cuts, &format!("{kind:?}"));
        }
    });
}

/// With an odd count of units, a gate starts in the middle of a pair. ReLU is left out, since
/// rounding moves its kink.
#[test]
fn every_smooth_cell_is_near_in_bf16_at_any_cut() {
    on_threads(4, |threads| {
        for &kind in KINDS.iter().filter(|&&kind| kind != Kind::Relu) {
            for units in [9, 2 * setup().panel_width + 7] {
                let rng = &mut Rng::new(units as u64 + kind as u64);
                let case = Case::new(kind, units, &lengths(9, 4, rng), rng);
                let what = format!("{kind:?}, {units} units");
                let alone = case.run(Format::Bf16, Threads::ONE, None, true);
                assert_matches(&alone, &solve(&case.problem), 2e-2, &what);
                let cut = case.run(Format::Bf16, threads, Some(Cut { groups: 2, parts: 2 }), true);
                assert_matches(&cut, &alone, 0.0, &what);
            }
        }
    });
}

/// The instruction set is chosen once in a process, so each needs a process of its own.
#[test]
fn every_other_set_passes_too() {
    for isa in Isa::available().into_iter().filter(|isa| isa.name() != setup().isa.name()) {
        let mut command = std::process::Command::new(std::env::current_exe().unwrap());
        command.args(["cpu::", "--skip", "every_other_set"]).env("PACKRNN_ISA", isa.name());
        let output = command.output().unwrap();
        let report = String::from_utf8_lossy(&output.stdout);
        assert!(
            output.status.success() && report.contains("every_cut ... ok"),
            "{isa:?}: {report}"
        );
    }
}

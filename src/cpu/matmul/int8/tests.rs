//! Every kernel that this CPU has, against sums in i64 of the same levels.

use bytemuck::cast_slice;

use super::column::{Column, GROUP, QUAD};
use super::product::{Kernel, product_by};
use super::quantise::{quantise_left, quantise_weights};
use crate::Rng;
use crate::cpu::matmul::{Format, Panels, Right, Start};
use crate::cpu::memory::{Mat, MatBuf, MatMut};
use crate::cpu::setup::setup;
use crate::cpu::simd::QuadIsa;
use crate::cpu::threads::Threads;

/// Rows that come near each limit: even ones, with one sign or both, and ones with a few peaks.
fn hard_rows(rows: usize, depth: usize, rng: &mut Rng) -> Vec<f32> {
    let mut values = Vec::new();
    for _ in 0..rows {
        let (kind, size) = (rng.below(6), [1.0, -1.0, 1e-17, -1e15][rng.below(4)]);
        values.extend((0..depth).map(|place| {
            size * match kind {
                0 => 1.0,
                1 => [1.0, -1.0][place % 2],
                2 => f32::from(place % 32 < 2),
                3 => f32::from(place % 16 == 0),
                4 => rng.uniform(-1.0, 1.0).powi(9),
                _ => rng.uniform(-1.0, 1.0),
            }
        }));
    }
    values
}

/// The levels and the scale of each row.
type Rounded = Vec<(Vec<i8>, f32)>;

fn rounded_left(source: Mat) -> Rounded {
    let quads = Column::of_depth(source.cols()).left_quads();
    let mut out = MatBuf::unfilled(source.rows(), quads + 1).unwrap();
    quantise_left(out.view_mut(), source, 0);
    let split = |row: &[f32]| (cast_slice(row)[..source.cols()].to_vec(), row[quads]);
    (0..source.rows()).map(|row| split(out.view().row(row))).collect()
}

fn rounded_weights(source: Mat) -> Rounded {
    let column = Column::of_depth(source.cols());
    let mut out = MatBuf::unfilled(source.rows(), column.floats()).unwrap();
    quantise_weights(out.view_mut(), source);
    let split =
        |row: &[f32]| (cast_slice(&row[column.first_quad()..]).to_vec(), row[Column::SCALE]);
    (0..source.rows()).map(|row| split(out.view().row(row))).collect()
}

#[test]
fn levels_are_the_nearest_and_keep_every_limit_with_little_to_spare() {
    let rng = &mut Rng::new(1);
    for depth in (1..70).chain([257]) {
        let values = hard_rows(40, depth, rng);
        let source = Mat::new(&values, 40, depth);
        for (rounded, are_weights) in
            [(rounded_left(source), false), (rounded_weights(source), true)]
        {
            for (row, (levels, scale)) in rounded.iter().enumerate() {
                for (&level, value) in levels.iter().zip(source.row(row)) {
                    assert!((f32::from(level) - value / scale).abs() <= 0.501);
                }
                let levels = Vec::from_iter(levels.iter().map(|&level| i32::from(level)));
                let peak = levels.iter().map(|level| level.abs()).max().unwrap();
                let pairs = levels.chunks(2).map(|pair| pair.iter().sum::<i32>().abs());
                let pair = if are_weights { pairs.max().unwrap() } else { 0 };
                let mut square = 0;
                for group in levels.chunks(GROUP * QUAD) {
                    let mut halves = [0, 0];
                    for (place, level) in group.iter().enumerate() {
                        halves[place % QUAD / 2] += level * level;
                    }
                    square = square.max(halves[0]).max(halves[1]);
                }
                let found = format!("{peak}, {pair}, {square} at a depth of {depth}");
                assert!(peak <= 127 && pair <= 128 && square <= 181 * 181, "{found}");
                assert!(peak == 127 || pair >= 126 || square >= 177 * 177, "{found}");
            }
        }
    }
}

#[test]
fn every_kernel_gives_the_exact_sums() {
    let rng = &mut Rng::new(1);
    let vectors = QuadIsa::available(setup().isa).into_iter().map(Kernel::Vectors);
    let kernels = Vec::from_iter(vectors.chain(setup().amx.map(Kernel::Amx)));
    let small =
        (1..=13).flat_map(|rows| [1, 9, 64, 131].map(|cols| [rows, (rows * 7 + cols) % 75, cols]));
    for sizes @ [rows, depth, cols] in small.chain([[2, 0, 40], [101, 33, 20], [7, 700, 70]]) {
        let (left, weights) = (hard_rows(rows, depth, rng), hard_rows(cols, depth, rng));
        let (left, weights) = (Mat::new(&left, rows, depth), Mat::new(&weights, cols, depth));
        let bias = Vec::from_iter((0..cols).map(|col| [0.0, rng.uniform(-1.0, 1.0)][col % 2]));
        let (mut expected, columns) = (Vec::new(), rounded_weights(weights));
        for (levels, row_scale) in rounded_left(left) {
            for ((column, scale), &bias) in columns.iter().zip(&bias) {
                let sum: i64 =
                    levels.iter().zip(column).map(|(&a, &b)| i64::from(a) * i64::from(b)).sum();
                expected.push((sum as f32 * scale).mul_add(row_scale, bias));
            }
        }
        let panels = Panels::of_transposed(Threads::ONE, weights, Format::Int8).unwrap();
        for &kernel in &kernels {
            let mut found = vec![f32::NAN; rows * cols];
            let right = Right { backwards: cols % 2 == 1, ..Right::whole(&panels) };
            product_by(
                kernel,
                MatMut::new(&mut found, rows, cols),
                Start::Bias(&bias),
                left,
                &right,
            );
            assert_eq!(found, expected, "{kernel:?}, {sizes:?}");
        }
    }
}

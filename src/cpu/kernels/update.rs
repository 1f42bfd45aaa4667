//! Optimiser updates, each one pass over memory.

use fearless_simd::prelude::*;

use crate::cpu::memory::{Buffer, Mat, prefetch_row};
use crate::cpu::simd::math::{flush, relu};
use crate::cpu::threads::{CHUNK, Threads};
use crate::parts::even_parts;
use crate::primitives::{Adam, Momentum, Rmsprop, Rule, Update};

#[derive(Clone, Copy)]
pub enum Gradient<'a> {
    Dense(&'a [f32]),
    /// The rising numbers of some rows of a table, and their gradients.
    Rows(&'a [usize], Mat<'a>),
}

/// `buffers` are those that the rule keeps, each as long as `weights`.
pub fn update(
    threads: Threads,
    update: Update,
    weights: &mut [f32],
    buffers: &mut [&mut [f32]],
    gradient: Gradient,
) {
    let pass = Pass { threads, gradient, skips_absent_rows: update.skips_absent_rows };
    match (update.rule, buffers) {
        (Rule::Sgd, []) => pass.run([weights], |[weights], g| sgd(update, weights, g)),
        (Rule::Momentum(rule), [velocity]) => pass
            .run([weights, velocity], |[weights, velocity], g| {
                momentum(update, rule, weights, velocity, g)
            }),
        (Rule::Adam(rule), [mean, square]) => pass
            .run([weights, mean, square], |[weights, mean, square], g| {
                adam(update, rule, weights, mean, square, g)
            }),
        (Rule::Rmsprop(rule), [square]) => {
            pass.run([weights, square], |mut own, g| rmsprop(update, rule, &mut own, g))
        }
        (Rule::Rmsprop(rule), [square, other]) => {
            pass.run([weights, square, other], |mut own, g| rmsprop(update, rule, &mut own, g))
        }
        (Rule::Rmsprop(rule), [square, mean, velocity]) => pass
            .run([weights, square, mean, velocity], |mut own, g| {
                rmsprop(update, rule, &mut own, g)
            }),
        (rule, buffers) => unreachable!("{rule:?} with {} buffers", buffers.len()),
    }
}

fn sgd(update: Update, weights: &mut [f32], gradient: &[f32]) {
    vectorized!(|simd| for_spans!(simd, weights.len(), |span| {
        let w = span.load(weights);
        let g = span.load(gradient).mul_add(update.scale, w * update.decay);
        span.store(weights, g.mul_add(-update.rate, w))
    }));
}

fn momentum(
    update: Update,
    rule: Momentum,
    weights: &mut [f32],
    velocity: &mut [f32],
    gradient: &[f32],
) {
    vectorized!(|simd| for_spans!(simd, weights.len(), |span| {
        let w = span.load(weights);
        let g = span.load(gradient).mul_add(update.scale, w * update.decay);
        let v = flush(simd, span.load(velocity).mul_add(rule.momentum, g));
        let direction = if rule.nesterov { v.mul_add(rule.momentum, g) } else { v };
        span.store(velocity, v);
        span.store(weights, direction.mul_add(-update.rate, w))
    }));
}

fn adam(
    update: Update,
    rule: Adam,
    weights: &mut [f32],
    mean: &mut [f32],
    square: &mut [f32],
    gradient: &[f32],
) {
    let Adam { beta1, beta2, epsilon, shrink } = rule;
    vectorized!(|simd| for_spans!(simd, weights.len(), |span| {
        let w = span.load(weights);
        let g = span.load(gradient).mul_add(update.scale, w * update.decay);
        let m = flush(simd, span.load(mean).mul_add(beta1, g * (1.0 - beta1)));
        let v = flush(simd, span.load(square).mul_add(beta2, g * g * (1.0 - beta2)));
        span.store(mean, m);
        span.store(square, v);
        span.store(weights, (m / (v.sqrt() + epsilon)).mul_add(-update.rate, w * shrink))
    }));
}

/// `tables` are the weights, and then the rule's buffers.
fn rmsprop(update: Update, rule: Rmsprop, tables: &mut [&mut [f32]], gradient: &[f32]) {
    let Rmsprop { alpha, epsilon, momentum, is_centred } = rule;
    let [weights, square, others @ ..] = tables else { unreachable!("it keeps a square") };
    let (mean, velocity) = others.split_at_mut(usize::from(is_centred));
    vectorized!(|simd| for_spans!(simd, weights.len(), |span| {
        let w = span.load(weights);
        let g = span.load(gradient).mul_add(update.scale, w * update.decay);
        let mut variance = flush(simd, span.load(square).mul_add(alpha, g * g * (1.0 - alpha)));
        span.store(square, variance);
        if let [mean] = mean {
            let m = flush(simd, span.load(mean).mul_add(alpha, g * (1.0 - alpha)));
            span.store(mean, m);
            // Under a steady gradient, rounding could take it below zero.
            variance = relu(simd, variance - m * m);
        }
        let mut direction = g / (variance.sqrt() + epsilon);
        if let [velocity] = velocity {
            direction = flush(simd, span.load(velocity).mul_add(momentum, direction));
            span.store(velocity, direction);
        }
        span.store(weights, direction.mul_add(-update.rate, w))
    }));
}

struct Pass<'a> {
    threads: Threads,
    gradient: Gradient<'a>,
    skips_absent_rows: bool,
}

impl Pass<'_> {
    /// Calls `kernel` on matching parts of `tables`, which are a parameter and its buffers, and of
    /// the gradient.
    fn run<const N: usize>(
        &self,
        tables: [&mut [f32]; N],
        kernel: impl Fn([&mut [f32]; N], &[f32]) + Sync,
    ) {
        match self.gradient {
            Gradient::Dense(values) => {
                self.threads.for_chunks(tables, |range, own| kernel(own, &values[range]))
            }
            Gradient::Rows(rows, values) if self.skips_absent_rows => {
                self.run_on_rows(tables, rows, values, kernel)
            }
            Gradient::Rows(rows, values) => self.threads.for_chunks(tables, |range, own| {
                kernel(own, &dense_part(rows, values, range.start, range.end))
            }),
        }
    }

    fn run_on_rows<const N: usize>(
        &self,
        mut tables: [&mut [f32]; N],
        rows: &[usize],
        values: Mat,
        kernel: impl Fn([&mut [f32]; N], &[f32]) + Sync,
    ) {
        let width = values.cols();
        // Each task takes some of `rows`, with the stretch of each table that ends at the last of them.
        let mut tasks = Vec::new();
        let mut first_row = 0;
        for indices in even_parts(rows.len(), CHUNK.div_ceil(width)) {
            let end_row = rows[indices.end - 1] + 1;
            let stretches = tables.each_mut().map(|rest| {
                rest.split_off_mut(..(end_row - first_row) * width).expect("rows are in the table")
            });
            tasks.push((indices, first_row, stretches));
            first_row = end_row;
        }
        self.threads.map(tasks, |(indices, first_row, mut stretches)| {
            for index in indices.clone() {
                if let Some(soon) = rows[..indices.end].get(index + 2) {
                    for stretch in &stretches {
                        prefetch_row(&stretch[(soon - first_row) * width..][..width]);
                    }
                }
                let start = (rows[index] - first_row) * width;
                let own = stretches.each_mut().map(|stretch| &mut stretch[start..start + width]);
                kernel(own, values.row(index));
            }
        });
    }
}

/// Elements `start..end` of the table that has `values` in `rows`, and zeros elsewhere.
fn dense_part(rows: &[usize], values: Mat, start: usize, end: usize) -> Buffer {
    let (width, mut dense) = (values.cols(), Buffer::scratch(end - start));
    dense.fill(0.0);
    let first = rows.partition_point(|row| (row + 1) * width <= start);
    let last = rows.partition_point(|row| row * width < end);
    for (index, row) in (first..last).zip(&rows[first..last]) {
        let row_start = row * width;
        let (from, to) = (row_start.max(start), (row_start + width).min(end));
        let own = &values.row(index)[from - row_start..to - row_start];
        dense[from - start..to - start].copy_from_slice(own);
    }
    dense
}

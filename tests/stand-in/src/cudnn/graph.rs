//! Arithmetic in f64 that remembers how to run backwards. A number is its place in `values`.

use std::sync::Arc;

enum Step {
    /// Two operands, each with the result's slope along it.
    Pair([(usize, f64); 2]),
    /// Consecutive weights from a place, times some numbers.
    Dot(usize, Arc<[usize]>),
}

#[derive(Default)]
pub struct Graph {
    pub values: Vec<f64>,
    steps: Vec<(usize, Step)>,
}

impl Graph {
    pub fn given(&mut self, values: &[f64]) -> Vec<usize> {
        self.values.extend(values);
        (self.values.len() - values.len()..self.values.len()).collect()
    }

    fn push(&mut self, value: f64, step: Step) -> usize {
        self.steps.push((self.values.len(), step));
        self.values.push(value);
        self.values.len() - 1
    }

    /// `f` gives the value and both slopes.
    pub fn zip(
        &mut self,
        a: &[usize],
        b: &[usize],
        mut f: impl FnMut(f64, f64) -> [f64; 3],
    ) -> Vec<usize> {
        let apply = |(&a, &b): (&usize, &usize)| {
            let [value, along_a, along_b] = f(self.values[a], self.values[b]);
            self.push(value, Step::Pair([(a, along_a), (b, along_b)]))
        };
        a.iter().zip(b).map(apply).collect()
    }

    pub fn add(&mut self, a: &[usize], b: &[usize]) -> Vec<usize> {
        self.zip(a, b, |a, b| [a + b, 1.0, 1.0])
    }

    pub fn mul(&mut self, a: &[usize], b: &[usize]) -> Vec<usize> {
        self.zip(a, b, |a, b| [a * b, b, a])
    }

    pub fn tanh(&mut self, x: &[usize]) -> Vec<usize> {
        self.zip(x, x, |x, _| [x.tanh(), x.cosh().powi(-2), 0.0])
    }

    pub fn sigmoid(&mut self, x: &[usize]) -> Vec<usize> {
        self.zip(x, x, |x, _| [0.5 + 0.5 * (x / 2.0).tanh(), 0.25 * (x / 2.0).cosh().powi(-2), 0.0])
    }

    /// The row-major matrix of `rows` at `matrix` times `x`, plus the vector at `bias`.
    pub fn affine(
        &mut self,
        (matrix, bias): (usize, Option<usize>),
        rows: usize,
        x: &[usize],
    ) -> Vec<usize> {
        let x: Arc<[usize]> = x.into();
        let dot = |row: usize| {
            let first = matrix + row * x.len();
            let value = self.values[first..]
                .iter()
                .zip(x.iter())
                .map(|(weight, &x)| weight * self.values[x])
                .sum();
            self.push(value, Step::Dot(first, x.clone()))
        };
        let products: Vec<_> = (0..rows).map(dot).collect();
        bias.map_or(products.clone(), |bias| {
            self.add(&products, &(bias..bias + rows).collect::<Vec<_>>())
        })
    }

    /// The gradient of every number, given that of some.
    pub fn backward(&self, seeds: impl Iterator<Item = (usize, f64)>) -> Vec<f64> {
        let mut all = vec![0.0; self.values.len()];
        seeds.for_each(|(place, d)| all[place] += d);
        for (result, step) in self.steps.iter().rev() {
            let d = all[*result];
            match step {
                Step::Pair(operands) => {
                    operands.iter().for_each(|&(place, slope)| all[place] += d * slope)
                }
                Step::Dot(first, x) => (*first..).zip(x.iter()).for_each(|(weight, &x)| {
                    all[weight] += d * self.values[x];
                    all[x] += d * self.values[weight];
                }),
            }
        }
        all
    }
}

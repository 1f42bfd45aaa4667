//! Vectors of f64 that remember how they were computed, so that any equations written with them can
//! be differentiated. It uses nothing from this crate.

use std::cell::RefCell;
use std::ops::{Add, Mul, Range};

#[derive(Default)]
pub struct Graph(RefCell<Vec<Node>>);

struct Node {
    value: Vec<f64>,
    gradient: Vec<f64>,
    origin: Origin,
}

/// The numbers are those of earlier nodes.
enum Origin {
    Given,
    Sum(usize, usize),
    Product(usize, usize),
    /// A function of each element, with its slope there.
    Map(usize, Vec<f64>),
    /// A matrix, in row-major order, times a vector.
    MatrixProduct(usize, usize),
    /// Some elements, from this one.
    Part(usize, usize),
    /// The mean, in every element.
    Mean(usize),
}

#[derive(Clone, Copy)]
pub struct Vector<'g>(&'g Graph, usize);

impl Graph {
    pub fn vector(&self, values: &[f32]) -> Vector<'_> {
        self.push(values.iter().map(|&x| x.into()).collect(), Origin::Given)
    }

    fn push(&self, value: Vec<f64>, origin: Origin) -> Vector<'_> {
        let mut nodes = self.0.borrow_mut();
        nodes.push(Node { gradient: vec![0.0; value.len()], value, origin });
        Vector(self, nodes.len() - 1)
    }

    /// Spreads what [`Vector::add_gradient`] has put in to all earlier vectors.
    pub fn backward(&self) {
        let mut nodes = self.0.borrow_mut();
        for last in (0..nodes.len()).rev() {
            let (earlier, rest) = nodes.split_at_mut(last);
            let Node { gradient, origin, .. } = &rest[0];
            for (i, &d) in gradient.iter().enumerate() {
                match *origin {
                    Origin::Given => {}
                    Origin::Sum(a, b) => {
                        earlier[a].gradient[i] += d;
                        earlier[b].gradient[i] += d;
                    }
                    Origin::Product(a, b) => {
                        earlier[a].gradient[i] += d * earlier[b].value[i];
                        earlier[b].gradient[i] += d * earlier[a].value[i];
                    }
                    Origin::Map(a, ref slopes) => earlier[a].gradient[i] += d * slopes[i],
                    Origin::MatrixProduct(matrix, x) => {
                        let cols = earlier[x].value.len();
                        for j in 0..cols {
                            earlier[matrix].gradient[i * cols + j] += d * earlier[x].value[j];
                            earlier[x].gradient[j] += d * earlier[matrix].value[i * cols + j];
                        }
                    }
                    Origin::Part(a, first) => earlier[a].gradient[first + i] += d,
                    Origin::Mean(a) => {
                        for other in &mut earlier[a].gradient {
                            *other += d / gradient.len() as f64;
                        }
                    }
                }
            }
        }
    }
}

impl Vector<'_> {
    pub fn value(self) -> Vec<f64> {
        self.0.0.borrow()[self.1].value.clone()
    }

    pub fn gradient(self) -> Vec<f64> {
        self.0.0.borrow()[self.1].gradient.clone()
    }

    pub fn add_gradient(self, gradient: &[f32]) {
        for (sum, &d) in self.0.0.borrow_mut()[self.1].gradient.iter_mut().zip(gradient) {
            *sum += f64::from(d);
        }
    }

    /// `f` gives a value and a slope.
    pub fn map(self, f: impl Fn(f64) -> (f64, f64)) -> Self {
        let (values, slopes) = self.value().into_iter().map(f).unzip();
        self.0.push(values, Origin::Map(self.1, slopes))
    }

    /// This matrix times `x`.
    pub fn times(self, x: Self) -> Self {
        let values = x.value();
        let dot = |row: &[f64]| row.iter().zip(&values).map(|(w, x)| w * x).sum();
        let product = self.0.0.borrow()[self.1].value.chunks(values.len()).map(dot).collect();
        self.0.push(product, Origin::MatrixProduct(self.1, x.1))
    }

    pub fn part(self, range: Range<usize>) -> Self {
        self.0.push(self.value()[range.clone()].to_vec(), Origin::Part(self.1, range.start))
    }

    pub fn mean(self) -> Self {
        let values = self.value();
        let mean = values.iter().sum::<f64>() / values.len() as f64;
        self.0.push(vec![mean; values.len()], Origin::Mean(self.1))
    }

    fn zip(self, other: Self, f: fn(f64, f64) -> f64, origin: Origin) -> Self {
        let (a, b) = (self.value(), other.value());
        assert_eq!(a.len(), b.len());
        self.0.push(a.into_iter().zip(b).map(|(a, b)| f(a, b)).collect(), origin)
    }
}

impl Add for Vector<'_> {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.zip(other, |a, b| a + b, Origin::Sum(self.1, other.1))
    }
}

impl Mul for Vector<'_> {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        self.zip(other, |a, b| a * b, Origin::Product(self.1, other.1))
    }
}

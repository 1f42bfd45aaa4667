//! Matrix products.

use super::broadcast::{common_shape, expand, sum_to};
use super::{Operand, Tape, Var};
use crate::kernels::{Format::F32, Mat, MatMut, Panels, Start, outer_product, parallel, product};
use crate::packed::{Either, Form, Join, check_same_rows};
use crate::shape::with_axis;
use crate::{Error, Result, Tensor};

/// A tensor of `shape`, each of whose matrices `f` makes from the matching ones of `a` and `b`.
fn each_pair(
    shape: &[usize],
    a: &Tensor,
    b: &Tensor,
    f: impl Fn(MatMut, Mat, Mat) + Sync,
) -> Result<Tensor> {
    let axis = shape.len() - 2;
    let (left, right) = (a.matrix(axis)?, b.matrix(axis)?);
    Tensor::build_matrix(shape, axis, |out| {
        parallel::for_rows(out, |pair, out| {
            let a = Mat::new(left.row(pair), a.shape()[axis], a.shape()[axis + 1]);
            let b = Mat::new(right.row(pair), b.shape()[axis], b.shape()[axis + 1]);
            f(MatMut::new(out, shape[axis], shape[axis + 1]), a, b)
        })
    })
}

impl Tape {
    /// The product `[.., m, k]` times `[.., k, n]`, giving `[.., m, n]`, as `torch.matmul`. Leading
    /// axes broadcast, and a right side of `[k]` gives `[.., m]`.
    pub fn matmul<A: Operand<Form: Join<B::Form>>, B: Operand>(
        &self,
        a: &A,
        b: &B,
    ) -> Result<Either<A, B, Var>> {
        let (left, right) = (self.take("matmul", a)?, self.take("matmul", b)?);
        let (a_shape, b_shape) = (left.shape(), right.shape());
        let mismatch = || {
            Error::invalid(
                "matmul",
                "[.., m, k] and [.., k, n], with any tokens leading",
                format!("{a_shape:?} and {b_shape:?}"),
            )
        };
        let (a_ragged, b_ragged) = (a.form().sequences(), b.form().sequences());
        check_same_rows("matmul", a_ragged, b_ragged)?;
        let depth = b_shape.get(b_shape.len().saturating_sub(2));
        let inner_tokens =
            (a_ragged.is_some() && a_shape.len() < 2) || (b_ragged.is_some() && b_shape.len() < 3);
        if depth.is_none() || depth != a_shape.last() || inner_tokens {
            return Err(mismatch());
        }
        let output = match (a_shape, b_shape) {
            ([leading @ .., depth], [_] | [_, _]) => {
                let (rows, cols) = (leading.iter().product(), b_shape[1..].iter().product());
                let flat =
                    [self.reshape(&left, &[rows, *depth])?, self.reshape(&right, &[*depth, cols])?];
                let product = self.batched_product(flat, &[])?;
                self.reshape(&product, &[leading, &b_shape[1..]].concat())?
            }
            ([a_batch @ .., _, _], [b_batch @ .., _, _])
                if a_ragged.is_none() || !a_batch.is_empty() =>
            {
                let batch =
                    common_shape("matmul", (a, a_batch), (b, b_batch)).map_err(|_| mismatch())?;
                self.batched_product([left.clone(), right.clone()], &batch)?
            }
            _ => return Err(mismatch()),
        };
        Ok(a.form().join(b.form()).wrap(output))
    }

    fn batched_product(&self, sides: [Var; 2], batch: &[usize]) -> Result<Var> {
        let stretch = |side: &Var| {
            expand(&side.tensor, &[batch, &side.shape()[side.shape().len() - 2..]].concat())
        };
        let a = stretch(&sides[0])?;
        let b = stretch(&sides[1])?;
        let last = batch.len() + 1;
        let shape = with_axis(a.shape(), last, b.shape()[last]);
        let output = each_pair(&shape, &a, &b, |out, a, b| {
            product(out, Start::Zero, a, &Panels::of(b, F32))
        })?;
        Ok(self.record(sides.iter().any(Var::wants_gradient), output, move |d, flow| {
            flow.add(sides[0].source, || {
                let d_a = each_pair(a.shape(), &d, &b, |out, d, b| {
                    product(out, Start::Zero, d, &Panels::of_transposed(b, F32))
                })?;
                sum_to(d_a, sides[0].shape())
            })?;
            flow.add(sides[1].source, || {
                let d_b = each_pair(b.shape(), &a, &d, |out, a, d| {
                    outer_product(out, Start::Zero, None, a, d, F32)
                })?;
                sum_to(d_b, sides[1].shape())
            })
        }))
    }
}

//! Matrix products.

use super::broadcast::common_shape;
use super::{Operand, Tape, Var};
use crate::packed::{Either, Form, Join, check_same_rows};
use crate::primitives::Transposed;
use crate::{Error, Result, ops};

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
                let flat_left = self.reshape(&left, &[rows, *depth])?;
                let flat_right = self.reshape(&right, &[*depth, cols])?;
                let product = self.batched_product(flat_left, flat_right, &[])?;
                self.reshape(&product, &[leading, &b_shape[1..]].concat())?
            }
            ([a_batch @ .., _, _], [b_batch @ .., _, _])
                if a_ragged.is_none() || !a_batch.is_empty() =>
            {
                let batch = common_shape("matmul", a_ragged, a_batch, b_ragged, b_batch)
                    .map_err(|_| mismatch())?;
                self.batched_product(left.clone(), right.clone(), &batch)?
            }
            _ => return Err(mismatch()),
        };
        Ok(a.form().join(b.form()).wrap(output))
    }

    /// The leading axes of both sides broadcast to `batch`.
    fn batched_product(&self, left: Var, right: Var, batch: &[usize]) -> Result<Var> {
        let stretch = |side: &Var| {
            ops::expand(&side.tensor, &[batch, &side.shape()[side.shape().len() - 2..]].concat())
        };
        let (a, b) = (stretch(&left)?, stretch(&right)?);
        let output = ops::batched_product(&a, &b, Transposed::Neither)?;
        Ok(self.record(left.wants_gradient() || right.wants_gradient(), output, move |d, flow| {
            flow.add(left.source, || {
                ops::sum_to(ops::batched_product(&d, &b, Transposed::Right)?, left.shape())
            })?;
            flow.add(right.source, || {
                ops::sum_to(ops::batched_product(&a, &d, Transposed::Left)?, right.shape())
            })
        }))
    }
}

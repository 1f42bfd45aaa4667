//! Recurrences of the user's own: any cell, step by step, or a linear one in a single operation.

use super::arithmetic::common_shape_of;
use super::shapes::check_free_axis;
use super::{Operand, Tape, Var};
use crate::error::{check_shape, ensure, filled_with};
use crate::ops::{self, LinearRecurrence};
use crate::packed::{Arrangement, Form, Like, Packing, Plain, Ragged};
use crate::shape::{fold, with_axis};
use crate::{Error, Groups, PackedSequence, Result};

/// The order in which a recurrence reads each sequence. Its outputs stay at their tokens' places.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Direction {
    /// From the first token to the last.
    Forward,
    /// From the sequence's own last token to its first.
    Reverse,
}

impl Tape {
    /// Runs a cell of your own over a pack, and returns its outputs and its final state.
    ///
    /// The state has any number of parts, each `[B, ..]`. Both the initial and the final one are in the
    /// caller's order, and an empty sequence keeps its initial state. `cell` gets one step's rows of `x`
    /// and the same sequences' rows of the state, and returns their output and their next state.
    ///
    /// `cell` sees only the sequences that are still running, from the longest to the shortest. So it
    /// should not capture a value that has a row for each sequence. Make that a part of the state, and
    /// return it unchanged.
    ///
    /// ```
    /// use packrnn::{Direction, PackedSequence, Tape, Tensor, ndarray::array};
    ///
    /// let x = PackedSequence::from_arrays(&[array![[1.0]], array![[2.0], [4.0]]])?;
    /// let (tape, zeros) = (Tape::recording(), Tensor::zeros(&[2, 1])?);
    /// let (outputs, [last]) = tape.scan(&x, Direction::Forward, [&zeros], |x, [h]| {
    ///     let h = tape.eval(0.5 * h + x)?;
    ///     Ok((h.clone(), [h]))
    /// })?;
    /// assert_eq!(outputs.shape(), [3, 1]);
    /// assert_eq!(last.value().values()?, [1.0, 5.0]);
    /// # Ok::<(), packrnn::Error>(())
    /// ```
    ///
    /// A pack with no tokens calls `cell` once, with no rows, to learn the output's shape.
    ///
    /// # Errors
    /// Also if `cell` changes the shape of the state, or gives an output with another count of rows.
    pub fn scan<const PARTS: usize>(
        &self,
        x: &impl Operand<Form = Packing>,
        direction: Direction,
        initial: [&dyn Operand<Form = Plain>; PARTS],
        mut cell: impl FnMut(Var, [Var; PARTS]) -> Result<(Var, [Var; PARTS])>,
    ) -> Result<(PackedSequence<Var>, [Var; PARTS])> {
        let as_array =
            |parts: Vec<Var>| parts.try_into().expect("a state keeps its count of parts");
        let x = x.form().wrap(self.take("scan", x)?);
        let initial =
            initial.iter().map(|part| self.take("scan", &part.var())).collect::<Result<_>>()?;
        let (outputs, last) = self.scan_parts(&x, direction, initial, &mut |x, state| {
            cell(x, as_array(state)).map(|(output, state)| (output, state.into()))
        })?;
        Ok((outputs, as_array(last)))
    }

    fn scan_parts(
        &self,
        x: &PackedSequence<Var>,
        direction: Direction,
        initial: Vec<Var>,
        cell: &mut Cell,
    ) -> Result<(PackedSequence<Var>, Vec<Var>)> {
        if direction == Direction::Reverse {
            let (outputs, last) =
                self.scan_parts(&self.reverse(x)?, Direction::Forward, initial, cell)?;
            return Ok((self.reverse(&outputs)?, last));
        }
        let batch = x.lengths().len();
        if let Some(part) = initial.iter().find(|part| part.shape().first() != Some(&batch)) {
            return Err(Error::shape(
                "scan: initial state",
                format!("[{batch}, ..]"),
                part.shape(),
            ));
        }
        let sorted = initial.iter().map(|part| self.select_rows(part, x.sorted_indices()));
        let mut state = sorted.collect::<Result<Vec<_>>>()?;

        // Sequences end from the last row up. Each part of the state leaves those rows in `ended`.
        let (mut outputs, mut ended) = (Vec::new(), vec![Vec::new(); state.len()]);
        for step in 0..x.batch_sizes().len().max(1) {
            let rows = if x.tokens() == 0 { x.data().clone() } else { self.time_step(x, step)? };
            let live = rows.shape()[0];
            for (part, ended) in state.iter_mut().zip(&mut ended) {
                if live < part.shape()[0] {
                    ended.push(self.slice(part, 0, live..)?);
                    *part = self.slice(part, 0, ..live)?;
                }
            }
            let (output, next) = cell(rows, state.clone())?;
            if output.shape().first() != Some(&live) {
                let argument = format!("scan: the output of step {step}");
                return Err(Error::shape(argument, format!("[{live}, ..]"), output.shape()));
            }
            for (number, (new, old)) in next.iter().zip(&state).enumerate() {
                let argument = format_args!("scan: part {number} of the state after step {step}");
                check_shape(argument, new.shape(), old.shape())?;
            }
            outputs.push(output);
            state = next;
        }

        let mut last = Vec::new();
        for (part, ended) in state.iter().zip(&ended) {
            let sorted = self.concatenate([part].into_iter().chain(ended.iter().rev()), 0)?;
            last.push(self.select_rows(&sorted, x.unsorted_indices())?);
        }
        Ok((x.arrangement().wrap(self.concatenate(&outputs, 0)?), last))
    }

    /// `h = a * h_before + b` along each sequence, element by element, as one operation.
    ///
    /// `a` has the shape of `b` or broadcasts to it, as an `f32` does. `initial` is `[B, ..]`, and `None`
    /// stands for zeros. The final state is [`Self::last`] of the result, or in reverse [`Self::first`].
    /// A zero in `a` resets a finite state. These are the discounted returns of two episodes:
    ///
    /// ```
    /// use packrnn::{CattedSequence, Direction, Tape};
    ///
    /// let rewards = CattedSequence::from_slices([vec![0.0, 0.0, 8.0], vec![1.0]])?;
    /// let returns = Tape::inference().linear_recurrence(&0.5, &rewards, Direction::Reverse, None)?;
    /// assert_eq!(returns.data().value().values()?, [2.0, 4.0, 8.0, 1.0]);
    /// # Ok::<(), packrnn::Error>(())
    /// ```
    pub fn linear_recurrence<L: Arrangement>(
        &self,
        a: &impl Operand,
        b: &impl Operand<Form = L>,
        direction: Direction,
        initial: Option<&dyn Operand<Form = Plain>>,
    ) -> Result<Ragged<Var, L>> {
        let operation = "linear_recurrence";
        let (factors, terms) = (self.take(operation, a)?, self.take(operation, b)?);
        let sides = ((&factors, a.form().sequences()), (&terms, b.form().sequences()));
        let shape = common_shape_of(operation, sides.0, sides.1)?;
        ensure(
            shape == terms.shape(),
            "linear_recurrence: a",
            format_args!("a shape that broadcasts to that of b, {:?}", terms.shape()),
            format_args!("{:?}", factors.shape()),
        )?;
        let sequences = match direction {
            Direction::Forward => Groups::by_sequence(b.form())?,
            Direction::Reverse => Groups::by_sequence(b.form())?.reversed(),
        };
        let initial = initial.map(|initial| self.take(operation, &initial.var())).transpose()?;
        Ok(Ragged::trusted(self.recur(factors, terms, sequences, initial)?, b.form().clone()))
    }

    /// The running sums along `axis`. Those over time are [`Self::linear_recurrence`] with an `a` of 1.
    pub fn cumsum<X: Operand>(&self, x: &X, axis: usize) -> Result<Like<X, Var>> {
        let input = self.take("cumsum", x)?;
        let shape = input.shape();
        check_free_axis("cumsum", x, shape, axis)?;
        let lines = Groups::by_sizes(&filled_with(&[fold(shape, axis).0], shape[axis])?)?;
        let (rows, inner) = fold(shape, axis + 1);
        let sums = self.recur(1.0.var(), self.reshape(&input, &[rows, inner])?, lines, None)?;
        Ok(x.form().wrap(self.reshape(&sums, shape)?))
    }

    fn recur(&self, a: Var, b: Var, sequences: Groups, initial: Option<Var>) -> Result<Var> {
        let (location, state_shape) =
            (b.tensor.location(), with_axis(b.shape(), 0, sequences.count()));
        let initial = match initial {
            Some(initial) => initial,
            None => ops::filled(location, &state_shape, 0.0)?.into(),
        };
        check_shape("linear_recurrence: initial state", initial.shape(), &state_shape)?;
        let factors =
            ops::expand(&a.tensor.moved_to(location.or(a.tensor.location()))?, b.shape())?;
        let recurrence = LinearRecurrence {
            sequences: sequences.segments(),
            a: &factors,
            initial: &initial.tensor,
        };
        let h = recurrence.forward(&b.tensor)?;
        let (wanted, b_source) =
            ([&a, &b, &initial].into_iter().any(Var::wants_gradient), b.source);
        Ok(self.record(wanted, h.clone(), move |d, flow| {
            let recurrence = LinearRecurrence {
                sequences: sequences.segments(),
                a: &factors,
                initial: &initial.tensor,
            };
            let [d_a, d_b, d_initial] = recurrence.backward(&h, &d)?;
            flow.add(a.source, || ops::sum_to(d_a, a.shape()))?;
            flow.add_each([b_source, initial.source], [d_b, d_initial])
        }))
    }
}

/// From one step's input and the state's parts to the output and the next state.
type Cell<'a> = dyn FnMut(Var, Vec<Var>) -> Result<(Var, Vec<Var>)> + 'a;

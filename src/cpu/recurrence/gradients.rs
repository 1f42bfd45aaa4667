//! The gradients of the input and of the parameters. They are large products over what the backward
//! time loop has left in the slots.

use std::ops::Range;

use super::direction::Direction;
use super::steps::History;
use crate::Result;
use crate::cell::{BIAS_IH, Kind, Operand, Size, WEIGHT_HH, WEIGHT_IH};
use crate::cpu::kernels::elementwise::combine;
use crate::cpu::matmul::{Layout, Start, outer_rows, product};
use crate::cpu::memory::{Mat, MatBuf, MatMut};
use crate::parts::at_least_one_part;
use crate::primitives::Binary;

/// What some tokens add to the gradient of a parameter.
pub enum Term<'a> {
    /// `transpose(d) * x` for the weight's rows from `first_row`, and the sum of `d`'s rows for the
    /// same elements of the bias.
    Product { weight: usize, bias: Option<usize>, first_row: usize, d: Mat<'a>, x: Mat<'a> },
    /// The sum of `d`'s rows.
    Sum { parameter: usize, d: Mat<'a> },
}

/// `d_input = start +` this direction's term of the input's gradient.
pub fn add_input_gradient(
    direction: &Direction,
    slots: Mat,
    d_input: MatMut,
    start: Start,
) -> Result<()> {
    let d_projection = slots.col_block(0..direction.shape.size(Size::AllGates));
    let weights = direction.panels(WEIGHT_IH, Layout::Plain)?;
    product(direction.threads, d_input, start, d_projection, weights);
    Ok(())
}

/// Calls `add` with every term that `all_tokens` add to the parameters' gradients. Each parameter gets
/// at least one.
pub fn for_each_term(
    direction: &Direction,
    slots: Mat,
    input: Mat,
    history: History,
    all_tokens: Range<usize>,
    mut add: impl FnMut(Term) -> Result<()>,
) -> Result<()> {
    let shape = direction.shape;
    // A block of tokens stays in cache for all its products.
    let block_tokens = outer_rows(direction.parameters[WEIGHT_HH].format);
    for tokens in at_least_one_part(all_tokens.len(), block_tokens) {
        let tokens = all_tokens.start + tokens.start..all_tokens.start + tokens.end;
        let slots_from = |slot, len| slots.block(tokens.clone(), direction.slot_cols(slot, len));
        add(Term::Product {
            weight: WEIGHT_IH,
            bias: Some(BIAS_IH),
            first_row: 0,
            d: slots_from(0, shape.size(Size::AllGates)),
            x: input.row_block(tokens.clone()),
        })?;

        let mut states = MatBuf::unfilled(tokens.len(), shape.outputs)?;
        states_before(direction, history, tokens.start, states.view_mut());
        for phase in direction.phases() {
            let x = match phase.operand {
                Operand::State => states.view(),
                Operand::Slot(slot) => {
                    slots_from(slot, direction.parameters[phase.weight].matrix.cols())
                }
            };
            for run in phase.runs() {
                let rows = direction.weight_rows(phase, &run.gates);
                let (weight, bias, d) =
                    (phase.weight, phase.bias, slots_from(run.first_slot, rows.len()));
                add(Term::Product { weight, bias, first_row: rows.start, d, x })?;
            }
        }

        for (parameter, declared) in shape.cell.parameters.iter().enumerate() {
            if let Kind::Vector { gradient_slot, .. } = declared.kind {
                let d = slots_from(gradient_slot, shape.size(declared.shape[0]));
                add(Term::Sum { parameter, d })?;
            }
        }
    }
    Ok(())
}

/// What the first phase multiplied for each token from `first`. In packed order, that is not just the
/// output shifted by some rows.
fn states_before(direction: &Direction, history: History, first: usize, out: MatMut) {
    direction.threads.for_rows(out, |row, out| {
        let (step, sequence) = direction.steps.locate(first + row);
        out.copy_from_slice(direction.steps.state_before(step, sequence, history));
        if let Some(mask) = direction.masks.state {
            combine(Binary::Mul, out, mask.row(sequence));
        }
    });
}

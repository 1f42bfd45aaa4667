//! Inference on the CPU that changes a state in place, in buffers that are kept from one call to the next.

use ndarray::{ArrayView2, ArrayViewD, aview_mut1};

use super::parameters::cpu_parameters;
use crate::cpu::memory::{Mat, MatBuf, MatMut};
use crate::cpu::recurrence::{Direction, Forward, Steps, Workspace, forward};
use crate::cpu::threads::Threads;
use crate::layer_shape::{LayerShape, Masks, PerParameter, StateParts};
use crate::ops::Weight;
use crate::{Result, Tensor};

/// A layer with one direction.
pub struct StreamLayer<'a> {
    pub shape: LayerShape,
    pub weights: PerParameter<&'a Weight>,
    pub zoneout: StateParts<f32>,
}

/// What a layer needs besides its input, its output and its state.
#[derive(Default)]
pub(super) struct LayerBuffers {
    space: Workspace,
    /// Zoneout's fractions.
    kept: StateParts<MatBuf>,
}

impl LayerBuffers {
    /// After this, no pack up to these sizes makes [`Self::run`] allocate.
    pub fn reserve(
        &mut self,
        threads: Threads,
        layer: &StreamLayer,
        batch: usize,
        tokens: usize,
    ) -> Result<()> {
        let kept = self.kept.as_mut().zip(layer.zoneout.zip(layer.shape.state_widths()));
        kept.try_map(|(kept, (fraction, width))| {
            kept.resize(if fraction > 0.0 { tokens } else { 0 }, width)
        })?;
        self.space.reserve(threads, layer.shape, batch, tokens)
    }

    /// Takes a pack through `layer`. `offsets` has the first row of each step, and then their count.
    pub fn run(
        &mut self,
        threads: Threads,
        layer: &StreamLayer,
        offsets: &[usize],
        input: Mat,
        output: &mut MatBuf,
        state: StateParts<MatMut>,
    ) -> Result<()> {
        let (shape, tokens) = (layer.shape, input.rows());
        let kept = self.kept.as_mut().zip(layer.zoneout.zip(shape.state_widths()));
        let kept = kept.try_map(|(kept, (fraction, width))| {
            if fraction == 0.0 {
                return Ok(None);
            }
            kept.resize(tokens, width)?;
            kept.view_mut().fill(fraction);
            Ok(Some(MatBuf::view(kept)))
        })?;
        let direction = Direction {
            shape,
            steps: Steps { offsets, reverse: false },
            parameters: cpu_parameters(shape, &layer.weights)?,
            masks: Masks { state: None, zoneout: kept },
            threads,
            cut: None,
        };
        output.resize(tokens, shape.outputs)?;
        let pass = Forward {
            input,
            is_projected: false,
            output: output.view_mut(),
            cells: None,
            state,
            from_zero: false,
            seeks_repeats: false,
            save: false,
        };
        forward(&direction, pass, &mut self.space)
    }
}

/// Single steps of one batch.
#[derive(Default)]
pub struct Stream {
    buffers: LayerBuffers,
    input: MatBuf,
    output: MatBuf,
}

impl Stream {
    /// Takes the next step's `[B, I]` input.
    pub fn set_input(&mut self, input: ArrayViewD<f32>) -> Result<()> {
        let input: ArrayView2<f32> = input.into_dimensionality().expect("the shape was checked");
        self.input.resize(input.nrows(), input.ncols())?;
        for (index, row) in input.rows().into_iter().enumerate() {
            aview_mut1(self.input.view_mut().row(index)).assign(&row);
        }
        Ok(())
    }

    /// Advances one layer's state in place. Its input is the hidden state of the layer `below` or,
    /// for the first layer, what was [set](Self::set_input).
    pub fn step(
        &mut self,
        layer: &StreamLayer,
        below: Option<&Tensor>,
        state: StateParts<Option<&mut Tensor>>,
    ) -> Result<()> {
        let input = match below {
            Some(below) => below.matrix(1)?,
            None => self.input.view(),
        };
        let batch = input.rows();
        let state = state.try_map(|part| match part {
            Some(part) => part.matrix_mut(1),
            None => Ok(MatMut::new(&mut [], batch, 0)),
        })?;
        // Offering work to other threads allocates, and one row does not repay it.
        let threads = if batch == 1 { Threads::ONE } else { Threads::all() };
        self.buffers.run(threads, layer, &[0, batch], input, &mut self.output, state)
    }
}

//! Single steps on the CPU, in buffers that are kept from one step to the next.

use ndarray::{ArrayView2, ArrayViewD, aview_mut1};

use crate::cpu::memory::{MatBuf, MatMut};
use crate::cpu::recurrence::{Direction, Forward, Steps, Workspace, forward};
use crate::cpu::threads::Threads;
use crate::layer_shape::{LayerShape, Masks, PerParameter, StateParts};
use crate::ops::Weight;
use crate::{Result, Tensor};

#[derive(Default)]
pub struct Stream {
    space: Workspace,
    input: MatBuf,
    output: MatBuf,
    /// Zoneout's fractions.
    kept: StateParts<MatBuf>,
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
        shape: LayerShape,
        weights: &PerParameter<&Weight>,
        zoneout: StateParts<f32>,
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
        let kept = self.kept.as_mut().zip(zoneout.zip(shape.state_widths()));
        let kept = kept.try_map(|(kept, (fraction, width))| {
            if fraction == 0.0 {
                return Ok(None);
            }
            kept.resize(batch, width)?;
            kept.view_mut().fill(fraction);
            Ok(Some(MatBuf::view(kept)))
        })?;
        let direction = Direction {
            shape,
            steps: Steps { offsets: &[0, batch], reverse: false },
            parameters: weights.try_map(|weight| weight.on_cpu())?,
            masks: Masks { state: None, zoneout: kept },
            // Offering work to other threads allocates, and one row does not repay it.
            threads: if batch == 1 { Threads::ONE } else { Threads::all() },
            cut: None,
        };
        self.output.resize(batch, shape.outputs)?;
        let output = self.output.view_mut();
        let pass = Forward {
            input,
            is_projected: false,
            output,
            cells: None,
            state,
            from_zero: false,
            save: false,
        };
        forward(&direction, pass, &mut self.space)
    }
}

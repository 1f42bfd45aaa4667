//! The choice of CPU or cuDNN. A stage is the layers that one call runs: one on the CPU, and on
//! cuDNN as many as it can take together.

use std::ops::Range;

use super::layer::{Layer, LayerRecord};
use super::state::LayerState;
use super::{Cell, Rnn, State};
use crate::packed::{Packing, Sequences};
use crate::{Device, Error, Gradients, PackedSequence, Result, Rng, Tensor};

/// The longest sequence that cuDNN takes.
const CUDNN_MAX_STEPS: usize = 65_535;

pub(super) struct Stage {
    pub layers: Range<usize>,
    on_gpu: bool,
}

pub(super) struct StagePass {
    pub output: Tensor,
    pub cells: Option<Tensor>,
    pub states: Vec<LayerState>,
    pub record: Option<StageRecord>,
}

pub(super) enum StageRecord {
    Cpu(Box<LayerRecord>),
    #[cfg(feature = "cuda-unpinned")]
    Gpu(Box<super::gpu::GpuRecord>),
}

impl Rnn {
    /// Where the network runs. See [`Module::set_device`](crate::Module::set_device).
    pub fn device(&self) -> &Device {
        self.directions[0].weight_ih.device()
    }

    /// Why this network runs on the CPU although its device is [automatic](Device::auto), if it does.
    /// A batch of over 65,535 steps runs there in any case.
    pub fn fallback_reason(&self) -> Option<String> {
        let lacking = self.cudnn_lacks(0).filter(|_| self.device().is_automatic());
        self.device().fallback_reason().map(Into::into).or(lacking)
    }

    fn cudnn_lacks(&self, steps: usize) -> Option<String> {
        let config = &self.config;
        let options = [
            (config.cell == Cell::GruResetFirst, "the GRU that resets first"),
            (config.state_dropout > 0.0, "state_dropout"),
            (config.zoneout != [0.0; 2], "zoneout"),
            (config.keep_cells, "keep_cells"),
            (steps > CUDNN_MAX_STEPS, "sequences of over 65,535 steps"),
        ];
        options
            .into_iter()
            .find(|(used, _)| *used)
            .map(|(_, option)| format!("cuDNN lacks {option}"))
    }

    fn runs_on_gpu(&self, packing: &Packing) -> Result<bool> {
        if self.device().gpu().is_none() {
            return Ok(false);
        }
        match self.cudnn_lacks(packing.batch_sizes().len()) {
            Some(_) if self.device().is_automatic() => Ok(false),
            Some(lack) => Err(Error::device(format!("{lack}; use the device cpu or auto"))),
            // With no tokens there is nothing to compute, and cuDNN would refuse.
            None => Ok(packing.row_count() > 0),
        }
    }

    pub(super) fn stages(&self, packing: &Packing, dropout: bool) -> Result<Vec<Stage>> {
        let (config, on_gpu) = (&self.config, self.runs_on_gpu(packing)?);
        let uniform = (1..config.layers()).all(|layer| config.units(layer) == config.units(0));
        let together = if on_gpu && uniform && !(dropout && config.locked_dropout[1] > 0.0) {
            config.layers()
        } else {
            1
        };
        let stage = |first| Stage { layers: first..first + together, on_gpu };
        Ok((0..config.layers()).step_by(together).map(stage).collect())
    }

    pub(super) fn run_stage(
        &self,
        Stage { layers, on_gpu }: Stage,
        input: PackedSequence<Tensor>,
        initial: &State<Option<Tensor>>,
        rng: Option<&mut Rng>,
        save: bool,
    ) -> Result<StagePass> {
        if on_gpu {
            #[cfg(feature = "cuda-unpinned")]
            return self.run_on_gpu(
                layers,
                (input.data().clone(), input.arrangement()),
                initial,
                rng,
                save,
            );
        }
        let (index, count) = (layers.start, self.config.directions());
        let layer = Layer::new(
            &self.config,
            index,
            &self.directions[index * count..][..count],
            input.arrangement(),
            rng,
        )?;
        layer.forward(input.into_data(), initial.given(index), save)
    }
}

impl StageRecord {
    /// From the gradients of the output and the cells, and of the final state, to those of the input,
    /// if wanted, and of each layer's initial state.
    pub fn backward(
        self,
        first_layer: usize,
        d_steps: [Option<&Tensor>; 2],
        d_final: &State<Option<Tensor>>,
        wants_input: bool,
        gradients: &mut Gradients,
    ) -> Result<(Option<Tensor>, Vec<LayerState>)> {
        match self {
            Self::Cpu(layer) => layer
                .backward(d_steps, d_final.given(first_layer), wants_input, gradients)
                .map(|(d, state)| (d, vec![state])),
            #[cfg(feature = "cuda-unpinned")]
            Self::Gpu(record) => {
                record.backward(d_steps[0], d_final, gradients).map(|(d, states)| (Some(d), states))
            }
        }
    }
}

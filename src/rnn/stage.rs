//! A stage is the layers that one call of a backend runs: usually one on our own kernels, and on
//! cuDNN as many as it can take together. This file draws a stage's masks, and connects it to its
//! parameters' gradients.

use std::ops::Range;

use super::RnnConfig;
use super::masks::Draws;
use crate::cell::WEIGHT_HH;
use crate::device::Backend;
use crate::layer_shape::{Masks, PerParameter, StateParts};
use crate::mask::Mask;
use crate::ops::recurrence::{self, Call, InputGradients, LayerState, OutputGradients, Outputs};
use crate::ops::{self, Gradient, GradientSum, Weight};
use crate::packed::{Packing, Sequences};
use crate::param::Handle;
use crate::{Gradients, Param, Result, Tensor};

pub(super) struct Stage {
    pub layers: Range<usize>,
    call: Call,
    /// For each of the call's weights, where its gradient goes.
    destinations: Vec<PerParameter<Destination>>,
}

pub(super) struct StageRecord {
    pub layers: Range<usize>,
    record: recurrence::Record,
    destinations: Vec<PerParameter<Destination>>,
}

struct Destination {
    handle: Handle,
    weight: Weight,
    /// With weight drop the pass runs on a masked copy, so the gradient goes back through this mask.
    mask: Option<Mask>,
}

impl Stage {
    /// `directions` are those of `layers`.
    pub fn new(
        config: &RnnConfig,
        layers: Range<usize>,
        directions: &[PerParameter<Param>],
        packing: &Packing,
        draws: &mut Draws,
    ) -> Result<Self> {
        let shape = config.layer(layers.start);
        let (tokens, batch) = (packing.row_count(), packing.lengths().len());
        let location = directions[0][WEIGHT_HH].device().location();

        // The order of the draws is fixed, so that a seed keeps its meaning.
        let mut destinations = Vec::new();
        for direction in directions {
            let mut own = direction.map(Destination::of);
            if let Some(mask) = draws.mask(config.weight_dropout) {
                let recurrent = &mut own[WEIGHT_HH];
                recurrent.weight = draws.dropped_weight(&recurrent.weight, mask)?;
                recurrent.mask = Some(mask);
            }
            destinations.push(own);
        }
        let order = packing.tables();
        let cols = shape.state_widths().map(|width| config.directions() * width);
        let mut masks = Masks { state: None, zoneout: StateParts::default() };
        if let Some(mask) = draws.mask(config.state_dropout) {
            let ones = ops::filled(location, &[batch, cols.hidden], 1.0)?;
            let sequences = draws.sequences_of_state(packing);
            masks.state = Some(ops::dropout_by_row(&ones, mask, &sequences)?);
        }
        masks.zoneout = config.zoneout.zip(cols).try_map(|(p, cols)| match draws.mask(p) {
            // In training a unit keeps all of its old value or none of it, and otherwise `p` of it.
            Some(mask) => draws.dropped_marks(location, &[tokens, cols], mask).map(Some),
            None if p > 0.0 => ops::filled(location, &[tokens, cols], p).map(Some),
            None => Ok(None),
        })?;

        let call = Call {
            cell: config.cell,
            shape,
            directions: config.directions(),
            weights: destinations.iter().map(|own| own.map(|to| to.weight.clone())).collect(),
            order,
            masks,
            keep_cells: config.keep_cells && layers.end == config.layers(),
        };
        Ok(Self { layers, call, destinations })
    }

    /// `initial` has the state of every layer of the network.
    pub fn forward(
        self,
        backend: Backend,
        input: Tensor,
        initial: &[LayerState],
        save: bool,
    ) -> Result<(Outputs, Option<StageRecord>)> {
        let Self { layers, call, destinations } = self;
        let (outputs, record) =
            recurrence::forward(backend, call, input, &initial[layers.clone()], save)?;
        Ok((outputs, record.map(|record| StageRecord { layers, record, destinations })))
    }
}

impl StageRecord {
    pub fn backward(
        self,
        d: OutputGradients,
        wants_input: bool,
        gradients: &mut Gradients,
    ) -> Result<InputGradients> {
        let mut sums = Vec::new();
        for own in &self.destinations {
            sums.push(own.try_map(|to| to.start(gradients))?);
        }
        let inputs = self.record.backward(d, wants_input, &mut sums);
        // Even after a failure the sums go back, since they hold the gradients of earlier passes.
        let mut all_returned = Ok(());
        for (own, sums) in self.destinations.iter().zip(sums) {
            for ((_, to), sum) in own.iter().zip(sums.into_values()) {
                all_returned = all_returned.and(to.finish(sum, gradients));
            }
        }
        all_returned.and(inputs)
    }
}

impl Destination {
    fn of(param: &Param) -> Self {
        Self { handle: param.handle(), weight: param.weight().clone(), mask: None }
    }

    fn start(&self, gradients: &mut Gradients) -> Result<GradientSum> {
        match (self.handle, self.mask) {
            (Some(_), Some(_)) => Ok(GradientSum::new(&self.weight)),
            _ => gradients.lend(self.handle, &self.weight),
        }
    }

    fn finish(&self, sum: GradientSum, gradients: &mut Gradients) -> Result<()> {
        let (Some(id), Some(mask)) = (self.handle, self.mask) else {
            gradients.take_back(self.handle, sum);
            return Ok(());
        };
        if let Some(d_copy) = sum.total {
            gradients.add_by_id(id, Gradient::Dense(ops::dropout(d_copy.stored(), mask)?))?;
        }
        Ok(())
    }
}

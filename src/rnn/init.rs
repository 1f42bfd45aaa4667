//! A network's first weights: drawn, or taken from a file.

use super::config::MAX_LAYERS;
use super::{Cell, Rnn, RnnConfig};
use crate::cell::{Kind, WEIGHT_HH};
use crate::device::HOST;
use crate::layer_shape::{LayerShape, PerParameter};
use crate::{Module, Param, Result, Rng, Tensor, Weights, ops};

impl RnnConfig {
    /// A network whose weights and biases are drawn evenly from ±1/√H. A layer-norm cell's gains start
    /// at one.
    ///
    /// # Errors
    /// If a size is zero or too large, a probability is out of range, or an option does not suit the cell.
    pub fn build(self, rng: &mut Rng) -> Result<Rnn> {
        let mut rnn = self.build_with(|shape, kind, units| match kind {
            Kind::Vector { initial: Some(initial), .. } => Param::filled(shape, initial),
            _ => Param::uniform(shape, (units as f32).sqrt().recip(), rng),
        })?;
        let Rnn { config, directions } = &mut rnn;
        for (index, direction) in directions.iter_mut().enumerate() {
            let layer = config.layer(index / config.directions());
            if config.orthogonal {
                direction[WEIGHT_HH].set_value(orthogonal_gates(layer, rng)?)?;
            }
            if let Some((sum, gate)) = config.forget_bias.zip(layer.cell.forget_gate) {
                for (name, value) in [("bias_ih", sum), ("bias_hh", 0.0)] {
                    let bias = layer.cell.parameter_named(name).expect("a gated cell has both");
                    fill_gate(&mut direction[bias], gate, layer.units, value)?;
                }
            }
        }
        Ok(rnn)
    }

    /// A network with these options and the values of `weights`, which may also have the names of
    /// PyTorch's `LSTMCell`, `GRUCell` or `RNNCell`.
    ///
    /// # Errors
    /// As [`Self::build`] and [`Module::load_weights`].
    pub fn build_from(self, weights: &Weights) -> Result<Rnn> {
        let mut rnn = self.build_unloaded()?;
        rnn.load_weights(&with_layer_numbers(rnn.config.cell, weights))?;
        Ok(rnn)
    }

    /// A network whose parameters have shapes, and no values yet.
    pub(crate) fn build_unloaded(self) -> Result<Rnn> {
        self.build_with(|shape, _, _| Param::unloaded(shape))
    }

    /// `make` gets each parameter's shape and kind, and its layer's H.
    fn build_with(
        self,
        mut make: impl FnMut(&[usize], Kind, usize) -> Result<Param>,
    ) -> Result<Rnn> {
        self.check()?;
        let mut directions = Vec::new();
        for index in 0..self.layers() * self.directions() {
            let layer = self.layer(index / self.directions());
            let mut direction = PerParameter::default();
            for (number, declared) in layer.cell.parameters.iter().enumerate() {
                if declared.kind != Kind::Absent && (self.bias || declared.kind != Kind::Bias) {
                    let shape: Vec<_> =
                        declared.shape.iter().map(|&size| layer.size(size)).collect();
                    direction.set(number, make(&shape, declared.kind, layer.units)?);
                }
            }
            directions.push(direction);
        }
        Ok(Rnn { config: self, directions })
    }

    /// The sizes, layers, directions, bias and projection that `weights` have, to which options can
    /// be added before [`Self::build_from`].
    ///
    /// # Errors
    /// If the first layer's matrices are missing.
    pub fn infer(cell: Cell, weights: &Weights) -> Result<Self> {
        let weights = with_layer_numbers(cell, weights);
        let has = |name: &str| weights.get(name).is_some();
        let layers = (1..MAX_LAYERS).take_while(|layer| has(&format!("weight_ih_l{layer}")));
        let shape = |name: &str| weights.layer_matrix_shape(name, |other| is_own_name(cell, other));
        let units = |layer: usize| match shape(&format!("weight_hr_l{layer}")) {
            Ok([_, units]) => Ok(units),
            Err(_) => shape(&format!("weight_hh_l{layer}")).map(|[_, units]| units),
        };
        let input_size = shape("weight_ih_l0")?[1];
        let mut sizes = std::iter::once(0).chain(layers).map(units).collect::<Result<Vec<_>>>()?;
        let count = sizes.len();
        if sizes.iter().all(|&size| size == sizes[0]) {
            sizes.truncate(1);
        }
        Ok(Self::new(cell, input_size, 0)
            .hidden_sizes(&sizes)
            .num_layers(count)
            .bidirectional(has("weight_ih_l0_reverse"))
            .bias(has("bias_ih_l0") || has("bias_hh_l0"))
            .proj_size(shape("weight_hr_l0").map_or(0, |[width, _]| width)))
    }
}

/// Whether a network of this cell may have a parameter of this name, as in `bias_ih_l2_reverse`.
fn is_own_name(cell: Cell, name: &str) -> bool {
    let name = name.strip_suffix("_reverse").unwrap_or(name);
    let Some((bare, layer)) = name.rsplit_once("_l") else { return false };
    layer.parse::<usize>().is_ok() && cell.declaration().parameter_named(bare).is_some()
}

/// Gives the parameters of PyTorch's single cells the names of a first layer.
fn with_layer_numbers(cell: Cell, weights: &Weights) -> Weights {
    let is_bare = |name: &str| cell.declaration().parameter_named(name).is_some();
    let is_cell = weights.get("weight_ih_l0").is_none();
    let rename = |name: &str| {
        if is_cell && is_bare(name) { format!("{name}_l0") } else { name.into() }
    };
    weights.iter().map(|(name, tensor)| (rename(name), tensor.clone())).collect()
}

/// A `weight_hh` in which each gate's block has orthonormal columns.
fn orthogonal_gates(layer: LayerShape, rng: &mut Rng) -> Result<Tensor> {
    let mut gates = Vec::new();
    for _ in 0..layer.cell.gates {
        gates.push(Param::orthogonal(&[layer.units, layer.outputs], 1.0, rng)?.value().clone());
    }
    ops::concatenate(&Vec::from_iter(&gates), 0)
}

/// Sets one gate's part of a bias.
fn fill_gate(bias: &mut Param, gate: usize, units: usize, value: f32) -> Result<()> {
    let before = ops::slice(bias.value(), 0, 0..gate * units)?;
    let after = ops::slice(bias.value(), 0, (gate + 1) * units..bias.shape()[0])?;
    bias.set_value(ops::concatenate(&[&before, &ops::filled(HOST, &[units], value)?, &after], 0)?)
}

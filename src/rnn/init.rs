//! A network's first weights: drawn, or taken from a file.

use super::config::MAX_LAYERS;
use super::direction::Direction;
use super::{Cell, Rnn, RnnConfig};
use crate::kernels::elementwise::{add_scaled, dot};
use crate::{Module, Param, Result, Rng, Weights};

impl RnnConfig {
    /// A network whose weights are drawn evenly from ±1/√H.
    ///
    /// # Errors
    /// If a size is zero or too large, a probability is out of range, or an option does not suit the cell.
    pub fn build(self, rng: &mut Rng) -> Result<Rnn> {
        let mut rnn = self
            .build_with(|shape, units| Param::uniform(shape, (units as f32).sqrt().recip(), rng))?;
        let Rnn { config, directions } = &mut rnn;
        for (index, direction) in directions.iter_mut().enumerate() {
            let layer = index / config.directions();
            let (units, width) = (config.units(layer), config.width(layer));
            if config.orthogonal {
                let gates = direction.weight_hh.values_mut()?.chunks_mut(units * width);
                gates.for_each(|block| draw_orthonormal_columns(block, width, rng));
            }
            if let (Some(sum), Some(ih), Some(hh)) =
                (config.forget_bias, &mut direction.bias_ih, &mut direction.bias_hh)
            {
                ih.values_mut()?[units..2 * units].fill(sum);
                hh.values_mut()?[units..2 * units].fill(0.0);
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
        let mut rnn = self.build_with(|shape, _| Param::unloaded(shape))?;
        rnn.load_weights(&with_layer_numbers(weights)).map(|()| rnn)
    }

    /// `make` gets each parameter's shape and its layer's H.
    fn build_with(self, mut make: impl FnMut(&[usize], usize) -> Result<Param>) -> Result<Rnn> {
        self.check()?;
        let direction = |index: usize| {
            let layer = index / self.directions();
            let (units, sums) = (self.units(layer), self.cell.gates() * self.units(layer));
            Ok(Direction {
                weight_ih: make(&[sums, self.inputs(layer)], units)?,
                weight_hh: make(&[sums, self.width(layer)], units)?,
                bias_ih: self.bias.then(|| make(&[sums], units)).transpose()?,
                bias_hh: self.bias.then(|| make(&[sums], units)).transpose()?,
                weight_hr: self.proj_size.map(|width| make(&[width, units], units)).transpose()?,
            })
        };
        let directions =
            (0..self.layers() * self.directions()).map(direction).collect::<Result<_>>()?;
        Ok(Rnn { config: self, directions })
    }

    /// The sizes, layers, directions, bias and projection that `weights` have, to which options can
    /// be added before [`Self::build_from`].
    ///
    /// # Errors
    /// If the first layer's matrices are missing.
    pub fn infer(cell: Cell, weights: &Weights) -> Result<Self> {
        let weights = with_layer_numbers(weights);
        let has = |name: &str| weights.get(name).is_some();
        let layers = (1..MAX_LAYERS).take_while(|layer| has(&format!("weight_ih_l{layer}")));
        let units = |layer: usize| match weights.matrix_shape(&format!("weight_hr_l{layer}")) {
            Ok([_, units]) => Ok(units),
            Err(_) => weights.matrix_shape(&format!("weight_hh_l{layer}")).map(|[_, units]| units),
        };
        let input_size = weights.matrix_shape("weight_ih_l0")?[1];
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
            .proj_size(weights.matrix_shape("weight_hr_l0").map_or(0, |[width, _]| width)))
    }
}

/// Gives the parameters of PyTorch's single cells the names of a first layer.
fn with_layer_numbers(weights: &Weights) -> Weights {
    let bare = ["weight_ih", "weight_hh", "bias_ih", "bias_hh"];
    let is_cell = weights.get("weight_ih_l0").is_none();
    let rename = |name: &str| {
        if is_cell && bare.contains(&name) { format!("{name}_l0") } else { name.into() }
    };
    weights.iter().map(|(name, tensor)| (rename(name), tensor.clone())).collect()
}

/// Gram-Schmidt on normal draws, which is uniform over such matrices. A second sweep removes the
/// rounding errors of the first.
fn draw_orthonormal_columns(block: &mut [f32], cols: usize, rng: &mut Rng) {
    let rows = block.len() / cols;
    let mut done: Vec<Vec<f32>> = Vec::new();
    for col in 0..cols {
        let mut column: Vec<_> = (0..rows).map(|_| rng.normal()).collect();
        for earlier in done.iter().chain(&done) {
            let overlap = dot(&column, earlier);
            add_scaled(&mut column, -overlap, earlier);
        }
        let norm = dot(&column, &column).sqrt();
        column.iter_mut().for_each(|x| *x /= norm);
        column.iter().enumerate().for_each(|(row, &x)| block[row * cols + col] = x);
        done.push(column);
    }
}

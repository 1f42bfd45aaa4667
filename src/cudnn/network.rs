//! A network's weights in cuDNN's one buffer, and their gradients out of it.

use super::Shape;
use super::plan::{Parameter, Plan};
use crate::Result;
use crate::cuda::kernels::copy::{Piece, copy, zeros};
use crate::cuda::{Array, Gpu, Matrix};

/// Clones are cheap.
#[derive(Clone)]
pub struct Network {
    pub(super) plan: &'static Plan,
    pub(super) weights: Array,
}

impl Network {
    /// `parameters` are all those of the network, by direction and then by number.
    pub fn new(gpu: &'static Gpu, shape: Shape, parameters: &[Parameter]) -> Result<Self> {
        let plan = Plan::of(gpu, shape, parameters)?;
        let given: usize = parameters.iter().map(|parameter| parameter.values.len()).sum();
        let weights = if given == plan.weights {
            Array::unfilled(gpu, plan.weights, shape.element())?
        } else {
            zeros(gpu, plan.weights, shape.element())?
        };
        let network = Self { plan, weights };
        let values = parameters.iter().map(|parameter| &parameter.values);
        copy(&network.pieces(&network.weights, values, Piece::new))?;
        Ok(network)
    }

    pub fn is_for(&self, gpu: &Gpu, shape: Shape) -> bool {
        self.plan.gpu == gpu && self.plan.shape == shape
    }

    /// Fills an array for each parameter from a buffer that is laid out as the weights are.
    pub fn unpack(&self, buffer: &Array, parameters: &[Array]) -> Result<()> {
        copy(&self.pieces(buffer, parameters.iter(), |in_buffer, own| Piece::new(own, in_buffer)))
    }

    /// `piece` gets each stretch of `buffer`, and the same elements in their parameter.
    fn pieces<'a>(
        &self,
        buffer: &Array,
        parameters: impl Iterator<Item = &'a Array>,
        piece: impl Fn(Matrix, Matrix) -> Piece,
    ) -> Vec<Piece> {
        let mut pieces = Vec::new();
        for (parameter, places) in parameters.zip(&self.plan.places) {
            let mut start = 0;
            for place in places {
                let own = Matrix::one_row(parameter.slice(start..start + place.len()));
                pieces.push(piece(Matrix::one_row(buffer.slice(place.clone())), own));
                start += place.len();
            }
        }
        pieces
    }
}

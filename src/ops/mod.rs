//! The seam: every piece of arithmetic that the layers, the tape and the optimisers need.
//!
//! Each function takes tensors and a description of the work, chooses a backend, and calls it.
//! Nothing above this module imports a backend. Callers have checked their shapes.
//!
//! Work runs where its weights are. Without weights it runs on a GPU if an operand is there, and the
//! other operands are uploaded.

mod attention;
mod broadcast;
mod collective;
mod copy;
mod crf;
mod cross_entropy;
mod ctc;
mod depthwise;
mod dropout;
mod elementwise;
mod gradient;
mod gradient_sum;
mod host_rows;
mod linear_recurrence;
mod norms;
mod products;
pub mod recurrence;
mod rows;
mod segments;
mod softmax;
mod sums;
mod top_k;
mod update;
mod views;
mod weight;

pub use attention::{ChosenRows, add_weighted_rows, row_dots};
pub use broadcast::{broadcast_shape, expand, sum_to};
pub use collective::{GpuGroup, Offer};
pub use copy::{add_to_slice, concatenate, filled, same_bits, slice, slices, swap_axes};
pub use crf::CrfLattice;
pub use cross_entropy::{cross_entropy, cross_entropy_backward, linear_cross_entropy};
pub use ctc::{CtcLattices, ctc_beam_search};
pub use depthwise::{convolve_depthwise, depthwise_filter_gradient};
pub use dropout::{dropout, dropout_by_row, dropped_marks};
pub use elementwise::{binary, unary};
pub use gradient::{Accumulator, Gradient, RowGradient};
pub use gradient_sum::GradientSum;
pub use host_rows::HostRows;
pub use linear_recurrence::LinearRecurrence;
pub use norms::{layer_norm, layer_norm_backward, orthonormal_rows, shrink_factors};
pub use products::{Affine, AffineSums, batched_product};
pub use rows::{add_to_rows, gather, gather_scaled, scale_rows};
pub use segments::{Reduced, Winners, largest_of_segments, reduce, segment_totals, weighted_sums};
pub use softmax::{
    log_softmax, segment_softmax, segment_softmax_backward, softmax, softmax_backward,
};
pub use sums::{all_finite, spread_total, sum_of_squares, total};
pub use top_k::{places_of_largest, top_k};
pub use update::{prepare_update, update};
pub use weight::Weight;

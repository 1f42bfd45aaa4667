//! Number formats.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The number format of matrix products. Their results and the stored weights are f32.
///
/// It applies to recurrent and linear layers, the output layer included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Precision {
    /// Full single precision.
    #[default]
    F32,
    /// f32 data, multiplied with 10 bits of mantissa on a GPU's tensor cores.
    Tf32,
    /// Operands with 7 bits of mantissa. A CPU needs AVX-512 with its bf16 extension, as on Zen 4.
    /// Intel's have it from Sapphire Rapids, but are slower with it than in f32. A GPU needs Ampere
    /// or later, and there cuDNN also rounds a recurrent layer's states, outputs and gradients.
    Bf16,
    /// Bytes with exact sums, for inference on any CPU. Each output unit's weights have a scale of
    /// their own, and so has each token's input. It cannot train, and a GPU does not have it.
    /// See also [`Rnn::raw_inputs`](crate::Rnn::raw_inputs).
    Int8,
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

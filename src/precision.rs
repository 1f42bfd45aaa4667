//! Number formats.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The number format of matrix products. Their sums and the stored weights are always f32.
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
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

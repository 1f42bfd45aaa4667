//! Number formats.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The number format of matrix products. Their sums and the stored weights are always f32.
///
/// On a CPU it applies to recurrent and linear layers, and on a GPU to recurrent layers only.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Precision {
    /// Full single precision.
    #[default]
    F32,
    /// f32 data, multiplied with 10 bits of mantissa on a GPU's tensor cores.
    Tf32,
    /// Operands with 7 bits of mantissa. A CPU needs AVX-512 with its bf16 extension, as on Zen 4
    /// or Sapphire Rapids. A GPU rounds the states and the outputs too.
    Bf16,
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

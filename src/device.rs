//! Where work runs, and in what precision.

use serde::{Deserialize, Serialize};

/// The number format of the operands of matrix products. Sums, states and stored weights are always f32.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Precision {
    /// Full single precision.
    #[default]
    F32,
}

/// The CPU.
#[derive(Clone, Debug, Default)]
pub struct Device {
    precision: Precision,
}

impl Device {
    /// The precision of products.
    pub fn precision(&self) -> Precision {
        self.precision
    }
}

//! Intel's matrix unit, AMX: its instructions, and a plain model of them.
//!
//! The unit has eight *registers*, each a matrix of up to 16 rows of 16 floats. One instruction
//! multiplies two of them, whose floats hold bf16 pairs or four bytes, and adds the result to a third.

#[cfg(all(target_arch = "x86_64", target_os = "linux"))]
mod hardware;
mod model;
mod unit;

#[cfg(all(target_arch = "x86_64", target_os = "linux"))]
pub use hardware::Hardware;
pub use model::Model;
pub use unit::{SIDE, Shapes, Unit};

/// What runs the instructions.
#[derive(Clone, Copy, Debug)]
pub enum Amx {
    #[cfg(all(target_arch = "x86_64", target_os = "linux"))]
    Hardware(Hardware),
    Model,
}

impl Amx {
    /// The CPU's own unit, if it has one and the system lets this process use it.
    pub fn hardware() -> Option<Self> {
        #[cfg(all(target_arch = "x86_64", target_os = "linux"))]
        if let Some(hardware) = Hardware::request() {
            return Some(Self::Hardware(hardware));
        }
        None
    }
}

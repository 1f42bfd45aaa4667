//! The binding to cuDNN 9's recurrent layers. Only `ops` may import it.
//!
//! cuDNN's own dropout is never used, since its masks are not the CPU's.

mod cache;
mod descriptors;
mod network;
mod passes;
mod plan;
mod shape;

pub use cache::NetworkCache;
pub use network::Network;
pub use passes::{Pass, PassGradients, PassOutputs, States, Trace};
pub use plan::Parameter;
pub use shape::Shape;

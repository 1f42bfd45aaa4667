//! Tables of vectors: lookups, and bags that pool what they look up.
//!
//! V counts the rows of a table and E its columns. Gradients are always stored by row, so a backward
//! pass costs what the batch touches.

mod bag;
mod bag_layer;
mod config;
mod layer;
mod lookup;

pub use bag::Bags;
pub use bag_layer::{BagRecord, EmbeddingBag};
pub use config::EmbeddingConfig;
pub use layer::Embedding;
pub use lookup::LookupRecord;

pub(crate) use lookup::Picks;

//! Matrix products.
//!
//! The right side is laid out in *panels*, each a few vectors wide. A *tile* is the part of the
//! result that is summed in registers: up to five or six rows of one panel. A *strip* is a row of tiles, and
//! a *block* is the part of an operand that stays in a cache while strips pass over it. The *depth*
//! is the dimension that is summed over.

mod batched;
mod bf16;
mod cache;
mod format;
mod grid;
mod int8;
mod on_amx;
mod operands;
mod outer;
mod panels;
mod product;
mod tile;
mod transpose;

pub use batched::batched_product;
pub use cache::{Layout, PanelCache, Weight};
pub use format::Format;
pub use operands::{Right, Start};
pub use outer::{outer_product, outer_rows};
pub use panels::{Panels, gate_grain};
pub use product::{product, product_block};
pub use tile::{TILE_ROWS, tile_lanes};

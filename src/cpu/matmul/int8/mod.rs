//! Products in int8 with exact sums, for inference.
//!
//! Each row of the left side and each column of the right is divided by a *scale* of its own, and
//! rounded to whole *levels* from -127 to 127. Four levels that follow each other along the depth lie
//! in the 32 bits of one float, and are a *quad*. A result is its sum times both scales.
//!
//! x86 multiplies only unsigned bytes by signed ones. So the left side's levels are stored with 128
//! added, and each sum starts from a *correction* that takes this out again.
//!
//! Without VNNI, x86 is fastest if it sums in 16 bits, and seldom widens. It does that for a *group* of
//! eight quads, with one short sum for their first halves and one for their second. `quantise.rs`
//! chooses scales for which nothing overflows, on every CPU, so that all give the same results.

#![cfg_attr(
    not(any(target_arch = "x86_64", target_arch = "aarch64")),
    allow(dead_code, unused_imports, reason = "other architectures use only the portable loops")
)]

mod block;
mod column;
mod on_amx;
mod portable;
mod product;
mod quantise;
mod tile;

#[cfg(test)]
mod tests;

pub use column::{Column, MOST_DEPTH};
pub use product::product_block;
pub use quantise::quantise_weights;

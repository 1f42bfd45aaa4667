//! The primitives other than products and the time loop, in a file for each family.
//!
//! A function that takes [`Threads`](super::threads::Threads) uses them. The others run on the
//! calling thread, and are the inner loops of those.

pub mod attention;
pub mod broadcast;
pub mod copy;
pub mod crf;
pub mod cross_entropy;
pub mod ctc;
pub mod depthwise;
pub mod dropout;
pub mod elementwise;
pub mod linear_recurrence;
pub mod norms;
pub mod prefix_search;
pub mod rows;
pub mod segments;
pub mod softmax;
pub mod sums;
pub mod top_k;
pub mod update;

mod picked_rows;

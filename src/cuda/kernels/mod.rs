//! Our own kernels, in the families of `cpu::kernels`. Each `.rs` file launches those of the `.cu` file
//! beside it. Functions that the CPU has too mean the same here.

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
pub mod recurrence;
pub mod rows;
pub mod segments;
pub mod softmax;
pub mod sums;
pub mod top_k;
pub mod update;

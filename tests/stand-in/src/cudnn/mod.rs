//! cuDNN. Every call goes to the real library first, with a blank handle: wrong arguments come back
//! refused, and right ones fail at their first CUDA call. Only then is a pass computed, in a plain loop,
//! from the weights at the real library's offsets.

mod graph;
mod network;
mod passes;
mod real;

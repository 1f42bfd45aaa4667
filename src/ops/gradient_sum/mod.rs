//! A parameter's gradient while backward passes add to it.
//!
//! A step-by-step loop gives a weight's gradient as many small products, each of which would pass
//! over the whole gradient. So they can be deferred, and done together as one.

mod on_cpu;
mod on_gpu;
mod sum;

pub use sum::GradientSum;

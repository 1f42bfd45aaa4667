//! The tape: write the forward pass, and it gives the gradients.
//!
//! Operations are methods of a [`Tape`]. Each takes any [`Operand`]: a [`Var`] from that tape, a
//! [`Param`](crate::Param), constant data, or a ragged batch of values or data. A ragged operand
//! gives a ragged result with the same packing. Its axis 0 counts tokens, so only the operations on
//! sequences may change that axis.
//!
//! ```
//! use packrnn::{Loss, Param, Tape, ndarray::array};
//!
//! let weight = Param::new(array![1.0, 2.0]);
//! let tape = Tape::recording();
//! let loss = tape.squared_error(&tape.mul(&weight, &array![3.0, 4.0])?, &0.0, Loss::Sum)?;
//! let gradients = tape.backward(&loss)?;
//! assert_eq!(gradients.get(&weight)?.unwrap().values()?, [18.0, 64.0]);
//! # Ok::<(), packrnn::Error>(())
//! ```

pub mod expression;

mod arithmetic;
mod attention;
mod axes;
mod broadcast;
mod check;
mod derivatives;
mod flow;
mod layers;
mod lookups;
mod losses;
mod masks;
mod norms;
mod products;
mod scans;
mod sequence_losses;
mod sequences;
mod shapes;
mod tape;
mod unary;
mod var;

pub use attention::{Attended, Attention, Memory, Score};
pub use check::GradientCheck;
pub use scans::Direction;
pub use tape::Tape;
pub use var::{Operand, Var};

//! Live streams on the CPU: many clients' states, of which any few advance together.
//!
//! [`Rows`] holds one batch on its way through a model, and [`Streams`] holds the clients' states. Once
//! they have met their largest batch, neither allocates.
//!
//! ```
//! use packrnn::serve::{Rows, Streams};
//! use packrnn::{Cell, Embedding, Linear, Rng, Rnn};
//!
//! let rng = &mut Rng::new(1);
//! let embedding = Embedding::builder(100, 8).build(rng)?;
//! let lstm = Rnn::builder(Cell::Lstm, 8, 16).build(rng)?;
//! let output = Linear::new(16, 100, rng)?;
//!
//! let (mut streams, mut rows) = (Streams::new(&lstm)?, Rows::new());
//! let (first, second) = (streams.join()?, streams.join()?);
//! // The second client has sent two tokens, and the first has sent one.
//! rows.embed(&embedding, &[7, 3, 42])?;
//! streams.advance(&[(second, 2), (first, 1)], &mut rows)?;
//! rows.linear(&output)?;
//! rows.softmax();
//! assert_eq!(rows.view().dim(), (3, 100));
//! streams.leave(first)?;
//! # Ok::<(), packrnn::Error>(())
//! ```

mod rows;
mod streams;

pub use rows::Rows;
pub use streams::{Client, Streams};

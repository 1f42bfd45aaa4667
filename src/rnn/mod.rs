//! Recurrent layers: LSTM, GRU and Elman, on ragged batches.
//!
//! Shapes use N for tokens, B sequences, I inputs, H hidden units, P the width of a direction's
//! output (H, or the projection's), D directions, L layers and G gates.

mod config;
mod episodes;
mod getters;
mod init;
mod masks;
mod network;
mod record;
mod resets;
mod stacked;
mod stage;
mod state;
mod state_rows;
mod step;

pub(crate) use config::MAX_LAYERS;
pub use config::RnnConfig;
pub use network::Rnn;
pub use record::{RnnGradients, RnnRecord};
pub use state::{RnnOutput, State};

pub use crate::cell::Cell;

pub(crate) use episodes::flags_of;
pub(crate) use masks::{Draws, Loop};

//! The code for each of the [`Equations`], with backward beside forward.

mod elman;
mod equations;
mod gru;
mod identity;
mod layer_norm_gru;
mod layer_norm_lstm;
mod lstm;
mod norm;

use super::backward_row::BackwardBlock;
use super::forward_row::ForwardBlock;
use crate::cell::{Equations, Phase, Reach};
use equations::Compiled;

fn compiled(equations: Equations) -> Compiled {
    match equations {
        Equations::Lstm => Compiled::of::<lstm::Lstm>(),
        Equations::Gru => Compiled::of::<gru::Gru>(),
        Equations::ResetState => Compiled::of::<gru::ResetState>(),
        Equations::ResetFirstCandidate => Compiled::of::<gru::ResetFirstCandidate>(),
        Equations::Tanh => Compiled::of::<elman::Tanh>(),
        Equations::Relu => Compiled::of::<elman::Relu>(),
        Equations::Identity => Compiled::of::<identity::Identity>(),
        Equations::LayerNormLstm => Compiled::of_rows::<layer_norm_lstm::LayerNormLstm>(),
        Equations::LayerNormGru => Compiled::of_rows::<layer_norm_gru::LayerNormGru>(),
    }
}

pub(super) fn forward(phase: &Phase, block: &ForwardBlock) {
    (for_phase(phase).forward)(block);
}

pub(super) fn backward(phase: &Phase, block: &BackwardBlock) {
    (for_phase(phase).backward)(block);
}

fn for_phase(phase: &Phase) -> Compiled {
    let compiled = compiled(phase.equations);
    let gets_enough = compiled.reach == Reach::Unit || phase.reach == Reach::Row;
    assert!(gets_enough, "a phase whose equations read whole rows must declare `Reach::Row`");
    compiled
}

//! The equations of each [`Work`], with backward beside forward.

mod elman;
mod equations;
mod gru;
mod identity;
mod lstm;
#[cfg(test)]
mod normalized_tanh;

use super::backward_row::BackwardBlock;
use super::forward_row::ForwardBlock;
use crate::cell::Work;
use equations::Compiled;

fn compiled(work: Work) -> Compiled {
    match work {
        Work::Lstm => Compiled::of::<lstm::Lstm>(),
        Work::Gru => Compiled::of::<gru::Gru>(),
        Work::ResetState => Compiled::of::<gru::ResetState>(),
        Work::ResetFirstCandidate => Compiled::of::<gru::ResetFirstCandidate>(),
        Work::Tanh => Compiled::of::<elman::Tanh>(),
        Work::Relu => Compiled::of::<elman::Relu>(),
        Work::Identity => Compiled::of::<identity::Identity>(),
        #[cfg(test)]
        Work::NormalizedTanh => Compiled::of::<normalized_tanh::NormalizedTanh>(),
    }
}

pub(super) fn forward(work: Work, block: &ForwardBlock) {
    (compiled(work).forward)(block);
}

pub(super) fn backward(work: Work, block: &BackwardBlock) {
    (compiled(work).backward)(block);
}

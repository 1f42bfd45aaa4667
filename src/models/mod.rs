//! A language model and a translator, written on the tape, with their trainer and beam search.

mod lm;
mod nmt;
mod search;
mod stored;
mod trainer;

pub use lm::{Context, LanguageModel, LmConfig, LmPreset, LmRecipe, Sampling, ScoredToken};
pub use nmt::{NmtConfig, NmtRecipe, TranslateOptions, Translation, Translator};
pub use search::{Hypothesis, Search};
pub use trainer::{Decay, Event, Likelihood, Recipe, Run, Start, Summary};

use crate::{Module, Param, Result, Rng};

/// The most tokens in a sentence or a window that is trained on or generated.
const MAX_LENGTH: usize = 1 << 16;
/// The most sentences or streams in a batch.
const MAX_BATCH: usize = 1 << 16;

fn check_range(argument: &str, value: usize, most: usize) -> Result<()> {
    crate::error::ensure((1..=most).contains(&value), argument, format_args!("1 to {most}"), value)
}

/// Draws every parameter of `module` again, evenly from `-bound` to `bound`.
fn redraw(module: &mut impl Module, bound: f32, rng: &mut Rng) -> Result<()> {
    let mut params = module.params_mut().into_iter();
    params.try_for_each(|(_, param)| {
        param.set_value(Param::uniform(param.shape(), bound, rng)?.value().clone())
    })
}

//! The translator: an attention encoder-decoder with input feeding (Luong et al. 2015).

mod ensemble;
mod evaluate;
mod model;
mod pairs;
mod training;
mod translate;
mod validation;

pub use ensemble::Ensemble;
pub use evaluate::Evaluation;
pub use model::{NmtConfig, Translator};
pub use training::NmtRecipe;
pub use translate::{TranslateOptions, Translation};

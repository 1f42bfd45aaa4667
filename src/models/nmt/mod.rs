//! The translator: an attention encoder-decoder with input feeding (Luong et al. 2015).

mod model;
mod training;
mod translate;

pub use model::{NmtConfig, Translator};
pub use training::NmtRecipe;
pub use translate::{TranslateOptions, Translation};

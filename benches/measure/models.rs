//! Whole models.

use anyhow::Result;
use packrnn::models::{LanguageModel, LmPreset, NmtConfig, NmtRecipe, Run, Translator};
use packrnn::text::{Corpus, CorpusBuilder, ParallelCorpus, Unit, Vocabulary};
use packrnn::{Device, Module, Optimizer, Rng};
use serde::Deserialize;

#[allow(dead_code)]
#[path = "../../examples/classifier.rs"]
mod classifier;

#[derive(Deserialize)]
pub struct Model {
    /// A language model's preset, or `translator`.
    name: String,
    /// What the model's widths are divided by, for a rehearsal.
    shrink: usize,
    words: Vec<usize>,
    /// The lines of each side. They are read once.
    sides: Vec<Vec<Vec<u32>>>,
}

impl Model {
    fn corpus(&self, side: usize) -> Result<Corpus> {
        let vocabulary =
            Vocabulary::new(Unit::Words, (2..self.words[side]).map(|id| id.to_string()))?;
        let mut builder = CorpusBuilder::new(&vocabulary);
        self.sides[side]
            .iter()
            .try_for_each(|line| builder.push_line(&vocabulary.decode(line)?))?;
        Ok(builder.finish()?)
    }

    /// Over one whole pass.
    pub fn seconds_per_token(&self, device: &Device) -> Result<f64> {
        let (rng, text) = (&mut Rng::new(1), self.corpus(0)?);
        let rate = if self.name == "translator" {
            let mut config = NmtConfig::default();
            let mut recipe = NmtRecipe::default();
            let pairs = ParallelCorpus::new(text, self.corpus(1)?)?;
            config.embedding_size /= self.shrink;
            config.hidden_size /= self.shrink;
            let mut model = Translator::new(
                config,
                pairs.source().vocabulary(),
                pairs.target().vocabulary(),
                rng,
            )?;
            model.set_device(device)?;
            recipe.optimization.epochs = 1;
            model.train(&pairs, None, &recipe, Run::in_memory())?
        } else {
            let preset: LmPreset = serde_json::from_value(self.name.replace('-', "_").into())?;
            let (mut config, mut recipe) = (preset.config(), preset.recipe());
            config.embedding_size /= self.shrink;
            config.hidden_size /= self.shrink;
            let mut model = LanguageModel::new(config, text.vocabulary(), rng)?;
            model.set_device(device)?;
            recipe.optimization.epochs = 1;
            model.train(&text, None, &recipe, Run::in_memory())?
        };
        Ok(rate.tokens_per_second.recip())
    }
}

/// One step of the example, with the making of its batch.
pub fn classifier_seconds() -> Result<f64> {
    let rng = &mut Rng::new(1);
    let mut model = classifier::Classifier::new(128, rng)?;
    let mut optimizer = Optimizer::adam(2e-3);
    crate::clock::time(|| model.learn(&mut optimizer, &classifier::batch(32, rng)?))
}

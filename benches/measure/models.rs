//! Whole models.

use std::time::Instant;

use anyhow::Result;
use packrnn::models::{LanguageModel, LmPreset, NmtConfig, NmtRecipe, Run, Translator};
use packrnn::text::{Corpus, CorpusBuilder, ParallelCorpus, TextReader, Unit, Vocabulary};
use packrnn::{Device, Module, Optimizer, Rng};
use serde::Deserialize;

use crate::clock::once;

#[allow(dead_code)]
#[path = "../../examples/classifier.rs"]
mod classifier;

/// Takes a model through its text, and returns the seconds for each token.
type Pass = Box<dyn FnMut() -> Result<f64> + Send>;

#[derive(Deserialize)]
pub struct Model {
    /// A language model's preset, or `translator`.
    name: String,
    embedding: usize,
    hidden: usize,
    layers: usize,
    /// Whether the text is trained on, or scored.
    train: bool,
    /// The passes that are made. If there are several, the first only warms up.
    passes: usize,
    words: Vec<usize>,
    /// The lines of each side.
    sides: Vec<Vec<Vec<u32>>>,
}

impl Model {
    /// One side as a corpus, and as its lines of text.
    fn side(&self, side: usize) -> Result<(Corpus, Vec<String>)> {
        let vocabulary =
            Vocabulary::new(Unit::Words, (2..self.words[side]).map(|id| id.to_string()))?;
        let (mut builder, mut lines) = (CorpusBuilder::new(&vocabulary), Vec::new());
        for ids in &self.sides[side] {
            lines.push(vocabulary.decode(ids)?);
            builder.push_line(&lines[lines.len() - 1])?;
        }
        Ok((builder.finish()?, lines))
    }

    /// The median over the passes that count.
    pub fn seconds_per_token(&self, device: &Device) -> Result<f64> {
        let mut pass = self.pass(device)?;
        if self.passes > 1 {
            pass()?;
        }
        let mut seconds = (1..self.passes.max(2)).map(|_| pass()).collect::<Result<Vec<_>>>()?;
        seconds.sort_by(f64::total_cmp);
        Ok(seconds[seconds.len() / 2])
    }

    /// The share of a pass on one thread that more threads could not help with.
    pub fn serial_share(&self, device: &Device) -> Result<f64> {
        let mut pass = self.pass(device)?;
        let (mut outcome, started) = (Ok(0.0), Instant::now());
        let shared = packrnn::binding::time_in_shared_loops(&mut || outcome = pass());
        outcome.map(|_| 1.0 - shared.div_duration_f64(started.elapsed()))
    }

    fn pass(&self, device: &Device) -> Result<Pass> {
        match self.name.as_str() {
            "translator" => self.translator(device),
            _ => self.language_model(device),
        }
    }

    fn language_model(&self, device: &Device) -> Result<Pass> {
        let preset: LmPreset = serde_json::from_value(self.name.replace('-', "_").into())?;
        let (mut config, mut recipe, (text, lines)) =
            (preset.config(), preset.recipe(), self.side(0)?);
        (config.embedding_size, config.hidden_size) = (self.embedding, self.hidden);
        (config.num_layers, recipe.optimization.epochs) = (self.layers, 1);
        let mut model = LanguageModel::new(config, text.vocabulary(), &mut Rng::new(1))?;
        model.set_device(device)?;
        if self.train {
            return Ok(Box::new(move || {
                Ok(model.train(&text, None, &recipe, Run::in_memory())?.tokens_per_second.recip())
            }));
        }
        let all = lines.join("\n");
        Ok(Box::new(move || {
            let reader = TextReader::new(all.as_bytes(), "the text")?;
            Ok(once(|| model.evaluate(reader))? / text.tokens() as f64)
        }))
    }

    fn translator(&self, device: &Device) -> Result<Pass> {
        let (mut config, mut recipe) = (NmtConfig::default(), NmtRecipe::default());
        (config.embedding_size, config.hidden_size) = (self.embedding, self.hidden);
        (config.num_layers, recipe.optimization.epochs) = (self.layers, 1);
        let ((source, sources), (target, targets)) = (self.side(0)?, self.side(1)?);
        let mut model =
            Translator::new(config, source.vocabulary(), target.vocabulary(), &mut Rng::new(1))?;
        model.set_device(device)?;
        if self.train {
            let pairs = ParallelCorpus::new(source, target)?;
            return Ok(Box::new(move || {
                Ok(model.train(&pairs, None, &recipe, Run::in_memory())?.tokens_per_second.recip())
            }));
        }
        let pairs: Vec<_> = sources.into_iter().zip(targets).map(<[String; 2]>::from).collect();
        Ok(Box::new(move || Ok(once(|| model.score(&pairs))? / target.tokens() as f64)))
    }
}

/// One step of the example, with the making of its batch.
pub fn classifier_seconds() -> Result<f64> {
    let rng = &mut Rng::new(1);
    let mut model = classifier::Classifier::new(128, rng)?;
    let mut optimizer = Optimizer::adam(2e-3);
    crate::clock::time(|| model.learn(&mut optimizer, &classifier::batch(32, rng)?))
}

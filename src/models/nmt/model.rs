//! The translator's layers, and its forward pass.

use std::path::Path;

use ndarray::Array1;
use serde::{Deserialize, Serialize};

use crate::autograd::{Attended, Memory, Score};
use crate::embedding::EmbeddingConfig;
use crate::error::{check_probability, check_size, ensure};
use crate::models::average::average;
use crate::models::common::redraw;
use crate::models::output::OutputLayer;
use crate::models::stored::{Stored, check_matrix};
use crate::param::keep_only_int8;
use crate::rnn::RnnConfig;
use crate::text::Vocabulary;
use crate::{
    Attention, Cell, CrossEntropy, Device, Embedding, Linear, LinearRef, Loss, Module,
    PackedSequence, Param, Precision, Result, Rng, Rnn, State, Tape, Tensor, Var, Weights,
};

/// The tokens of a source that are read. Attention costs the square of this.
pub(super) const MAX_SOURCE: usize = 1024;

pub(super) type Sentences = PackedSequence<Array1<u32>>;

/// A translator's sizes and dropout.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct NmtConfig {
    /// The kind of recurrent layer.
    pub cell: Cell,
    /// The width of both embeddings.
    pub embedding_size: usize,
    /// The width of the decoder, an even number. Each direction of the encoder has half of it.
    pub hidden_size: usize,
    /// The layers of the encoder, and of the decoder.
    pub num_layers: usize,
    /// Whether the output layer's weight is the target's embedding. The attentional output then has
    /// the embedding's width, and not the decoder's.
    #[serde(default)]
    pub tied: bool,
    /// The kind of attention.
    pub attention: Score,
    /// Dropout on the embeddings, between layers, and on the decoder's attentional output.
    pub dropout: f32,
    /// Masked dropout of whole words, on both sides.
    pub word_dropout: f32,
    /// Every weight but a norm's gains starts evenly within ± this. Without it, each layer starts as in
    /// PyTorch.
    pub init_range: Option<f32>,
}

/// One LSTM layer of 512 on embeddings of 256, general attention, and dropout 0.3.
impl Default for NmtConfig {
    fn default() -> Self {
        Self {
            cell: Cell::Lstm,
            embedding_size: 256,
            hidden_size: 512,
            num_layers: 1,
            tied: false,
            attention: Score::General,
            dropout: 0.3,
            word_dropout: 0.0,
            init_range: Some(0.1),
        }
    }
}

impl NmtConfig {
    fn embedding(&self, side: &Vocabulary) -> EmbeddingConfig {
        Embedding::builder(side.size(), self.embedding_size).dropout(self.word_dropout)
    }

    /// The width of the attentional output, which predicts a token and is fed to the next step.
    fn output_size(&self) -> usize {
        if self.tied { self.embedding_size } else { self.hidden_size }
    }

    fn networks(&self) -> Result<Networks> {
        let &Self { cell, embedding_size, hidden_size, .. } = self;
        ensure(hidden_size.is_multiple_of(2), "hidden_size", "an even number", hidden_size)?;
        check_probability("dropout", self.dropout)?;
        let encoder = Rnn::builder(cell, embedding_size, hidden_size / 2).bidirectional(true);
        let token_and_feed = embedding_size.saturating_add(self.output_size());
        let decoder = Rnn::builder(cell, token_and_feed, hidden_size);
        let stacked = |rnn: RnnConfig| rnn.num_layers(self.num_layers).dropout(self.dropout);
        Ok(Networks { encoder: stacked(encoder), decoder: stacked(decoder) })
    }
}

struct Networks {
    encoder: RnnConfig,
    decoder: RnnConfig,
}

/// A bidirectional encoder, and a decoder that attends to it and is fed its own last output.
///
/// Its parameters are under `source`, `target`, `encoder`, `decoder`, `attention`, `combine` and `output`.
///
/// ```
/// use packrnn::Rng;
/// use packrnn::models::{NmtConfig, NmtRecipe, Run, TranslateOptions, Translator};
/// use packrnn::text::{CorpusBuilder, ParallelCorpus, TextReader, VocabularyConfig};
///
/// let text = "eins zwei\tone two\nzwei eins\ttwo one\n".repeat(32);
/// let builders = [(); 2].map(|()| CorpusBuilder::learning(VocabularyConfig::default()));
/// let pairs = ParallelCorpus::read_tab_separated(TextReader::new(text.as_bytes(), "numbers")?, builders)?;
///
/// let (mut config, mut recipe) = (NmtConfig::default(), NmtRecipe::default());
/// (config.embedding_size, config.hidden_size) = (16, 32);
/// (recipe.optimization.rate, recipe.optimization.epochs) = (0.01, 100);
/// let (source, target) = (pairs.source().vocabulary(), pairs.target().vocabulary());
/// let mut model = Translator::new(config, source, target, &mut Rng::new(1))?;
/// model.train(&pairs, None, &recipe, Run::in_memory())?;
///
/// // Each sentence gets a list of translations, with the best first.
/// let translations = model.translate(&["zwei eins"], &TranslateOptions::default())?;
/// assert_eq!(translations[0][0].text, "two one");
/// # Ok::<(), packrnn::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Translator {
    config: NmtConfig,
    source_vocabulary: Vocabulary,
    target_vocabulary: Vocabulary,
    source: Embedding,
    pub(super) target: Embedding,
    encoder: Rnn,
    decoder: Rnn,
    attention: Attention,
    combine: Linear,
    output: OutputLayer,
}

impl Module for Translator {
    fn params(&self) -> Vec<(String, &Param)> {
        let tied = self.config.tied.then(|| ("output.weight".to_owned(), self.target.weight()));
        let Self { source, target, encoder, decoder, attention, combine, output, .. } = self;
        crate::impl_module!(@walk params, source = source, target = target, encoder = encoder,
            decoder = decoder, attention = attention, combine = combine, output = output)
        .chain(tied)
        .collect()
    }

    fn params_mut(&mut self) -> Vec<(String, &mut Param)> {
        let Self { source, target, encoder, decoder, attention, combine, output, .. } = self;
        crate::impl_module!(@walk params_mut, source = source, target = target, encoder = encoder,
            decoder = decoder, attention = attention, combine = combine, output = output)
        .collect()
    }
}

/// The decoder between two steps, with one row for each live sentence or hypothesis.
pub(super) struct Decoding {
    memory: Memory,
    state: State<Var>,
    pub(super) feed: Var,
}

impl Decoding {
    pub(super) fn select(&self, tape: &Tape, rows: &[usize]) -> Result<Self> {
        let state = self.state.try_map(|part| tape.select_rows(part, rows))?;
        Ok(Self {
            memory: self.memory.select(rows)?,
            state,
            feed: tape.select_rows(&self.feed, rows)?,
        })
    }

    /// As [`Self::select`] of the first `count` rows, which a GPU need not copy.
    fn keep_first(&self, tape: &Tape, count: usize) -> Result<Self> {
        Ok(Self {
            memory: self.memory.select(&(0..count).collect::<Vec<_>>())?,
            state: self.state.try_map(|part| tape.slice(part, 0, ..count))?,
            feed: tape.slice(&self.feed, 0, ..count)?,
        })
    }
}

impl Translator {
    /// An untrained model.
    ///
    /// # Errors
    /// If a size is zero, odd or too large, or a probability is out of range.
    pub fn new(
        config: NmtConfig,
        source: &Vocabulary,
        target: &Vocabulary,
        rng: &mut Rng,
    ) -> Result<Self> {
        let Networks { encoder, decoder } = config.networks()?;
        let hidden = config.hidden_size;
        let (range, width) = (config.init_range, config.output_size());
        let bound = (width as f32).sqrt().recip();
        check_size(
            "the embeddings and the output layer",
            &[source.size().max(target.size()), config.embedding_size.max(hidden)],
        )?;
        let mut model = Self {
            decoder: decoder.build(rng)?,
            encoder: encoder.build(rng)?,
            source: config.embedding(source).build(rng)?,
            target: config.embedding(target).build(rng)?,
            attention: Attention::new(config.attention, hidden, hidden, rng)?,
            combine: Linear::new(2 * hidden, width, rng)?.without_bias(),
            output: OutputLayer {
                weight: (!config.tied)
                    .then(|| Param::uniform(&[target.size(), width], bound, rng))
                    .transpose()?,
                bias: Param::uniform(&[target.size()], bound, rng)?,
            },
            source_vocabulary: source.clone(),
            target_vocabulary: target.clone(),
            config,
        };
        if let Some(range) = range {
            redraw(&mut model, range, rng)?;
        } else if model.config.tied {
            // An embedding's usual start would give far too large logits.
            redraw(&mut model.target, bound, rng)?;
        }
        Ok(model)
    }

    /// Opens a model folder.
    ///
    /// # Errors
    /// If a file is missing or broken, or the folder holds a language model.
    pub fn load(folder: impl AsRef<Path>) -> Result<Self> {
        Self::read_folder(folder.as_ref())
    }

    /// Opens a model folder on `device`, for inference alone. In int8 it keeps no f32 copy of the weights
    /// that it has rounded: see [`Rnn::for_inference`]. The embeddings stay f32.
    ///
    /// # Errors
    /// As [`Self::load`].
    pub fn load_for_inference(folder: impl AsRef<Path>, device: &Device) -> Result<Self> {
        let mut model = Self::load(folder)?;
        model.set_device(device)?;
        if device.precision() == Precision::Int8 {
            // A pass over one short pair lays out each weight as every later pass needs it.
            let sentence = Sentences::from_slices([[Vocabulary::END; 2]])?;
            model.loss(&Tape::inference(), &sentence, &sentence, Loss::Sum.into())?;
            let Self { encoder, decoder, attention, combine, output, .. } = &mut model;
            let rounded: [&mut dyn Module; 5] = [encoder, decoder, attention, combine, output];
            rounded.into_iter().for_each(keep_only_int8);
        }
        Ok(model)
    }

    /// The mean of the models in `folders`, such as the [checkpoints](crate::models::Run::checkpoints)
    /// of one run.
    ///
    /// # Errors
    /// As [`Self::load`], or if there are none, or they differ in more than weights and dropout.
    pub fn average(folders: &[impl AsRef<Path>]) -> Result<Self> {
        average(folders)
    }

    /// Writes a model folder, with no state for resuming.
    ///
    /// # Errors
    /// If the folder holds a model already, or a run is using it.
    pub fn save(&self, folder: impl AsRef<Path>) -> Result<()> {
        self.write_folder(folder.as_ref())
    }

    /// The sizes and dropout.
    pub fn config(&self) -> &NmtConfig {
        &self.config
    }

    /// The source's tokens.
    pub fn source_vocabulary(&self) -> &Vocabulary {
        &self.source_vocabulary
    }

    /// The target's tokens.
    pub fn target_vocabulary(&self) -> &Vocabulary {
        &self.target_vocabulary
    }

    /// The source's embedding, to fill with [word vectors](crate::text::WordVectors) or to freeze.
    pub fn source_embedding_mut(&mut self) -> &mut Embedding {
        &mut self.source
    }

    /// The target's embedding, to fill with [word vectors](crate::text::WordVectors) or to freeze.
    pub fn target_embedding_mut(&mut self) -> &mut Embedding {
        &mut self.target
    }

    pub(super) fn output_layer(&self) -> LinearRef<'_> {
        self.output.linear(&self.target)
    }

    fn embed(
        &self,
        tape: &Tape,
        embedding: &Embedding,
        ids: &Sentences,
    ) -> Result<PackedSequence<Var>> {
        let embedded = tape.embed(embedding, ids)?;
        tape.dropout(&embedded, self.config.dropout)
    }

    pub(super) fn encode(&self, tape: &Tape, sources: &Sentences) -> Result<Decoding> {
        let embedded = self.embed(tape, &self.source, sources)?;
        let encoded = tape.rnn(&self.encoder, &embedded, None)?;
        let feed = self.combine.zero_output(sources.lengths().len())?.into();
        Ok(Decoding {
            memory: tape.memory(&self.attention, encoded.output())?,
            state: encoded.state().clone(),
            feed,
        })
    }

    /// Moves the decoder on by one embedded token. Its new `feed` predicts the next.
    pub(super) fn step(
        &self,
        tape: &Tape,
        decoding: &mut Decoding,
        embedded: &Var,
    ) -> Result<Attended> {
        let input = tape.concatenate([embedded, &decoding.feed], 1)?;
        let stepped = tape.rnn_step(&self.decoder, &input, Some(&decoding.state))?;
        let attended = tape.attend(&self.attention, &decoding.memory, stepped.output())?;
        let both = tape.concatenate([attended.context(), stepped.output()], 1)?;
        let combined = tape.linear(&self.combine, &both)?;
        let combined = tape.tanh(&combined)?;
        decoding.state = stepped.state().clone();
        decoding.feed = tape.dropout(&combined, self.config.dropout)?;
        Ok(attended)
    }

    /// The cross-entropy of `targets`, which start and end with `<eos>`.
    pub(super) fn loss(
        &self,
        tape: &Tape,
        sources: &Sentences,
        targets: &Sentences,
        options: CrossEntropy,
    ) -> Result<Var> {
        if targets.lengths().is_empty() {
            return Ok(Tensor::from(0.0).into());
        }
        let (inputs, expected) = (targets.trim(0, 1)?, targets.trim(1, 0)?);
        // In the targets' order, those that end first are the last rows.
        let mut decoding = self.encode(tape, sources)?.select(tape, inputs.sorted_indices())?;
        let (embedded, mut feeds) = (self.embed(tape, &self.target, &inputs)?, Vec::new());
        for (step, &live) in inputs.batch_sizes().iter().enumerate() {
            if live < decoding.feed.shape()[0] {
                decoding = decoding.keep_first(tape, live)?;
            }
            let token = tape.time_step(&embedded, step)?;
            self.step(tape, &mut decoding, &token)?;
            feeds.push(decoding.feed.clone());
        }
        let feeds = tape.pack_steps(&feeds, inputs.arrangement())?;
        tape.linear_cross_entropy(self.output_layer(), &feeds, &expected, options)
    }
}

impl Stored for Translator {
    const KIND: &str = "translator";
    const VOCABULARIES: &[&str] = &["source-vocabulary.json", "target-vocabulary.json"];
    type Config = NmtConfig;

    fn parts(&self) -> (&NmtConfig, Vec<&Vocabulary>) {
        (&self.config, vec![&self.source_vocabulary, &self.target_vocabulary])
    }

    fn assemble(config: NmtConfig, vocabularies: &[Vocabulary], weights: &Weights) -> Result<Self> {
        let Networks { encoder, decoder } = config.networks()?;
        let hidden = config.hidden_size;
        let embedding = |name: &str, side: &Vocabulary| {
            let shape = [side.size(), config.embedding_size];
            check_matrix(weights, name, shape)?;
            config.embedding(side).build_from(Tensor::zeros(&shape)?)
        };
        check_matrix(weights, "combine.weight", [config.output_size(), hidden.saturating_mul(2)])?;
        let output_shape = [vocabularies[1].size(), config.output_size()];
        let mut model = Self {
            source: embedding("source.weight", &vocabularies[0])?,
            target: embedding("target.weight", &vocabularies[1])?,
            combine: Linear::from_weights(&weights.under("combine"))?,
            output: OutputLayer::unloaded(weights, "output.weight", output_shape, config.tied)?,
            encoder: encoder.build_from(&weights.under("encoder"))?,
            decoder: decoder.build_from(&weights.under("decoder"))?,
            attention: Attention::new(config.attention, hidden, hidden, &mut Rng::new(0))?,
            source_vocabulary: vocabularies[0].clone(),
            target_vocabulary: vocabularies[1].clone(),
            config,
        };
        model.load_weights(weights).map(|()| model)
    }
}

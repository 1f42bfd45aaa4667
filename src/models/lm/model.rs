//! The language model's layers, and its forward pass.

use std::path::Path;

use ndarray::Array1;

use super::{Context, LmConfig};
use crate::embedding::EmbeddingConfig;
use crate::error::{check_probability, check_range};
use crate::models::average::average;
use crate::models::common::redraw;
use crate::models::output::OutputLayer;
use crate::models::stored::{Stored, check_matrix};
use crate::packed::{Ids, Packing};
use crate::param::keep_only_int8;
use crate::rnn::{MAX_LAYERS, RnnConfig, RnnOutput};
use crate::text::Vocabulary;
use crate::{
    Device, Embedding, LinearRef, Module, PackedSequence, Param, Precision, Result, Rng, Rnn,
    State, Tape, Tensor, Var, Weights,
};

/// An embedding, recurrent layers and an output layer that predict the next token.
///
/// Its parameters are `embedding.weight`, `rnn.*`, `decoder.weight` and `decoder.bias`.
///
/// ```
/// use packrnn::models::{LanguageModel, LmPreset, Run, Sampling};
/// use packrnn::{Rng, text::{CorpusBuilder, VocabularyConfig}};
///
/// let mut builder = CorpusBuilder::learning(VocabularyConfig::default());
/// for _ in 0..2000 {
///     builder.push_line("one two three")?;
/// }
/// let (corpus, mut rng) = (builder.finish()?, Rng::new(1));
/// let mut model = LanguageModel::new(LmPreset::Tiny.config(), corpus.vocabulary(), &mut rng)?;
/// model.train(&corpus, None, &LmPreset::Tiny.recipe(), Run::in_memory())?;
/// assert_eq!(model.generate("one", 2, Sampling::greedy(), &mut rng)?, "one two three");
/// # Ok::<(), packrnn::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct LanguageModel {
    pub(super) config: LmConfig,
    pub(super) vocabulary: Vocabulary,
    embedding: Embedding,
    rnn: Rnn,
    decoder: OutputLayer,
}

impl Module for LanguageModel {
    fn params(&self) -> Vec<(String, &Param)> {
        let tied = self.config.tied.then(|| ("decoder.weight".to_owned(), self.embedding.weight()));
        let Self { embedding, rnn, decoder, .. } = self;
        crate::impl_module!(@walk params, embedding = embedding, rnn = rnn, decoder = decoder)
            .chain(tied)
            .collect()
    }

    fn params_mut(&mut self) -> Vec<(String, &mut Param)> {
        let Self { embedding, rnn, decoder, .. } = self;
        crate::impl_module!(@walk params_mut, embedding = embedding, rnn = rnn, decoder = decoder)
            .collect()
    }
}

impl LmConfig {
    pub(super) fn output_size(&self) -> usize {
        if self.tied { self.embedding_size } else { self.hidden_size }
    }

    fn layers(&self, vocabulary: &Vocabulary) -> Result<(EmbeddingConfig, RnnConfig)> {
        check_range("num_layers", self.num_layers, MAX_LAYERS)?;
        check_probability("input_dropout", self.input_dropout)?;
        check_probability("output_dropout", self.output_dropout)?;
        let mut sizes = vec![self.hidden_size; self.num_layers];
        sizes[self.num_layers - 1] = self.output_size();
        let rnn = Rnn::builder(self.cell, self.embedding_size, 0)
            .hidden_sizes(&sizes)
            .weight_dropout(self.weight_dropout)
            .state_dropout(self.state_dropout)
            .zoneout(self.zoneout)
            .cell_zoneout(if self.cell.declaration().has_cell_state { self.zoneout } else { 0.0 });
        let rnn = if self.locked_dropout {
            rnn.locked_hidden_dropout(self.hidden_dropout)
        } else {
            rnn.dropout(self.hidden_dropout)
        };
        Ok((
            Embedding::builder(vocabulary.size(), self.embedding_size).dropout(self.word_dropout),
            rnn,
        ))
    }
}

impl LanguageModel {
    /// An untrained model.
    ///
    /// # Errors
    /// If a size is zero or too large, or a probability is out of range.
    pub fn new(config: LmConfig, vocabulary: &Vocabulary, rng: &mut Rng) -> Result<Self> {
        let (embedding, rnn) = config.layers(vocabulary)?;
        let shape = [vocabulary.size(), config.output_size()];
        crate::error::check_size("the output layer", &shape)?;
        crate::error::check_size("the embedding", &[shape[0], config.embedding_size])?;
        let (rnn, mut embedding) = (rnn.build(rng)?, embedding.build(rng)?);
        redraw(&mut embedding, 0.1, rng)?;
        let weight = (!config.tied).then(|| Param::uniform(&shape, 0.1, rng)).transpose()?;
        let decoder = OutputLayer { weight, bias: Param::new(Tensor::zeros(&shape[..1])?) };
        let range = config.init_range;
        let mut model = Self { config, vocabulary: vocabulary.clone(), embedding, rnn, decoder };
        if let Some(range) = range {
            redraw(&mut model, range, rng)?;
        }
        Ok(model)
    }

    /// Opens a model folder.
    ///
    /// # Errors
    /// If a file is missing or broken, or the folder holds a translator.
    pub fn load(folder: impl AsRef<Path>) -> Result<Self> {
        Self::read_folder(folder.as_ref())
    }

    /// Opens a model folder on `device`, for inference alone. In int8 it keeps no f32 copy of the weights
    /// that it has rounded: see [`Rnn::for_inference`]. The embedding stays f32.
    ///
    /// # Errors
    /// As [`Self::load`].
    pub fn load_for_inference(folder: impl AsRef<Path>, device: &Device) -> Result<Self> {
        let mut model = Self::load(folder)?;
        model.set_device(device)?;
        model.rnn = model.rnn.for_inference(device)?;
        if device.precision() == Precision::Int8 {
            // A pass lays out the weight as every later pass needs it.
            model.output_layer().forward(&Tensor::zeros(&[1, model.config.output_size()])?)?;
            keep_only_int8(&mut model.decoder);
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
    pub fn config(&self) -> &LmConfig {
        &self.config
    }

    /// Changes what a prediction can depend on. With [`Context::Sentences`], a model that was trained
    /// on a stream scores each line alone.
    pub fn set_context(&mut self, context: Context) {
        self.config.context = context;
    }

    /// The tokens.
    pub fn vocabulary(&self) -> &Vocabulary {
        &self.vocabulary
    }

    /// The embedding, to fill with [word vectors](crate::text::WordVectors) or to freeze.
    pub fn embedding_mut(&mut self) -> &mut Embedding {
        &mut self.embedding
    }

    pub(super) fn output_layer(&self) -> LinearRef<'_> {
        self.decoder.linear(&self.embedding)
    }

    pub(super) fn drop_out(
        &self,
        tape: &Tape,
        x: &PackedSequence<Var>,
        p: f32,
    ) -> Result<PackedSequence<Var>> {
        if self.config.locked_dropout { tape.locked_dropout(x, p) } else { tape.dropout(x, p) }
    }

    /// The recurrent layers' output, before its dropout.
    pub(super) fn encode(
        &self,
        tape: &Tape,
        ids: &PackedSequence<impl Ids>,
        state: Option<&State<Var>>,
    ) -> Result<RnnOutput<Packing, Var>> {
        let embedded = tape.embed(&self.embedding, ids)?;
        let embedded = self.drop_out(tape, &embedded, self.config.input_dropout)?;
        tape.rnn(&self.rnn, &embedded, state)
    }
}

impl Stored for LanguageModel {
    const KIND: &str = "language_model";
    const VOCABULARIES: &[&str] = &["vocabulary.json"];
    type Config = LmConfig;

    fn parts(&self) -> (&LmConfig, Vec<&Vocabulary>) {
        (&self.config, vec![&self.vocabulary])
    }

    fn assemble(config: LmConfig, vocabularies: &[Vocabulary], weights: &Weights) -> Result<Self> {
        let vocabulary = vocabularies[0].clone();
        let shape = [vocabularies[0].size(), config.output_size()];
        let (embedding, rnn) = config.layers(&vocabulary)?;
        check_matrix(weights, "embedding.weight", [shape[0], config.embedding_size])?;
        let embedding = embedding.build_from(Tensor::zeros(&[shape[0], config.embedding_size])?)?;
        let decoder = OutputLayer::unloaded(weights, "decoder.weight", shape, config.tied)?;
        let mut model = Self {
            config,
            vocabulary,
            embedding,
            rnn: rnn.build_from(&weights.under("rnn"))?,
            decoder,
        };
        model.load_weights(weights).map(|()| model)
    }
}

/// A batch of ids, and the id that follows each.
pub(super) struct Examples {
    pub(super) inputs: PackedSequence<Array1<u32>>,
    pub(super) targets: PackedSequence<Array1<u32>>,
}

impl Examples {
    pub(super) fn new<'a>(
        inputs: impl IntoIterator<Item = &'a [u32]>,
        targets: impl IntoIterator<Item = &'a [u32]>,
    ) -> Result<Self> {
        Ok(Self {
            inputs: PackedSequence::from_slices(inputs)?,
            targets: PackedSequence::from_slices(targets)?,
        })
    }
}

//! `packrnn lm train`.

use std::io::{Cursor, Write};
use std::path::PathBuf;

use anyhow::{Context as _, Result, ensure};
use clap::Args;
use packrnn::models::{Context, LanguageModel, LmConfig, LmPreset, LmRecipe, Sampling};
use packrnn::text::{Corpus, TextReader, VocabularyConfig, WordVectors};
use packrnn::train::Cluster;
use packrnn::{Cell, Device, Module, Rng};

use super::flags::{Input, Tokens, named};
use super::job::Job;
use super::progress::say;
use super::training::Training;

#[derive(Args)]
pub struct Flags {
    /// The text to learn, or - for standard input
    #[arg(long, value_name = "FILE")]
    train: Option<PathBuf>,
    /// A text to validate on
    #[arg(long, value_name = "FILE", requires = "train")]
    valid: Option<PathBuf>,
    /// A text to evaluate the result on
    #[arg(long, value_name = "FILE", requires = "train")]
    test: Option<PathBuf>,
    /// zaremba-small, tied-small, awd-lstm or tiny: the defaults of all other settings [default: tied-small, or tiny with no files]
    #[arg(long, value_name = "NAME", value_parser = named::<LmPreset>)]
    preset: Option<LmPreset>,
    /// Word vectors to start the embedding from: GloVe, word2vec or fastText
    #[arg(long, value_name = "FILE", group = "any_vectors")]
    vectors: Option<PathBuf>,
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    tokens: Tokens,
    /// Keep indentation, tabs and runs of spaces. It is for characters, or subwords, which are then learnt from bytes
    #[arg(long, conflicts_with = "init_from", help_heading = "Vocabulary")]
    keep_whitespace: bool,
    #[command(flatten)]
    training: Training,
}

#[derive(Args)]
#[command(next_help_heading = "Model")]
struct Settings {
    /// lstm, gru, gru-reset-first, rnn-tanh, rnn-relu, layer-norm-lstm or layer-norm-gru
    #[arg(long, value_parser = named::<Cell>)]
    cell: Option<Cell>,
    /// stream (the state is carried through the text) or sentences (each line stands alone)
    #[arg(long, value_parser = named::<Context>)]
    context: Option<Context>,
    /// The width of the embedding
    #[arg(long, value_name = "N")]
    embedding_size: Option<usize>,
    /// The width of the recurrent layers. With tied weights, the last has the embedding's
    #[arg(long, value_name = "N")]
    hidden_size: Option<usize>,
    /// The count of recurrent layers
    #[arg(long, value_name = "N")]
    num_layers: Option<usize>,
    /// Whether the output layer's weight is the embedding
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    tied: Option<bool>,
    /// Start every weight evenly within ± this
    #[arg(long, value_name = "BOUND")]
    init_range: Option<f32>,
    /// Masked dropout of whole words
    #[arg(long, value_name = "P")]
    word_dropout: Option<f32>,
    /// Dropout on the embeddings
    #[arg(long, value_name = "P")]
    input_dropout: Option<f32>,
    /// Dropout between layers
    #[arg(long, value_name = "P")]
    hidden_dropout: Option<f32>,
    /// Dropout on the last layer's output
    #[arg(long, value_name = "P")]
    output_dropout: Option<f32>,
    /// Whether those three keep one mask for all the steps of a sequence
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    locked_dropout: Option<bool>,
    /// Weight drop on the recurrent matrices
    #[arg(long, value_name = "P")]
    weight_dropout: Option<f32>,
    /// Variational dropout on the recurrent state
    #[arg(long, value_name = "P")]
    state_dropout: Option<f32>,
    /// Zoneout
    #[arg(long, value_name = "P")]
    zoneout: Option<f32>,
    /// Streams or sentences in a batch
    #[arg(long, value_name = "N", help_heading = "Optimisation")]
    batch_size: Option<usize>,
    /// Steps of a stream between updates
    #[arg(long, value_name = "N", help_heading = "Optimisation")]
    window: Option<usize>,
    /// Whether windows vary in length, with the rate scaled to match
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", help_heading = "Optimisation")]
    random_windows: Option<bool>,
    /// The penalty on the size of the last layer's output
    #[arg(long, value_name = "WEIGHT", help_heading = "Optimisation")]
    activation_penalty: Option<f32>,
    /// The penalty on its change from step to step
    #[arg(long, value_name = "WEIGHT", help_heading = "Optimisation")]
    temporal_penalty: Option<f32>,
}

impl Flags {
    fn settings(
        &self,
        earlier: Option<&LanguageModel>,
        vectors: Option<&WordVectors>,
    ) -> (LmConfig, LmRecipe) {
        let usual = if self.train.is_some() { LmPreset::TiedSmall } else { LmPreset::Tiny };
        let (preset, flags) = (self.preset.unwrap_or(usual), &self.settings);
        let mut config = earlier.map_or(preset.config(), |earlier| earlier.config().clone());
        let mut recipe = preset.recipe();
        config.embedding_size = vectors.map_or(config.embedding_size, WordVectors::width);
        override_fields!(
            config,
            flags,
            cell,
            context,
            embedding_size,
            hidden_size,
            num_layers,
            tied,
            init_range,
            word_dropout
        );
        override_fields!(
            config,
            flags,
            input_dropout,
            hidden_dropout,
            output_dropout,
            locked_dropout,
            weight_dropout,
            state_dropout,
            zoneout
        );
        override_fields!(
            recipe,
            flags,
            batch_size,
            window,
            random_windows,
            activation_penalty,
            temporal_penalty
        );
        (config, recipe)
    }

    /// The training text and any validation text.
    fn texts(&self) -> Result<(TextReader<'static>, Option<TextReader<'static>>)> {
        let Some(train) = &self.train else {
            let stories = |count, seed| {
                TextReader::new(
                    Cursor::new(super::demo::stories(count, &mut Rng::new(seed))),
                    "the built-in text",
                )
            };
            return Ok((stories(4000, 1)?, Some(stories(200, 2)?)));
        };
        Ok((
            self.input.open(train)?,
            self.valid.as_ref().map(|valid| self.input.open(valid)).transpose()?,
        ))
    }

    pub fn run(&self, cluster: &Cluster, device: &Device, to_store: String) -> Result<u8> {
        // Whatever can be refused quickly comes before the folder is made and the text is read.
        let earlier = self.training.init_from.as_ref().map(LanguageModel::load).transpose()?;
        let (train, valid) = self.texts()?;
        let test = self.test.as_ref().map(|test| self.input.open(test)).transpose()?;
        let mut tokens = VocabularyConfig::default();
        (tokens.min_count, tokens.keep_whitespace) = (1, self.keep_whitespace);
        let mut builder =
            self.tokens.builder(earlier.as_ref().map(LanguageModel::vocabulary), tokens)?;
        let mut job = Job::open(&self.training, cluster, "lm-model", to_store)?;
        if self.train.is_none() {
            job.warn_of_built_in_text("--train");
        }
        builder.read(train)?;
        let corpus = builder.finish()?;
        let vocabulary = corpus.vocabulary();
        let valid = valid.map(|valid| Corpus::read(valid, vocabulary)).transpose()?;
        let vectors = job.read_vectors(self.vectors.as_deref(), &self.input, vocabulary)?;

        let (config, mut recipe) = self.settings(earlier.as_ref(), vectors.as_ref());
        job.apply(&mut recipe.optimization);
        let mut rng = Rng::new(recipe.optimization.seed);
        let mut model = LanguageModel::new(config, vocabulary, &mut rng)?;
        if let Some(earlier) = earlier {
            model.load_weights(&earlier.weights()).context("--init-from")?;
        }
        job.use_vectors(vectors.as_ref(), vocabulary, model.embedding_mut())?;
        model.set_device(device)?;
        let summary =
            job.train(&mut model, |model, run| model.train(&corpus, valid.as_ref(), &recipe, run))?;

        let finished = job.leads() && !summary.interrupted;
        let test = test
            .filter(|_| finished)
            .map(|test| model.evaluate(test).map(|total| total.perplexity()))
            .transpose()
            .context("the model is saved, but --test failed")?;
        if let Some(perplexity) = test {
            ensure!(
                perplexity.is_finite(),
                "the model is saved, but its test perplexity is {perplexity}"
            );
            say(format_args!("Test perplexity {perplexity:.2}"));
        }
        if finished && self.train.is_none() {
            let sample = model.generate("", 120, Sampling::default(), &mut rng)?;
            writeln!(
                std::io::stdout(),
                "{}",
                sample.rsplit_once('\n').map_or(sample.as_str(), |(whole_lines, _)| whole_lines)
            )?;
        }
        job.report(&summary, &[("test_perplexity", test.into())])
    }
}

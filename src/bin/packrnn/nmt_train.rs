//! `packrnn nmt train`.

use std::io::{Cursor, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{ArgGroup, Args};
use packrnn::autograd::Score;
use packrnn::models::{NmtConfig, NmtRecipe, TranslateOptions, Translator};
use packrnn::text::{Batching, CorpusBuilder, TextReader, Tokenize, VocabularyConfig, WordVectors};
use packrnn::train::Cluster;
use packrnn::{Cell, Device, Module, Rng};

use super::flags::{Columns, Input, Tokens, named};
use super::job::Job;
use super::nmt_eval::Scores;
use super::pairs::PairReader;
use super::progress::say;
use super::training::Training;

/// The batches within which pairs are sorted by length.
const POOL: usize = 100;

#[derive(Args)]
#[command(group(ArgGroup::new("data").args(["source", "pairs"])))]
#[command(group(ArgGroup::new("any_vectors").args(["source_vectors", "target_vectors"]).multiple(true)))]
#[command(group(ArgGroup::new("any_pairs").args(["pairs", "valid_pairs", "test_pairs"]).multiple(true)))]
#[command(mut_arg("columns", |columns| columns.requires("any_pairs")))]
pub struct Flags {
    /// The sentences to translate, one a line
    #[arg(long, value_name = "FILE", requires = "target")]
    source: Option<PathBuf>,
    /// Their translations
    #[arg(long, value_name = "FILE", requires = "source")]
    target: Option<PathBuf>,
    /// Both in one file, with a tab between them
    #[arg(long, value_name = "FILE", conflicts_with_all = ["source", "target"])]
    pairs: Option<PathBuf>,
    /// Sentences to validate on
    #[arg(long, value_name = "FILE", requires_all = ["valid_target", "data"])]
    valid_source: Option<PathBuf>,
    /// Their translations
    #[arg(long, value_name = "FILE", requires = "valid_source")]
    valid_target: Option<PathBuf>,
    /// Both in one file
    #[arg(long, value_name = "FILE", requires = "data", conflicts_with_all = ["valid_source", "valid_target"])]
    valid_pairs: Option<PathBuf>,
    /// Sentences to evaluate the result on, with a beam of 5
    #[arg(long, value_name = "FILE", requires_all = ["test_target", "data"])]
    test_source: Option<PathBuf>,
    /// Their translations
    #[arg(long, value_name = "FILE", requires = "test_source")]
    test_target: Option<PathBuf>,
    /// Both in one file
    #[arg(long, value_name = "FILE", requires = "data", conflicts_with_all = ["test_source", "test_target"])]
    test_pairs: Option<PathBuf>,
    /// How BLEU splits a line: 13a, char or none [default: 13a, or char for a script without spaces]
    #[arg(long, value_name = "NAME", value_parser = named::<Tokenize>)]
    tokenize: Option<Tokenize>,
    /// Word vectors to start the source's embedding from: GloVe, word2vec or fastText
    #[arg(long, value_name = "FILE")]
    source_vectors: Option<PathBuf>,
    /// The same for the target's
    #[arg(long, value_name = "FILE")]
    target_vectors: Option<PathBuf>,
    #[command(flatten)]
    columns: Columns,
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    tokens: Tokens,
    #[command(flatten)]
    training: Training,
}

#[derive(Args)]
#[command(next_help_heading = "Model")]
struct Settings {
    /// lstm, gru, gru-reset-first, rnn-tanh, rnn-relu, layer-norm-lstm or layer-norm-gru
    #[arg(long, value_parser = named::<Cell>)]
    cell: Option<Cell>,
    /// The width of the embeddings
    #[arg(long, value_name = "N")]
    embedding_size: Option<usize>,
    /// The width of the decoder, and of the encoder's two directions together
    #[arg(long, value_name = "N")]
    hidden_size: Option<usize>,
    /// The layers of the encoder, and of the decoder
    #[arg(long, value_name = "N")]
    num_layers: Option<usize>,
    /// Whether the output layer's weight is the target's embedding
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    tied: Option<bool>,
    /// dot, general or additive
    #[arg(long, value_parser = named::<Score>)]
    attention: Option<Score>,
    /// Dropout on the embeddings, between layers and on the output
    #[arg(long, value_name = "P")]
    dropout: Option<f32>,
    /// Masked dropout of whole words
    #[arg(long, value_name = "P")]
    word_dropout: Option<f32>,
    /// Start every weight evenly within ± this
    #[arg(long, value_name = "BOUND")]
    init_range: Option<f32>,
    /// Pairs in a batch [default: 64]
    #[arg(long, value_name = "N", help_heading = "Optimisation")]
    batch_size: Option<usize>,
    /// Target tokens in a batch, in place of a count of pairs [default: none]
    #[arg(long, value_name = "N", conflicts_with = "batch_size", help_heading = "Optimisation")]
    batch_tokens: Option<usize>,
    /// The share of each target that is spread over all tokens
    #[arg(long, value_name = "SHARE", help_heading = "Optimisation")]
    label_smoothing: Option<f32>,
    /// Skip training pairs with more tokens than this on a side
    #[arg(long, value_name = "N", help_heading = "Optimisation")]
    skip_longer_than: Option<usize>,
}

impl Flags {
    fn settings(
        &self,
        demo: bool,
        earlier: Option<&Translator>,
        vectors: Option<&WordVectors>,
    ) -> (NmtConfig, NmtRecipe) {
        let mut config = NmtConfig::default();
        let mut recipe = NmtRecipe::default();
        let flags = &self.settings;
        if demo {
            config.embedding_size = 32;
            config.hidden_size = 96;
            config.dropout = 0.0;
            (recipe.optimization.rate, recipe.optimization.epochs) = (5e-3, 5);
        }
        let mut config = earlier.map_or(config, |earlier| earlier.config().clone());
        config.embedding_size = vectors.map_or(config.embedding_size, WordVectors::width);
        override_fields!(
            config,
            flags,
            cell,
            embedding_size,
            hidden_size,
            num_layers,
            tied,
            attention,
            dropout,
            word_dropout,
            init_range
        );
        override_fields!(recipe, flags, label_smoothing, skip_longer_than);
        recipe.tokenize = self.tokenize;
        let batching =
            flags.batch_size.map(Batching::sequences).or(flags.batch_tokens.map(Batching::tokens));
        recipe.batching = batching.map_or(recipe.batching, |batching| batching.bucketed(POOL));
        (config, recipe)
    }

    fn open(
        &self,
        source: &Option<PathBuf>,
        target: &Option<PathBuf>,
        pairs: &Option<PathBuf>,
    ) -> Result<Option<PairReader>> {
        Ok(match (source, target, pairs) {
            (Some(source), Some(target), _) => {
                Some(PairReader::sides(&self.input, source, target)?)
            }
            (_, _, Some(pairs)) => {
                Some(PairReader::Tabs(self.columns.choose(self.input.open(pairs)?)?))
            }
            _ => None,
        })
    }

    fn texts(&self) -> Result<Texts> {
        let Some(train) = self.open(&self.source, &self.target, &self.pairs)? else {
            return Texts::built_in();
        };
        let valid = self.open(&self.valid_source, &self.valid_target, &self.valid_pairs)?;
        let test = self.open(&self.test_source, &self.test_target, &self.test_pairs)?;
        let test = test.map(PairReader::into_test_set).transpose()?;
        Ok(Texts { train, valid, test, demo_sources: Vec::new() })
    }

    pub fn run(&self, cluster: &Cluster, device: &Device, to_store: String) -> Result<u8> {
        // Whatever can be refused quickly comes before the folder is made and the text is read.
        let earlier = self.training.init_from.as_ref().map(Translator::load).transpose()?;
        let Texts { train, valid, test, demo_sources } = self.texts()?;
        let mut tokens = VocabularyConfig::default();
        tokens.min_count = 2;
        let builders = [
            self.tokens
                .builder(earlier.as_ref().map(Translator::source_vocabulary), tokens.clone())?,
            self.tokens.builder(earlier.as_ref().map(Translator::target_vocabulary), tokens)?,
        ];
        let mut job = Job::open(&self.training, cluster, "nmt-model", to_store)?;
        let is_demo = !demo_sources.is_empty();
        if is_demo {
            job.warn_of_built_in_text("--source and --target, or --pairs");
        }
        let corpus = train.into_corpus(builders)?;
        let (source, target) = (corpus.source().vocabulary(), corpus.target().vocabulary());
        let builders = [source, target].map(|side| CorpusBuilder::new(side).keeping_text());
        let valid = valid.map(|valid| valid.into_corpus(builders)).transpose()?;
        let source_vectors =
            job.read_vectors(self.source_vectors.as_deref(), &self.input, source)?;
        let target_vectors =
            job.read_vectors(self.target_vectors.as_deref(), &self.input, target)?;

        let any_vectors = source_vectors.as_ref().or(target_vectors.as_ref());
        let (config, mut recipe) = self.settings(is_demo, earlier.as_ref(), any_vectors);
        job.apply(&mut recipe.optimization);
        let mut model =
            Translator::new(config, source, target, &mut Rng::new(recipe.optimization.seed))?;
        if let Some(earlier) = earlier {
            model.load_weights(&earlier.weights()).context("--init-from")?;
        }
        job.use_vectors(source_vectors.as_ref(), source, model.source_embedding_mut())?;
        job.use_vectors(target_vectors.as_ref(), target, model.target_embedding_mut())?;
        model.set_device(device)?;
        let summary =
            job.train(&mut model, |model, run| model.train(&corpus, valid.as_ref(), &recipe, run))?;
        if !job.leads() || summary.interrupted {
            return job.report(&summary, &[]);
        }

        let translations = model.translate(&demo_sources, &TranslateOptions::default())?;
        for (source, best) in demo_sources.iter().zip(translations) {
            writeln!(std::io::stdout(), "{source} -> {}", best[0].text)?;
        }
        let Some(test) = test else { return job.report(&summary, &[]) };
        let scores = Scores::of_test_set(&model, &test, self.tokenize)
            .context("the model is saved, but the test set failed")?;
        say(format_args!("Test {scores}"));
        let more = [
            ("test_perplexity", scores.perplexity.into()),
            ("test_bleu", scores.bleu.into()),
            ("test_chrf", scores.chrf.into()),
        ];
        job.report(&summary, &more)
    }
}

struct Texts {
    train: PairReader,
    valid: Option<PairReader>,
    test: Option<Vec<[String; 2]>>,
    /// What a run on the built-in text translates at its end.
    demo_sources: Vec<String>,
}

impl Texts {
    fn built_in() -> Result<Self> {
        let mut lines = super::demo::numbers(10_206, &mut Rng::new(1));
        let (held_out, valid) = (lines.split_off(10_200), lines.split_off(10_000));
        let text = |lines: Vec<String>| {
            TextReader::new(Cursor::new(lines.concat()), "the built-in text").map(PairReader::Tabs)
        };
        let demo_sources =
            held_out.iter().filter_map(|line| line.split('\t').next()).map(String::from).collect();
        Ok(Self { train: text(lines)?, valid: Some(text(valid)?), test: None, demo_sources })
    }
}

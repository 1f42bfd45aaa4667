//! `packrnn nmt train`.

use std::io::{Cursor, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{ArgGroup, Args};
use packrnn::autograd::Score;
use packrnn::models::{NmtConfig, NmtRecipe, TranslateOptions, Translator};
use packrnn::text::{Batching, CorpusBuilder, ParallelCorpus, TextReader, WordVectors};
use packrnn::train::Cluster;
use packrnn::{Cell, Device, Module, Rng};

use super::flags::{Columns, Input, Tokens, named};
use super::training::Training;

/// The batches within which pairs are sorted by length.
const POOL: usize = 100;

#[derive(Args)]
#[command(group(ArgGroup::new("data").args(["source", "pairs"])))]
#[command(group(ArgGroup::new("any_vectors").args(["source_vectors", "target_vectors"]).multiple(true)))]
#[command(group(ArgGroup::new("any_pairs").args(["pairs", "valid_pairs"]).multiple(true)))]
#[command(mut_arg("columns", |columns| columns.requires("any_pairs")))]
pub struct Flags {
    /// The sentences to translate, one a line
    #[arg(long, value_name = "FILE", requires = "target")]
    source: Option<PathBuf>,
    /// Their translations
    #[arg(long, value_name = "FILE", requires = "source")]
    target: Option<PathBuf>,
    /// Both in one file, with a tab between them
    #[arg(long, value_name = "FILE")]
    pairs: Option<PathBuf>,
    /// Sentences to validate on after each epoch
    #[arg(long, value_name = "FILE", requires_all = ["valid_target", "data"])]
    valid_source: Option<PathBuf>,
    /// Their translations
    #[arg(long, value_name = "FILE", requires = "valid_source")]
    valid_target: Option<PathBuf>,
    /// Both in one file
    #[arg(long, value_name = "FILE", requires = "data", conflicts_with = "valid_source")]
    valid_pairs: Option<PathBuf>,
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
    /// lstm, gru, gru-reset-first, rnn-tanh, rnn-relu, layer-norm-lstm or layer-norm-gru [default: lstm]
    #[arg(long, value_parser = named::<Cell>)]
    cell: Option<Cell>,
    /// The width of the embeddings [default: 256]
    #[arg(long, value_name = "N")]
    embedding_size: Option<usize>,
    /// The width of the decoder, and of the encoder's two directions together [default: 512]
    #[arg(long, value_name = "N")]
    hidden_size: Option<usize>,
    /// The layers of the encoder, and of the decoder [default: 1]
    #[arg(long, value_name = "N")]
    num_layers: Option<usize>,
    /// dot, general or additive [default: general]
    #[arg(long, value_parser = named::<Score>)]
    attention: Option<Score>,
    /// Dropout on the embeddings, between layers and on the output [default: 0.3]
    #[arg(long, value_name = "P")]
    dropout: Option<f32>,
    /// Masked dropout of whole words [default: 0]
    #[arg(long, value_name = "P")]
    word_dropout: Option<f32>,
    /// Start every weight evenly within ± this [default: 0.1]
    #[arg(long, value_name = "BOUND")]
    init_range: Option<f32>,
    /// Pairs in a batch [default: 64]
    #[arg(long, value_name = "N", help_heading = "Optimisation")]
    batch_size: Option<usize>,
    /// Target tokens in a batch, in place of a count of pairs
    #[arg(long, value_name = "N", conflicts_with = "batch_size", help_heading = "Optimisation")]
    batch_tokens: Option<usize>,
    /// The share of each target that is spread over all tokens [default: 0.1]
    #[arg(long, value_name = "SHARE", help_heading = "Optimisation")]
    label_smoothing: Option<f32>,
    /// Skip training pairs with more tokens than this on a side [default: 200]
    #[arg(long, value_name = "N", help_heading = "Optimisation")]
    skip_longer_than: Option<usize>,
}

#[allow(clippy::large_enum_variant, reason = "a run has two")]
enum Text {
    Sides([TextReader<'static>; 2]),
    Pairs(TextReader<'static>),
}

impl Text {
    fn read(self, builders: [CorpusBuilder; 2]) -> packrnn::Result<ParallelCorpus> {
        match self {
            Self::Sides(sides) => ParallelCorpus::read(sides, builders),
            Self::Pairs(pairs) => ParallelCorpus::read_tab_separated(pairs, builders),
        }
    }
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
            attention,
            dropout,
            word_dropout,
            init_range
        );
        override_fields!(recipe, flags, label_smoothing, skip_longer_than);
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
    ) -> Result<Option<Text>> {
        Ok(match (source, target, pairs) {
            (Some(source), Some(target), _) => {
                Some(Text::Sides([self.input.open(source)?, self.input.open(target)?]))
            }
            (_, _, Some(pairs)) => Some(Text::Pairs(self.columns.choose(self.input.open(pairs)?)?)),
            _ => None,
        })
    }

    pub fn run(&self, cluster: &Cluster, device: &Device) -> Result<u8> {
        let earlier = self.training.init_from.as_ref().map(Translator::load).transpose()?;
        let (train, valid, held_out) = match self.open(&self.source, &self.target, &self.pairs)? {
            Some(train) => (
                train,
                self.open(&self.valid_source, &self.valid_target, &self.valid_pairs)?,
                Vec::new(),
            ),
            None => {
                let mut lines = super::demo::numbers(10_206, &mut Rng::new(1));
                let (held_out, valid) = (lines.split_off(10_200), lines.split_off(10_000));
                let text = |lines: Vec<String>| {
                    TextReader::new(Cursor::new(lines.concat()), "the built-in text")
                        .map(Text::Pairs)
                };
                (text(lines)?, Some(text(valid)?), held_out)
            }
        };
        let builders = [
            self.tokens.builder(earlier.as_ref().map(Translator::source_vocabulary), 2)?,
            self.tokens.builder(earlier.as_ref().map(Translator::target_vocabulary), 2)?,
        ];
        let mut job = self.training.open(cluster, "nmt-model")?;
        let is_demo = !held_out.is_empty();
        if is_demo {
            job.warn_of_built_in_text("--source and --target, or --pairs");
        }
        let corpus = train.read(builders)?;
        let (source, target) = (corpus.source().vocabulary(), corpus.target().vocabulary());
        let valid =
            valid.map(|valid| valid.read([source, target].map(CorpusBuilder::new))).transpose()?;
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

        if job.leads() && !summary.interrupted {
            let sources: Vec<_> =
                held_out.iter().filter_map(|line| line.split('\t').next()).collect();
            for (source, best) in
                sources.iter().zip(model.translate(&sources, &TranslateOptions::default())?)
            {
                writeln!(std::io::stdout(), "{source} -> {}", best[0].text)?;
            }
        }
        job.report(&summary, &[])
    }
}

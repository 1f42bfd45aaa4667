//! Flags that several commands have.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap::Args;
use packrnn::text::{CorpusBuilder, TextReader, Unit, Vocabulary, VocabularyConfig};
use packrnn::train::Cluster;
use packrnn::{Device, Precision};
use serde::de::{DeserializeOwned, Error as _, IntoDeserializer, value};

use super::progress::say;

const MAX_THREADS: usize = 1024;
/// With more threads than this on a core, they spend their time waiting for each other.
const MAX_THREADS_PER_CORE: usize = 4;

/// Copies each flag that was given into the field of the same name.
macro_rules! override_fields {
    ($target:expr, $flags:expr, $($field:ident),*) => {
        $(if let Some(value) = $flags.$field {
            $target.$field = value.into();
        })*
    };
}

/// The library's errors give advice in terms of its own API. This puts the program's flags in its place.
pub fn in_terms_of_flags(mut message: String) -> String {
    let flags = [
        ("`Start::Resume`", "--resume"),
        ("`Start::Overwrite`", "--overwrite"),
        ("`Cluster::single`", "--no-mpi"),
        ("`TextReader::replace_bad_bytes`", "--replace-bad-bytes"),
        ("`TextReader::columns(1, 2)`", "--columns 1,2"),
        ("`load`", "--init-from"),
        ("`TextReader::encoding(\"latin1\")`", "--encoding latin1"),
        ("`TextReader::encoding`", "--encoding"),
    ];
    for (item, flag) in flags {
        message = message.replace(item, flag);
    }
    message
}

/// Parses the name that one of the library's enums has in files.
pub fn named<T: DeserializeOwned>(name: &str) -> Result<T, value::Error> {
    let parsed = T::deserialize(name.replace('-', "_").into_deserializer());
    parsed.map_err(|error: value::Error| value::Error::custom(error.to_string().replace('_', "-")))
}

#[derive(Args)]
#[command(next_help_heading = "Machine")]
pub struct Machine {
    /// Threads to use [default: RAYON_NUM_THREADS, or a fair share of the cores]
    #[arg(long, global = true)]
    threads: Option<usize>,
    /// Where the model runs: cpu, cuda or auto (for each rank its own GPU), or cuda:N
    #[arg(long, global = true, default_value = "cpu")]
    device: String,
    /// Of matrix products: f32, bf16, int8 for inference on the CPU, or on a GPU tf32
    #[arg(long, global = true, default_value = "f32", value_parser = named::<Precision>)]
    pub precision: Precision,
    /// Train alone, although srun or mpirun started several processes
    #[arg(long, global = true)]
    pub no_mpi: bool,
}

impl Machine {
    /// Starts the threads, this one among them, and opens the device.
    pub fn start(&self, cluster: &Cluster) -> Result<Device> {
        let usual = threads_from_environment().unwrap_or_else(|| cluster.threads());
        let mut threads = self.threads.unwrap_or(usual.min(MAX_THREADS));
        ensure!(
            (1..=MAX_THREADS).contains(&threads),
            "--threads: expected 1 to {MAX_THREADS}, found {threads}"
        );
        let cores = std::thread::available_parallelism().map_or(threads, usize::from);
        if threads > MAX_THREADS_PER_CORE * cores {
            say(format_args!(
                "Warning: {threads} threads are far more than the {cores} cores, so using {cores}."
            ));
            threads = cores;
        }
        rayon::ThreadPoolBuilder::new().num_threads(threads).use_current_thread().build_global()?;
        let device = cluster.device(&self.device)?.with_precision(self.precision)?;
        if let Some(reason) = device.fallback_reason() {
            let who = match cluster.size() {
                1 => "Using".into(),
                _ => format!("Rank {} is using", cluster.rank()),
            };
            say(format_args!("{who} the CPU in {} ({reason}).", device.precision()));
        } else if device.precision() != self.precision {
            say(format_args!(
                "Using {}, since {device} lacks {}.",
                device.precision(),
                self.precision
            ));
        }
        Ok(device)
    }
}

/// As in rayon itself, a value that is not a positive number counts as none.
fn threads_from_environment() -> Option<usize> {
    std::env::var("RAYON_NUM_THREADS").ok()?.parse().ok().filter(|&threads| threads > 0)
}

#[derive(Args)]
pub struct Input {
    /// The encoding of texts and word vectors that are not UTF-8 or UTF-16, such as latin1 [default: utf-8]
    #[arg(long, value_name = "LABEL")]
    pub encoding: Option<String>,
    /// Read a text's zero bytes and bytes that are not in its encoding as U+FFFD, and count them
    #[arg(long)]
    replace_bad_bytes: bool,
}

impl Input {
    /// Opens a file, or standard input for `-`.
    pub fn open(&self, path: impl AsRef<Path>) -> Result<TextReader<'static>> {
        let path = path.as_ref();
        let text = if path == Path::new("-") {
            TextReader::new(std::io::stdin(), "standard input")
        } else {
            TextReader::open(path)
        }?;
        let text = if self.replace_bad_bytes { text.replace_bad_bytes() } else { text };
        Ok(self.encoding.iter().try_fold(text, |text, label| text.encoding(label))?)
    }
}

#[derive(Args)]
pub struct Columns {
    /// The tab-separated fields that are the source and the target, from 1. Others are ignored [default: the only two]
    #[arg(long, value_name = "SOURCE,TARGET", value_parser = two_numbers)]
    columns: Option<(usize, usize)>,
}

impl Columns {
    pub fn choose<'a>(&self, pairs: TextReader<'a>) -> Result<TextReader<'a>> {
        match self.columns {
            Some((source, target)) => Ok(pairs.columns(source, target)?),
            None => Ok(pairs),
        }
    }
}

fn two_numbers(text: &str) -> Result<(usize, usize)> {
    let (first, second) = text.split_once(',').context("expected two numbers, as in 1,2")?;
    Ok((first.parse()?, second.parse()?))
}

#[derive(Args)]
#[command(next_help_heading = "Vocabulary")]
pub struct Tokens {
    /// What a token is: words, characters, or subwords (learnt, for raw text) [default: words]
    #[arg(long, value_parser = named::<Unit>, conflicts_with = "init_from")]
    unit: Option<Unit>,
    /// The most tokens in a vocabulary [default: all, or 8000 subwords]
    #[arg(long, value_name = "N", conflicts_with = "init_from")]
    vocabulary_size: Option<usize>,
    /// How often a token must occur to be kept [default: 1 for lm, 2 for nmt]
    #[arg(long, value_name = "N", conflicts_with = "init_from")]
    min_count: Option<usize>,
    /// Take the subwords of a Hugging Face tokenizer.json
    #[arg(long, value_name = "FILE", conflicts_with_all = ["init_from", "unit", "vocabulary_size", "min_count"])]
    tokenizer: Option<std::path::PathBuf>,
}

impl Tokens {
    /// A builder for the training text, with the vocabulary of an earlier model if there is one.
    /// `config` has the command's own defaults.
    pub fn builder(
        &self,
        earlier: Option<&Vocabulary>,
        mut config: VocabularyConfig,
    ) -> Result<CorpusBuilder> {
        if let Some(earlier) = earlier {
            return Ok(CorpusBuilder::new(earlier));
        }
        if let Some(path) = &self.tokenizer {
            let given = Vocabulary::from_tokenizer(path)?;
            let given = if config.keep_whitespace { given.keeping_whitespace()? } else { given };
            return Ok(CorpusBuilder::new(&given));
        }
        override_fields!(config, self, unit, min_count);
        config.max_size = self.vocabulary_size;
        ensure!(
            !config.keep_whitespace || config.unit != Unit::Words,
            "--keep-whitespace needs --unit characters, --unit subwords or --tokenizer"
        );
        Ok(CorpusBuilder::learning(config))
    }
}

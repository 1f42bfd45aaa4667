//! The `packrnn` program: flags, progress and pictures around the library's two models.
//!
//! The Python package compiles these files too, as a module, so they name each other through `super`.

#[macro_use]
mod flags;

mod average;
mod config;
mod defaults;
mod demo;
mod job;
mod lm;
mod lm_train;
mod nmt;
mod nmt_eval;
mod nmt_train;
mod pairs;
mod plots;
mod progress;
mod signals;
mod training;

use std::ffi::OsString;
use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use packrnn::train::Cluster;
use packrnn::{Device, Precision};

use flags::Machine;

/// Trains and runs recurrent language models and translators.
#[derive(Parser)]
#[command(name = "packrnn", version)]
struct Program {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    machine: Machine,
}

#[derive(Subcommand)]
enum Command {
    /// A language model
    #[command(subcommand)]
    Lm(Lm),
    /// A translator
    #[command(subcommand)]
    Nmt(Nmt),
    /// List the GPUs, and the libraries that were found or are missing
    Devices,
}

#[derive(Subcommand)]
enum Lm {
    /// Train on a text, or with no files on a built-in one
    Train(Box<lm_train::Flags>),
    /// Give a text's perplexity
    Eval(lm::Eval),
    /// Write text
    Generate(lm::Generate),
    /// Average a run's checkpoints, or several models, into a new model
    Average(average::Flags),
}

#[derive(Subcommand)]
enum Nmt {
    /// Train on parallel text, or with no files a smaller model on spelled-out numbers
    Train(Box<nmt_train::Flags>),
    /// Give a test set's BLEU and chrF, as sacreBLEU does, and its perplexity
    Eval(nmt_eval::Flags),
    /// Translate a file or standard input, line by line
    Translate(nmt::Translate),
    /// Give the log-probability of each pair of sentences, as JSON
    Score(nmt::Score),
    /// Average a run's checkpoints, or several models, into a new model
    Average(average::Flags),
}

/// Returns the exit code.
fn run(arguments: Vec<OsString>) -> Result<u8> {
    let mut program = defaults::show(Program::command())?;
    let arguments = config::complete(program.clone(), arguments)?;
    let matches = program.try_get_matches_from_mut(arguments).unwrap_or_else(|error| error.exit());
    let Program { command, machine } = Program::from_arg_matches(&matches)?;
    let to_store = config::to_store(&program, &matches)?;
    packrnn::instruction_set()?;
    let trains = matches!(command, Command::Lm(Lm::Train(_)) | Command::Nmt(Nmt::Train(_)));
    if trains && machine.precision == Precision::Int8 {
        bail!(
            "--precision int8 is only for inference; train in f32 or bf16, and run the model in int8"
        );
    }
    let cluster = if trains && !machine.no_mpi { Cluster::join()? } else { Cluster::single() };
    let device = || machine.start(&cluster);
    let done = |()| 0;
    let outcome = match command {
        Command::Lm(Lm::Train(flags)) => flags.run(&cluster, &device()?, to_store),
        Command::Lm(Lm::Eval(flags)) => flags.run(&device()?).map(done),
        Command::Lm(Lm::Generate(flags)) => flags.run(&device()?).map(done),
        Command::Lm(Lm::Average(flags)) => flags.run_lm().map(done),
        Command::Nmt(Nmt::Train(flags)) => flags.run(&cluster, &device()?, to_store),
        Command::Nmt(Nmt::Eval(flags)) => flags.run(&device()?).map(done),
        Command::Nmt(Nmt::Translate(flags)) => flags.run(&device()?).map(done),
        Command::Nmt(Nmt::Score(flags)) => flags.run(&device()?).map(done),
        Command::Nmt(Nmt::Average(flags)) => flags.run_nmt().map(done),
        Command::Devices => {
            writeln!(std::io::stdout(), "{}", Device::survey()).map(done).map_err(Into::into)
        }
    };
    let code = match outcome {
        Ok(code) => code,
        // The work is done as far as anyone reads it, as with `| head`.
        Err(error) if is_broken_pipe(&error) => 0,
        Err(error) if trains && is_out_of_memory(&error) => bail!(
            "{error:#}; try a smaller --hidden-size, --embedding-size, --vocabulary-size or \
             --batch-size"
        ),
        Err(error) => return Err(error),
    };
    cluster.finish();
    Ok(code)
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<std::io::Error>().is_some_and(|io| io.kind() == ErrorKind::BrokenPipe)
}

fn is_out_of_memory(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(packrnn::Error::Memory { .. }))
}

/// The whole program. The first argument is its name, and the result is its exit code.
pub fn run_with(arguments: Vec<OsString>) -> u8 {
    run(arguments).unwrap_or_else(|error| {
        progress::say(format_args!("error: {}", flags::in_terms_of_flags(format!("{error:#}"))));
        1
    })
}

fn main() -> ExitCode {
    run_with(std::env::args_os().collect()).into()
}

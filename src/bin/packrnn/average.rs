//! `packrnn lm average` and `packrnn nmt average`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;
use packrnn::models::{LanguageModel, Run, Translator};

use super::progress::say;

#[derive(Args)]
pub struct Flags {
    /// One run's folder, for the checkpoints that it kept, or the folders of several models
    #[arg(long = "model", value_name = "DIR", required = true, num_args = 1..)]
    models: Vec<PathBuf>,
    /// Take only this many of the run's latest checkpoints [default: all]
    #[arg(long, value_name = "N")]
    last: Option<usize>,
    /// The folder for the new model
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
}

impl Flags {
    pub fn run_lm(&self) -> Result<()> {
        self.run(|folders| LanguageModel::average(folders)?.save(&self.out))
    }

    pub fn run_nmt(&self) -> Result<()> {
        self.run(|folders| Translator::average(folders)?.save(&self.out))
    }

    fn run(&self, save_mean: impl Fn(&[PathBuf]) -> packrnn::Result<()>) -> Result<()> {
        let folders = self.folders()?;
        save_mean(&folders)?;
        let names: Vec<_> = folders.iter().map(|folder| folder.display().to_string()).collect();
        say(format_args!("Saved {} as the mean of {}.", self.out.display(), names.join(", ")));
        Ok(())
    }

    fn folders(&self) -> Result<Vec<PathBuf>> {
        let [run] = self.models.as_slice() else {
            ensure!(self.last.is_none(), "--last is for one run's folder, and there are several");
            return Ok(self.models.clone());
        };
        let name = run.display();
        let mut kept =
            Run::checkpoints(run).with_context(|| format!("{name} is not a run's folder"))?;
        ensure!(!kept.is_empty(), "{name} has no checkpoints to average; train with --keep N");
        let (wanted, count) = (self.last.unwrap_or(kept.len()), kept.len());
        ensure!(
            (1..=count).contains(&wanted),
            "--last: expected 1 to {count}, the checkpoints that {name} has, found {wanted}"
        );
        Ok(kept.split_off(count - wanted))
    }
}

//! The flags of a `train` command that are not typed: those of `--config`, and a resumed run's own.
//!
//! Both are TOML, with a key for each flag. A typed flag overrides the config file's, and that one the
//! stored one. What is left is added to the command line, so that one parser checks it all.

use std::collections::BTreeMap;
use std::error::Error as _;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Command};
use packrnn::models::Run;
use toml::{Table, Value};

use super::progress::say;

/// These belong to one start of the program, and not to the run.
const NOT_STORED: [&str; 7] = ["out", "resume", "overwrite", "config", "json", "threads", "no-mpi"];
/// A command that names its data is complete, and takes nothing from the folder.
const DATA: [&str; 3] = ["train", "source", "pairs"];
/// Either of these says anew how long to train.
const LENGTH: [&str; 2] = ["epochs", "steps"];

/// Flags by their long names. A switch has the value `true` or `false`.
type Flags = BTreeMap<String, OsString>;

/// `arguments`, followed by the flags that their config file and their run's folder add.
pub fn complete(program: Command, mut arguments: Vec<OsString>) -> Result<Vec<OsString>> {
    // A typed flag may need one from a file, so mistakes are left for the second parse.
    let mut program = program.ignore_errors(true);
    let matches = program.try_get_matches_from_mut(&arguments);
    let Some((train, matches)) = matches.as_ref().ok().and_then(|all| train_command(&program, all))
    else {
        return Ok(arguments);
    };
    let typed = given(train, matches);
    let mut all = typed.clone();
    if let Some(path) = typed.get("config").map(Path::new) {
        let read = || parse(train, &std::fs::read_to_string(path)?);
        fill_in(train, &mut all, read().with_context(|| path.display().to_string())?);
    }
    let resumes = all.get("resume").is_some_and(|value| value == "true");
    if let Some(folder) = all.get("out").filter(|_| resumes && !has_any(&all, &DATA)) {
        let mut stored = stored_in(train, Path::new(folder))?;
        if has_any(&all, &LENGTH) {
            stored.retain(|name, _| !LENGTH.contains(&name.as_str()));
        }
        fill_in(train, &mut all, stored);
    }
    for (name, value) in all.iter().filter(|(name, _)| !typed.contains_key(*name)) {
        if find(train, name).is_some_and(takes_value) {
            arguments.push(with_value(name, value));
        } else if value == "true" {
            arguments.push(format!("--{name}").into());
        }
    }
    Ok(arguments)
}

/// The TOML from which a run of this command resumes, in any working directory.
pub fn to_store(program: &Command, matches: &ArgMatches) -> Result<String> {
    let Some((train, matches)) = train_command(program, matches) else { return Ok(String::new()) };
    let mut table = Table::new();
    for (name, value) in given(train, matches) {
        if NOT_STORED.contains(&name.as_str()) {
            continue;
        }
        let is_path =
            matches!(matches.try_get_one::<PathBuf>(&name.replace('-', "_")), Ok(Some(_)));
        let text = value.to_string_lossy();
        let value = if is_path && value != "-" {
            std::path::absolute(&value)?.to_string_lossy().as_ref().into()
        } else {
            text.parse().unwrap_or_else(|_| Value::from(text.as_ref()))
        };
        table.insert(name, value);
    }
    Ok(table.to_string())
}

/// The definition and the matches of `lm train` or `nmt train`, if that is the command.
fn train_command<'a>(
    program: &'a Command,
    matches: &'a ArgMatches,
) -> Option<(&'a Command, &'a ArgMatches)> {
    let (model, matches) = matches.subcommand()?;
    let train = program.find_subcommand(model)?.find_subcommand("train")?;
    Some((train, matches.subcommand_matches("train")?))
}

/// The flags that are on the command line.
fn given(train: &Command, matches: &ArgMatches) -> Flags {
    let mut flags = Flags::new();
    for id in matches.ids().map(clap::Id::as_str) {
        let name = train.get_arguments().find(|arg| arg.get_id() == id).and_then(Arg::get_long);
        let is_typed = matches.value_source(id) == Some(ValueSource::CommandLine);
        let value = matches.get_raw(id).and_then(|mut values| values.next());
        if let (Some(name), Some(value), true) = (name, value, is_typed) {
            flags.insert(name.into(), value.into());
        }
    }
    flags
}

fn stored_in(train: &Command, folder: &Path) -> Result<Flags> {
    let Some(toml) = Run::stored_flags(folder)? else {
        say(format_args!("{} has no stored flags: give its full command.", folder.display()));
        return Ok(Flags::new());
    };
    parse(train, &toml).with_context(|| folder.join("flags.toml").display().to_string())
}

/// Adds those of `weaker` that are not set yet, and that go with the ones that are.
fn fill_in(train: &Command, flags: &mut Flags, mut weaker: Flags) {
    let excludes = |name: &str, other: &str| {
        let conflicts = find(train, name).map(|arg| train.get_arg_conflicts_with(arg));
        conflicts.into_iter().flatten().any(|arg| arg.get_long() == Some(other))
    };
    let clash = |a: &str, b: &str| a == b || excludes(a, b) || excludes(b, a);
    weaker.retain(|name, _| !flags.keys().any(|set| clash(name, set)));
    flags.append(&mut weaker);
}

fn parse(train: &Command, toml: &str) -> Result<Flags> {
    let mut flags = Flags::new();
    for (key, value) in toml.parse::<Table>()? {
        ensure!(!value.is_table(), "[{key}]: expected flags with no sections, found a section");
        let arg = find(train, &key.replace('_', "-"));
        let arg = arg.with_context(|| format!("{key} is not a flag of this command"))?;
        let name = arg.get_long().unwrap_or_default();
        ensure!(!["config", "help"].contains(&name), "{key} is only for the command line");
        let value = as_typed(&value);
        check(arg, &value).with_context(|| format!("{key} cannot be {value:?}"))?;
        ensure!(flags.insert(name.into(), value.into()).is_none(), "{name} is set twice");
    }
    Ok(flags)
}

/// A value as one would type it after its flag.
fn as_typed(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Integer(number) => number.to_string(),
        Value::Array(items) => items.iter().map(as_typed).collect::<Vec<_>>().join(","),
        other => other.to_string(),
    }
}

/// Parses one value by itself, so that the error can name the file that it is from.
fn check(arg: &Arg, value: &str) -> Result<()> {
    let alone = Arg::new("flag").long("flag").value_parser(arg.get_value_parser().clone());
    let command = Command::new("").no_binary_name(true).arg(alone);
    match command.try_get_matches_from([with_value("flag", value.as_ref())]) {
        Ok(_) => Ok(()),
        Err(_) if value.is_empty() => bail!("expected a value"),
        // Only the parser of a truth value gives no reason of its own.
        Err(error) => match error.source() {
            Some(reason) => Err(anyhow!("{reason}")),
            None => bail!("expected true or false"),
        },
    }
}

fn find<'a>(train: &'a Command, name: &str) -> Option<&'a Arg> {
    let has_name =
        |arg: &&Arg| arg.get_long_and_visible_aliases().is_some_and(|all| all.contains(&name));
    train.get_arguments().find(has_name)
}

fn has_any(flags: &Flags, names: &[&str]) -> bool {
    names.iter().any(|name| flags.contains_key(*name))
}

fn takes_value(arg: &Arg) -> bool {
    arg.get_action().takes_values()
}

fn with_value(name: &str, value: &OsStr) -> OsString {
    let mut flag = OsString::from(format!("--{name}="));
    flag.push(value);
    flag
}

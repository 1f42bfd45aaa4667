//! The defaults that `--help` shows for training. They are read from the library's own settings.

use anyhow::Result;
use clap::{Arg, Command};
use packrnn::models::{LmPreset, NmtConfig, NmtRecipe};
use serde::Serialize;
use serde_json::{Map, Value};

/// A model's settings and its recipe's, by the names of their fields. Those are the flags' names too.
type Settings = Map<String, Value>;

/// Adds each default to the help of `lm train` and `nmt train`.
pub fn show(program: Command) -> Result<Command> {
    let translator = settings((NmtConfig::default(), NmtRecipe::default()))?;
    let of_preset = |preset: LmPreset| settings((preset.config(), preset.recipe()));
    let usual = of_preset(LmPreset::TiedSmall)?;
    let presets = [
        ("zaremba-small", of_preset(LmPreset::ZarembaSmall)?),
        ("awd-lstm", of_preset(LmPreset::AwdLstm)?),
        ("tiny", of_preset(LmPreset::Tiny)?),
    ];
    let program = change_train_flags(program, "lm", |flag| with_default(flag, &usual, &presets));
    Ok(change_train_flags(program, "nmt", |flag| with_default(flag, &translator, &[])))
}

fn change_train_flags(program: Command, model: &str, change: impl Fn(Arg) -> Arg) -> Command {
    program.mut_subcommand(model, |model| {
        model.mut_subcommand("train", |train| train.mut_args(change))
    })
}

/// Gives the usual default, and then each preset that has another.
fn with_default(flag: Arg, usual: &Settings, presets: &[(&str, Settings)]) -> Arg {
    let name = flag.get_id().as_str();
    let help = flag.get_help().map(ToString::to_string).unwrap_or_default();
    let Some(default) = usual.get(name).filter(|_| !help.contains("[default")) else { return flag };
    let mut text = as_typed(default);
    for (preset, settings) in presets.iter().filter(|(_, settings)| settings[name] != *default) {
        text += &format!("; {preset}: {}", as_typed(&settings[name]));
    }
    flag.help(format!("{help} [default: {text}]"))
}

fn settings(parts: (impl Serialize, impl Serialize)) -> Result<Settings> {
    // Going through text keeps an f32 short, where `to_value` would give it the digits of an f64.
    let [mut all, recipe]: [Settings; 2] = serde_json::from_str(&serde_json::to_string(&parts)?)?;
    all.extend(recipe);
    if let Some(Value::Object(optimization)) = all.remove("optimization") {
        all.extend(optimization);
    }
    Ok(all)
}

fn as_typed(value: &Value) -> String {
    match value {
        Value::Null => "none".into(),
        Value::String(name) => name.replace('_', "-"),
        other => other.to_string(),
    }
}

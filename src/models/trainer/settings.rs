//! What must stay the same when a run is resumed, and among its ranks.

use serde::Serialize;
use serde_json::Value;

use super::Task;
use crate::error::ensure;
use crate::files::to_json_value;
use crate::models::stored::Stored;
use crate::{Module, Precision, Result};

/// The settings that say when to validate, slow down or stop and what to keep, the precision, which another device may lack,
/// and the rate, which has a check of its own.
const MAY_CHANGE: [&str; 9] = [
    "epochs",
    "steps",
    "patience",
    "decay_patience",
    "valid_every",
    "keep",
    "fine_tune",
    "precision",
    "rate",
];

pub(super) fn describe<T: Task>(model: &T::Model, task: &T) -> Result<Value> {
    #[derive(Serialize)]
    struct Settings<M, T> {
        model: M,
        task: T,
        frozen: Vec<String>,
        precision: Option<Precision>,
    }
    let params = model.params();
    let frozen = params.iter().filter(|(_, param)| param.is_frozen());
    to_json_value(&Settings {
        model: model.parts().0,
        task: task.settings(),
        frozen: frozen.map(|(name, _)| name.clone()).collect(),
        precision: params.first().map(|(_, param)| param.device().precision()),
    })
}

/// Refuses what may not change, and returns notes on the changes that deserve one.
pub(super) fn compare(saved: &Value, now: &Value) -> Result<Vec<String>> {
    // Other data comes with other defaults and sizes, which would bury the one change that matters.
    let (text, mut changes) = ("training_text", Vec::new());
    list_changes(text, &saved["task"][text], &now["task"][text], &mut changes);
    let expected = "the saved run's text, so give the same data again";
    ensure(changes.is_empty(), "resume", expected, format_args!("that {}", changes.join("; ")))?;

    list_changes("", saved, now, &mut changes);
    let mut notes = Vec::new();
    let [was, is] = [saved, now].map(|all| &all["task"]["recipe"]["optimization"]["rate"]);
    let change = format!("rate is {}, and was {}", show(is), show(was));
    if as_f32(is) > as_f32(was) {
        changes.push(format!("{change} (it may only be lowered)"));
    } else if as_f32(is) < as_f32(was) {
        notes.push(format!("The {change}. Any decay so far applies to it too."));
    }
    let expected = "the data and settings of the saved run";
    ensure(changes.is_empty(), "resume", expected, changes.join("; "))?;

    let [was, is] = [saved, now].map(|all| &all["precision"]);
    if was != is {
        notes.push(format!("Going on in the precision {is}, after {was}."));
    }
    Ok(notes)
}

/// Names each setting that differs from the saved one, with both values.
fn list_changes(name: &str, saved: &Value, now: &Value, changes: &mut Vec<String>) {
    match (saved, now) {
        (Value::Object(saved), Value::Object(now)) => {
            for (key, value) in now.iter().filter(|(key, _)| !MAY_CHANGE.contains(&key.as_str())) {
                list_changes(key, saved.get(key).unwrap_or(&when_absent(key)), value, changes);
            }
        }
        _ if show(saved) != show(now) => {
            changes.push(format!("{name} is {}, and was {}", show(now), show(saved)));
        }
        _ => {}
    }
}

/// The value that a setting had in runs of the releases that lacked it.
fn when_absent(name: &str) -> Value {
    match name {
        "accumulate" => 1.into(),
        "best_by" => "perplexity".into(),
        "tied" => false.into(),
        _ => Value::Null,
    }
}

fn as_f32(value: &Value) -> Option<f32> {
    value.as_f64().map(|wide| wide as f32)
}

/// Every float among the settings is an f32, which older folders hold with the digits of an f64.
fn show(value: &Value) -> String {
    match as_f32(value) {
        Some(float) if value.is_f64() => float.to_string(),
        _ => value.to_string(),
    }
}

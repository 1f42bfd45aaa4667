//! The mean of several models' weights.

use std::path::Path;

use super::stored::Stored;
use crate::error::ensure;
use crate::files::to_json_value;
use crate::{Error, Result};

/// Reads the folders one at a time, and sums in f64. The result has the first one's dropout.
pub(super) fn average<M: Stored>(folders: &[impl AsRef<Path>]) -> Result<M> {
    let Some((first, others)) = folders.split_first() else {
        return Err(Error::invalid("average", "at least one model", "none"));
    };
    let mut mean = M::read_folder(first.as_ref())?;
    let mut sums: Vec<Vec<f64>> = Vec::new();
    for (_, param) in mean.params_mut() {
        sums.push(param.value().values()?.iter().copied().map(f64::from).collect());
    }
    for folder in others {
        let mut model = M::read_folder(folder.as_ref())?;
        let (name, first) = (folder.as_ref().display(), first.as_ref().display());
        let (own, wanted) = (model.parts(), mean.parts());
        ensure(own.1 == wanted.1, &name, format_args!("the tokens of {first}"), "others")?;
        let (own, wanted) = (to_json_value(own.0)?, to_json_value(wanted.0)?);
        for (key, value) in wanted.as_object().into_iter().flatten() {
            let is_for_training = key.ends_with("dropout") || key == "init_range";
            let expected = format!("the {key} of {first}, {value}");
            ensure(is_for_training || own[key] == *value, &name, expected, &own[key])?;
        }
        for (sums, (_, param)) in sums.iter_mut().zip(model.params_mut()) {
            for (sum, &value) in sums.iter_mut().zip(param.value().values()?) {
                *sum += f64::from(value);
            }
        }
    }
    for (sums, (_, param)) in sums.iter().zip(mean.params_mut()) {
        for (value, sum) in param.values_mut()?.iter_mut().zip(sums) {
            *value = (sum / folders.len() as f64) as f32;
        }
    }
    Ok(mean)
}

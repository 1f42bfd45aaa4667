//! Model folders.

use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::text::Vocabulary;
use crate::train::folder::{self, Content, Folder};
use crate::train::schema::{CONFIG, MODEL, ModelConfig, parse_tensors, parse_versioned, versioned};
use crate::{Error, Module, Result, Weights};

/// A model that has a folder.
pub(super) trait Stored: Module + Sized {
    const KIND: &str;
    /// The files of its vocabularies.
    const VOCABULARIES: &[&str];
    type Config: Serialize + DeserializeOwned;

    fn parts(&self) -> (&Self::Config, Vec<&Vocabulary>);

    /// Must not allocate by the sizes in `config` before it has checked them against `weights`.
    fn assemble(
        config: Self::Config,
        vocabularies: &[Vocabulary],
        weights: &Weights,
    ) -> Result<Self>;

    /// The files of a folder for this model with other weights.
    fn files(&self, weights: Weights) -> Result<Vec<(&'static str, Content)>> {
        let (model, vocabularies) = self.parts();
        let mut files = vec![
            (CONFIG, versioned(Self::KIND, &ModelConfig { model })?),
            (MODEL, Content::Weights(weights)),
        ];
        for (name, vocabulary) in Self::VOCABULARIES.iter().zip(vocabularies) {
            files.push((name, Content::Text(vocabulary.to_json()?)));
        }
        Ok(files)
    }

    fn write_folder(&self, path: &Path) -> Result<()> {
        let folder = Folder::lock(path)?;
        crate::error::ensure(
            !folder::has(path, MODEL),
            path.display(),
            "a folder without a model",
            "one",
        )?;
        folder.commit(&self.files(self.weights())?)
    }

    fn read_folder(path: &Path) -> Result<Self> {
        let (name, bytes) = (path.join(CONFIG), folder::read(path, CONFIG)?);
        let ModelConfig { model: config } = parse_versioned(Self::KIND, &name, &bytes)?;
        let vocabulary =
            |name: &&str| Vocabulary::parse(&path.join(name), &folder::read(path, name)?);
        let vocabularies = Self::VOCABULARIES.iter().map(vocabulary).collect::<Result<Vec<_>>>()?;
        let weights = read_weights(path)?;
        Self::assemble(config, &vocabularies, &weights).map_err(|error| Error::format(path, error))
    }
}

/// The weights of a folder's model, unless they are damaged or not finite.
pub(super) fn read_weights(folder: &Path) -> Result<Weights> {
    let path = folder.join(MODEL);
    let weights = parse_tensors(&path, &folder::read(folder, MODEL)?)?;
    for (name, tensor) in weights.iter() {
        // A bias of minus infinity is the usual way to ban a token.
        let is_ban = |x: f32| tensor.shape().len() == 1 && x == f32::NEG_INFINITY;
        if tensor.values()?.iter().any(|&x| x.is_infinite() && !is_ban(x)) {
            return Err(Error::format(&path, format!("{name} holds infinity")));
        }
    }
    Ok(weights)
}

/// Checks that the matrix `name` has the shape that a configuration implies.
pub(super) fn check_matrix(weights: &Weights, name: &str, shape: [usize; 2]) -> Result<()> {
    crate::error::check_shape(name, &weights.matrix_shape(name)?, &shape)
}

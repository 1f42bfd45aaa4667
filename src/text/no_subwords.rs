//! In place of subwords, in a build without them.

use std::path::Path;

use serde_json::Value;

use crate::{Error, Result};

#[derive(Debug)]
pub enum Subwords {}

fn missing() -> Error {
    Error::invalid("subwords", "a build with the feature `tokenizers`", "one without")
}

impl Subwords {
    pub fn parse(_: &Path, _: Value) -> Result<Self> {
        Err(missing())
    }

    pub fn learn(
        _: impl Iterator<Item = String> + Send,
        _: usize,
        _: usize,
        _: bool,
    ) -> Result<Self> {
        Err(missing())
    }

    pub fn without_added_space(&self) -> Result<Self> {
        match *self {}
    }

    pub fn tokens(&self) -> Result<Vec<String>> {
        match *self {}
    }

    pub fn encode(&self, _: &str) -> Result<Vec<Option<u32>>> {
        match *self {}
    }

    pub fn split(&self, _: &str) -> Result<Vec<String>> {
        match *self {}
    }

    pub fn join(&self, _: &[&str], _: &str) -> Result<String> {
        match *self {}
    }

    pub fn to_json(&self) -> Result<Value> {
        match *self {}
    }
}

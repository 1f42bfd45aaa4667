//! Subwords, through Hugging Face's `tokenizers`.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use serde_json::Value;
use tokenizers::models::TrainerWrapper;
use tokenizers::models::bpe::{BPE, BpeTrainerBuilder};
use tokenizers::pre_tokenizers::byte_level::ByteLevel;
use tokenizers::pre_tokenizers::metaspace::Metaspace;
use tokenizers::pre_tokenizers::punctuation::Punctuation;
use tokenizers::pre_tokenizers::sequence::Sequence;
use tokenizers::{AddedToken, Decoder, Tokenizer};

use super::limits::MAX_VOCABULARY;
use crate::error::ensure;
use crate::{Error, Result};

/// What a learnt vocabulary makes of a character that it has never seen.
const UNKNOWN: &str = "[UNK]";

#[derive(Debug)]
pub struct Subwords {
    tokenizer: Tokenizer,
    unknown: Option<u32>,
}

/// Runs the tokenizer, which panics on some files that contradict themselves.
fn guarded<T>(call: impl FnOnce() -> tokenizers::Result<T>) -> Result<T> {
    let result = catch_unwind(AssertUnwindSafe(call))
        .unwrap_or_else(|_| Err("parts that contradict each other".into()));
    result.map_err(|error| Error::invalid("tokenizer", "one that works", error))
}

impl Subwords {
    fn new(tokenizer: Tokenizer) -> tokenizers::Result<Self> {
        // Each kind of model keeps its unknown token in a field of its own, and most of those are private.
        let model = serde_json::to_value(tokenizer.get_model())?;
        let by_name = model["unk_token"].as_str().and_then(|token| tokenizer.token_to_id(token));
        let unknown = by_name.or(model["unk_id"].as_u64().map(|id| id as u32));
        Ok(Self { tokenizer, unknown })
    }

    pub fn parse(path: &Path, mut json: Value) -> Result<Self> {
        if let Some(dropout) = json.pointer_mut("/model/dropout") {
            *dropout = Value::Null;
        }
        let parse = || {
            // `from_bytes` is generic, so it would compile the whole parser again in this crate.
            let mut tokenizer: Tokenizer = json.to_string().parse()?;
            tokenizer.with_padding(None).with_truncation(None)?;
            Self::new(tokenizer)
        };
        guarded(parse).map_err(|error| Error::format(path, error))
    }

    /// Byte-pair encoding that marks spaces and keeps punctuation apart, so decoding restores the text.
    /// It starts from the text's characters, or from all bytes, which restore any white space too.
    pub fn learn(
        lines: impl Iterator<Item = String> + Send,
        size: usize,
        min_count: usize,
        from_bytes: bool,
    ) -> Result<Self> {
        guarded(|| {
            let mut tokenizer = Tokenizer::new(BPE::builder().unk_token(UNKNOWN.into()).build()?);
            let mut trainer = BpeTrainerBuilder::new()
                .vocab_size(size)
                .min_frequency(min_count as u64)
                .show_progress(false);
            if from_bytes {
                let bytes = ByteLevel::default().add_prefix_space(false);
                tokenizer.with_pre_tokenizer(Some(bytes)).with_decoder(Some(bytes));
                trainer = trainer.initial_alphabet(ByteLevel::alphabet().into_iter().collect());
            } else {
                tokenizer.with_pre_tokenizer(Some(Sequence::new(vec![
                    Metaspace::default().into(),
                    Punctuation::default().into(),
                ])));
                tokenizer.with_decoder(Some(Metaspace::default()));
            }
            let trainer = trainer.special_tokens(vec![AddedToken::from(UNKNOWN, true)]).build();
            tokenizer.train(&mut TrainerWrapper::from(trainer), lines)?;
            Self::new(tokenizer)
        })
    }

    /// The same without the space that a byte-level tokenizer may put before each text.
    pub fn without_added_space(&self) -> Result<Self> {
        let mut json = self.to_json()?;
        if let Some(adds_space) = json.pointer_mut("/pre_tokenizer/add_prefix_space") {
            *adds_space = false.into();
        }
        Self::parse("the tokenizer".as_ref(), json)
    }

    /// Every token by id. An id that is not in use has an empty one.
    pub fn tokens(&self) -> Result<Vec<String>> {
        let ids = self.tokenizer.get_vocab(true);
        let size = ids.values().max().map_or(0, |&id| id as usize + 1);
        let most = (2 * ids.len() + 1024).min(MAX_VOCABULARY);
        ensure(
            size <= most,
            "tokenizer",
            format_args!("ids below {most}"),
            size.saturating_sub(1),
        )?;
        Ok((0..size as u32).map(|id| self.tokenizer.id_to_token(id).unwrap_or_default()).collect())
    }

    /// `None` stands for the unknown token.
    pub fn encode(&self, text: &str) -> Result<Vec<Option<u32>>> {
        let encoding = guarded(|| self.tokenizer.encode_fast(text, false))?;
        Ok(encoding.get_ids().iter().map(|&id| (Some(id) != self.unknown).then_some(id)).collect())
    }

    /// The tokens of `text`. In place of the unknown token comes the text that it stands for.
    pub fn split(&self, text: &str) -> Result<Vec<String>> {
        let encoding = guarded(|| self.tokenizer.encode(text, false))?;
        let token = |(&id, &(start, end)): (&u32, &(usize, usize))| match text.get(start..end) {
            Some(original) if Some(id) == self.unknown => original.to_owned(),
            _ => self.tokenizer.id_to_token(id).unwrap_or_default(),
        };
        Ok(encoding.get_ids().iter().zip(encoding.get_offsets()).map(token).collect())
    }

    /// The text of `tokens`. The tokenizer's unknown token is spelt `unknown`, and its other special
    /// tokens, such as padding, are left out.
    pub fn join(&self, tokens: &[&str], unknown: &str) -> Result<String> {
        let own_unknown = self.unknown.and_then(|id| self.tokenizer.id_to_token(id));
        let added = self.tokenizer.get_added_vocabulary();
        let mut kept = Vec::new();
        for &token in tokens {
            if token == unknown || Some(token) == own_unknown.as_deref() {
                kept.push(unknown.to_owned());
            } else if !token.is_empty() && !added.is_special_token(token) {
                kept.push(token.to_owned());
            }
        }
        match self.tokenizer.get_decoder() {
            Some(decoder) if !kept.is_empty() => guarded(|| decoder.decode(kept)),
            _ => Ok(kept.join(" ")),
        }
    }

    pub fn to_json(&self) -> Result<Value> {
        guarded(|| Ok(serde_json::to_value(&self.tokenizer)?))
    }
}

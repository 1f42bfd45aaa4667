//! Writing text.

use super::{Context, LanguageModel, Sampling};
use crate::error::ensure;
use crate::text::{Spelling, Unit, Vocabulary};
use crate::{Error, PackedSequence, Result, Rng, Tape};

/// The most tokens in one sample.
const MAX_TOKENS: usize = 1 << 24;
const END: u32 = Vocabulary::END;

/// The text to go on from.
struct Prompt {
    /// They start with an `<eos>`.
    ids: Vec<u32>,
    /// Whether the text ended with a space that is left for the next token to bring.
    owes_space: bool,
}

impl Prompt {
    /// A last space says that the last word is complete. As a character it is a token of its own, but
    /// among subwords it belongs to the next one, and the model has hardly ever seen it alone.
    fn new(text: &str, vocabulary: &Vocabulary, goes_on: bool) -> Result<Self> {
        let last_line = text.rsplit('\n').next().unwrap_or_default();
        let ends_with_space = last_line.ends_with(' ') && !vocabulary.clean(last_line).is_empty();
        let owes_space = ends_with_space && goes_on && vocabulary.unit() == Unit::Subwords;
        let mut ids = Vec::new();
        for line in text[..text.len() - usize::from(owes_space)].split('\n') {
            ids.push(END);
            ids.extend(vocabulary.encode(line)?);
        }
        let lost_it = vocabulary.unit() == Unit::Characters && !vocabulary.keeps_whitespace();
        if ends_with_space && lost_it {
            ids.extend(vocabulary.id(" "));
        }
        Ok(Self { ids, owes_space })
    }
}

/// The ids that are spelled with a space between them and `last`, or all if there are none.
fn ids_with_space_after(last: u32, vocabulary: &Vocabulary) -> Result<Vec<usize>> {
    let wanted = vocabulary.decode(&[last])? + " ";
    let mut ids = Vec::new();
    for id in 0..vocabulary.size() {
        // A token that is only a space would be trimmed if nothing came after it.
        if vocabulary.decode(&[last, id as u32, last])?.starts_with(&wanted) {
            ids.push(id);
        }
    }
    Ok(if ids.is_empty() { (0..vocabulary.size()).collect() } else { ids })
}

impl LanguageModel {
    /// `prompt`, as the vocabulary spells it, and then `tokens` more. Each `<eos>` is a line end. After
    /// a prompt that ends with a space, a new word starts.
    ///
    /// # Errors
    /// If a setting of `sampling` is out of range, `tokens` is over 2<sup>24</sup>, or the model
    /// gives NaN.
    pub fn generate(
        &self,
        prompt: &str,
        tokens: usize,
        sampling: Sampling,
        rng: &mut Rng,
    ) -> Result<String> {
        self.vocabulary.decode(&self.sample(prompt, tokens, sampling, rng, |_| Ok::<_, Error>(()))?)
    }

    /// As [`Self::generate`], calling `each` with every part of the text as soon as it is certain.
    pub fn generate_with<E: From<Error>>(
        &self,
        prompt: &str,
        tokens: usize,
        sampling: Sampling,
        rng: &mut Rng,
        mut each: impl FnMut(&str) -> Result<(), E>,
    ) -> Result<(), E> {
        let (mut spelling, mut spelled) = (Spelling::new(&self.vocabulary), 0);
        let ids = self.sample(prompt, tokens, sampling, rng, |so_far| {
            let part = spelling.push(&so_far[spelled..])?;
            spelled = so_far.len();
            each(&part)
        })?;
        each(&(spelling.push(&ids[spelled..])? + &spelling.finish()?))
    }

    /// The ids of the prompt and of the new tokens. `each` gets them all so far after each new one.
    fn sample<E: From<Error>>(
        &self,
        prompt: &str,
        tokens: usize,
        sampling: Sampling,
        rng: &mut Rng,
        mut each: impl FnMut(&[u32]) -> Result<(), E>,
    ) -> Result<Vec<u32>, E> {
        sampling.check()?;
        ensure(tokens <= MAX_TOKENS, "tokens", format_args!("at most {MAX_TOKENS}"), tokens)?;
        let Prompt { mut ids, owes_space } = Prompt::new(prompt, &self.vocabulary, tokens > 0)?;
        let (mut read, mut state) = (0, None);
        for count in 0..tokens {
            let line_start = ids[read..].iter().rposition(|&id| id == END);
            if let Some(start) = line_start.filter(|_| self.config.context == Context::Sentences) {
                (read, state) = (read + start, None);
            }
            let tape = Tape::inference();
            let encoded =
                self.encode(&tape, &PackedSequence::from_slices([&ids[read..]])?, state.as_ref())?;
            let logits = tape.linear(self.output_layer(), encoded.last())?;
            (read, state) = (ids.len(), Some(encoded.state().detach()));
            let logits = logits.value().values()?;
            let is_usable = logits.iter().all(|&logit| logit < f32::INFINITY);
            ensure(is_usable, "the model's logits", "numbers", "NaN or infinity")?;
            let allowed = if owes_space && count == 0 {
                ids_with_space_after(ids[read - 1], &self.vocabulary)?
            } else {
                (0..logits.len()).collect()
            };
            ids.push(sampling.draw(allowed, logits, rng));
            each(&ids[1..])?;
        }
        Ok(ids.split_off(1))
    }
}

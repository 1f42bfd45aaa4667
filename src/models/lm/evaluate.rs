//! The probability of a text, or of its next token.

use ndarray::Array1;

use super::model::Examples;
use super::{Context, LanguageModel};
use crate::models::Likelihood;
use crate::packed::Ragged;
use crate::text::{TextReader, Vocabulary};
use crate::{Error, Loss, PackedSequence, Result, State, Tape, Tensor, Var};

/// Tokens that are scored at a time.
const BLOCK: usize = 2048;
const END: u32 = Vocabulary::END;

/// One token of a text, as [`LanguageModel::evaluate_with`] meets it.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct ScoredToken {
    /// Its id in the model's vocabulary.
    pub id: u32,
    /// The natural logarithm of its probability, given what came before.
    pub log_probability: f32,
}

impl LanguageModel {
    /// The cross-entropy with dropout off. A stream's `state` moves on.
    pub(super) fn losses(
        &self,
        inputs: &PackedSequence<Array1<u32>>,
        targets: &PackedSequence<Array1<u32>>,
        state: &mut Option<State<Var>>,
        total: Loss,
    ) -> Result<Tensor> {
        let tape = Tape::inference();
        let encoded = self.encode(&tape, inputs, state.as_ref())?;
        *state = (self.config.context == Context::Stream).then(|| encoded.state().detach());
        Ok(tape
            .linear_cross_entropy(self.output_layer(), encoded.output(), targets, total)?
            .value()
            .clone())
    }

    /// How well the model predicts a text, read as one stream or line by line as it was trained.
    ///
    /// # Errors
    /// If the text cannot be read, or has no lines.
    pub fn evaluate(&self, text: TextReader) -> Result<Likelihood> {
        self.evaluate_with(text, |_| Ok::<_, Error>(()))
    }

    /// As [`Self::evaluate`], calling `each` with every token in turn. An `<eos>` ends each line.
    /// The lines that have come through a pipe are scored before it waits for more.
    pub fn evaluate_with<E: From<Error>>(
        &self,
        mut text: TextReader,
        mut each: impl FnMut(ScoredToken) -> Result<(), E>,
    ) -> Result<Likelihood, E> {
        let stream = self.config.context == Context::Stream;
        let mut ids = vec![END];
        let mut state = None;
        let mut total = Likelihood::default();
        loop {
            let piece = if stream {
                let (unit, piece) =
                    (self.vocabulary.unit(), text.piece(self.vocabulary.keeps_whitespace())?);
                piece.map(|piece| (unit.text_of(&piece).to_owned(), piece.ends_line))
            } else {
                text.raw_line()?.map(|line| (self.vocabulary.clean(&line), true))
            };
            if let Some((text, ends_line)) = &piece {
                self.vocabulary.encode_into(text, &mut ids)?;
                ids.extend(ends_line.then_some(END));
            }
            let may_wait = ids.ends_with(&[END]) && !text.has_line_ready();
            if ids.len() > BLOCK || piece.is_none() || may_wait {
                for (&id, loss) in ids[1..].iter().zip(self.token_losses(&ids, &mut state)?) {
                    total.add(1, loss.into());
                    each(ScoredToken { id, log_probability: -loss })?;
                }
                ids.drain(..ids.len() - 1);
            }
            match piece {
                None if total.tokens == 0 => {
                    return Err(Error::format(text.name(), "is empty").into());
                }
                None => return Ok(total),
                Some(_) => {}
            }
        }
    }

    /// Reads one more token of each of a batch of texts. Returns the `[texts, vocabulary]`
    /// log-probabilities of the token after it, and the state to go on from.
    ///
    /// A text starts with `<eos>` and no state. In a beam search, [`State::select`] follows the
    /// hypotheses that survive.
    ///
    /// ```
    /// use packrnn::models::{LanguageModel, LmPreset};
    /// use packrnn::{Rng, text::{Unit, Vocabulary}};
    ///
    /// let words = Vocabulary::new(Unit::Words, ["a", "cat", "dog"])?;
    /// let model = LanguageModel::new(LmPreset::Tiny.config(), &words, &mut Rng::new(1))?;
    /// let (first_word, state) = model.predict_next(&[Vocabulary::END], None)?;
    /// assert_eq!(first_word.shape(), [1, 5]);
    ///
    /// // Two hypotheses grow from the one start.
    /// let both = words.encode("cat dog")?;
    /// let (second_word, _) = model.predict_next(&both, Some(&state.select(&[0, 0])?))?;
    /// assert_eq!(second_word.shape(), [2, 5]);
    /// # Ok::<(), packrnn::Error>(())
    /// ```
    ///
    /// # Errors
    /// If an id is outside the vocabulary, or the state is for another model or count of texts.
    pub fn predict_next(&self, tokens: &[u32], state: Option<&State>) -> Result<(Tensor, State)> {
        let mut state = state.cloned();
        if let Some(state) = state.as_mut().filter(|_| self.config.context == Context::Sentences) {
            let line_starts: Vec<_> = (0..tokens.len()).filter(|&row| tokens[row] == END).collect();
            state.reset(&line_starts)?;
        }
        let state = state.map(State::<Var>::from);
        let (tape, ids) = (Tape::inference(), PackedSequence::from_slices(tokens.chunks(1))?);
        let encoded = self.encode(&tape, &ids, state.as_ref())?;
        let logits = tape.linear(self.output_layer(), encoded.last())?;
        Ok((tape.log_softmax(&logits, 1)?.value().clone(), encoded.state().value()))
    }

    /// The loss of each of `ids` after the first.
    pub(super) fn token_losses(
        &self,
        ids: &[u32],
        state: &mut Option<State<Var>>,
    ) -> Result<Vec<f32>> {
        let inputs = &ids[..ids.len() - 1];
        let targets = &ids[1..];
        let mut all = Vec::new();
        let batches = match self.config.context {
            Context::Stream => inputs
                .chunks(BLOCK)
                .zip(targets.chunks(BLOCK))
                .map(|(inputs, targets)| Examples::new([inputs], [targets]))
                .collect(),
            Context::Sentences => vec![Examples::new(
                inputs.chunk_by(|_, &next| next != END),
                targets.split_inclusive(|&id| id == END),
            )],
        };
        for batch in batches {
            let Examples { inputs, targets } = batch?;
            let losses = Ragged::new(
                self.losses(&inputs, &targets, state, Loss::PerToken)?,
                targets.arrangement().clone(),
            )?;
            all.extend(losses.convert::<crate::Offsets>()?.data().values()?);
        }
        Ok(all)
    }
}

//! The probability of a text, read as a stream.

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
                let unit = self.vocabulary.unit();
                text.piece()?.map(|piece| (unit.text_of(&piece).to_owned(), piece.ends_line))
            } else {
                text.next().transpose()?.map(|line| (line, true))
            };
            if let Some((text, ends_line)) = &piece {
                self.vocabulary.encode_into(text, &mut ids)?;
                ids.extend(ends_line.then_some(END));
            }
            if ids.len() > BLOCK || piece.is_none() {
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

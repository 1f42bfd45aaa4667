//! Translating text.

use ndarray::{Array2, ArrayView1, aview1};

use super::ensemble::{BATCH_TOKENS, mix};
use super::model::{MAX_SOURCE, Sentences};
use super::{Ensemble, Translator};
use crate::error::ensure;
use crate::models::{Hypothesis, Search};
use crate::packed::Ragged;
use crate::text::{Batching, Vocabulary};
use crate::{Offsets, PackedSequence, Result, Tape, Tensor};

const END: u32 = Vocabulary::END;

/// A hypothesis with its weights of attention.
type Found = (Hypothesis, Array2<f32>);

/// How a [`Translator`] decodes.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct TranslateOptions {
    /// The search. The default has a beam of 5.
    pub search: Search,
    /// The most tokens in a translation. The default is twice the source's and 20, or the search's
    /// [minimum](Search::min_length) if that is more.
    pub max_length: Option<usize>,
    /// Whether each `<unk>` is replaced by the source word that got the most attention.
    pub replace_unknown: bool,
}

impl Default for TranslateOptions {
    fn default() -> Self {
        Self { search: Search::beam(5), max_length: None, replace_unknown: false }
    }
}

/// One translation of one line.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Translation {
    /// The line, detokenised if the vocabulary is of subwords.
    pub text: String,
    /// See [`Hypothesis::log_probability`].
    pub log_probability: f32,
    /// That of each of the translation's tokens, and last that of its `<eos>`.
    pub token_log_probabilities: Vec<f32>,
    /// See [`Hypothesis::score`].
    pub score: f32,
    /// The source's tokens.
    pub source: Vec<String>,
    /// The translation's tokens.
    pub target: Vec<String>,
    /// `[target, source]`: the weights of attention.
    pub attention: Array2<f32>,
    /// For each of the translation's tokens, the index of the source's token that it attends to most.
    pub alignment: Vec<usize>,
    /// Whether the source had more than 1,024 tokens, and only those were read.
    pub truncated: bool,
}

impl Translator {
    /// One or more translations of each line, best first. An empty line gives one empty translation.
    ///
    /// # Errors
    /// If an option is out of range, or the model gives NaN.
    pub fn translate(
        &self,
        lines: &[impl AsRef<str>],
        options: &TranslateOptions,
    ) -> Result<Vec<Vec<Translation>>> {
        Ensemble::of_one(self).translate(lines, options)
    }
}

impl Ensemble<'_> {
    /// As [`Translator::translate`]. The weights of attention are the models' mean.
    pub fn translate(
        &self,
        lines: &[impl AsRef<str>],
        options: &TranslateOptions,
    ) -> Result<Vec<Vec<Translation>>> {
        let beam = options.search.check()?;
        let (least, most) = (options.search.min_length, options.max_length.unwrap_or(usize::MAX));
        ensure(least <= most, "min_length", format_args!("at most max_length, {most}"), least)?;
        let sources = lines
            .iter()
            .map(|line| self.source_vocabulary().encode(line.as_ref()))
            .collect::<Result<Vec<_>>>()?;
        let lengths: Vec<_> = sources.iter().map(|ids| ids.len().min(MAX_SOURCE)).collect();
        let mut all = vec![vec![Translation::default()]; lines.len()];
        for mut batch in
            Batching::tokens(BATCH_TOKENS.div_ceil(beam)).bucketed(usize::MAX).in_order(&lengths)?
        {
            batch.retain(|&line| lengths[line] > 0);
            let pack = PackedSequence::from_slices(
                batch.iter().map(|&line| &sources[line][..lengths[line]]),
            )?;
            for (line, found) in batch
                .into_iter()
                .zip(self.search(&pack, options)?)
                .filter(|(_, found)| !found.is_empty())
            {
                let source = self.source_vocabulary().split(lines[line].as_ref())?;
                all[line] = found
                    .into_iter()
                    .map(|found| self.spell(&source, found, options))
                    .collect::<Result<_>>()?;
            }
        }
        Ok(all)
    }

    /// Each source's hypotheses, best first.
    pub(super) fn search(
        &self,
        sources: &Sentences,
        options: &TranslateOptions,
    ) -> Result<Vec<Vec<Found>>> {
        let tape = Tape::inference();
        let encode = |model: &Translator| model.encode(&tape, sources);
        let mut decodings = self.models.iter().map(encode).collect::<Result<Vec<_>>>()?;
        let usual_most = |len: usize| (2 * len + 20).max(options.search.min_length);
        let lengths = sources.lengths();
        let max_lengths: Vec<_> =
            lengths.iter().map(|&len| options.max_length.unwrap_or(usual_most(len))).collect();
        // For each step, each model's weights of attention.
        let mut weights = Vec::new();
        let found = options.search.run(&max_lengths, END, END, |parents, tokens| {
            let (mut predictions, mut attentions) = (Vec::new(), Vec::new());
            for (model, decoding) in self.models.iter().zip(&mut decodings) {
                *decoding = decoding.select(&tape, parents)?;
                let embedded = tape.embed(&model.target, tokens)?;
                attentions.push(model.step(&tape, decoding, &embedded)?.weights().value());
                let logits = tape.linear(model.output_layer(), &decoding.feed)?;
                predictions.push(tape.log_softmax(&logits, 1)?);
            }
            weights.push(attentions);
            Ok(mix(&tape, &predictions)?.value().clone())
        })?;
        let mut all = Vec::new();
        for (hypotheses, &len) in found.into_iter().zip(lengths) {
            let attend = |one| attention_of(&one, len, &weights).map(|attention| (one, attention));
            all.push(hypotheses.into_iter().map(attend).collect::<Result<_>>()?);
        }
        Ok(all)
    }

    fn spell(
        &self,
        source: &[String],
        (hypothesis, attention): Found,
        options: &TranslateOptions,
    ) -> Result<Translation> {
        let vocabulary = self.target_vocabulary();
        let Hypothesis { tokens, log_probability, token_log_probabilities, score, .. } = hypothesis;
        let focus = |weights: ArrayView1<f32>| {
            (0..weights.len()).max_by(|&a, &b| weights[a].total_cmp(&weights[b])).unwrap_or(0)
        };
        let alignment: Vec<_> = attention.rows().into_iter().map(focus).collect();
        let word = |(&id, &aligned): (&u32, &usize)| match id {
            Vocabulary::UNKNOWN if options.replace_unknown => source[aligned].clone(),
            _ => vocabulary.token(id).unwrap_or_default().to_owned(),
        };
        let target: Vec<_> = tokens.iter().zip(&alignment).map(word).collect();
        Ok(Translation {
            text: vocabulary.join(target.iter().map(String::as_str))?,
            log_probability,
            token_log_probabilities,
            score,
            source: source[..attention.ncols()].to_vec(),
            target,
            truncated: source.len() > attention.ncols(),
            attention,
            alignment,
        })
    }
}

/// `[target, source]`: the models' mean weights, from those of every row in every step of a search.
fn attention_of(
    hypothesis: &Hypothesis,
    source_len: usize,
    steps: &[Vec<Ragged<Tensor, Offsets>>],
) -> Result<Array2<f32>> {
    let mut attention = Array2::zeros((hypothesis.tokens.len(), source_len));
    for ((mut mean, step), &row) in
        attention.rows_mut().into_iter().zip(steps).zip(&hypothesis.rows)
    {
        for weights in step {
            let own =
                &weights.data().values()?[weights.arrangement().bounds()[row]..][..source_len];
            mean.scaled_add((step.len() as f32).recip(), &aview1(own));
        }
    }
    Ok(attention)
}

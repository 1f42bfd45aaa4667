//! Translating and scoring text.

use ndarray::Array2;

use super::Translator;
use super::model::Sentences;
use crate::error::ensure;
use crate::models::{Hypothesis, Likelihood, Search};
use crate::text::{Batching, Vocabulary};
use crate::{Loss, PackedSequence, Result, Tape};

/// The tokens of a source that are read. Attention costs the square of this.
pub(super) const MAX_SOURCE: usize = 1024;
/// Source tokens times the width of the beam, in one batch.
const BATCH_TOKENS: usize = 4096;
const END: u32 = Vocabulary::END;

/// A hypothesis with its weights of attention.
type Found = (Hypothesis, Array2<f32>);

/// How a [`Translator`] decodes.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct TranslateOptions {
    /// The search. The default has a beam of 5.
    pub search: Search,
    /// The most tokens in a translation. The default is twice the source's, and 20.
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
    /// See [`Hypothesis::score`].
    pub score: f32,
    /// The source's tokens.
    pub source: Vec<String>,
    /// The translation's tokens.
    pub target: Vec<String>,
    /// `[target, source]`: the weights of attention.
    pub attention: Array2<f32>,
    /// Whether the source had more than 1,024 tokens, and only those were read.
    pub truncated: bool,
}

impl Translator {
    /// The best translations of each line, best first and never none. An empty line gives one empty translation.
    ///
    /// # Errors
    /// If an option is out of range, or the model gives NaN.
    pub fn translate(
        &self,
        lines: &[impl AsRef<str>],
        options: &TranslateOptions,
    ) -> Result<Vec<Vec<Translation>>> {
        let beam = options.search.check()?;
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
        let (mut decoding, mut weights) = (self.encode(&tape, sources)?, Vec::new());
        let max_lengths: Vec<_> = sources
            .lengths()
            .iter()
            .map(|len| options.max_length.unwrap_or(2 * len + 20))
            .collect();
        let found = options.search.run(&max_lengths, END, END, |parents, tokens| {
            decoding = decoding.select(&tape, parents)?;
            let embedded = tape.embed(&self.target, tokens)?;
            weights.push(self.step(&tape, &mut decoding, &embedded)?.weights().value());
            let logits = tape.linear(&self.output, &decoding.feed)?;
            Ok(tape.log_softmax(&logits, 1)?.value().clone())
        })?;
        let attend = |hypothesis: Hypothesis, len: usize| {
            let mut attention = Array2::zeros((hypothesis.tokens.len(), len));
            for ((mut out, step), &row) in
                attention.rows_mut().into_iter().zip(&weights).zip(&hypothesis.rows)
            {
                out.assign(&ndarray::aview1(
                    &step.data().values()?[step.arrangement().bounds()[row]..][..len],
                ));
            }
            Ok((hypothesis, attention))
        };
        found
            .into_iter()
            .zip(sources.lengths())
            .map(|(own, &len)| own.into_iter().map(|one| attend(one, len)).collect())
            .collect()
    }

    fn spell(
        &self,
        source: &[String],
        (hypothesis, attention): Found,
        options: &TranslateOptions,
    ) -> Result<Translation> {
        let vocabulary = self.target_vocabulary();
        let Hypothesis { tokens, log_probability, score, .. } = hypothesis;
        let word = |(&id, weights): (&u32, ndarray::ArrayView1<f32>)| {
            let focus = (0..weights.len()).max_by(|&a, &b| weights[a].total_cmp(&weights[b]));
            let copied = focus
                .filter(|_| options.replace_unknown && id == Vocabulary::UNKNOWN)
                .map(|at| source[at].as_str());
            copied.or(vocabulary.token(id)).unwrap_or_default().to_owned()
        };
        let target: Vec<_> = tokens.iter().zip(attention.rows()).map(word).collect();
        let text = vocabulary.join(target.iter().map(String::as_str))?;
        let truncated = source.len() > attention.ncols();
        let source = source[..attention.ncols()].to_vec();
        Ok(Translation { text, log_probability, score, source, target, attention, truncated })
    }

    /// The likelihood of each pair's target, with its `<eos>`, given its source.
    ///
    /// # Errors
    /// If a side has more than 1,024 tokens.
    pub fn score(&self, pairs: &[[impl AsRef<str>; 2]]) -> Result<Vec<Likelihood>> {
        let (mut sources, mut targets) = (Vec::new(), Vec::new());
        for [source, target] in pairs {
            sources.push(self.source_vocabulary().encode(source.as_ref())?);
            targets.push(self.target_vocabulary().encode(target.as_ref())?);
        }
        let mut scores = vec![Likelihood::default(); pairs.len()];
        let lengths: Vec<_> = sources
            .iter()
            .zip(&targets)
            .map(|(source, target)| source.len().max(target.len()))
            .collect();
        let longest = lengths.iter().copied().max().unwrap_or(0);
        ensure(
            longest <= MAX_SOURCE,
            "score",
            format_args!("sentences of at most {MAX_SOURCE} tokens"),
            longest,
        )?;
        for batch in Batching::tokens(BATCH_TOKENS).bucketed(usize::MAX).in_order(&lengths)? {
            let own_sources =
                PackedSequence::from_slices(batch.iter().map(|&pair| &sources[pair]))?;
            let own_targets = PackedSequence::from_slices(
                batch.iter().map(|&pair| [&[END], &targets[pair][..], &[END]].concat()),
            )?;
            let losses = self.loss(
                &Tape::inference(),
                &own_sources,
                &own_targets,
                Loss::PerSequence.into(),
            )?;
            for (&pair, &loss) in batch.iter().zip(losses.value().values()?) {
                scores[pair].add(targets[pair].len() + 1, loss.into());
            }
        }
        Ok(scores)
    }
}

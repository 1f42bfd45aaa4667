//! Greedy and beam search over any step function.

use crate::error::{check_non_negative, check_range, ensure};
use crate::primitives::TopK;
use crate::{Error, Result, Tensor, ops};

/// The most tokens in a sentence or a window that is trained on or generated.
pub const MAX_LENGTH: usize = 1 << 16;
const MAX_BEAM: usize = 4096;

/// A finished sequence.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Hypothesis {
    /// The tokens, without the start and the end.
    pub tokens: Vec<u32>,
    /// That of the tokens and the end.
    pub log_probability: f32,
    /// That of each token, and last that of the end.
    pub token_log_probabilities: Vec<f32>,
    /// What it is ranked by: the log-probability over `(tokens + 1)` to the power of the length penalty.
    pub score: f32,
    /// For each token and the end, the row of that step's result that it came from.
    pub rows: Vec<usize>,
}

/// Batched beam search. A hypothesis that ends keeps its place in the beam, so a beam of 1 is greedy
/// decoding and the search ends when `beam` have ended.
///
/// ```
/// use packrnn::{models::Search, ndarray::{Axis, array}};
///
/// // The log-probabilities of the next token given the last, where 0 starts and ends.
/// let bigrams = array![[0.1f32, 0.5, 0.4], [0.4, 0.3, 0.3], [0.9, 0.05, 0.05]].ln();
/// let step = |_: &[usize], last: &[u32]| {
///     Ok(bigrams.select(Axis(0), &last.iter().map(|&id| id as usize).collect::<Vec<_>>()).into())
/// };
/// assert_eq!(Search::beam(1).run(&[10], 0, 0, step)?[0][0].tokens, [1]);
/// assert_eq!(Search::beam(2).run(&[10], 0, 0, step)?[0][0].tokens, [2]);
/// # Ok::<(), packrnn::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Search {
    beam: usize,
    n_best: usize,
    length_penalty: f32,
    pub(crate) min_length: usize,
}

/// A hypothesis's last token.
#[derive(Clone, Copy)]
struct Link {
    sequence: usize,
    parent: usize,
    token: u32,
    log_probability: f32,
}

impl Search {
    /// A search with a beam of this width, for the one best hypothesis, with a length penalty of 1.
    pub fn beam(width: usize) -> Self {
        Self { beam: width, n_best: 1, length_penalty: 1.0, min_length: 0 }
    }

    /// How many hypotheses to return for each sequence. A narrower beam is widened to this.
    #[must_use]
    pub fn n_best(self, n_best: usize) -> Self {
        Self { n_best, ..self }
    }

    /// See [`Hypothesis::score`]. 0 ranks by probability, which favours short hypotheses.
    #[must_use]
    pub fn length_penalty(self, length_penalty: f32) -> Self {
        Self { length_penalty, ..self }
    }

    /// The tokens that a hypothesis must have before it may end, unless its sequence allows fewer.
    #[must_use]
    pub fn min_length(self, min_length: usize) -> Self {
        Self { min_length, ..self }
    }

    /// The width of the beam, if all settings are in range.
    pub(crate) fn check(&self) -> Result<usize> {
        check_range("beam", self.beam, MAX_BEAM)?;
        check_range("n_best", self.n_best, MAX_BEAM)?;
        check_non_negative("length_penalty", self.length_penalty)?;
        let least = self.min_length;
        ensure(least <= MAX_LENGTH, "min_length", format_args!("at most {MAX_LENGTH}"), least)?;
        Ok(self.beam.max(self.n_best))
    }

    /// The best hypotheses of each of `max_lengths.len()` sequences, best first. One that reaches
    /// its sequence's most tokens has to end.
    ///
    /// `step(parents, tokens)` returns `[rows, V]` log-probabilities. Its row `r` is for the hypothesis
    /// that was row `parents[r]` in the call before, extended by `tokens[r]`. In the first call the
    /// parents are the sequences' numbers and every token is `start`. -inf forbids a token.
    ///
    /// # Errors
    /// If a setting is out of range, or `step` fails or returns another shape or a NaN.
    pub fn run(
        &self,
        max_lengths: &[usize],
        start: u32,
        end: u32,
        mut step: impl FnMut(&[usize], &[u32]) -> Result<Tensor>,
    ) -> Result<Vec<Vec<Hypothesis>>> {
        let width = self.check()?;
        let longest = max_lengths.iter().copied().max().unwrap_or(0);
        ensure(longest <= MAX_LENGTH, "max_length", format_args!("at most {MAX_LENGTH}"), longest)?;
        let mut finished = vec![Vec::<Hypothesis>::new(); max_lengths.len()];
        let first =
            |sequence| Link { sequence, parent: sequence, token: start, log_probability: 0.0 };
        let mut steps: Vec<Vec<Link>> = vec![(0..max_lengths.len()).map(first).collect()];
        while let Some(live) = steps.last().filter(|live| !live.is_empty()) {
            let (parents, tokens): (Vec<_>, Vec<_>) =
                live.iter().map(|link| (link.parent, link.token)).unzip();
            let scores = step(&parents, &tokens)?;
            let fits = |rows, classes| rows == live.len() && classes > end as usize;
            if !matches!(*scores.shape(), [rows, classes] if fits(rows, classes)) {
                return Err(Error::shape(
                    "search: a step's result",
                    format!("[{}, more than {end}]", live.len()),
                    scores.shape(),
                ));
            }
            let length = steps.len() - 1;
            let must_end = |sequence: usize| length >= max_lengths[sequence];
            let may_end = |sequence| length >= self.min_length || must_end(sequence);
            // One request for each sequence that has live hypotheses.
            let (mut requests, mut row) = (Vec::new(), 0);
            let mut places: Vec<_> = finished.iter().map(|own| width - own.len()).collect();
            for beam in live.chunk_by(|a, b| a.sequence == b.sequence) {
                let (sequence, end) = (beam[0].sequence, end as usize);
                let cols = if must_end(sequence) { end..end + 1 } else { 0..scores.shape()[1] };
                // Each hypothesis may bring an end that comes too early, and is passed over below.
                let spare = if may_end(sequence) { 0 } else { beam.len() };
                requests.push(TopK {
                    rows: row..row + beam.len(),
                    cols,
                    k: places[sequence] + spare,
                });
                row += beam.len();
            }
            let so_far: Vec<_> = live.iter().map(|link| link.log_probability).collect();
            let Some(best) = ops::top_k(&scores, &so_far, &requests)? else {
                return Err(Error::invalid("search: a step's result", "log-probabilities", "NaN"));
            };
            let mut next = Vec::new();
            for ranked in best.into_iter().flatten() {
                let link = Link {
                    sequence: live[ranked.row].sequence,
                    parent: ranked.row,
                    token: ranked.col as u32,
                    log_probability: ranked.score,
                };
                if places[link.sequence] == 0 || (link.token == end && !may_end(link.sequence)) {
                    continue;
                }
                places[link.sequence] -= 1;
                if link.token == end {
                    finished[link.sequence].push(self.trace(&link, &steps));
                } else {
                    next.push(link);
                }
            }
            steps.push(next);
        }
        for own in &mut finished {
            own.sort_by(|a, b| b.score.total_cmp(&a.score));
            own.truncate(self.n_best);
        }
        Ok(finished)
    }

    fn trace(&self, last: &Link, steps: &[Vec<Link>]) -> Hypothesis {
        // From the start to the end.
        let mut path = vec![*last];
        for step in steps.iter().rev() {
            path.push(step[path[path.len() - 1].parent]);
        }
        path.reverse();
        let gain = |pair: &[Link]| pair[1].log_probability - pair[0].log_probability;
        Hypothesis {
            tokens: path[1..steps.len()].iter().map(|link| link.token).collect(),
            log_probability: last.log_probability,
            token_log_probabilities: path.windows(2).map(gain).collect(),
            score: last.log_probability / (steps.len() as f32).powf(self.length_penalty),
            rows: path[1..].iter().map(|link| link.parent).collect(),
        }
    }
}

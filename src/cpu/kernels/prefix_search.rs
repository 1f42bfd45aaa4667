//! CTC's prefix beam search (Hannun et al. 2014), for one sequence.

use std::collections::{BTreeMap, HashMap};

use super::top_k::top_k;
use crate::cpu::memory::Mat;
use crate::primitives::{TopK, Transcript};

/// A sequence of labels: the number of the one that lacks its last label, and that label.
type Prefix = Option<(usize, usize)>;
const EMPTY: Prefix = None;

/// The log-probabilities of a prefix's alignments so far, by what their last frame is.
#[derive(Clone, Copy)]
struct Ends {
    in_blank: f64,
    in_label: f64,
}

impl Default for Ends {
    fn default() -> Self {
        Self { in_blank: f64::NEG_INFINITY, in_label: f64::NEG_INFINITY }
    }
}

impl Ends {
    fn total(self) -> f64 {
        log_add(self.in_blank, self.in_label)
    }
}

fn log_add(a: f64, b: f64) -> f64 {
    let (low, high) = (a.min(b), a.max(b));
    if low == f64::NEG_INFINITY { high } else { high + (low - high).exp().ln_1p() }
}

/// Every prefix that has been in the beam, under a number. So no list of labels is ever copied.
#[derive(Default)]
struct Tree {
    prefixes: Vec<Prefix>,
    numbers: HashMap<Prefix, usize>,
}

impl Tree {
    fn number(&mut self, prefix: Prefix) -> usize {
        *self.numbers.entry(prefix).or_insert_with(|| {
            self.prefixes.push(prefix);
            self.prefixes.len() - 1
        })
    }

    fn labels(&self, mut prefix: Prefix) -> Vec<usize> {
        let mut labels = Vec::new();
        while let Some((shorter, label)) = prefix {
            labels.push(label);
            prefix = self.prefixes[shorter];
        }
        labels.reverse();
        labels
    }
}

/// The likeliest transcripts of these `frames`, best first, or `None` if a frame holds NaN or +inf.
pub fn prefix_search(
    log_probabilities: Mat,
    frames: &[usize],
    blank: usize,
    width: usize,
) -> Option<Vec<Transcript>> {
    let mut tree = Tree::default();
    let mut beam = vec![(EMPTY, Ends { in_blank: 0.0, ..Ends::default() })];
    for &row in frames {
        let frame = log_probabilities.row(row);
        // Only the likeliest labels can make a new prefix that enters the beam. Beyond its width, there
        // is room for the blank and for a prefix's own last label.
        let request = TopK { rows: 0..1, cols: 0..frame.len(), k: width.saturating_add(2) };
        let likeliest = top_k(Mat::new(frame, 1, frame.len()), &[0.0], &request)?;
        if likeliest.first().is_some_and(|best| best.score == f32::INFINITY) {
            return None;
        }
        let labels = likeliest.iter().map(|ranked| ranked.col).filter(|&class| class != blank);
        let next = advance(&beam, &mut tree, frame, blank, labels);
        // The sort is stable, so equals keep the order of the tree.
        let mut ranked =
            Vec::from_iter(next.into_iter().map(|(prefix, ends)| (ends.total(), (prefix, ends))));
        ranked.retain(|(total, _)| *total > f64::NEG_INFINITY);
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
        beam = ranked.into_iter().take(width).map(|(_, own)| own).collect();
    }
    let transcript = |(prefix, ends): (Prefix, Ends)| Transcript {
        labels: tree.labels(prefix),
        log_probability: ends.total() as f32,
    };
    Some(beam.into_iter().map(transcript).collect())
}

/// The prefixes of `beam` after one more frame, and each with one of `labels` added.
fn advance(
    beam: &[(Prefix, Ends)],
    tree: &mut Tree,
    frame: &[f32],
    blank: usize,
    labels: impl Iterator<Item = usize> + Clone,
) -> BTreeMap<Prefix, Ends> {
    let of = |class: usize| f64::from(frame[class]);
    let by_number: BTreeMap<_, _> = beam
        .iter()
        .map(|&(prefix, ends)| (tree.number(prefix), (prefix, ends, ends.total())))
        .collect();
    // A label that repeats the last one starts anew only after a blank.
    let extended = |&(prefix, ends, total): &(Prefix, Ends, f64), label: usize| match prefix {
        Some((_, last)) if last == label => ends.in_blank + of(label),
        _ => total + of(label),
    };
    let mut next = BTreeMap::new();
    for &(prefix, ends, total) in by_number.values() {
        let mut own = Ends { in_blank: total + of(blank), ..Ends::default() };
        if let Some((shorter, last)) = prefix {
            let from_shorter = by_number.get(&shorter).map(|shorter| extended(shorter, last));
            own.in_label =
                log_add(ends.in_label + of(last), from_shorter.unwrap_or(f64::NEG_INFINITY));
        }
        next.insert(prefix, own);
    }
    for (&number, own) in &by_number {
        for label in labels.clone() {
            let new = Ends { in_label: extended(own, label), ..Ends::default() };
            next.entry(Some((number, label))).or_insert(new);
        }
    }
    next
}

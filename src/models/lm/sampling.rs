//! Drawing the next token.

use crate::error::{check_non_negative, check_positive, ensure};
use crate::{Result, Rng};

/// How the next token is drawn. The default is from the model's own distribution.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Sampling {
    /// What the logits are divided by. At 0 the likeliest token is taken.
    pub temperature: f32,
    /// Draws among only this many of the likeliest tokens.
    pub top_k: Option<usize>,
    /// Draws among the fewest likeliest tokens that together have this probability (Holtzman et al.
    /// 2020). It applies after the temperature and `top_k`.
    pub top_p: Option<f32>,
}

impl Default for Sampling {
    fn default() -> Self {
        Self { temperature: 1.0, top_k: None, top_p: None }
    }
}

impl Sampling {
    /// Always the likeliest token.
    pub fn greedy() -> Self {
        Self { temperature: 0.0, ..Self::default() }
    }

    pub(super) fn check(self) -> Result<()> {
        check_non_negative("temperature", self.temperature)?;
        check_positive("top_k", self.top_k.unwrap_or(1))?;
        let top_p = self.top_p.unwrap_or(1.0);
        ensure(top_p > 0.0 && top_p <= 1.0, "top_p", "above 0, and at most 1", top_p)
    }

    /// One of `ids`, which rise.
    pub(super) fn draw(self, mut ids: Vec<usize>, logits: &[f32], rng: &mut Rng) -> u32 {
        let likelier_first =
            |a: &usize, b: &usize| logits[*b].total_cmp(&logits[*a]).then(a.cmp(b));
        let kept = if self.temperature == 0.0 { 1 } else { self.top_k.unwrap_or(ids.len()) };
        if kept < ids.len() {
            ids.select_nth_unstable_by(kept, likelier_first);
            ids.truncate(kept);
            ids.sort_unstable();
        }
        let max = ids.iter().map(|&id| logits[id]).fold(f32::NEG_INFINITY, f32::max);
        let weight = |id: usize| {
            f64::from(((logits[id] - max) / self.temperature.max(f32::MIN_POSITIVE)).exp())
        };
        if let Some(share) = self.top_p.filter(|&share| share < 1.0) {
            ids.sort_unstable_by(likelier_first);
            let mut missing = f64::from(share) * ids.iter().map(|&id| weight(id)).sum::<f64>();
            let mut count = 0;
            while missing > 0.0 && count < ids.len() {
                missing -= weight(ids[count]);
                count += 1;
            }
            ids.truncate(count.max(1));
        }
        ids[rng.weighted(ids.iter().map(|&id| weight(id)))] as u32
    }
}

//! The highest scores. Both functions wait for the GPU.

use crate::cuda::launch::{Argument, Packed, Work};
use crate::cuda::{Array, Element, Matrix};
use crate::primitives::{Ranked, TopK};
use crate::{Error, Result};

/// An array of words, as a `List` of structs with this many words each.
struct Structs<'a>(&'a Array, usize);

impl Argument for Structs<'_> {
    fn pack(&self, out: &mut Packed) {
        out.fields(&[&self.0.address(), &(self.0.len() / self.1)]);
    }
}

/// The words in `top_k.cu`'s structs.
const REQUEST: usize = 6;
const ANSWER: usize = 3;
const CANDIDATE: usize = 2;

/// For each request, the best of `scores[row][col] + row_terms[row]`, or `None` if one is NaN. Each
/// request must have some rows, and no two may share one.
pub fn top_k(
    scores: &Matrix,
    row_terms: &[f32],
    requests: &[TopK],
) -> Result<Option<Vec<Vec<Ranked>>>> {
    let (gpu, mut words, mut wanted) = (scores.gpu(), Vec::new(), 0);
    for TopK { rows, cols, k } in requests {
        for field in [rows.start, rows.end, cols.start, cols.end, wanted, wanted + k] {
            words.push(u32::try_from(field).map_err(|_| Error::device("too many scores to rank"))?);
        }
        wanted += k;
    }
    let answers = Array::unfilled(gpu, wanted * ANSWER, Element::Word)?;
    let leaders = Array::unfilled(gpu, scores.rows * CANDIDATE, Element::Word)?;
    gpu.launch(
        "top_k",
        Work::Blocks(requests.len()),
        &[
            &Structs(&answers, ANSWER),
            &Structs(&leaders, CANDIDATE),
            scores,
            &Array::of_floats(gpu, row_terms)?,
            &Structs(&Array::of_words(gpu, &words)?, REQUEST),
        ],
    )?;

    let words = answers.download_words()?;
    let mut answers = words.as_chunks().0.iter().map(|&[row, col, score]| Ranked {
        row: row as usize,
        col: col as usize,
        score: f32::from_bits(score),
    });
    let mut all = Vec::new();
    for request in requests {
        let mut best: Vec<_> = answers.by_ref().take(request.k).collect();
        if best.iter().any(|ranked| ranked.score.is_nan()) {
            return Ok(None);
        }
        best.retain(|ranked| ranked.score > f32::NEG_INFINITY);
        all.push(best);
    }
    Ok(Some(all))
}

/// For `x` of the shape `[.., len, inner]`, where along its middle axis the first NaN lies, or else the
/// first of the largest values.
pub fn argmax(x: &Array, len: usize, inner: usize) -> Result<Vec<usize>> {
    let out = Array::unfilled(x.gpu(), x.len() / len, Element::Word)?;
    x.gpu().launch("argmax", Work::Warps(out.len()), &[&out, x, &len, &inner])?;
    Ok(out.download_words()?.into_iter().map(|place| place as usize).collect())
}

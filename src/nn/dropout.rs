//! Dropout masks.

use crate::error::{check_probability, ensure};
use crate::indices::Indices;
use crate::mask::Mask;
use crate::packed::{Arrangement, Floats, Form, Like, RowMap};
use crate::{Result, Rng, Tensor, ops};

/// One draw of a dropout mask. Applying it to the output's gradient is the backward pass.
///
/// It zeroes each element with probability `p` and scales the rest by `1 / (1 - p)`. The mask is a
/// function of a seed and the position, so it takes no memory and is the same on any number of threads.
///
/// ```
/// use packrnn::{Dropout, Rng, ndarray::Array2};
///
/// let mask = Dropout::new(0.5, &mut Rng::new(1))?;
/// let y = mask.apply(&Array2::<f32>::ones((5, 8)))?;
/// assert_eq!(y.shape(), [5, 8]);
/// assert!(y.values()?.iter().all(|&value| value == 0.0 || value == 2.0));
/// # Ok::<(), packrnn::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Dropout {
    mask: Mask,
    /// The mask's row for each row of the data, unless that is the row's own number. For a locked mask
    /// it is the row's sequence.
    mask_rows: Option<Indices>,
}

impl Dropout {
    /// A mask with a draw for every element.
    ///
    /// # Errors
    /// Unless `p` is from 0 to 1.
    pub fn new(p: f32, rng: &mut Rng) -> Result<Self> {
        check_probability("dropout", p)?;
        Ok(Self { mask: Mask::new(rng.bits(), p), mask_rows: None })
    }

    /// A locked (variational) mask for a ragged batch: each sequence has one mask for all its steps.
    pub fn locked(p: f32, arrangement: &impl Arrangement, rng: &mut Rng) -> Result<Self> {
        Ok(Self { mask_rows: Some(RowMap::repeat(arrangement).rows), ..Self::new(p, rng)? })
    }

    pub(crate) fn of_mask(mask: Mask, mask_rows: Option<Indices>) -> Self {
        Self { mask, mask_rows }
    }

    /// `x` times the mask.
    ///
    /// # Errors
    /// If the mask is locked to a batch with another count of rows.
    pub fn apply<X: Floats>(&self, x: &X) -> Result<Like<X, Tensor>> {
        let input = x.tensor();
        let Some(mask_rows) = &self.mask_rows else {
            return Ok(x.form().wrap(ops::dropout(&input, self.mask)?));
        };
        let fits = input.shape().first() == Some(&mask_rows.len());
        ensure(
            fits,
            "locked dropout",
            format_args!("{} rows", mask_rows.len()),
            format_args!("{:?}", input.shape()),
        )?;
        Ok(x.form().wrap(ops::dropout_by_row(&input, self.mask, mask_rows)?))
    }
}

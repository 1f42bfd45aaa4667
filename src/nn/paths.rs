//! The best path that a traceback wrote, as numbers.

use ndarray::Array1;

use crate::error::ensure;
use crate::packed::{Arrangement, Ragged};
use crate::primitives::NO_PATH;
use crate::{Result, Tensor};

/// `path` has a number for each token. `expected` says what a sequence without a path lacks.
pub(super) fn read_path<L: Arrangement>(
    operation: &str,
    expected: &str,
    path: &Tensor,
    arrangement: &L,
) -> Result<Ragged<Array1<usize>, L>> {
    let path = path.values()?;
    for (sequence, &length) in arrangement.sizes().iter().enumerate() {
        let has_path = (0..length).all(|step| path[arrangement.row(sequence, step)] != NO_PATH);
        ensure(has_path, operation, expected, format_args!("none for sequence {sequence}"))?;
    }
    Ok(Ragged::trusted(path.iter().map(|&number| number as usize).collect(), arrangement.clone()))
}

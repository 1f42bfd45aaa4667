//! Some lists of the cells are written by hand. These tests fail until a new cell is in each of them.

use packrnn::Cell;

use crate::recurrence::{CELLS, LAYER_NORM_CELLS};
use crate::support::*;

/// serde's error for an unknown name lists all the others, in backticks.
fn names_of_all_cells() -> Vec<String> {
    let error = serde_json::from_value::<Cell>("?".into()).unwrap_err().to_string();
    let (_, names) = error.split_once("expected one of").unwrap();
    names.split('`').skip(1).step_by(2).map(String::from).collect()
}

#[test]
fn the_tests_run_every_cell() -> Outcome {
    for name in names_of_all_cells() {
        let cell: Cell = serde_json::from_value(name.into())?;
        let is_listed = CELLS.contains(&cell) || LAYER_NORM_CELLS.contains(&cell);
        assert!(is_listed, "add {cell:?} to `CELLS` in tests/suite/recurrence.rs");
    }
    Ok(())
}

#[test]
fn users_are_told_of_every_cell() -> Outcome {
    for file in [
        "src/bin/packrnn/lm_train.rs",
        "src/bin/packrnn/nmt_train.rs",
        "python/src/rnn.rs",
        "python/packrnn/_native.pyi",
        "docs/python.md",
    ] {
        // The program spells the names with hyphens.
        let text = std::fs::read_to_string(file)?.replace('-', "_");
        for name in names_of_all_cells() {
            assert!(text.contains(&name), "add {name} to the list of cells in {file}");
        }
    }
    Ok(())
}

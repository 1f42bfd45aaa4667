//! ONNX files that are written and read here. The Python package's tests have PyTorch's files, and run
//! ours on ONNX Runtime.

use packrnn::{Cell, Module, Rng, Rnn, onnx};

use crate::int8::int8;
use crate::support::*;

#[test]
fn every_onnx_cell_and_direction_comes_back_as_it_was() -> Outcome {
    let (rng, folder) = (&mut Rng::new(1), tempfile::tempdir()?);
    let path = folder.path().join("rnn.onnx");
    for cell in [Cell::Lstm, Cell::Gru, Cell::GruResetFirst, Cell::RnnTanh, Cell::RnnRelu] {
        let plain = Rnn::builder(cell, 3, 0).hidden_sizes(&[4, 2, 5]);
        for config in
            [plain.clone().bias(false), plain.clone().bidirectional(true), plain.reverse(true)]
        {
            let rnn = config.build(rng)?;
            for write in [onnx::write, onnx::write_with_state] {
                write(&rnn, &path)?;
                let back = onnx::read(&path, &[])?;
                assert_eq!((back.config(), back.weights()), (rnn.config(), rnn.weights()));
            }
            let top = onnx::read(&path, &["layer2"])?.weights();
            assert_eq!(get(&top, "weight_ih_l0"), get(&rnn.weights(), "weight_ih_l2"));
            assert_refused(onnx::read(&path, &["layer1", "layer0"]), &["no stack"]);
            assert_refused(onnx::read(&path, &["layer0", "layer2"]), &["no stack"]);
            assert_refused(
                onnx::read(&path, &["lstm"]),
                &["no node lstm", "layer0, layer1, layer2"],
            );
        }
    }
    Ok(())
}

#[test]
fn what_onnx_lacks_is_refused_by_name_and_nothing_is_written() -> Outcome {
    let (rng, folder) = (&mut Rng::new(1), tempfile::tempdir()?);
    let (path, lstm) = (folder.path().join("rnn.onnx"), || Rnn::builder(Cell::Lstm, 3, 4));
    for (config, name) in [
        (lstm().proj_size(2), "with proj_size"),
        (lstm().zoneout(0.1), "with zoneout"),
        (lstm().cell_zoneout(0.1), "with cell_zoneout"),
        (lstm().keep_cells(true), "with keep_cells"),
    ] {
        assert_refused(onnx::write(&config.build(rng)?, &path), &[name]);
    }
    assert_refused(
        onnx::write(&lstm().build(rng)?.for_inference(&int8())?, &path),
        &["only in int8"],
    );
    assert_eq!(folder.path().read_dir()?.count(), 0);
    Ok(())
}

#[test]
fn a_damaged_file_gives_a_network_or_an_error_that_names_it() -> Outcome {
    let (rng, folder) = (&mut Rng::new(1), tempfile::tempdir()?);
    let path = folder.path().join("rnn.onnx");
    onnx::write_with_state(&Rnn::builder(Cell::Gru, 1, 1).num_layers(2).build(rng)?, &path)?;
    let whole = std::fs::read(&path)?;
    for place in 0..whole.len() {
        let mut changed = whole.clone();
        changed[place] ^= 1 << rng.below(8);
        for bytes in [&whole[..place], &changed] {
            std::fs::write(&path, bytes)?;
            if let Err(error) = onnx::read(&path, &[]) {
                assert!(error.to_string().contains("rnn.onnx"), "{error}");
            }
        }
    }
    Ok(())
}

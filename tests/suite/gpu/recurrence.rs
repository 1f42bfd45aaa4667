//! Recurrent layers, on cuDNN and on our own step kernels.

use packrnn::packed::{Arrangement, Packing, Ragged};
use packrnn::rnn::RnnConfig;
use packrnn::{Cell, Device, Precision, Result, Rng, Rnn, State, Tape, Tensor, Var};

use super::support::*;
use crate::recurrence::{
    CELLS, LAYER_NORM_CELLS, check_empty_sequences, check_fixtures, random_pack,
};
use crate::support::*;

const PRECISIONS: [(Precision, f32); 3] =
    [(Precision::F32, TOLERANCE), (Precision::Tf32, 5e-3), (Precision::Bf16, 4e-2)];

#[test]
#[ignore = "needs a GPU"]
fn the_pytorch_fixtures_pass_in_every_precision() -> Outcome {
    for (precision, tolerance) in
        [(Precision::F32, 1e-5), (Precision::Tf32, 5e-3), (Precision::Bf16, 2e-2)]
    {
        check_fixtures(&gpu().with_precision(precision)?, tolerance)?;
    }
    check_empty_sequences(&gpu())
}

#[test]
#[ignore = "needs a GPU"]
fn a_loop_has_the_masks_of_the_whole_sequences() -> Outcome {
    crate::loops::check_masks(&gpu())
}

/// Which ends of a pass take part.
#[derive(Clone, Copy, Debug)]
enum Ends {
    /// A given state, and gradients of all that comes out.
    All,
    /// No initial state, and a gradient of the output alone: the commonest call.
    Output,
    /// No initial state, and a gradient of the top layer's final hidden state alone.
    Last,
}

/// A network with its inputs: the rows, and then the parts of any initial state.
struct Case {
    rnn: Rnn,
    packing: Packing,
    ends: Ends,
    inputs: Vec<Tensor>,
}

impl Case {
    fn new(config: &RnnConfig, width: usize, lengths: &[usize], ends: Ends) -> Result<Self> {
        let rng = &mut Rng::new(1);
        let (rnn, packing) = (config.clone().build(rng)?, Packing::from_lengths(lengths)?);
        let mut inputs = vec![random(&[lengths.iter().sum(), width], rng)];
        if let Ends::All = ends {
            let state = rnn.zero_state(lengths.len())?;
            inputs.extend(
                state.hidden().iter().chain(state.cell()).map(|part| random(part.shape(), rng)),
            );
        }
        Ok(Self { rnn, packing, ends, inputs })
    }

    fn pass(&self, tape: &Tape, rnn: &Rnn, inputs: &[Var]) -> Result<Var> {
        let x = Ragged::new(inputs[0].clone(), self.packing.clone())?;
        let layers = self.rnn.zero_state(0)?.hidden().len();
        let initial = inputs[1..].split_at_checked(layers);
        let initial = initial.map(|(hidden, cell)| State::new(hidden.to_vec(), cell.to_vec()));
        let y = tape.rnn(rnn, &x, initial.as_ref())?;
        let mut parts = vec![y.output().data()];
        match self.ends {
            Ends::Output => {}
            Ends::Last => parts = vec![y.last()],
            Ends::All => {
                parts.extend(y.cells().map(Ragged::data));
                parts.extend(y.state().hidden().iter().chain(y.state().cell()));
            }
        }
        let flat =
            parts.into_iter().map(|part| tape.reshape(part, &[part.shape().iter().product()]));
        tape.concatenate(&flat.collect::<Result<Vec<_>>>()?, 0)
    }

    /// Training and inference against the CPU's.
    fn check(&self) -> Outcome {
        let what = (
            self.rnn.config(),
            &self.packing.lengths()[..self.packing.lengths().len().min(8)],
            self.ends,
        );
        check_model(what, &self.rnn, &self.inputs, |tape, rnn, x| self.pass(tape, rnn, x))?;
        let inputs: Vec<Var> = self.inputs.iter().map(|x| x.clone().into()).collect();
        let infer =
            |rnn: &Rnn| self.pass(&Tape::inference(), rnn, &inputs).map(|y| [y.value().clone()]);
        assert_alike(TOLERANCE, what, &infer(&moved(&self.rnn, &gpu()))?, &infer(&self.rnn)?);
        Ok(())
    }

    fn check_every_precision(&self) -> Outcome {
        let pass = |tape: &Tape, rnn: &Rnn, x: &[Var]| self.pass(tape, rnn, x);
        let expected = results_on(&Device::cpu(), &self.rnn, &self.inputs, pass)?;
        for (precision, tolerance) in PRECISIONS {
            let device = gpu().with_precision(precision)?;
            let found = results_on(&device, &self.rnn, &self.inputs, pass)?;
            assert_alike(tolerance, (self.rnn.config(), precision), &found, &expected);
            let again = results_on(&device, &self.rnn, &self.inputs, pass)?;
            assert!(again == found, "{:?} in {precision} differs between runs", self.rnn.config());
        }
        Ok(())
    }
}

/// Ragged with an empty sequence, of equal lengths, a single step, one with a gap, and no tokens.
const BATCHES: [&[usize]; 6] = [&[2, 0, 5, 2], &[3, 3], &[1, 1, 1], &[0, 1], &[0, 0], &[]];

fn check_all_batches(config: &RnnConfig) -> Outcome {
    for lengths in BATCHES {
        for ends in [Ends::All, Ends::Output, Ends::Last] {
            Case::new(config, 3, lengths, ends)?.check()?;
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn every_cell_with_and_without_biases() -> Outcome {
    for cell in CELLS {
        let one = Rnn::builder(cell, 3, 5);
        check_all_batches(&one.clone().num_layers(2).bidirectional(true))?;
        check_all_batches(&one.bias(false))?;
    }
    check_all_batches(
        &Rnn::builder(Cell::Lstm, 3, 5).proj_size(2).num_layers(2).bidirectional(true),
    )
}

#[test]
#[ignore = "needs a GPU"]
fn dropout_around_cudnn_has_the_masks_of_the_cpu() -> Outcome {
    let lstm = Rnn::builder(Cell::Lstm, 3, 4).num_layers(3).bidirectional(true);
    let locked = lstm.clone().locked_input_dropout(0.2).locked_hidden_dropout(0.3);
    [
        lstm.clone().dropout(0.3),
        lstm.clone().weight_dropout(0.3),
        locked.locked_output_dropout(0.4),
        lstm.hidden_sizes(&[5, 2]).dropout(0.3).weight_dropout(0.2),
    ]
    .iter()
    .try_for_each(|config| Case::new(config, 3, BATCHES[0], Ends::All)?.check())
}

#[test]
#[ignore = "needs a GPU"]
fn options_that_cudnn_lacks() -> Outcome {
    for cell in CELLS {
        let both = Rnn::builder(cell, 3, 5).num_layers(2).bidirectional(true);
        check_all_batches(&both.zoneout(0.3).state_dropout(0.3).dropout(0.2))?;
    }
    let lstm = Rnn::builder(Cell::Lstm, 3, 5).bidirectional(true);
    check_all_batches(&lstm.clone().keep_cells(true))?;
    check_all_batches(
        &lstm.proj_size(2).keep_cells(true).cell_zoneout(0.3).zoneout(0.2).state_dropout(0.2),
    )
}

#[test]
#[ignore = "needs a GPU"]
fn layer_norm_cells() -> Outcome {
    for cell in LAYER_NORM_CELLS {
        let small = Rnn::builder(cell, 3, 7).bidirectional(true).zoneout(0.3).state_dropout(0.3);
        for lengths in BATCHES {
            Case::new(&small, 3, lengths, Ends::All)?.check()?;
        }
        let batch = if has_full_sizes() { 3000 } else { 18 };
        Case::new(
            &Rnn::builder(cell, 3, 260),
            3,
            &[vec![1; batch], vec![2]].concat(),
            Ends::Output,
        )?
        .check()?;
    }
    let keeping = Rnn::builder(Cell::LayerNormLstm, 3, 7).keep_cells(true).cell_zoneout(0.3);
    Case::new(&keeping, 3, BATCHES[0], Ends::All)?.check()
}

#[test]
#[ignore = "needs a GPU"]
fn resets_on_cudnn_and_on_step_kernels() -> Outcome {
    let (rng, lengths) = (&mut Rng::new(1), [6, 0, 9, 2]);
    let resets = crate::resets::random_resets(&lengths, rng);
    for cell in [Cell::Gru, Cell::GruResetFirst] {
        let rnn = Rnn::builder(cell, 3, 5).bidirectional(true).build(rng)?;
        check_model(
            cell,
            &rnn,
            &[random(&[17, 3], rng), random(&[4, 10], rng)],
            |tape, rnn, x| {
                let (rows, initial) = (
                    resets.in_packed_order(x[0].clone())?,
                    State::new(vec![x[1].clone()], Vec::new()),
                );
                let y = tape.rnn_with_resets(rnn, &rows, &resets, Some(&initial))?;
                tape.concatenate([y.output().data(), y.last()], 0)
            },
        )?;
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn step_kernels_cross_a_block_and_the_grid() -> Outcome {
    let rng = &mut Rng::new(1);
    let batch = if has_full_sizes() { 12_000 } else { 100 };
    for cell in [Cell::Lstm, Cell::Gru, Cell::GruResetFirst] {
        let config = Rnn::builder(cell, 4, 67).zoneout(0.1);
        Case::new(&config, 4, &ids(batch, 4, rng), Ends::All)?.check()?;
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn single_steps_equal_the_cpu() -> Outcome {
    let rng = &mut Rng::new(1);
    for cell in CELLS {
        let rnn = Rnn::builder(cell, 3, 5).num_layers(2).dropout(0.2).build(rng)?;
        let inputs: Vec<_> = (0..4).map(|_| random(&[6, 3], rng)).collect();
        check_model(cell, &rnn, &inputs, |tape, rnn, inputs| {
            let mut last = tape.rnn_step(rnn, &inputs[0], None)?;
            for x in &inputs[1..] {
                last = tape.rnn_step(rnn, x, Some(last.state()))?;
            }
            Ok(last.output().clone())
        })?;
        let on_gpu = moved(&rnn, &gpu());
        let (mut found, mut expected) = (on_gpu.zero_state(6)?, rnn.zero_state(6)?);
        for x in &inputs {
            assert_close(cell, on_gpu.step(x, &mut found)?, rnn.step(x, &mut expected)?);
        }
        // A state goes on from one device to the other.
        assert_close(
            cell,
            rnn.step(&inputs[0], &mut found)?,
            on_gpu.step(&inputs[0], &mut expected)?,
        );
    }
    Ok(())
}

/// Without the full sizes, each width and each batch is a sixteenth.
#[test]
#[ignore = "needs a GPU"]
fn realistic_sizes_in_every_precision() -> Outcome {
    let (rng, shrink) = (&mut Rng::new(1), if has_full_sizes() { 1 } else { 16 });
    let (width, batch) = (256 / shrink, 64 / shrink);
    let lengths: Vec<_> = ids(batch, 30, rng).iter().map(|len| len + 1).collect();
    for config in [
        Rnn::builder(Cell::Lstm, width, 650 / shrink).num_layers(2),
        Rnn::builder(Cell::Gru, width, 512 / shrink).bidirectional(true).bias(false),
        Rnn::builder(Cell::Lstm, width, 512 / shrink).zoneout(0.1).state_dropout(0.2),
        Rnn::builder(Cell::GruResetFirst, width, 300 / shrink).bidirectional(true),
    ] {
        Case::new(&config, width, &lengths, Ends::Output)?.check_every_precision()?;
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn a_sequence_too_long_for_cudnn_runs_and_too_many_gates_are_refused() -> Outcome {
    let rng = &mut Rng::new(1);
    let (rnn, x) = (Rnn::builder(Cell::Gru, 1, 1).build(rng)?, random_pack(&[65_536], 1, rng));
    assert_close(
        "long",
        moved(&rnn, &gpu()).forward(&x, None)?.last(),
        rnn.forward(&x, None)?.last(),
    );

    let wide = moved(&Rnn::builder(Cell::Lstm, 1, 1024).build(rng)?, &gpu());
    let refused = wide.forward(&random_pack(&[1 << 10; 1 << 9], 1, rng), None);
    assert_refused(refused, &["524288 tokens x 4 gates x 1024 units", "smaller batch"]);
    Ok(())
}

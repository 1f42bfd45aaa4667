//! The cuDNN path against the real library, behind `tests/cudnn-stand-in`. These are ignored unless
//! asked for, and need its folder on `LD_LIBRARY_PATH` and one test thread: see `.ci/run`.
#![allow(unsafe_code, clippy::undocumented_unsafe_blocks)]

use std::ffi::c_void;
use std::ptr::{null, null_mut};

use cudarc::cudnn::sys::{self, cudnnStatus_t};
use packrnn::models::{LanguageModel, Run, Translator};
use packrnn::text::ParallelCorpus;
use packrnn::{Cell, Device, Module, Precision, Rng, Rnn, Tape};

use crate::models::{lines, small, small_translator, vocabulary};
use crate::recurrence::{everything, random_pack};
use crate::support::*;

/// Bytes uploaded, bytes downloaded, allocations made, things open, and bytes in use.
fn counts() -> [i64; 5] {
    let mut counts = [0; 5];
    unsafe {
        sys::culib().get::<extern "C" fn(&mut [i64; 5])>(b"stand_in_counts").unwrap()(&mut counts)
    };
    counts
}

fn limit_memory(bytes: usize) {
    unsafe { sys::culib().get::<extern "C" fn(usize)>(b"stand_in_limit").unwrap()(bytes) };
}

/// Runs a test, and checks that it used the GPU and left nothing behind.
fn on_gpu(test: impl FnOnce(&Device) -> Outcome) -> Outcome {
    let device = Device::cuda(0)?;
    let before = counts();
    test(&device)?;
    drop(device);
    assert!(counts()[2] > before[2]);
    assert_eq!(counts()[3..], [0, 0], "a leak");
    Ok(())
}

fn moved<M: Module + Clone>(module: &M, device: &Device) -> M {
    let mut module = module.clone();
    module.set_device(device).unwrap();
    module
}

#[test]
#[ignore = "needs cuDNN's stand-in"]
fn the_pytorch_fixtures_pass_in_every_precision() -> Outcome {
    on_gpu(|device| {
        for (precision, tolerance) in
            [(Precision::F32, 1e-5), (Precision::Tf32, 1e-5), (Precision::Bf16, 2e-2)]
        {
            crate::recurrence::check_fixtures(
                &device.clone().with_precision(precision)?,
                tolerance,
            )?;
        }
        crate::recurrence::check_empty_sequences(device)
    })
}

#[test]
#[ignore = "needs cuDNN's stand-in"]
fn weight_drop_locked_dropout_and_mixed_widths_equal_the_cpu() -> Outcome {
    on_gpu(|device| {
        let rng = &mut Rng::new(1);
        let lstm = Rnn::builder(Cell::Lstm, 3, 4).num_layers(2).bidirectional(true);
        let x = random_pack(&[2, 0, 5, 2], 3, rng);
        for config in [
            lstm.clone().weight_dropout(0.3),
            lstm.clone()
                .locked_input_dropout(0.2)
                .locked_hidden_dropout(0.3)
                .locked_output_dropout(0.4),
            lstm.hidden_sizes(&[5, 2]).dropout(0.3),
        ] {
            let rnn = config.build(rng)?;
            for (found, expected) in
                everything(&moved(&rnn, device), &x, true)?.iter().zip(&everything(&rnn, &x, true)?)
            {
                assert_close(rnn.config(), found, expected);
            }
        }
        let rnn = Rnn::builder(Cell::Gru, 3, 4).num_layers(2).dropout(0.5).build(rng)?;
        let on_gpu = moved(&rnn, device);
        assert!(everything(&on_gpu, &x, true)? != everything(&on_gpu, &x, true)?);
        let input = packrnn::ndarray::Array2::ones((2, 3));
        let mut states = [rnn.zero_state(2)?, rnn.zero_state(2)?];
        let [first, second] = &mut states;
        assert_close("step", on_gpu.step(&input, first)?, rnn.step(&input, second)?);
        Ok(())
    })
}

#[test]
#[ignore = "needs cuDNN's stand-in"]
fn a_pack_goes_through_two_layers_and_back_without_a_transfer() -> Outcome {
    on_gpu(|device| {
        let rng = &mut Rng::new(1);
        let mut layers = moved(
            &vec![
                Rnn::builder(Cell::Lstm, 3, 4).build(rng)?,
                Rnn::builder(Cell::Gru, 4, 2).build(rng)?,
            ],
            device,
        );
        let x = random_pack(&[3, 5], 3, rng).to_device(device)?;
        let d_y = random(&[8, 2], rng).to_device(device)?;
        let pass = |layers: &[Rnn]| -> Outcome<_> {
            let before = counts();
            let tape = Tape::recording();
            let d_y = d_y.clone();
            let input = tape.input(&x);
            let middle = tape.rnn(&layers[0], &input, None)?;
            let y = tape.rnn(&layers[1], middle.output(), None)?;
            let loss = tape.custom([y.output().data()], 0.0, |_| Ok(vec![d_y]))?;
            let d_x = tape.backward(&loss)?.input(input.data())?.clone();
            Ok(([0, 1, 2].map(|index| counts()[index] - before[index]), d_x))
        };
        let weight_bytes = |rnn: &Rnn| {
            rnn.weights().iter().map(|(_, weight)| 4 * values(weight).len() as i64).sum::<i64>()
        };
        assert_eq!(pass(&layers)?.0[..2], [weight_bytes(&layers[0]) + weight_bytes(&layers[1]), 0]);
        let (steady, d_x) = pass(&layers)?;
        assert_eq!(steady, [0, 0, 0]);
        layers[1].params_mut()[3].1.values_mut()?[0] += 1.0;
        let (after_a_change, other) = pass(&layers)?;
        assert_eq!(after_a_change[..2], [weight_bytes(&layers[1]), 0]);
        assert!(other != d_x);
        Ok(())
    })
}

#[test]
#[ignore = "needs cuDNN's stand-in"]
fn running_out_of_memory_leaves_the_layer_usable() -> Outcome {
    on_gpu(|device| {
        let rng = &mut Rng::new(1);
        let rnn = Rnn::builder(Cell::Lstm, 3, 4).num_layers(2).build(rng)?;
        let x = random_pack(&[3, 5], 3, rng);
        let (on_gpu, expected) = (moved(&rnn, device), everything(&rnn, &x, false)?);
        let mut refusals = 0;
        for limit in (0..).map(|step| if step < 20 { 300 * step } else { (step - 19) << 20 }) {
            limit_memory(limit);
            match everything(&on_gpu, &x, false) {
                Ok(found) => {
                    limit_memory(usize::MAX);
                    found
                        .iter()
                        .zip(&expected)
                        .for_each(|(found, expected)| assert_close("after", found, expected));
                    break;
                }
                Err(error) => assert!(error.to_string().contains("smaller batch"), "{error}"),
            }
            refusals += 1;
        }
        assert!(refusals >= 20);
        Ok(())
    })
}

#[test]
#[ignore = "needs cuDNN's stand-in"]
fn what_cudnn_lacks_is_an_error_or_with_auto_a_stated_fallback() -> Outcome {
    let rng = &mut Rng::new(1);
    assert_refused(Device::cuda(2), &["no GPU 2", "shows 2"]);
    let rnn = Rnn::builder(Cell::Lstm, 1, 2).zoneout(0.1).build(rng)?;
    let x = random_pack(&[3], 1, rng);
    assert_refused(moved(&rnn, &Device::cuda(0)?).forward(&x, None), &["zoneout", "cpu or auto"]);
    let automatic = moved(&rnn, &Device::auto());
    assert_eq!(
        (automatic.fallback_reason().as_deref(), automatic.forward(&x, None)?.last()),
        (Some("cuDNN lacks zoneout"), rnn.forward(&x, None)?.last())
    );
    let plain = moved(&Rnn::builder(Cell::Gru, 1, 1).build(rng)?, &Device::cuda(1)?);
    assert_refused(plain.forward(&random_pack(&[65_536], 1, rng), None), &["65,535"]);
    Ok(())
}

#[test]
#[ignore = "needs cuDNN's stand-in"]
fn both_models_train_as_on_the_cpu() -> Outcome {
    on_gpu(|device| {
        let (config, mut recipe) = small("awd-lstm");
        (recipe.optimization.steps, recipe.optimization.rate) = (Some(4), 2.0);
        let mut on_cpu = LanguageModel::new(config, &vocabulary(), &mut Rng::new(1))?;
        let mut on_gpu = moved(&on_cpu, device);
        for model in [&mut on_cpu, &mut on_gpu] {
            model.train(&lines(30, 1), None, &recipe, Run::in_memory())?;
        }
        assert_weights_within(1e-5, &on_gpu.weights(), &on_cpu.weights());

        let (config, recipe) = small_translator();
        let pairs = ParallelCorpus::new(lines(8, 1), lines(8, 2))?;
        let mut on_cpu = Translator::new(config, &vocabulary(), &vocabulary(), &mut Rng::new(1))?;
        let mut on_gpu = moved(&on_cpu, device);
        for model in [&mut on_cpu, &mut on_gpu] {
            model.train(&pairs, Some(&pairs), &recipe, Run::in_memory())?;
        }
        assert_weights_within(1e-4, &on_gpu.weights(), &on_cpu.weights());
        Ok(())
    })
}

#[test]
#[ignore = "needs cuDNN's stand-in"]
fn wrong_calls_are_refused() -> Outcome {
    use cudarc::driver::result::{free_sync, malloc_sync, memset_d8_sync};
    use cudnnStatus_t::{CUDNN_STATUS_BAD_PARAM as REFUSED, CUDNN_STATUS_SUCCESS as TAKEN};
    let device = Device::cuda(0)?;
    let float = sys::cudnnDataType_t::CUDNN_DATA_FLOAT;
    let mode = sys::cudnnForwardMode_t::CUDNN_FWD_MODE_TRAINING;
    device.synchronize()?;
    unsafe {
        let mut handle = null_mut();
        let mut dropout = null_mut();
        let mut rnn = null_mut();
        let mut data = null_mut();
        let mut state = null_mut();
        let describe = |data, lengths: [i32; 2]| {
            let packed = sys::cudnnRNNDataLayout_t::CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED;
            sys::cudnnSetRNNDataDescriptor(
                data,
                float,
                packed,
                3,
                2,
                4,
                lengths.as_ptr(),
                null_mut(),
            )
        };
        let (mut weight_bytes, mut work_bytes, mut reserve_bytes) = (0, 0, 0);
        #[rustfmt::skip]
        let set_up = [
            sys::cudnnCreate(&mut handle), sys::cudnnCreateDropoutDescriptor(&mut dropout), sys::cudnnCreateRNNDescriptor(&mut rnn),
            sys::cudnnCreateRNNDataDescriptor(&mut data), sys::cudnnCreateTensorDescriptor(&mut state), describe(data, [3, 1]),
            sys::cudnnSetDropoutDescriptor(dropout, handle, 0.0, null_mut(), 0, 0),
            sys::cudnnSetTensorNdDescriptor(state, float, 3, [1, 2, 4].as_ptr(), [8, 4, 1].as_ptr()),
            sys::cudnnSetRNNDescriptor_v8(
                rnn, sys::cudnnRNNAlgo_t::CUDNN_RNN_ALGO_STANDARD, sys::cudnnRNNMode_t::CUDNN_GRU,
                sys::cudnnRNNBiasMode_t::CUDNN_RNN_NO_BIAS, sys::cudnnDirectionMode_t::CUDNN_UNIDIRECTIONAL,
                sys::cudnnRNNInputMode_t::CUDNN_LINEAR_INPUT, float, float, sys::cudnnMathType_t::CUDNN_FMA_MATH, 4, 4, 4, 1, dropout, 0,
            ),
            sys::cudnnGetRNNWeightSpaceSize(handle, rnn, &mut weight_bytes),
            sys::cudnnGetRNNTempSpaceSizes(handle, rnn, mode, data, &mut work_bytes, &mut reserve_bytes),
        ];
        assert_eq!(set_up, [TAKEN; 11]);
        let buffers = [64, 64, 63, weight_bytes, work_bytes, reserve_bytes].map(|len| {
            malloc_sync(len).inspect(|&at| memset_d8_sync(at, 0, len).unwrap()).unwrap()
        });
        let [x, y, short, weights, work, reserve] = buffers.map(|at| at as *mut c_void);
        let none = null_mut::<c_void>();
        #[rustfmt::skip]
        let forward = |y, work_bytes| sys::cudnnRNNForward(
            handle, rnn, mode, null(), data, x, data, y, state, none, none, state, none, none,
            weight_bytes, weights, work_bytes, work, reserve_bytes, reserve,
        );
        #[rustfmt::skip]
        let backward_data = || sys::cudnnRNNBackwardData_v8(
            handle, rnn, null(), data, y, y, data, x, state, none, none, none, state, none, none, none,
            weight_bytes, weights, work_bytes, work, reserve_bytes, reserve,
        );
        #[rustfmt::skip]
        let backward_weights = || sys::cudnnRNNBackwardWeights_v8(
            handle, rnn, sys::cudnnWgradMode_t::CUDNN_WGRAD_MODE_ADD, null(), data, x, state, none, data, y,
            weight_bytes, weights, work_bytes, work, reserve_bytes, reserve,
        );
        assert_eq!([forward(y, work_bytes), backward_data(), backward_weights()], [TAKEN; 3]);
        assert_eq!(
            [
                forward(y, work_bytes - 1),
                forward(none, work_bytes),
                forward(short, work_bytes),
                backward_data()
            ],
            [REFUSED; 4]
        );
        assert_eq!([forward(y, work_bytes), backward_weights()], [TAKEN, REFUSED]);
        for changed in [buffers[1], buffers[5]] {
            assert_eq!(forward(y, work_bytes), TAKEN);
            memset_d8_sync(changed, 9, 1).unwrap();
            assert_eq!(backward_data(), REFUSED);
        }
        assert_eq!([describe(data, [1, 3]), describe(data, [3, 0])], [REFUSED; 2]);
        buffers.into_iter().for_each(|at| free_sync(at).unwrap());
        sys::cudnnDestroyRNNDataDescriptor(data);
        sys::cudnnDestroyRNNDescriptor(rnn);
        sys::cudnnDestroyDropoutDescriptor(dropout);
        sys::cudnnDestroyTensorDescriptor(state);
        sys::cudnnDestroy(handle);
    }
    Ok(())
}

//! Products in bf16. The tests that need it run in a process of their own, on every instruction
//! set, with the CPU's own instruction where it has one and otherwise emulated.

use packrnn::ndarray::{Array2, Axis, Ix2};
use packrnn::{Cell, Device, Gradients, Linear, Module, Precision, Rng, Rnn, Tensor};

use crate::recurrence::{CELLS, check_fixtures, everything, random_pack};
use crate::support::*;

fn device() -> packrnn::Result<Device> {
    Device::cpu().with_precision(Precision::Bf16)
}

#[test]
fn a_cpu_without_it_says_so_and_auto_stays_f32() -> Outcome {
    if device().is_err() {
        assert_refused(device(), &["bf16", "AVX-512", "use f32"]);
        let auto = Device::auto().with_precision(Precision::Bf16)?;
        assert!(auto.fallback_reason().is_none() || auto.precision() == Precision::F32);
    } else {
        assert_eq!(device()?.precision(), Precision::Bf16);
    }
    Ok(())
}

#[test]
fn the_tests_that_need_it_pass_on_every_set() -> Outcome {
    for set in instruction_sets()? {
        rerun(&["bf16::", "--ignored"], &[("PACKRNN_ISA", set), ("PACKRNN_EMULATE_BF16", "1")])?;
    }
    Ok(())
}

#[test]
#[ignore = "run by the tests below, with variables set"]
fn ask_for_it_twice() {
    println!(
        "{:?}",
        [device(), device()].map(|device| device.map(drop).map_err(|e| e.to_string()))
    );
}

#[test]
fn a_cpu_where_it_is_slow_says_so_once_and_an_unknown_setting_is_refused() -> Outcome {
    let ask = |variables: &[(&str, &str)]| {
        let mut command = std::process::Command::new(std::env::current_exe()?);
        command.args(["ask_for_it_twice", "--ignored", "--nocapture"]).env_remove("PACKRNN_AMX");
        let output = command.envs(variables.iter().copied()).output()?;
        anyhow::Ok(String::from_utf8([output.stdout, output.stderr].concat())?)
    };
    let emulated = ask(&[("PACKRNN_ISA", "portable"), ("PACKRNN_EMULATE_BF16", "1")])?;
    for report in [emulated, ask(&[("PACKRNN_AMX", "model")])?] {
        assert_eq!(report.matches("warning: bf16 is slower than f32").count(), 1, "{report}");
    }
    let report = ask(&[("PACKRNN_AMX", "yes")])?;
    assert!(report.contains("PACKRNN_AMX") && report.contains("0, 1 or model"), "{report}");
    Ok(())
}

#[test]
fn they_pass_on_amx_or_it_is_refused() -> Outcome {
    let amx = [("PACKRNN_AMX", "1")];
    let report = rerun(&["ask_for_it_twice", "--ignored", "--nocapture"], &amx)?;
    if !report.contains("needs a CPU with AMX") {
        rerun(&["bf16::", "--ignored"], &amx)?;
    }
    Ok(())
}

/// The sets differ in the width of their panels.
#[test]
fn they_pass_on_the_model_of_amx_too() -> Outcome {
    for set in instruction_sets()? {
        rerun(&["bf16::", "--ignored"], &[("PACKRNN_ISA", set), ("PACKRNN_AMX", "model")])?;
    }
    Ok(())
}

#[test]
#[ignore = "needs bf16"]
fn products_are_those_of_the_rounded_operands() -> Outcome {
    let rng = &mut Rng::new(1);
    let exact = |x: &Tensor| x.to_array::<Ix2>().unwrap().mapv(f64::from);
    let rounded = |x: &Tensor| exact(x).mapv(|x| half::bf16::from_f32(x as f32).to_f64());
    let narrow = |x: Array2<f64>| Tensor::from(x.mapv(|x| x as f32));
    let small = (0..=8).flat_map(|rows| [1, 2, 17, 64, 131].map(|cols| [rows, 1 + rows * 3, cols]));
    for sizes @ [rows, inputs, outputs] in
        small.chain([[251, 1101, 90], [4101, 9, 75], [290, 520, 300]])
    {
        let mut layer = Linear::from_weights(&named([
            ("weight", random(&[outputs, inputs], rng)),
            ("bias", Tensor::zeros(&[outputs])?),
        ]))?;
        layer.set_device(&device()?)?;
        let (x, d) = (random(&[rows, inputs], rng), random(&[rows, outputs], rng));
        let (pass, mut gradients) = (layer.forward_train(&x)?, Gradients::new());
        let (d_x, weight) = (pass.record.backward(&d, &mut gradients)?, layer.weight().value());
        assert_close(sizes, &pass.output, &narrow(rounded(&x).dot(&rounded(weight).t())));
        assert_close(sizes, &d_x, &narrow(rounded(&d).dot(&rounded(weight))));
        let [d_weight, d_bias] = [layer.weight(), layer.bias().unwrap()]
            .map(|param| gradients.get(param).unwrap().unwrap());
        assert_close(sizes, &d_weight, &narrow(rounded(&d).t().dot(&rounded(&x))));
        assert_close(sizes, &d_bias, &list(exact(&d).sum_axis(Axis(0)).mapv(|x| x as f32)));
    }
    Ok(())
}

#[test]
#[ignore = "needs bf16"]
fn nan_and_infinity_survive_the_rounding() -> Outcome {
    let mut layer = Linear::from_weights(&named([("weight", Array2::ones((1, 1)).into())]))?;
    layer.set_device(&device()?)?;
    let x = list([f32::from_bits(u32::MAX), f32::from_bits(0x7f80_0001), f32::NEG_INFINITY]);
    let y = values(&layer.forward(&x.reshape(&[3, 1])?)?);
    assert!(y[0].is_nan() && y[1].is_nan() && y[2] == f32::NEG_INFINITY, "{y:?}");
    Ok(())
}

#[test]
#[ignore = "needs bf16"]
fn layers_match_pytorch() -> Outcome {
    check_fixtures(&device()?, 2e-2)
}

/// An odd count of units puts a gate's first row in the middle of a pair.
#[test]
#[ignore = "needs bf16"]
fn layers_are_near_f32_and_the_same_on_any_count_of_threads() -> Outcome {
    let rng = &mut Rng::new(1);
    let smooth = CELLS.into_iter().filter(|&cell| cell != Cell::RnnRelu);
    let configs = smooth.map(|cell| Rnn::builder(cell, 33, 135).bidirectional(true));
    for config in configs.chain([Rnn::builder(Cell::Lstm, 33, 135).proj_size(71)]) {
        let (mut rnn, x) = (config.build(rng)?, random_pack(&[9, 1, 14, 5, 5, 0, 11], 33, rng));
        let expected = everything(&rnn, &x, false)?;
        rnn.set_device(&device()?)?;
        let found = on_threads(1, || everything(&rnn, &x, false))?;
        assert!(found != expected && found == on_threads(5, || everything(&rnn, &x, false))?);
        found.iter().zip(&expected).for_each(|(a, b)| assert_within(2e-2, rnn.config(), a, b));
    }
    Ok(())
}

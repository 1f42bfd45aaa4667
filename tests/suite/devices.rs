//! The choice of device where there is no GPU.

use packrnn::{Cell, Device, Module, Precision, Rng, Rnn};

use crate::support::*;

#[test]
fn unknown_devices_and_precisions_are_refused() {
    assert_refused("cuda:x".parse::<Device>(), &["cpu, cuda, cuda:N, auto", "cuda:x"]);
    assert_refused(Device::cpu().with_precision(Precision::Tf32), &["tf32", "use f32"]);
    assert!(Device::cuda(usize::MAX).is_err());
}

#[test]
#[ignore = "run by the next test, with every GPU hidden"]
fn a_missing_gpu_is_an_error_that_says_what_to_do_and_auto_says_why() -> Outcome {
    let error = Device::cuda(0).expect_err("no GPU is visible").to_string();
    if cfg!(all(feature = "cuda-unpinned", target_os = "linux")) {
        assert!(error.contains("install") || error.contains("GPU"), "{error}");
    } else {
        assert!(error.contains("feature `cuda`"), "{error}");
    }
    let mut rnn = Rnn::builder(Cell::Gru, 1, 1).build(&mut Rng::new(1))?;
    rnn.set_device(&Device::auto())?;
    assert_eq!((rnn.device().to_string(), rnn.fallback_reason()), ("cpu".into(), Some(error)));
    crate::recurrence::check_fixtures(&Device::auto(), 1e-5)
}

#[test]
fn with_every_gpu_hidden() -> Outcome {
    rerun(&["devices::a_missing_gpu", "--ignored"], &[("CUDA_VISIBLE_DEVICES", "-1")])?;
    Ok(())
}

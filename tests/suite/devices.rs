//! The choice of device on a machine with no NVIDIA library.

use packrnn::{Cell, Device, Module, Precision, Rng, Rnn};

use crate::support::*;

#[test]
fn a_missing_gpu_is_an_error_that_says_what_to_do_and_auto_says_why() -> Outcome {
    assert_refused("cuda:x".parse::<Device>(), &["cpu, cuda, cuda:N, auto", "cuda:x"]);
    assert_refused(Device::cpu().with_precision(Precision::Tf32), &["tf32", "use f32"]);
    assert!(Device::cuda(usize::MAX).is_err());
    let Err(error) = Device::cuda(0) else { return Ok(()) };
    assert!(
        ["feature `cuda`", "install", "GPU"]
            .iter()
            .any(|advice| error.to_string().contains(advice)),
        "{error}"
    );
    let mut rnn = Rnn::builder(Cell::Gru, 1, 1).build(&mut Rng::new(1))?;
    rnn.set_device(&Device::auto())?;
    assert_eq!(
        (rnn.device().to_string(), rnn.fallback_reason()),
        ("cpu".into(), Some(error.to_string()))
    );
    crate::recurrence::check_fixtures(&Device::auto(), 1e-5)
}

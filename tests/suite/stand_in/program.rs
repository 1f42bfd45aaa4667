//! The program on machines with odd libraries or old GPUs, and in both orders of threads.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use packrnn::models::LanguageModel;
use packrnn::{Module, Weights};

use crate::checkpoints::assert_same_run;
use crate::program::{SMALL_LM, SMALL_NMT, command, texts};
use crate::support::*;

/// The folder that `build.sh` printed.
pub fn libraries() -> PathBuf {
    std::env::split_paths(&std::env::var_os("LD_LIBRARY_PATH").unwrap())
        .find(|folder| folder.join("libemulated_kernels.so").exists())
        .unwrap()
}

/// Whether the program succeeded, and all that it printed.
fn run_with(
    folder: &Path,
    arguments: &str,
    variables: &[(&str, &Path)],
) -> Outcome<(bool, String)> {
    let output = command(folder, arguments).envs(variables.iter().copied()).output()?;
    Ok((output.status.success(), String::from_utf8([output.stdout, output.stderr].concat())?))
}

#[track_caller]
fn assert_says(text: &str, words: &[&str]) {
    assert!(words.iter().all(|word| text.contains(word)), "{text} lacks one of {words:?}");
}

#[test]
#[ignore = "needs the stand-in"]
fn both_orders_of_threads_give_the_same_bits() -> Outcome {
    for train in [format!("{SMALL_LM} --preset awd-lstm"), SMALL_NMT.into()] {
        let folder = texts();
        for order in ["forward", "reversed"] {
            let arguments = format!("{train} --device cuda --steps 4 --out {order}");
            let (is_done, text) =
                run_with(folder.path(), &arguments, &[("STAND_IN_ORDER", order.as_ref())])?;
            assert!(is_done, "{text}");
        }
        assert_same_run(&folder.path().join("forward"), &folder.path().join("reversed"));
    }
    Ok(())
}

#[test]
#[ignore = "needs the stand-in"]
fn devices_lists_what_was_found_and_what_is_missing() -> Outcome {
    let (folder, libraries) = (texts(), libraries());
    let hidden = [("HOME", folder.path()), ("PATH", folder.path()), ("VIRTUAL_ENV", folder.path())];
    let variables = [&hidden[..], &[("CUDA_VISIBLE_DEVICES", "0,3".as_ref())]].concat();
    let (is_done, text) = run_with(folder.path(), "devices", &variables)?;
    assert!(is_done);
    assert_says(
        &text,
        &["driver: for CUDA 13.0, at", "cuDNN: 9.19.0, at", libraries.to_str().unwrap()],
    );
    assert_says(&text, &["MISSING: no usable libnccl.so.2", "pip install nvidia-cudnn-cu13"]);
    assert_says(&text, &["cuda:0: Stand-in, sm_90, 1024 MiB, ready", "sm_70, 1024 MiB, ready"]);
    Ok(())
}

/// The loader's path has the driver, and libraries under cuDNN 8's names. Later it gets a cuDNN 9 that
/// lacks its parts. The whole cuDNN 9 is in a virtual environment.
#[test]
#[ignore = "needs the stand-in"]
fn an_unfit_cudnn_on_the_system_does_not_hide_the_one_from_pip() -> Outcome {
    let (folder, libraries) = (texts(), libraries());
    let (system, venv) = (folder.path().join("system"), folder.path().join("venv"));
    let (packages, real) =
        (venv.join("lib/python3.12/site-packages"), libraries.join("../wheel/nvidia"));
    fs::create_dir_all(&packages)?;
    fs::create_dir(&system)?;
    for name in ["libcuda.so.1", "libcudnn.so", "libcudnn.so.8"] {
        symlink(libraries.join("libcuda.so.1"), system.join(name))?;
    }
    let variables = [
        ("LD_LIBRARY_PATH", &*system),
        ("VIRTUAL_ENV", &*venv),
        ("HOME", folder.path()),
        ("PATH", folder.path()),
    ];
    let train = format!("{SMALL_LM} --device cuda");
    let (is_done, text) = run_with(folder.path(), &train, &variables)?;
    assert!(!is_done);
    assert_says(&text, &["no usable libcudnn.so.9", "pip install nvidia-cudnn-cu13 nvidia-cublas"]);

    symlink(&real, packages.join("nvidia"))?;
    let found = format!("cuDNN: 9.19.0, at {}/nvidia/cudnn/lib/libcudnn.so.9", packages.display());
    assert_says(
        &run_with(folder.path(), "devices", &variables)?.1,
        &[&found, "no usable libcublas.so.13"],
    );
    fs::copy(real.join("cudnn/lib/libcudnn.so.9"), system.join("libcudnn.so.9"))?;
    assert_says(&run_with(folder.path(), "devices", &variables)?.1, &[&found]);
    Ok(())
}

#[test]
#[ignore = "needs the stand-in"]
fn a_gpu_without_bf16_refuses_it_or_with_auto_says_so() -> Outcome {
    let (folder, volta) = (texts(), [("CUDA_VISIBLE_DEVICES", Path::new("2"))]);
    let train = format!("{SMALL_LM} --steps 1 --precision bf16 --device");
    let (is_done, text) = run_with(folder.path(), &format!("{train} cuda"), &volta)?;
    assert!(!is_done && text.contains("bf16 needs sm_80"), "{text}");
    let (is_done, text) = run_with(folder.path(), &format!("{train} auto"), &volta)?;
    assert!(is_done && text.contains("Using f32, since cuda:0 lacks bf16"), "{text}");
    Ok(())
}

#[test]
#[ignore = "needs the stand-in"]
fn a_cudnn_for_a_newer_cuda_than_the_driver_runs_is_named() -> Outcome {
    let path = std::env::join_paths([libraries().join("../wheel/nvidia/cudnn/lib"), libraries()])?;
    let variables = [("STAND_IN_DRIVER", Path::new("12040")), ("LD_LIBRARY_PATH", path.as_ref())];
    let (is_done, text) =
        run_with(texts().path(), &format!("{SMALL_LM} --device cuda"), &variables)?;
    assert!(!is_done);
    assert_says(&text, &["libcudnn.so.9 is for CUDA 13, and 12 is needed", "nvidia-cudnn-cu12"]);
    Ok(())
}

/// cuDNN rounds its states to bf16, and our steps do not. So the weights show which of them ran.
#[test]
#[ignore = "needs the stand-in"]
fn bf16_avoids_a_cudnn_that_is_too_old_for_it() -> Outcome {
    let folder = texts();
    let trained = |precision: &str, version: &str| -> Outcome<Weights> {
        let out = format!("{precision}-{version}");
        let train =
            format!("{SMALL_LM} --device cuda --steps 2 --precision {precision} --out {out}");
        let (is_done, text) =
            run_with(folder.path(), &train, &[("STAND_IN_CUDNN", version.as_ref())])?;
        assert!(is_done, "{text}");
        Ok(LanguageModel::load(folder.path().join(out))?.weights())
    };
    let on_cudnn = trained("bf16", "91900")?;
    assert!(trained("bf16", "91300")? == on_cudnn);
    assert!(trained("bf16", "91200")? != on_cudnn);
    assert!(trained("f32", "91200")? == trained("f32", "91300")?);
    Ok(())
}

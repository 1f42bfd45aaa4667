//! Every reader on broken files, and folders whose weights are damaged.

use std::fs;
use std::path::Path;

use packrnn::models::{LanguageModel, Run, Start, Translator};
use packrnn::text::TextReader;
use packrnn::train::Checkpoints;
use packrnn::{Cell, Module, Optimizer, Param, Rng, Rnn, Weights};
use tempfile::tempdir;

use crate::checkpoints::{assert_same_run, train_translator};
use crate::support::*;
use crate::text::{gzip, utf16};
use crate::word_vectors::{GLOVE, binary_vectors, read_vectors};

/// A copy that is cut short, or has a few bytes or a number changed.
fn damage(bytes: &[u8], rng: &mut Rng) -> Vec<u8> {
    let (mut bytes, kind) = (bytes.to_vec(), rng.below(4));
    let digits: Vec<_> =
        (0..bytes.len().min(2000)).filter(|&at| bytes[at].is_ascii_digit()).collect();
    match kind {
        0 => bytes.truncate(rng.below(bytes.len())),
        1 if !digits.is_empty() => {
            let at = digits[rng.below(digits.len())];
            bytes.splice(
                at..=at,
                ["0", "9", "9999", "99999999", "18446744073709551615"][rng.below(5)].bytes(),
            );
        }
        _ => (0..=rng.below(3)).for_each(|_| {
            let at = rng.below(if kind == 2 { bytes.len() } else { bytes.len().min(600) });
            bytes[at] = [0, 0xff, b'9', rng.bits() as u8][rng.below(4)];
        }),
    }
    bytes
}

#[test]
#[ignore = "run by the next test, under a cap on memory"]
fn damaged_files_are_read_or_refused() -> Outcome {
    let (scratch, rng, mut refused) = (tempdir()?, &mut Rng::new(1), 0);
    let text = "un café\tnoir\r\nzwei\tBären\n";
    for (sample, _) in [
        text.into(),
        gzip(text.as_bytes()),
        utf16(text, u16::to_be_bytes),
        GLOVE.into(),
        binary_vectors("\n"),
    ]
    .iter()
    .cycle()
    .zip(0..3000)
    {
        let bytes = damage(sample, rng);
        refused += usize::from(
            TextReader::new(&bytes[..], "text")
                .and_then(Iterator::collect::<packrnn::Result<Vec<_>>>)
                .is_err(),
        );
        refused += usize::from(read_vectors(&bytes).is_err());
    }
    let names = ["lstm-float16.safetensors", "lstm-zip.pt", "lstm-legacy.pt"];
    for (name, _) in names.iter().cycle().zip(0..1500) {
        fs::write(scratch.path().join(name), damage(&fs::read(fixture_path(name))?, rng))?;
        let weights = Weights::read(scratch.path().join(name))
            .map(|all| all.under(if name.ends_with("pt") { "model.encoder" } else { "encoder" }));
        refused += usize::from(
            weights.and_then(|weights| Rnn::from_weights(Cell::Lstm, &weights)).is_err(),
        );
    }
    let (config, mut recipe) = crate::models::small("awd-lstm");
    let mut train = |folder: &Path, steps| {
        recipe.optimization.steps = Some(steps);
        let mut model =
            LanguageModel::new(config.clone(), &crate::models::vocabulary(), &mut Rng::new(1))?;
        model
            .train(&crate::models::lines(20, 1), None, &recipe, Run::open(folder, Start::Resume)?)
            .map(drop)
    };
    train(&scratch.path().join("run"), 1)?;
    for source in
        [fixture_path("version-1/lm"), fixture_path("version-1/nmt"), scratch.path().join("run")]
    {
        let mut files: Vec<_> = fs::read_dir(&source)?
            .map(|entry| entry.unwrap().file_name())
            .filter(|name| name != ".lock")
            .collect();
        files.sort();
        for (damaged, _) in files.iter().cycle().zip(0..150) {
            let folder = tempdir()?;
            for file in &files {
                let bytes = fs::read(source.join(file))?;
                fs::write(
                    folder.path().join(file),
                    if file == damaged && !bytes.is_empty() { damage(&bytes, rng) } else { bytes },
                )?;
            }
            let results = [
                LanguageModel::load(&folder).map(drop),
                Translator::load(&folder).map(drop),
                train(folder.path(), 2),
            ];
            refused += usize::from(results.iter().all(Result::is_err));
        }
    }
    assert!(refused > 4000, "{refused}");
    Ok(())
}

#[cfg(target_os = "linux")]
#[test]
fn no_reader_panics_hangs_or_allocates_hugely() -> Outcome {
    let mut capped = std::process::Command::new("sh");
    capped
        .args(["-c", "ulimit -d 400000 && ulimit -t 200 && exec \"$0\" --ignored damaged_files"])
        .arg(std::env::current_exe()?);
    let output = capped.env("RAYON_NUM_THREADS", "2").output()?;
    assert!(String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"), "{output:?}");
    Ok(())
}

/// Overwrites the last four floats.
pub fn overwrite_end(path: &Path, byte: u8) -> Outcome {
    let mut bytes = fs::read(path)?;
    let len = bytes.len();
    bytes[len - 16..].fill(byte);
    Ok(fs::write(path, bytes)?)
}

#[test]
fn damage_within_tensors_is_refused_by_file() -> Outcome {
    for byte in [0, 0xff] {
        let folder = tempdir()?;
        train_translator(1, Run::open(&folder, Start::New)?)?;
        overwrite_end(&folder.path().join("model.safetensors"), byte)?;
        assert_refused(Translator::load(&folder), &["model.safetensors", "damaged"]);
        overwrite_end(&folder.path().join("training.safetensors"), byte)?;
        let resumed = train_translator(2, Run::open(&folder, Start::Resume)?);
        assert_refused(resumed, &["training.safetensors", "damaged"]);
    }
    Ok(())
}

#[test]
fn resuming_mends_a_damaged_model_from_its_checkpoint() -> Outcome {
    let (whole, damaged) = (tempdir()?, tempdir()?);
    for folder in [&whole, &damaged] {
        train_translator(4, Run::open(folder, Start::New)?)?;
    }
    overwrite_end(&damaged.path().join("model.safetensors"), 0)?;
    train_translator(4, Run::open(&damaged, Start::Resume)?)?;
    assert_same_run(whole.path(), damaged.path());
    Ok(())
}

#[test]
fn a_model_that_is_replaced_on_purpose_opens_unless_it_is_not_finite() -> Outcome {
    let folder = tempdir()?;
    let path = folder.path().join("model.safetensors");
    train_translator(1, Run::open(&folder, Start::New)?)?;
    let original = fs::read(&path)?;
    for (value, cause) in [(0.5, None), (f32::NAN, Some("NaN")), (f32::INFINITY, Some("infinity"))]
    {
        // Another program's copy, with a new last value and with or without the old metadata.
        let changed = [&original[..original.len() - 4], &value.to_le_bytes()].concat();
        let (_, header) = safetensors::SafeTensors::read_metadata(&changed)?;
        for metadata in [None, header.metadata().clone()] {
            let tensors = safetensors::SafeTensors::deserialize(&changed)?.tensors();
            fs::write(&path, safetensors::serialize(tensors, metadata)?)?;
            let (name, last) = Weights::read(&path)?.into_iter().next_back().unwrap();
            assert_eq!(values(&last).last().unwrap().to_bits(), value.to_bits());
            match cause {
                Some(cause) => assert_refused(Translator::load(&folder), &[&name, cause]),
                None => assert_eq!(get(&Translator::load(&folder)?.weights(), &name), last),
            }
        }
    }
    Ok(())
}

#[test]
fn resuming_warns_before_it_replaces_another_model() -> Outcome {
    let (folder, other) = (tempdir()?, tempdir()?);
    let warns = |steps| -> Outcome<bool> {
        let mut notes = String::new();
        let run = Run::open(&folder, Start::Resume)?;
        train_translator(steps, run.observe(|event| notes += &format!("{event:?}")))?;
        Ok(notes.contains("is not this run's"))
    };
    for steps in 1..12 {
        assert!(!warns(steps)?);
    }
    train_translator(1, Run::open(&other, Start::New)?)?;
    fs::copy(other.path().join("model.safetensors"), folder.path().join("model.safetensors"))?;
    assert!(warns(12)?);
    Ok(())
}

#[test]
fn a_users_checkpoint_neither_takes_nor_gives_bad_weights() -> Outcome {
    let (folder, mut optimizer) = (tempdir()?, Optimizer::sgd(0.1));
    let checkpoints = Checkpoints::open(&folder)?;
    let mut model = vec![Param::new(list([1.0; 4]))];
    checkpoints.save(&model, &optimizer, &1)?;
    model[0].values_mut()?[2] = f32::NAN;
    assert_refused(checkpoints.save(&model, &optimizer, &2), &["NaN"]);
    assert_eq!(checkpoints.restore(&mut model, &mut optimizer)?, Some(1));
    overwrite_end(&folder.path().join("model.safetensors"), 0)?;
    assert_refused(checkpoints.restore::<u8>(&mut model, &mut optimizer), &["damaged"]);
    assert_eq!(values(model[0].value()), [1.0; 4]);
    Ok(())
}

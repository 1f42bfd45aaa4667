//! Other people's weights and word vectors, and every reader on broken files.

use std::fs;

use packrnn::models::{LanguageModel, Run, Start, Translator};
use packrnn::text::{TextReader, Unit, Vocabulary, WordVectors};
use packrnn::{Cell, Embedding, Module, Rng, Rnn, Tensor, Weights};
use tempfile::tempdir;

use crate::support::*;
use crate::text::{gzip, utf16};

fn lstm_weights() -> Weights {
    Weights::read(fixture_path("lstm-float32.safetensors")).unwrap().under("encoder")
}

#[test]
fn a_layer_loads_from_every_kind_of_state_dict() -> Outcome {
    let mut files = ["float64", "float16", "bfloat16"]
        .map(|kind| (format!("lstm-{kind}.safetensors"), "encoder"))
        .to_vec();
    files.extend(
        ["zip", "legacy"]
            .map(|kind| (format!("lstm-{kind}.pt"), "model.encoder."))
            .into_iter()
            .filter(|_| cfg!(feature = "pytorch")),
    );
    for (file, prefix) in files {
        assert_eq!(
            Rnn::from_weights(Cell::Lstm, &Weights::read(fixture_path(&file))?.under(prefix))?
                .weights(),
            lstm_weights(),
            "{file}"
        );
    }
    let cell: Weights =
        lstm_weights().into_iter().map(|(name, value)| (name.replace("_l0", ""), value)).collect();
    assert_eq!(Rnn::from_weights(Cell::Lstm, &cell)?.weights(), lstm_weights());
    Ok(())
}

#[test]
fn misfits_are_listed_by_name_and_change_nothing() -> Outcome {
    let mut rnn = Rnn::builder(Cell::Lstm, 2, 3).build(&mut Rng::new(1))?;
    let mut weights = lstm_weights();
    let before = rnn.weights();
    weights.remove("bias_hh_l0");
    weights.extend(named([("extra", 1.0.into()), ("bias_ih_l0", Tensor::zeros(&[5])?)]));
    assert_refused(
        rnn.load_weights(&weights),
        &["missing: bias_hh_l0", "unexpected: extra", "bias_ih_l0 is [5], not [12]"],
    );
    assert_eq!(rnn.weights(), before);
    Ok(())
}

const GLOVE: &str = "cat 1 2\n. . . 7 7\ncafe\u{301} -0.5 3e0\ncat 9 9\n";

fn binary_vectors(separator: &str) -> Vec<u8> {
    let record = |(word, vector): (&str, [f32; 2])| {
        [word.as_bytes(), b" ", vector.map(f32::to_le_bytes).as_flattened(), separator.as_bytes()]
            .concat()
    };
    [b"2 2\n".to_vec(), [("cat", [1.0, 2.0]), ("café", [-0.5, 3.0])].map(record).concat()].concat()
}

fn read_vectors(bytes: &[u8]) -> packrnn::Result<WordVectors> {
    WordVectors::from_reader(
        bytes,
        "vectors",
        &Vocabulary::new(Unit::Words, ["café", "dog", "cat"])?,
    )
}

#[test]
fn word_vectors_load_in_every_form() -> Outcome {
    let word2vec = format!("4 2\n{}", GLOVE.replace('\n', " \r\n"));
    let forms = [
        GLOVE.into(),
        gzip(GLOVE.as_bytes()),
        utf16(&format!("\u{feff}{word2vec}"), u16::to_le_bytes),
        word2vec.into_bytes(),
        binary_vectors(""),
        binary_vectors("\n"),
    ];
    for form in forms {
        let vectors = read_vectors(&form)?;
        let mut embedding = Embedding::builder(5, 2).build_from(Tensor::zeros(&[5, 2])?)?;
        vectors.copy_into(&mut embedding)?;
        assert_eq!(
            (vectors.found(), &values(embedding.weight().value())[4..]),
            (2, &[-0.5, 3.0, 0.0, 0.0, 1.0, 2.0][..])
        );
    }
    assert_refused(read_vectors(b"3 2\ncat 1 2\n"), &["1 vectors", "says 3"]);
    assert_refused(read_vectors(b"1 99999999999\n"), &["99999999999", "32768"]);
    for wrong in ["dog 1", "dog 1.5 2.5 3.5", "dog 1 nan"] {
        assert_refused(
            read_vectors(format!("cat 1 2\n{wrong}\n").as_bytes()),
            &["entry 2", "2 finite numbers"],
        );
    }
    Ok(())
}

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
    for (name, _) in
        ["lstm-float16.safetensors", "lstm-zip.pt", "lstm-legacy.pt"].iter().cycle().zip(0..1500)
    {
        fs::write(scratch.path().join(name), damage(&fs::read(fixture_path(name))?, rng))?;
        let weights = Weights::read(scratch.path().join(name))
            .map(|all| all.under(if name.ends_with("pt") { "model.encoder" } else { "encoder" }));
        refused += usize::from(
            weights.and_then(|weights| Rnn::from_weights(Cell::Lstm, &weights)).is_err(),
        );
    }
    let (config, mut recipe) = crate::models::small("awd-lstm");
    let mut train = |folder: &std::path::Path, steps| {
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

#[test]
fn renaming_keeps_every_tensor_or_is_refused() -> Outcome {
    let weights = named([("mlp.0.bias", list([1.0])), ("mlp.2.bias", list([2.0]))]);
    let renamed = weights.renamed(|name| name.replace("mlp.2", "mlp.1"))?;
    assert_eq!(renamed, named([("mlp.0.bias", list([1.0])), ("mlp.1.bias", list([2.0]))]));
    assert_refused(weights.renamed(|name| name.replace('2', "0")), &["mlp.0.bias twice"]);
    Ok(())
}

//! Pretrained word vectors.

use packrnn::text::{Unit, Vocabulary, WordVectors};
use packrnn::{Embedding, Tensor};

use crate::support::*;
use crate::text::{gzip, utf16};

pub const GLOVE: &str = "cat 1 2\n. . . 7 7\ncafe\u{301} -0.5 3e0\ncat 9 9\n";

pub fn binary_vectors(separator: &str) -> Vec<u8> {
    let record = |(word, vector): (&str, [f32; 2])| {
        [word.as_bytes(), b" ", vector.map(f32::to_le_bytes).as_flattened(), separator.as_bytes()]
            .concat()
    };
    [b"2 2\n".to_vec(), [("cat", [1.0, 2.0]), ("café", [-0.5, 3.0])].map(record).concat()].concat()
}

pub fn read_vectors(bytes: &[u8]) -> packrnn::Result<WordVectors> {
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

/// The vectors of café, dog and cat.
fn rows(vectors: &WordVectors) -> [&[f32]; 3] {
    [2, 3, 4].map(|id| vectors.get(id).unwrap_or_default())
}

#[test]
fn an_exact_word_beats_its_look_alike() -> Outcome {
    let file =
        " dog 0 0\ndog\u{a0} 1 1\ncafe\u{301} 2 2\n\u{feff}cat 3 3\ndog 4 4\ncafé 5 5\ndog 6 6\n";
    assert_eq!(rows(&read_vectors(file.as_bytes())?), [[5.0; 2], [4.0; 2], [3.0; 2]]);
    Ok(())
}

#[test]
fn a_word_may_hold_spaces_or_numbers_or_be_blank() -> Outcome {
    let plain = "dog 0.5 1.5\ncat 2.5 3.5\n";
    for word in ["new york", "web 2.0", "route 66", "to infinity", "1 2", "3.5", "", " ", "\u{a0}"]
    {
        let odd = format!("{word} 7.5 8.5\n");
        for (header, first, last) in [("", &*odd, ""), ("", "", &odd), ("3 2\n", &odd, "")] {
            let vectors = read_vectors(format!("{header}{first}{plain}{last}").as_bytes())?;
            assert_eq!(rows(&vectors), [&[][..], &[0.5, 1.5], &[2.5, 3.5]], "{word:?}");
        }
    }
    let characters = Vocabulary::new(Unit::Characters, [" "])?;
    let vectors = WordVectors::from_reader(&b"a 1 2\n  3 4\n"[..], "vectors", &characters)?;
    assert_eq!(vectors.get(2), Some(&[3.0, 4.0][..]));
    assert_eq!(rows(&read_vectors(b" 2 0.5 1.5\n dog 2.5 3.5\n")?)[1], [2.5, 3.5]);
    let too_wide = b"3 1\ndog 0.5 1.5\ncat 2.5 3.5\nweb 1 4.5\n";
    assert_refused(read_vectors(too_wide), &["entry 1", "1 finite"]);
    let binary = b"2 2\nnew york \0\0\x80?\0\0\x80?\ndog \0\0\x80?\0\0\x80?\n";
    assert_refused(read_vectors(binary), &["entry 1", "space", "as text"]);
    Ok(())
}

#[test]
fn a_named_encoding_applies_and_still_lets_utf8_match() -> Outcome {
    let folder = tempfile::tempdir()?;
    let (path, vocabulary) =
        (folder.path().join("vectors"), Vocabulary::new(Unit::Words, ["café"])?);
    let text = "café 1 2\n";
    for (label, bytes) in [
        ("latin1", b"caf\xe9 1 2\n".to_vec()),
        ("latin1", [b"1 2\ncaf\xe9 ", [1f32, 2.0].map(f32::to_le_bytes).as_flattened()].concat()),
        ("latin1", text.into()),
        ("utf-16le", utf16(text, u16::to_le_bytes)),
        ("utf-16le", text.into()),
    ] {
        std::fs::write(&path, &bytes)?;
        let vectors = WordVectors::read_encoded(&path, label, &vocabulary)?;
        assert_eq!(vectors.get(2), Some(&[1.0, 2.0][..]), "{bytes:?}");
    }
    Ok(())
}

#[test]
fn a_format_that_is_not_read_is_named() -> Outcome {
    assert_refused(read_vectors(&std::fs::read(fixture_path("lstm-zip.pt"))?), &["zip", "unpack"]);
    assert_refused(read_vectors(b"\xba\x16\x4f\x2f\x0c\0\0\0 a\n"), &["fastText .bin", ".vec"]);
    Ok(())
}

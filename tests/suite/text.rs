//! Text in the forms that people have it, vocabularies and batches.

use std::io::{Read, Write};

use packrnn::Rng;
use packrnn::text::{
    Batching, Corpus, CorpusBuilder, ParallelCorpus, TextReader, Unit, Vocabulary, VocabularyConfig,
};
use proptest::prelude::*;

use crate::support::*;

const CLEAN: &str = "un café noir\n\nzwei große Bären\n";

fn lines(bytes: impl Read + Send) -> packrnn::Result<Vec<String>> {
    TextReader::new(bytes, "sample.txt")?.collect()
}

fn learning(unit: Unit, max_size: Option<usize>, min_count: usize) -> CorpusBuilder {
    let mut config = VocabularyConfig::default();
    config.unit = unit;
    config.max_size = max_size;
    config.min_count = min_count;
    CorpusBuilder::learning(config)
}

fn learn(mut builder: CorpusBuilder, bytes: &[u8]) -> packrnn::Result<Corpus> {
    builder.read(TextReader::new(bytes, "sample.txt")?)?;
    builder.finish()
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub fn utf16(text: &str, order: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(order).collect()
}

/// A pipe that gives one byte at a time.
struct Trickle<'a>(&'a [u8]);

impl Read for Trickle<'_> {
    fn read(&mut self, out: &mut [u8]) -> std::io::Result<usize> {
        let len = out.len().min(1);
        self.0.read(&mut out[..len])
    }
}

#[test]
fn every_form_gives_what_the_clean_file_gives() -> Outcome {
    let marked = format!("\u{feff}{}", CLEAN.replace('\n', "\r\n"));
    let changes = [
        ("\n", "\r\n"),
        ("\n", "\r"),
        (" ", "\t"),
        (" ", "   "),
        (" ", "\u{a0}"),
        (" ", "\r"),
        (" ", "\u{2028}"),
        ("é", "e\u{301}"),
        ("n\n", "n"),
        ("\nz", "\n \u{feff}z"),
    ];
    let mut forms = changes.map(|(from, to)| CLEAN.replace(from, to).into_bytes()).to_vec();
    forms.extend([
        marked.clone().into(),
        utf16(&marked, u16::to_le_bytes),
        utf16(&marked, u16::to_be_bytes),
    ]);
    forms.extend([
        gzip(marked.as_bytes()),
        [gzip(&CLEAN.as_bytes()[..7]), gzip(&CLEAN.as_bytes()[7..])].concat(),
    ]);
    for form in &forms {
        assert_eq!(lines(&form[..])?, CLEAN.lines().collect::<Vec<_>>(), "{form:?}");
        assert_eq!(lines(Trickle(form))?, CLEAN.lines().collect::<Vec<_>>(), "{form:?}");
        for unit in [Unit::Words, Unit::Characters] {
            assert_eq!(
                learn(learning(unit, None, 1), form)?,
                learn(learning(unit, None, 1), CLEAN.as_bytes())?
            );
        }
    }
    for unmarked in [utf16(CLEAN, u16::to_le_bytes), utf16(CLEAN, u16::to_be_bytes)] {
        assert_eq!(lines(&unmarked[..])?, CLEAN.lines().collect::<Vec<_>>());
    }
    Ok(())
}

#[test]
fn another_encoding_is_refused_by_line_and_read_when_named() -> Outcome {
    let latin = &b"one\ntwo\ncaf\xe9\n"[..];
    assert_refused(lines(latin), &["sample.txt", "line 3", "TextReader::encoding"]);
    assert_eq!(TextReader::new(latin, "sample.txt")?.encoding("latin1")?.last().unwrap()?, "café");
    assert_refused(TextReader::new(latin, "sample.txt")?.encoding("klingon"), &["klingon"]);
    assert_refused(lines(&gzip(CLEAN.as_bytes())[..30]), &["sample.txt"]);
    assert_refused(TextReader::open("no/such/file"), &["no/such/file"]);
    Ok(())
}

#[test]
fn advice_on_bad_bytes_is_only_that_which_works() -> Outcome {
    for (bytes, replaced) in [
        (&b"f\xc3\xbcnf\ncut \xc3 short"[..], "cut \u{fffd} short"),
        (b"\xef\xbb\xbfmarked\nends \xe2\x82", "ends \u{fffd}"),
        (b"one\nze\0ro\0", "ze\u{fffd}ro\u{fffd}"),
    ] {
        let message = lines(bytes).unwrap_err().to_string();
        assert!(message.contains("line 2") && message.contains("replace_bad_bytes"), "{message}");
        assert!(message.contains("::encoding") && !message.contains("latin1"), "{message}");
        for source in [Box::new(bytes) as Box<dyn Read + Send>, Box::new(Trickle(bytes))] {
            assert_eq!(
                TextReader::new(source, "text")?.replace_bad_bytes().last().unwrap()?,
                replaced
            );
        }
    }
    Ok(())
}

#[test]
fn a_format_that_is_not_read_is_named() -> Outcome {
    let tar = [&b"corpus.txt"[..], &[0; 247], b"ustar\0"].concat();
    for (start, name) in [
        (&b"BZh91AY&SY\xc1\0"[..], "bzip2"),
        (b"\xfd7zXZ\0\0", "xz"),
        (b"\x28\xb5\x2f\xfd\0", "zstd"),
        (b"PK\x03\x04\x14\0", "zip"),
        (&gzip(&tar), "tar"),
        (b"\xff\xfe\0\0a\0\0\0", "UTF-32"),
    ] {
        assert_refused(lines(start), &["sample.txt", name]);
        assert_refused(
            TextReader::new(start, "text")?.encoding("latin1")?.last().unwrap(),
            &[name],
        );
    }
    assert_eq!(lines(&b"BZh is text"[..])?, ["BZh is text"]);
    Ok(())
}

#[test]
fn columns_choose_a_pair() -> Outcome {
    let open = || TextReader::new(&b"Hi.\tHallo!\tCC-BY\n\n\tleer\t\nalone\n"[..], "pairs");
    assert_refused(open()?.next_pair(), &["has 3", "TextReader::columns(1, 2)"]);
    let mut pairs = open()?.columns(2, 1)?;
    for expected in [["Hallo!", "Hi."], ["", ""], ["leer", ""]] {
        assert_eq!(pairs.next_pair()?.unwrap(), expected);
    }
    assert_refused(pairs.next_pair(), &["line 4", "has 1"]);
    assert_refused(open()?.columns(0, 1), &["columns", "0"]);
    Ok(())
}

#[test]
fn a_huge_word_is_one_token() -> Outcome {
    let text = format!("a {} b\nc", "x".repeat(1_000_000));
    let vocabulary = Vocabulary::new(Unit::Words, ["a", "b", "c"])?;
    let corpus = learn(CorpusBuilder::new(&vocabulary), text.as_bytes())?;
    assert_eq!(vocabulary.decode(&corpus.ids()[1..])?, "a <unk> b\nc\n");
    Ok(())
}

#[test]
fn a_huge_line_reads_as_a_stream_but_not_as_a_line() -> Outcome {
    for (unit, repeated, tokens) in [
        (Unit::Words, "cafe\u{301}  x ", 2),
        (Unit::Characters, " e\u{301}\u{a0} b", 4),
        (Unit::Characters, "e\u{301}", 1),
    ] {
        let text = format!("y{}", repeated.repeat(400_000));
        let corpus = learn(learning(unit, None, 1), text.as_bytes())?;
        assert_eq!(
            (corpus.lines().count(), corpus.tokens()),
            (1, 400_000 * tokens + 1 + usize::from(unit == Unit::Characters))
        );
        assert!(corpus.vocabulary().size() <= 6);
        assert_refused(lines(text.as_bytes()), &["line 1", "longer"]);
    }
    Ok(())
}

#[test]
fn reserved_words_caps_and_unseen_words_have_their_meaning() -> Outcome {
    let text = b"a <eos> a <unk> b\nb a c\n";
    let corpus = learn(learning(Unit::Words, None, 1), text)?;
    assert_eq!(corpus.ids(), [1, 2, 4, 2, 0, 3, 1, 3, 2, 5, 1]);
    assert_eq!(corpus.vocabulary().encode("c unseen <eos>")?, [5, Vocabulary::UNKNOWN, 4]);
    assert_eq!(
        learn(learning(Unit::Words, None, 2), text)?.vocabulary(),
        &Vocabulary::new(Unit::Words, ["a", "b"])?
    );
    assert_eq!(
        learn(learning(Unit::Words, Some(3), 1), text)?.vocabulary(),
        &Vocabulary::new(Unit::Words, ["a"])?
    );
    assert_refused(Vocabulary::new(Unit::Words, ["a", "a"]), &["\"a\" again"]);
    assert_refused(corpus.vocabulary().decode(&[6]), &["0..6"]);
    Ok(())
}

#[test]
fn parallel_text_cannot_shift() -> Outcome {
    let builders = || [(); 2].map(|()| learning(Unit::Words, None, 1));
    let reader = |text: &'static str, name| TextReader::new(text.as_bytes(), name).unwrap();
    let two_files = ParallelCorpus::read(
        [reader("a\rb\n\nc\u{2028}d\n", "de"), reader("x\r\n\r\ny", "en")],
        builders(),
    )?;
    assert_eq!(
        ParallelCorpus::read_tab_separated(reader("a b\tx\n\nc d\t\ty\n", "tsv"), builders())?,
        two_files
    );
    assert_refused(
        ParallelCorpus::read([reader("a\nb\nc", "de"), reader("x\ny\n", "en")], builders()),
        &["en: has 2 lines", "de has 3"],
    );
    assert_refused(
        ParallelCorpus::read_tab_separated(reader("a\tx\nb\tc\ty\n", "tsv"), builders()),
        &["line 2", "has 3"],
    );
    Ok(())
}

#[cfg(feature = "tokenizers")]
#[test]
fn learnt_subwords_restore_raw_text_and_are_always_the_same() -> Outcome {
    let text = "Two men, in T-shirts, aren't \"running\".\nThe runner runs; the men run.\n";
    let corpus = learn(learning(Unit::Subwords, Some(40), 1), text.as_bytes())?;
    assert_eq!(corpus.vocabulary().decode(&corpus.ids()[1..])?, text);
    assert!(corpus.vocabulary().size() == 40 && corpus.tokens() < text.len());
    assert_eq!(learn(learning(Unit::Subwords, Some(40), 1), text.as_bytes())?, corpus);
    Ok(())
}

/// A `tokenizer.json` with BPE dropout.
#[cfg(feature = "tokenizers")]
pub const DROPPING_TOKENIZER: &str = r#"{
    "pre_tokenizer": {"type": "Whitespace"},
    "model": {"type": "BPE", "dropout": 0.5, "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"]}
}"#;

#[cfg(feature = "tokenizers")]
#[test]
fn bpe_dropout_is_off_in_a_tokenizer_and_in_a_stored_vocabulary() -> Outcome {
    let folder = tempfile::tempdir()?;
    let (given, stored) = (folder.path().join("tokenizer.json"), folder.path().join("stored.json"));
    std::fs::write(&given, DROPPING_TOKENIZER)?;
    std::fs::write(
        &stored,
        format!(r#"{{"unit": "subwords", "tokenizer": {DROPPING_TOKENIZER}}}"#),
    )?;
    for vocabulary in [Vocabulary::from_tokenizer(given)?, Vocabulary::read(stored)?] {
        assert_eq!(vocabulary.encode(&"ab ".repeat(50))?, [4; 50]);
    }
    Ok(())
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn batches_hold_every_example_once_within_their_size(
        lengths in prop::collection::vec(0..30usize, 0..60),
        size in 1..40usize,
        pool in 0..4usize,
        by_tokens: bool,
    ) {
        let batching = if by_tokens { Batching::tokens(size) } else { Batching::sequences(size) }
            .bucketed(pool);
        let batches = batching.shuffled(&lengths, &mut Rng::new(1))?;
        for batch in &batches {
            let cost = if by_tokens {
                batch.iter().map(|&index| lengths[index]).sum()
            } else {
                batch.len()
            };
            prop_assert!(batch.len() == 1 || !batch.is_empty() && cost <= size);
            prop_assert!(pool == 0 || batch.is_sorted_by_key(|&index| lengths[index]));
        }
        let mut all = batches.concat();
        all.sort();
        prop_assert_eq!(all, (0..lengths.len()).collect::<Vec<_>>());
    }
}

#[cfg(feature = "tokenizers")]
#[test]
fn a_vocabulary_has_a_file_and_unknown_subwords_are_id_0() -> Outcome {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("vocabulary.json");
    for unit in [Unit::Words, Unit::Characters, Unit::Subwords] {
        let corpus = learn(learning(unit, Some(20), 1), b"ab ba ab\n")?;
        corpus.vocabulary().write(&path)?;
        let vocabulary = Vocabulary::read(&path)?;
        assert_eq!(&vocabulary, corpus.vocabulary());
        assert_eq!(vocabulary.encode("ab z")?.last(), Some(&Vocabulary::UNKNOWN), "{unit:?}");
        assert_eq!(vocabulary.decode(&vocabulary.encode("ab z ba")?)?, "ab <unk> ba", "{unit:?}");
    }
    Ok(())
}

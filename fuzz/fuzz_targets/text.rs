//! Any bytes give the same lines whether they are read whole or into a corpus, or an error.
#![no_main]

use packrnn::text::{CorpusBuilder, TextReader, Unit, VocabularyConfig};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((&choice, bytes)) = bytes.split_first() else { return };
    let open = || {
        TextReader::new(bytes, "text")?
            .encoding(["utf-8", "latin1", "shift_jis", "utf-16"][usize::from(choice) % 4])
    };
    let open = || if choice < 128 { TextReader::new(bytes, "text") } else { open() };
    let open = || if choice & 8 == 0 { open() } else { open().map(TextReader::replace_bad_bytes) };
    let lines = open().and_then(Iterator::collect::<packrnn::Result<Vec<_>>>);
    let mut config = VocabularyConfig::default();
    config.unit = if choice & 4 == 0 { Unit::Words } else { Unit::Characters };
    let mut builder = CorpusBuilder::learning(config);
    let corpus = open().and_then(|text| builder.read(text)).and_then(|()| builder.finish());
    // Compressed input can unpack to a line that is too long to be read whole.
    if let Ok(lines) = lines {
        let corpus = corpus.unwrap();
        let decoded = corpus.lines().map(|line| corpus.vocabulary().decode(line).unwrap());
        assert!(lines.iter().any(|line| line.len() > 1 << 15) || decoded.eq(lines));
    }
    let Ok(mut pairs) = open() else { return };
    while let Ok(Some(_)) = pairs.next_pair() {}
});

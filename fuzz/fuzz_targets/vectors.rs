//! Any bytes give finite vectors of one width, or an error.
#![no_main]

use packrnn::text::{Unit, Vocabulary, WordVectors};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let vocabulary = Vocabulary::new(Unit::Words, ["a", "1", "é"]).unwrap();
    let Ok(vectors) = WordVectors::from_reader(bytes, "vectors", &vocabulary) else { return };
    for vector in (0..5).filter_map(|id| vectors.get(id)) {
        assert!(vector.len() == vectors.width() && vector.iter().all(|x| x.is_finite()));
    }
});

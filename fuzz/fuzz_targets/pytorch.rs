//! Any bytes give tensors that fill their shapes, or an error.
#![no_main]

use packrnn::Weights;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let path = std::env::temp_dir().join(format!("packrnn-fuzz-{}.pt", std::process::id()));
    std::fs::write(&path, bytes).unwrap();
    for (_, tensor) in Weights::read(&path).unwrap_or_default() {
        assert_eq!(tensor.values().unwrap().len(), tensor.shape().iter().product::<usize>());
    }
    std::fs::remove_file(path).unwrap();
});

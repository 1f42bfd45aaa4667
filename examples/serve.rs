//! Several threads answer requests from one translator, which is loaded once and never locked.
//!
//! ```sh
//! cargo run --release -- nmt train --out numbers
//! cargo run --release --example serve -- numbers "zwei hundert" "neun tausend drei"
//! ```

use anyhow::{Context, Result};
use packrnn::models::{TranslateOptions, Translator};

fn answer(model: &Translator, request: &str) -> Result<String> {
    let mut lines = model.translate(&[request], &TranslateOptions::default())?;
    Ok(lines.remove(0).remove(0).text)
}

/// Inference takes `&self`, so a reference or an `Arc` is all that a thread needs.
pub(crate) fn serve(model: &Translator, requests: &[&str], threads: usize) -> Result<Vec<String>> {
    let work = |own: &[&str]| own.iter().map(|request| answer(model, request)).collect::<Vec<_>>();
    std::thread::scope(|scope| {
        let shares = requests.chunks(requests.len().div_ceil(threads).max(1));
        let workers: Vec<_> = shares.map(|own| scope.spawn(move || work(own))).collect();
        workers.into_iter().flat_map(|worker| worker.join().expect("no panic")).collect()
    })
}

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let arguments: Vec<_> = arguments.iter().map(String::as_str).collect();
    let (folder, requests) = arguments.split_first().context("give a folder, and sentences")?;
    let answers = serve(&Translator::load(folder)?, requests, 4)?;
    for (request, answer) in requests.iter().zip(answers) {
        println!("{request} -> {answer}");
    }
    Ok(())
}

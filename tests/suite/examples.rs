//! The examples learn their tasks.

use packrnn::text::TextReader;
use packrnn::{Cell, Layout, Module, Optimizer, Rng};

use crate::support::*;

#[allow(dead_code)]
#[path = "../../examples/classifier.rs"]
mod classifier;
#[allow(dead_code)]
#[path = "../../examples/encoder_decoder.rs"]
mod encoder_decoder;
#[allow(dead_code)]
#[path = "../../examples/episodes.rs"]
mod episodes;
#[allow(dead_code)]
#[path = "../../examples/language_model.rs"]
mod language_model;
#[allow(dead_code)]
#[path = "../../examples/matcher.rs"]
mod matcher;
#[allow(dead_code)]
#[path = "../../examples/regressor.rs"]
mod regressor;
#[allow(dead_code)]
#[path = "../../examples/serve.rs"]
mod serve;
#[allow(dead_code)]
#[path = "../../examples/tagger.rs"]
mod tagger;
#[allow(dead_code)]
#[path = "../../examples/transcriber.rs"]
mod transcriber;
#[allow(dead_code)]
#[path = "../../examples/tutorial.rs"]
mod tutorial;

#[test]
fn the_tutorial_serves_what_it_has_learnt() -> Outcome {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("model.safetensors");
    tutorial::train_and_save(&path)?;
    let [not_very_bad, very_bad] = tutorial::load_and_serve(&path)?;
    assert!(not_very_bad > 0.995 && very_bad < 0.005, "{not_very_bad}, {very_bad}");
    Ok(())
}

#[test]
fn the_blocks_of_the_tutorial_are_its_example() {
    let blocks = include_str!("../../docs/tutorial.md").split("```").skip(1).step_by(2);
    let code: Vec<_> = blocks.map(|block| block.trim_start_matches("rust").trim()).collect();
    let (_title, example) = include_str!("../../examples/tutorial.rs").split_once("\n\n").unwrap();
    assert_eq!(code.join("\n\n"), example.trim());
}

#[test]
fn the_language_model_learns_alike_in_both_layouts() -> Outcome {
    for cell in [Cell::Lstm, Cell::Gru] {
        let loss = language_model::train(cell, Layout::TimeMajor)?;
        assert!(loss < 0.5, "{loss}");
        assert_eq!(language_model::train(cell, Layout::BatchFirst)?, loss);
    }
    Ok(())
}

#[test]
fn the_classifier_follows_pytorch_for_ten_steps() -> Outcome {
    let case = case("models", "classifier");
    let mut model = classifier::Classifier::new(4, &mut Rng::new(1))?;
    model.load_weights(&case.under("before"))?;
    let (mut optimizer, mut rng) = (Optimizer::adam(0.02), Rng::new(3));
    let losses = (0..10)
        .map(|_| model.learn(&mut optimizer, &classifier::batch(8, &mut rng).unwrap()).unwrap());
    assert_close("losses", &list(losses), &get(&case, "losses"));
    assert_weights_within(1e-4, &model.weights(), &case.under("after"));
    Ok(())
}

#[test]
fn the_other_examples_are_over_95_percent_right_on_new_data() -> Outcome {
    let accuracies = [
        classifier::train()?,
        tagger::train(&tagger::sample())?.0 as f32,
        transcriber::train()?,
        episodes::train()?,
        matcher::train()?,
        encoder_decoder::train()?,
    ];
    assert!(accuracies.iter().all(|&accuracy| accuracy > 0.95), "{accuracies:?}");
    Ok(())
}

#[test]
fn the_tagger_reads_the_words_of_conllu_and_names_a_bad_line() -> Outcome {
    let read = |text: &str| tagger::read_conllu(TextReader::new(text.as_bytes(), "a test")?);
    let text = "# sent_id = 1\n1-2\tdon't\t_\t_\n1\tdo\tdo\tAUX\t_\n2\tn't\tnot\tPART\n2.1\tgo\tgo\tVERB\n\n\n\
                1\t10 000\t10 000\tNUM\r\n2\t#\t#\tSYM";
    let expected = [[("do", "AUX"), ("n't", "PART")], [("10 000", "NUM"), ("#", "SYM")]];
    assert_eq!(read(text)?, expected.map(|own| own.map(|(word, tag)| (word.into(), tag.into()))));
    assert!(read("1\ta\ta\tDET\n2 dog dog NOUN").unwrap_err().to_string().contains("line 2"));
    assert!(read("# only a comment").unwrap_err().to_string().contains("no sentences"));
    Ok(())
}

#[test]
fn the_regressor_learns_the_mean_and_the_noise() -> Outcome {
    let (error, deviation) = regressor::train()?;
    assert!(error < 0.13 && (deviation / error - 1.0).abs() < 0.2, "{error}, {deviation}");
    Ok(())
}

#[test]
fn the_server_answers_each_key_that_its_clients_send() -> Outcome {
    let answered = |flags: &str| {
        let flags = format!("serve --units 16 --clients 10 --rounds 50 {flags}");
        let (answered, latencies) = serve::simulate(&clap::Parser::parse_from(flags.split(' ')))?;
        assert_eq!(latencies.len(), 50);
        anyhow::Ok(answered)
    };
    assert_eq!(answered("--precision int8")?, 500);
    assert!((400..600).contains(&answered("--ready 0.5 --keys 3")?));
    Ok(())
}

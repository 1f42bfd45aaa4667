//! Beam search and the translator.

use packrnn::autograd::Score;
use packrnn::models::{Event, NmtConfig, NmtRecipe, Run, Search, TranslateOptions, Translator};
use packrnn::ndarray::{Array2, Axis};
use packrnn::text::{
    Bleu, CorpusBuilder, ParallelCorpus, TextReader, Unit, Vocabulary, VocabularyConfig,
};
use packrnn::{Attention, Cell, Rng, Tape};

use crate::models::{small_translator, vocabulary};
use crate::support::*;

fn untrained(target: &Vocabulary) -> Outcome<Translator> {
    let (mut config, _) = small_translator();
    (config.init_range, config.num_layers) = (Some(1.0), 2);
    Ok(Translator::new(config, &vocabulary(), target, &mut Rng::new(3))?)
}

fn searching(search: Search, max_length: usize) -> TranslateOptions {
    let mut options = TranslateOptions::default();
    (options.search, options.max_length) = (search, Some(max_length));
    options
}

#[test]
fn a_beam_of_one_is_greedy_decoding() -> Outcome {
    for seed in 0..20 {
        let table = Tape::inference()
            .log_softmax(&random(&[36, 6], &mut Rng::new(seed)), 1)?
            .value()
            .to_array::<packrnn::ndarray::Ix2>()?;
        let (mut greedy, mut context) = (Vec::new(), 0);
        while let Some(token @ 1..) = (0..6)
            .max_by(|&a, &b| table[[context, a]].total_cmp(&table[[context, b]]))
            .filter(|_| greedy.len() < 9)
        {
            greedy.push(token as u32);
            context = (context * 6 + token) % 36;
        }
        let mut contexts = vec![0];
        let found = Search::beam(1).run(&[9], 0, 0, |parents, tokens| {
            contexts = parents
                .iter()
                .zip(tokens)
                .map(|(&row, &token)| (contexts[row] * 6 + token as usize) % 36)
                .collect();
            Ok(table.select(Axis(0), &contexts).into())
        })?;
        assert_eq!(found[0][0].tokens, greedy);
    }
    Ok(())
}

#[test]
fn a_wide_beam_is_exhaustive_search() -> Outcome {
    let model = untrained(&Vocabulary::new(Unit::Words, ["a", "b"])?)?;
    let mut all = vec![vec![]];
    for shorter in 0..13 {
        all.extend(["<unk>", "a", "b"].map(|word| [&all[shorter][..], &[word]].concat()));
    }
    let scores = model.score(
        &all.iter().map(|words| ["w3 w5".to_owned(), words.join(" ")]).collect::<Vec<_>>(),
    )?;
    for penalty in [0.0, 1.0] {
        let mut ranked: Vec<_> = all
            .iter()
            .zip(&scores)
            .map(|(words, score)| {
                (
                    score.log_probability as f32 / (score.tokens as f32).powf(penalty),
                    words.join(" "),
                )
            })
            .collect();
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
        let found = model
            .translate(
                &["w3 w5"],
                &searching(Search::beam(40).n_best(40).length_penalty(penalty), 3),
            )?
            .remove(0);
        assert_eq!(
            found.iter().map(|one| &one.text).collect::<Vec<_>>(),
            ranked.iter().map(|(_, text)| text).collect::<Vec<_>>()
        );
        assert_close(
            "scores",
            &list(found.iter().map(|one| one.score)),
            &list(ranked.iter().map(|(score, _)| *score)),
        );
    }
    Ok(())
}

#[test]
fn a_sentence_translates_the_same_alone_as_in_a_batch() -> Outcome {
    let model = untrained(&vocabulary())?;
    let lines = ["w2 w3 w4 w5 w6 w7", "", "w9", "w4 new w4", " "];
    for options in [searching(Search::beam(1), 8), searching(Search::beam(4).n_best(3), 8)] {
        let together = model.translate(&lines, &options)?;
        for (line, expected) in lines.iter().zip(&together) {
            assert_eq!(&model.translate(&[line], &options)?[0], expected);
            assert_close(
                "attention",
                &expected[0].attention.sum_axis(Axis(1)).into(),
                &list(vec![1.0; expected[0].target.len()]),
            );
        }
        assert_eq!([&together[1][0].text, &together[4][0].text], ["", ""]);
    }
    Ok(())
}

#[test]
fn an_unknown_word_is_replaced_by_the_source_word_it_attends_to() -> Outcome {
    let model = untrained(&Vocabulary::new(Unit::Words, [""; 0])?)?;
    let mut options = searching(Search::beam(4).n_best(4), 3);
    options.replace_unknown = true;
    let found = model
        .translate(&["w2 Zürich w7"], &options)?
        .remove(0)
        .into_iter()
        .find(|one| one.target.len() == 3)
        .unwrap();
    for (word, weights) in found.text.split(' ').zip(found.attention.rows()) {
        let at = ["w2", "Zürich", "w7"].iter().position(|source| *source == word).unwrap();
        assert!(weights.iter().all(|&weight| weight <= weights[at]));
    }
    Ok(())
}

#[test]
fn bad_searches_and_queries_are_refused() -> Outcome {
    let step = |value: f32, rows: usize| {
        move |_: &[usize], _: &[u32]| Ok(Array2::from_elem((rows, 3), value).into())
    };
    assert_refused(Search::beam(usize::MAX).run(&[3], 0, 0, step(0.0, 1)), &["beam", "4096"]);
    assert_refused(Search::beam(2).n_best(0).run(&[3], 0, 0, step(0.0, 1)), &["n_best", "0"]);
    assert_refused(Search::beam(2).run(&[3], 0, 0, step(0.0, 2)), &["[1, ", "[2, 3]"]);
    assert_refused(Search::beam(2).run(&[3], 0, 0, step(f32::NAN, 1)), &["NaN"]);
    assert_refused(Attention::new(Score::Dot, 2, 3, &mut Rng::new(1)), &["2", "3"]);
    let attention = Attention::new(Score::Dot, 2, 2, &mut Rng::new(1))?;
    let tape = Tape::inference();
    let memory =
        tape.memory(&attention, &crate::recurrence::random_pack(&[0, 2], 2, &mut Rng::new(1)))?;
    assert_eq!(
        values(tape.attend(&attention, &memory, &Array2::<f32>::ones((2, 2)))?.context().value())
            [..2],
        [0.0; 2]
    );
    assert_refused(
        tape.attend(&attention, &memory, &Array2::<f32>::ones((3, 2))),
        &["query", "[2, 2]", "[3, 2]"],
    );
    Ok(())
}

#[allow(dead_code)]
#[path = "../../src/bin/packrnn/demo.rs"]
mod demo;

#[test]
fn each_cell_and_each_attention_learns_the_generated_task() -> Outcome {
    let mut lines = demo::numbers(3100, &mut Rng::new(1));
    let held_out = lines.split_off(3000);
    let (sources, references): (Vec<_>, Vec<_>) =
        held_out.iter().map(|line| line.split_once('\t').unwrap()).unzip();
    let text = lines.concat() + "\tno source\n" + &"eins ".repeat(201) + "\tone\n";
    let pairs = ParallelCorpus::read_tab_separated(
        TextReader::new(text.as_bytes(), "pairs")?,
        [(); 2].map(|()| CorpusBuilder::learning(VocabularyConfig::default())),
    )?;
    for (cell, attention, layers) in [
        (Cell::Lstm, Score::General, 1),
        (Cell::Gru, Score::Dot, 2),
        (Cell::Gru, Score::Additive, 1),
    ] {
        let mut config = NmtConfig::default();
        let mut recipe = NmtRecipe::default();
        let mut notes = String::new();
        config.cell = cell;
        config.attention = attention;
        config.num_layers = layers;
        config.embedding_size = 16;
        config.hidden_size = 48;
        config.dropout = 0.0;
        recipe.optimization.rate = 1e-2;
        recipe.optimization.epochs = 10;
        recipe.batching = packrnn::text::Batching::tokens(200).bucketed(100);
        recipe.optimization.decay = packrnn::models::Decay::Epochs;
        recipe.optimization.decay_after = 7;
        let mut model = Translator::new(
            config,
            pairs.source().vocabulary(),
            pairs.target().vocabulary(),
            &mut Rng::new(1),
        )?;
        let listen = |event: &Event| {
            if let Event::Note { text, .. } = event {
                notes += text;
            }
        };
        model.train(&pairs, None, &recipe, Run::in_memory().observe(listen))?;
        assert!(notes.contains("skipping 1 with an empty side, and 1 with"), "{notes}");
        let mut bleu = Bleu::new();
        model
            .translate(&sources, &TranslateOptions::default())?
            .iter()
            .zip(&references)
            .for_each(|(found, reference)| bleu.add(&found[0].text, reference));
        assert!(bleu.score() > 90.0, "{cell:?}, {attention:?}: {}", bleu.score());
    }
    Ok(())
}

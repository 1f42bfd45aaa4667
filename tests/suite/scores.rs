//! BLEU and chrF, alone, in validation and in a translator's evaluation.

use std::collections::HashMap;

use packrnn::Rng;
use packrnn::models::{Event, Metric, Run, Search, TranslateOptions, Translator};
use packrnn::text::{Bleu, Chrf, CorpusBuilder, ParallelCorpus, Tokenize, Unit, VocabularyConfig};

use crate::models::small_translator;
use crate::support::*;

#[derive(serde::Deserialize)]
struct Case {
    translations: Vec<String>,
    references: Vec<String>,
    bleu: HashMap<Tokenize, f64>,
    chrf: f64,
}

#[test]
fn bleu_and_chrf_match_sacrebleu() -> Outcome {
    let cases: Vec<Case> = serde_json::from_slice(&std::fs::read(fixture_path("scores.json"))?)?;
    assert!(cases.len() > 10);
    for case in cases {
        let pairs = || case.translations.iter().zip(&case.references);
        let tokenized = case.bleu.iter().map(|(&tokenize, &score)| (Bleu::with(tokenize), score));
        for (mut bleu, expected) in tokenized.chain([(Bleu::new(), case.bleu[&Tokenize::None])]) {
            pairs().for_each(|(translation, reference)| bleu.add(translation, reference));
            assert!((bleu.score() - expected).abs() < 1e-9, "{bleu:?} for {expected}");
        }
        let mut chrf = Chrf::new();
        pairs().for_each(|(translation, reference)| chrf.add(translation, reference));
        assert!((chrf.score() - case.chrf).abs() < 1e-9, "{chrf:?} for {}", case.chrf);
    }
    Ok(())
}

#[test]
fn bleu_knows_the_references_that_it_cannot_score() {
    for (tokenize, reference, is_meaningful) in [
        (Tokenize::V13a, "A cat sat on it.", true),
        (Tokenize::V13a, "Two words", false),
        (Tokenize::V13a, "猫坐在垫子上", false),
        (
            Tokenize::V13a,
            "猫坐在一块很大的垫子上, 狗在外面的花园里跑来跑去, 鸟在树上高兴地唱歌.",
            false,
        ),
        (Tokenize::None, "猫 坐 在 垫子 上", true),
        (Tokenize::Char, "猫坐在垫子上", true),
    ] {
        let mut bleu = Bleu::with(tokenize);
        bleu.add(reference, reference);
        assert_eq!(bleu.is_meaningful(), is_meaningful, "{reference}");
    }
}

fn corpus(pairs: &[[&str; 2]], builders: [CorpusBuilder; 2]) -> packrnn::Result<ParallelCorpus> {
    let [mut source, mut target] = builders;
    for [source_line, target_line] in pairs {
        source.push_line(source_line)?;
        target.push_line(target_line)?;
    }
    ParallelCorpus::new(source.finish()?, target.finish()?)
}

/// Learns `train` by heart, and returns the model and the last validation on `valid`.
fn memorise(
    unit: Unit,
    train: &[[&str; 2]],
    valid: &[[&str; 2]],
    best_by: Metric,
    tokenize: Option<Tokenize>,
) -> packrnn::Result<(Translator, Event)> {
    let mut tokens = VocabularyConfig::default();
    tokens.unit = unit;
    let train = corpus(train, [tokens.clone(), tokens].map(CorpusBuilder::learning))?;
    let (source, target) = (train.source().vocabulary(), train.target().vocabulary());
    let valid = corpus(valid, [source, target].map(|own| CorpusBuilder::new(own).keeping_text()))?;
    let (mut config, mut recipe) = small_translator();
    (config.embedding_size, config.hidden_size, recipe.tokenize) = (8, 16, tokenize);
    let own = &mut recipe.optimization;
    (own.epochs, own.valid_every, own.best_by) = (100, Some(100), best_by);
    let (mut model, mut last) = (Translator::new(config, source, target, &mut Rng::new(1))?, None);
    let run = Run::in_memory().observe(|event| last = Some(event.clone()));
    model.train(&train, Some(&valid), &recipe, run)?;
    Ok((model, last.unwrap()))
}

#[test]
fn validation_gives_the_scores_of_evaluation_with_the_references_as_they_are() -> Outcome {
    let train = [["a", "A cat, a dog, a bird."], ["b", "It costs $3.50 (or less)."]];
    let valid = [["a", "A cat, a dog, an owl."], ["b", "It costs $3.50 (or more)."]];
    let (model, event) = memorise(Unit::Words, &train, &valid, Metric::Bleu, None)?;
    let mut greedy = TranslateOptions::default();
    greedy.search = Search::beam(1);
    let found = model.evaluate(&valid, &greedy, Tokenize::V13a)?;
    assert_eq!(found.translations, train.map(|[_, target]| target));
    let Event::Validation { loss, bleu, chrf, samples, .. } = event else { panic!("{event:?}") };
    assert_eq!((bleu, chrf), (Some(found.bleu.score()), Some(found.chrf.score())));
    assert!((loss - found.likelihood.loss()).abs() < 1e-5);
    assert_eq!([&samples[1].reference, &samples[1].translation], [valid[1][1], train[1][1]]);
    assert_refused(model.evaluate(&valid[..0], &greedy, Tokenize::V13a), &["at least one pair"]);
    Ok(())
}

#[test]
fn validation_never_shows_a_bleu_that_the_script_makes_meaningless() -> Outcome {
    let pairs = [["a", "猫坐在垫子上"], ["b", "狗跑得很快"]];
    let validate =
        |best_by, tokenize| memorise(Unit::Characters, &pairs, &pairs, best_by, tokenize);
    for (tokenize, expected) in [(None, Some(100.0)), (Some(Tokenize::V13a), None)] {
        let (_, event) = validate(Metric::Chrf, tokenize)?;
        let Event::Validation { bleu, chrf, .. } = event else { panic!("{event:?}") };
        assert_eq!((bleu, chrf), (expected, Some(100.0)));
    }
    assert_refused(validate(Metric::Bleu, Some(Tokenize::V13a)), &["best_by", "means nothing"]);
    Ok(())
}

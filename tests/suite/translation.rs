//! Ensembles, tied embeddings, a minimum length, and what a translation tells of its tokens.

use packrnn::models::{Ensemble, Run, Search, TranslateOptions, Translator};
use packrnn::text::{ParallelCorpus, Unit, Vocabulary};
use packrnn::{Module, Rng};

use crate::models::{lines, small_translator, vocabulary};
use crate::support::*;

/// An untrained model with strong opinions. Those of odd seeds are tied.
pub fn opinionated(seed: u64) -> packrnn::Result<Translator> {
    let (mut config, _) = small_translator();
    (config.init_range, config.tied) = (Some(1.0), seed % 2 == 1);
    Translator::new(config, &vocabulary(), &vocabulary(), &mut Rng::new(seed))
}

fn searching(search: Search, max_length: usize) -> TranslateOptions {
    let mut options = TranslateOptions::default();
    (options.search, options.max_length) = (search, Some(max_length));
    options
}

#[test]
fn an_ensemble_gives_each_token_the_mean_of_its_models_probabilities() -> Outcome {
    let models = [opinionated(1)?, opinionated(2)?];
    // This finds every translation of at most one token.
    let everything = searching(Search::beam(1).n_best(12), 1);
    let ensemble = Ensemble::new(&models)?;
    let together = ensemble.translate(&["w3 w5"], &everything)?.remove(0);
    assert_eq!(together.len(), 12);
    for found in together {
        let mut mean = vec![0.0; found.target.len() + 1];
        for model in &models {
            let all = model.translate(&["w3 w5"], &everything)?.remove(0);
            let own = all.into_iter().find(|own| own.text == found.text).unwrap();
            for (mean, log_probability) in mean.iter_mut().zip(own.token_log_probabilities) {
                *mean += log_probability.exp() / 2.0;
            }
        }
        let probabilities = found.token_log_probabilities.iter().map(|log| log.exp());
        assert_close(&found.text, &list(probabilities), &list(mean));
        let scored = ensemble.score(&[["w3 w5", &found.text]])?[0].log_probability as f32;
        assert_close("score", &scored.into(), &found.log_probability.into());
    }
    Ok(())
}

#[test]
fn an_ensemble_needs_models_with_the_same_vocabularies() -> Outcome {
    let other = Vocabulary::new(Unit::Words, ["a"])?;
    let stranger = Translator::new(small_translator().0, &vocabulary(), &other, &mut Rng::new(1))?;
    assert_refused(Ensemble::new(&[opinionated(1)?, stranger]), &["model 2", "vocabularies"]);
    assert_refused(Ensemble::new(&[]), &["at least one"]);
    Ok(())
}

#[test]
fn a_minimum_length_gives_the_best_translations_that_are_long_enough() -> Outcome {
    let model = opinionated(2)?;
    let texts = |search: Search| -> Outcome<Vec<String>> {
        let found = model.translate(&["w3 w5"], &searching(search, 2))?.remove(0);
        Ok(found.into_iter().map(|one| one.text).collect())
    };
    let mut expected = texts(Search::beam(133).n_best(133))?;
    expected.retain(|text| text.contains(' '));
    assert_eq!(texts(Search::beam(121).n_best(121).min_length(2))?, expected);
    assert_eq!(texts(Search::beam(1).n_best(3).min_length(2))?.len(), 3);
    assert_refused(
        model.translate(&["w3"], &searching(Search::beam(1).min_length(3), 2)),
        &["min_length", "max_length"],
    );
    let mut long = TranslateOptions::default();
    long.search = long.search.min_length(50);
    assert_eq!(model.translate(&["w3"], &long)?[0][0].target.len(), 50);
    Ok(())
}

#[test]
fn a_translation_has_a_score_and_a_source_token_for_each_of_its_tokens() -> Outcome {
    let options = searching(Search::beam(3).n_best(3).min_length(4), 6);
    for found in opinionated(1)?.translate(&["w2 w3 w4 w5", "w9 w2"], &options)?.concat() {
        let scores = &found.token_log_probabilities;
        assert_eq!([scores.len() - 1, found.alignment.len()], [found.target.len(); 2]);
        assert_close("sum", &scores.iter().sum::<f32>().into(), &found.log_probability.into());
        for (weights, &aligned) in found.attention.rows().into_iter().zip(&found.alignment) {
            assert!(weights.iter().all(|&weight| weight <= weights[aligned]));
        }
    }
    Ok(())
}

#[test]
fn a_tied_translator_learns_one_matrix_for_both_uses_and_is_stored() -> Outcome {
    let (mut model, folder) = (opinionated(1)?, tempfile::tempdir()?);
    let pairs = ParallelCorpus::new(lines(20, 1), lines(20, 2))?;
    let before = get(&model.weights(), "target.weight");
    model.train(&pairs, None, &small_translator().1, Run::in_memory())?;
    model.save(&folder)?;
    let weights = Translator::load(&folder)?.weights();
    assert_eq!(weights, model.weights());
    assert_eq!(get(&weights, "output.weight"), get(&weights, "target.weight"));
    // `<unk>` is never read here, so only its use in the output layer can have changed its row.
    let unknown = Vocabulary::UNKNOWN as usize * 5;
    assert_ne!(values(&before)[unknown], values(&get(&weights, "target.weight"))[unknown]);
    Ok(())
}

//! A language model's next token, top-p, text as it comes, and white space.

use std::collections::BTreeSet;

use packrnn::models::{Context, LanguageModel, Run, Sampling};
use packrnn::text::{CorpusBuilder, TextReader, Unit, Vocabulary, VocabularyConfig};
use packrnn::{Rng, State};

use crate::models::{small, token_scores, vocabulary};
use crate::support::*;

const END: u32 = Vocabulary::END;
const CODE: &str = "def f(x):\n    if x:\n\t\treturn  'é猫' \n\n";

fn untrained(vocabulary: &Vocabulary, context: Context) -> packrnn::Result<LanguageModel> {
    let (mut config, _) = small("tied-small");
    (config.context, config.init_range) = (context, Some(1.0));
    LanguageModel::new(config, vocabulary, &mut Rng::new(1))
}

fn learn(text: &str, unit: Unit, keep_whitespace: bool) -> packrnn::Result<packrnn::text::Corpus> {
    let mut config = VocabularyConfig::default();
    (config.unit, config.keep_whitespace) = (unit, keep_whitespace);
    let mut builder = CorpusBuilder::learning(config);
    builder.read(TextReader::new(text.as_bytes(), "text")?)?;
    builder.finish()
}

fn small_units() -> Vec<Unit> {
    let subwords = cfg!(feature = "tokenizers").then_some(Unit::Subwords);
    [Unit::Characters].into_iter().chain(subwords).collect()
}

#[test]
fn next_tokens_with_a_carried_state_have_the_scores_of_evaluation() -> Outcome {
    let texts = [[2, 3, END, 4, END], [9, END, 5, 5, END]];
    for context in [Context::Stream, Context::Sentences] {
        let model = untrained(&vocabulary(), context)?;
        let (mut last, mut state) = ([END; 2], None::<State>);
        let mut scores = [Vec::new(), Vec::new()];
        for step in 0..5 {
            let (all, next_state) = model.predict_next(&last, state.as_ref())?;
            (last, state) = (texts.map(|text| text[step]), Some(next_state));
            for (row, own) in values(&all).chunks(12).enumerate() {
                scores[row].push(own[last[row] as usize]);
            }
        }
        for (text, found) in texts.iter().zip(scores) {
            let expected = token_scores(&model, &vocabulary().decode(text)?)?;
            assert_close(context, &list(found), &list(expected));
        }
        assert_refused(model.predict_next(&[12], None), &["12"]);
        assert_refused(model.predict_next(&[2, 2, 2], state.as_ref()), &["3", "2"]);
    }
    Ok(())
}

#[test]
fn top_p_draws_among_the_fewest_tokens_that_reach_it() -> Outcome {
    let model = untrained(&vocabulary(), Context::Stream)?;
    let probabilities = values(&model.predict_next(&[END], None)?.0).into_iter().map(f32::exp);
    let mut ranked: Vec<_> = probabilities.zip(0..).collect();
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
    let draw = |top_p, seed| {
        let mut sampling = Sampling::default();
        sampling.top_p = Some(top_p);
        model.generate("", 1, sampling, &mut Rng::new(seed))
    };
    let two = ranked[0].0 + ranked[1].0;
    for (top_p, count) in [(1e-6, 1), (two - 1e-3, 2), (two + 1e-3, 3)] {
        let drawn: BTreeSet<_> = (0..100).map(|seed| draw(top_p, seed).unwrap()).collect();
        let likeliest = ranked[..count].iter().map(|&(_, id)| vocabulary().decode(&[id]).unwrap());
        assert_eq!(drawn, likeliest.collect());
    }
    assert_refused(draw(0.0, 1), &["top_p"]);
    Ok(())
}

#[test]
fn text_comes_in_parts_that_make_up_the_whole() -> Outcome {
    let mut vocabularies = vec![vocabulary()];
    for unit in small_units() {
        for keep_whitespace in [false, true] {
            vocabularies.push(learn(CODE, unit, keep_whitespace)?.vocabulary().clone());
        }
    }
    for vocabulary in vocabularies {
        let model = untrained(&vocabulary, Context::Stream)?;
        for seed in 0..10 {
            let (sampling, mut parts) = (Sampling::default(), Vec::new());
            model.generate_with("if x ", 100, sampling, &mut Rng::new(seed), |part| {
                parts.extend((!part.is_empty()).then(|| part.to_owned()));
                anyhow::Ok(())
            })?;
            assert_eq!(
                parts.concat(),
                model.generate("if x ", 100, sampling, &mut Rng::new(seed))?
            );
            assert!(parts.len() > 30, "{parts:?}");
        }
    }
    Ok(())
}

#[test]
fn white_space_can_be_kept_as_it_is() -> Outcome {
    for unit in small_units() {
        let (corpus, folder) = (learn(CODE, unit, true)?, tempfile::tempdir()?);
        assert_eq!(corpus.vocabulary().decode(&corpus.ids()[1..])?, CODE);
        for context in [Context::Stream, Context::Sentences] {
            let path = folder.path().join(format!("{context:?}"));
            untrained(corpus.vocabulary(), context)?.save(&path)?;
            let model = LanguageModel::load(&path)?;
            assert_eq!(model.generate(CODE, 0, Sampling::greedy(), &mut Rng::new(1))?, CODE);
            assert_eq!(token_scores(&model, CODE)?.len(), corpus.tokens());
        }
    }
    assert_refused(learn(CODE, Unit::Words, true), &["keep_whitespace", "words"]);
    Ok(())
}

#[test]
fn after_a_prompt_that_ends_with_a_space_a_new_word_starts() -> Outcome {
    let text = "town\ntown\ntown\nto be\n".repeat(30);
    for unit in small_units() {
        for keep_whitespace in [false, true] {
            let corpus = learn(&text, unit, keep_whitespace)?;
            let (mut config, mut recipe) = small("tiny");
            (config.hidden_size, recipe.optimization.rate) = (24, 0.03);
            let mut model = LanguageModel::new(config, corpus.vocabulary(), &mut Rng::new(1))?;
            model.train(&corpus, None, &recipe, Run::in_memory())?;
            let written = model.generate("to ", 2, Sampling::greedy(), &mut Rng::new(1))?;
            assert!(written.starts_with("to be"), "{unit:?}, {keep_whitespace}: {written:?}");
        }
    }
    Ok(())
}

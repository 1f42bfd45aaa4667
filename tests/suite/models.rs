//! Both models' training against PyTorch, and the language model's uses.

use packrnn::models::{
    Context, Decay, Event, LanguageModel, LmConfig, LmPreset, LmRecipe, NmtConfig, NmtRecipe,
    Recipe, Run, Sampling, Summary, Translator,
};
use packrnn::text::{
    Batching, Corpus, CorpusBuilder, ParallelCorpus, TextReader, Unit, Vocabulary,
};
use packrnn::train::Algorithm;
use packrnn::{Cell, Module, Rng};

use crate::support::*;

pub fn vocabulary() -> Vocabulary {
    Vocabulary::new(Unit::Words, (2..12).map(|id| format!("w{id}"))).unwrap()
}

fn words(count: usize, rng: &mut Rng) -> String {
    (0..count).map(|_| format!("w{} ", 2 + rng.below(10))).collect()
}

pub fn corpus(lines: impl IntoIterator<Item = String>) -> Corpus {
    let mut builder = CorpusBuilder::new(&vocabulary());
    lines.into_iter().for_each(|line| builder.push_line(&line).unwrap());
    builder.finish().unwrap()
}

/// The same draws as in `reference/training.py`.
pub fn lines(count: usize, seed: u64) -> Corpus {
    let rng = &mut Rng::new(seed);
    corpus((0..count).map(|_| words(1 + rng.below(7), rng)))
}

fn stream(tokens: usize, seed: u64) -> Corpus {
    corpus([words(tokens - 1, &mut Rng::new(seed))])
}

pub fn small(preset: &str) -> (LmConfig, LmRecipe) {
    let preset: LmPreset = parse(&preset.replace('-', "_"));
    let (mut config, mut recipe) = (preset.config(), preset.recipe());
    config.embedding_size = 6;
    config.hidden_size = 6;
    recipe.batch_size = 3;
    recipe.window = 5;
    (config, recipe)
}

pub fn small_translator() -> (NmtConfig, NmtRecipe) {
    let (mut config, mut recipe) = (NmtConfig::default(), NmtRecipe::default());
    config.embedding_size = 5;
    config.hidden_size = 6;
    config.dropout = 0.0;
    recipe.batching = Batching::sequences(4);
    recipe.optimization.rate = 0.02;
    recipe.optimization.epochs = 1;
    (config, recipe)
}

/// Trains from a fixture's weights, and checks each loss and the result.
fn follow<M: Module>(
    name: &str,
    mut model: M,
    train: impl FnOnce(&mut M, Run) -> packrnn::Result<Summary>,
) -> Outcome {
    let case = case("models", name);
    let mut losses = Vec::new();
    let mut validation = Vec::new();
    model.load_weights(&case.under("before"))?;
    let observer = |event: &Event| match *event {
        Event::Step { loss, .. } => losses.push(loss as f32),
        Event::Validation { loss, .. } => validation.push(loss as f32),
        _ => {}
    };
    train(&mut model, Run::in_memory().observe(observer))?;
    assert!(losses.len() >= 10);
    assert_close("losses", &list(losses), &get(&case, "losses"));
    case.get("validation")
        .inspect(|expected| assert_close("validation", &list(validation), expected));
    assert_weights_within(1e-4, &model.weights(), &case.under("after"));
    Ok(())
}

#[test]
fn an_lstm_on_a_stream_follows_pytorch() -> Outcome {
    let (config, mut recipe) = small("zaremba-small");
    recipe.optimization.rate = 4.0;
    recipe.optimization.decay_after = 1;
    recipe.optimization.epochs = 2;
    follow("stream", LanguageModel::new(config, &vocabulary(), &mut Rng::new(1))?, |model, run| {
        model.train(&stream(69, 1), None, &recipe, run)
    })
}

#[test]
fn a_tied_gru_on_packed_sentences_follows_pytorch() -> Outcome {
    let (mut config, mut recipe) = small("zaremba-small");
    config.cell = Cell::Gru;
    config.tied = true;
    config.context = Context::Sentences;
    (recipe.batch_size, recipe.optimization) = (4, small_translator().1.optimization);
    follow(
        "sentences",
        LanguageModel::new(config, &vocabulary(), &mut Rng::new(1))?,
        |model, run| model.train(&lines(38, 1), None, &recipe, run),
    )
}

#[test]
fn an_awd_lstm_follows_pytorch_through_the_switch_to_averaging() -> Outcome {
    let (mut config, mut recipe) = small("awd-lstm");
    let epochs = get(&case("models", "awd"), "validation").shape()[0];
    (config.embedding_size, config.hidden_size, recipe.window) = (5, 7, 8);
    let own = &mut recipe.optimization;
    own.rate = 5.0;
    own.weight_decay = 1e-3;
    own.average_after = Some(1);
    own.keep_best = false;
    own.epochs = epochs;
    let model = LanguageModel::new(config, &vocabulary(), &mut Rng::new(1))?;
    follow("awd", model, |model, run| {
        model.train(&stream(36, 1), Some(&stream(27, 2)), &recipe, run)
    })
}

#[test]
fn the_translator_follows_pytorch() -> Outcome {
    let (config, recipe) = small_translator();
    let pairs = ParallelCorpus::new(lines(38, 1), lines(38, 2))?;
    follow(
        "translator",
        Translator::new(config, &vocabulary(), &vocabulary(), &mut Rng::new(1))?,
        |model, run| model.train(&pairs, None, &recipe, run),
    )
}

#[test]
fn a_plateau_cuts_the_rate_then_stops_the_run_and_the_best_model_stays() -> Outcome {
    let (config, mut recipe) = small("zaremba-small");
    let mut events = Vec::new();
    recipe.optimization = Recipe::default();
    let own = &mut recipe.optimization;
    own.optimizer = Algorithm::Sgd;
    own.rate = 1.0;
    own.decay = Decay::Plateau;
    own.patience = Some(2);
    // Learning the one text unlearns the other, so the first epoch is the best.
    let (train, valid) = (corpus(["w2 ".repeat(14)]), corpus(["w3 ".repeat(14)]));
    let mut model = LanguageModel::new(config, &vocabulary(), &mut Rng::new(1))?;
    let mut after_one = model.clone();
    let summary = model.train(
        &train,
        Some(&valid),
        &recipe,
        Run::in_memory().observe(|event| events.push(event.clone())),
    )?;
    let rates: Vec<_> = events
        .iter()
        .filter_map(|event| if let Event::Step { rate, .. } = event { Some(*rate) } else { None })
        .collect();
    assert_eq!(rates, [1.0, 1.0, 0.5]);
    recipe.optimization.epochs = 1;
    assert_eq!(
        after_one.train(&train, Some(&valid), &recipe, Run::in_memory())?.valid_perplexity,
        summary.valid_perplexity
    );
    assert_eq!(model.weights(), after_one.weights());
    Ok(())
}

pub fn token_scores(model: &LanguageModel, text: &str) -> Outcome<Vec<f32>> {
    let mut scores = Vec::new();
    let total = model.evaluate_with(TextReader::new(text.as_bytes(), "text")?, |token| {
        scores.push(token.log_probability);
        anyhow::Ok(())
    })?;
    assert_eq!(total.tokens, scores.len());
    Ok(scores)
}

#[test]
fn evaluation_carries_the_state_of_a_stream_and_not_of_sentences() -> Outcome {
    let text = "w2 w3 unseen\n\n".repeat(1000);
    for context in [Context::Stream, Context::Sentences] {
        let (mut config, _) = small("tied-small");
        (config.context, config.init_range) = (context, Some(0.5));
        let model = LanguageModel::new(config, &vocabulary(), &mut Rng::new(1))?;
        let scores = token_scores(&model, &text)?;
        assert_eq!(
            (scores.len(), scores[..5] == scores[5..10]),
            (5000, context == Context::Sentences)
        );
        assert_close(
            "no seam between blocks",
            &list(scores[500..4995].to_vec()),
            &list(scores[505..].to_vec()),
        );
        let total: f32 = (0..12)
            .map(|id| {
                token_scores(&model, &format!("{}\n", vocabulary().decode(&[id]).unwrap())).unwrap()
                    [0]
                .exp()
            })
            .sum();
        assert_close("probabilities", &total.into(), &1.0.into());
    }
    Ok(())
}

#[test]
fn sampling_obeys_its_seed_temperature_and_top_k() -> Outcome {
    let (mut config, _) = small("tiny");
    config.init_range = Some(1.0);
    let model = LanguageModel::new(config, &vocabulary(), &mut Rng::new(1))?;
    let sample = |temperature, top_k, seed, tokens| {
        let mut sampling = Sampling::default();
        (sampling.temperature, sampling.top_k) = (temperature, top_k);
        model.generate("w4", tokens, sampling, &mut Rng::new(seed))
    };
    assert_eq!(sample(1.0, None, 1, 30)?, sample(1.0, None, 1, 30)?);
    assert_ne!(sample(1.0, None, 1, 30)?, sample(1.0, None, 2, 30)?);
    assert_eq!(sample(5.0, Some(1), 1, 30)?, sample(0.0, None, 2, 30)?);
    let likeliest = sample(0.0, None, 1, 1)?;
    let draws = (0..1000).map(|seed| sample(1.0, None, seed, 1).unwrap());
    let share = draws.filter(|draw| *draw == likeliest).count() as f32 / 1000.0;
    assert!((share - token_scores(&model, &likeliest)?[1].exp()).abs() < 0.05);
    assert_refused(sample(-1.0, None, 1, 1), &["temperature", "-1"]);
    Ok(())
}

#[test]
fn a_corpus_shorter_than_a_batch_trains_and_an_empty_one_is_refused() -> Outcome {
    let (config, mut recipe) = small("awd-lstm");
    (recipe.batch_size, recipe.optimization.epochs) = (20, 2);
    let mut model = LanguageModel::new(config, &vocabulary(), &mut Rng::new(1))?;
    assert_eq!(
        model.train(&stream(3, 1), Some(&stream(2, 1)), &recipe, Run::in_memory())?.steps,
        2
    );
    assert_refused(
        model.train(&corpus([String::new()]), None, &recipe, Run::in_memory()),
        &["training text", "none"],
    );
    Ok(())
}

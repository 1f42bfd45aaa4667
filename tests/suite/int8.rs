//! Inference in int8. The kernels' own tests check that the sums are exact.

use packrnn::models::{LanguageModel, LmPreset, Run, TranslateOptions, Translator};
use packrnn::ndarray::{Array2, Ix2};
use packrnn::text::{CorpusBuilder, TextReader};
use packrnn::{
    Cell, Device, Linear, LinearRef, Loss, Module, PackedSequence, Precision, Rng, Rnn, Tape,
    Tensor,
};

use crate::recurrence::{CELLS, random_pack};
use crate::support::*;

pub fn int8() -> Device {
    Device::cpu().with_precision(Precision::Int8).unwrap()
}

/// The length of the difference, over that of `expected`.
fn relative_error(found: &Tensor, expected: &Tensor) -> f32 {
    let (found, expected) = (found.view().unwrap(), expected.view().unwrap());
    ((&found - &expected).pow2().sum() / expected.pow2().sum()).sqrt()
}

/// The checksum is that of the portable kernel, and the test runs on every other.
#[test]
fn a_linear_layer_gives_the_same_bits_on_every_cpu() -> Outcome {
    let (rng, mut checksum) = (&mut Rng::new(1), crc32fast::Hasher::new());
    for [rows, inputs, outputs] in [[1, 200, 300], [5, 33, 7], [40, 650, 70], [110, 64, 129]] {
        let layer = Linear::new(inputs, outputs, rng)?;
        let x = random(&[rows, inputs], rng);
        let (exact, found) = (layer.forward(&x)?, layer.for_inference(&int8())?.forward(&x)?);
        let error = relative_error(&found, &exact);
        assert!(0.001 < error && error < 0.015, "{error}");
        for value in values(&found) {
            checksum.update(&value.to_le_bytes());
        }
    }
    assert_eq!(checksum.finalize(), 3_413_954_400);
    Ok(())
}

#[test]
fn every_other_set_passes_and_so_does_amx() -> Outcome {
    let filters = ["int8::", "--skip", "every_other_set"];
    for set in instruction_sets()? {
        rerun(&filters, &[("PACKRNN_ISA", set)])?;
        rerun(&["int8::a_linear", "int8::nan"], &[("PACKRNN_ISA", set), ("PACKRNN_AMX", "model")])?;
    }
    let amx = [("PACKRNN_AMX", "1")];
    if !rerun(&["ask_for_it_twice", "--ignored", "--nocapture"], &amx)?
        .contains("needs a CPU with AMX")
    {
        rerun(&filters, &amx)?;
    }
    Ok(())
}

#[test]
fn every_cell_is_near_f32_and_free_of_its_batch_and_the_threads() -> Outcome {
    let rng = &mut Rng::new(1);
    let plain = CELLS.map(|cell| Rnn::builder(cell, 90, 135).bidirectional(true));
    for config in plain.into_iter().chain([Rnn::builder(Cell::Lstm, 90, 135).proj_size(71)]) {
        let mut rnn = config.num_layers(2).build(rng)?;
        let x = random_pack(&[9, 1, 14, 5, 5, 0, 11], 90, rng);
        let exact = rnn.forward(&x, None)?;
        rnn.set_device(&int8())?;
        let found = on_threads(1, || rnn.forward(&x, None))?;
        let error = relative_error(found.output().data(), exact.output().data());
        assert!(0.001 < error && error < 0.03, "{error}: {:?}", rnn.config());
        assert_eq!(on_threads(5, || rnn.forward(&x, None))?.output(), found.output());
        let alone = rnn.forward(&x.select(&[3])?, None)?;
        assert_eq!(alone.output(), &found.output().select(&[3])?);
        assert_eq!(rnn.for_inference(&int8())?.forward(&x, None)?.output(), found.output());
    }
    Ok(())
}

#[test]
fn raw_features_with_heavy_tails_keep_their_precision_if_few_or_if_asked() -> Outcome {
    let rng = &mut Rng::new(1);
    for inputs in [80, 257] {
        // The first feature is a thousand times the others, and its weights make up for that.
        let sizes =
            Array2::from_shape_fn((1, inputs), |(_, col)| if col == 0 { 1000.0 } else { 1.0 });
        let mut weights = Rnn::builder(Cell::Gru, inputs, 32).build(rng)?.weights();
        weights.insert("weight_ih_l0", get(&weights, "weight_ih_l0").to_array::<Ix2>()? / &sizes);
        let rnn = Rnn::from_weights(Cell::Gru, &weights)?;
        let x = random_pack(&[20, 7], inputs, rng);
        let x = PackedSequence::new(x.data().to_array::<Ix2>()? * &sizes, x.arrangement().clone())?;
        let exact = rnn.forward(&x, None)?;
        let error = |rnn: Rnn| {
            let found = rnn.for_inference(&int8())?.forward(&x, None)?;
            anyhow::Ok(relative_error(found.output().data(), exact.output().data()))
        };
        let (raw, rounded) =
            (error(rnn.clone().raw_inputs(true))?, error(rnn.clone().raw_inputs(false))?);
        assert!(0.0 < raw && raw < 0.01 && rounded > 0.1, "{raw}, {rounded}");
        assert_eq!(error(rnn)?, if inputs == 80 { raw } else { rounded });
    }
    Ok(())
}

#[test]
fn nan_and_infinity_spoil_only_their_own_row_and_zeros_give_the_bias() -> Outcome {
    let layer = Linear::new(40, 3, &mut Rng::new(1))?.for_inference(&int8())?;
    let mut x = Array2::zeros((9, 40));
    for (row, value) in [f32::NAN, f32::NEG_INFINITY, f32::MAX, 1e-44].into_iter().enumerate() {
        x[[row, 39]] = value;
    }
    let (y, bias) = (values(&layer.forward(&x)?), values(layer.bias().unwrap().value()));
    assert!(y[..6].iter().all(|y| y.is_nan()) && y[6..9].iter().all(|y| y.is_finite()), "{y:?}");
    assert_eq!(y[9..], bias.repeat(6));
    Ok(())
}

#[test]
fn a_depth_that_could_overflow_is_refused() -> Outcome {
    let layer = Linear::from_weights(&named([("weight", Tensor::zeros(&[1, (1 << 20) + 1])?)]))?;
    assert_refused(layer.for_inference(&int8()), &["int8", "at most 1048576 inputs"]);
    Ok(())
}

#[test]
fn training_is_refused() -> Outcome {
    let (rng, words) = (&mut Rng::new(1), &["int8", "only for inference"]);
    let (mut rnn, mut linear) =
        (Rnn::builder(Cell::Gru, 4, 4).build(rng)?, Linear::new(4, 4, rng)?);
    rnn.set_device(&int8())?;
    linear.set_device(&int8())?;
    let (x, tape) = (random_pack(&[2], 4, rng), Tape::recording());
    assert_refused(rnn.forward_train(&x, None, None), words);
    assert_refused(linear.forward_train(&x), words);
    assert_refused(tape.rnn(&rnn, &x, None), words);
    assert_refused(tape.linear(&linear, &x), words);
    assert_refused(tape.linear_cross_entropy(&linear, x.data(), &[0, 1], Loss::Mean), words);
    assert_eq!(Tape::inference().linear(&linear, x.data())?.value(), &linear.forward(x.data())?);

    let mut model = LanguageModel::load(fixture_path("version-1/lm"))?;
    model.set_device(&int8())?;
    let mut corpus = CorpusBuilder::new(model.vocabulary());
    corpus.push_line(&"the cat ".repeat(500))?;
    assert_refused(
        model.train(&corpus.finish()?, None, &LmPreset::Tiny.recipe(), Run::in_memory()),
        words,
    );
    Ok(())
}

#[test]
fn set_device_keeps_the_f32_weights_and_what_is_for_inference_does_not() -> Outcome {
    let (rng, words) = (&mut Rng::new(1), &["loaded for inference", "only in int8"]);
    let (mut rnn, x) = (Rnn::builder(Cell::Lstm, 90, 8).build(rng)?, random_pack(&[3], 90, rng));
    let weights = rnn.weights();
    rnn.set_device(&int8())?;
    let expected = rnn.forward(&x, None)?;
    assert_eq!(rnn.weights(), weights);

    let mut rnn = rnn.for_inference(&int8())?;
    let folder = tempfile::tempdir()?;
    assert_refused(rnn.weights().write(folder.path().join("w")), words);
    assert_refused(rnn.set_device(&Device::cpu()), words);
    assert_refused(rnn.params_mut()[0].1.values_mut(), words);
    assert_refused(LinearRef::new(rnn.params()[1].1, None).forward(expected.last()), words);
    rnn.set_device(&int8())?;
    assert_eq!(rnn.forward(&x, None)?.last(), expected.last());
    rnn.load_weights(&weights)?;
    assert_eq!(rnn.weights(), weights);
    Ok(())
}

/// The names of the matrices whose f32 values can be read.
fn matrices_in_f32(model: &impl Module) -> Vec<String> {
    let weights = model.weights().into_iter();
    weights
        .filter(|(_, own)| own.shape().len() == 2 && own.values().is_ok())
        .map(|(name, _)| name)
        .collect()
}

#[test]
fn models_for_inference_keep_only_tables_and_raw_inputs_in_f32_and_answer_alike() -> Outcome {
    let folder = fixture_path("version-1/lm");
    let score =
        |model: &LanguageModel| model.evaluate(TextReader::new(&b"the cat sat\n"[..], "text")?);
    let mut full = LanguageModel::load(&folder)?;
    let (exact, small) = (score(&full)?, LanguageModel::load_for_inference(&folder, &int8())?);
    full.set_device(&int8())?;
    assert_eq!(score(&small)?, score(&full)?);
    assert!(
        score(&small)? != exact
            && (score(&small)?.perplexity() / exact.perplexity() - 1.0).abs() < 0.01
    );
    // That model is tied, so its table has two names.
    assert_eq!(matrices_in_f32(&small), ["decoder.weight", "embedding.weight", "rnn.weight_ih_l0"]);
    let (mut config, untied) = (full.config().clone(), tempfile::tempdir()?);
    (config.tied, config.embedding_size) = (false, 90);
    LanguageModel::new(config, full.vocabulary(), &mut Rng::new(1))?.save(untied.path())?;
    assert_eq!(
        matrices_in_f32(&LanguageModel::load_for_inference(&untied, &int8())?),
        ["embedding.weight"]
    );

    let folder = fixture_path("version-1/nmt");
    let small = Translator::load_for_inference(&folder, &int8())?;
    assert_eq!(
        small.translate(&["zwei hundert"], &TranslateOptions::default())?[0][0].text,
        "two hundred"
    );
    let kept = matrices_in_f32(&small);
    assert!(
        kept.iter().all(|name| name.contains("weight_ih_l0")
            || ["source.weight", "target.weight"].contains(&&**name)),
        "{kept:?}"
    );
    let copy = tempfile::tempdir()?;
    assert_refused(small.save(copy.path()), &["only in int8"]);
    let in_f32 = Translator::load_for_inference(&folder, &Device::cpu())?;
    assert_eq!(in_f32.weights(), Translator::load(&folder)?.weights());
    Ok(())
}

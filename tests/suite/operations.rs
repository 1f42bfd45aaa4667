//! Every operation of the tape against PyTorch, in value and gradient.

use packrnn::autograd::Score;
use packrnn::ndarray::{Array2, array};
use packrnn::packed::{Arrangement, Packing, Ragged};
use packrnn::{
    Attention, Bags, CrossEntropy, Embedding, EmbeddingBag, Groups, LayerNorm, Layout, Linear,
    Loss, Module, Offsets,
};
use packrnn::{Reduction, Result, Rng, Tape, Tensor, Var};

use crate::support::*;

pub const LENGTHS: [usize; 4] = [2, 4, 1, 3];

pub fn targets() -> Array2<i64> {
    array![[0, 4, 2], [3, 3, 1]]
}

pub fn check(file: &str, operation: impl Fn(&str, &Tape, &[Var]) -> Result<Var>) -> Outcome {
    for (name, case) in cases(file) {
        let tape = Tape::recording();
        let inputs: Vec<_> = (0..)
            .map_while(|index| case.get(&format!("x{index}")))
            .map(|x| tape.input(x))
            .collect();
        let y = operation(&name, &tape, &inputs)?;
        assert_close(&name, y.value(), &get(&case, "y"));
        let weighted = tape.mul(&y, &get(&case, "dy"))?;
        let loss = tape.loss(&weighted, Loss::Sum)?;
        let gradients = tape.backward(&loss)?;
        for (index, input) in inputs.iter().enumerate() {
            assert_close(
                (&name, index),
                gradients.input(input)?,
                &get(&case, &format!("dx{index}")),
            );
        }
        let constants: Vec<_> = inputs.iter().map(Var::detach).collect();
        assert_eq!(operation(&name, &Tape::inference(), &constants)?.value(), y.value(), "{name}");
    }
    Ok(())
}

fn linear() -> Result<Linear> {
    Linear::from_weights(&named([
        ("weight", ramp(5, 4).into()),
        ("bias", ramp(1, 5).row(0).to_owned().into()),
    ]))
}

#[test]
fn general_operations_match_pytorch() -> Outcome {
    check("general", |name, tape, inputs| {
        let x = &inputs[0];
        let axis = name.chars().last().and_then(|c| c.to_digit(10)).unwrap_or(0) as usize;
        match name.trim_end_matches(char::is_numeric) {
            "add" => tape.add(x, &inputs[1]),
            "sub" => tape.sub(x, &inputs[1]),
            "mul" => tape.mul(x, &inputs[1]),
            "div" => tape.div(x, &tape.exp(&inputs[1])?),
            "tanh" => tape.tanh(x),
            "sigmoid" => tape.sigmoid(x),
            "relu" => tape.relu(x),
            "exp" => tape.exp(x),
            "abs" => tape.abs(x),
            "log" => tape.log(&tape.abs(x)?),
            "sqrt" => tape.sqrt(&tape.abs(x)?),
            "matmul" | "matmul_vector" | "matmul_batched" => tape.matmul(x, &inputs[1]),
            "softmax" => tape.softmax(x, axis),
            "log_softmax" => tape.log_softmax(x, axis),
            "sum" => tape.sum(x, axis),
            "mean" => tape.mean(x, axis),
            "amax" => tape.max(x, axis),
            "concatenate" => tape.concatenate([x, &inputs[1], x], 1),
            "stack" => tape.stack([x, &inputs[1]], 2),
            "slice" => tape.slice(x, 1, 1..),
            "reshape" => tape.reshape(x, &[6, 4]),
            "transpose" => tape.transpose(x, 0, 2),
            "gather" => tape.gather(x, 1, &targets()),
            "select_rows" => tape.select_rows(x, &[1, 1, 0]),
            "masked_fill" => tape.masked_fill(x, &array![false, true, true], -2.0),
            "detach" => tape.mul(x, &x.detach()),
            "minimum" => tape.minimum(x, &inputs[1]),
            "maximum" => tape.maximum(x, &inputs[1]),
            "tie" => tape.maximum(x, &x.detach()),
            "clamp" => tape.clamp(x, -0.3, 0.8),
            "powf" => tape.powf(x, 3.0),
            "norm" => tape.norm(&tape.relu(x)?, axis),
            "cosine" => tape.cosine_similarity(x, &inputs[1], axis),
            "index" => tape.index(x, axis, 2),
            "unsqueeze" => tape.unsqueeze(x, axis),
            "huber" => tape.huber(x, &inputs[1], 0.7, Loss::Mean),
            "linear" => tape.linear(&linear()?, x),
            "layer_norm" => {
                let mut layer = LayerNorm::new(4)?;
                let row = |row| ramp(2, 4).row(row).to_owned().into();
                layer.load_weights(&named([("weight", row(0)), ("bias", row(1))]))?;
                tape.layer_norm(&layer, x)
            }
            other => panic!("no operation {other}"),
        }
    })
}

#[test]
fn losses_match_pytorch_fused_or_not() -> Outcome {
    [false, true].into_iter().try_for_each(|fused| {
        check("losses", |name, tape, inputs| {
            let mut totals = [Loss::Mean, Loss::Sum, Loss::PerToken, Loss::PerSequence].into_iter();
            let total = totals.find(|total| name.contains(&format!("{total:?}"))).unwrap();
            let x = &inputs[0];
            match name.split('_').next().unwrap() {
                "squared" => tape.squared_error(x, &inputs[1], total),
                "binary" => tape
                    .sigmoid(&inputs[1])
                    .and_then(|target| tape.binary_cross_entropy_with_logits(x, &target, total)),
                "kl" => {
                    let (x, target) = (tape.log_softmax(x, 2)?, tape.softmax(&inputs[1], 2)?);
                    tape.kl_divergence(&x, &target, total)
                }
                _ => {
                    let bits: u8 = name.rsplit('_').next().unwrap().parse().unwrap();
                    let options =
                        CrossEntropy::new(total).ignore_index(if bits & 2 > 0 { 3 } else { -100 });
                    let options = options.label_smoothing(if bits & 4 > 0 { 0.2 } else { 0.0 });
                    let options = if bits & 1 > 0 {
                        options.class_weights(&[0.5, 2.0, 1.0, 0.25, 3.0])
                    } else {
                        options
                    };
                    if fused {
                        return tape.linear_cross_entropy(&linear()?, x, &targets(), options);
                    }
                    let logits = tape.linear(&linear()?, x)?;
                    tape.cross_entropy(&logits, &targets(), options)
                }
            }
        })
    })
}

fn reduction(name: &str) -> Reduction {
    parse(&name.replace("LogSumExp", "log_sum_exp").to_lowercase())
}

fn on_sequences<L: Arrangement>(name: &str, tape: &Tape, inputs: &[Var]) -> Result<Var> {
    if let Some(kind) = name.strip_prefix("scatter_") {
        return tape.reduce(
            &inputs[0],
            &Groups::by_index(&[2, 0, 2, 1, 2, 0], 3)?,
            reduction(kind),
        );
    }
    let packed = tape.pack_padded(&inputs[0], &LENGTHS, Layout::BatchFirst)?;
    let x: &Ragged<Var, L> = &tape.convert(&packed)?;
    let ragged = match name.split_once('_').unwrap_or((name, "")) {
        ("identity", _) => x.clone(),
        ("first", _) => return tape.first(x),
        ("last", _) => return tape.last(x),
        ("reverse", _) => tape.reverse(x)?,
        ("roll", _) => tape.roll(x, -5)?,
        ("truncate", _) => tape.truncate(x, 2)?,
        ("trim", _) => tape.trim(x, 1, 0)?,
        ("softmax", _) => tape.softmax_over_time(x)?,
        ("select", _) => tape.select(x, &[1, 0, 1])?,
        ("repeat", _) => tape.last(x).and_then(|last| tape.repeat(&last, x.arrangement()))?,
        ("split", _) => {
            tape.split(x, &[1, 3]).and_then(|parts| tape.join([&parts[1], &parts[0]]))?
        }
        ("join", _) => {
            let reversed = tape.reverse(x)?;
            Ragged::new(tape.concatenate([x.data(), reversed.data()], 1)?, x.arrangement().clone())?
        }
        ("pool", "words") => {
            let words = Ragged::from_slices(
                LENGTHS.map(|len| (0..len).map(|piece| piece / 2).collect::<Vec<_>>()),
            )?;
            tape.pool_words(x, &words, Reduction::Mean)?
        }
        ("pool", kind) => return tape.pool(x, reduction(kind)),
        ("attention", score) => {
            let mut attention =
                Attention::new(parse::<Score>(&score.to_lowercase()), 3, 3, &mut Rng::new(1))?;
            for (_, param) in attention.params_mut() {
                param.set_value(ramp(param.shape()[0], 3))?;
            }
            let memory = tape.memory(&attention, x)?.select(&[1, 3])?.select(&[1, 0, 0])?;
            return Ok(tape.attend(&attention, &memory, &inputs[1])?.context().clone());
        }
        other => panic!("no operation {other:?}"),
    };
    tape.pad_packed(&ragged, Layout::BatchFirst, 0.0)
}

#[test]
fn sequence_operations_match_pytorch_packed_or_catted() -> Outcome {
    check("sequences", on_sequences::<Packing>)?;
    check("sequences", on_sequences::<Offsets>)
}

fn ids() -> Array2<u8> {
    array![[1, 3, 1, 0], [2, 2, 5, 1]]
}

/// The mode and the options that a case's name stands for.
fn embedding_case(name: &str) -> (&str, packrnn::embedding::EmbeddingConfig) {
    let (mode, bits) = name.split_once('_').unwrap();
    let bits: u8 = bits.parse().unwrap_or(1);
    let config = Embedding::builder(6, 3)
        .norm_type(if bits & 4 > 0 { 1.0 } else { 2.0 })
        .scale_grad_by_freq(bits & 8 > 0);
    let config = if bits & 1 > 0 { config.padding_idx(1) } else { config };
    (mode, if bits & 2 > 0 { config.max_norm(1.2) } else { config })
}

#[test]
fn lookups_and_bags_match_pytorch_with_every_option() -> Outcome {
    check("embeddings", |name, tape, inputs| match embedding_case(name) {
        ("lookup", config) => tape.lookup(&config, &inputs[0], &ids()),
        ("second", config) => tape.lookup_gradient(&config, &ids(), &inputs[0]),
        (mode, config) => tape.lookup_bags(
            &config,
            &inputs[0],
            &Bags::rows(&ids())?,
            reduction(&mode.replace("weighted", "sum")),
            inputs.get(1),
        ),
    })
}

#[test]
fn embedding_layers_match_pytorch_without_a_tape() -> Outcome {
    for (name, case) in cases("embeddings").into_iter().filter(|(name, _)| name != "second_order") {
        let (mode, config) = embedding_case(&name);
        let mut gradients = packrnn::Gradients::new();
        let dy = get(&case, "dy");
        let embedding = config.build_from(get(&case, "x0"))?;
        let (y, d_table): (Tensor, _) = if mode == "lookup" {
            let pass = embedding.forward_train(&ids(), None)?;
            pass.record.backward(&dy, &mut gradients)?;
            (pass.output, gradients.get(embedding.weight())?)
        } else {
            let bag = EmbeddingBag::new(embedding, reduction(&mode.replace("weighted", "sum")))?;
            let pass = bag.forward_train(&Bags::rows(&ids())?, case.get("x1"), None)?;
            pass.record
                .backward(&dy, &mut gradients)?
                .inspect(|d| assert_close(&name, d, &get(&case, "dx1")));
            (pass.output, gradients.get(bag.embedding().weight())?)
        };
        assert_close(&name, &y, &get(&case, "y"));
        assert_close(&name, &d_table.unwrap(), &get(&case, "dx0"));
    }
    Ok(())
}

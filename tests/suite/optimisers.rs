//! Optimisers and schedules against PyTorch.

use packrnn::train::{ParamGroup, Plateau, Schedule, WeightAverage};
use packrnn::{Embedding, Gradients, Loss, Module, Optimizer, Param, Rng, Tape, Tensor};

use crate::support::*;

#[derive(Clone)]
struct Model {
    table: Embedding,
    vector: Param,
}
packrnn::impl_module!(Model { table, vector });

impl Model {
    fn new(rows: usize, width: usize) -> Outcome<Self> {
        let rng = &mut Rng::new(1);
        Ok(Self {
            table: Embedding::builder(rows, width).build(rng)?,
            vector: Param::uniform(&[width], 1.0, rng)?,
        })
    }

    fn gradients(&self, ids: &[usize]) -> Outcome<Gradients> {
        let tape = Tape::recording();
        let rows = tape.embed(&self.table, ids)?;
        let scaled = tape.mul(&rows, &self.vector)?;
        let loss = tape.squared_error(&scaled, &1.0, Loss::Mean)?;
        Ok(tape.backward(&loss)?)
    }
}

fn optimizer(name: &str) -> Optimizer {
    match name {
        "sgd" => Optimizer::sgd(0.1),
        "sgd_decay" => Optimizer::sgd(0.1).weight_decay(0.1),
        "momentum" => Optimizer::sgd(0.1).momentum(0.9).weight_decay(0.01),
        "nesterov" => Optimizer::sgd(0.1).momentum(0.9).nesterov(true),
        "adam" => Optimizer::adam(0.1).betas(0.8, 0.99).epsilon(1e-3).weight_decay(0.1),
        "adamw" => Optimizer::adamw(0.1),
        "lazy_adam" => Optimizer::lazy_adam(0.1).epsilon(1e-3),
        "groups" => Optimizer::adamw(0.1)
            .group(ParamGroup::new("t*.w*").rate(0.02))
            .group(ParamGroup::new("vector").weight_decay(0.5)),
        "frozen" => Optimizer::adam(0.1),
        "rmsprop" => Optimizer::rmsprop(0.01),
        "rmsprop_momentum" => {
            Optimizer::rmsprop(0.01).alpha(0.9).epsilon(1e-3).weight_decay(0.1).momentum(0.5)
        }
        "centered" => Optimizer::centered_rmsprop(0.01),
        "centered_momentum" => Optimizer::centered_rmsprop(0.01).alpha(0.9).momentum(0.5),
        other => panic!("no optimiser {other}"),
    }
}

#[test]
fn optimisers_follow_pytorch_with_accumulation_clipping_and_a_reload() -> Outcome {
    for (name, case) in cases("optimisers") {
        let (mut model, mut state) = (Model::new(7, 3)?, packrnn::Weights::default());
        model.load_weights(&case.under("before"))?;
        model.vector.set_frozen(name == "frozen");
        for step in 0..10 {
            let mut gradients = model.gradients(&[step % 7, 2])?;
            let mut optimizer = optimizer(&name);
            gradients.accumulate(model.gradients(&[step * 3 % 7])?)?;
            gradients.clip_norm(2.0)?;
            assert!(gradients.rows(model.table.weight())?.is_some());
            optimizer.load_state(&state)?;
            optimizer.step(&mut model, &gradients)?;
            state = optimizer.state();
        }
        println!("{name}");
        assert_weights_within(1e-5, &model.weights(), &case.under("after"));
    }
    Ok(())
}

#[test]
fn gradients_by_row_step_a_large_table_like_dense_ones() -> Outcome {
    for name in ["sgd", "sgd_decay", "momentum", "adam"] {
        let (mut sparse, rng) = (Model::new(3000, 37)?, &mut Rng::new(1));
        let (mut dense, mut spread) = (sparse.clone(), Gradients::new());
        let by_row = sparse.gradients(
            &(0..2500).map(|_| rng.below(3000)).chain([885, 1771]).collect::<Vec<_>>(),
        )?;
        spread.add(dense.table.weight(), by_row.get(sparse.table.weight())?.unwrap())?;
        optimizer(name).step(&mut sparse, &by_row)?;
        optimizer(name).step(&mut dense, &spread)?;
        assert!(sparse.table.weights() == dense.table.weights(), "{name}");
    }
    Ok(())
}

#[test]
fn schedules_follow_pytorch() {
    let schedules = [
        ("step", Schedule::step(3, 0.5)),
        ("cosine", Schedule::cosine(9, 0.1)),
        ("warm_up", Schedule::cosine(8, 0.0).warm_up(3)),
    ];
    for (name, schedule) in schedules {
        assert_close(
            name,
            &list((0..10).map(|step| schedule.factor(step))),
            &get(&case("schedules", name), "factors"),
        );
    }
    let mut plateau = Plateau::new(0.5, 1);
    let factors = [5.0, 4.0, 4.0, 4.5, 3.0, 3.1, 2.9999, 3.0, 3.0].map(|loss| plateau.report(loss));
    assert_close(
        "plateau",
        &list([1.0].into_iter().chain(factors)),
        &get(&case("schedules", "plateau"), "factors"),
    );
}

#[test]
fn bad_settings_and_foreign_state_change_nothing() -> Outcome {
    let mut model = Model::new(7, 3)?;
    let gradients = model.gradients(&[1])?;
    let before = model.weights();
    let mut adam = Optimizer::adam(0.1);
    assert_refused(Optimizer::sgd(-1.0).step(&mut model, &gradients), &["rate", "-1"]);
    assert_refused(
        Optimizer::adam(0.1).momentum(0.9).step(&mut model, &gradients),
        &["momentum", "SGD"],
    );
    assert_refused(
        Optimizer::sgd(0.1).group(ParamGroup::new("tabel.*")).step(&mut model, &gradients),
        &["tabel.*", "table.weight"],
    );
    assert_refused(Gradients::new().add(&model.vector, Tensor::from(1.0)), &["[3]", "[]"]);
    assert_eq!(model.weights(), before);
    adam.step(&mut model, &gradients)?;
    assert_refused(
        adam.step(&mut Model::new(8, 3)?, &gradients),
        &["table.weight", "[8, 3]", "[7, 3]"],
    );
    assert_refused(Optimizer::sgd(0.1).load_state(&adam.state()), &["exp_avg"]);
    Ok(())
}

#[test]
fn a_field_that_a_module_leaves_out_is_found() -> Outcome {
    struct Model {
        listed: packrnn::Param,
        forgotten: packrnn::Param,
    }
    packrnn::impl_module!(Model { listed });
    let [listed, forgotten] = [list([1.0]), list([2.0; 3])].map(packrnn::Param::new);
    let model = Model { listed, forgotten };
    let tape = packrnn::Tape::recording();
    let loss = tape.loss(&tape.mul(&model.listed, &model.forgotten)?, packrnn::Loss::Sum)?;
    let gradients = tape.backward(&loss)?;
    let unexpected = gradients.unexpected(&model);
    assert!(gradients.missing(&model).is_empty() && unexpected.len() == 1);
    assert!(unexpected[0].contains("[3]"), "{unexpected:?}");
    Ok(())
}

#[test]
fn an_exponential_average_starts_at_the_first_weights_and_resumes() -> Outcome {
    let mut average = WeightAverage::new().exponential(0.75);
    for (weight, expected) in [(8.0, 8.0), (0.0, 6.0), (2.0, 5.0)] {
        average.update(&Param::filled(&[1], weight)?)?;
        assert_eq!(get(average.weights(), "").item()?, expected);
        average =
            WeightAverage::resume(average.weights().clone(), average.count()).exponential(0.75);
    }
    assert_refused(average.exponential(1.5).update(&Param::filled(&[1], 0.0)?), &["decay", "1.5"]);
    Ok(())
}

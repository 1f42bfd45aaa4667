//! A GPU that runs out of memory.

use packrnn::packed::Ragged;
use packrnn::train::WeightAverage;
use packrnn::{
    Cell, Embedding, Gradients, Linear, Loss, Module, Optimizer, PackedSequence, Result, Rng, Rnn,
    Tape, release_buffers,
};

use crate::gpu::support::*;
use crate::support::*;

fn leave_room(bytes: usize) {
    stand_in::<extern "C" fn(usize)>("stand_in_room").unwrap()(bytes);
}

/// Calls `work` with more and more room until it succeeds, and `after_failure` each time that it does not.
fn with_growing_room<S, T>(
    state: &mut S,
    mut work: impl FnMut(&mut S) -> Result<T>,
    after_failure: impl Fn(&S),
) -> T {
    // Past the small arrays comes cuDNN's work space, of some megabytes.
    for (failures, room) in
        (0..120).map(|step| step << 8).chain((1..).map(|step| step << 20)).enumerate()
    {
        release_buffers();
        leave_room(room);
        let result = work(state);
        leave_room(usize::MAX / 2);
        match result {
            Ok(result) => {
                assert!(failures > 3, "the work needs no memory");
                return result;
            }
            refused => assert_refused(refused, &["out of memory", "smaller batch"]),
        }
        after_failure(state);
    }
    unreachable!()
}

#[derive(Clone)]
struct Model {
    embedding: Embedding,
    on_cudnn: Rnn,
    on_steps: Rnn,
    output: Linear,
}
packrnn::impl_module!(Model { embedding, on_cudnn, on_steps, output });

impl Model {
    fn new(rng: &mut Rng) -> Result<Self> {
        Ok(Self {
            embedding: Embedding::builder(9, 4).build(rng)?,
            on_cudnn: Rnn::builder(Cell::Lstm, 4, 5).build(rng)?,
            on_steps: Rnn::builder(Cell::GruResetFirst, 5, 5).build(rng)?,
            output: Linear::new(5, 9, rng)?,
        })
    }

    fn gradients(&self) -> Result<Gradients> {
        let words: PackedSequence<_> = Ragged::from_slices([vec![1, 2], vec![3, 4, 5]])?;
        let tape = Tape::recording();
        let y = tape.rnn(&self.on_cudnn, &tape.embed(&self.embedding, &words)?, None)?;
        let y = tape.rnn(&self.on_steps, y.output(), None)?;
        let loss = tape.linear_cross_entropy(&self.output, y.output(), &words, Loss::Mean)?;
        let mut gradients = tape.backward(&loss)?;
        gradients.clip_norm(0.1)?;
        Ok(gradients)
    }
}

#[test]
#[ignore = "needs the stand-in"]
fn running_out_at_any_point_of_a_step_changes_nothing() -> Outcome {
    let mut expected = Model::new(&mut Rng::new(1))?;
    let (mut model, start) = (expected.clone(), expected.weights());
    let gradients = expected.gradients()?;
    Optimizer::adam(0.1).epsilon(1e-3).step(&mut expected, &gradients)?;

    let all_on_the_cpu = |model: &Model| {
        assert!(model.params().iter().all(|(_, param)| param.device().to_string() == "cpu"))
    };
    with_growing_room(&mut model, |model| model.set_device(&gpu()), all_on_the_cpu);
    let gradients = with_growing_room(&mut model, |model| model.gradients(), |_| ());

    // While this copy shares the weights, an update has to copy them too.
    let shared = model.weights();
    let mut both = (model, Optimizer::adam(0.1).epsilon(1e-3));
    let unchanged = |(model, optimizer): &(Model, Optimizer)| {
        assert_weights_within(0.0, &model.weights(), &start);
        assert!(optimizer.state().is_empty());
    };
    with_growing_room(&mut both, |(model, optimizer)| optimizer.step(model, &gradients), unchanged);
    let (mut model, _) = both;
    assert_weights_within(1e-5, &model.weights(), &expected.weights());
    assert_weights_within(0.0, &shared, &start);

    let mut average = WeightAverage::new();
    let is_empty = |average: &WeightAverage| {
        assert_eq!((average.count(), average.weights().iter().count()), (0, 0))
    };
    with_growing_room(&mut average, |average| average.update(&model), is_empty);
    let trained = model.weights();
    let still_trained = |model: &Model| assert_weights_within(0.0, &model.weights(), &trained);
    with_growing_room(&mut model, |model| model.load_weights(&start), still_trained);
    Ok(())
}

#[test]
#[ignore = "needs the stand-in"]
fn release_buffers_gives_back_all_that_is_idle_once_its_work_is_done() -> Outcome {
    let model = moved(&Model::new(&mut Rng::new(1))?, &gpu());
    model.gradients()?;
    drop(model);
    release_buffers();
    let before = count("bytes in use");

    let model = moved(&Model::new(&mut Rng::new(1))?, &gpu());
    let mut gradients = model.gradients()?;
    // This leaves work in the queue, on memory that is then idle.
    gradients.accumulate(model.gradients()?)?;
    drop((model, gradients));
    assert!(count("bytes in use") > before);
    release_buffers();
    assert_eq!(count("bytes in use"), before);
    Ok(gpu().synchronize()?)
}

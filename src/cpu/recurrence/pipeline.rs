//! Inference through a stack of small layers, with the layers on different threads.
//!
//! A few sequences in a small layer have no work for a second thread within a step. So time is cut
//! into *stretches* of a few steps, and each layer into two *stages*: its input's projection and its
//! time loop. In one round every stage works, each on the stretch that the stage before has just left.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::{Mutex, OnceLock};

use super::direction::Direction;
use super::forward::{Forward, Workspace, forward, project};
use super::schedule::stays_cached;
use super::steps::Steps;
use crate::Result;
use crate::cell::Size;
use crate::cpu::matmul::{Format, TILE_ROWS};
use crate::cpu::memory::{Mat, MatBuf, MatMut};
use crate::cpu::threads::Threads;
use crate::layer_shape::{LayerShape, StateParts};

/// The steps of a stretch are a multiple of this, which fills the register tile for one sequence.
const STRETCH: usize = TILE_ROWS;
/// Longer stretches would save no more time, and take more of the cache.
const LONGEST_STRETCH: usize = 8 * STRETCH;
/// Stretches for each stage. With few, the threads idle while the pipeline fills and empties.
const LEAST_STRETCHES: usize = 2;
const ENOUGH_STRETCHES: usize = 8;
/// With more rows than this in the mean step, the threads can divide the sequences.
const MOST_ROWS: usize = 7;
/// Multiply-adds in all that repay waking the threads and filling the pipeline.
const LEAST_WORK: usize = 1 << 20;
/// How much longer a multiply-add takes in a time loop of few rows than in a projection.
const LOOP_COST: usize = 3;

const HAS_NOT_PANICKED: &str = "after a panic no more rounds start";

/// Whether [`pipeline`] is faster than one layer after the other, for `layers` as wide as `first`.
pub fn suits_pipeline(
    threads: Threads,
    format: Format,
    first: LayerShape,
    layers: usize,
    steps: usize,
    tokens: usize,
) -> bool {
    let depth = first.inputs + (2 * layers - 1) * first.outputs;
    let weights = depth.saturating_mul(first.size(Size::AllGates));
    // Only one layer's must fit in L2, since a thread stays with it for a whole stretch.
    let recurrent_weights = first.outputs.saturating_mul(first.size(Size::AllGates));
    threads.count().min(layers) > 1
        && steps >= LEAST_STRETCHES * 2 * layers * STRETCH
        && tokens <= MOST_ROWS * steps
        && tokens.saturating_mul(weights) >= LEAST_WORK
        && stays_cached(recurrent_weights.saturating_mul(size_of::<f32>() / format.per_float()))
}

/// A layer without masks, and its state, which goes from the initial to the final one.
pub struct Layer<'a> {
    pub direction: Direction<'a>,
    pub state: StateParts<MatMut<'a>>,
    pub from_zero: bool,
}

/// Takes `input` through `layers`, which run forwards in time. The results are those of [`forward`].
pub fn pipeline(threads: Threads, layers: Vec<Layer>, input: Mat, output: MatMut) -> Result<()> {
    let (steps, count) = (layers[0].direction.steps, 2 * layers.len());
    let length = (steps.count() / (ENOUGH_STRETCHES * count * STRETCH) * STRETCH)
        .clamp(STRETCH, LONGEST_STRETCH);
    let stretches = steps.count().div_ceil(length);
    let threads = threads.at_most(count);
    let shares = share_out(&layers, threads.count());
    let pipeline = Pipeline {
        steps,
        length,
        input,
        output: Mutex::new(output),
        directions: layers.iter().map(|layer| layer.direction.clone()).collect(),
        loops: layers.into_iter().map(|layer| Mutex::new((layer, Workspace::default()))).collect(),
        results: (0..count).map(|_| Default::default()).collect(),
    };
    let failure = OnceLock::new();
    threads.for_rounds(stretches + count - 1, &|round, part| {
        for &stage in &shares[part] {
            if let Some(stretch) = round.checked_sub(stage).filter(|&stretch| stretch < stretches)
                && failure.get().is_none()
                && let Err(error) = pipeline.run(stage, stretch)
            {
                failure.get_or_init(|| error);
            }
        }
    });
    failure.into_inner().map_or(Ok(()), Err)
}

/// The stages of each thread. The costliest are dealt first, each to the thread with the least work.
fn share_out(layers: &[Layer], threads: usize) -> Vec<Vec<usize>> {
    let cost = |stage: usize| {
        let shape = layers[stage / 2].direction.shape;
        if stage.is_multiple_of(2) { shape.inputs } else { LOOP_COST * shape.outputs }
    };
    let mut stages = Vec::from_iter(0..2 * layers.len());
    stages.sort_by_key(|&stage| Reverse(cost(stage)));
    let mut shares = vec![Vec::new(); threads];
    for stage in stages {
        let work = |share: &&mut Vec<usize>| share.iter().map(|&own| cost(own)).sum::<usize>();
        shares.iter_mut().min_by_key(work).expect("there is a thread").push(stage);
    }
    shares
}

/// Stage `2n` is the projection of layer `n`, and stage `2n + 1` its time loop. No lock is ever
/// wanted by two tasks of one round.
struct Pipeline<'a, 'b, 'c> {
    steps: Steps<'a>,
    /// The steps in a stretch.
    length: usize,
    input: Mat<'b>,
    output: Mutex<MatMut<'c>>,
    directions: Vec<Direction<'a>>,
    loops: Vec<Mutex<(Layer<'a>, Workspace)>>,
    /// Each stage's results for its last even stretch and its last odd one.
    results: Vec<[Mutex<MatBuf>; 2]>,
}

impl Pipeline<'_, '_, '_> {
    fn run(&self, stage: usize, stretch: usize) -> Result<()> {
        let steps = stretch * self.length..self.steps.count().min((stretch + 1) * self.length);
        let tokens = self.steps.offsets[steps.start]..self.steps.offsets[steps.end];
        let result_of =
            |stage: usize| self.results[stage][stretch % 2].lock().expect(HAS_NOT_PANICKED);
        let before = stage.checked_sub(1).map(result_of);
        let input = match &before {
            Some(before) => before.view(),
            None => self.input.row_block(tokens.clone()),
        };
        let (layer, shape) = (stage / 2, self.directions[stage / 2].shape);
        let mut result = result_of(stage);
        if stage.is_multiple_of(2) {
            result.resize(tokens.len(), shape.size(Size::AllGates))?;
            project(&self.directions[layer], result.view_mut(), input)
        } else if stage + 1 < self.results.len() {
            result.resize(tokens.len(), shape.outputs)?;
            self.time_loop(layer, steps, input, result.view_mut())
        } else {
            let mut output = self.output.lock().expect(HAS_NOT_PANICKED);
            self.time_loop(layer, steps, input, output.reborrow().block(tokens, 0..shape.outputs))
        }
    }

    fn time_loop(
        &self,
        layer: usize,
        steps: Range<usize>,
        input: Mat,
        output: MatMut,
    ) -> Result<()> {
        let (layer, space) = &mut *self.loops[layer].lock().expect(HAS_NOT_PANICKED);
        let offsets = &self.steps.offsets[steps.start..=steps.end];
        let offsets = Vec::from_iter(offsets.iter().map(|offset| offset - offsets[0]));
        let direction = Direction {
            steps: Steps { offsets: &offsets, reverse: false },
            ..layer.direction.clone()
        };
        let pass = Forward {
            input,
            is_projected: true,
            output,
            cells: None,
            state: layer.state.as_mut().map(MatMut::reborrow),
            from_zero: layer.from_zero && steps.start == 0,
            seeks_repeats: false,
            save: false,
        };
        forward(&direction, pass, space)
    }
}

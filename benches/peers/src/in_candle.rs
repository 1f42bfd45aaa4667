//! candle, whose layers have one direction each.

use candle_core::{DType, Device, Result, Tensor, Var};
use candle_nn::{RNN, VarBuilder, VarMap};

use crate::{Job, clock::time};

/// One direction, from `[B, T, I]` to `[B, T, H]`.
type Direction = Box<dyn Fn(&Tensor) -> Result<Tensor>>;

fn direction(job: &Job, layer: usize, weights: VarBuilder) -> Result<Direction> {
    fn boxed<R: RNN + 'static>(rnn: R, hidden: fn(&R::State) -> &Tensor) -> Direction {
        Box::new(move |x| Tensor::stack(&rnn.seq(x)?.iter().map(hidden).collect::<Vec<_>>(), 1))
    }
    let (inputs, hidden) = (job.inputs_of(layer), job.hidden);
    Ok(match job.cell.as_str() {
        "lstm" => boxed(candle_nn::lstm(inputs, hidden, Default::default(), weights)?, |s| s.h()),
        _ => boxed(candle_nn::gru(inputs, hidden, Default::default(), weights)?, |s| s.h()),
    })
}

fn network(job: &Job, weights: &VarBuilder) -> Result<Vec<Direction>> {
    let each = |index: usize| direction(job, index / job.directions(), weights.pp(index));
    (0..job.layers * job.directions()).map(each).collect()
}

pub fn seconds(job: &Job) -> anyhow::Result<f64> {
    let (variables, cpu) = (VarMap::new(), &Device::Cpu);
    let mut directions = network(job, &VarBuilder::from_varmap(&variables, DType::F32, cpu))?;
    if !job.train {
        // Constants record no graph.
        let variables = variables.data().lock().expect("nothing has panicked");
        let constants = variables.iter().map(|(name, var)| (name.clone(), var.detach())).collect();
        directions = network(job, &VarBuilder::from_tensors(constants, DType::F32, cpu))?;
    }
    let input =
        |&[steps, batch]: &[usize; 2]| Var::rand(-1f32, 1.0, (batch, steps, job.inputs), cpu);
    let batches = job.batches.iter().map(input).collect::<Result<Vec<_>>>()?;
    let pass = |input: &Var| {
        let mut x = if job.train { input.as_tensor().clone() } else { input.detach() };
        for layer in directions.chunks(job.directions()) {
            let forward = layer[0](&x)?;
            x = match layer.get(1) {
                Some(reverse) => Tensor::cat(&[forward, reverse(&x.flip(&[1])?)?.flip(&[1])?], 2)?,
                None => forward,
            };
        }
        job.train.then(|| x.sum_all()?.backward()).transpose().map(drop)
    };
    time(|| batches.iter().try_for_each(pass))
}

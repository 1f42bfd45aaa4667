//! rten, which runs the ONNX model and cannot train.

use anyhow::Result;
use rten::{ModelOptions, Value};

use crate::{Job, clock::time};

pub fn seconds(job: &Job) -> Result<f64> {
    let model = ModelOptions::with_all_ops().prepack_weights(true).load_file(&job.onnx)?;
    let ids = [model.node_id("in0")?, model.node_id("lengths")?];
    let mut batches = Vec::new();
    for &[steps, batch] in &job.batches {
        batches.push([
            Value::from_shape([steps, batch, job.inputs], vec![0.5; steps * batch * job.inputs])?,
            Value::from_shape([batch], vec![steps as i32; batch])?,
        ]);
    }
    let run = |inputs: &[Value; 2]| {
        let inputs = ids.into_iter().zip(inputs.iter().map(Into::into)).collect();
        model.run(inputs, model.output_ids(), None)
    };
    time(|| batches.iter().map(run).collect::<Result<Vec<_>, _>>())
}

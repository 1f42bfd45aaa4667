//! What crosses to the GPU and back in a training step.

use std::collections::BTreeMap;
use std::sync::Mutex;

use packrnn::models::{Event, Run};
use packrnn::packed::Ragged;
use packrnn::{Cell, Device, Embedding, Linear, Loss, Optimizer, PackedSequence, Rng, Rnn, Tape};

use crate::gpu::models::Job;
use crate::gpu::support::*;
use crate::support::*;

/// How much the stand-in's counts grew.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Traffic {
    uploads: i64,
    bytes_uploaded: i64,
    downloads: i64,
    bytes_downloaded: i64,
    waits: i64,
    /// Of our kernels, cuBLAS and cuDNN together.
    launches: i64,
    allocations: i64,
    descriptors: i64,
}

impl Traffic {
    /// The growth since the last call.
    fn take() -> Self {
        static EARLIER: Mutex<BTreeMap<&str, i64>> = Mutex::new(BTreeMap::new());
        let count = |what| {
            let now = count(what).unwrap();
            now - EARLIER.lock().unwrap().insert(what, now).unwrap_or(0)
        };
        Self {
            uploads: count("uploads"),
            bytes_uploaded: count("bytes uploaded"),
            downloads: count("downloads"),
            bytes_downloaded: count("bytes downloaded"),
            waits: count("waits"),
            launches: count("launches") + count("products") + count("cuDNN passes"),
            allocations: count("allocations"),
            descriptors: count("descriptors"),
        }
    }

    /// Only the gradient's norm, as an f64, and the loss come back.
    #[track_caller]
    fn assert_steady(self) {
        assert_eq!((self.downloads, self.bytes_downloaded, self.waits), (2, 12, 2), "{self:?}");
        assert_eq!((self.allocations, self.descriptors), (0, 0), "{self:?}");
    }
}

/// Steps 3 to 10 of a run that has been made once before, so that the pool has met its sizes.
fn steady_steps(job: &Job) -> Outcome<Vec<Traffic>> {
    job.train(&gpu(), 10, Run::in_memory())?;
    let mut steps = Vec::new();
    let run = Run::in_memory().observe(|event| {
        if let Event::Step { .. } = event {
            steps.push(Traffic::take());
        }
    });
    job.train(&gpu(), 10, run)?;
    println!("{steps:?}");
    Ok(steps.split_off(2))
}

/// The same job with layers ten times as wide.
fn wider(mut job: Job) -> Job {
    match &mut job {
        Job::Lm(config, _) => (config.embedding_size, config.hidden_size) = (60, 60),
        Job::Nmt(config, _) => (config.embedding_size, config.hidden_size) = (50, 60),
    }
    job
}

#[test]
#[ignore = "needs the stand-in"]
fn a_step_of_either_model_uploads_only_tables_and_downloads_two_numbers() -> Outcome {
    // Each job, with the most uploads and launches that a step may take.
    let jobs = [
        (Job::lm("zaremba-small"), 6, 32),
        (Job::lm("tied-small"), 6, 47),
        (Job::lm("awd-lstm"), 22, 100),
        (Job::translator(), 45, 312),
    ];
    for (job, uploads, launches) in jobs {
        for (narrow, wide) in steady_steps(&job)?.into_iter().zip(steady_steps(&wider(job))?) {
            narrow.assert_steady();
            wide.assert_steady();
            assert_eq!(narrow.bytes_uploaded, wide.bytes_uploaded, "activations are uploaded");
            assert!(narrow.uploads <= uploads && narrow.launches <= launches, "{narrow:?}");
        }
    }
    Ok(())
}

#[derive(Clone)]
struct Tagger {
    embedding: Embedding,
    rnn: Rnn,
    output: Linear,
}
packrnn::impl_module!(Tagger { embedding, rnn, output });

#[test]
#[ignore = "needs the stand-in"]
fn a_model_on_the_tape_does_the_same() -> Outcome {
    let rng = &mut Rng::new(1);
    let tagger = Tagger {
        embedding: Embedding::builder(9, 40).dropout(0.1).build(rng)?,
        rnn: Rnn::builder(Cell::Gru, 40, 20).bidirectional(true).build(rng)?,
        output: Linear::new(40, 9, rng)?,
    };
    // This is the second GPU, so nothing may stray to the first.
    let (mut tagger, mut optimizer) = (moved(&tagger, &Device::cuda(1)?), Optimizer::adamw(0.01));
    let words: PackedSequence<_> = Ragged::from_slices([vec![1, 2], vec![3, 4, 5], vec![]])?;
    for step in 0..4 {
        Traffic::take();
        let tape = Tape::training(rng);
        let y = tape.rnn(&tagger.rnn, &tape.embed(&tagger.embedding, &words)?, None)?;
        let loss = tape.linear_cross_entropy(&tagger.output, y.output(), &words, Loss::Mean)?;
        let loss = tape.mul(&loss, &0.5)?;
        let mut gradients = tape.backward(&loss)?;
        gradients.clip_norm(1.0)?;
        assert!(loss.item()?.is_finite());
        optimizer.step(&mut tagger, &gradients)?;
        if step > 1 {
            let traffic = Traffic::take();
            traffic.assert_steady();
            assert!(traffic.bytes_uploaded < 4 * 40, "{traffic:?} is a row of activations");
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs the stand-in"]
fn tensors_pass_from_one_gpu_to_another() -> Outcome {
    let rng = &mut Rng::new(1);
    let (layer, x) = (Linear::new(3, 3, rng)?, random(&[4, 3], rng));
    let (first, second) = (moved(&layer, &gpu()), moved(&layer, &Device::cuda(1)?));
    assert_close(
        "two",
        &second.forward(&first.forward(&x)?)?,
        &layer.forward(&layer.forward(&x)?)?,
    );
    // One table of indices serves both.
    let map = packrnn::packed::RowMap::rows(4, &[3, 3, 0])?;
    for device in [first.weight().device(), second.weight().device()] {
        assert_eq!(map.forward(&x.to_device(device)?)?, map.forward(&x)?);
    }
    assert_refused(Device::cuda(2), &["no GPU 2", "shows 2"]);
    Ok(())
}

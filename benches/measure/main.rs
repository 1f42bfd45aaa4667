//! packrnn's side of `benches/compare.py`: reads one job as JSON, and prints what it measured.

mod ceiling;
mod clock;
mod exchange;
mod layers;
mod loops;
mod models;
mod ragged;

use anyhow::Result;
use packrnn::ndarray::ArrayD;
use packrnn::{Device, Precision, Rng, Tensor};
use serde::Deserialize;

#[derive(Deserialize)]
struct Request {
    threads: usize,
    device: String,
    precision: Precision,
    job: Job,
}

#[derive(Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum Job {
    Ceiling,
    Layer(layers::Layer),
    Option(layers::Layer),
    Threads { threads: usize, layer: layers::Layer },
    Memory(layers::Layer),
    Vanishing(layers::Layer),
    Ragged(ragged::Ragged),
    Model(models::Model),
    Classifier,
}

fn random(shape: &[usize], rng: &mut Rng) -> Tensor {
    ArrayD::from_shape_simple_fn(shape, || rng.uniform(-1.0, 1.0)).into()
}

/// Prints how much longer each loop's backward pass takes with ten times the steps.
fn compare_loops() -> Result<()> {
    for operation in loops::OPERATIONS {
        let seconds = |steps| {
            clock::median(|| {
                let (tape, loss) = loops::record(operation, steps)?;
                clock::once(|| tape.backward(&loss))
            })
        };
        let (short, long) = (seconds(2_000)?, seconds(20_000)?);
        println!(
            "{operation}: {:.1} ms, {:.1} times that of 2,000 steps",
            1e3 * long,
            long / short
        );
    }
    Ok(())
}

fn main() -> Result<()> {
    if std::env::args().any(|argument| argument == "loops") {
        return compare_loops();
    }
    if std::env::args().any(|argument| argument == "exchange") {
        return exchange::run();
    }
    if std::env::args().any(|argument| argument == "survey") {
        println!("{}", Device::survey());
        return Ok(Device::cuda(0).map(drop)?);
    }
    let request: Request = serde_json::from_reader(std::io::stdin().lock())?;
    rayon::ThreadPoolBuilder::new()
        .num_threads(request.threads)
        .use_current_thread()
        .build_global()?;
    let device = request.device.parse::<Device>()?.with_precision(request.precision)?;
    let figure = match request.job {
        Job::Ceiling => ceiling::flops(),
        Job::Layer(layer) => layer.seconds(&device),
        Job::Option(layer) => layer.cost_of_option(&device),
        Job::Threads { threads, layer } => layer.cost_of_threads(threads, &device),
        Job::Memory(layer) => layer.peak_bytes(&device),
        Job::Vanishing(layer) => layer.cost_of_vanishing(&device),
        Job::Ragged(ragged) => ragged.seconds(),
        Job::Model(model) => model.seconds_per_token(&device),
        Job::Classifier => models::classifier_seconds(),
    }?;
    println!("{figure}");
    Ok(())
}

//! packrnn's side of `benches/compare.py`: reads one job as JSON, and prints what it measured.

mod ceiling;
mod clock;
mod exchange;
mod layers;
mod loops;
mod models;
mod ragged;
mod serving;
mod toolbox;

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
    Serving(serving::Serving),
    Tool(toolbox::Tool),
    Model(models::Model),
    Serial(models::Model),
    Classifier,
}

fn random(shape: &[usize], rng: &mut Rng) -> Tensor {
    ArrayD::from_shape_simple_fn(shape, || rng.uniform(-1.0, 1.0)).into()
}

/// Prints how much longer each loop's backward pass takes with ten times the steps. One short tape
/// stays in the caches, so the long one is also compared with the mean of ten that are held at once.
fn compare_loops() -> Result<()> {
    const ROUNDS: usize = 15;
    for operation in loops::OPERATIONS {
        let seconds_each = |count: usize, steps| -> Result<f64> {
            let tapes = (0..count).map(|_| loops::record(operation, steps));
            let mut total = 0.0;
            for (tape, loss) in tapes.collect::<Result<Vec<_>>>()? {
                total += clock::once(|| tape.backward(&loss))?;
            }
            Ok(total / count as f64)
        };
        let mut rounds = [const { Vec::new() }; 3];
        for _ in 0..ROUNDS {
            let long = seconds_each(1, 20_000)?;
            rounds[0].push(1e3 * long);
            rounds[1].push(long / seconds_each(1, 2_000)?);
            rounds[2].push(long / seconds_each(10, 2_000)?);
        }
        let [ms, to_one, to_ten] = rounds.map(|mut figures| {
            figures.sort_by(f64::total_cmp);
            figures[ROUNDS / 2]
        });
        println!(
            "{operation}: {ms:.0} ms, {to_one:.1} times one short loop, {to_ten:.1} times one of ten"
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
        Job::Serving(serving) => serving.seconds(&device),
        Job::Tool(tool) => tool.seconds(),
        Job::Model(model) => model.seconds_per_token(&device),
        Job::Serial(model) => model.serial_share(&device),
        Job::Classifier => models::classifier_seconds(),
    }?;
    println!("{figure}");
    Ok(())
}

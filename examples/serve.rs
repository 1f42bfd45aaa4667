//! A keyboard's model serves live clients, who join, type at their own pace, and leave. Each round
//! advances those who are ready, all together, and the throughput and the rounds' latency are printed.
//!
//! ```sh
//! cargo run --release --example serve -- --clients 64 --precision int8
//! ```
//!
//! The weights and the keys are random, which changes nothing of the speed.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Parser;
use packrnn::serve::{Client, Rows, Streams};
use packrnn::{Cell, Device, Embedding, LayerNorm, Linear, Rng, Rnn};

const KEYS: usize = 128;
/// The chance that a client leaves after a round, and a new one joins.
const TURNOVER: f32 = 0.01;

#[derive(Parser)]
pub(crate) struct Flags {
    #[arg(long, default_value_t = 64)]
    clients: usize,
    /// The chance that a client is ready in a round.
    #[arg(long, default_value_t = 1.0)]
    ready: f32,
    /// The most keys that a client sends in a round.
    #[arg(long, default_value_t = 1)]
    keys: usize,
    #[arg(long, default_value_t = 2000)]
    rounds: usize,
    /// The width of the embedding, and of the LSTM's two layers.
    #[arg(long, default_value_t = 256)]
    units: usize,
    /// f32, bf16 or int8.
    #[arg(long, default_value = "f32")]
    precision: String,
    /// Threads to use; all cores, up to 16, unless given.
    #[arg(long)]
    threads: Option<usize>,
}

struct Server {
    embedding: Embedding,
    streams: Streams,
    norm: LayerNorm,
    output: Linear,
    rows: Rows,
}

impl Server {
    fn new(flags: &Flags, rng: &mut Rng) -> Result<Self> {
        let precision = serde_json::from_value(flags.precision.as_str().into())?;
        let (device, units) = (Device::cpu().with_precision(precision)?, flags.units);
        let lstm = Rnn::builder(Cell::Lstm, units, units).num_layers(2).build(rng)?;
        Ok(Self {
            embedding: Embedding::builder(KEYS, units).build(rng)?,
            streams: Streams::new(&lstm.for_inference(&device)?)?,
            norm: LayerNorm::new(units)?,
            output: Linear::new(units, KEYS, rng)?.for_inference(&device)?,
            rows: flags.threads.map_or_else(|| Ok(Rows::new()), Rows::with_threads)?,
        })
    }

    /// For each of `keys`, which go client by client, leaves the next key's probabilities in `rows`.
    fn answer(&mut self, ready: &[(Client, usize)], keys: &[usize]) -> Result<()> {
        self.rows.embed(&self.embedding, keys)?;
        self.streams.advance(ready, &mut self.rows)?;
        self.rows.layer_norm(&self.norm)?;
        self.rows.linear(&self.output)?;
        self.rows.softmax();
        Ok(())
    }
}

/// Returns the count of keys that were answered, and the time that each round took.
pub(crate) fn simulate(flags: &Flags) -> Result<(usize, Vec<Duration>)> {
    let rng = &mut Rng::new(1);
    let mut server = Server::new(flags, rng)?;
    let clients = (0..flags.clients).map(|_| server.streams.join());
    let mut clients = clients.collect::<Result<Vec<_>, _>>()?;
    let (mut ready, mut keys) = (Vec::new(), Vec::new());
    let (mut answered, mut latencies) = (0, Vec::new());
    for _ in 0..flags.rounds {
        ready.clear();
        keys.clear();
        for client in &mut clients {
            if rng.uniform(0.0, 1.0) < TURNOVER {
                server.streams.leave(*client)?;
                *client = server.streams.join()?;
            }
            if rng.uniform(0.0, 1.0) < flags.ready {
                let count = 1 + rng.below(flags.keys);
                ready.push((*client, count));
                keys.extend((0..count).map(|_| rng.below(KEYS)));
            }
        }
        let start = Instant::now();
        server.answer(&ready, &keys)?;
        latencies.push(start.elapsed());
        answered += server.rows.view().nrows();
    }
    Ok((answered, latencies))
}

fn main() -> Result<()> {
    let flags = Flags::parse();
    ensure!(flags.rounds > 0 && flags.keys > 0, "--rounds and --keys must be at least 1");
    let (answered, mut latencies) = simulate(&flags)?;
    let seconds = latencies.iter().sum::<Duration>().as_secs_f64();
    latencies.sort();
    let percentile = |percent: usize| latencies[latencies.len() * percent / 100];
    println!("Throughput: {:.0} steps a second", answered as f64 / seconds);
    println!("Latency: median {:.1?}, 99th percentile {:.1?}", percentile(50), percentile(99));
    Ok(())
}

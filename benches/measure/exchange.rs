//! What ranks exchange in one step of the default translator: `mpirun -n 2 measure exchange`.

use std::time::Instant;

use anyhow::Result;
use packrnn::models::{NmtConfig, Translator};
use packrnn::text::{Unit, Vocabulary};
use packrnn::train::Cluster;
use packrnn::{Gradients, Module, Rng};

use crate::random;

/// Multi30k's two vocabularies, and the tokens of each in a batch of 64.
const WORDS: [usize; 2] = [7850, 5920];
const TOKENS: usize = 900;

pub fn run() -> Result<()> {
    let cluster = Cluster::join()?;
    rayon::ThreadPoolBuilder::new()
        .num_threads(cluster.threads())
        .use_current_thread()
        .build_global()?;
    let [source, target] =
        WORDS.map(|size| Vocabulary::new(Unit::Words, (2..size).map(|id| id.to_string())));
    let rng = &mut Rng::new(cluster.rank() as u64);
    let mut model = Translator::new(NmtConfig::default(), &source?, &target?, rng)?;
    let mut seconds = Vec::new();
    let mut floats = 0;
    for _ in 0..21 {
        let mut gradients = Gradients::new();
        let sides = [Translator::source_embedding_mut, Translator::target_embedding_mut];
        for (side, words) in sides.into_iter().zip(WORDS) {
            let zipf = |_| (words as f32).powf(rng.uniform(0.0, 0.999)) as usize;
            let pass =
                side(&mut model).forward_train(&(0..TOKENS).map(zipf).collect::<Vec<_>>(), None)?;
            pass.record.backward(&pass.output, &mut gradients)?;
        }
        let dense = gradients.missing(&model);
        for (_, param) in model.params().into_iter().filter(|(name, _)| dense.contains(name)) {
            gradients.add(param, random(param.shape(), rng))?;
        }
        cluster.gather(&())?;
        let start = Instant::now();
        cluster.average_gradients(&model, &mut gradients, TOKENS)?;
        seconds.push(start.elapsed().as_secs_f64());
        floats = 0;
        for (_, param) in model.params() {
            floats += gradients
                .rows(param)?
                .as_ref()
                .map_or(param.shape(), |rows| rows.values().shape())
                .iter()
                .product::<usize>();
        }
    }
    seconds.sort_by(f64::total_cmp);
    if cluster.rank() == 0 {
        println!("{:.1} MB in {:.1} ms", 4e-6 * floats as f64, 1e3 * seconds[seconds.len() / 2]);
    }
    cluster.finish();
    Ok(())
}

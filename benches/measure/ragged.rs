//! Packing, lookups, bags and scatters.

use anyhow::{Result, bail};
use packrnn::ndarray::Array2;
use packrnn::{
    Bags, Embedding, EmbeddingBag, Gradients, Groups, Layout, Offsets, Optimizer, Reduction, Rng,
    Tape, Tensor, Var,
};
use serde::Deserialize;

use crate::clock::time;
use crate::random;

#[derive(Deserialize)]
pub struct Ragged {
    operation: String,
    backward: bool,
    rows: usize,
    width: usize,
    lengths: Vec<usize>,
    ids: Vec<usize>,
    index: Vec<usize>,
}

impl Ragged {
    /// Times `operation`, and if wanted the backward pass from a given gradient of its result too.
    fn run(&self, operation: impl Fn(&Tape) -> packrnn::Result<Var>) -> Result<f64> {
        let d_output = random(operation(&Tape::inference())?.shape(), &mut Rng::new(2));
        time(|| {
            let tape = if self.backward { Tape::recording() } else { Tape::inference() };
            let (output, d_output) = (operation(&tape)?, d_output.clone());
            let seeded = tape.custom([&output], 0.0, |_| Ok(vec![d_output]))?;
            self.backward.then(|| tape.backward(&seeded)).transpose()
        })
    }

    pub fn seconds(&self) -> Result<f64> {
        let rng = &mut Rng::new(1);
        let lengths = &self.lengths;
        let layout = Layout::BatchFirst;
        let (name, mode) = self.operation.split_once(' ').unwrap_or((&self.operation, "sum"));
        let table = || {
            Embedding::builder(self.rows, self.width)
                .build_from(Array2::from_elem((self.rows, self.width), 0.5))
        };
        let padded =
            random(&[lengths.len(), lengths.iter().copied().max().unwrap_or(0), self.width], rng);
        let pack = packrnn::pack_padded(&padded, lengths, layout)?;
        match name {
            "pack" => self.run(|tape| {
                let x = tape.input(&padded);
                Ok(tape.pack_padded(&x, lengths, layout)?.into_data())
            }),
            "pad" => self.run(|tape| {
                let x = tape.input(&pack);
                tape.pad_packed(&x, layout, 0.0)
            }),
            "lookup" => {
                let embedding = table()?;
                self.run(|tape| tape.embed(&embedding, &self.ids))
            }
            "bag" => {
                let table = Embedding::builder(self.rows, self.width).build(rng)?;
                let bag = EmbeddingBag::new(table, serde_json::from_value(mode.into())?)?;
                let offsets = pack.convert::<Offsets>()?;
                self.run(|tape| {
                    tape.embed_bags(
                        &bag,
                        &Bags::with_offsets(&self.ids, offsets.arrangement())?,
                        None,
                    )
                })
            }
            "scatter" => {
                let mode: Reduction = serde_json::from_value(mode.into())?;
                self.run(|tape| {
                    let x = tape.input(pack.data());
                    tape.reduce(&x, &Groups::by_index(&self.index, lengths.len())?, mode)
                })
            }
            "step" => self.sparse_step(
                table()?,
                if mode == "sgd" { Optimizer::sgd(0.1) } else { Optimizer::lazy_adam(0.1) },
                pack.data(),
            ),
            "descent" => {
                let (mut embedding, mut optimizer) = (table()?, Optimizer::sgd(0.1));
                time(|| {
                    let gradients = self.gradients(&embedding, pack.data())?;
                    optimizer.step(&mut embedding, &gradients)
                })
            }
            other => bail!("no operation {other}"),
        }
    }

    /// A lookup and its backward pass.
    fn gradients(&self, embedding: &Embedding, d_rows: &Tensor) -> packrnn::Result<Gradients> {
        let mut gradients = Gradients::new();
        embedding.forward_train(&self.ids, None)?.record.backward(d_rows, &mut gradients)?;
        Ok(gradients)
    }

    fn sparse_step(
        &self,
        mut embedding: Embedding,
        mut optimizer: Optimizer,
        d_rows: &Tensor,
    ) -> Result<f64> {
        time(|| {
            let mut gradients = self.gradients(&embedding, d_rows)?;
            gradients.clip_norm(1.0)?;
            optimizer.step(&mut embedding, &gradients)
        })
    }
}

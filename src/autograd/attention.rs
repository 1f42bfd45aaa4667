//! Attention over ragged memory.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::flow::Flow;
use super::{Operand, Tape, Var};
use crate::device::HOST;
use crate::error::{check_positive, check_shape, ensure};
use crate::indices::Segments;
use crate::ops::{self, ChosenRows};
use crate::packed::{Arrangement, Plain, Ragged, RowMap};
use crate::{CattedSequence, Error, Groups, Linear, Offsets, Result, Rng, Tensor};

/// A GPU passes over fewer rows than this in less time than it takes to pick some of them out, which
/// needs more uploads and launches. It is an estimate.
const LONG_FOR_A_GPU: usize = 4096;

/// How a query `q` is compared with a row `m` of the memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Score {
    /// `q · m` (Luong et al. 2015).
    Dot,
    /// `q · K m` (Luong et al. 2015).
    General,
    /// `v · tanh(Q q + K m)` (Bahdanau et al. 2015).
    Additive,
}

/// Attention of one query for each sequence over that sequence's own tokens. There is no padding, so
/// there is no mask.
///
/// Its parameters are `keys.weight` (K), `query.weight` (Q) and `energy.weight` (v), or those of them
/// that its [`Score`] uses.
///
/// ```
/// use packrnn::{Attention, Layout, Rng, Tape, autograd::Score, ndarray::{Array2, Array3}};
///
/// let attention = Attention::new(Score::General, 4, 6, &mut Rng::new(1))?;
/// let tape = Tape::inference();
/// let encoded = tape.pack_padded(&Array3::<f32>::ones((2, 5, 6)), &[5, 2], Layout::BatchFirst)?;
/// let memory = tape.memory(&attention, &encoded)?;
/// let attended = tape.attend(&attention, &memory, &Array2::<f32>::ones((2, 4)))?;
/// assert_eq!(attended.context().shape(), [2, 6]);
/// assert_eq!(attended.weights().lengths(), [5, 2]);
/// # Ok::<(), packrnn::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Attention {
    query_size: usize,
    memory_size: usize,
    keys: Option<Linear>,
    query: Option<Linear>,
    energy: Option<Linear>,
}

crate::impl_module!(Attention { keys, query, energy });

impl Attention {
    /// A layer for queries and memory rows of these widths.
    ///
    /// # Errors
    /// If a size is zero, or the sizes differ for [`Score::Dot`].
    pub fn new(score: Score, query_size: usize, memory_size: usize, rng: &mut Rng) -> Result<Self> {
        check_positive("attention: query_size", query_size)?;
        let fits = score != Score::Dot || query_size == memory_size;
        ensure(
            fits,
            "dot attention: memory_size",
            format_args!("the query_size {query_size}"),
            memory_size,
        )?;
        let mut layer = |used: bool, inputs, outputs| {
            used.then(|| Linear::new(inputs, outputs, rng).map(Linear::without_bias)).transpose()
        };
        Ok(Self {
            query_size,
            memory_size,
            keys: layer(score != Score::Dot, memory_size, query_size)?,
            query: layer(score == Score::Additive, query_size, query_size)?,
            energy: layer(score == Score::Additive, query_size, 1)?,
        })
    }
}

/// Encoded sequences made ready for [`Tape::attend`].
#[derive(Clone, Debug)]
pub struct Memory {
    keys: Var,
    values: Var,
    seen: Arc<Seen>,
}

/// Which rows of the memory each query sees. A *place* is one such pair of a query and a row. The tables
/// serve many steps, and so reach a GPU only once.
#[derive(Debug)]
struct Seen {
    /// The places of each query, which follow one another.
    places: Groups,
    /// The query of each place, and its row.
    queries: RowMap,
    rows: RowMap,
}

impl Seen {
    fn new(offsets: &Offsets, rows: Vec<usize>, memory_rows: usize) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            places: Groups::by_sequence(offsets)?,
            queries: RowMap::repeat(offsets).untyped(),
            rows: RowMap::new(&[memory_rows], &[rows.len()], rows, Plain),
        }))
    }

    /// The rows of each query.
    fn segments(&self) -> Segments<'_> {
        Segments { rows: &self.rows.rows, ..self.places.segments() }
    }
}

impl Memory {
    /// The memory of the given sequences, in that order and as often as they are named: for a batch
    /// that shrinks, or for a beam. No vector is copied.
    ///
    /// # Errors
    /// If an index is not below the count of sequences.
    pub fn select(&self, indices: &[usize]) -> Result<Self> {
        let places = RowMap::select(self.seen.places.offsets(), indices)?;
        let rows = places.rows.iter().map(|&place| self.seen.rows.rows[place]).collect();
        let seen = Seen::new(places.target(), rows, self.values.shape()[0])?;
        Ok(Self { seen, ..self.clone() })
    }
}

/// What [`Tape::attend`] gives.
#[derive(Clone, Debug)]
pub struct Attended {
    context: Var,
    weights: CattedSequence<Var>,
}

impl Attended {
    /// `[B, memory_size]`: each sequence's weighted mean, or zeros for an empty one.
    pub fn context(&self) -> &Var {
        &self.context
    }

    /// The weight of each token. Each sequence's weights sum to 1.
    pub fn weights(&self) -> &CattedSequence<Var> {
        &self.weights
    }
}

impl Tape {
    /// Prepares a ragged batch of `[N, memory_size]` rows, once for all the steps that attend to it.
    ///
    /// # Errors
    /// If the rows have another width.
    pub fn memory(
        &self,
        attention: &Attention,
        encoded: &impl Operand<Form: Arrangement>,
    ) -> Result<Memory> {
        let (values, groups) =
            (self.take("memory", encoded)?, Groups::by_sequence(encoded.form())?);
        check_shape("memory", values.shape(), &[groups.source_rows(), attention.memory_size])?;
        let keys = match &attention.keys {
            Some(projection) => self.linear(projection, &values)?,
            None => values.clone(),
        };
        let seen = Seen::new(groups.offsets(), groups.rows().to_vec(), groups.source_rows())?;
        Ok(Memory { keys, values, seen })
    }

    /// Attends with `query`, `[B, query_size]`: one row for each sequence of the memory.
    ///
    /// # Errors
    /// If the query has another shape, or the memory was made for a layer of other sizes.
    pub fn attend(
        &self,
        attention: &Attention,
        memory: &Memory,
        query: &impl Operand<Form = Plain>,
    ) -> Result<Attended> {
        let query = self.take("attend", query)?;
        let keys = self.take("attend", &memory.keys)?;
        let seen = &memory.seen;
        check_shape("attend: query", query.shape(), &[seen.places.count(), attention.query_size])?;
        if keys.shape()[1] != attention.query_size {
            return Err(Error::shape(
                "attend: the memory's keys",
                format!("[N, {}]", attention.query_size),
                keys.shape(),
            ));
        }
        let scores = match attention.query.as_ref().zip(attention.energy.as_ref()) {
            None => self.dots(seen, keys, query)?,
            Some((projection, energy)) => {
                let projected = self.linear(projection, &query)?;
                let own = self.move_rows("attend", &projected, &seen.queries)?;
                let keys = self.move_rows("attend", &keys, &seen.rows)?;
                let sums = self.add(&own, &keys)?;
                let hidden = self.tanh(&sums)?;
                let scores = self.linear(energy, &hidden)?;
                self.reshape(&scores, &[seen.places.source_rows()])?
            }
        };
        let weights =
            self.softmax_in_groups(&scores, seen.places.clone(), seen.queries.rows.clone())?;
        Ok(Attended {
            context: self.mixtures(seen, memory.values.clone(), weights.clone())?,
            weights: Ragged::trusted(weights, seen.places.offsets().clone()),
        })
    }

    /// Each query's dot product with each row of `table` that it sees.
    fn dots(&self, seen: &Arc<Seen>, table: Var, queries: Var) -> Result<Var> {
        let (output, seen) = (dots(seen, &table.tensor, &queries.tensor)?, seen.clone());
        Ok(self.record(
            table.wants_gradient() || queries.wants_gradient(),
            output,
            move |d, flow| {
                flow.add(queries.source, || {
                    ops::weighted_sums(&table.tensor, seen.segments(), &d)
                })?;
                scatter(flow, &seen, &table, &d, &queries.tensor)
            },
        ))
    }

    /// Each query's weighted sum of the rows of `table` that it sees.
    fn mixtures(&self, seen: &Arc<Seen>, table: Var, weights: Var) -> Result<Var> {
        let output = ops::weighted_sums(&table.tensor, seen.segments(), &weights.tensor)?;
        let seen = seen.clone();
        Ok(self.record(
            table.wants_gradient() || weights.wants_gradient(),
            output,
            move |d, flow| {
                flow.add(weights.source, || dots(&seen, &table.tensor, &d))?;
                scatter(flow, &seen, &table, &weights.tensor, &d)
            },
        ))
    }
}

fn dots(seen: &Seen, table: &Tensor, queries: &Tensor) -> Result<Tensor> {
    ops::row_dots(
        ChosenRows { matrix: table, rows: &seen.rows.rows },
        ChosenRows { matrix: queries, rows: &seen.queries.rows },
    )
}

/// Adds each query's vector, times its weight for a row, to that row of the table's gradient.
fn scatter(
    flow: &mut Flow,
    seen: &Seen,
    table: &Var,
    weights: &Tensor,
    vectors: &Tensor,
) -> Result<()> {
    flow.add_in_place(table.source, table.tensor.location(), table.shape(), |sum| {
        let vectors = ChosenRows { matrix: vectors, rows: &seen.queries.rows };
        let is_short_for_a_gpu = sum.location() != HOST && table.shape()[0] < LONG_FOR_A_GPU;
        if is_short_for_a_gpu || !seen.rows.picks_few() {
            return ops::add_weighted_rows(sum, seen.rows.users()?.segments(), weights, vectors);
        }
        let (rows, users) = seen.rows.picked()?;
        let mut terms = ops::filled(sum.location(), &[rows.len(), table.shape()[1]], 0.0)?;
        ops::add_weighted_rows(&mut terms, users.segments(), weights, vectors)?;
        ops::add_to_rows(sum, &rows, &terms)
    })
}

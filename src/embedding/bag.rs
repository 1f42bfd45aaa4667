//! Bags: rows looked up and pooled in one pass, with no row held for each id.

use super::EmbeddingConfig;
use super::lookup::{Picks, times};
use crate::error::{check_shape, ensure};
use crate::indices::{Indices, NO_ROW};
use crate::ops::{self, ChosenRows, Winners};
use crate::packed::{Arrangement, Floats, Groups, Ids, Offsets, Plain, Ragged};
use crate::{Error, Recorded, Reduction, Result, Rng, RowGradient, Tensor};

/// Ids, divided into bags.
///
/// ```
/// use packrnn::{Bags, Embedding, EmbeddingBag, PackedSequence, Reduction, Rng};
///
/// let layer = EmbeddingBag::new(Embedding::builder(100, 8).build(&mut Rng::new(1))?, Reduction::Mean)?;
/// let ids = PackedSequence::from_slices([vec![4, 9, 1], vec![7]])?;
/// assert_eq!(layer.forward(&Bags::sequences(&ids)?, None)?.shape(), [2, 8]); // [bags, features]
/// # Ok::<(), packrnn::Error>(())
/// ```
#[derive(Debug)]
pub struct Bags<'a, I: ?Sized> {
    pub(crate) ids: &'a I,
    groups: Groups,
}

impl<'a, I: Ids + ?Sized> Bags<'a, I> {
    /// One bag for each row of `[B, L]` ids.
    ///
    /// # Errors
    /// If the ids have another number of axes.
    pub fn rows(ids: &'a I) -> Result<Self> {
        let [bags, size] = ids.id_shape()[..] else {
            return Err(Error::shape("bags: ids", "[B, L]", &ids.id_shape()));
        };
        Offsets::from_lengths(&[bags])?;
        Ok(Self { ids, groups: Groups::by_sizes(&vec![size; bags])? })
    }

    /// Bags that lie end to end in `[N]` ids. Ids past the last offset belong to none.
    ///
    /// # Errors
    /// If the ids are not one-dimensional, or fewer than the offsets say.
    pub fn with_offsets(ids: &'a I, offsets: &Offsets) -> Result<Self> {
        Self::flat(ids, Groups::by_sequence(offsets)?)
    }

    fn flat(ids: &'a I, groups: Groups) -> Result<Self> {
        match ids.id_shape()[..] {
            [count] if count >= groups.source_rows() => Ok(Self { ids, groups }),
            _ => Err(Error::shape(
                "bags: ids",
                format!("[{} or more]", groups.source_rows()),
                &ids.id_shape(),
            )),
        }
    }
}

impl<'a, T: Ids, L: Arrangement> Bags<'a, Ragged<T, L>> {
    /// One bag for each sequence of a ragged batch of ids.
    ///
    /// # Errors
    /// If the ids have trailing axes.
    pub fn sequences(ids: &'a Ragged<T, L>) -> Result<Self> {
        Self::flat(ids, Groups::by_sequence(ids.arrangement())?)
    }
}

impl EmbeddingConfig {
    /// `[B, E]`: each bag's rows of `table`, pooled by sum, mean or max. An empty bag gives zeros.
    /// `per_sample_weights` have the shape of the ids.
    ///
    /// # Errors
    /// If an id is outside the table, `mode` is another reduction, or there are weights and it is not sum.
    pub fn lookup_bags<I: Ids + ?Sized>(
        &self,
        table: &impl Floats<Form = Plain>,
        bags: &Bags<I>,
        mode: Reduction,
        per_sample_weights: Option<&Tensor>,
    ) -> Result<Tensor> {
        Ok(self.bag_train(&table.tensor(), bags, mode, per_sample_weights.cloned(), None)?.output)
    }

    pub(crate) fn bag_train<I: Ids + ?Sized>(
        &self,
        table: &Tensor,
        bags: &Bags<I>,
        mode: Reduction,
        weights: Option<Tensor>,
        dropout: Option<&mut Rng>,
    ) -> Result<Recorded<Tensor, Pooled>> {
        self.check(table.shape())?;
        check_mode(mode)?;
        if let Some(weights) = &weights {
            ensure(
                mode == Reduction::Sum,
                "per_sample_weights",
                "the mode Sum",
                format_args!("{mode:?}"),
            )?;
            check_shape("per_sample_weights", weights.shape(), &bags.ids.id_shape())?;
        }
        let mut picks = self.pick(bags.ids, dropout)?;
        let in_bags = bags.groups.source_rows();
        if in_bags < picks.rows.len() {
            let beyond = std::iter::repeat_n(NO_ROW, picks.rows.len() - in_bags);
            picks.rows = picks.rows[..in_bags].iter().copied().chain(beyond).collect();
        }
        let counted = counted_picks(&bags.groups, &picks)?;
        let rows = counted.rows().iter().map(|&pick| picks.rows[pick]).collect();
        let table_rows = Groups::new(counted.offsets().clone(), rows, self.rows);
        let pick_weights = match &weights {
            Some(weights) => {
                ops::gather(&weights.reshape(&[picks.rows.len()])?, counted.segments().rows, 0.0)?
            }
            None => equal_weights(counted.offsets(), mode),
        };
        let segments = table_rows.segments();
        let factors = times(pick_weights.clone(), picks.row_factors(table, segments.rows)?)?;
        let (output, winners) = if mode == Reduction::Max {
            let (output, winners) = ops::largest_of_segments(table, segments, &factors)?;
            (output, Some(winners))
        } else {
            (ops::weighted_sums(table, segments, &factors)?, None)
        };
        let table = weights.map(|_| table.clone());
        Ok(Recorded { output, record: Pooled { picks, counted, pick_weights, winners, table } })
    }
}

/// The bags without the picks that do not count.
fn counted_picks(bags: &Groups, picks: &Picks) -> Result<Groups> {
    if picks.rows.iter().all(|&row| picks.counts(row)) {
        return Ok(bags.clone());
    }
    let (mut sizes, mut members) = (Vec::new(), Vec::new());
    for bag in 0..bags.count() {
        let before = members.len();
        members.extend(bags.members(bag).iter().filter(|&&pick| picks.counts(picks.rows[pick])));
        sizes.push(members.len() - before);
    }
    Ok(Groups::new(Offsets::from_lengths(&sizes)?, members, bags.source_rows()))
}

/// What each member of these bags counts for, where there are no per-sample weights.
fn equal_weights(bags: &Offsets, mode: Reduction) -> Tensor {
    let mut weights = Vec::new();
    for &size in bags.lengths() {
        let weight = if mode == Reduction::Mean { (size as f32).recip() } else { 1.0 };
        weights.resize(weights.len() + size, weight);
    }
    Tensor::from_list(weights)
}

pub(super) fn check_mode(mode: Reduction) -> Result<()> {
    let known = matches!(mode, Reduction::Sum | Reduction::Mean | Reduction::Max);
    ensure(known, "bag: mode", "Sum, Mean or Max", format_args!("{mode:?}"))
}

/// How a pass pooled its picks.
#[derive(Debug)]
pub(crate) struct Pooled {
    picks: Picks,
    /// For each bag, the picks that count.
    counted: Groups,
    /// The weight of each of those.
    pick_weights: Tensor,
    winners: Option<Winners>,
    /// The table, if there were per-sample weights.
    table: Option<Tensor>,
}

impl Pooled {
    /// Each pick's place in `counted`, or [`NO_ROW`].
    fn places(&self) -> Vec<usize> {
        self.counted.segments().places_of_rows(self.picks.rows.len())
    }

    pub fn table_gradient(&self, d_output: &Tensor) -> Result<RowGradient> {
        let [_, width] = self.picks.table_shape();
        check_shape("bag: d_output", d_output.shape(), &[self.counted.count(), width])?;
        let (uses, places, bags) =
            (self.picks.uses()?, self.places(), self.counted.segments().owners());
        let places: Indices = uses.picks.rows().iter().map(|&pick| places[pick]).collect();
        let weights = ops::gather(&self.pick_weights, &places, 0.0)?;
        let factors = times(Tensor::from_list(uses.factors), Some(weights))?;
        // For each row of the table, the bags that it went into.
        let bags = places.iter().map(|&place| bags[place]).collect();
        let bags = Groups::new(uses.picks.offsets().clone(), bags, self.counted.count());
        let values = match &self.winners {
            Some(winners) => winners.weighted_sums(d_output, bags.segments(), &factors, &places)?,
            None => ops::weighted_sums(d_output, bags.segments(), &factors)?,
        };
        Ok(RowGradient::new(uses.table_rows, values))
    }

    /// The gradient of the per-sample weights, if there were any.
    pub fn weights_gradient(&self, d_output: &Tensor) -> Result<Option<Tensor>> {
        let Some(table) = &self.table else { return Ok(None) };
        let rows = self.counted.rows().iter().map(|&pick| self.picks.rows[pick]).collect();
        let bags = self.counted.segments().owners().into();
        let dots = ops::row_dots(
            ChosenRows { matrix: table, rows: &rows },
            ChosenRows { matrix: d_output, rows: &bags },
        )?;
        let d_counted = times(dots, self.picks.row_factors(table, &rows)?)?;
        ops::gather(&d_counted, &self.places().into(), 0.0)?.reshape(&self.picks.id_shape).map(Some)
    }
}

//! Bags: rows looked up and pooled in one pass, with no row held for each id.

use super::EmbeddingConfig;
use super::lookup::Picks;
use crate::error::{check_shape, ensure};
use crate::kernels::elementwise::dot;
use crate::kernels::parallel;
use crate::packed::reduce::{Winners, add_won};
use crate::packed::{Arrangement, Floats, Groups, Ids, NO_ROW, Offsets, Plain, Ragged};
use crate::{Error, Recorded, Reduction, Result, Rng, RowGradient, Tensor};

/// Ids, divided into bags.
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
        let (mut picks, source) = (self.pick(bags.ids, dropout)?, table.matrix(1)?);
        picks.rows[bags.groups.source_rows()..].fill(NO_ROW);
        let own_weights = weights.as_ref().map(Tensor::values).transpose()?;
        let (all_rows, mut factors) = (picks.rows.as_slice(), Vec::with_capacity(picks.rows.len()));
        let (mut sizes, mut rows) = (Vec::new(), Vec::with_capacity(picks.rows.len()));
        for bag in 0..bags.groups.count() {
            let (members, first) = (bags.groups.members(bag), rows.len());
            rows.extend(members.iter().map(|&pick| all_rows[pick]));
            if picks.skips_any() {
                let all = rows.split_off(first);
                rows.extend(all.into_iter().filter(|&row| picks.counts(row)));
            }
            sizes.push(rows.len() - first);
            match own_weights {
                Some(weights) => factors.extend(picks.counted(members).map(|pick| weights[pick])),
                None => factors.resize(rows.len(), share(mode, sizes[bag])),
            }
        }
        if picks.scales_any() {
            factors
                .iter_mut()
                .zip(&rows)
                .for_each(|(factor, &row)| *factor *= picks.factor(row, source));
        }
        let groups = Groups::new(Offsets::from_lengths(&sizes)?, rows, source.rows());
        let (mut output, winners) = match mode {
            Reduction::Max => {
                groups.extremes(source, Some(&factors), true).map(|(y, won)| (y, Some(won)))?
            }
            _ => (groups.weighted_sums(source, &factors)?, None),
        };
        for empty in (0..sizes.len()).filter(|&bag| sizes[bag] == 0) {
            output.matrix_mut(1)?.row(empty).fill(0.0);
        }
        let weighted = weights.map(|weights| (weights, table.clone()));
        Ok(Recorded {
            output,
            record: Pooled { picks, bags: bags.groups.clone(), mode, winners, weighted },
        })
    }
}

/// What each of a bag's `size` rows counts for, unless it has a weight.
fn share(mode: Reduction, size: usize) -> f32 {
    if mode == Reduction::Mean { (size as f32).recip() } else { 1.0 }
}

pub(super) fn check_mode(mode: Reduction) -> Result<()> {
    let known = matches!(mode, Reduction::Sum | Reduction::Mean | Reduction::Max);
    ensure(known, "bag: mode", "Sum, Mean or Max", format_args!("{mode:?}"))
}

/// What one id adds to its bag.
#[derive(Clone, Copy, Debug, Default)]
struct Term {
    bag: usize,
    /// Its number among the ids that count, in order of bags.
    place: usize,
    weight: f32,
}

/// How a pass pooled its picks.
#[derive(Debug)]
pub(crate) struct Pooled {
    picks: Picks,
    bags: Groups,
    mode: Reduction,
    winners: Option<Winners>,
    /// Any per-sample weights, and the table.
    weighted: Option<(Tensor, Tensor)>,
}

impl Pooled {
    /// One for each pick.
    fn terms(&self) -> Result<Vec<Term>> {
        let weights = self.weighted.as_ref().map(|(weights, _)| weights.values()).transpose()?;
        let (mut terms, mut places) = (vec![Term::default(); self.picks.rows.len()], 0..);
        for bag in 0..self.bags.count() {
            let members = || self.picks.counted(self.bags.members(bag));
            let share = share(self.mode, members().count());
            for (pick, place) in members().zip(&mut places) {
                terms[pick] =
                    Term { bag, place, weight: weights.map_or(share, |weights| weights[pick]) };
            }
        }
        Ok(terms)
    }

    pub fn table_gradient(&self, d_output: &Tensor) -> Result<RowGradient> {
        let width = self.picks.table_shape()[1];
        check_shape("bag: d_output", d_output.shape(), &[self.bags.count(), width])?;
        let terms = self.terms()?;
        let (mut uses, d) = (self.picks.uses()?, d_output.matrix(1)?);
        let terms: Vec<_> = uses.picks.rows().iter().map(|&pick| terms[pick]).collect();
        uses.factors.iter_mut().zip(&terms).for_each(|(factor, term)| *factor *= term.weight);
        let bags = terms.iter().map(|term| term.bag).collect();
        let groups = Groups::new(uses.picks.offsets().clone(), bags, self.bags.count());
        let values = match self.winners.as_ref().map(Winners::tags).transpose()? {
            None => groups.weighted_sums(d, &uses.factors)?,
            Some(tags) => groups.fill(&[groups.count(), width], |group, out| {
                out.fill(0.0);
                for member in groups.offsets().range(group) {
                    let Term { bag, place, .. } = terms[member];
                    add_won(out, (uses.factors[member], d.row(bag)), tags.row(bag), place);
                }
            })?,
        };
        Ok(RowGradient::new(uses.table_rows, values))
    }

    /// The gradient of the per-sample weights, if there were any.
    pub fn weights_gradient(&self, d_output: &Tensor) -> Result<Option<Tensor>> {
        let Some((_, table)) = &self.weighted else { return Ok(None) };
        let terms = self.terms()?;
        let table = table.matrix(1)?;
        let d = d_output.matrix(1)?;
        let shape = &self.picks.shape;
        let gradient = |pick: usize| match self.picks.rows[pick] {
            row if !self.picks.counts(row) => 0.0,
            row => self.picks.factor(row, table) * dot(table.row(row), d.row(terms[pick].bag)),
        };
        let shape = &shape[..shape.len() - 1];
        Tensor::build_matrix(shape, shape.len(), |out| {
            parallel::for_row_blocks(out, table.cols(), |picks, mut block| {
                picks.enumerate().for_each(|(local, pick)| block.row(local)[0] = gradient(pick))
            })
        })
        .map(Some)
    }
}

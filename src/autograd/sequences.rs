//! Operations on the sequences of ragged batches, and reductions over groups of rows.

use super::{Operand, Tape, Var};
use crate::error::check_shape;
use crate::indices::Indices;
use crate::packed::{Arrangement, Form, Ids, Packing, Padding, Plain, Ragged, RowMap, Window};
use crate::{
    CattedSequence, Error, Groups, Offsets, PackedSequence, Recorded, Reduction, Result, ops,
};

/// Each of these does what the function or the method of [`Ragged`] with the same name does.
impl Tape {
    pub(super) fn move_rows<L: Form>(
        &self,
        operation: &str,
        x: &impl Operand,
        map: &RowMap<L>,
    ) -> Result<L::Of<Var>> {
        let (input, plain) = (self.take(operation, x)?, map.untyped());
        let output = plain.forward(&input.tensor)?;
        let (source, shape) = (input.source, input.shape().to_vec());
        Ok(map.target().wrap(self.record(input.wants_gradient(), output, move |d, flow| {
            if plain.picks_few() {
                flow.add_in_place(source, d.location(), &shape, |sum| plain.add_backward(sum, &d))
            } else {
                flow.add(source, || plain.backward(&d))
            }
        })))
    }

    /// Packs a padded batch. The padding's gradient is exactly zero.
    pub fn pack_padded(
        &self,
        padded: &impl Operand<Form = Plain>,
        lengths: &[usize],
        padding: impl Into<Padding>,
    ) -> Result<PackedSequence<Var>> {
        let padded = padded.var();
        self.move_rows(
            "pack_padded",
            &padded,
            &RowMap::<Packing>::unpad(padded.shape(), lengths, padding)?,
        )
    }

    /// Lays the sequences of a padded batch end to end.
    pub fn cat_padded(
        &self,
        padded: &impl Operand<Form = Plain>,
        lengths: &[usize],
        padding: impl Into<Padding>,
    ) -> Result<CattedSequence<Var>> {
        let padded = padded.var();
        self.move_rows(
            "cat_padded",
            &padded,
            &RowMap::<Offsets>::unpad(padded.shape(), lengths, padding)?,
        )
    }

    /// Pads a ragged batch with `value`.
    pub fn pad_packed(
        &self,
        x: &impl Operand<Form: Arrangement>,
        padding: impl Into<Padding>,
        value: f32,
    ) -> Result<Var> {
        let (input, map) = (self.take("pad_packed", x)?, RowMap::pad(x.form(), padding)?);
        let output = map.apply(&input.tensor, value)?;
        Ok(self.record_unary(&input, output, move |d| map.backward(&d)))
    }

    /// The same sequences in another arrangement.
    pub fn convert<M: Arrangement>(
        &self,
        x: &impl Operand<Form: Arrangement>,
    ) -> Result<Ragged<Var, M>> {
        self.rearrange("convert", x, &RowMap::convert(x.form())?)
    }

    fn rearrange<L: Arrangement>(
        &self,
        operation: &str,
        x: &impl Operand,
        map: &RowMap<L>,
    ) -> Result<Ragged<Var, L>> {
        Ok(map.ragged(self.move_rows(operation, x, &map.untyped())?))
    }

    /// `[B, ..]`: each sequence's first row.
    pub fn first(&self, x: &impl Operand<Form: Arrangement>) -> Result<Var> {
        self.move_rows("first", x, &RowMap::first(x.form()))
    }

    /// `[B, ..]`: each sequence's last row.
    pub fn last(&self, x: &impl Operand<Form: Arrangement>) -> Result<Var> {
        self.move_rows("last", x, &RowMap::last(x.form()))
    }

    /// From `[B, ..]` to a copy of its sequence's row for every token of `onto`.
    pub fn repeat<L: Arrangement>(
        &self,
        x: &impl Operand<Form = Plain>,
        onto: &L,
    ) -> Result<Ragged<Var, L>> {
        self.rearrange("repeat", x, &RowMap::repeat(onto))
    }

    /// Each sequence backwards.
    pub fn reverse<L: Arrangement>(&self, x: &impl Operand<Form = L>) -> Result<Ragged<Var, L>> {
        self.rearrange("reverse", x, &RowMap::reverse(x.form()))
    }

    /// Each sequence moved `shift` steps later, wrapping round.
    pub fn roll<L: Arrangement>(
        &self,
        x: &impl Operand<Form = L>,
        shift: isize,
    ) -> Result<Ragged<Var, L>> {
        self.rearrange("roll", x, &RowMap::roll(x.form(), shift))
    }

    /// Each sequence moved `steps` later, with zeros in the gap.
    pub fn shift<L: Arrangement>(
        &self,
        x: &impl Operand<Form = L>,
        steps: isize,
    ) -> Result<Ragged<Var, L>> {
        self.rearrange("shift", x, &RowMap::shift(x.form(), steps))
    }

    /// The first `most` steps of each sequence.
    pub fn truncate<L: Arrangement>(
        &self,
        x: &impl Operand<Form = L>,
        most: usize,
    ) -> Result<Ragged<Var, L>> {
        self.rearrange("truncate", x, &RowMap::truncate(x.form(), most)?)
    }

    /// Each sequence without its first `front` and last `back` steps.
    pub fn trim<L: Arrangement>(
        &self,
        x: &impl Operand<Form = L>,
        front: usize,
        back: usize,
    ) -> Result<Ragged<Var, L>> {
        self.rearrange("trim", x, &RowMap::trim(x.form(), front, back)?)
    }

    /// The given sequences.
    pub fn select<L: Arrangement>(
        &self,
        x: &impl Operand<Form = L>,
        indices: &[usize],
    ) -> Result<Ragged<Var, L>> {
        self.rearrange("select", x, &RowMap::select(x.form(), indices)?)
    }

    /// Consecutive shards of `counts` sequences each.
    pub fn split<L: Arrangement>(
        &self,
        x: &impl Operand<Form = L>,
        counts: &[usize],
    ) -> Result<Vec<Ragged<Var, L>>> {
        RowMap::split(x.form(), counts)?.iter().map(|map| self.rearrange("split", x, map)).collect()
    }

    /// The sequences of all `parts` in one batch.
    pub fn join<'a, L: Arrangement, X: Operand<Form = L> + 'a>(
        &self,
        parts: impl IntoIterator<Item = &'a X>,
    ) -> Result<Ragged<Var, L>> {
        let parts = Vec::from_iter(parts);
        let map = RowMap::join(&parts.iter().map(|part| part.form()).collect::<Vec<_>>())?;
        let vars = parts.iter().map(|part| self.take("join", *part)).collect::<Result<Vec<_>>>()?;
        let rows = self.join_vars(&vars, 0)?;
        self.rearrange("join", &rows, &map)
    }

    /// Each sequence of `first`, followed by the one of the same number in `second`.
    pub fn join_in_time<L: Arrangement>(
        &self,
        first: &impl Operand<Form = L>,
        second: &impl Operand<Form = L>,
    ) -> Result<Ragged<Var, L>> {
        let (operation, map) = ("join_in_time", RowMap::join_in_time(first.form(), second.form())?);
        let rows =
            self.join_vars(&[self.take(operation, first)?, self.take(operation, second)?], 0)?;
        self.rearrange(operation, &rows, &map)
    }

    /// From `[N, ..]` to `[groups, ..]`: a scatter or segment reduction.
    pub fn reduce(&self, x: &impl Operand, groups: &Groups, reduction: Reduction) -> Result<Var> {
        let input = self.take("reduce", x)?;
        groups.warn_of_another_order(x);
        let Recorded { output, record } = groups.reduce_train(&input.tensor, reduction)?;
        Ok(self.record_unary(&input, output, move |d| record.backward(&d)))
    }

    /// `[B, ..]`: each sequence reduced over time.
    pub fn pool(&self, x: &impl Operand<Form: Arrangement>, reduction: Reduction) -> Result<Var> {
        self.reduce(x, &Groups::by_sequence(x.form())?, reduction)
    }

    /// Each window's rows, reduced to one. See [`Ragged::pool_windows`].
    pub fn pool_windows<L: Arrangement>(
        &self,
        x: &impl Operand<Form = L>,
        window: Window,
        reduction: Reduction,
    ) -> Result<Ragged<Var, L>> {
        let (onto, taps, groups) = window.pooling(x.form())?;
        let rows = self.move_rows("pool_windows", x, &taps)?;
        Ok(Ragged::trusted(self.reduce(&rows, &groups, reduction)?, onto))
    }

    /// Pools word pieces into words. See [`Ragged::pool_words`].
    pub fn pool_words<W: Ids, L: Arrangement>(
        &self,
        x: &impl Operand<Form = L>,
        words: &Ragged<W, L>,
        reduction: Reduction,
    ) -> Result<Ragged<Var, L>> {
        let input = self.take("pool_words", x)?;
        let pieces = Ragged::trusted(input.tensor.clone(), x.form().clone());
        let Recorded { output, record } = pieces.pool_words_train(words, reduction)?;
        output.map(|rows| self.record_unary(&input, rows.clone(), move |d| record.backward(&d)))
    }

    /// Softmax over the steps of each sequence, for each feature.
    pub fn softmax_over_time<L: Arrangement>(
        &self,
        x: &impl Operand<Form = L>,
    ) -> Result<Ragged<Var, L>> {
        let input = self.take("softmax_over_time", x)?;
        let (groups, owners) = (Groups::by_sequence(x.form())?, RowMap::repeat(x.form()).rows);
        Ok(Ragged::trusted(self.softmax_in_groups(&input, groups, owners)?, x.form().clone()))
    }

    /// `owners` has the group of each row.
    pub(super) fn softmax_in_groups(
        &self,
        x: &Var,
        groups: Groups,
        owners: Indices,
    ) -> Result<Var> {
        let y = ops::segment_softmax(&x.tensor, groups.segments(), &owners)?;
        Ok(self.record_unary(x, y.clone(), move |d| {
            ops::segment_softmax_backward(d, &y, groups.segments(), &owners)
        }))
    }

    /// `[live, ..]`: the rows of one step of a pack, for a loop that [`Self::scan`] does not suit.
    ///
    /// The rows are sorted from the longest sequence to the shortest, not in the order of your batch.
    /// So when a sequence ends, the last row goes away. [`Self::select_rows`] by `sorted_indices` puts
    /// a state in that order.
    ///
    /// # Errors
    /// If no sequence is that long.
    pub fn time_step(&self, x: &impl Operand<Form = Packing>, step: usize) -> Result<Var> {
        match x.form().step_offsets().get(step..=step.saturating_add(1)) {
            Some(&[start, end]) => {
                if let Some(masks) = self.masks().as_mut() {
                    masks.note_time_step(x.form(), step);
                }
                self.slice(&x.var(), 0, start..end)
            }
            _ => Err(Error::invalid(
                "time_step",
                format!("a step below {}", x.form().batch_sizes().len()),
                step,
            )),
        }
    }

    /// The pack whose [`Self::time_step`]s are `steps`.
    ///
    /// # Errors
    /// Unless each step has as many rows as the packing says.
    pub fn pack_steps<'a>(
        &self,
        steps: impl IntoIterator<Item = &'a Var>,
        packing: &Packing,
    ) -> Result<PackedSequence<Var>> {
        let steps = Vec::from_iter(steps);
        let rows: Vec<_> =
            steps.iter().map(|step| step.shape().first().copied().unwrap_or(0)).collect();
        check_shape("pack_steps: the rows of each step", &rows, packing.batch_sizes())?;
        Ragged::new(self.concatenate(steps, 0)?, packing.clone())
    }
}

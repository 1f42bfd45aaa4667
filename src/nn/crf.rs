//! The linear-chain conditional random field.

use ndarray::Array1;

use super::paths::read_path;
use crate::error::{check_positive, check_shape, check_size, ensure, filled_with};
use crate::indices::Indices;
use crate::ops::{self, CrfLattice};
use crate::packed::{
    Arrangement, Floats, Groups, Ids, Ragged, Sequences, check_ids, check_same_rows,
};
use crate::primitives::{Binary, Paths};
use crate::{Error, Param, Result, Rng, Tensor};

/// A linear-chain CRF over K tags. A path's score is the sum of its tags' *emissions*, which a layer
/// below gives for each token, and of the scores of its transitions.
///
/// Its parameters are those of pytorch-crf: `start_transitions` and `end_transitions`, `[K]`, and
/// `transitions`, `[K, K]`, from the row's tag to the column's.
///
/// ```
/// use packrnn::{Crf, Loss, PackedSequence, Rng, Tape, ndarray::array};
///
/// let crf = Crf::new(3, &mut Rng::new(1))?.bio(&["O", "B-NAME", "I-NAME"])?;
/// let emissions = PackedSequence::from_arrays(&[array![[0.0, 2.0, 3.0], [0.0, 0.0, 3.0]]])?;
/// assert_eq!(crf.decode(&emissions)?.data(), array![1, 2]);   // No name starts with I-NAME.
///
/// let tags = PackedSequence::from_slices([[1, 2]])?;
/// assert!(Tape::recording().crf_loss(&crf, &emissions, &tags, Loss::Sum)?.item()? < 0.3);
/// # Ok::<(), packrnn::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Crf {
    start_transitions: Param,
    end_transitions: Param,
    transitions: Param,
    /// 1 for each forbidden transition, in the layout of [`Self::table`].
    forbidden: Option<Tensor>,
}

crate::impl_module!(Crf { start_transitions, end_transitions, transitions });

impl Crf {
    /// A CRF that allows every transition, with scores drawn evenly from ±0.1.
    ///
    /// # Errors
    /// If `tags` is zero or too large.
    pub fn new(tags: usize, rng: &mut Rng) -> Result<Self> {
        check_positive("crf: tags", tags)?;
        check_size("crf: transitions", &[tags, tags])?;
        let transitions = Param::uniform(&[tags, tags], 0.1, rng)?;
        Ok(Self {
            start_transitions: Param::uniform(&[tags], 0.1, rng)?,
            end_transitions: Param::uniform(&[tags], 0.1, rng)?,
            transitions,
            forbidden: None,
        })
    }

    /// Forbids each transition for which `is_forbidden(from, to)` holds, in the loss and in decoding.
    /// `None` stands for a sequence's start in `from`, and for its end in `to`.
    ///
    /// These rules are not weights: give them again to a CRF that you load weights into.
    pub fn forbidding(
        self,
        is_forbidden: impl Fn(Option<usize>, Option<usize>) -> bool,
    ) -> Result<Self> {
        let (count, shape) = (self.tags(), [self.tags() + 2, self.tags()]);
        let mut marks = filled_with(&shape, 0.0)?;
        let ends = || (0..count).map(Some).chain([None]);
        for (from, to) in ends().flat_map(|from| ends().map(move |to| (from, to))) {
            if let Some(place) = self.place_of(from, to) {
                marks[place] = f32::from(self.forbids(from, to)? || is_forbidden(from, to));
            }
        }
        Ok(Self { forbidden: Some(Tensor::from_vec(marks, &shape)?), ..self })
    }

    /// Applies the BIO scheme's rule: `I-X` may only follow `B-X` or `I-X`.
    ///
    /// # Errors
    /// Unless there is a name for each tag, and each is `O`, `B` or `I`, or starts with `B-` or `I-`.
    pub fn bio(self, names: &[impl AsRef<str>]) -> Result<Self> {
        ensure(
            names.len() == self.tags(),
            "bio",
            format_args!("{} names", self.tags()),
            names.len(),
        )?;
        self.forbidding(bio_rule(names)?)
    }

    /// The likeliest tags of each sequence, by Viterbi's algorithm. `emissions` are `[N, K]`.
    ///
    /// # Errors
    /// If the emissions have another shape, or a sequence has no allowed path with a finite score.
    pub fn decode<L: Arrangement>(
        &self,
        emissions: &impl Floats<Form = L>,
    ) -> Result<Ragged<Array1<usize>, L>> {
        let tags = self.lattice(&emissions.tensor(), emissions.form(), Paths::Best)?.best_tags()?;
        read_path("crf: decode", "an allowed path with a finite score", &tags, emissions.form())
    }

    /// `[N, K]`: each token's probability of each tag, over all paths. A sequence with no allowed path
    /// gets zeros.
    ///
    /// # Errors
    /// Unless the emissions are `[N, K]`.
    pub fn marginals<L: Arrangement>(
        &self,
        emissions: &impl Floats<Form = L>,
    ) -> Result<Ragged<Tensor, L>> {
        let lattice = self.lattice(&emissions.tensor(), emissions.form(), Paths::All)?;
        Ok(Ragged::trusted(lattice.marginals()?, emissions.form().clone()))
    }

    fn tags(&self) -> usize {
        self.transitions.shape()[0]
    }

    /// The parameters, in the order of their rows in the table.
    pub(crate) fn table_parts(&self) -> [&Param; 3] {
        [&self.transitions, &self.start_transitions, &self.end_transitions]
    }

    /// `[K + 2, K]`: all the scores, with -inf for those that are forbidden.
    fn table(&self) -> Result<Tensor> {
        let [between, start, end] = self.table_parts().map(Param::value);
        let one_row = [1, self.tags()];
        let table =
            ops::concatenate(&[between, &start.reshape(&one_row)?, &end.reshape(&one_row)?], 0)?;
        match &self.forbidden {
            Some(marks) => ops::binary(Binary::MaskedFill(f32::NEG_INFINITY), table, marks),
            None => Ok(table),
        }
    }

    /// The element of the table for a transition. An empty sequence has none.
    fn place_of(&self, from: Option<usize>, to: Option<usize>) -> Option<usize> {
        let count = self.tags();
        match to {
            Some(to) => Some(from.unwrap_or(count) * count + to),
            None => from.map(|from| (count + 1) * count + from),
        }
    }

    fn forbids(&self, from: Option<usize>, to: Option<usize>) -> Result<bool> {
        match self.forbidden.as_ref().zip(self.place_of(from, to)) {
            Some((marks, place)) => Ok(marks.values()?[place] != 0.0),
            None => Ok(false),
        }
    }

    pub(crate) fn lattice(
        &self,
        emissions: &Tensor,
        sequences: &dyn Sequences,
        paths: Paths,
    ) -> Result<CrfLattice> {
        check_shape("crf: emissions", emissions.shape(), &[sequences.row_count(), self.tags()])?;
        CrfLattice::new(
            Groups::of_sequences(sequences)?.segments(),
            &self.table()?,
            emissions,
            paths,
        )
    }

    /// The tag of each row, if they make allowed paths.
    pub(crate) fn check_tags<L: Arrangement>(
        &self,
        tags: &impl Ids<Form = L>,
        arrangement: &L,
    ) -> Result<Indices> {
        check_same_rows("crf: tags", Some(arrangement), Some(tags.form()))?;
        check_shape("crf: tags", &tags.id_shape(), &[arrangement.row_count()])?;
        let tags = check_ids("crf: tag", tags, self.tags(), |_| false)?;
        if self.forbidden.is_some() {
            self.check_allowed(&tags, arrangement)?;
        }
        Ok(tags.into())
    }

    fn check_allowed(&self, tags: &[usize], sequences: &dyn Sequences) -> Result<()> {
        for (sequence, &length) in sequences.sizes().iter().enumerate() {
            let mut from = None;
            for step in 0..=length {
                let to = (step < length).then(|| tags[sequences.row(sequence, step)]);
                if self.forbids(from, to)? {
                    let name = |tag: Option<usize>, edge: &str| {
                        tag.map_or(edge.into(), |tag| format!("tag {tag}"))
                    };
                    let (from, to) = (name(from, "the start"), name(to, "the end"));
                    let found =
                        format!("one from {from} to {to} at step {step} of sequence {sequence}");
                    return Err(Error::invalid("crf: tags", "no forbidden transition", found));
                }
                from = to;
            }
        }
        Ok(())
    }
}

/// Whether the BIO scheme forbids a transition between tags of these names. See [`Crf::bio`].
pub fn bio_rule(
    names: &[impl AsRef<str>],
) -> Result<impl Fn(Option<usize>, Option<usize>) -> bool> {
    let mut parts = Vec::new();
    for name in names.iter().map(AsRef::as_ref) {
        let (place, kind) = name.split_once('-').unwrap_or((name, ""));
        ensure(name == "O" || place == "B" || place == "I", "bio", "O, B-X or I-X", name)?;
        parts.push((place, kind));
    }
    Ok(move |from: Option<usize>, to: Option<usize>| {
        let (from_place, from_kind) = from.map_or(("O", ""), |tag| parts[tag]);
        let (place, kind) = to.map_or(("O", ""), |tag| parts[tag]);
        place == "I" && (from_place == "O" || from_kind != kind)
    })
}

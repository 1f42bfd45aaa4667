//! Connectionist temporal classification: its targets, its decoding and its alignments.

use ndarray::Array1;

use super::paths::read_path;
use crate::error::{check_range, check_shape, check_size, ensure};
use crate::ops::{self, CtcLattices};
use crate::packed::{Arrangement, Floats, Groups, Ids, Ragged, Sequences, check_ids};
use crate::primitives::{CtcStates, LATTICE_MARGIN, Paths, Transcript};
use crate::{Error, Result, Tensor};

/// An f32 holds every class up to here.
const MOST_CLASSES: usize = 1 << 24;
/// A frame tries about the square of this many prefixes.
const WIDEST_BEAM: usize = 1 << 12;

/// The options of CTC (Graves et al. 2006), which learns a sequence of labels from frames that are not
/// aligned with them. [`Tape::ctc_loss`](crate::Tape::ctc_loss) trains with it.
///
/// Everything takes a ragged batch of `[N, C]` log-probabilities, as from `log_softmax`. Targets are a
/// ragged batch of labels with as many sequences, of any lengths and in either arrangement.
///
/// ```
/// use packrnn::{Ctc, PackedSequence, ndarray::array};
///
/// let frames = PackedSequence::from_arrays(&[array![[0.6f32, 0.4], [0.6, 0.4]].ln()])?;
/// assert!(Ctc::new().greedy(&frames)?[0].is_empty());
/// // Three alignments give the label 1, and together they are likelier than two blanks.
/// assert_eq!(Ctc::new().beam_search(&frames, 2)?[0][0].labels, [1]);
/// # Ok::<(), packrnn::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ctc {
    blank: usize,
    pub(crate) zero_infinity: bool,
}

impl Ctc {
    /// The blank is class 0, and a target that is too long for its frames is an error.
    pub fn new() -> Self {
        Self::default()
    }

    /// The class that stands for no label.
    #[must_use]
    pub fn blank(self, blank: usize) -> Self {
        Self { blank, ..self }
    }

    /// Whether an impossible target has a loss of zero and no gradient, in place of an error.
    #[must_use]
    pub fn zero_infinity(self, zero_infinity: bool) -> Self {
        Self { zero_infinity, ..self }
    }

    /// For each sequence, its frames' likeliest classes, with repeats merged and then blanks left out.
    ///
    /// # Errors
    /// Unless the log-probabilities are `[N, C]`, with the blank below C, and hold no NaN or +inf.
    pub fn greedy(
        &self,
        log_probabilities: &impl Floats<Form: Arrangement>,
    ) -> Result<Vec<Vec<usize>>> {
        let x = log_probabilities.tensor();
        let (frames, best) = (self.frames(&x, log_probabilities.form())?, x.argmax(1)?);
        // Log-probabilities sum to a number or to -inf.
        let is_sound = ops::total(&x, 1.0)?.item()? < f32::INFINITY;
        ensure(is_sound, "ctc", "log-probabilities", "NaN or +inf")?;
        let labels_of = |sequence| {
            let mut classes = Vec::from_iter(frames.members(sequence).iter().map(|&row| best[row]));
            classes.dedup();
            classes.retain(|&class| class != self.blank);
            classes
        };
        Ok((0..frames.count()).map(labels_of).collect())
    }

    /// For each sequence, up to `width` transcripts by prefix beam search, likeliest first. Unlike
    /// [`Self::greedy`], it sums the alignments that give the same labels.
    ///
    /// # Errors
    /// Also if `width` is not from 1 to 4,096.
    pub fn beam_search(
        &self,
        log_probabilities: &impl Floats<Form: Arrangement>,
        width: usize,
    ) -> Result<Vec<Vec<Transcript>>> {
        check_range("ctc: the beam's width", width, WIDEST_BEAM)?;
        let x = log_probabilities.tensor();
        let frames = self.frames(&x, log_probabilities.form())?;
        let found = ops::ctc_beam_search(frames.segments(), &x, self.blank, width)?;
        let refusal = |sequence| {
            Error::invalid(
                "ctc",
                "log-probabilities",
                format!("NaN or +inf in sequence {sequence}"),
            )
        };
        found
            .into_iter()
            .enumerate()
            .map(|(sequence, own)| own.ok_or_else(|| refusal(sequence)))
            .collect()
    }

    /// Forced alignment: each frame's class, a label or the blank, on the likeliest path that gives its
    /// sequence's target.
    ///
    /// # Errors
    /// As [`Tape::ctc_loss`](crate::Tape::ctc_loss), and for an impossible target even with `zero_infinity`.
    pub fn align<L: Arrangement>(
        &self,
        log_probabilities: &impl Floats<Form = L>,
        targets: &impl Ids<Form: Arrangement>,
    ) -> Result<Ragged<Array1<usize>, L>> {
        let (x, arrangement) = (log_probabilities.tensor(), log_probabilities.form());
        let lattices = self.zero_infinity(false).lattices(&x, arrangement, targets, Paths::Best)?;
        let expected = "an alignment with a finite log-probability";
        read_path("ctc: align", expected, &lattices.best_classes()?, arrangement)
    }

    /// The rows of each sequence, if `x` suits these options.
    fn frames(&self, x: &Tensor, sequences: &dyn Sequences) -> Result<Groups> {
        let &[_, classes] = x.shape() else {
            return Err(Error::shape("ctc: log-probabilities", "[N, classes]", x.shape()));
        };
        check_range("ctc: classes", classes, MOST_CLASSES)?;
        ensure(
            self.blank < classes,
            "ctc: blank",
            format_args!("a class in 0..{classes}"),
            self.blank,
        )?;
        Groups::of_sequences(sequences)
    }

    pub(crate) fn lattices(
        &self,
        x: &Tensor,
        sequences: &dyn Sequences,
        targets: &impl Ids<Form: Arrangement>,
        paths: Paths,
    ) -> Result<CtcLattices> {
        let frames = self.frames(x, sequences)?;
        check_shape("ctc: targets", &targets.id_shape(), &[targets.form().row_count()])?;
        let labels = check_ids("ctc: target", targets, x.shape()[1], |_| false)?;
        let states = self.states(sequences.sizes(), &labels, targets.form())?;
        CtcLattices::new(frames.segments(), states, x, paths)
    }

    /// `labels` are the rows of `targets`.
    fn states(
        &self,
        frames: &[usize],
        labels: &[usize],
        targets: &dyn Sequences,
    ) -> Result<CtcStates> {
        let (batch, count) = (frames.len(), targets.sizes().len());
        ensure(count == batch, "ctc: targets", format_args!("{batch} sequences"), count)?;
        let (mut bounds, mut classes, mut lattice_bounds) = (vec![0], Vec::new(), vec![0usize]);
        for (sequence, (&frames, &length)) in frames.iter().zip(targets.sizes()).enumerate() {
            let (mut needed, mut before) = (length, self.blank);
            for step in 0..length {
                let label = labels[targets.row(sequence, step)];
                let found =
                    format_args!("the blank, {label}, at step {step} of sequence {sequence}");
                ensure(label != self.blank, "ctc: target", "a label", found)?;
                // A blank must part two equal labels.
                needed += usize::from(label == before);
                before = label;
                classes.extend([self.blank, label]);
            }
            ensure(
                needed <= frames || self.zero_infinity,
                format_args!("ctc: sequence {sequence}"),
                format_args!(
                    "at least {needed} frames for its {length} labels, or `zero_infinity`"
                ),
                frames,
            )?;
            classes.push(self.blank);
            bounds.push(classes.len());
            let cells = check_size(
                "ctc: frames by states",
                &[frames + 1, LATTICE_MARGIN + 2 * length + 1],
            )?;
            lattice_bounds.push(lattice_bounds[sequence].saturating_add(cells));
        }
        Ok(CtcStates {
            bounds: bounds.into(),
            classes: classes.into(),
            lattice_bounds: lattice_bounds.into(),
        })
    }
}

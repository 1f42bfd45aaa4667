//! The arithmetic that a backend can be asked for. It is described as data, since a GPU cannot run
//! a closure. The recurrent cells are in [`crate::cell`].

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::indices::Indices;

/// A function of each element `x`.
#[derive(Clone, Copy, Debug)]
pub enum Unary {
    Tanh,
    Sigmoid,
    Exp,
    Relu,
    Sqrt,
    Log,
    Abs,
    Power(f32),
    Clamp {
        low: f32,
        high: f32,
    },
    Scale(f32),
    Softplus,
    LogSigmoid,
    /// `x` times the normal distribution's probability below `x`.
    Gelu,
    Silu,
    /// With this slope below zero.
    LeakyRelu(f32),
    /// 0 in place of +inf.
    ZeroIfInfinite,
}

/// A function of each pair of elements `a` and `b`.
#[derive(Clone, Copy, Debug)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    Div,
    /// NaN if either is.
    Max,
    /// NaN if either is.
    Min,
    /// `e^(a - b)`.
    ExpOfDifference,
    /// `a`, moved this fraction of the way to `b`.
    MoveTowards(f32),
    /// This value where `b` is not zero, and otherwise `a`.
    MaskedFill(f32),

    // Losses of a prediction `a` against a target `b`.
    SquaredError,
    /// Binary cross-entropy, where `a` is a logit.
    LogisticLoss,
    /// One term of the Kullback-Leibler divergence, where `a` is a log-probability.
    KlTerm,

    // The gradient of a unary function's input, from the output's gradient `a` and the output `b`.
    TanhBackward,
    SigmoidBackward,
    ReluBackward,
    SqrtBackward,
    /// As `SqrtBackward`, but zero where the output is.
    NormBackward,

    // The same, where `b` is the function's input.
    AbsBackward,
    PowerBackward(f32),
    ClampBackward {
        low: f32,
        high: f32,
    },
    SoftplusBackward,
    LogSigmoidBackward,
    GeluBackward,
    SiluBackward,
    LeakyReluBackward(f32),

    // Partial derivatives of the binary functions above, by `a` or by `b`.
    DivPartialB,
    /// One half where the two are equal.
    MaxPartialA,
    SquaredErrorPartialA,
    LogisticLossPartialA,
    KlTermPartialB,
}

/// How the rows of a group become one, column by column. NaN in a group comes out as NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Reduction {
    /// The sum, in the rows' order. 0 for an empty group.
    Sum,
    /// The mean. 0 for an empty group.
    Mean,
    /// The largest; of equals, the first takes the gradient. -inf for an empty group.
    Max,
    /// The smallest; of equals, the first takes the gradient. +inf for an empty group.
    Min,
    /// The product, with exact gradients at zeros and negatives. 1 for an empty group.
    Product,
    /// `ln(sum(exp(x)))`, without overflow. -inf, with no gradient, if the group is empty or all -inf.
    LogSumExp,
    /// The first row. 0 for an empty group.
    First,
    /// The last row. 0 for an empty group.
    Last,
}

/// What a search for the largest or the smallest values in a segment of rows gives.
#[derive(Clone, Copy, Debug)]
pub struct Extreme {
    pub largest: bool,
    /// The result of a segment with no rows.
    pub empty: f32,
}

/// Which side of a matrix product is stored as its transpose.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transposed {
    Neither,
    Left,
    Right,
}

/// A limit on the p-norm of a row.
#[derive(Clone, Copy, Debug)]
pub struct NormLimit {
    pub max_norm: f32,
    pub p: f32,
}

/// What cross-entropy compares each row of logits with.
#[derive(Debug)]
pub struct Labels {
    /// The class of each row, or [`NO_ROW`](crate::indices::NO_ROW) for a row that is ignored.
    pub classes: Indices,
    pub class_weights: Option<Vec<f32>>,
    /// The fraction of a target that label smoothing leaves with its own class.
    pub own_fraction: f32,
    /// The fraction that it gives to each class, before that class's weight.
    pub spread_to_each: f32,
    /// The weighted sum of those fractions over the classes.
    pub spread_in_all: f32,
}

/// One step of an optimiser. For a weight `w` with the stored gradient `g`, the rule follows the
/// gradient `scale * g + decay * w`.
#[derive(Clone, Copy, Debug)]
pub struct Update {
    pub scale: f32,
    pub decay: f32,
    pub rate: f32,
    pub rule: Rule,
    /// Whether rows that a sparse gradient lacks are left alone, and not updated as with zeros.
    pub skips_absent_rows: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Rule {
    Sgd,
    /// It keeps one buffer, the velocity.
    Momentum(Momentum),
    /// It keeps two buffers, the means of the gradient and of its square.
    Adam(Adam),
    /// It keeps the mean of the gradient's square, then that of the gradient if it is centred, and then
    /// a velocity if it has momentum.
    Rmsprop(Rmsprop),
}

#[derive(Clone, Copy, Debug)]
pub struct Rmsprop {
    pub alpha: f32,
    pub epsilon: f32,
    pub momentum: f32,
    pub is_centred: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Momentum {
    pub momentum: f32,
    pub nesterov: bool,
}

/// The bias corrections are folded into the rate and `epsilon`.
#[derive(Clone, Copy, Debug)]
pub struct Adam {
    pub beta1: f32,
    pub beta2: f32,
    pub epsilon: f32,
    /// AdamW's factor on the weights.
    pub shrink: f32,
}

/// A request for the `k` highest scores in one block of a matrix.
#[derive(Clone, Debug)]
pub struct TopK {
    pub rows: Range<usize>,
    pub cols: Range<usize>,
    pub k: usize,
}

/// One of the answers to a [`TopK`].
#[derive(Clone, Copy, Debug)]
pub struct Ranked {
    pub row: usize,
    pub col: usize,
    pub score: f32,
}

/// How a dynamic programme joins the scores of the paths that meet in one state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Paths {
    /// By the logarithm of the sum of their exponentials.
    All,
    /// By the largest.
    Best,
}

/// What a traceback writes for each token of a sequence that has no path with a finite score.
pub const NO_PATH: f32 = -1.0;

/// The targets of CTC, as the *states* that an alignment goes through: a blank, the first label, a
/// blank, and so on to a last blank.
///
/// A sequence's *lattice* has a row of scores for the time before its first frame, and one after each
/// frame. A row has [`LATTICE_MARGIN`] cells of -inf, and then one for each state.
#[derive(Debug)]
pub struct CtcStates {
    /// Each sequence's first state, and then their count.
    pub bounds: Indices,
    /// The class that each state emits.
    pub classes: Indices,
    /// Each lattice's first cell, and then their count.
    pub lattice_bounds: Indices,
}

/// A path moves on by at most this many states with each frame.
pub const LATTICE_MARGIN: usize = 2;

/// A sequence of labels that CTC's beam search found.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Transcript {
    /// The classes, without blanks.
    pub labels: Vec<usize>,
    /// That of all its alignments that stayed in the beam.
    pub log_probability: f32,
}

//! What a training pass returns.

/// The result of a training pass at layer level: its output, and a record whose `backward` turns
/// the output's gradient into those of the input and the parameters.
#[derive(Debug)]
#[non_exhaustive]
pub struct Recorded<O, R> {
    /// What the forward pass gives.
    pub output: O,
    /// What the backward pass consumes.
    pub record: R,
}

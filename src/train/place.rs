//! A process's place among the ranks.

#[derive(Clone, Copy, Debug)]
pub(super) struct Place {
    pub rank: usize,
    pub size: usize,
    pub local_rank: usize,
    /// The ranks that may run on the same cores, this one included.
    pub peers: usize,
}

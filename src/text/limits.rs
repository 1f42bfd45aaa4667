//! Limits that vocabularies of every kind keep to.

/// The most tokens in a vocabulary.
pub const MAX_VOCABULARY: usize = 1 << 26;

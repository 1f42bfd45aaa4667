//! A corpus's ids, which can be held in less than 4 bytes each.

use std::sync::OnceLock;

use super::vocabulary::Vocabulary;

/// In the compact form each byte holds 7 bits of an id, the lowest first. This bit says that more follow.
const MORE: u8 = 0x80;

/// A *place* among these is an index of an id in the plain form, and of a byte in the compact one.
#[derive(Clone, Debug)]
pub(crate) enum Ids {
    Plain(Vec<u32>),
    /// The commonest tokens have the lowest ids, so a text takes under 2 bytes a token.
    Compact {
        bytes: Vec<u8>,
        count: usize,
        /// It is filled only if someone asks for a slice.
        expanded: OnceLock<Vec<u32>>,
    },
}

/// Where a line's first token lies, and the count of its tokens without the `<eos>`.
pub(crate) struct Line {
    pub place: usize,
    pub tokens: usize,
}

impl Ids {
    pub fn into_compact(self) -> Self {
        let Self::Plain(ids) = self else { return self };
        let size = |id: &u32| (*id).max(1).ilog2() as usize / 7 + 1;
        let mut bytes = Vec::with_capacity(ids.iter().map(size).sum());
        for mut id in ids.iter().copied() {
            while id >= u32::from(MORE) {
                bytes.push(id as u8 | MORE);
                id >>= 7;
            }
            bytes.push(id as u8);
        }
        Self::Compact { bytes, count: ids.len(), expanded: OnceLock::new() }
    }

    pub fn count(&self) -> usize {
        match self {
            Self::Plain(ids) => ids.len(),
            Self::Compact { count, .. } => *count,
        }
    }

    pub fn as_slice(&self) -> &[u32] {
        match self {
            Self::Plain(ids) => ids,
            Self::Compact { expanded, .. } => expanded.get_or_init(|| self.iter().collect()),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> {
        let mut place = 0;
        std::iter::from_fn(move || self.next(&mut place))
    }

    pub fn lines(&self) -> impl Iterator<Item = Line> {
        // The `<eos>` before the first line takes one place in both forms.
        let mut next_place = 1;
        std::iter::from_fn(move || {
            let mut line = Line { place: next_place, tokens: 0 };
            while self.next(&mut next_place)? != Vocabulary::END {
                line.tokens += 1;
            }
            Some(line)
        })
    }

    /// The tokens of the line that starts at `place`.
    pub fn line_at(&self, mut place: usize) -> impl Iterator<Item = u32> {
        std::iter::from_fn(move || self.next(&mut place)).take_while(|&id| id != Vocabulary::END)
    }

    /// Reads the id at `place`, and moves that on to the next id.
    fn next(&self, place: &mut usize) -> Option<u32> {
        let bytes = match self {
            Self::Compact { bytes, .. } => bytes,
            Self::Plain(ids) => {
                *place += 1;
                return ids.get(*place - 1).copied();
            }
        };
        let (mut id, mut shift) = (0, 0);
        loop {
            let byte = *bytes.get(*place)?;
            *place += 1;
            id |= u32::from(byte & !MORE) << shift;
            if byte & MORE == 0 {
                return Some(id);
            }
            shift += 7;
        }
    }
}

impl PartialEq for Ids {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_give_the_same_ids_and_lines() {
        let lines = [vec![0, 127, 128, 129, 16_383, 16_384], vec![], vec![u32::MAX, 2]];
        let mut all = vec![Vocabulary::END];
        for line in &lines {
            all.extend(line.iter().chain([&Vocabulary::END]));
        }
        let plain = Ids::Plain(all.clone());
        for ids in [plain.clone().into_compact(), plain] {
            assert_eq!((ids.as_slice(), ids.count()), (&all[..], all.len()));
            assert_eq!(ids.lines().map(|line| line.tokens).collect::<Vec<_>>(), [6, 0, 2]);
            let found = ids.lines().map(|line| ids.line_at(line.place).collect::<Vec<_>>());
            assert_eq!(found.collect::<Vec<_>>(), lines);
        }
    }
}

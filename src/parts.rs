//! Ranges cut into parts of nearly equal length.

use std::ops::Range;

/// Part `index` of `0..len`, which is cut into `parts` nearly equal ones at multiples of `grain`.
///
/// No part is empty unless there are more parts than `len.div_ceil(grain)`.
#[inline]
pub fn part(len: usize, grain: usize, parts: usize, index: usize) -> Range<usize> {
    let edge = |index: usize| {
        if index == 0 {
            0
        } else if index == parts {
            len
        } else if parts * grain > len {
            (index * grain).min(len)
        } else {
            (len * index / parts + grain / 2) / grain * grain
        }
    };
    edge(index)..edge(index + 1)
}

/// `0..len` in the fewest nearly equal parts of at most `most`. An empty range has no parts.
#[inline]
pub fn even_parts(len: usize, most: usize) -> impl Iterator<Item = Range<usize>> {
    let parts = len.div_ceil(most);
    let (size, longer) = (len / parts.max(1), len % parts.max(1));
    let edge = move |index: usize| index * size + index.min(longer);
    (0..parts).map(move |index| edge(index)..edge(index + 1))
}

/// As [`even_parts`], but an empty range has one empty part. It is for loops that must write their
/// result even when there is nothing to sum.
#[inline]
pub fn at_least_one_part(len: usize, most: usize) -> impl Iterator<Item = Range<usize>> {
    even_parts(len, most).chain((len == 0).then_some(0..0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_cover_the_range_and_are_empty_only_when_they_must_be() {
        for len in 0..140 {
            for grain in [1, 6, 16, 64] {
                for parts in 1..30 {
                    let all =
                        Vec::from_iter((0..parts).map(|index| part(len, grain, parts, index)));
                    let filled = Vec::from_iter(all.iter().filter(|part| !part.is_empty()));
                    assert!(all.iter().cloned().flatten().eq(0..len), "{all:?}");
                    assert!(filled.iter().all(|part| part.start % grain == 0), "{all:?}");
                    assert_eq!(filled.len(), parts.min(len.div_ceil(grain)), "{all:?}");
                }
            }
        }
    }
}

//! The states of many streams, of which a few advance at a time.

use std::cmp::Reverse;
use std::sync::{Mutex, MutexGuard, OnceLock};

use super::group::{Chunk, Group, Sizes};
use super::stream::StreamLayer;
use crate::cpu::memory::{Mat, MatMut};
use crate::cpu::threads::Threads;
use crate::error::filled_with;
use crate::layer_shape::StateParts;
use crate::ops::HostRows;
use crate::parts::part;
use crate::{Result, Tensor};

/// Streams that repay a group's own pass over all the weights.
const STREAMS_FOR_A_GROUP: usize = 16;

/// No lock is ever wanted by two tasks.
pub struct StatePool {
    /// For each place, every layer's hidden and cell state, one after the other.
    states: Vec<Mutex<Vec<f32>>>,
    widths: Vec<StateParts<usize>>,
    /// The last call's, from the longest to the shortest. None is empty.
    chunks: Vec<Chunk>,
    groups: Vec<Mutex<Group>>,
    /// The largest batch that the groups have room for.
    room: Sizes,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("nothing runs on after a kernel's panic")
}

impl StatePool {
    /// An empty pool for layers whose states have these widths.
    pub fn new(widths: Vec<StateParts<usize>>) -> Self {
        let (states, chunks, groups, room) = Default::default();
        Self { states, widths, chunks, groups, room }
    }

    /// Adds a place after the others.
    pub fn grow(&mut self) -> Result<()> {
        let len = self.widths.iter().map(|widths| widths.hidden + widths.cell).sum();
        self.states.push(Mutex::new(filled_with(&[len], 0.0)?));
        Ok(())
    }

    pub fn reset(&mut self, place: usize) {
        lock(&self.states[place]).fill(0.0);
    }

    /// A copy of each layer's state, as one row. A part that the cell lacks is `None`.
    pub fn get(&self, place: usize) -> Result<Vec<StateParts<Option<Tensor>>>> {
        let state = lock(&self.states[place]);
        let mut values = state.iter().copied();
        let mut next = |width: usize| {
            (width > 0)
                .then(|| Tensor::from_values(&[1, width], values.by_ref().take(width)))
                .transpose()
        };
        self.widths.iter().map(|widths| widths.try_map(&mut next)).collect()
    }

    /// `parts` are the first layer's hidden state, any cell state of it, and so on.
    pub fn set<'a>(&mut self, place: usize, parts: impl Iterator<Item = &'a Tensor>) -> Result<()> {
        let parts = parts.map(Tensor::values).collect::<Result<Vec<_>>>()?;
        lock(&self.states[place]).copy_from_slice(&parts.concat());
        Ok(())
    }

    /// Replaces `rows` by the top layer's output. The chunks cover them, and no two have one place.
    pub fn advance<'a>(
        &mut self,
        layers: impl Iterator<Item = StreamLayer<'a>> + Clone + Sync,
        chunks: impl ExactSizeIterator<Item = Chunk>,
        rows: &mut HostRows,
    ) -> Result<()> {
        let sizes = Sizes { streams: chunks.len(), tokens: rows.shape()[0] };
        self.chunks.clear();
        self.chunks.reserve(sizes.streams);
        self.chunks.extend(chunks.filter(|chunk| !chunk.rows.is_empty()));
        self.chunks.sort_unstable_by_key(|chunk| (Reverse(chunk.rows.len()), chunk.rows.start));
        let outputs = self.widths.last().map_or(0, |top| top.hidden);
        rows.replace([sizes.tokens, outputs], |threads, output, input| {
            self.make_room(threads, layers.clone(), sizes)?;
            self.run(threads, layers, input, output)
        })
    }

    /// Chunks are dealt from the longest down, so the second group gets at most half of a batch, the third
    /// a third, and so on.
    fn make_room<'a>(
        &mut self,
        threads: Threads,
        layers: impl Iterator<Item = StreamLayer<'a>> + Clone,
        Sizes { streams, tokens }: Sizes,
    ) -> Result<()> {
        let room =
            Sizes { streams: streams.max(self.room.streams), tokens: tokens.max(self.room.tokens) };
        let count = count_of_groups(threads, room.streams);
        if room != self.room || count > self.groups.len() {
            // If this fails halfway, the next call starts again.
            self.room = Sizes::default();
            self.groups.resize_with(count.max(self.groups.len()), Mutex::default);
            for (group, nth) in self.groups.iter().zip(1..) {
                let share = Sizes { streams: room.streams / nth, tokens: room.tokens / nth };
                lock(group).reserve(threads, layers.clone(), share)?;
            }
            self.room = room;
        }
        Ok(())
    }

    /// The streams are dealt to groups, which never wait for each other. No state changes unless all succeed.
    fn run<'a>(
        &self,
        threads: Threads,
        layers: impl Iterator<Item = StreamLayer<'a>> + Clone + Sync,
        input: Mat,
        mut output: MatMut,
    ) -> Result<()> {
        let groups = &self.groups[..count_of_groups(threads, self.chunks.len())];
        let failure = OnceLock::new();
        threads.for_each(groups.len(), &|index| {
            let mut group = lock(&groups[index]);
            group.arrange(self.chunks.iter().skip(index).step_by(groups.len()));
            let own_threads = threads.at_most(part(threads.count(), 1, groups.len(), index).len());
            let done =
                group.run(own_threads, layers.clone(), input, &|place| lock(&self.states[place]));
            if let Err(error) = done {
                failure.get_or_init(|| error);
            }
        });
        failure.into_inner().map_or(Ok(()), Err)?;
        threads.for_each(groups.len(), &|index| {
            lock(&groups[index]).store_states(&|place| lock(&self.states[place]));
        });
        for group in groups {
            lock(group).store_output(&mut output);
        }
        Ok(())
    }
}

fn count_of_groups(threads: Threads, streams: usize) -> usize {
    (streams / STREAMS_FOR_A_GROUP).clamp(1, threads.count())
}

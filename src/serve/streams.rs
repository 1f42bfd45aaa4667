//! The clients of a recurrent network.

use std::fmt;

use super::rows::{Rows, check_on_cpu};
use crate::error::ensure;
use crate::ops::recurrence::{Chunk, StatePool};
use crate::param::fresh_id;
use crate::{Result, Rnn, State};

/// One client of one [`Streams`]. Using it after it has left is an error, even if a new client has
/// taken its place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Client {
    id: u64,
    place: usize,
}

/// A state for each client of a recurrent network. [The module](super) has an example.
///
/// Each client's results have the same bits as if it ran alone. A call's cost depends on the clients
/// that it advances, not on how many have joined.
pub struct Streams {
    rnn: Rnn,
    states: StatePool,
    places: Vec<Place>,
    /// The places that have no client.
    free: Vec<usize>,
    calls: u64,
}

#[derive(Default)]
struct Place {
    client: Option<Client>,
    /// The last of the `calls` that named it.
    named_in: u64,
}

impl Streams {
    /// No clients yet. It shares the network's weights as they are now, in their precision.
    ///
    /// # Errors
    /// If the network is bidirectional, reverse, or on a GPU.
    pub fn new(rnn: &Rnn) -> Result<Self> {
        rnn.check_steppable()?;
        check_on_cpu("rnn", rnn.device())?;
        let states =
            StatePool::new(rnn.stream_layers().map(|layer| layer.shape.state_widths()).collect());
        Ok(Self { rnn: rnn.clone(), states, places: Vec::new(), free: Vec::new(), calls: 0 })
    }

    /// The count of clients.
    pub fn len(&self) -> usize {
        self.places.len() - self.free.len()
    }

    /// Whether there is no client.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Adds a client, whose state is zeros. It allocates only if there have never been so many.
    ///
    /// # Errors
    /// If there is not enough memory.
    pub fn join(&mut self) -> Result<Client> {
        let place = match self.free.pop() {
            Some(place) => place,
            None => {
                self.states.grow()?;
                self.places.push(Place::default());
                // Then leaving never allocates.
                self.free.reserve(self.places.len());
                self.places.len() - 1
            }
        };
        self.states.reset(place);
        let client = Client { id: fresh_id(), place };
        self.places[place].client = Some(client);
        Ok(client)
    }

    /// Removes a client.
    ///
    /// # Errors
    /// If it has left already or belongs to other streams. That holds for every call that takes a client.
    pub fn leave(&mut self, client: Client) -> Result<()> {
        self.check(client)?;
        self.places[client.place].client = None;
        self.free.push(client.place);
        Ok(())
    }

    /// Advances each client by its count of steps, which may be 0.
    ///
    /// `rows` has the first client's steps in order, then the second's, and so on. The `[N, I]` inputs
    /// in `rows` are replaced by the `[N, P]` outputs.
    ///
    /// # Errors
    /// If a client is named twice, the steps do not add up to N, or the width is wrong. Nothing changes then.
    pub fn advance(&mut self, steps: &[(Client, usize)], rows: &mut Rows) -> Result<()> {
        rows.check_width("streams: input", self.rnn.config().input_size)?;
        self.calls += 1;
        let mut total = 0usize;
        for &(client, count) in steps {
            self.check(client)?;
            let named_in = std::mem::replace(&mut self.places[client.place].named_in, self.calls);
            let found = format_args!("{client:?} twice");
            ensure(named_in != self.calls, "streams", "each client once", found)?;
            total = total.saturating_add(count);
        }
        let count = rows.view().nrows();
        ensure(
            total == count,
            "streams: steps",
            format_args!("{count} in all, one for each row"),
            total,
        )?;

        let mut end = 0;
        let chunks = steps.iter().map(|&(client, count)| {
            end += count;
            Chunk { place: client.place, rows: end - count..end }
        });
        self.states.advance(self.rnn.stream_layers(), chunks, &mut rows.matrix)
    }

    /// A copy of a client's state, as a batch of one: to [save](State::save), or to give to another client.
    pub fn state(&self, client: Client) -> Result<State> {
        self.check(client)?;
        let mut state = State::default();
        for layer in self.states.get(client.place)? {
            state.push(layer);
        }
        Ok(state)
    }

    /// Gives a client a copy of `state`, which is a batch of one.
    ///
    /// # Errors
    /// If the state does not fit the network.
    pub fn set_state(&mut self, client: Client, state: &State) -> Result<()> {
        self.check(client)?;
        self.rnn.config().check_state("streams: state", state, 1)?;
        let layers = state.hidden().iter().enumerate();
        let parts = layers.flat_map(|(layer, hidden)| [Some(hidden), state.cell().get(layer)]);
        self.states.set(client.place, parts.flatten())
    }

    fn check(&self, client: Client) -> Result<()> {
        let is_here =
            self.places.get(client.place).is_some_and(|place| place.client == Some(client));
        let found = format_args!("{client:?}, which has left or belongs to others");
        ensure(is_here, "streams", "one of their clients", found)
    }
}

impl fmt::Debug for Streams {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Streams").field("clients", &self.len()).finish_non_exhaustive()
    }
}

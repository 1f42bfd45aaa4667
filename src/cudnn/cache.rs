//! A network's weights in cuDNN's buffer, kept until one of them changes.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use super::network::Network;
use super::shape::Shape;
use crate::Result;
use crate::cuda::{Gpu, lock};

/// It belongs to one value of one parameter. A network is kept in the cache of its first parameter.
pub struct NetworkCache {
    /// A number that no other cache has, which so stands for that value.
    version: u64,
    entry: Mutex<Option<Entry>>,
}

struct Entry {
    /// Those of all the network's parameters when it was made.
    versions: Vec<u64>,
    network: Network,
}

impl Default for NetworkCache {
    fn default() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self { version: NEXT.fetch_add(1, Ordering::Relaxed), entry: Mutex::default() }
    }
}

impl NetworkCache {
    /// The network of the parameters whose caches these are. `make` is called if it is not kept.
    pub fn network(
        caches: &[&Self],
        gpu: &Gpu,
        shape: Shape,
        make: impl FnOnce() -> Result<Network>,
    ) -> Result<Network> {
        let versions: Vec<_> = caches.iter().map(|cache| cache.version).collect();
        if let Some(entry) = &*lock(&caches[0].entry)
            && entry.versions == versions
            && entry.network.is_for(gpu, shape)
        {
            return Ok(entry.network.clone());
        }
        let network = make()?;
        *lock(&caches[0].entry) = Some(Entry { versions, network: network.clone() });
        Ok(network)
    }
}

//! A network's weights on the GPU, kept until one of them changes.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use super::gpu::{Gpu, lock};
use super::network::{HostParameter, Network};
use super::shape::Shape;
use crate::Result;

/// It belongs to one value of one parameter. A network is kept in the cache of its first parameter.
pub struct NetworkCache {
    /// A number that no other cache has, which so stands for that value.
    version: u64,
    entry: Mutex<Option<Entry>>,
}

struct Entry {
    /// Those of all the network's parameters when it was uploaded.
    versions: Vec<u64>,
    network: Arc<Network>,
}

impl Default for NetworkCache {
    fn default() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self { version: NEXT.fetch_add(1, Ordering::Relaxed), entry: Mutex::default() }
    }
}

impl NetworkCache {
    /// The network of `parts`, whose caches these are.
    pub fn network(
        caches: &[&Self],
        gpu: &Arc<Gpu>,
        shape: Shape,
        parts: &[HostParameter],
    ) -> Result<Arc<Network>> {
        let versions: Vec<_> = caches.iter().map(|cache| cache.version).collect();
        if let Some(entry) = &*lock(&caches[0].entry)
            && entry.versions == versions
            && entry.network.shape == shape
        {
            return Ok(entry.network.clone());
        }
        let network = Arc::new(Network::upload(gpu, shape, parts)?);
        *lock(&caches[0].entry) = Some(Entry { versions, network: network.clone() });
        Ok(network)
    }
}

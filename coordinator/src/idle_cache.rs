//! A cache with a bound in bytes, which empties itself once nobody uses it.

use std::hash::Hash;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use quick_cache::Weighter;
use quick_cache::sync::Cache;
use tokio_util::task::AbortOnDropHandle;

use crate::allocator::release_freed_memory;
use crate::lock;

pub const CACHE_BYTES: u64 = 128 << 20;
const ITEM_BYTES_MIN: u64 = 16 << 10;
/// A larger item counts for only so much, or whoever needs it again and again would have to make it each time.
const ITEM_BYTES_MAX: u64 = CACHE_BYTES / 4;
const KEPT_UNUSED: Duration = Duration::from_secs(30);

#[derive(Clone)]
struct ByBytes;

impl<K, V> Weighter<K, (usize, V)> for ByBytes {
    fn weight(&self, _: &K, (bytes, _): &(usize, V)) -> u64 {
        (*bytes as u64).clamp(ITEM_BYTES_MIN, ITEM_BYTES_MAX)
    }
}

pub struct IdleCache<K, V> {
    items: Arc<Cache<K, (usize, Arc<V>), ByBytes>>,
    emptying: Mutex<Option<AbortOnDropHandle<()>>>,
}

impl<K: Clone + Eq + Hash + Send + Sync + 'static, V: Send + Sync + 'static> IdleCache<K, V> {
    pub fn new() -> Self {
        // Few enough items for one shard, which then has the whole capacity.
        Self { items: Arc::new(Cache::with_weighter(32, CACHE_BYTES, ByBytes)), emptying: Mutex::default() }
    }

    /// `make` also gives the item's size in bytes.
    pub async fn get<E>(&self, key: &K, make: impl Future<Output = Result<(usize, V), E>>) -> Result<Arc<V>, E> {
        let made = async { make.await.map(|(bytes, item)| (bytes, Arc::new(item))) };
        let (_, item) = self.items.get_or_insert_async(key, made).await?;
        self.empty_later();
        Ok(item)
    }

    /// For an item that has grown.
    pub fn reweigh(&self, key: K, bytes: usize, item: Arc<V>) {
        self.items.insert(key, (bytes, item));
        self.empty_later();
    }

    pub fn remove(&self, key: &K) {
        self.items.remove(key);
    }

    fn empty_later(&self) {
        let items = Arc::clone(&self.items);
        let empty = async move {
            tokio::time::sleep(KEPT_UNUSED).await;
            // Large items take a while to free.
            tokio::task::spawn_blocking(move || {
                items.clear();
                release_freed_memory();
            });
        };
        *lock(&self.emptying) = Some(AbortOnDropHandle::new(tokio::spawn(empty)));
    }
}

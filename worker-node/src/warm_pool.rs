//! Things that were made ahead, kept for a while for the next task that wants their like.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

struct Entry<K, V> {
    key: K,
    making: AbortOnDropHandle<Option<V>>,
    until: Instant,
}

pub struct WarmPool<K, V> {
    /// Oldest first.
    entries: Arc<Mutex<VecDeque<Entry<K, V>>>>,
    capacity: usize,
    life: Duration,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<K: PartialEq + Send + 'static, V: Send + 'static> WarmPool<K, V> {
    pub fn new(capacity: usize, life: Duration) -> Self {
        Self { entries: Arc::default(), capacity, life }
    }

    /// It is made in the background, and can be taken before it is ready.
    pub fn put(&self, key: K, make: impl Future<Output = Option<V>> + Send + 'static) {
        let until = Instant::now() + self.life;
        let weak = Arc::downgrade(&self.entries);
        let mut entries = locked(&self.entries);
        if entries.len() >= self.capacity {
            entries.pop_front();
        }
        entries.push_back(Entry { key, making: AbortOnDropHandle::new(tokio::spawn(make)), until });
        tokio::spawn(tokio::time::sleep_until(until).map(move |()| {
            weak.upgrade().inspect(|entries| locked(entries).retain(|entry| entry.until > until));
        }));
    }

    /// `None` if there is none, or its making failed.
    pub fn take(&self, key: &K) -> impl Future<Output = Option<V>> + use<K, V> {
        let mut entries = locked(&self.entries);
        let entry = entries.iter().position(|entry| entry.key == *key).and_then(|index| entries.remove(index));
        async move { entry?.making.await.ok()? }
    }

    pub fn clear(&self) {
        locked(&self.entries).clear();
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::WarmPool;

    #[tokio::test]
    async fn gives_each_thing_once_and_forgets_the_oldest_and_the_expired() {
        let pool = WarmPool::new(2, Duration::from_millis(50));
        for (key, value) in [("a", 1), ("b", 2), ("a", 3)] {
            pool.put(key, async move { Some(value) });
        }
        assert_eq!((pool.take(&"a").await, pool.take(&"a").await), (Some(3), None));
        tokio::time::sleep(Duration::from_millis(100)).await;
        tokio::task::yield_now().await;
        assert_eq!(pool.take(&"b").await, None);
    }
}

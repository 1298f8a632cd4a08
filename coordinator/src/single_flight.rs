//! Lets callers that want the same thing at the same time share the work, and its outcome.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Mutex;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared, WeakShared};

use crate::lock;

/// The work goes on while any caller waits for it. A cache would begin again when the first hangs up, or on an error.
pub struct SingleFlight<K, V>(Mutex<HashMap<K, WeakShared<BoxFuture<'static, V>>>>);

impl<K: Eq + Hash, V: Clone> SingleFlight<K, V> {
    pub fn new() -> Self {
        Self(Mutex::default())
    }

    /// `work` is dropped if some is under way for this key.
    pub fn join(&self, key: K, work: impl Future<Output = V> + Send + 'static) -> Shared<BoxFuture<'static, V>> {
        let mut flights = lock(&self.0);
        flights.retain(|_, flight| flight.upgrade().is_some());
        if let Some(flight) = flights.get(&key).and_then(WeakShared::upgrade) {
            return flight;
        }
        let flight = work.boxed().shared();
        flights.extend(flight.downgrade().map(|weak| (key, weak)));
        flight
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot;

    use super::*;

    #[tokio::test]
    async fn work_outlives_its_first_caller_and_not_its_last() {
        let flights = SingleFlight::new();
        let (finish, finished) = oneshot::channel();
        let mut first = flights.join("a", async { finished.await.unwrap() });
        assert_eq!((&mut first).now_or_never(), None);
        let second = flights.join("a", async { "second" });
        assert_eq!(flights.join("b", async { "other" }).await, "other");
        drop(first);
        finish.send("first").unwrap();
        assert_eq!(second.await, "first");

        drop(flights.join("a", std::future::pending()));
        assert_eq!(flights.join("a", async { "anew" }).await, "anew");
    }
}

//! What is kept in memory of the runs and archives that people are looking at, so that asking again costs little.

use std::hash::Hash;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use droveway_workflow::Outline;
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use tokio::sync::OwnedMutexGuard;
use tokio_util::task::AbortOnDropHandle;

use super::context::Service;
use crate::content::archive_files::Tree;
use crate::content::workflows::Compiled;
use crate::history::index::RunIndex;
use crate::history::layout::Layout;
use crate::namespace::Namespace;
use crate::run_id::RunId;
use crate::{Result, lock};

/// Of each shelf. One thing counts for at most a quarter, so that the largest are kept too.
const SHELF_BYTES: u64 = 128 << 20;
const THING_BYTES_MIN: u64 = 16 << 10;
const KEPT_UNUSED: Duration = Duration::from_secs(30);

#[derive(Clone)]
struct ByBytes;

impl<K, V> Weighter<K, (usize, V)> for ByBytes {
    fn weight(&self, _: &K, (bytes, _): &(usize, V)) -> u64 {
        (*bytes as u64).clamp(THING_BYTES_MIN, SHELF_BYTES / 4)
    }
}

/// A cache that empties itself once nobody uses it.
pub struct Shelf<K, V> {
    things: Arc<Cache<K, (usize, Arc<V>), ByBytes>>,
    emptying: Mutex<Option<AbortOnDropHandle<()>>>,
}

impl<K: Clone + Eq + Hash + Send + Sync + 'static, V: Send + Sync + 'static> Shelf<K, V> {
    fn new() -> Self {
        // Few enough items for one shard, which then has the whole capacity.
        Self { things: Arc::new(Cache::with_weighter(32, SHELF_BYTES, ByBytes)), emptying: Mutex::default() }
    }

    /// `make` also gives the size of the thing in bytes.
    pub async fn get(&self, key: &K, make: impl Future<Output = Result<(usize, V)>>) -> Result<Arc<V>> {
        let made = async { make.await.map(|(bytes, thing)| (bytes, Arc::new(thing))) };
        let (_, thing) = self.things.get_or_insert_async(key, made).await?;
        let things = Arc::clone(&self.things);
        let empty = async move {
            tokio::time::sleep(KEPT_UNUSED).await;
            things.clear();
        };
        *lock(&self.emptying) = Some(AbortOnDropHandle::new(tokio::spawn(empty)));
        Ok(thing)
    }
}

pub struct Viewed {
    runs: Shelf<RunId, tokio::sync::Mutex<RunIndex>>,
    /// By the workflow's digest.
    outlines: Shelf<String, Vec<Outline>>,
    /// By the name that [`Level::Graph`](super::Level::Graph) gives.
    pub layouts: Shelf<String, Layout>,
    pub archives: Shelf<(Namespace, String), Tree>,
}

impl Viewed {
    pub fn new() -> Self {
        Self { runs: Shelf::new(), outlines: Shelf::new(), layouts: Shelf::new(), archives: Shelf::new() }
    }

    pub async fn outline(&self, workflow: &Compiled) -> Result<Arc<Vec<Outline>>> {
        let make = async { Ok((workflow.workflow.nodes().count() * 200, workflow.workflow.outline())) };
        self.outlines.get(&workflow.digest, make).await
    }
}

impl Service {
    /// With all that is durable. A run's changes are only ever added to, so it reads just the new ones.
    pub(super) async fn index_of(&self, run: &RunId) -> Result<OwnedMutexGuard<RunIndex>> {
        let runs = &self.viewed.runs;
        let shared = runs.get(run, async { Ok((0, Default::default())) }).await?;
        let mut index = Arc::clone(&shared).lock_owned().await;
        self.storage().visit_changes(run, index.sequence, |sequence, change| index.add(sequence, change)).await?;
        runs.things.insert(run.clone(), (index.bytes(), shared));
        self.shared.store.settle().await?;
        Ok(index)
    }
}

//! What is kept in memory of the runs and archives that people are looking at, so that asking again costs little.

use std::sync::Arc;

use droveway_workflow::Outline;
use tokio::sync::OwnedMutexGuard;

use crate::Result;
use crate::content::archive_files::Tree;
use crate::content::workflows::Compiled;
use crate::history::index::RunIndex;
use crate::history::layout::Layout;
use crate::idle_cache::IdleCache;
use crate::namespace::Namespace;
use crate::run_id::RunId;
use crate::store::Store;

pub struct Viewed {
    runs: IdleCache<RunId, tokio::sync::Mutex<RunIndex>>,
    /// By the workflow's digest.
    outlines: IdleCache<String, Vec<Outline>>,
    /// By the name that [`Level::Graph`](super::Level::Graph) gives.
    pub layouts: IdleCache<String, Layout>,
    pub archives: IdleCache<(Namespace, String), Tree>,
}

impl Viewed {
    pub fn new() -> Self {
        Self {
            runs: IdleCache::new(),
            outlines: IdleCache::new(),
            layouts: IdleCache::new(),
            archives: IdleCache::new(),
        }
    }

    pub async fn outline(&self, workflow: &Compiled) -> Result<Arc<Vec<Outline>>> {
        let make = async { Ok((workflow.workflow.nodes().count() * 200, workflow.workflow.outline())) };
        self.outlines.get(&workflow.digest, make).await
    }

    /// With all that is durable. A run's changes are only ever added to, so it reads just the new ones.
    pub async fn index_of(&self, store: &Store, run: &RunId) -> Result<OwnedMutexGuard<RunIndex>> {
        let shared = self.runs.get(run, async { Result::<_>::Ok((0, Default::default())) }).await?;
        let mut index = Arc::clone(&shared).lock_owned().await;
        store.read().visit_changes(run, index.sequence, |sequence, change| index.add(sequence, change)).await?;
        self.runs.reweigh(run.clone(), index.bytes(), shared);
        store.settle().await?;
        Ok(index)
    }
}

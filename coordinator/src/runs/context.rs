//! What the runs of a namespace have for themselves, and what they share with the rest of the process.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};

use droveway_proto::v1::{Limits, Quota};
use droveway_workflow::json::Document;
use droveway_workflow::machine::Artifacts;
use ractor::{ActorCell, ActorRef};
use tokio::sync::{Semaphore, mpsc};
use tokio::task::AbortHandle;

use super::cache::Cache;
use super::key_locks::KeyLocks;
use super::message::Message;
use super::registry::Registry;
use crate::access::Secrets;
use crate::content::blobs::BlobStore;
use crate::content::live_logs::LiveLogs;
use crate::content::stored::Linker;
use crate::content::workflows::Workflows;
use crate::dispatch::Dispatcher;
use crate::idle_cache::IdleCache;
use crate::namespace::Namespace;
use crate::run_id::{Generator, RunId};
use crate::store::Store;
use crate::telemetry::{Counts, Metrics};

/// A process has one.
pub struct Shared {
    pub store: Store,
    pub blobs: Arc<BlobStore>,
    pub workflows: Arc<Workflows>,
    pub live_logs: LiveLogs,
    pub cache: Cache,
    /// The stored values that expressions have read lately, by their digests.
    pub values: IdleCache<(Namespace, String), Document>,
    /// The archives in the stored lists that child runs were given for `/in`, by the lists' digests.
    pub passed_lists: IdleCache<(Namespace, String), Artifacts>,
    pub secrets: Arc<Secrets>,
    pub dispatcher: Dispatcher,
    pub ids: Generator,
    pub limits: Limits,
    pub metrics: Metrics,
    /// Takes the runs that end, if their traces are wanted.
    pub traces: Option<mpsc::Sender<RunId>>,
}

impl Shared {
    pub fn linker(&self) -> Linker<'_> {
        Linker::new(&self.workflows, self.store.read())
    }
}

/// A namespace has one, from [`Runs::start`] to [`Runs::stop`].
pub struct Runs {
    pub namespace: Namespace,
    pub shared: Arc<Shared>,
    /// All that changes the namespace is committed through this. It is revoked at the stop.
    pub store: Store,
    pub registry: Arc<Registry<ActorRef<Message>>>,
    pub(super) supervisor: OnceLock<ActorCell>,
    pub(super) waking: OnceLock<AbortHandle>,
    pub(super) key_locks: KeyLocks,
    pub counts: Counts,
    pub(super) quota: Mutex<Arc<Quota>>,
    /// How many callers are sending the rows of each.
    pub(super) open_batches: Mutex<HashMap<String, usize>>,
    /// It is written while runs are deleted, and read while one is resumed.
    pub(super) rewriting: tokio::sync::RwLock<()>,
    /// For what follows a commit, on the writer's own thread.
    pub(super) runtime: tokio::runtime::Handle,
    /// Bounds the mailboxes. Beside requests, they hold only notices, of which each leased task has two.
    pub(super) request_places: Arc<Semaphore>,
}

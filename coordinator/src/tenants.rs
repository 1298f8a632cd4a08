//! The parts of a coordinator that belong to one namespace. Each tenant is started and stopped by itself.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use futures_util::FutureExt;
use tokio::sync::RwLock;
use tokio_util::task::AbortOnDropHandle;

use crate::dispatch::Tenure;
use crate::namespace::Namespace;
use crate::runs::{Runs, Shared};
use crate::schedules::Scheduler;
use crate::sync::uncancellable;
use crate::{Error, Result, lock, now_ms};

/// A namespace's runs and schedules. Its gates on the board, and its secrets, are in memory for as long as it is.
#[derive(Clone)]
pub struct Tenant {
    pub runs: Arc<Runs>,
    pub scheduler: Arc<Scheduler>,
    pub started_at_ms: u64,
}

struct Started {
    tenant: Tenant,
    timekeeper: AbortOnDropHandle<()>,
}

impl Started {
    async fn start(shared: &Arc<Shared>, namespace: &Namespace, tenure: Tenure, up_since_ms: u64) -> Result<Self> {
        shared.secrets.load(shared.store.read(), namespace).await?;
        let runs = Runs::start(Arc::clone(shared), namespace.clone(), tenure).await?;
        let scheduler = match Scheduler::load(Arc::clone(&runs), up_since_ms).await {
            Ok(scheduler) => Arc::new(scheduler),
            Err(error) => {
                runs.stop().await;
                return Err(error);
            }
        };
        let ticking = Arc::clone(&scheduler);
        let timekeeper = AbortOnDropHandle::new(tokio::spawn(async move { ticking.keep_time().await }));
        Ok(Self { tenant: Tenant { runs, scheduler, started_at_ms: now_ms() }, timekeeper })
    }

    async fn stop(self) {
        self.timekeeper.abort();
        let _ = self.timekeeper.await;
        self.tenant.runs.stop().await;
    }
}

/// Which namespaces a coordinator has.
#[derive(Clone, Copy)]
pub enum Owned {
    /// It is alone, and starts each when it is first needed.
    All(Tenure),
    /// Those that the cluster gives it. It has been there to take them since this time.
    Assigned { up_since_ms: u64 },
}

pub struct Tenants {
    shared: Arc<Shared>,
    owned: Owned,
    started: Mutex<BTreeMap<Namespace, Started>>,
    /// It says whether the process is stopping. It is held while a tenant starts or stops, and for writing unless the
    /// caller knows that nobody else starts or stops the same one.
    changing: RwLock<bool>,
}

impl Tenants {
    pub fn new(shared: Arc<Shared>, owned: Owned) -> Arc<Self> {
        Arc::new(Self { shared, owned, started: Mutex::default(), changing: RwLock::default() })
    }

    pub fn is_alone(&self) -> bool {
        matches!(self.owned, Owned::All(_))
    }

    pub fn owns(&self, namespace: &Namespace) -> bool {
        self.is_alone() || lock(&self.started).contains_key(namespace)
    }

    /// `None` unless it is started.
    pub fn get(&self, namespace: &Namespace) -> Option<Tenant> {
        lock(&self.started).get(namespace).map(|started| started.tenant.clone())
    }

    /// `None` for a namespace that has no active run, schedule or secret, and is not started.
    pub fn if_it_has_anything(&self, namespace: &Namespace) -> Result<Option<Tenant>> {
        match self.get(namespace) {
            None if !self.is_alone() => Err(Error::NotOwner(namespace.to_string())),
            tenant => Ok(tenant),
        }
    }

    pub fn all(&self) -> Vec<Tenant> {
        lock(&self.started).values().map(|started| started.tenant.clone()).collect()
    }

    /// It fails for a namespace that this coordinator does not own.
    pub async fn get_or_start(self: &Arc<Self>, namespace: &Namespace) -> Result<Tenant> {
        match (self.get(namespace), self.owned) {
            (Some(tenant), _) => Ok(tenant),
            (None, Owned::All(tenure)) => uncancellable(Arc::clone(self).start_alone(namespace.clone(), tenure)).await,
            (None, Owned::Assigned { .. }) => Err(Error::NotOwner(namespace.to_string())),
        }
    }

    async fn start_alone(self: Arc<Self>, namespace: Namespace, tenure: Tenure) -> Result<Tenant> {
        let is_stopping = self.changing.write().await;
        if *is_stopping {
            return Err(Error::Stopping);
        }
        match self.get(&namespace) {
            Some(tenant) => Ok(tenant),
            None => self.start(&namespace, tenure).await,
        }
    }

    /// For a namespace that another coordinator may have had. It must not be dropped halfway.
    pub async fn take_over(&self, namespace: &Namespace, tenure: Tenure) -> Result<()> {
        let is_stopping = self.changing.read().await;
        if *is_stopping {
            return Err(Error::Stopping);
        }
        let Shared { store, blobs, workflows, ids, .. } = &*self.shared;
        blobs.take_over(namespace).await?;
        // The last owner may have swept their blobs.
        workflows.forget_all();
        store.read().newest_run().await?.inspect(|newest| ids.follow(newest));
        self.start(namespace, tenure).await.map(drop)
    }

    async fn start(&self, namespace: &Namespace, tenure: Tenure) -> Result<Tenant> {
        let up_since_ms = match self.owned {
            Owned::All(_) => now_ms(),
            Owned::Assigned { up_since_ms } => up_since_ms,
        };
        let started = Started::start(&self.shared, namespace, tenure, up_since_ms).boxed().await?;
        let tenant = started.tenant.clone();
        lock(&self.started).insert(namespace.clone(), started);
        Ok(tenant)
    }

    /// Its runs stay active in the store, and go on when it is next started, here or elsewhere.
    pub async fn stop(&self, namespace: &Namespace) {
        let _changing = self.changing.read().await;
        let Some(started) = lock(&self.started).remove(namespace) else { return };
        if !self.is_alone() {
            // Their workers send them to the next owner.
            self.shared.live_logs.discard_runs(|run| started.tenant.runs.registry.is_active(run));
        }
        started.stop().await;
        self.shared.secrets.unload(namespace);
        self.shared.blobs.set_quota(namespace, None);
    }

    /// None is started afterwards.
    pub async fn stop_all(&self) {
        *self.changing.write().await = true;
        let tenants = self.all();
        futures_util::future::join_all(tenants.iter().map(|tenant| self.stop(&tenant.runs.namespace))).await;
    }
}

//! The parts of a coordinator that belong to one namespace. Each tenant is started and stopped by itself.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use tokio_util::task::AbortOnDropHandle;

use crate::namespace::Namespace;
use crate::runs::{Runs, Shared};
use crate::schedules::Scheduler;
use crate::sync::uncancellable;
use crate::{Error, Result, lock};

/// A namespace's runs and schedules. Its gates on the board, and its secrets, are in memory for as long as it is.
#[derive(Clone)]
pub struct Tenant {
    pub runs: Arc<Runs>,
    pub scheduler: Arc<Scheduler>,
}

struct Started {
    tenant: Tenant,
    timekeeper: AbortOnDropHandle<()>,
}

impl Started {
    async fn start(shared: &Arc<Shared>, namespace: &Namespace) -> Result<Self> {
        shared.secrets.load(namespace).await?;
        let runs = Runs::start(Arc::clone(shared), namespace.clone()).await?;
        let scheduler = match Scheduler::load(Arc::clone(&runs)).await {
            Ok(scheduler) => Arc::new(scheduler),
            Err(error) => {
                runs.stop().await;
                return Err(error);
            }
        };
        let ticking = Arc::clone(&scheduler);
        let timekeeper = AbortOnDropHandle::new(tokio::spawn(async move { ticking.keep_time().await }));
        Ok(Self { tenant: Tenant { runs, scheduler }, timekeeper })
    }

    async fn stop(self) {
        self.timekeeper.abort();
        let _ = self.timekeeper.await;
        self.tenant.runs.stop().await;
    }
}

pub struct Tenants {
    shared: Arc<Shared>,
    started: Mutex<BTreeMap<Namespace, Started>>,
    /// Held while a tenant starts or stops. It says whether the process is stopping.
    changing: tokio::sync::Mutex<bool>,
}

impl Tenants {
    pub fn new(shared: Arc<Shared>) -> Arc<Self> {
        Arc::new(Self { shared, started: Mutex::default(), changing: Default::default() })
    }

    /// `None` unless it is started. Each namespace that has an active run, a schedule or a secret is.
    pub fn get(&self, namespace: &Namespace) -> Option<Tenant> {
        lock(&self.started).get(namespace).map(|started| started.tenant.clone())
    }

    pub fn all(&self) -> Vec<Tenant> {
        lock(&self.started).values().map(|started| started.tenant.clone()).collect()
    }

    pub async fn get_or_start(self: &Arc<Self>, namespace: &Namespace) -> Result<Tenant> {
        if let Some(tenant) = self.get(namespace) {
            return Ok(tenant);
        }
        uncancellable(Arc::clone(self).start(namespace.clone())).await
    }

    async fn start(self: Arc<Self>, namespace: Namespace) -> Result<Tenant> {
        let is_stopping = self.changing.lock().await;
        if *is_stopping {
            return Err(Error::Stopping);
        }
        if let Some(tenant) = self.get(&namespace) {
            return Ok(tenant);
        }
        let started = Started::start(&self.shared, &namespace).await?;
        let tenant = started.tenant.clone();
        lock(&self.started).insert(namespace, started);
        Ok(tenant)
    }

    /// Its runs stay active in the store, and go on when it is next started.
    pub async fn stop(&self, namespace: &Namespace) {
        let is_stopping = self.changing.lock().await;
        let started = lock(&self.started).remove(namespace);
        if let Some(started) = started {
            started.stop().await;
        }
        // A call that is under way as the process stops must not be told that a secret is missing.
        if !*is_stopping {
            self.shared.secrets.unload(namespace);
        }
    }

    /// None is started afterwards.
    pub async fn stop_all(&self) {
        *self.changing.lock().await = true;
        for tenant in self.all() {
            self.stop(&tenant.runs.namespace).await;
        }
    }
}

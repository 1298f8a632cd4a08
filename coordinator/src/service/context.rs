//! The service itself, and the checks that most of its methods begin with.

use std::sync::Arc;

use async_nats::connection::State;
use droveway_proto::v1::{Limits, RunSummary, Welcome};
use quick_cache::sync::Cache;

use super::viewed::Viewed;
use crate::Result;
use crate::access::{Caller, Credentials, Right, Tokens};
use crate::cluster::Cluster;
use crate::content::file_lists::ListedFiles;
use crate::maintenance::Backups;
use crate::run_id::RunId;
use crate::runs::{Runs, Shared};
use crate::store::Storage;
use crate::tenants::{Tenant, Tenants};

pub struct ServiceParts {
    pub shared: Arc<Shared>,
    pub tenants: Arc<Tenants>,
    pub tokens: Arc<Tokens>,
    /// `None` for a coordinator that is alone.
    pub cluster: Option<Arc<Cluster>>,
    pub backups: Arc<Backups>,
    pub nats: Option<async_nats::Client>,
    /// What each worker is told first.
    pub welcome: Welcome,
}

pub struct Service {
    pub(super) shared: Arc<Shared>,
    pub(super) tenants: Arc<Tenants>,
    pub(super) tokens: Arc<Tokens>,
    pub(super) cluster: Option<Arc<Cluster>>,
    pub(super) backups: Arc<Backups>,
    pub(super) nats: Option<async_nats::Client>,
    pub(super) welcome: Welcome,
    /// What stored lists of input files name, by their digests. A task may fetch thousands of archives from one list.
    pub(super) listed_files: Cache<String, Arc<ListedFiles>>,
    pub(super) viewed: Viewed,
}

/// A run that its caller may see.
pub(super) struct OwnRun {
    pub id: RunId,
    pub summary: RunSummary,
    /// Those of its namespace.
    pub runs: Arc<Runs>,
}

impl Service {
    pub fn new(ServiceParts { shared, tenants, tokens, cluster, backups, nats, welcome }: ServiceParts) -> Arc<Self> {
        let listed_files = Cache::new(16);
        Arc::new(Self { shared, tenants, tokens, cluster, backups, nats, welcome, listed_files, viewed: Viewed::new() })
    }

    pub fn authenticate(&self, credentials: Credentials) -> Result<Caller> {
        self.tokens.authenticate(credentials)
    }

    pub fn limits(&self) -> Limits {
        self.shared.limits
    }

    pub fn has_nats(&self) -> bool {
        self.nats.as_ref().is_some_and(|nats| nats.connection_state() == State::Connected)
    }

    /// Whether the store takes its commits. A coordinator that is alone stops when it does not.
    pub fn has_store(&self) -> bool {
        self.cluster.as_ref().is_none_or(|cluster| cluster.is_current())
    }

    pub(super) fn storage(&self) -> &(dyn Storage + 'static) {
        self.shared.store.read()
    }

    pub(super) async fn tenant(&self, caller: &Caller, right: Right) -> Result<Tenant> {
        caller.check(right)?;
        self.tenants.get_or_start(&caller.namespace).await
    }

    /// To a caller, a run of another namespace, or a session of another owner, is one that never was.
    pub(super) async fn own_run(&self, caller: &Caller, right: Right, id: &str) -> Result<OwnRun> {
        caller.check(right)?;
        let id: RunId = id.parse()?;
        let summary = self.storage().summary(&id).await?;
        if !caller.may_see(&summary) {
            return Err(id.unknown());
        }
        Ok(OwnRun { id, summary, runs: self.tenants.get_or_start(&caller.namespace).await?.runs })
    }
}

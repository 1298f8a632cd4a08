//! The quotas of namespaces, and what each uses.

use droveway_proto::v1::{Quota, SetQuotaRequest};

use super::context::Service;
use crate::Result;
use crate::access::{Caller, Right};
use crate::dispatch::Usage;
use crate::sync::uncancellable;
use crate::telemetry::{NamespaceReadings, text_by_namespace};
use crate::tenants::Tenant;

pub struct NamespaceUsage {
    pub quota: Quota,
    pub tasks: Usage,
    pub active_runs: usize,
    /// It is counted only under a quota.
    pub stored_bytes: Option<u64>,
}

impl Service {
    pub async fn set_quota(&self, caller: &Caller, request: SetQuotaRequest) -> Result<Quota> {
        let runs = self.tenant(caller, Right::Operate).await?.runs;
        uncancellable(runs.set_quota(request, caller.act("quota.set", Vec::new(), &caller.namespace))).await
    }

    pub async fn list_quotas(&self, caller: &Caller) -> Result<Vec<Quota>> {
        caller.check(Right::Read)?;
        let only = (!caller.is_of_the_cluster()).then_some(&caller.namespace);
        let mut quotas = self.storage().quotas(only).await?;
        self.shared.store.settle().await?;
        quotas.sort_by(|one, other| one.namespace.cmp(&other.namespace));
        Ok(quotas)
    }

    /// Of the caller's namespace. One that has not been started uses nothing.
    pub async fn usage(&self, caller: &Caller) -> Result<NamespaceUsage> {
        caller.check(Right::Read)?;
        let namespace = &caller.namespace;
        let quota = self.storage().quotas(Some(namespace)).await?.pop().unwrap_or_default();
        self.shared.store.settle().await?;
        Ok(NamespaceUsage {
            quota,
            tasks: self.shared.dispatcher.read(|board| board.usage_of(namespace)),
            active_runs: self.tenants.get(namespace).map_or(0, |tenant| tenant.runs.registry.count()),
            stored_bytes: self.shared.blobs.stored_bytes(namespace),
        })
    }

    /// In Prometheus's text format, for the namespaces that this coordinator owns.
    pub fn metrics_by_namespace(&self, caller: &Caller) -> Result<String> {
        caller.check(Right::SeeWorkers)?;
        let read = |Tenant { runs, .. }: Tenant| NamespaceReadings {
            usage: self.shared.dispatcher.read(|board| board.usage_of(&runs.namespace)),
            active_runs: runs.registry.count(),
            stored_bytes: self.shared.blobs.stored_bytes(&runs.namespace),
            counts: runs.counts.clone(),
            quota: runs.quota(),
        };
        Ok(text_by_namespace(&self.tenants.all().into_iter().map(read).collect::<Vec<_>>())?)
    }
}

//! Stored workflows, and their schedules.

use droveway_proto::v1::{
    BackfillRequest, BackfillResponse, PauseScheduleRequest, RunScheduleRequest, Schedule, StoredWorkflow, Workflow,
};

use super::context::Service;
use super::streams::{Items, listed};
use crate::Result;
use crate::access::{Caller, Right};
use crate::content::stored::{find_version, not_registered};
use crate::run_id::RunId;
use crate::schedules::Registration;
use crate::store::{ScheduleState, Version};
use crate::sync::uncancellable;

fn describe(Version { name, number, registered_at_ms, registered_by, .. }: Version) -> StoredWorkflow {
    StoredWorkflow { name, version: number, registered_at_ms, registered_by, workflow: None }
}

impl Service {
    pub async fn register(&self, caller: Caller, workflow: Workflow, purpose: Registration) -> Result<Schedule> {
        let scheduler = self.tenant(&caller, Right::Submit).await?.scheduler;
        uncancellable(async move { scheduler.apply(&caller, workflow, purpose).await }).await
    }

    /// The newest version of each; or, unless `name` is empty, all versions of that one.
    pub async fn list_workflows(&self, caller: &Caller, name: &str) -> Result<Items<StoredWorkflow>> {
        caller.check(Right::Read)?;
        let namespace = &caller.namespace;
        let mut versions: Vec<Version>;
        if name.is_empty() {
            versions = self.storage().schedules(namespace).await?.iter().map(ScheduleState::newest).collect();
            versions.sort_by(|one, other| one.name.cmp(&other.name));
        } else {
            let state = self.storage().schedule(namespace, name).await?.ok_or_else(|| not_registered(name))?;
            versions = self.storage().versions(namespace, name, 0..=state.earlier_versions).await?;
            versions.push(state.newest());
            versions.reverse();
        }
        self.shared.store.settle().await?;
        Ok(listed(caller, versions.into_iter().map(describe).collect()))
    }

    /// It has none of the digests, which would lead a token that may only read to the source and the images.
    pub async fn get_workflow(&self, caller: &Caller, reference: &str) -> Result<StoredWorkflow> {
        caller.check(Right::Read)?;
        let version = find_version(self.storage(), &caller.namespace, reference).await?;
        self.shared.store.settle().await?;
        let Workflow { text, file_name, graphs, .. } =
            self.shared.workflows.read(&caller.namespace, &version.workflow).await?;
        Ok(StoredWorkflow {
            workflow: Some(Workflow { text, file_name, graphs, ..Workflow::default() }),
            ..describe(version)
        })
    }

    pub async fn list_schedules(&self, caller: &Caller) -> Result<Vec<Schedule>> {
        caller.check(Right::Read)?;
        match self.tenants.if_it_has_anything(&caller.namespace)? {
            Some(tenant) => tenant.scheduler.list().await,
            None => self.shared.dispatcher.check_open().map(|()| Vec::new()),
        }
    }

    pub async fn run_schedule(&self, caller: Caller, request: RunScheduleRequest) -> Result<RunId> {
        let scheduler = self.tenant(&caller, Right::Submit).await?.scheduler;
        uncancellable(async move { scheduler.run_now(caller, request).await }).await
    }

    pub async fn backfill_schedule(&self, caller: Caller, request: BackfillRequest) -> Result<BackfillResponse> {
        let scheduler = self.tenant(&caller, Right::Submit).await?.scheduler;
        uncancellable(async move { scheduler.backfill(caller, request).await }).await
    }

    pub async fn pause_schedule(&self, caller: Caller, request: PauseScheduleRequest) -> Result<Schedule> {
        let scheduler = self.tenant(&caller, Right::Submit).await?.scheduler;
        uncancellable(async move { scheduler.pause(&caller, &request.name, !request.undo).await }).await
    }

    pub async fn delete_schedule(&self, caller: Caller, name: String) -> Result<Schedule> {
        let scheduler = self.tenant(&caller, Right::Submit).await?.scheduler;
        uncancellable(async move { scheduler.delete(&caller, &name).await }).await
    }
}

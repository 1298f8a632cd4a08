//! Stored workflows, and their schedules.

use droveway_proto::v1::{
    BackfillRequest, BackfillResponse, ListRequest, PauseScheduleRequest, RunScheduleRequest, Schedule, StoredWorkflow,
    Workflow,
};

use super::context::Service;
use super::streams::{Items, listed};
use crate::Result;
use crate::access::{Caller, Right};
use crate::content::stored::{find_version, not_registered};
use crate::run_id::RunId;
use crate::schedules::{LABEL, Registration};
use crate::store::{ScheduleState, Version};
use crate::sync::uncancellable;

const RECENT_RUNS: u32 = 10;

/// Finds the runs that a schedule has started, and not those of its workflow that came another way.
pub fn runs_of_schedule(name: &str) -> ListRequest {
    let labels = [(LABEL.to_owned(), name.to_owned())].into();
    ListRequest { name: name.to_owned(), labels, ..ListRequest::default() }
}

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
        let Some(tenant) = self.tenants.if_it_has_anything(&caller.namespace)? else {
            return self.shared.dispatcher.check_open().map(|()| Vec::new());
        };
        let mut schedules = tenant.scheduler.list().await?;
        for schedule in schedules.iter_mut().filter(|schedule| !schedule.cron.is_empty()) {
            let request = ListRequest { limit: RECENT_RUNS, ..runs_of_schedule(&schedule.name) };
            schedule.recent_runs = self.list(caller, request).await?.runs;
        }
        Ok(schedules)
    }

    /// The JSON Schema of the object that holds a stored workflow's inputs.
    pub async fn inputs_schema(&self, caller: &Caller, reference: &str) -> Result<serde_json::Value> {
        caller.check(Right::Read)?;
        let version = find_version(self.storage(), &caller.namespace, reference).await?;
        Ok(self.shared.workflows.load(&caller.namespace, &version.workflow).await?.workflow.inputs_schema())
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

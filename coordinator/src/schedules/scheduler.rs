//! Gives a namespace's [`Timetable`] its clock, its store and its runs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use droveway_proto::v1;
use droveway_workflow::Schedule;
use tokio::sync::{Mutex, Notify};
use tokio_util::task::AbortOnDropHandle;

use super::timetable::{Launcher, Timetable};
use crate::access::{Caller, Sealed};
use crate::content::stored::{find_version, split};
use crate::content::workflows::Compiled;
use crate::dispatch::Group;
use crate::run_id::RunId;
use crate::runs::{Cancel, CheckedSubmission, InputsOf, NewRun, Runs, Shared, bind_inputs};
use crate::store::{Act, Commit};
use crate::{Error, Result, now_ms};

const TICK: Duration = Duration::from_millis(200);
/// Each of a schedule's runs has its name under this label.
pub const LABEL: &str = "schedule";

/// What a workflow is stored for.
#[derive(Clone, Copy, PartialEq)]
pub enum Registration {
    Schedule,
    /// It need not have a `schedule`.
    Workflow,
}

pub struct Scheduler {
    pub(super) runs: Arc<Runs>,
    pub(super) timetable: Mutex<Timetable>,
    applied: Notify,
}

fn submission_of(workflow: &Arc<Compiled>) -> Result<CheckedSubmission> {
    CheckedSubmission::of(Arc::clone(workflow), [(LABEL.to_owned(), workflow.workflow.name().to_owned())].into())
}

pub(super) fn inputs_of(schedule: &Schedule) -> v1::Value {
    v1::Value::json(serde_json::Value::Object(schedule.inputs.clone()).to_string())
}

impl Scheduler {
    /// Times before `up_since_ms` count as missed.
    pub async fn load(runs: Arc<Runs>, up_since_ms: u64) -> Result<Self> {
        let Shared { store, workflows, .. } = &*runs.shared;
        let mut timetable = Timetable::taken_over(up_since_ms, now_ms());
        for state in store.read().schedules(&runs.namespace).await? {
            match workflows.load(&state.namespace, &state.workflow).await {
                Ok(workflow) => timetable.restore(state, workflow),
                Err(Error::Damaged(cause) | Error::Invalid(cause)) => {
                    tracing::error!(schedule = state.name, cause, "a schedule cannot run until it is applied again");
                    timetable.restore_damaged(state, cause);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(Self { runs, timetable: Mutex::new(timetable), applied: Notify::new() })
    }

    pub async fn keep_time(&self) {
        let mut launcher = RunLauncher { runs: Arc::clone(&self.runs), cancellations: BTreeMap::new() };
        loop {
            let mut timetable = self.timetable.lock().await;
            timetable.tick(&mut launcher).await;
            let is_empty = timetable.is_empty();
            drop(timetable);
            if is_empty { self.applied.notified().await } else { tokio::time::sleep(TICK).await }
        }
    }

    pub async fn list(&self) -> Result<Vec<v1::Schedule>> {
        self.timetable.lock().await.list()
    }

    pub async fn registered(&self, name: &str) -> Result<Option<(Arc<Compiled>, u32)>> {
        self.timetable.lock().await.registered(name)
    }

    pub async fn apply(&self, caller: &Caller, submitted: v1::Workflow, purpose: Registration) -> Result<v1::Schedule> {
        let Shared { workflows, secrets, .. } = &*self.runs.shared;
        let workflow = workflows.register(&caller.namespace, submitted).await?;
        let name = workflow.workflow.name();
        if purpose == Registration::Schedule && workflow.workflow.schedule().is_none() {
            return Err(Error::Invalid(format!("the workflow {name} has no `schedule`")));
        }
        if !workflow.workflow.has_own_name() {
            return Err(Error::Invalid(format!(
                "the workflow needs a `name`, since it replaces any other of that name; its file would give `name: {name}`"
            )));
        }
        submission_of(&workflow)?;
        self.runs.check_demands(&workflow.workflow)?;
        // Only as a check: each run chooses the versions that it calls.
        let linked = self.runs.shared.linker().for_the_next_version_of(name).link(Arc::clone(&workflow)).await?;
        secrets.check(&caller.namespace, &linked.secrets, &Sealed::new())?;
        let action = if purpose == Registration::Schedule { "schedule.apply" } else { "register" };
        let act = caller.act(action, Vec::new(), name);
        self.change(act, |timetable| Ok(timetable.apply(workflow, caller.name(), now_ms()))).await
    }

    pub async fn pause(&self, caller: &Caller, name: &str, paused: bool) -> Result<v1::Schedule> {
        let act = caller.act(if paused { "schedule.pause" } else { "schedule.unpause" }, Vec::new(), name);
        self.change(act, |timetable| timetable.pause(name, paused, now_ms())).await
    }

    pub async fn delete(&self, caller: &Caller, name: &str) -> Result<v1::Schedule> {
        let act = caller.act("schedule.delete", Vec::new(), name);
        let is_a_version = split(name).is_some() && !self.timetable.lock().await.has(name);
        if !is_a_version {
            return self.change(act, |timetable| timetable.delete(name)).await;
        }
        let version = find_version(self.runs.shared.store.read(), &caller.namespace, name).await?;
        self.change(act, |timetable| timetable.delete_version(version)).await
    }

    /// It must not be dropped halfway, or the store would never get the change.
    async fn change(
        &self,
        act: Act,
        change: impl FnOnce(&mut Timetable) -> Result<(Commit, v1::Schedule)>,
    ) -> Result<v1::Schedule> {
        let mut timetable = self.timetable.lock().await;
        let (mut commit, described) = change(&mut timetable)?;
        commit.note(Some(act));
        self.runs.store.commit_and_wait(commit).await?;
        self.applied.notify_one();
        Ok(described)
    }
}

struct RunLauncher {
    runs: Arc<Runs>,
    /// Those under way.
    cancellations: BTreeMap<RunId, AbortOnDropHandle<Result<()>>>,
}

impl Launcher for RunLauncher {
    fn now_ms(&self) -> u64 {
        now_ms()
    }

    fn is_active(&self, run: &RunId) -> bool {
        self.runs.registry.is_active(run)
    }

    async fn new_run(&self, workflow: &Arc<Compiled>, schedule: &Schedule) -> Result<NewRun> {
        // Before the timetable takes the time for handled, so that it is tried again.
        self.runs.places_for(1)?;
        let shared = &self.runs.shared;
        let inputs = bind_inputs(shared, workflow, Some(inputs_of(schedule)), InputsOf::Submission).await?;
        let linked = shared.linker().link(Arc::clone(workflow)).await?;
        Ok(submission_of(&linked)?.new_run(shared, &inputs, "", 0))
    }

    async fn commit(&self, commit: Commit, run: Option<NewRun>) -> Result<()> {
        self.runs.store_waiting(&Group::default(), run.into_iter().collect(), commit).await
    }

    fn cancel(&mut self, run: RunId) {
        self.cancellations.retain(|_, cancellation| !cancellation.is_finished());
        let runs = Arc::clone(&self.runs);
        self.cancellations.entry(run.clone()).or_insert_with(|| {
            let cancel = async move { runs.cancel(&run, Cancel { force: false, act: None }).await };
            AbortOnDropHandle::new(tokio::spawn(cancel))
        });
    }
}

//! Starts the runs of scheduled workflows. A run and the note that its time was handled share one commit, so each time
//! fires once, whatever crashes. A workflow that is registered for webhooks alone is a schedule with no times.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use droveway_proto::v1;
use droveway_workflow::{Due, Schedule};
use tokio::sync::Mutex;
use tokio_util::task::AbortOnDropHandle;

use crate::access::{Caller, Sealed};
use crate::namespace::Namespace;
use crate::run_id::RunId;
use crate::runs::{Cancel, manage, submit};
use crate::store::{Commit, ScheduleState};
use crate::workflows::Compiled;
use crate::{Core, Error, Result, now_ms};

const TICK: Duration = Duration::from_millis(200);
/// A gap this long between ticks, as when the host was suspended, counts as having been down.
const ABSENCE_MS: u64 = 60_000;

struct Entry {
    state: ScheduleState,
    workflow: Arc<Compiled>,
    /// Kept so that a tick need not search the calendar.
    next_at_ms: Option<u64>,
}

/// By namespace and name.
#[derive(Default)]
struct Entries {
    sound: BTreeMap<(Namespace, String), Entry>,
    /// Those whose workflows cannot be read, each with the cause.
    damaged: BTreeMap<(Namespace, String), (ScheduleState, String)>,
}

impl Entries {
    fn check(&self, is_asked_for: impl Fn(&(Namespace, String)) -> bool) -> Result<()> {
        match self.damaged.iter().find(|(key, _)| is_asked_for(key)) {
            Some(((_, name), (_, cause))) => {
                Err(Error::Damaged(format!("the schedule {name} does not run until it is applied again: {cause}")))
            }
            None => Ok(()),
        }
    }
}

impl Entry {
    fn new(state: ScheduleState, workflow: Arc<Compiled>) -> Self {
        let next_at_ms = workflow
            .workflow
            .schedule()
            .filter(|_| !state.paused)
            .and_then(|schedule| schedule.next_after(state.handled_ms));
        Self { state, workflow, next_at_ms }
    }

    fn describe(&self) -> v1::Schedule {
        let (cron, timezone) = self.workflow.workflow.schedule().map(when).unwrap_or_default();
        let ScheduleState { name, paused, last_run, .. } = self.state.clone();
        v1::Schedule {
            name,
            cron,
            timezone,
            paused,
            next_at_ms: self.next_at_ms.unwrap_or(0),
            last_run,
            replaced: false,
        }
    }

    /// Takes on a new state, and returns the commit that stores it.
    fn change(&mut self, change: impl FnOnce(&mut ScheduleState)) -> Commit {
        let (mut commit, mut state) = (Commit::default(), self.state.clone());
        change(&mut state);
        commit.replace_schedule(Some(&self.state), Some(&state));
        *self = Self::new(state, Arc::clone(&self.workflow));
        commit
    }
}

fn when(schedule: &Schedule) -> (String, String) {
    (schedule.cron_text.clone(), schedule.zone_name.clone())
}

fn unknown(name: &str) -> Error {
    Error::NotFound(format!("there is no schedule {name:?}"))
}

#[derive(Default)]
pub struct Schedules(Mutex<Entries>);

impl Schedules {
    pub async fn load(&self, core: &Core) -> Result<()> {
        let mut entries = self.0.lock().await;
        for state in core.store.read(|store| store.schedules()).await? {
            let key = (Namespace::stored(&state.namespace), state.name.clone());
            match core.workflows.load(&state.namespace, &state.workflow).await {
                Ok(workflow) => drop(entries.sound.insert(key, Entry::new(state, workflow))),
                Err(Error::Damaged(cause) | Error::Invalid(cause)) => {
                    tracing::error!(schedule = state.name, cause, "a schedule cannot run until it is applied again");
                    entries.damaged.insert(key, (state, cause));
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    pub async fn list(&self, namespace: &Namespace) -> Result<Vec<v1::Schedule>> {
        let entries = self.0.lock().await;
        entries.check(|(own, _)| own == namespace)?;
        Ok(entries.sound.values().filter(|entry| entry.workflow.namespace == *namespace).map(Entry::describe).collect())
    }

    pub async fn registered(&self, namespace: &Namespace, name: &str) -> Result<Arc<Compiled>> {
        let (entries, key) = (self.0.lock().await, (namespace.clone(), name.to_owned()));
        entries.check(|own| *own == key)?;
        match entries.sound.get(&key) {
            Some(entry) if entry.state.paused => Err(Error::Conflict(format!("the workflow {name} is paused"))),
            Some(entry) => Ok(Arc::clone(&entry.workflow)),
            None => {
                Err(Error::NotFound(format!("no workflow {name:?} is registered; `droveway register FILE` adds one")))
            }
        }
    }

    pub async fn apply(
        &self,
        core: &Core,
        caller: &Caller,
        submitted: v1::Workflow,
        needs_times: bool,
    ) -> Result<v1::Schedule> {
        let workflow = core.workflows.register(&caller.namespace, submitted).await?;
        core.secrets.check(&caller.namespace, &workflow.secrets, &Sealed::new())?;
        let name = workflow.workflow.name().to_owned();
        let times = workflow.workflow.schedule().map(when);
        if needs_times && times.is_none() {
            return Err(Error::Invalid(format!("the workflow {name} has no `schedule`")));
        }
        if !workflow.workflow.has_own_name() {
            return Err(Error::Invalid(format!(
                "the workflow needs a `name`, since it replaces any other of that name; its file would give `name: {name}`"
            )));
        }
        submit::Template::of(Arc::clone(&workflow), label(&name))?;
        let (mut entries, key) = (self.0.lock().await, (caller.namespace.clone(), name.clone()));
        let damaged = entries.damaged.remove(&key).map(|(state, _)| state);
        let replaced = damaged.is_some() || entries.sound.contains_key(&key);
        let fresh = || ScheduleState {
            name: name.clone(),
            namespace: caller.namespace.to_string(),
            handled_ms: now_ms(),
            ..ScheduleState::default()
        };
        let entry = entries
            .sound
            .entry(key)
            .or_insert_with(|| Entry::new(damaged.unwrap_or_else(fresh), Arc::clone(&workflow)));
        // Under other times, what has passed was never due.
        let has_new_times = entry.workflow.workflow.schedule().map(when) != times;
        entry.workflow = Arc::clone(&workflow);
        let mut commit = entry.change(|state| {
            state.workflow = workflow.digest.clone();
            state.handled_ms = if has_new_times { now_ms() } else { state.handled_ms };
        });
        commit.note(Some(caller.act(if needs_times { "schedule.apply" } else { "register" }, Vec::new(), &name)));
        core.store.commit_and_wait(commit).await.map(|()| v1::Schedule { replaced, ..entry.describe() })
    }

    pub async fn pause(&self, core: &Core, caller: &Caller, name: &str, paused: bool) -> Result<v1::Schedule> {
        let (mut entries, key) = (self.0.lock().await, (caller.namespace.clone(), name.to_owned()));
        entries.check(|own| *own == key)?;
        let entry = entries.sound.get_mut(&key).ok_or_else(|| unknown(name))?;
        let mut commit = entry.change(|state| {
            (state.handled_ms, state.paused) = (if state.paused { now_ms() } else { state.handled_ms }, paused)
        });
        commit.note(Some(caller.act(if paused { "schedule.pause" } else { "schedule.unpause" }, Vec::new(), name)));
        core.store.commit_and_wait(commit).await.map(|()| entry.describe())
    }

    pub async fn delete(&self, core: &Core, caller: &Caller, name: &str) -> Result<v1::Schedule> {
        let (mut entries, key) = (self.0.lock().await, (caller.namespace.clone(), name.to_owned()));
        let (state, described) = match (entries.sound.remove(&key), entries.damaged.remove(&key)) {
            (Some(entry), _) => (entry.state.clone(), entry.describe()),
            (_, Some((state, _))) => (state, v1::Schedule { name: name.to_owned(), ..Default::default() }),
            _ => return Err(unknown(name)),
        };
        let mut commit = Commit::noting(caller.act("schedule.delete", Vec::new(), name));
        commit.replace_schedule(Some(&state), None);
        core.store.commit_and_wait(commit).await.map(|()| described)
    }
}

fn label(name: &str) -> BTreeMap<String, String> {
    [("schedule".to_owned(), name.to_owned())].into()
}

pub async fn keep(core: Arc<Core>) {
    let (mut up_since, mut last_tick) = (now_ms(), now_ms());
    let mut cancellations = Cancellations::default();
    loop {
        if now_ms().abs_diff(std::mem::replace(&mut last_tick, now_ms())) > ABSENCE_MS {
            up_since = last_tick;
        }
        for ((_, name), entry) in core.schedules.0.lock().await.sound.iter_mut() {
            if let Err(error) = fire(&core, entry, up_since, &mut cancellations).await {
                tracing::error!(schedule = name, %error, "a scheduled run cannot start yet");
            }
        }
        tokio::time::sleep(TICK).await;
    }
}

/// Those under way. A run may be slow to answer, and must not hold up the other schedules.
#[derive(Default)]
struct Cancellations(BTreeMap<RunId, AbortOnDropHandle<Result<()>>>);

impl Cancellations {
    fn begin(&mut self, core: &Arc<Core>, run: RunId) {
        self.0.retain(|_, cancellation| !cancellation.is_finished());
        let core = Arc::clone(core);
        self.0.entry(run.clone()).or_insert_with(|| {
            let cancel = async move { manage::cancel(&core, &run, Cancel { force: false, act: None }).await };
            AbortOnDropHandle::new(tokio::spawn(cancel))
        });
    }
}

async fn fire(core: &Arc<Core>, entry: &mut Entry, up_since: u64, cancellations: &mut Cancellations) -> Result<()> {
    let (workflow, now) = (Arc::clone(&entry.workflow), now_ms());
    if entry.state.handled_ms > now + ABSENCE_MS {
        tracing::warn!(schedule = entry.state.name, "the clock has been set back; going on from the present time");
        core.store.commit_and_wait(entry.change(|state| state.handled_ms = now)).await?;
    }
    while let Some(schedule) = workflow.workflow.schedule().filter(|_| entry.next_at_ms.is_some_and(|at| at <= now)) {
        let last_run = entry.state.last_run.parse::<RunId>().ok().filter(|run| core.runs.is_active(run));
        match (schedule.due(entry.state.handled_ms, up_since, now, last_run.is_some()), last_run) {
            (Due::Start(at), _) => {
                let inputs = v1::Value::json(serde_json::Value::Object(schedule.inputs.clone()).to_string());
                let inputs = submit::bind_inputs(core, &workflow, Some(inputs), false).await?;
                let mut run = submit::Template::of(Arc::clone(&workflow), label(&entry.state.name))?
                    .new_run(core, &inputs, "", 0);
                run.header.scheduled_at_ms = Some(at);
                let commit = entry.change(|state| (state.handled_ms, state.last_run) = (at, run.id.to_string()));
                submit::store_waiting(core, &Default::default(), vec![run], commit).await?;
            }
            (Due::Pass(until), _) => {
                tracing::info!(
                    schedule = entry.state.name,
                    "a time passed without a run: it was missed, or the last run is still active"
                );
                core.store.commit_and_wait(entry.change(|state| state.handled_ms = until)).await?;
            }
            (Due::CancelLast, Some(run)) => {
                cancellations.begin(core, run);
                break;
            }
            _ => break,
        }
    }
    Ok(())
}

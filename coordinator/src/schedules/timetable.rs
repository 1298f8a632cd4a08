//! The schedules of one namespace, and what is due. It reaches the world through a [`Launcher`] alone.

use std::collections::BTreeMap;
use std::sync::Arc;

use droveway_proto::v1;
use droveway_workflow::{Due, Schedule};

use crate::content::workflows::Compiled;
use crate::run_id::RunId;
use crate::runs::NewRun;
use crate::store::{Commit, Mutation, ScheduleState, Version};
use crate::{Error, Result};

/// A gap this long between ticks, as when the host was suspended, counts as having been down.
const ABSENCE_MS: u64 = 60_000;
const LOG_INTERVAL_MS: u64 = 60_000;

/// The coordinator, or a simulation.
pub trait Launcher {
    fn now_ms(&self) -> u64;
    fn is_active(&self, run: &RunId) -> bool;
    async fn new_run(&self, workflow: &Arc<Compiled>, schedule: &Schedule) -> Result<NewRun>;
    /// Returns once the commit is on disk, with the run in it if there is one.
    async fn commit(&self, commit: Commit, run: Option<NewRun>) -> Result<()>;
    /// It does not wait: a run may be slow to answer, and must not hold up the other schedules.
    fn cancel(&mut self, run: RunId);
}

struct Entry {
    state: ScheduleState,
    workflow: Arc<Compiled>,
    /// Kept so that a tick need not search the calendar.
    next_at_ms: Option<u64>,
    /// Why its run could not start at the last tick.
    error: String,
}

/// A schedule whose workflow cannot be read.
struct Damaged {
    state: ScheduleState,
    cause: String,
}

/// The cron line and the time zone.
fn times_of(workflow: &Compiled) -> Option<(&str, &str)> {
    workflow.workflow.schedule().map(|schedule| (&*schedule.cron_text, &*schedule.zone_name))
}

impl Entry {
    fn new(state: ScheduleState, workflow: Arc<Compiled>) -> Self {
        let schedule = workflow.workflow.schedule().filter(|_| !state.paused);
        let next_at_ms = schedule.and_then(|schedule| schedule.next_after(state.handled_ms));
        Self { state, workflow, next_at_ms, error: String::new() }
    }

    fn describe(&self) -> v1::Schedule {
        let (cron, timezone) = times_of(&self.workflow).unwrap_or_default();
        v1::Schedule {
            name: self.state.name.clone(),
            cron: cron.to_owned(),
            timezone: timezone.to_owned(),
            paused: self.state.paused,
            next_at_ms: self.next_at_ms.unwrap_or(0),
            last_run: self.state.last_run.clone(),
            replaced: false,
            error: self.error.clone(),
            version: self.state.newest().number,
            recent_runs: Vec::new(),
        }
    }

    /// Takes on a new state, and returns the commit that stores it.
    fn change(&mut self, change: impl FnOnce(&mut ScheduleState)) -> Commit {
        change(&mut self.state);
        *self = Self::new(std::mem::take(&mut self.state), Arc::clone(&self.workflow));
        Commit::of([Mutation::PutSchedule(self.state.clone())])
    }

    async fn fire(&mut self, launcher: &mut impl Launcher, up_since_ms: u64) -> Result<()> {
        let now = launcher.now_ms();
        if self.state.handled_ms > now + ABSENCE_MS {
            tracing::warn!(schedule = self.state.name, "the clock has been set back; going on from the present time");
            launcher.commit(self.change(|state| state.handled_ms = now), None).await?;
        }
        let workflow = Arc::clone(&self.workflow);
        let Some(schedule) = workflow.workflow.schedule() else { return Ok(()) };
        while self.next_at_ms.is_some_and(|at| at <= now) {
            let active_run = self.state.last_run.parse::<RunId>().ok().filter(|run| launcher.is_active(run));
            match (schedule.due(self.state.handled_ms, up_since_ms, now, active_run.is_some()), active_run) {
                (Due::Start(at), _) => {
                    let mut run = launcher.new_run(&workflow, schedule).await?;
                    run.header.scheduled_at_ms = Some(at);
                    run.summary.version = self.state.newest().number;
                    let commit = self.change(|state| {
                        state.handled_ms = at;
                        state.last_run = run.id.to_string();
                    });
                    launcher.commit(commit, Some(run)).await?;
                }
                (Due::Pass(until), _) => {
                    tracing::info!(
                        schedule = self.state.name,
                        "a time passed without a run: it was missed, or the last run is still active"
                    );
                    launcher.commit(self.change(|state| state.handled_ms = until), None).await?;
                }
                (Due::CancelLast, Some(run)) => {
                    launcher.cancel(run);
                    break;
                }
                _ => break,
            }
        }
        Ok(())
    }
}

/// A method that changes it returns the commit that stores the change. Commit that before the next call.
pub struct Timetable {
    /// Both are by name.
    entries: BTreeMap<String, Entry>,
    damaged: BTreeMap<String, Damaged>,
    /// When each of those that cannot start their run was last logged.
    logged_at_ms: BTreeMap<String, u64>,
    up_since_ms: u64,
    last_tick_ms: u64,
}

fn unknown(name: &str) -> Error {
    Error::NotFound(format!("there is no schedule {name:?}"))
}

impl Damaged {
    fn error(&self) -> Error {
        let Self { state: ScheduleState { name, .. }, cause } = self;
        Error::Damaged(format!("the schedule {name} does not run until it is applied again: {cause}"))
    }
}

impl Timetable {
    pub fn new(now_ms: u64) -> Self {
        Self {
            entries: BTreeMap::new(),
            damaged: BTreeMap::new(),
            logged_at_ms: BTreeMap::new(),
            up_since_ms: now_ms,
            last_tick_ms: now_ms,
        }
    }

    /// For a coordinator that was up while another had the namespace. A time that fell in the change was not missed.
    pub fn taken_over(up_since_ms: u64, now_ms: u64) -> Self {
        Self { up_since_ms: up_since_ms.clamp(now_ms.saturating_sub(ABSENCE_MS), now_ms), ..Self::new(now_ms) }
    }

    pub fn restore(&mut self, state: ScheduleState, workflow: Arc<Compiled>) {
        self.entries.insert(state.name.clone(), Entry::new(state, workflow));
    }

    pub fn restore_damaged(&mut self, state: ScheduleState, cause: String) {
        self.damaged.insert(state.name.clone(), Damaged { state, cause });
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Starts all runs that are due.
    pub async fn tick(&mut self, launcher: &mut impl Launcher) {
        let now = launcher.now_ms();
        if now.abs_diff(std::mem::replace(&mut self.last_tick_ms, now)) > ABSENCE_MS {
            self.up_since_ms = now;
        }
        self.logged_at_ms.retain(|_, at| now.abs_diff(*at) < LOG_INTERVAL_MS);
        for (name, entry) in &mut self.entries {
            let fired = entry.fire(launcher, self.up_since_ms).await;
            entry.error = fired.as_ref().err().map(Error::to_string).unwrap_or_default();
            if let Err(error) = fired
                && !self.logged_at_ms.contains_key(name)
            {
                self.logged_at_ms.insert(name.clone(), now);
                tracing::error!(schedule = name, %error, "a scheduled run cannot start yet");
            }
        }
    }

    pub fn list(&self) -> Result<Vec<v1::Schedule>> {
        if let Some(damaged) = self.damaged.values().next() {
            return Err(damaged.error());
        }
        Ok(self.entries.values().map(Entry::describe).collect())
    }

    fn check(&self, name: &str) -> Result<()> {
        self.damaged.get(name).map_or(Ok(()), |damaged| Err(damaged.error()))
    }

    /// With the number of its version.
    pub fn newest(&self, name: &str) -> Result<(Arc<Compiled>, u32)> {
        self.check(name)?;
        let entry = self.entries.get(name).ok_or_else(|| unknown(name))?;
        Ok((Arc::clone(&entry.workflow), entry.state.newest().number))
    }

    /// The same for a webhook. `None` if no workflow has that name.
    pub fn registered(&self, name: &str) -> Result<Option<(Arc<Compiled>, u32)>> {
        self.check(name)?;
        match self.entries.get(name) {
            Some(entry) if entry.state.paused => Err(Error::Conflict(format!("the workflow {name} is paused"))),
            entry => entry.map(|_| self.newest(name)).transpose(),
        }
    }

    /// A run that was started by hand counts as the last for `overlap`, unless the last is still active.
    pub fn note_run(&mut self, name: &str, run: &RunId, is_active: impl Fn(&RunId) -> bool) -> Option<Commit> {
        let entry = self.entries.get_mut(name)?;
        let is_busy = entry.state.last_run.parse().is_ok_and(|last| is_active(&last));
        (!is_busy).then(|| entry.change(|state| state.last_run = run.to_string()))
    }

    pub fn apply(&mut self, workflow: Arc<Compiled>, actor: &str, now_ms: u64) -> (Commit, v1::Schedule) {
        if self.is_empty() {
            // There were no ticks, as there was nothing to do. None has noticed if the clock was set back.
            self.last_tick_ms = now_ms;
            self.up_since_ms = self.up_since_ms.min(now_ms);
        }
        let name = workflow.workflow.name().to_owned();
        let damaged = self.damaged.remove(&name);
        let replaced = damaged.is_some() || self.entries.contains_key(&name);
        let namespace = workflow.namespace.to_string();
        let fresh = ScheduleState { name: name.clone(), namespace, handled_ms: now_ms, ..ScheduleState::default() };
        let state = damaged.map_or(fresh, |damaged| damaged.state);
        let entry = self.entries.entry(name).or_insert_with(|| Entry::new(state, Arc::clone(&workflow)));
        let has_new_times = times_of(&entry.workflow) != times_of(&workflow);
        entry.workflow = Arc::clone(&workflow);
        let earlier = replaced.then(|| entry.state.newest());
        let mut commit = entry.change(|state| {
            state.workflow = workflow.digest.clone();
            state.earlier_versions += u32::from(replaced);
            state.registered_at_ms = now_ms;
            state.registered_by = actor.to_owned();
            // Under other times, what has passed was never due.
            if has_new_times {
                state.handled_ms = now_ms;
            }
        });
        earlier.into_iter().for_each(|version| commit.add(Mutation::AddVersion(version)));
        (commit, v1::Schedule { replaced, ..entry.describe() })
    }

    pub fn pause(&mut self, name: &str, paused: bool, now_ms: u64) -> Result<(Commit, v1::Schedule)> {
        self.check(name)?;
        let entry = self.entries.get_mut(name).ok_or_else(|| unknown(name))?;
        let commit = entry.change(|state| {
            if state.paused {
                state.handled_ms = now_ms;
            }
            state.paused = paused;
        });
        Ok((commit, entry.describe()))
    }

    pub fn has(&self, name: &str) -> bool {
        self.entries.contains_key(name) || self.damaged.contains_key(name)
    }

    pub fn delete_version(&self, version: Version) -> Result<(Commit, v1::Schedule)> {
        let Version { name, number, .. } = &version;
        self.check(name)?;
        let described = self.entries.get(name).ok_or_else(|| unknown(name))?.describe();
        if described.version == *number {
            return Err(Error::Invalid(format!(
                "{number} is the newest version of {name}; register another first, or remove all with `workflow rm {name}`"
            )));
        }
        Ok((Commit::of([Mutation::RemoveVersion(version)]), described))
    }

    pub fn delete(&mut self, name: &str) -> Result<(Commit, v1::Schedule)> {
        let (described, state) = match (self.entries.remove(name), self.damaged.remove(name)) {
            (Some(entry), _) => (entry.describe(), entry.state),
            (_, Some(damaged)) => (v1::Schedule { name: name.to_owned(), ..Default::default() }, damaged.state),
            (None, None) => return Err(unknown(name)),
        };
        Ok((Commit::of([Mutation::RemoveSchedule { namespace: state.namespace, name: state.name }]), described))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::namespace::Namespace;

    #[test]
    fn the_first_schedule_is_due_though_the_clock_was_set_back_before_it_came() {
        const NOW_MS: u64 = 1_800_000_000_000;
        let text = "{name: tick, schedule: {cron: '* * * * *'}, nodes: {a: {value: 1}}}";
        let name = (Namespace::stored("a"), "digest".to_owned());
        let compiled = Compiled::new(name, v1::Workflow::from_text(text), &Default::default(), false);
        let compiled = Arc::new(compiled.unwrap());
        let mut timetable = Timetable::new(NOW_MS + 3_600_000);
        timetable.apply(Arc::clone(&compiled), "admin", NOW_MS);
        let due = compiled.workflow.schedule().unwrap().due(NOW_MS, timetable.up_since_ms, NOW_MS + 60_000, false);
        assert!(matches!(due, Due::Start(at) if at == NOW_MS + 60_000));
    }
}

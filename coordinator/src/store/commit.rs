//! Changes that become durable together, and what to do once they have.

use droveway_proto::v1::{AuditEntry, RunSummary, Status, Stopping};

use super::mutation::Mutation;
use super::records::{Change, Header, Tally};
use super::tallies::cause_of;
use crate::namespace::Namespace;
use crate::run_id::RunId;

/// What someone did. It is stored in the commit that does it.
#[derive(Clone)]
pub struct Act {
    pub namespace: Namespace,
    pub entry: AuditEntry,
}

pub type Callback = Box<dyn FnOnce() + Send>;

/// A run's next changes.
pub(super) struct NewChanges {
    pub run: RunId,
    pub namespace: String,
    pub after: u64,
    pub changes: Vec<Change>,
}

pub(super) struct RemovedRun {
    pub run: RunId,
    pub summary: RunSummary,
}

#[derive(Default)]
pub struct Commit {
    pub(super) mutations: Vec<Mutation>,
    /// These four are apart from the mutations, since the writer joins them with those of other commits.
    pub(super) changes: Vec<NewChanges>,
    pub(super) removed_runs: Vec<RemovedRun>,
    pub(super) tallies: Vec<Tally>,
    pub(super) acts: Vec<Act>,
    pub(super) callbacks: Vec<Callback>,
    /// Somebody waits for it, so it does not wait for other commits to share its sync.
    pub(super) is_urgent: bool,
}

impl Commit {
    pub fn of(mutations: impl IntoIterator<Item = Mutation>) -> Self {
        Self { mutations: mutations.into_iter().collect(), ..Self::default() }
    }

    pub fn noting(act: Act) -> Self {
        Self { acts: vec![act], ..Self::default() }
    }

    /// Adds to the audit record.
    pub fn note(&mut self, act: Option<Act>) {
        self.acts.extend(act);
    }

    pub fn add(&mut self, mutation: Mutation) {
        self.mutations.push(mutation);
    }

    /// `after` is the sequence number of the run's last change so far. Each change is also an event.
    pub fn add_changes(&mut self, namespace: &str, run: &RunId, after: u64, changes: Vec<Change>) {
        if !changes.is_empty() {
            self.changes.push(NewChanges { run: run.clone(), namespace: namespace.to_owned(), after, changes });
        }
    }

    /// A run that is not admitted waits in the store for its turn to get an actor.
    pub fn add_run(&mut self, run: RunId, header: Header, summary: RunSummary, is_admitted: bool) {
        self.tallies.extend(Tally::of_all(&summary));
        self.add(Mutation::AddRun { run, header: Box::new(header), summary, is_admitted });
    }

    /// Brings the summary up to date with `own`, which is the latest change of the run itself, and not its end.
    pub fn mark_stopping(&mut self, run: &RunId, summary: &mut RunSummary, own: &Change) {
        if summary.stopping != own.stopping as i32 {
            summary.stopping = own.stopping as i32;
            self.add(Mutation::MarkStopping { run: run.clone(), summary: summary.clone() });
        }
    }

    /// The same with `ending`, which is the run's last change.
    pub fn end_run(&mut self, run: RunId, summary: &mut RunSummary, ending: &Change) {
        summary.status = ending.status;
        summary.ended_at_ms = ending.at_ms;
        summary.cause = cause_of(summary, ending);
        summary.set_stopping(Stopping::Unspecified);
        self.tallies.extend(Tally::of_ended(summary, Some(ending)));
        self.add(Mutation::EndRun { run, summary: summary.clone() });
    }

    pub fn reopen_run(&mut self, run: RunId, header: Header, ended: RunSummary, is_admitted: bool, now_ms: u64) {
        self.tallies.extend(Tally::of_ended(&ended, None).map(Tally::taken_back));
        let idle_ms = ended.idle_ms + now_ms.saturating_sub(ended.ended_at_ms);
        let summary = RunSummary { status: Status::Running.into(), ended_at_ms: 0, cause: None, idle_ms, ..ended };
        self.add(Mutation::ReopenRun { run, header: Box::new(header), summary, is_admitted });
    }

    /// Its changes go once their events are published.
    pub fn remove_run(&mut self, run: RunId, ended: RunSummary) {
        let counted = Tally::of_all(&ended).into_iter().chain(Tally::of_ended(&ended, None));
        self.tallies.extend(counted.map(Tally::taken_back));
        self.removed_runs.push(RemovedRun { run, summary: ended });
    }

    /// Runs on the writer's thread, in the order of commits, so it must not block. It never runs if the commit fails.
    pub fn then(&mut self, callback: impl FnOnce() + Send + 'static) {
        self.is_urgent = true;
        self.then_deferred(callback);
    }

    /// The same, but the commit may wait a moment for another whose sync it can share.
    pub fn then_deferred(&mut self, callback: impl FnOnce() + Send + 'static) {
        self.callbacks.push(Box::new(callback));
    }
}

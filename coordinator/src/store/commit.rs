//! Changes that become durable together, and what to do once they have.

use droveway_proto::v1::AuditEntry;

use super::mutation::Mutation;
use super::records::Change;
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
    pub namespace: String,
}

#[derive(Default)]
pub struct Commit {
    pub(super) mutations: Vec<Mutation>,
    /// These three are apart from the mutations, since the writer joins them with those of other commits.
    pub(super) changes: Vec<NewChanges>,
    pub(super) removed_runs: Vec<RemovedRun>,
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

    /// Its changes go once their events are published.
    pub fn remove_run(&mut self, namespace: &str, run: RunId) {
        self.removed_runs.push(RemovedRun { run, namespace: namespace.to_owned() });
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

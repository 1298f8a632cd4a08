//! One node of a run with its attempts, and the nodes inside it.

use std::collections::HashMap;

use droveway_proto::v1::{Failure, Status};
use droveway_workflow::path::parent;

use super::view::{NodeView, count_item, update};
use crate::store::Change;

#[derive(Default)]
pub struct Step {
    pub view: NodeView,
    pub queued_at_ms: u64,
}

pub struct Attempt {
    pub number: u32,
    pub worker: String,
    pub started_at_ms: u64,
    pub ended_at_ms: u64,
    pub error: Option<Failure>,
}

impl Attempt {
    /// The attempt that a change of a task begins, if any.
    pub fn begun_by(change: &Change) -> Option<Self> {
        let number = change.attempts;
        let worker = change.worker.clone();
        let started_at_ms = change.at_ms;
        change.lease.map(|_| Self { number, worker, started_at_ms, ended_at_ms: 0, error: None })
    }

    /// Returns whether this later change of its task ends it.
    pub fn end_with(&mut self, change: &Change) -> bool {
        let ends = self.ended_at_ms == 0 && (change.status() != Status::Running || change.lease.is_some());
        if ends {
            self.ended_at_ms = change.at_ms;
            self.error = change.error.clone();
        }
        ends
    }
}

#[derive(Default)]
pub struct Level {
    path: String,
    pub own: Step,
    pub attempts: Vec<Attempt>,
    /// Without their outputs.
    pub inside: HashMap<String, Step>,
}

impl Level {
    pub fn new(path: &str) -> Self {
        Self { path: path.to_owned(), ..Self::default() }
    }

    pub fn add(&mut self, change: &Change) {
        if change.path == self.path {
            if let Some(last) = self.attempts.last_mut() {
                last.end_with(change);
            }
            self.attempts.extend(Attempt::begun_by(change));
            self.own.take(change.clone());
        } else if parent(&change.path) == self.path {
            self.inside.entry(change.path.clone()).or_default().take(Change { output: None, ..change.clone() });
        } else if let Some(map) = self.inside.get_mut(parent(&change.path)) {
            count_item(&mut map.view.node, change);
        }
    }
}

impl Step {
    fn take(&mut self, change: Change) {
        if self.queued_at_ms == 0 && !matches!(change.status(), Status::Pending | Status::Skipped) {
            self.queued_at_ms = change.at_ms;
        }
        update(&mut self.view, change);
    }
}

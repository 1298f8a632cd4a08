//! What a run asks of the board.

use std::sync::Arc;

use droveway_proto::digest_of;
use droveway_proto::v1::Lease;
use droveway_workflow::Data;
use droveway_workflow::machine::{Assignment, Permit};

use super::fair::Group;
use super::roster::WorkerId;
use crate::access::Sealed;
use crate::content::workflows::Compiled;
use crate::digest::digest_of_parts;
use crate::namespace::Namespace;
use crate::run_id::RunId;
use crate::trace_context::TraceContext;

/// One attempt of a task, with all that its grant needs.
pub struct Job {
    pub run: RunId,
    pub group: Group,
    pub workflow: Arc<Compiled>,
    pub assignment: Assignment,
    pub origin: Origin,
    pub secrets: Arc<Sealed>,
    pub trace: Option<TraceContext>,
}

impl Job {
    pub fn namespace(&self) -> &Namespace {
        &self.workflow.namespace
    }

    /// Names its checkpoints. Attempts share them, unless a corrected workflow has changed the task.
    pub fn task_digest(&self) -> String {
        let Assignment { plan, node, .. } = &self.assignment;
        let values =
            [plan.task_identity()].into_iter().chain([&plan.input].into_iter().chain(&plan.files).map(Data::identity));
        let content = self.workflow.content_of(node, plan).into_iter().flatten();
        let task = digest_of_parts([&*self.workflow.namespace].into_iter().chain(values).chain(content));
        digest_of(format!("{task} {}", self.assignment.attempt.path).as_bytes()).digest
    }
}

pub enum Origin {
    Fresh,
    /// From before a restart, so a worker may hold it. It is known which, if its start was recorded.
    Restored(Option<Holder>),
}

#[derive(Clone)]
pub struct Holder {
    pub worker: WorkerId,
    pub lease: Lease,
}

/// A run's request for its workflow's concurrency key.
pub struct RunPermit {
    pub namespace: Namespace,
    pub permit: Permit,
    /// The run had it before a restart.
    pub is_held: bool,
    pub priority: i32,
    pub group: Group,
}

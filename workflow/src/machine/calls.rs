//! Work that is another run. Whoever runs the evaluation makes or finds that run, and later says how it ended.

use std::sync::Arc;

use super::evaluation::Evaluated;
use super::files::Mount;
use super::work::{Stage, Winding};
use super::{Artifacts, Effect, ROOT, Run, Status, Stopping, WorkId};
use crate::{Data, Failure, code};

/// A `call` with its expressions evaluated.
pub struct Call {
    /// `NAME` or `NAME:VERSION`.
    pub workflow: String,
    /// Not yet checked against that workflow's.
    pub inputs: Data,
    /// Empty if it had begun when it was evaluated.
    pub mounts: Vec<Mount>,
    /// The run that it has had so far.
    pub child: Option<Arc<str>>,
    /// That run is under way, or is to be taken as it has ended. It must be seen to its end, whatever happens next.
    pub has_begun: bool,
    /// It has had a run with `at_most_once` work, and must not get another.
    pub is_spent: bool,
}

pub enum ChildEnding {
    Succeeded { outputs: Data, artifacts: Artifacts },
    Failed { failure: Failure, artifacts: Artifacts },
    Cancelled,
}

impl Run {
    /// Whether the work that was evaluated may still begin.
    pub fn wants(&self, evaluated: &Evaluated) -> bool {
        self.works.get(&evaluated.work).is_some_and(|work| work.winding == Winding::No)
    }

    pub(super) fn open_call(&mut self, id: WorkId, call: Call) {
        let Some(child) = call.child else {
            return self.fail(id, Failure::new(code::INTERNAL, "no run was made for it"));
        };
        self.works.entry(id).and_modify(|work| work.stage = Stage::Call);
        self.by_child.insert(Arc::clone(&child), id);
        self.update(id, |record| {
            record.status = Status::Running;
            record.child = Some(Arc::clone(&child));
        });
        self.effects.push(Effect::FollowChild(child));
        self.apply_winding(id);
    }

    pub(super) fn cancel_child(&mut self, id: WorkId) {
        let force = self.works.get(&ROOT).is_some_and(|root| root.record.stopping == Stopping::Forced);
        let child = self.works.get(&id).and_then(|work| work.record.child.clone());
        self.effects.extend(child.map(|child| Effect::CancelChild { child, force }));
    }

    /// Those that were cancelled before may be in their `finally`.
    pub(super) fn cancel_all_children(&mut self) {
        for id in self.by_child.values().copied().collect::<Vec<_>>() {
            self.cancel_child(id);
        }
    }

    pub(super) fn child_ended(&mut self, child: &str, ending: ChildEnding) {
        let Some(id) = self.by_child.remove(child) else { return };
        let Some(work) = self.works.get_mut(&id) else { return };
        let kept = |artifacts: Artifacts| (!artifacts.is_empty()).then(|| Arc::new(artifacts));
        match ending {
            ChildEnding::Succeeded { outputs, artifacts } => {
                work.record.artifacts = kept(artifacts);
                self.succeed(id, outputs);
            }
            _ if work.winding == Winding::Cancelled => self.end(id, Status::Cancelled),
            ChildEnding::Failed { failure, artifacts } => {
                work.record.artifacts = kept(artifacts);
                self.fail(id, failure.within(&format!("the run {child}")));
            }
            ChildEnding::Cancelled => {
                self.fail(id, Failure::new(code::CANCELLED, format!("the run {child} was cancelled")))
            }
        }
    }
}

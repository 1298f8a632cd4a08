//! Makes or finds the run of a `call`.

use std::collections::BTreeSet;
use std::sync::Arc;

use droveway_proto::v1::Status;
use droveway_workflow::machine::Call;
use droveway_workflow::{Failure, code};

use super::context::Runs;
use super::inputs::{InputsOf, bind_inputs};
use super::new_run::NewRun;
use super::passed_mounts::to_passed_mount;
use super::registry::Places;
use super::requests::ASK_AGAIN;
use super::resume::Resume;
use super::submission::CheckedSubmission;
use crate::content::workflows::Compiled;
use crate::convert::to_value;
use crate::run_id::RunId;
use crate::store::Change;
use crate::{Error, Result};

pub(super) enum Child {
    New(Box<NewRun>, Places),
    /// The call goes on with the run that it has, or is not to begin.
    NotNeeded,
    Refused(Failure),
}

impl Runs {
    /// An error may pass, and is not the node's.
    pub(super) async fn child_for(
        self: &Arc<Self>,
        parent: &Compiled,
        call: &mut Call,
        is_wanted: bool,
    ) -> Result<Child> {
        if !call.has_begun && !is_wanted {
            // It was resumed just before a crash.
            let earlier = call.child.as_ref().and_then(|child| child.parse().ok());
            call.has_begun = earlier.is_some_and(|child| self.registry.is_active(&child));
        }
        if call.has_begun || !is_wanted {
            return Ok(Child::NotNeeded);
        }
        let (code, cause) = match self.resume_or_make(parent, call).await {
            Err(Error::Invalid(cause) | Error::NotFound(cause)) => (code::INPUT, cause),
            Err(Error::OverQuota(cause)) => (code::QUOTA, cause),
            Err(Error::Damaged(cause)) => (code::DAMAGED, cause),
            child => return child,
        };
        Ok(Child::Refused(Failure::new(code, format!("cannot call {}: {cause}", call.workflow))))
    }

    async fn resume_or_make(self: &Arc<Self>, parent: &Compiled, call: &mut Call) -> Result<Child> {
        let shared = &*self.shared;
        let callee = parent.calls.get(&call.workflow).ok_or_else(|| Error::invalid("no version was chosen for it"))?;
        let workflow = shared.workflows.load(&self.namespace, &callee.digest).await?;
        let inputs = bind_inputs(shared, &workflow, Some(to_value(&call.inputs)), InputsOf::Call).await?;
        let mut checked = CheckedSubmission::of(workflow, Default::default())?;
        checked.version = callee.version;
        let mut new = checked.new_run(shared, &inputs, "", 0);
        new.header.mounts = call.mounts.iter().map(to_passed_mount).collect();
        if let Some(earlier) = &call.child {
            call.has_begun = self.take_up(earlier.parse()?, &new).await?;
        }
        if call.has_begun {
            return Ok(Child::NotNeeded);
        }
        if call.is_spent {
            let message = "it needs a new run, and has had one with `at_most_once` work; \
                           to run it again, name it in `resume --from`";
            return Ok(Child::Refused(Failure::new(code::AT_MOST_ONCE, message)));
        }
        Ok(Child::New(Box::new(new), self.place_for_a_child()?))
    }

    /// Resumes the run that a call had before its own run was resumed, if it is what `new` would be. Returns whether it is.
    async fn take_up(self: &Arc<Self>, earlier: RunId, new: &NewRun) -> Result<bool> {
        let storage = self.shared.store.read();
        let header = match storage.header(&earlier).await {
            Err(Error::NotFound(_)) => return Ok(false),
            header => header?,
        };
        let is_the_same = header.submitted_workflow() == new.header.workflow
            && header.inputs == new.header.inputs
            && self.have_the_same_files(&header, &new.header).await?;
        while is_the_same && matches!(storage.summary(&earlier).await?.status(), Status::Failed | Status::Cancelled) {
            // It is in the store as ended a moment before it has left the registry.
            if !self.registry.is_active(&earlier) {
                Arc::clone(self).resume(earlier, Resume::for_its_parent(), None).await?;
                break;
            }
            tokio::time::sleep(ASK_AGAIN).await;
        }
        Ok(is_the_same)
    }

    /// All that its calls have ever made, as far as its workflow still has any.
    pub(super) async fn children_of(&self, run: &RunId) -> Result<BTreeSet<RunId>> {
        let storage = self.shared.store.read();
        let header = storage.header(run).await?;
        let workflow = self.shared.workflows.load(&self.namespace, &header.workflow).await;
        let mut children = BTreeSet::new();
        if !workflow.is_ok_and(|workflow| workflow.calls.is_empty()) {
            let note = |_, change: Change| children.extend(change.child.and_then(|child| child.parse::<RunId>().ok()));
            storage.visit_changes(run, 0, note).await?;
        }
        Ok(children)
    }
}

//! The runs that a run's `call` nodes make. Each is stored in the commit that names it, so there is exactly one.

use std::sync::Arc;

use droveway_proto::v1::Status;
use droveway_workflow::machine::{ChildEnding, Evaluated};
use droveway_workflow::{Failure, code};

use super::state::Driver;
use super::world::{ChildOrder, World};
use crate::convert::{to_data, to_failure};
use crate::run_id::RunId;
use crate::runs::lines;
use crate::runs::new_run::NewRun;
use crate::runs::registry::Places;
use crate::store::Storage;
use crate::{Error, Result};

/// `None` while the child goes on.
pub async fn read_ending(storage: &(dyn Storage + 'static), child: &RunId) -> Result<Option<ChildEnding>> {
    let Some(last) = storage.last_change(child).await? else {
        return match storage.summary(child).await {
            Err(Error::NotFound(_)) => {
                let failure = Failure::new(code::INTERNAL, "it was deleted before its result was taken");
                Ok(Some(ChildEnding::Failed { failure, artifacts: Default::default() }))
            }
            summary => summary.map(|_| None),
        };
    };
    Ok(match last.status() {
        _ if !last.path.is_empty() => None,
        Status::Succeeded => Some(ChildEnding::Succeeded { outputs: to_data(last.output), artifacts: last.artifacts }),
        Status::Failed => {
            Some(ChildEnding::Failed { failure: to_failure(last.error.unwrap_or_default()), artifacts: last.artifacts })
        }
        Status::Cancelled => Some(ChildEnding::Cancelled),
        _ => None,
    })
}

impl<W: World> Driver<W> {
    /// In place of [`Driver::evaluated`], for a call that needs a new run. That is stored unless the call has been
    /// cancelled meanwhile.
    pub fn evaluated_with_child(&mut self, mut evaluated: Evaluated, mut child: NewRun, place: Places) {
        if let Some(call) = evaluated.call() {
            call.child = Some(child.id.as_str().into());
        }
        child.summary.parent = self.id.to_string();
        // It is never held back, or runs that wait for its parent could keep it out for ever. But it counts in the line,
        // unless its parent keeps a place there.
        child.header.batch = lines::batch_of(&self.batch).to_owned();
        child.header.secrets = (*self.secrets).clone();
        child.header.traceparent = self.trace.map(|trace| trace.traceparent()).unwrap_or_default();
        self.turn.new_child = Some(child);
        self.evaluated(evaluated, None);
        self.turn.new_child = None;
        self.turn.commit.then_deferred(move || drop(place));
    }

    pub(super) fn follow_child(&mut self, child: &Arc<str>) {
        let order = match self.turn.new_child.take() {
            Some(new) => {
                new.add_to(&mut self.turn.commit, true);
                ChildOrder::Start { line: new.header.batch.into() }
            }
            None => ChildOrder::Follow,
        };
        self.order_child(child, order);
    }

    pub(super) fn order_child(&mut self, child: &str, order: ChildOrder) {
        self.turn.child_orders.extend(child.parse().ok().map(|child| (child, order)));
    }
}

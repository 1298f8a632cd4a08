//! Work that is a loop: one round at a time, each followed by an update of the state.

use std::sync::Arc;

use super::evaluation::Question;
use super::scope::Scope;
use super::work::{Child, Stage, Winding, blame};
use super::{Record, Run, Status, WorkId};
use crate::Data;

impl Run {
    pub(super) fn next_round(&mut self, id: WorkId, state: Data) {
        self.update(id, |record| record.status = Status::Running);
        let Some(work) = self.works.get_mut(&id) else { return };
        let Some(node) = work.node.clone() else { return };
        let round = if let Stage::Loop { round } = work.stage { round + 1 } else { 0 };
        let lineage = work.scope.lineage_with(state.identity());
        work.stage = Stage::Loop { round };
        work.scope.state = Some((state, round));
        let path: Arc<str> = format!("{}[{round}]", work.record.path).into();
        let child = Child {
            index: round,
            path,
            node,
            question: Question::Round,
            scope: Scope { lineage, ..work.scope.clone() },
            winding: work.winding,
        };
        if child.winding == Winding::No || self.had_begun(&child.path, || lineage) {
            self.spawn(id, child, None);
        } else {
            self.end(id, Status::Cancelled);
        }
    }

    pub(super) fn round_ended(&mut self, id: WorkId, round: &Record) {
        let Some(work) = self.works.get_mut(&id) else { return };
        match (round.status, work.node.clone()) {
            (Status::Succeeded, Some(node)) => {
                work.record.artifacts = round.artifacts.clone();
                self.evaluate(id, Question::Update(node, round.output.clone().unwrap_or_else(Data::null)));
            }
            (Status::Failed, _) => {
                work.record.artifacts = round.artifacts.clone();
                self.fail(id, blame(round));
            }
            _ => self.end(id, Status::Cancelled),
        }
    }
}

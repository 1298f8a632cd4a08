//! What runs are waiting for.

use std::ops::Range;

use droveway_proto::v1::RunSummary;

use super::context::Service;
use super::detail::Shown;
use crate::access::{Caller, Right};
use crate::history::index::Part;
use crate::run_id::RunId;
use crate::{Error, Result};

/// A list does not index a larger run only to say why it waits.
const EXPLAINED_CHANGES_MAX: u64 = 2000;

pub struct Approval {
    pub run: RunSummary,
    pub step: Shown,
    pub is_of_an_agent: bool,
}

impl Service {
    /// The first reason that the run, or one of its nodes, has to wait. The caller must be allowed to see the run.
    pub async fn why_it_waits(&self, run: &RunSummary) -> Option<String> {
        let id: RunId = run.id.parse().ok().filter(|_| !run.status().has_ended())?;
        self.storage().last_sequence(&id).await.ok().filter(|changes| *changes <= EXPLAINED_CHANGES_MAX)?;
        let index = self.viewed.index_of(&self.shared.store, &id).await.ok()?;
        let own = self.reason_of(&id, &index.step("").view);
        if !own.is_empty() {
            return Some(own);
        }
        let node = self.shown(&id, index.first_that_waits()?).node;
        Some(format!("{}: {}", node.path, node.reason))
    }

    /// The nodes that wait for a decision, those of the oldest runs first.
    pub async fn approvals(&self, caller: &Caller, wanted: Range<usize>) -> Result<Part<Approval>> {
        caller.check(Right::Read)?;
        let tenant = self.tenants.if_it_has_anything(&caller.namespace)?;
        let (total, found) =
            tenant.map(|tenant| tenant.runs.registry.approvals(&caller.owner(), wanted)).unwrap_or_default();
        let mut items = Vec::new();
        for some in found {
            match self.approvals_of(&some.run, some.positions).await {
                Err(Error::NotFound(_)) => {}
                own => items.extend(own?),
            }
        }
        Ok(Part { total, items })
    }

    async fn approvals_of(&self, id: &RunId, wanted: Range<usize>) -> Result<Vec<Approval>> {
        let run = self.storage().summary(id).await?;
        let header = self.storage().header(id).await?;
        let workflow = self.shared.workflows.load(&header.namespace, &header.workflow).await?;
        let steps = self.viewed.index_of(&self.shared.store, id).await?.approvals(wanted);
        let mut approvals = Vec::new();
        for step in steps {
            let is_of_an_agent = workflow.workflow.has_agent_at(&step.view.node.path);
            approvals.push(Approval { run: run.clone(), step: self.shown_whole(id, step).await?, is_of_an_agent });
        }
        Ok(approvals)
    }
}

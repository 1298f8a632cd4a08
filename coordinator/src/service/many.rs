//! Cancels, resumes or deletes all the runs that a filter finds.

use std::collections::HashSet;
use std::sync::Arc;

use droveway_proto::Action;
use droveway_proto::v1::{ListRequest, ManyProgress, ManyRequest, RunSummary, Status, many_progress};
use futures_util::future::join_all;

use super::context::Service;
use super::reading::{LIST_MAX, RunPage};
use super::streams::{Items, Output, listed, produced, send};
use crate::access::{Caller, Right};
use crate::run_id::RunId;
use crate::runs::{Cancel, Resume, Runs};
use crate::sync::uncancellable;
use crate::{Error, Result};

/// They share their commits, and one answer.
const RUNS_AT_ONCE: usize = 100;

fn applies_to(action: Action, run: &RunSummary) -> bool {
    match action {
        Action::Cancel => !run.status().has_ended(),
        Action::Resume => matches!(run.status(), Status::Failed | Status::Cancelled),
        Action::Delete => run.status().has_ended(),
    }
}

struct Job {
    runs: Arc<Runs>,
    caller: Caller,
    action: Action,
    force: bool,
}

impl Service {
    pub async fn act_on_many(
        &self,
        caller: &Caller,
        action: Action,
        request: ManyRequest,
    ) -> Result<Items<ManyProgress>> {
        let right = if action == Action::Delete { Right::Administer } else { Right::Submit };
        caller.check(right)?;
        let filter = ListRequest { limit: 0, ..request.filter.unwrap_or_default() };
        if filter == ListRequest::default() {
            return Err(Error::invalid("the filter is empty, and would take every run of the namespace"));
        }
        if !filter.batch.is_empty() {
            self.get_batch(caller, &filter.batch).await?;
        }
        let found = self.find_all(caller, action, filter).await?;
        if request.dry_run || found.is_empty() {
            return Ok(listed(caller, vec![ManyProgress { total: found.len() as u64, ..ManyProgress::default() }]));
        }
        let runs = self.tenant(caller, right).await?.runs;
        let job = Arc::new(Job { runs, caller: caller.clone(), action, force: request.force });
        Ok(produced(caller, 1, |output| job.work_through(found, output)))
    }

    /// In the order in which they are best taken.
    async fn find_all(&self, caller: &Caller, action: Action, mut filter: ListRequest) -> Result<Vec<RunId>> {
        filter.limit = LIST_MAX as u32;
        if action == Action::Cancel && filter.status() == Status::Unspecified {
            filter.set_status(Status::Running);
        }
        let mut found = Vec::<(RunId, Option<RunId>)>::new();
        loop {
            let RunPage { runs, next } = self.list_where(caller, filter.clone(), |run| applies_to(action, run)).await?;
            for run in runs {
                found.push((run.id.parse()?, run.parent.parse().ok()));
            }
            if next.is_empty() {
                break;
            }
            filter.before = next;
        }
        // A parent passes these on, and would fail if its child were cancelled first.
        if action != Action::Delete && found.iter().any(|(_, parent)| parent.is_some()) {
            let all: HashSet<RunId> = found.iter().map(|(run, _)| run.clone()).collect();
            found.retain(|(_, parent)| parent.as_ref().is_none_or(|parent| !all.contains(parent)));
        }
        // The newest are cancelled first, or each would begin as an older one made room for it.
        if action != Action::Cancel {
            found.reverse();
        }
        Ok(found.into_iter().map(|(run, _)| run).collect())
    }
}

impl Job {
    async fn work_through(self: Arc<Self>, found: Vec<RunId>, output: Output<ManyProgress>) -> Result<()> {
        let total = found.len() as u64;
        let mut done = 0;
        send(&output, ManyProgress { total, done, refusals: Vec::new() }).await?;
        for some in found.chunks(RUNS_AT_ONCE) {
            let mut refusals = Vec::new();
            for (run, outcome) in some.iter().zip(uncancellable(Arc::clone(&self).act_on(some.to_vec())).await?) {
                match outcome {
                    Ok(()) => done += 1,
                    Err(error @ (Error::Invalid(_) | Error::NotFound(_) | Error::OverQuota(_) | Error::Damaged(_))) => {
                        refusals.push(many_progress::Refusal { id: run.to_string(), message: error.to_string() })
                    }
                    Err(error) => return Err(error),
                }
            }
            send(&output, ManyProgress { total, done, refusals }).await?;
        }
        Ok(())
    }

    /// Returns what came of each.
    async fn act_on(self: Arc<Self>, some: Vec<RunId>) -> Result<Vec<Result<()>>> {
        let Self { runs, caller, action, force } = &*self;
        let act = |action, run: &RunId| Some(caller.act(action, vec![run.to_string()], ""));
        Ok(match action {
            Action::Cancel => {
                join_all(some.iter().map(|run| runs.cancel(run, Cancel { force: *force, act: act("cancel", run) })))
                    .await
            }
            Action::Resume => {
                let resume =
                    |run: &RunId| Arc::clone(runs).resume(run.clone(), Resume::in_its_turn(), act("resume", run));
                join_all(some.iter().map(resume)).await.into_iter().map(|resumed| resumed.map(drop)).collect()
            }
            Action::Delete => {
                let act = caller.act("delete", Vec::new(), "");
                let deleted = runs.delete(some.clone(), |_, _| std::future::ready(Ok(true)), Some(act)).await?;
                let mut outcomes = Vec::new();
                for run in &some {
                    // It may have gone with its parent.
                    let is_gone = deleted.contains(run)
                        || matches!(runs.shared.store.read().summary(run).await, Err(Error::NotFound(_)));
                    outcomes.push(if is_gone { Ok(()) } else { Err(Error::invalid("it has been resumed meanwhile")) });
                }
                outcomes
            }
        })
    }
}

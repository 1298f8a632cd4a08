//! Deletes runs that have ended, and with them the runs that they have called.

use std::collections::BTreeMap;

use droveway_proto::v1::RunSummary;

use super::context::Runs;
use crate::run_id::RunId;
use crate::store::{Act, Commit};
use crate::{Error, Result};

/// Other commits wait while the writer finds the keys of each.
const CHILDREN_A_COMMIT: usize = 100;

type Ended = BTreeMap<RunId, RunSummary>;

impl Runs {
    /// Deletes those of the runs that have ended and are still `is_due`, and returns them. Their blobs go with the
    /// next sweep. It must not be dropped halfway.
    pub async fn delete<Due: Future<Output = Result<bool>>>(
        &self,
        runs: Vec<RunId>,
        is_due: impl Fn(RunId, RunSummary) -> Due,
        act: Option<Act>,
    ) -> Result<Vec<RunId>> {
        let _alone = self.rewriting.write().await;
        let mut due = Ended::new();
        for run in runs {
            if let Some(summary) = self.summary_if_ended(&run).await?
                && is_due(run.clone(), summary.clone()).await?
            {
                due.insert(run, summary);
            }
        }
        self.delete_descendants(&due).await?;
        let deleted: Vec<RunId> = due.keys().cloned().collect();
        let mut act = act.filter(|_| !deleted.is_empty());
        act.iter_mut().for_each(|act| act.entry.runs = deleted.iter().map(RunId::to_string).collect());
        self.remove(due, act).await?;
        Ok(deleted)
    }

    async fn summary_if_ended(&self, run: &RunId) -> Result<Option<RunSummary>> {
        match self.shared.store.read().summary(run).await {
            Err(Error::NotFound(_)) => Ok(None),
            summary => Ok(Some(summary?).filter(|summary| summary.status().has_ended())),
        }
    }

    /// One that someone has resumed by itself stays.
    async fn delete_descendants(&self, roots: &Ended) -> Result<()> {
        let mut parents: Vec<RunId> = roots.keys().cloned().collect();
        let mut found = Vec::new();
        while let Some(parent) = parents.pop() {
            let children = match self.children_of(&parent).await {
                // Such a run must still be able to go. Retention takes its children.
                Err(Error::Damaged(_)) => continue,
                children => children?,
            };
            for child in children.into_iter().filter(|child| !roots.contains_key(child)) {
                if let Some(summary) = self.summary_if_ended(&child).await? {
                    parents.push(child.clone());
                    found.push((child, summary));
                }
            }
        }
        // Each goes no later than its parent, so that a crash leaves none that the same command would not find.
        for some in found.rchunks(CHILDREN_A_COMMIT) {
            self.remove(some.iter().cloned().collect(), None).await?;
        }
        Ok(())
    }

    async fn remove(&self, runs: Ended, act: Option<Act>) -> Result<()> {
        let mut commit = Commit::default();
        for (run, summary) in &runs {
            commit.remove_run(run.clone(), summary.clone());
        }
        commit.note(act);
        self.store.commit_and_wait(commit).await?;
        self.shared.live_logs.discard_runs(|run| runs.contains_key(run));
        Ok(())
    }
}

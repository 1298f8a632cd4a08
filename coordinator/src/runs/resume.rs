//! Makes a run that has ended active again.

use std::sync::Arc;

use droveway_proto::v1::{self, Status};
use droveway_workflow::machine::Resumption;

use super::context::{Runs, Shared};
use super::corrections::Corrections;
use super::inputs::{InputsOf, bind_inputs};
use super::message::Begin;
use crate::convert::{to_change, to_record, to_value};
use crate::dispatch::Group;
use crate::run_id::RunId;
use crate::store::{Act, Commit, Header, Mutation};
use crate::{Error, Result, now_ms};

#[derive(Default)]
pub struct Resume {
    pub corrected: Option<v1::Workflow>,
    /// The paths that are to run again though they have succeeded.
    pub from: Vec<String>,
    pub admission: Admission,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Admission {
    #[default]
    AtOnce,
    /// As one of many, which would be too many actors at once.
    InItsTurn,
    /// At once, whatever the quota.
    WithItsParent,
}

impl Resume {
    pub fn in_its_turn() -> Self {
        Self { admission: Admission::InItsTurn, ..Self::default() }
    }

    pub(super) fn for_its_parent() -> Self {
        Self { admission: Admission::WithItsParent, ..Self::default() }
    }
}

impl Runs {
    /// Returns the sequence number of the last event before. It must not be dropped halfway.
    pub async fn resume(self: Arc<Self>, run: RunId, resume: Resume, act: Option<Act>) -> Result<u64> {
        let Resume { corrected, from, admission } = resume;
        let Shared { store, workflows, secrets, blobs, limits, .. } = &*self.shared;
        let alone = self.key_locks.lock(run.as_str()).await;
        let not_deleted = self.rewriting.read().await;
        if !self.has_ended(&run).await? {
            return Err(Error::Invalid(format!("the run {run} has not ended")));
        }
        let old = store.read().header(&run).await?;
        let summary = store.read().summary(&run).await?;
        if summary.status() == Status::Succeeded && from.is_empty() {
            return Err(Error::Invalid(format!(
                "the run {run} has succeeded, so there is nothing to resume; --from NODE runs a node again"
            )));
        }
        let place = self.places_for((admission != Admission::WithItsParent).into())?;
        let before = workflows.load(&self.namespace, &old.workflow).await?;
        let workflow = match corrected {
            Some(corrected) => {
                let corrected = workflows.register(&self.namespace, corrected).await?;
                self.shared.linker().link_keeping(corrected, &before.calls).await?
            }
            None => Arc::clone(&before),
        };
        secrets.check(&self.namespace, &workflow.secrets, &old.secrets)?;
        let inputs = bind_inputs(&self.shared, &workflow, old.inputs.clone(), InputsOf::StoredRun).await?;
        let header = Header {
            workflow: workflow.digest.clone(),
            first_workflow: Some(old.submitted_workflow().to_owned()).filter(|first| *first != workflow.digest),
            inputs: Some(to_value(&inputs)),
            map_items: limits.map_items.max(old.map_items),
            value_bytes: limits.value_bytes.max(old.value_bytes),
            ..old
        };

        let (latest, after) = store.read().latest(&run).await?;
        let corrections =
            Corrections::between(blobs.of(&self.namespace), Arc::clone(&before), Arc::clone(&workflow)).await?;
        let plan = move || {
            let content_of = &|node: &_| corrections.content_of(node, inputs.identity());
            let resumption =
                Resumption { workflow: &workflow.workflow, before: &before.workflow, content_of, from: &from };
            resumption.reset(&latest.into_iter().map(to_record).collect::<Vec<_>>())
        };
        let reset = tokio::task::spawn_blocking(plan).await?.map_err(Error::invalid)?;

        let mut commit = Commit::default();
        commit.note(act);
        if reset.has_work_anew {
            commit.add(Mutation::RemoveCheckpoints { run: run.clone() });
        }
        let batch = Group::from(header.batch.as_str());
        let now = now_ms();
        commit.reopen_run(run.clone(), header, summary, admission != Admission::InItsTurn, now);
        let changes = reset.records.iter().map(|record| to_change(record, now)).collect();
        commit.add_changes(&self.namespace, &run, after, changes);
        self.store.commit_and_wait(commit).await?;
        if admission == Admission::InItsTurn {
            self.registry.add_waiting(&batch, [run]);
            return self.admit(&batch).map(|()| after);
        }
        // If its actor fails, the supervisor takes over. If the namespace has been stopped, its next owner does.
        let spawned = self.spawn(&run, &batch, Begin::FromStore);
        // Its first turn may resume the runs that it has called.
        drop((place, not_deleted, alone));
        if let Ok(reply) = spawned {
            let _ = reply.await;
        }
        Ok(after)
    }
}

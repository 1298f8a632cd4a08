//! Stores new runs, one by one or in batches.
//!
//! No call here may be dropped halfway, or its idempotency key would be free too soon.

use std::sync::Arc;

use droveway_proto::v1::{BatchResponse, Value};

use super::actor::Begin;
use super::context::Runs;
use super::idempotency::{agree_with_first_use, earlier_uses, existing_run};
use super::inputs::{UnknownInputs, bind_inputs};
use super::new_run::NewRun;
use super::submission::CheckedSubmission;
use crate::access::Caller;
use crate::dispatch::Group;
use crate::run_id::RunId;
use crate::store::Commit;
use crate::{Error, Result, now_ms};

/// A batch whose inputs are still coming.
pub struct Batch {
    runs: Arc<Runs>,
    caller: Caller,
    id: Group,
    pub checked: CheckedSubmission,
    next_position: u64,
}

/// What came of some inputs of a batch.
pub struct Submitted {
    pub answers: Vec<BatchResponse>,
    /// It ends the batch. The inputs before it are stored and answered.
    pub conflict: Option<Error>,
}

impl Runs {
    /// Returns the run's id once it is on disk.
    pub async fn submit(
        self: Arc<Self>,
        caller: Caller,
        mut checked: CheckedSubmission,
        inputs: Option<Value>,
    ) -> Result<RunId> {
        let inputs = bind_inputs(&self.shared, &checked.workflow, inputs, UnknownInputs::Refuse).await?;
        let _alone = if checked.key.is_empty() { None } else { Some(self.key_locks.lock(&checked.key).await) };
        agree_with_first_use(&self.shared, &mut checked).await?;
        let uses = earlier_uses(&self.shared, &checked, 0..=0).await?;
        let mut new = checked.new_run(&self.shared, &inputs, "", 0);
        if let Some(run) = existing_run(&uses, &new)? {
            return run.parse();
        }
        let id = new.id.clone();
        new.act = Some(caller.act("submit", vec![id.to_string()], &new.summary.name));
        let singles = Group::default();
        self.registry.check_room_for(1)?;
        if self.registry.has_room_for_a_single() {
            self.spawn(&id, &singles, Begin::New(Box::new(new)))?.await.map_err(|_| Error::Stopping)??;
        } else {
            self.store_waiting(&singles, vec![new], Commit::default()).await?;
        }
        Ok(id)
    }

    /// Stores runs that then wait for their turn, together with whatever `commit` holds.
    pub async fn store_waiting(self: &Arc<Self>, batch: &Group, runs: Vec<NewRun>, mut commit: Commit) -> Result<()> {
        self.registry.check_running()?;
        for run in &runs {
            run.add_to(&mut commit, false);
        }
        self.store.commit_and_wait(commit).await?;
        self.registry.add_waiting(batch, runs.into_iter().map(|run| run.id));
        self.admit(batch)
    }
}

impl Batch {
    /// A batch that is sent again under its key is the same one.
    pub fn new(runs: Arc<Runs>, caller: Caller, checked: CheckedSubmission, first_position: u64) -> Self {
        let id = match checked.key.as_str() {
            "" => runs.shared.ids.next(now_ms()).as_str().into(),
            key => key.into(),
        };
        Self { runs, caller, id, checked, next_position: first_position }
    }

    /// Stores these runs in one commit.
    pub async fn submit(&mut self, inputs: Vec<Value>) -> Result<Submitted> {
        let shared = &*self.runs.shared;
        let _alone = self.runs.key_locks.lock(&self.id).await;
        agree_with_first_use(shared, &mut self.checked).await?;
        let positions = self.next_position..=self.next_position.saturating_add(inputs.len() as u64);
        let uses = earlier_uses(shared, &self.checked, positions).await?;
        let mut submitted = Submitted { answers: Vec::new(), conflict: None };
        let mut new_runs = Vec::new();
        for (position, inputs) in (self.next_position..=u64::MAX).zip(inputs) {
            let answer = BatchResponse { position, ..BatchResponse::default() };
            let new = match bind_inputs(shared, &self.checked.workflow, Some(inputs), UnknownInputs::Refuse).await {
                Err(Error::Invalid(refusal) | Error::NotFound(refusal)) => {
                    submitted.answers.push(BatchResponse { refusal, ..answer });
                    continue;
                }
                bound => self.checked.new_run(shared, &bound?, &self.id, position),
            };
            match existing_run(&uses, &new) {
                Ok(Some(id)) => submitted.answers.push(BatchResponse { id, existed: true, ..answer }),
                Ok(None) => {
                    submitted.answers.push(BatchResponse { id: new.id.to_string(), ..answer });
                    new_runs.push(new);
                }
                Err(conflict) => {
                    submitted.conflict = Some(conflict);
                    break;
                }
            }
        }
        self.runs.registry.check_room_for(new_runs.len())?;
        self.next_position = self.next_position.saturating_add(submitted.answers.len() as u64);
        let mut commit = Commit::default();
        if !new_runs.is_empty() {
            let ids = new_runs.iter().map(|run| run.id.to_string()).collect();
            commit.note(Some(self.caller.act("submit", ids, self.checked.workflow.workflow.name())));
        }
        self.runs.store_waiting(&self.id, new_runs, commit).await?;
        Ok(submitted)
    }
}

//! Stores new runs, one by one or in batches.
//!
//! No call here may be dropped halfway, or its idempotency key would be free too soon.

use std::sync::Arc;

use droveway_proto::v1::{BatchResponse, Value};

use super::context::Runs;
use super::idempotency::{agree_with_first_use, earlier_uses, existing_run, refuse_the_key_of_a_single};
use super::inputs::{InputsOf, bind_inputs};
use super::lines;
use super::message::Begin;
use super::new_run::NewRun;
use super::submission::CheckedSubmission;
use crate::access::Caller;
use crate::digest::short_digest;
use crate::dispatch::Group;
use crate::run_id::RunId;
use crate::store::Commit;
use crate::{Error, Result, lock, now_ms};

/// So many rows of a batch share a commit.
pub const ROWS_A_COMMIT: usize = 256;

pub struct Row {
    pub inputs: Value,
    pub scheduled_at_ms: Option<u64>,
}

/// A batch whose inputs are still coming.
pub struct Batch {
    runs: Arc<Runs>,
    caller: Caller,
    line: Group,
    pub checked: CheckedSubmission,
    next_position: u64,
}

/// What came of some inputs of a batch.
pub struct Submitted {
    pub answers: Vec<BatchResponse>,
    /// It ends the batch. The inputs before it are stored and answered.
    pub refusal: Option<Error>,
}

impl Runs {
    /// Returns the run's id once it is on disk.
    pub async fn submit(
        self: Arc<Self>,
        caller: Caller,
        mut checked: CheckedSubmission,
        inputs: Option<Value>,
    ) -> Result<RunId> {
        let inputs = bind_inputs(&self.shared, &checked.workflow, inputs, InputsOf::Submission).await?;
        let _alone = if checked.key.is_empty() { None } else { Some(self.key_locks.lock(&checked.key).await) };
        agree_with_first_use(&self.shared, &mut checked).await?;
        let uses = earlier_uses(&self.shared, &checked, 0, 1).await?;
        let mut new = checked.new_run(&self.shared, &inputs, "", 0);
        if let Some(run) = existing_run(&uses, &new)? {
            return run.parse();
        }
        self.shared.blobs.check_quota(&self.namespace).await?;
        let id = new.id.clone();
        new.act = Some(caller.act("submit", vec![id.to_string()], &new.summary.name));
        let singles = Group::default();
        let place = self.places_for(1)?;
        if self.registry.has_room_for_a_single() {
            let stored = self.spawn(&id, &singles, Begin::New(Box::new(new)))?;
            drop(place);
            stored.await.map_err(|_| Error::Stopping)??;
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

    pub fn is_being_submitted(&self, batch: &str) -> bool {
        lock(&self.open_batches).contains_key(batch)
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        let mut open = lock(&self.runs.open_batches);
        let left = open.remove(self.id()).unwrap_or(1) - 1;
        open.extend((left > 0).then(|| (self.id().to_owned(), left)));
    }
}

impl Batch {
    /// A batch that is sent again under its key is the same one. With `runs_max`, only so many are under way at a time.
    pub fn new(
        runs: Arc<Runs>,
        caller: Caller,
        mut checked: CheckedSubmission,
        first_position: u64,
        runs_max: Option<usize>,
    ) -> Self {
        // Its rows are found by its key.
        if checked.key.is_empty() {
            checked.key = short_digest(runs.shared.ids.next(now_ms()).as_str().as_bytes());
            checked.has_agreed = true;
        }
        let line = runs_max.map_or_else(|| checked.key.as_str().into(), |most| lines::limited(&checked.key, most));
        *lock(&runs.open_batches).entry(checked.key.clone()).or_default() += 1;
        Self { runs, caller, line, checked, next_position: first_position }
    }

    pub fn id(&self) -> &str {
        &self.checked.key
    }

    /// For one whose size is known, so that it is not refused halfway.
    pub async fn check_room_for(&self, rows: usize) -> Result<()> {
        let stored = self.runs.shared.store.read().key_uses(self.id(), 0, rows).await?.len();
        self.runs.places_for(rows - stored).map(drop)
    }

    /// Stores these runs in one commit.
    pub async fn submit(&mut self, rows: Vec<Row>) -> Result<Submitted> {
        let shared = &*self.runs.shared;
        let _alone = self.runs.key_locks.lock(&self.checked.key).await;
        refuse_the_key_of_a_single(shared, &self.checked).await?;
        agree_with_first_use(shared, &mut self.checked).await?;
        let uses = earlier_uses(shared, &self.checked, self.next_position, rows.len()).await?;
        let mut submitted = Submitted { answers: Vec::new(), refusal: None };
        let mut places = Vec::new();
        let mut new_runs = Vec::new();
        for (position, Row { inputs, scheduled_at_ms }) in (self.next_position..=u64::MAX).zip(rows) {
            let answer = BatchResponse { position, batch: self.id().to_owned(), ..BatchResponse::default() };
            let mut new = match bind_inputs(shared, &self.checked.workflow, Some(inputs), InputsOf::Submission).await {
                Err(Error::Invalid(refusal) | Error::NotFound(refusal)) => {
                    submitted.answers.push(BatchResponse { refusal, ..answer });
                    continue;
                }
                bound => self.checked.new_run(shared, &bound?, &self.line, position),
            };
            if let Some(time) = scheduled_at_ms {
                new.header.scheduled_at_ms = Some(time);
                new.content = format!("{} at {time}", new.content);
            }
            let existing = existing_run(&uses, &new).and_then(|existing| {
                places.push(self.runs.places_for(existing.is_none().into())?);
                Ok(existing)
            });
            match existing {
                Ok(Some(id)) => submitted.answers.push(BatchResponse { id, existed: true, ..answer }),
                Ok(None) => {
                    submitted.answers.push(BatchResponse { id: new.id.to_string(), ..answer });
                    new_runs.push(new);
                }
                Err(refusal) => {
                    submitted.refusal = Some(refusal);
                    break;
                }
            }
        }
        self.next_position = self.next_position.saturating_add(submitted.answers.len() as u64);
        let mut commit = Commit::default();
        if !new_runs.is_empty() {
            shared.blobs.check_quota(&self.runs.namespace).await?;
            let ids = new_runs.iter().map(|run| run.id.to_string()).collect();
            commit.note(Some(self.caller.act("submit", ids, self.checked.workflow.workflow.name())));
        }
        self.runs.store_waiting(&self.line, new_runs, commit).await?;
        Ok(submitted)
    }
}

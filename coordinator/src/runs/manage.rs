//! What can be done to a run that exists.

use std::sync::Arc;
use std::time::Duration;

use droveway_proto::v1::{self, RunSummary, Status};
use droveway_workflow::machine::{Decision, Refusal, Resumption};
use tokio::sync::oneshot;

use super::actor::Begin;
use super::corrections::Corrections;
use super::submit::bind_inputs;
use super::{Answer, Cancel, Message};
use crate::convert::{to_change, to_record, to_value};
use crate::namespace::Namespace;
use crate::run_id::RunId;
use crate::store::{Act, Commit, Header, Store};
use crate::{Core, Error, Result, now_ms};

/// A run is in the store a moment before it is listed, and an actor that is ending or restarting answers nothing.
const ASK_AGAIN: Duration = Duration::from_millis(10);

async fn has_ended(core: &Core, id: &RunId) -> Result<bool> {
    core.runs.check_running()?;
    let run = id.clone();
    Ok(!core.runs.is_active(id) && core.store.read(move |store| store.summary(&run)).await?.status().has_ended())
}

pub async fn wait(core: &Core, id: &RunId) -> Result<v1::Run> {
    loop {
        if let Some(mut commits) = core.runs.follow(id) {
            while commits.changed().await.is_ok() {}
        }
        core.runs.check_running()?;
        match super::view::run(core, id).await? {
            run if run.status().has_ended() => return Ok(run),
            _ => tokio::time::sleep(ASK_AGAIN).await,
        }
    }
}

/// `None` if the run has no actor, or it gave no answer.
pub async fn ask(core: &Core, id: &RunId, message: impl FnOnce(Answer) -> Message) -> Option<Result<()>> {
    let (answer, answered) = oneshot::channel();
    core.runs.send(id, message(answer));
    answered.await.ok()
}

pub async fn cancel(core: &Arc<Core>, id: &RunId, cancel: Cancel) -> Result<()> {
    while !has_ended(core, id).await? {
        let answer = if core.runs.admit_early(id) {
            super::spawn(core, id, &Default::default(), Begin::FromStore { cancel: Some(cancel.clone()) })?.await.ok()
        } else {
            ask(core, id, |answer| Message::Cancel(cancel.clone(), answer)).await
        };
        match answer {
            Some(answer) => return answer,
            None => tokio::time::sleep(ASK_AGAIN).await,
        }
    }
    Ok(())
}

pub async fn decide(core: &Core, id: &RunId, decision: Decision, act: Act) -> Result<()> {
    let not_waiting = Error::Invalid(Refusal::NotWaiting(decision.path.clone()).to_string());
    if has_ended(core, id).await? {
        return Err(not_waiting);
    }
    ask(core, id, |answer| Message::Decide(Box::new((decision, act)), answer)).await.unwrap_or(Err(not_waiting))
}

#[derive(Default)]
pub struct Resume {
    pub corrected: Option<v1::Workflow>,
    /// The paths that are to run again though they have succeeded.
    pub from: Vec<String>,
}

/// Returns the sequence number of the last event before. It must not be dropped halfway.
pub async fn resume(core: Arc<Core>, id: RunId, Resume { corrected, from }: Resume, act: Act) -> Result<u64> {
    let _alone = core.rewriting.lock().await;
    if !has_ended(&core, &id).await? {
        return Err(Error::Invalid(format!("the run {id} has not ended")));
    }
    let run = id.clone();
    let (old, summary, (latest, after)) =
        core.store.read(move |store| Ok((store.header(&run)?, store.summary(&run)?, store.latest(&run)?))).await?;
    if summary.status() == Status::Succeeded && from.is_empty() {
        return Err(Error::Invalid(format!(
            "the run {id} has succeeded, so there is nothing to resume; --from NODE runs a node again"
        )));
    }
    let workflow = match corrected {
        Some(corrected) => core.workflows.register(&Namespace::stored(&old.namespace), corrected).await?,
        None => core.workflows.load(&old.namespace, &old.workflow).await?,
    };
    core.secrets.check(&workflow.namespace, &workflow.secrets, &old.secrets)?;
    let inputs = bind_inputs(&core, &workflow, old.inputs.clone(), true).await?;
    let (map_items, value_bytes) =
        (core.limits.map_items.max(old.map_items), core.limits.value_bytes.max(old.value_bytes));
    let header = Header {
        workflow: workflow.digest.clone(),
        first_workflow: Some(old.submitted_workflow().to_owned()).filter(|first| *first != workflow.digest),
        inputs: Some(to_value(&inputs)),
        map_items,
        value_bytes,
        ..old.clone()
    };
    let before = core.workflows.load(&old.namespace, &old.workflow).await?;
    let blobs = core.blobs.of(&workflow.namespace);
    let corrections = Corrections::between(blobs, Arc::clone(&before), Arc::clone(&workflow)).await?;
    let plan = move || {
        let content_of = &|node: &_| corrections.content_of(node, inputs.identity());
        let resumption = Resumption { workflow: &workflow.workflow, before: &before.workflow, content_of, from: &from };
        resumption.reset(&latest.into_iter().map(to_record).collect::<Vec<_>>())
    };
    let reset = tokio::task::spawn_blocking(plan).await?.map_err(|refusal| Error::Invalid(refusal.to_string()))?;

    let (mut commit, now) = (Commit::noting(act), now_ms());
    if reset.has_work_anew {
        core.store.remove_checkpoints(&id, &mut commit)?;
    }
    commit.remove_run_records(&id, &old, &summary);
    commit.put_run(&id, &header, &RunSummary { status: Status::Running.into(), ended_at_ms: 0, ..summary });
    commit.mark_active(&id, &header.batch, true);
    commit.add_changes(
        &header.namespace,
        &id,
        after,
        reset.records.iter().map(|record| to_change(record, now)).collect(),
    );
    core.store.commit_and_wait(commit).await?;
    // If its actor fails, the supervisor takes over.
    let _ = super::spawn(&core, &id, &header.batch.as_str().into(), Begin::FromStore { cancel: None })?.await;
    Ok(after)
}

/// Deletes those of the runs that have ended and are still `is_due`; returns how many. Their blobs go with the next sweep.
pub async fn delete(
    core: &Core,
    runs: Vec<RunId>,
    is_due: impl Fn(&Store, &RunSummary) -> bool + Send + 'static,
    act: Option<Act>,
) -> Result<usize> {
    let _alone = core.rewriting.lock().await;
    let (runs, mut commit) = core
        .store
        .read(move |store| {
            let (mut gone, mut commit) = (Vec::new(), Commit::default());
            for run in runs {
                let summary = store.summary(&run)?;
                if summary.status().has_ended() && is_due(store, &summary) {
                    store.remove_run(&run, store.keeps_journal(), &mut commit)?;
                    gone.push(run);
                }
            }
            Ok((gone, commit))
        })
        .await?;
    commit.note(act.filter(|_| !runs.is_empty()));
    core.store.commit_and_wait(commit).await?;
    core.live_logs.discard_runs(&runs);
    Ok(runs.len())
}

//! Restarts a run's actor from the store when it fails, after a growing pause. An outage of the blob store or the disk
//! is waited out. Any other fault that keeps coming back fails the run.

use std::sync::Arc;
use std::time::Duration;

use droveway_proto::v1::{Failure, RunSummary, Status};
use droveway_workflow::code;
use ractor::{Actor, ActorProcessingErr, ActorRef, SupervisionEvent};

use super::context::Runs;
use super::driver::World;
use super::message::Begin;
use super::registry::Failed;
use crate::run_id::RunId;
use crate::store::{Change, Commit};
use crate::{Error, Result, now_ms};

const RESTARTS_MAX: u32 = 4;

pub struct Supervisor(pub Arc<Runs>);

impl Actor for Supervisor {
    type Msg = ();
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<()>, (): ()) -> Result<(), ActorProcessingErr> {
        Ok(())
    }

    /// Overridden also because ractor's default stops the supervisor when any child ends.
    async fn handle_supervisor_evt(
        &self,
        _: ActorRef<()>,
        event: SupervisionEvent,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        if let SupervisionEvent::ActorFailed(actor, error) = event
            && let Some(failed) = self.0.registry.note_failure(|mailbox| mailbox.get_id() == actor.get_id())
        {
            tokio::spawn(restart(Arc::clone(&self.0), failed, error));
        }
        Ok(())
    }
}

async fn restart(runs: Arc<Runs>, Failed { run, batch, restarts }: Failed, error: ActorProcessingErr) -> Result<()> {
    let pause = Duration::from_millis(50 << restarts.min(10));
    tracing::error!(%run, %error, ?pause, "a run's actor failed, and will be restarted from the store");
    let is_an_outage = matches!(error.downcast_ref(), Some(Error::Blobs(_) | Error::Io { .. }));
    tokio::time::sleep(pause).await;
    runs.shared.store.flush().await?;
    runs.registry.check_running()?;
    // It may have failed before its first commit, or after its last.
    match runs.shared.store.read().summary(&run).await {
        Err(Error::NotFound(_)) => runs.registry.forget(&run),
        Ok(summary) if summary.status().has_ended() => runs.registry.forget(&run),
        Ok(summary) if restarts >= RESTARTS_MAX && !is_an_outage => give_up(&runs, &run, summary, error).await?,
        _ => drop(runs.spawn(&run, &batch, Begin::FromStore)?),
    }
    runs.admit(&batch)
}

async fn give_up(runs: &Arc<Runs>, run: &RunId, mut summary: RunSummary, error: ActorProcessingErr) -> Result<()> {
    let code = if let Some(Error::Damaged(_)) = error.downcast_ref() { code::DAMAGED } else { code::INTERNAL };
    let failure = Failure { code: code.to_owned(), message: format!("the run cannot go on: {error}"), exit_code: None };
    let at_ms = now_ms();
    let status = Status::Failed.into();
    let last = runs.shared.store.read().last_sequence(run).await?;
    // They are cancelled as far as its records can be read, which may be the very fault.
    for child in runs.children_of(run).await.unwrap_or_default() {
        tokio::spawn(Arc::clone(runs).cancel_child(child, false));
    }
    let mut commit = Commit::default();
    let ending = Change { at_ms, status, error: Some(failure), ..Change::default() };
    commit.end_run(run.clone(), &mut summary, &ending);
    commit.add_changes(&summary.namespace, run, last, vec![ending]);
    runs.store.commit_and_wait(commit).await?;
    runs.shared.dispatcher.with(|board, now| board.drop_run(run, now));
    runs.registry.forget(run);
    summary.parent.parse().iter().for_each(|parent| runs.child_ended(parent, run));
    Ok(())
}

use std::sync::Arc;
use std::time::Duration;

use droveway_proto::v1::{Failure, RunSummary, Status};
use droveway_workflow::code;
use ractor::{Actor, ActorProcessingErr, ActorRef, SupervisionEvent};

use super::actor::Begin;
use crate::run_id::RunId;
use crate::store::{Change, Commit};
use crate::{Core, Error, now_ms};

const RESTARTS_MAX: u32 = 4;

/// Restarts a run's actor from the store when it fails, after a growing pause. An outage of the blob store or the disk
/// is waited out. Any other fault that keeps coming back fails the run.
pub struct Supervisor(pub Arc<Core>);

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
        let SupervisionEvent::ActorFailed(actor, error) = event else { return Ok(()) };
        let Some((run, batch, restarts)) = self.0.runs.note_failure(actor.get_id()) else { return Ok(()) };
        let pause = Duration::from_millis(50 << restarts.min(10));
        tracing::error!(%run, %error, ?pause, "a run's actor failed, and will be restarted from the store");
        let is_lasting =
            restarts >= RESTARTS_MAX && !matches!(error.downcast_ref(), Some(Error::Blobs(_) | Error::Io { .. }));
        let code = if let Some(Error::Damaged(_)) = error.downcast_ref() { code::DAMAGED } else { code::INTERNAL };
        let cause =
            Failure { code: code.to_owned(), message: format!("the run cannot go on: {error}"), exit_code: None };
        let core = Arc::clone(&self.0);
        tokio::spawn(async move {
            tokio::time::sleep(pause).await;
            core.store.commit_and_wait(Commit::default()).await?;
            // It may have failed before its first commit, or after its last.
            let id = run.clone();
            match core.store.read(move |store| store.summary(&id)).await {
                Err(Error::NotFound(_)) => core.runs.forget(&run),
                Ok(summary) if summary.status().has_ended() => core.runs.forget(&run),
                Ok(summary) if is_lasting => give_up(&core, run, summary, cause).await?,
                _ => drop(super::spawn(&core, &run, &batch, Begin::FromStore { cancel: None })?),
            }
            super::admit(&core, &batch)
        });
        Ok(())
    }
}

async fn give_up(core: &Core, run: RunId, summary: RunSummary, error: Failure) -> Result<(), Error> {
    let (id, at_ms, status) = (run.clone(), now_ms(), Status::Failed.into());
    let last = core.store.read(move |store| store.last_sequence(&id)).await?;
    let mut commit = Commit::default();
    commit.add_changes(
        &summary.namespace,
        &run,
        last,
        vec![Change { at_ms, status, error: Some(error), ..Change::default() }],
    );
    commit.end_run(&run, &RunSummary { status, ended_at_ms: at_ms, ..summary });
    core.store.commit_and_wait(commit).await?;
    core.dispatcher.with(|board, now| board.drop_run(&run, now));
    core.runs.forget(&run);
    Ok(())
}

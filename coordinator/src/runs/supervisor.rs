use std::sync::Arc;
use std::time::Duration;

use ractor::{Actor, ActorProcessingErr, ActorRef, SupervisionEvent};
use tokio::sync::oneshot;

use super::actor::Start;
use crate::store::Commit;
use crate::{Core, Error};

/// Restarts a run's actor from the store when it fails. It never gives up, since the cause is usually the blob store
/// or the disk, and no accepted run may be lost; the pauses grow so that a lasting fault costs little.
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
        let Some((run, restarts)) = self.0.runs.note_failure(actor.get_id()) else { return Ok(()) };
        let pause = Duration::from_millis(50 << restarts.min(10));
        tracing::error!(%run, %error, ?pause, "a run's actor failed, and will be restarted from the store");
        let core = Arc::clone(&self.0);
        tokio::spawn(async move {
            tokio::time::sleep(pause).await;
            core.store.commit_and_wait(Commit::default()).await?;
            // It may have failed before its first commit, or after its last.
            let id = run.clone();
            match core.store.read(move |store| store.summary(&id)).await {
                Err(Error::NotFound(_)) => core.runs.forget(&run),
                Ok(summary) if summary.status().has_ended() => core.runs.forget(&run),
                _ => super::spawn(&core, run, Start::FromStore, oneshot::channel().0)?,
            }
            Ok::<_, Error>(())
        });
        Ok(())
    }
}

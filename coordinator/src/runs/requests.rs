//! What can be asked of a run that exists.

use std::sync::Arc;
use std::time::Duration;

use droveway_workflow::machine::{Decision, Refusal};
use tokio::sync::OwnedSemaphorePermit;

use super::context::Runs;
use super::message::{Begin, Cancel, Message, PendingReply, Reply, Request};
use crate::dispatch::Group;
use crate::run_id::RunId;
use crate::store::Act;
use crate::{Error, Result};

/// A run is in the store a moment before it is listed, and an actor that is ending or restarting answers nothing.
pub(super) const ASK_AGAIN: Duration = Duration::from_millis(10);

impl Runs {
    pub(super) async fn has_ended(&self, run: &RunId) -> Result<bool> {
        let is_active = self.registry.is_active(run);
        self.registry.check_running()?;
        Ok(!is_active && self.shared.store.read().summary(run).await?.status().has_ended())
    }

    /// Returns once the run's end is on disk.
    pub async fn wait(&self, run: &RunId) -> Result<()> {
        loop {
            if let Some(mut commits) = self.registry.follow(run) {
                while commits.changed().await.is_ok() {}
            }
            if self.has_ended(run).await? {
                return Ok(());
            }
            tokio::time::sleep(ASK_AGAIN).await;
        }
    }

    pub async fn request_place(&self) -> Result<OwnedSemaphorePermit> {
        Arc::clone(&self.request_places).acquire_owned().await.map_err(|_| Error::Stopping)
    }

    /// It never waits, so it can be called under a lock. No reply comes if the run waits for its turn.
    pub fn send(self: &Arc<Self>, run: &RunId, request: Request, place: OwnedSemaphorePermit) -> PendingReply {
        let (reply, pending) = Reply::channel(Some(place));
        self.deliver(run, Message::Request(Box::new(request), reply));
        pending
    }

    /// Returns false if the run has ended, or waits for its turn.
    pub async fn ask(self: &Arc<Self>, run: &RunId, request: Request) -> Result<bool> {
        let was_admitted = self.registry.is_admitted(run);
        if self.try_asking(run, request).await? {
            return Ok(true);
        }
        // One that was just ending is no longer listed after this.
        self.shared.store.flush().await?;
        if was_admitted && self.registry.is_admitted(run) { Err(Error::Restarting(run.to_string())) } else { Ok(false) }
    }

    /// Returns false if no reply comes.
    async fn try_asking(self: &Arc<Self>, run: &RunId, request: Request) -> Result<bool> {
        let place = self.request_place().await?;
        match self.send(run, request, place).await {
            Ok(reply) => reply.map(|()| true),
            Err(_) => self.registry.check_running().map(|()| false),
        }
    }

    pub async fn cancel(self: &Arc<Self>, run: &RunId, cancel: Cancel) -> Result<()> {
        while !self.has_ended(run).await? {
            if self.registry.admit_early(run) {
                let begin = Begin::ToCancel(Box::new(cancel.clone()));
                // The registry knows the run's batch already.
                if let Ok(reply) = self.spawn(run, &Group::default(), begin)?.await {
                    return reply;
                }
            } else if self.try_asking(run, Request::Cancel(cancel.clone())).await? {
                return Ok(());
            }
            tokio::time::sleep(ASK_AGAIN).await;
        }
        Ok(())
    }

    pub(super) async fn cancel_child(self: Arc<Self>, child: RunId, force: bool) {
        match self.cancel(&child, Cancel { force, act: None }).await {
            Ok(()) | Err(Error::Stopping | Error::NotFound(_)) => {}
            Err(error) => tracing::error!(%child, %error, "cannot cancel a run that was called"),
        }
    }

    pub async fn decide(self: &Arc<Self>, run: &RunId, decision: Decision, act: Act) -> Result<()> {
        let path = decision.path.clone();
        if self.ask(run, Request::Decide { decision, act }).await? {
            return Ok(());
        }
        Err(Error::invalid(Refusal::NotWaiting(path)))
    }
}

//! The active runs: an actor for each, under one supervisor.

mod actor;
mod evaluate;
mod supervisor;
pub mod view;

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use droveway_proto::v1::{Lease, Log};
use droveway_workflow::Data;
use droveway_workflow::machine::{Attempt, Outcome};
use ractor::{Actor, ActorCell, ActorId, ActorRef, ActorRuntime};
use tokio::sync::{oneshot, watch};

use self::actor::{RunActor, Start};
use crate::run_id::RunId;
use crate::workflows::Compiled;
use crate::{Core, Error, Result, lock, now_ms};

pub enum Message {
    Started {
        attempt: Attempt,
        worker: Arc<str>,
        lease: Lease,
    },
    Finished(Finished),
    /// Answered once it is on disk.
    Cancel(oneshot::Sender<()>),
    Wake,
    /// Go on with the evaluations that are waiting.
    Continue,
}

#[derive(Clone)]
pub struct Finished {
    pub attempt: Attempt,
    pub outcome: Outcome,
    pub log: Option<Log>,
    /// To release once this is on disk.
    pub lease: Option<Lease>,
}

struct Active {
    actor: ActorRef<Message>,
    /// Marked at each commit, and closed when the run's end is on disk.
    committed: watch::Sender<()>,
    restarts: u32,
}

#[derive(Default)]
pub struct Registry {
    active: Mutex<HashMap<RunId, Active>>,
    supervisor: OnceLock<ActorCell>,
    is_stopped: AtomicBool,
}

impl Registry {
    /// Returns whether the run is active.
    pub fn send(&self, run: &RunId, message: Message) -> bool {
        // An actor that has failed is restarted from the store, and the board then tells it again.
        lock(&self.active).get(run).map(|active| drop(active.actor.send_message(message))).is_some()
    }

    /// `None` if the run has ended or never was.
    pub fn follow(&self, run: &RunId) -> Option<watch::Receiver<()>> {
        lock(&self.active).get(run).map(|active| active.committed.subscribe())
    }

    pub fn stop_all(&self) {
        self.supervisor.get().inspect(|supervisor| supervisor.kill());
        self.is_stopped.store(true, Ordering::SeqCst);
        lock(&self.active).clear();
    }

    /// Once this fails, a run that is not listed may still be active in the store.
    pub fn check_running(&self) -> Result<()> {
        if self.is_stopped.load(Ordering::SeqCst) { Err(Error::Stopping) } else { Ok(()) }
    }

    fn mark_committed(&self, run: &RunId) {
        lock(&self.active).get(run).inspect(|active| active.committed.send_replace(()));
    }

    fn forget(&self, run: &RunId) {
        lock(&self.active).remove(run);
    }

    /// Counts a restart of the run that this actor held.
    fn note_failure(&self, actor: ActorId) -> Option<(RunId, u32)> {
        let mut active = lock(&self.active);
        let (run, failed) = active.iter_mut().find(|(_, active)| active.actor.get_id() == actor)?;
        failed.restarts += 1;
        Some((run.clone(), failed.restarts))
    }
}

/// `ready` is answered once the run's first commit is on disk and its tasks are on the board.
fn spawn(core: &Arc<Core>, run: RunId, start: Start, ready: oneshot::Sender<()>) -> Result<()> {
    let supervisor = core.runs.supervisor.get().ok_or(Error::Stopping)?.clone();
    // Held across the spawn, so that the actor cannot end before it is listed.
    let mut active = lock(&core.runs.active);
    let handler = RunActor { core: Arc::clone(core), id: run.clone() };
    let (actor, _) =
        ActorRuntime::spawn_linked_instant(None, handler, (start, ready), supervisor).map_err(|_| Error::Stopping)?;
    let listed = active.entry(run).or_insert_with(|| Active {
        actor: actor.clone(),
        committed: watch::Sender::new(()),
        restarts: 0,
    });
    listed.actor = actor;
    Ok(())
}

/// Starts the supervisor, and an actor for each run that was active.
pub async fn restore(core: &Arc<Core>) -> Result<()> {
    let (supervisor, _) =
        Actor::spawn(None, supervisor::Supervisor(Arc::clone(core)), ()).await.map_err(|_| Error::Stopping)?;
    core.runs.supervisor.get_or_init(|| supervisor.get_cell());
    let active = core.store.read(|store| store.active_runs()).await?;
    for some in active.chunks(64) {
        let mut restoring = Vec::new();
        for run in some {
            let (ready, restored) = oneshot::channel();
            spawn(core, run.clone(), Start::FromStore, ready)?;
            restoring.push(restored);
        }
        // One that fails is the supervisor's to deal with.
        futures_util::future::join_all(restoring).await;
    }
    if !active.is_empty() {
        tracing::info!(runs = active.len(), "took up the active runs");
    }
    Ok(())
}

/// Returns once the run is on disk.
pub async fn submit(core: &Arc<Core>, workflow: Arc<Compiled>, inputs: Data) -> Result<RunId> {
    let (run, (ready, stored)) = (core.ids.next(now_ms()), oneshot::channel());
    spawn(core, run.clone(), Start::New { workflow, inputs }, ready)?;
    stored.await.map(|()| run).map_err(|_| Error::Stopping)
}

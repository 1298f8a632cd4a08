//! The active runs: an actor for each, under one supervisor.

mod actor;
pub mod artifacts;
pub mod cache;
mod corrections;
pub mod driver;
mod evaluate;
pub mod keys;
pub mod level;
pub mod manage;
mod registry;
pub mod submit;
mod supervisor;
pub mod view;

use std::sync::Arc;
use std::time::Duration;

use droveway_proto::v1::{ExchangeRequest, Lease, Log};
use droveway_workflow::conversation::Order;
use droveway_workflow::machine::{Attempt, Decision, Outcome};
use ractor::{Actor, ActorRuntime};
use tokio::sync::oneshot;

pub use registry::Registry;

use self::actor::{Begin, RunActor};
use crate::dispatch::Group;
use crate::run_id::RunId;
use crate::store::Act;
use crate::{Core, Error, Result};

/// Answered once what was asked is on disk.
pub type Answer = oneshot::Sender<Result<()>>;

pub enum Message {
    Permitted,
    Started(Started),
    Finished(Finished),
    Cancel(Cancel, Answer),
    Decide(Box<(Decision, Act)>, Answer),
    Talk(Box<Talk>, Answer),
    Wake,
    /// Go on with the evaluations that are waiting.
    Continue,
}

/// What is added to the conversation of an agent.
pub enum Talk {
    Order {
        path: Arc<str>,
        order: Order,
        act: Act,
    },
    Exchange {
        attempt: Attempt,
        request: ExchangeRequest,
    },
    /// Ends a session if it has been idle for its whole time to live, and is refused otherwise.
    Expire,
}

#[derive(Clone)]
pub struct Cancel {
    /// The nodes of `finally` too.
    pub force: bool,
    /// `None` when a schedule cancels.
    pub act: Option<Box<Act>>,
}

pub struct Started {
    pub attempt: Attempt,
    pub worker: Arc<str>,
    pub lease: Lease,
    /// The worker gets the task only once this is on disk.
    pub must_confirm: bool,
    /// The key and period of its rate limit.
    pub rate: Option<(String, Duration)>,
}

#[derive(Clone)]
pub struct Finished {
    pub attempt: Attempt,
    pub outcome: Outcome,
    pub log: Option<Log>,
    /// To release once this is on disk.
    pub lease: Option<Lease>,
}

/// The answer comes once the run's first commit is on disk and its tasks are on the board.
fn spawn(core: &Arc<Core>, run: &RunId, batch: &Group, begin: Begin) -> Result<oneshot::Receiver<Result<()>>> {
    let (supervisor, (answer, ready)) = (core.supervisor.get().ok_or(Error::Stopping)?.clone(), oneshot::channel());
    let handler = RunActor { core: Arc::clone(core), id: run.clone() };
    let spawn = || {
        Ok(ActorRuntime::spawn_linked_instant(None, handler, (begin, answer), supervisor)
            .map_err(|_| Error::Stopping)?
            .0)
    };
    core.runs.set_actor(run, batch, spawn).map(|()| ready)
}

/// Gives actors to as many waiting runs of this batch as there is room for.
fn admit(core: &Arc<Core>, batch: &Group) -> Result<()> {
    std::iter::from_fn(|| core.runs.admit_next(batch))
        .try_for_each(|run| spawn(core, &run, batch, Begin::FromStore { cancel: None }).map(drop))
}

/// Starts the supervisor, and an actor for each run that had one.
pub async fn restore(core: &Arc<Core>) -> Result<()> {
    let (supervisor, _) =
        Actor::spawn(None, supervisor::Supervisor(Arc::clone(core)), ()).await.map_err(|_| Error::Stopping)?;
    core.supervisor.get_or_init(|| supervisor.get_cell());
    let (admitted, waiting): (Vec<_>, Vec<_>) =
        core.store.read(|store| store.active_runs()).await?.into_iter().partition(|run| run.is_admitted);
    if admitted.len() + waiting.len() > 0 {
        tracing::info!(runs = admitted.len() + waiting.len(), "taking up the active runs");
    }
    for some in admitted.chunks(64) {
        let restoring = some
            .iter()
            .map(|run| spawn(core, &run.id, &run.batch, Begin::FromStore { cancel: None }))
            .collect::<Result<Vec<_>>>()?;
        // One that fails is the supervisor's to deal with.
        futures_util::future::join_all(restoring).await;
    }
    let batches: std::collections::BTreeSet<Group> = waiting.iter().map(|run| run.batch.clone()).collect();
    waiting.into_iter().for_each(|run| core.runs.add_waiting(&run.batch, [run.id]));
    batches.iter().try_for_each(|batch| admit(core, batch))
}

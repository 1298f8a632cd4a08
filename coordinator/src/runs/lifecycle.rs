//! Takes up the runs of a namespace, and lets them go.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use ractor::{Actor, ActorRef};
use tokio::sync::Semaphore;

use super::context::{Runs, Shared};
use super::message::{Begin, Message};
use super::registry::{BusyLimits, Registry};
use super::supervisor::Supervisor;
use super::waking::{RESTORED_AT_ONCE, load_workflow, wake_in_time};
use crate::dispatch::{Notice, Recipient, Tenure};
use crate::namespace::Namespace;
use crate::run_id::RunId;
use crate::store::ActiveRun;
use crate::{Error, Result, now_ms};

/// Further requests to the namespace's runs wait for a place.
const REQUESTS_MAX: usize = 16_384;
/// For the actors to record what they were told before the stop. One that takes longer is in a large evaluation.
const DRAINING: Duration = Duration::from_millis(500);

impl Recipient for Arc<Runs> {
    fn notify(&self, run: &RunId, notice: Notice) {
        // An actor that has failed is restarted from the store, and the board then tells it again.
        self.deliver(run, Message::Notice(notice));
    }
}

impl Runs {
    /// Returns once each run that had an actor has one again, and its tasks are on the board. Dormant runs stay so.
    pub async fn start(shared: Arc<Shared>, namespace: Namespace, tenure: Tenure) -> Result<Arc<Self>> {
        let runs = Arc::new(Self {
            namespace,
            store: shared.store.revocable(),
            shared,
            registry: Arc::new(Registry::new(BusyLimits::default())),
            supervisor: OnceLock::new(),
            waking: OnceLock::new(),
            key_locks: Default::default(),
            counts: Default::default(),
            quota: Default::default(),
            open_batches: Default::default(),
            rewriting: Default::default(),
            runtime: tokio::runtime::Handle::current(),
            request_places: Arc::new(Semaphore::new(REQUESTS_MAX)),
        });
        runs.shared.dispatcher.attach(&runs.namespace, tenure, Arc::new(Arc::clone(&runs)));
        if let Err(error) = runs.restore().await {
            runs.stop().await;
            return Err(error);
        }
        runs.shared.dispatcher.with(|board, now| board.open_namespace(&runs.namespace, now));
        let _ = runs.waking.set(tokio::spawn(wake_in_time(Arc::clone(&runs))).abort_handle());
        Ok(runs)
    }

    async fn restore(self: &Arc<Self>) -> Result<()> {
        let Shared { store, dispatcher, .. } = &*self.shared;
        let (supervisor, _) =
            Actor::spawn(None, Supervisor(Arc::clone(self)), ()).await.map_err(|_| Error::Stopping)?;
        self.supervisor.get_or_init(|| supervisor.get_cell());
        self.load_quota().await?;
        for start in store.read().rate_starts(&self.namespace).await? {
            dispatcher.with(|board, now| board.note_start(start, now_ms(), now));
        }
        let mut active = store.read().active_runs(&self.namespace).await?;
        if !active.is_empty() {
            tracing::info!(runs = active.len(), namespace = %self.namespace, "taking up the active runs");
        }
        // They come first, since a run that is restored may ask whether its child is active.
        for run in &active {
            if let Some(dormancy) = &run.dormancy {
                self.registry.add_dormant(run.id.clone(), &run.batch, dormancy);
            }
        }
        let dormant = active.iter().filter(|run| run.dormancy.is_some());
        let loading: Vec<_> = dormant.rev().take(RESTORED_AT_ONCE).map(|run| load_workflow(self, &run.id)).collect();
        // One that fails is tried again when its run wakes.
        futures_util::future::join_all(loading).await;
        active.retain(|run| run.dormancy.is_none());
        let (admitted, waiting): (Vec<_>, Vec<_>) = active.into_iter().partition(|run| run.is_admitted);
        let mut batches = BTreeSet::new();
        for some in admitted.chunks(RESTORED_AT_ONCE) {
            let restoring = some.iter().map(|run| self.spawn(&run.id, &run.batch, Begin::FromStore));
            // One that fails is the supervisor's to deal with.
            futures_util::future::join_all(restoring.collect::<Result<Vec<_>>>()?).await;
        }
        for ActiveRun { id, batch, .. } in waiting {
            self.registry.add_waiting(&batch, [id]);
            batches.insert(batch);
        }
        batches.iter().try_for_each(|batch| self.admit(batch))
    }

    /// Returns once nothing of the namespace's runs is left in memory. They stay active in the store.
    pub async fn stop(&self) {
        // Every task that was granted then has its start in a mailbox, so the next owner repeats none.
        self.shared.dispatcher.with(|board, now| board.close_namespace(&self.namespace, now));
        self.waking.get().inspect(|waking| waking.abort());
        let mut actors: Vec<_> = self.registry.stop().iter().map(ActorRef::get_cell).collect();
        for actor in &actors {
            // It fails only for one that has ended.
            let _ = actor.drain();
        }
        let drained = futures_util::future::join_all(actors.iter().map(|actor| actor.wait(None)));
        let _ = tokio::time::timeout(DRAINING, drained).await;
        actors.extend(self.supervisor.get().cloned());
        for actor in &actors {
            actor.kill();
        }
        for actor in actors {
            // It fails only after a timeout, and has none.
            let _ = actor.wait(None).await;
        }
        self.store.revoke();
        // Their last commits may still confirm grants. If the store has failed, they never will.
        let _ = self.shared.store.flush().await;
        self.shared.dispatcher.detach(&self.namespace);
    }
}

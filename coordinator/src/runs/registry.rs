//! The runs that have not ended: those with an actor, and those that wait in the store for their turn to get one.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use ractor::{ActorId, ActorRef};
use tokio::sync::watch;

use super::Message;
use crate::dispatch::Group;
use crate::namespace::Namespace;
use crate::run_id::RunId;
use crate::store::Named;
use crate::{Error, Result, lock};

/// Runs that were submitted one by one have the empty batch. So many of them may be busy at a time.
const SINGLES_BUSY_MAX: usize = 10_000;
/// All batches share so many busy runs, or twice the workers' slots if that is more.
const BATCHES_BUSY_MIN: usize = 512;
const BATCH_BUSY_MIN: usize = 16;

#[derive(Default)]
struct Active {
    actor: Option<ActorRef<Message>>,
    /// Marked at each commit, and closed when the run's end is on disk. It is made for the first follower.
    committed: Option<watch::Sender<()>>,
    batch: Group,
    /// A run that only sleeps or waits for a person is not, and holds no other run back.
    is_busy: bool,
    restarts: u32,
    /// Those that only its actor knows of.
    blobs: Named,
}

#[derive(Default)]
struct Batch {
    waiting: VecDeque<RunId>,
    busy: usize,
}

#[derive(Default)]
struct Lists {
    active: HashMap<RunId, Active>,
    batches: HashMap<Group, Batch>,
    /// Those that wait for a person's decision.
    asking: BTreeSet<RunId>,
}

impl Lists {
    fn set_busy(&mut self, run: &RunId, is_busy: bool) {
        let Some(active) = self.active.get_mut(run).filter(|active| active.is_busy != is_busy) else { return };
        active.is_busy = is_busy;
        let batch = self.batches.entry(active.batch.clone()).or_default();
        batch.busy = if is_busy { batch.busy + 1 } else { batch.busy - 1 };
        if batch.busy == 0 && batch.waiting.is_empty() {
            self.batches.remove(&active.batch);
        }
    }
}

#[derive(Default)]
pub struct Registry {
    lists: Mutex<Lists>,
    pub worker_slots: AtomicUsize,
    is_stopped: AtomicBool,
}

impl Registry {
    /// Returns whether the run has an actor.
    pub fn send(&self, run: &RunId, message: Message) -> bool {
        // An actor that has failed is restarted from the store, and the board then tells it again.
        lock(&self.lists)
            .active
            .get(run)
            .and_then(|active| active.actor.as_ref())
            .map(|actor| drop(actor.send_message(message)))
            .is_some()
    }

    /// `None` if the run has ended or never was.
    pub fn follow(&self, run: &RunId) -> Option<watch::Receiver<()>> {
        lock(&self.lists).active.get_mut(run).map(|active| active.committed.get_or_insert_default().subscribe())
    }

    pub fn is_active(&self, run: &RunId) -> bool {
        lock(&self.lists).active.contains_key(run)
    }

    pub fn len(&self) -> usize {
        lock(&self.lists).active.len()
    }

    /// Oldest first.
    pub fn asking(&self) -> Vec<RunId> {
        lock(&self.lists).asking.iter().cloned().collect()
    }

    pub fn set_asking(&self, run: &RunId, asks: bool) {
        let asking = &mut lock(&self.lists).asking;
        let _ = if asks { asking.insert(run.clone()) } else { asking.remove(run) };
    }

    pub fn stop(&self) {
        self.is_stopped.store(true, Ordering::SeqCst);
        *lock(&self.lists) = Lists::default();
    }

    /// Once this fails, a run that is not listed may still be active in the store.
    pub fn check_running(&self) -> Result<()> {
        if self.is_stopped.load(Ordering::SeqCst) { Err(Error::Stopping) } else { Ok(()) }
    }

    pub fn add_waiting(&self, batch: &Group, runs: impl IntoIterator<Item = RunId>) {
        let lists = &mut *lock(&self.lists);
        for run in runs {
            lists.active.insert(run.clone(), Active { batch: batch.clone(), ..Active::default() });
            lists.batches.entry(batch.clone()).or_default().waiting.push_back(run);
        }
    }

    /// Takes a waiting run out of its line, for the caller to give it an actor. Returns whether it was waiting.
    pub fn admit_early(&self, run: &RunId) -> bool {
        let lists = &mut *lock(&self.lists);
        let is_waiting = lists.active.get(run).is_some_and(|active| active.actor.is_none() && !active.is_busy);
        if is_waiting {
            lists.set_busy(run, true);
        }
        is_waiting
    }

    pub fn has_room_for_a_single(&self) -> bool {
        lock(&self.lists)
            .batches
            .get("")
            .is_none_or(|singles| singles.busy < SINGLES_BUSY_MAX && singles.waiting.is_empty())
    }

    /// The next run of this batch to get an actor, if there is room.
    pub fn admit_next(&self, batch: &Group) -> Option<RunId> {
        let lists = &mut *lock(&self.lists);
        let shared = BATCHES_BUSY_MIN.max(2 * self.worker_slots.load(Ordering::Relaxed)) / lists.batches.len().max(1);
        let room = if batch.is_empty() { SINGLES_BUSY_MAX } else { shared.max(BATCH_BUSY_MIN) };
        loop {
            let run = lists.batches.get_mut(batch).filter(|batch| batch.busy < room)?.waiting.pop_front()?;
            // One that was admitted early is still in the line.
            if lists.active.get(&run).is_some_and(|active| active.actor.is_none() && !active.is_busy) {
                lists.set_busy(&run, true);
                return Some(run);
            }
        }
    }

    pub fn set_busy(&self, run: &RunId, is_busy: bool) {
        lock(&self.lists).set_busy(run, is_busy);
    }

    /// `spawn` runs under the lock, so that the actor cannot end before it is listed.
    pub fn set_actor(
        &self,
        run: &RunId,
        batch: &Group,
        spawn: impl FnOnce() -> Result<ActorRef<Message>>,
    ) -> Result<()> {
        let lists = &mut *lock(&self.lists);
        lists.active.entry(run.clone()).or_insert_with(|| Active { batch: batch.clone(), ..Active::default() }).actor =
            Some(spawn()?);
        lists.set_busy(run, true);
        Ok(())
    }

    pub fn hold_blob(&self, run: &RunId, namespace: &Namespace, digest: &str) {
        lock(&self.lists).active.get_mut(run).map(|active| active.blobs.insert((namespace.clone(), digest.to_owned())));
    }

    pub fn held_blobs(&self) -> Named {
        lock(&self.lists).active.values().flat_map(|active| &active.blobs).cloned().collect()
    }

    pub fn mark_committed(&self, run: &RunId) {
        lock(&self.lists)
            .active
            .get(run)
            .and_then(|active| active.committed.as_ref())
            .inspect(|committed| committed.send_replace(()));
    }

    pub fn forget(&self, run: &RunId) {
        let lists = &mut *lock(&self.lists);
        lists.set_busy(run, false);
        lists.active.remove(run);
        lists.asking.remove(run);
    }

    /// Counts a restart of the run that this actor held, and gives its batch too.
    pub fn note_failure(&self, actor: ActorId) -> Option<(RunId, Group, u32)> {
        let mut lists = lock(&self.lists);
        let (run, failed) = lists
            .active
            .iter_mut()
            .find(|(_, active)| active.actor.as_ref().is_some_and(|own| own.get_id() == actor))?;
        failed.restarts += 1;
        Some((run.clone(), failed.batch.clone(), failed.restarts))
    }
}

//! The runs that have not ended: those with an actor, the dormant ones, and those that wait in the store for their turn.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use droveway_workflow::machine::Millis;
use tokio::sync::watch;

use super::approvals::{ApprovalsOfRun, AwaitingApproval};
use super::lines;
use crate::dispatch::Group;
use crate::run_id::RunId;
use crate::store::Dormancy;
use crate::{Error, Result, lock};

/// Of one namespace, waiting or not. It bounds the lines here, and so the tasks on the board.
const ACTIVE_RUNS_MAX: usize = 5_000_000;

/// How many runs of a namespace may be busy at a time. One that only sleeps or waits for a person is not.
#[derive(Clone, Copy)]
pub struct BusyLimits {
    /// Of those that were submitted one by one. They have the empty batch.
    pub singles: usize,
    /// All batches share so many, or twice the workers' slots if that is more.
    pub all_batches_min: usize,
    pub each_batch_min: usize,
}

impl Default for BusyLimits {
    fn default() -> Self {
        Self { singles: 10_000, all_batches_min: 512, each_batch_min: 16 }
    }
}

enum Presence<Mailbox> {
    /// It waits in the store for its turn, or is about to get an actor.
    InLine,
    Actor {
        mailbox: Mailbox,
        /// How many messages it has been sent from here.
        sent: u32,
    },
    /// It only waits, and gets an actor again for a message or for its timer.
    Dormant { wake_at: Option<Millis> },
}

struct Active<Mailbox> {
    presence: Presence<Mailbox>,
    /// Marked at each commit, and closed when the run's end is on disk. It is made for the first follower.
    committed: Option<watch::Sender<()>>,
    batch: Group,
    is_busy: bool,
    restarts: u32,
}

impl<Mailbox> Active<Mailbox> {
    fn new(batch: &Group) -> Self {
        Self { presence: Presence::InLine, committed: None, batch: batch.clone(), is_busy: false, restarts: 0 }
    }

    fn is_waiting(&self) -> bool {
        matches!(self.presence, Presence::InLine) && !self.is_busy
    }

    fn mailbox(&self) -> Option<&Mailbox> {
        match &self.presence {
            Presence::Actor { mailbox, .. } => Some(mailbox),
            Presence::InLine | Presence::Dormant { .. } => None,
        }
    }
}

#[derive(Default)]
struct Batch {
    waiting: VecDeque<RunId>,
    busy: usize,
}

struct Lists<Mailbox> {
    active: HashMap<RunId, Active<Mailbox>>,
    batches: HashMap<Group, Batch>,
    awaiting_approval: AwaitingApproval,
    /// The digests of the blobs that only a run's actor knows of.
    blobs: HashMap<RunId, HashSet<String>>,
    dormant: usize,
    timers_of_dormant: BTreeSet<(Millis, RunId)>,
    is_stopped: bool,
}

impl<Mailbox> Lists<Mailbox> {
    fn new(is_stopped: bool) -> Self {
        Self {
            active: HashMap::new(),
            batches: HashMap::new(),
            awaiting_approval: AwaitingApproval::default(),
            blobs: HashMap::new(),
            dormant: 0,
            timers_of_dormant: BTreeSet::new(),
            is_stopped,
        }
    }

    fn set_presence(&mut self, run: &RunId, presence: Presence<Mailbox>) {
        let Some(active) = self.active.get_mut(run) else { return };
        if let Presence::Dormant { wake_at } = active.presence {
            self.dormant -= 1;
            if let Some(at) = wake_at {
                self.timers_of_dormant.remove(&(at, run.clone()));
            }
        }
        if let Presence::Dormant { wake_at } = presence {
            self.dormant += 1;
            self.timers_of_dormant.extend(wake_at.map(|at| (at, run.clone())));
        }
        active.presence = presence;
    }

    /// A run counts as busy until its actor's first turn shows otherwise.
    fn give_actor(&mut self, run: &RunId, mailbox: Mailbox) {
        self.set_presence(run, Presence::Actor { mailbox, sent: 0 });
        self.set_busy(run, true);
    }

    fn set_busy(&mut self, run: &RunId, is_busy: bool) {
        let Some(active) = self.active.get_mut(run).filter(|active| active.is_busy != is_busy) else { return };
        active.is_busy = is_busy;
        let batch = self.batches.entry(active.batch.clone()).or_default();
        assert!(is_busy || batch.busy > 0, "the busy run {run} was not counted");
        batch.busy = if is_busy { batch.busy + 1 } else { batch.busy - 1 };
        if batch.busy == 0 && batch.waiting.is_empty() {
            self.batches.remove(&active.batch);
        }
    }

    /// Returns whether the run was waiting.
    fn admit(&mut self, run: &RunId) -> bool {
        let is_waiting = self.active.get(run).is_some_and(Active::is_waiting);
        if is_waiting {
            self.set_busy(run, true);
        }
        is_waiting
    }
}

pub struct Failed {
    pub run: RunId,
    pub batch: Group,
    /// The coming one included.
    pub restarts: u32,
}

/// Room for runs that are on their way into the registry.
pub struct Places {
    count: usize,
    promised: Arc<AtomicUsize>,
}

impl Drop for Places {
    fn drop(&mut self) {
        self.promised.fetch_sub(self.count, Ordering::SeqCst);
    }
}

pub struct Registry<Mailbox> {
    lists: Mutex<Lists<Mailbox>>,
    promised: Arc<AtomicUsize>,
    limits: BusyLimits,
}

impl<Mailbox> Registry<Mailbox> {
    pub fn new(limits: BusyLimits) -> Self {
        Self { lists: Mutex::new(Lists::new(false)), promised: Arc::default(), limits }
    }

    /// `spawn` gives a dormant run its actor first. Nothing is sent to a run that waits for its turn, or has ended.
    pub fn send(&self, run: &RunId, spawn: impl FnOnce() -> Result<Mailbox>, send: impl FnOnce(&Mailbox)) {
        let lists = &mut *lock(&self.lists);
        if let Some(Active { presence: Presence::Dormant { .. }, .. }) = lists.active.get(run)
            && let Ok(mailbox) = spawn()
        {
            lists.give_actor(run, mailbox);
        }
        if let Some(Active { presence: Presence::Actor { mailbox, sent }, .. }) = lists.active.get_mut(run) {
            *sent = sent.wrapping_add(1);
            send(mailbox);
        }
    }

    /// It refuses unless the actor has `received` all that was sent to it. Otherwise, the actor must end.
    pub fn make_dormant(&self, run: &RunId, received: u32, wake_at: Option<Millis>) -> bool {
        let lists = &mut *lock(&self.lists);
        let Some(active) = lists.active.get_mut(run) else { return false };
        let has_no_mail = matches!(&active.presence, Presence::Actor { sent, .. } if *sent == received);
        if has_no_mail {
            active.restarts = 0;
            lists.set_presence(run, Presence::Dormant { wake_at });
            lists.blobs.remove(run);
        }
        has_no_mail
    }

    /// For a run that was dormant before a restart.
    pub fn add_dormant(&self, run: RunId, batch: &Group, dormancy: &Dormancy) {
        let lists = &mut *lock(&self.lists);
        if lists.is_stopped {
            return;
        }
        let earlier = lists.active.insert(run.clone(), Active::new(batch));
        assert!(earlier.is_none(), "the run {run} is added twice");
        lists.set_presence(&run, Presence::Dormant { wake_at: dormancy.wake_at_ms });
        lists.awaiting_approval.set(&run, dormancy.approvals as usize, &dormancy.owner);
    }

    /// Gives an actor to the dormant run whose timer is first. Returns false if none is due by that time.
    pub fn wake_next(&self, by: Millis, spawn: impl FnOnce(&RunId) -> Result<Mailbox>) -> Result<bool> {
        let lists = &mut *lock(&self.lists);
        let Some((_, run)) = lists.timers_of_dormant.first().filter(|(at, _)| *at <= by).cloned() else {
            return Ok(false);
        };
        lists.give_actor(&run, spawn(&run)?);
        Ok(true)
    }

    pub fn dormant(&self) -> usize {
        lock(&self.lists).dormant
    }

    /// Whether it is active, and no longer waits for its turn.
    pub fn is_admitted(&self, run: &RunId) -> bool {
        lock(&self.lists).active.get(run).is_some_and(|active| !matches!(active.presence, Presence::InLine))
    }

    /// `None` if the run has ended or never was.
    pub fn follow(&self, run: &RunId) -> Option<watch::Receiver<()>> {
        lock(&self.lists).active.get_mut(run).map(|active| active.committed.get_or_insert_default().subscribe())
    }

    pub fn is_active(&self, run: &RunId) -> bool {
        lock(&self.lists).active.contains_key(run)
    }

    pub fn count(&self) -> usize {
        lock(&self.lists).active.len()
    }

    pub fn runs_awaiting_approval(&self) -> usize {
        lock(&self.lists).awaiting_approval.runs()
    }

    pub fn approvals(&self, viewer: &str, wanted: Range<usize>) -> (usize, Vec<ApprovalsOfRun>) {
        lock(&self.lists).awaiting_approval.page(viewer, wanted)
    }

    pub fn set_awaiting_approval(&self, run: &RunId, count: usize, owner: &str) {
        lock(&self.lists).awaiting_approval.set(run, count, owner);
    }

    /// Forgets all runs, takes no more, and returns the mailboxes.
    pub fn stop(&self) -> Vec<Mailbox>
    where
        Mailbox: Clone,
    {
        let lists = std::mem::replace(&mut *lock(&self.lists), Lists::new(true));
        lists.active.values().filter_map(Active::mailbox).cloned().collect()
    }

    /// Once this fails, a run that is not listed may still be active in the store.
    pub fn check_running(&self) -> Result<()> {
        if lock(&self.lists).is_stopped { Err(Error::Stopping) } else { Ok(()) }
    }

    pub fn places_for(&self, new_runs: usize, quota: Option<u64>) -> Result<Places> {
        let lists = lock(&self.lists);
        let active = lists.active.len() + self.promised.load(Ordering::SeqCst);
        let passing = |limit: &str| {
            format!(
                "the namespace has {active} runs that have not ended, and {new_runs} more would pass {limit}; submit them when some have ended"
            )
        };
        match quota {
            _ if new_runs == 0 => {}
            Some(most) if (active + new_runs) as u64 > most => {
                return Err(Error::OverQuota(passing(&format!("its quota `active-runs` of {most}"))));
            }
            _ if active + new_runs > ACTIVE_RUNS_MAX => {
                return Err(Error::Invalid(passing(&format!("the limit of {ACTIVE_RUNS_MAX}"))));
            }
            _ => {}
        }
        self.promised.fetch_add(new_runs, Ordering::SeqCst);
        Ok(Places { count: new_runs, promised: Arc::clone(&self.promised) })
    }

    pub fn add_waiting(&self, batch: &Group, runs: impl IntoIterator<Item = RunId>) {
        let lists = &mut *lock(&self.lists);
        if lists.is_stopped {
            return;
        }
        for run in runs {
            let earlier = lists.active.insert(run.clone(), Active::new(batch));
            assert!(earlier.is_none(), "the run {run} is added twice");
            lists.batches.entry(batch.clone()).or_default().waiting.push_back(run);
        }
    }

    /// Takes a waiting run out of its line, for the caller to give it an actor. Returns whether it was waiting.
    pub fn admit_early(&self, run: &RunId) -> bool {
        lock(&self.lists).admit(run)
    }

    pub fn has_room_for_a_single(&self) -> bool {
        let has_room = |singles: &Batch| singles.busy < self.limits.singles && singles.waiting.is_empty();
        lock(&self.lists).batches.get("").is_none_or(has_room)
    }

    /// The next run of this batch to get an actor, if there is room.
    pub fn admit_next(&self, batch: &Group, worker_slots: usize) -> Option<RunId> {
        let lists = &mut *lock(&self.lists);
        let share = self.limits.all_batches_min.max(2 * worker_slots) / lists.batches.len().max(1);
        let busy_max = if batch.is_empty() { self.limits.singles } else { share.max(self.limits.each_batch_min) };
        let busy_max = lines::limit_of(batch).unwrap_or(busy_max);
        loop {
            let line = lists.batches.get_mut(batch).filter(|line| line.busy < busy_max)?;
            let Some(run) = line.waiting.pop_front() else {
                if line.busy == 0 {
                    lists.batches.remove(batch);
                }
                return None;
            };
            // One that was admitted early is still in the line.
            if lists.admit(&run) {
                return Some(run);
            }
        }
    }

    pub fn set_busy(&self, run: &RunId, is_busy: bool) {
        lock(&self.lists).set_busy(run, is_busy);
    }

    /// `spawn` runs under the lock, so that the actor cannot end before it is listed.
    pub fn set_mailbox(&self, run: &RunId, batch: &Group, spawn: impl FnOnce() -> Result<Mailbox>) -> Result<()> {
        let lists = &mut *lock(&self.lists);
        if lists.is_stopped {
            return Err(Error::Stopping);
        }
        let mailbox = spawn()?;
        lists.active.entry(run.clone()).or_insert_with(|| Active::new(batch));
        lists.give_actor(run, mailbox);
        Ok(())
    }

    pub fn hold_blob(&self, run: &RunId, digest: &str) {
        let lists = &mut *lock(&self.lists);
        if lists.active.contains_key(run) {
            lists.blobs.entry(run.clone()).or_default().insert(digest.to_owned());
        }
    }

    pub fn held_blobs(&self) -> Vec<String> {
        lock(&self.lists).blobs.values().flatten().cloned().collect()
    }

    pub fn mark_committed(&self, run: &RunId) {
        if let Some(Active { committed: Some(committed), .. }) = lock(&self.lists).active.get(run) {
            committed.send_replace(());
        }
    }

    pub fn forget(&self, run: &RunId) {
        let lists = &mut *lock(&self.lists);
        lists.set_busy(run, false);
        lists.active.remove(run);
        lists.blobs.remove(run);
        lists.awaiting_approval.set(run, 0, "");
    }

    /// Counts a restart of the run whose mailbox this is.
    pub fn note_failure(&self, is_its_mailbox: impl Fn(&Mailbox) -> bool) -> Option<Failed> {
        let mut lists = lock(&self.lists);
        let (run, active) =
            lists.active.iter_mut().find(|(_, active)| active.mailbox().is_some_and(&is_its_mailbox))?;
        active.restarts += 1;
        Some(Failed { run: run.clone(), batch: active.batch.clone(), restarts: active.restarts })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_becomes_dormant_only_with_no_mail_and_is_woken_once() {
        let registry = Registry::<&str>::new(BusyLimits::default());
        let run: RunId = "00000000001-aaaaaa".parse().unwrap();
        registry.set_mailbox(&run, &Group::default(), || Ok("first")).unwrap();
        registry.send(&run, || unreachable!(), |_| {});
        assert!(!registry.make_dormant(&run, 0, Some(50)));
        assert!(registry.make_dormant(&run, 1, Some(50)));
        assert!(!registry.admit_early(&run) && !registry.wake_next(49, |_| unreachable!()).unwrap());

        let mut reached = "";
        registry.send(&run, || Ok("second"), |mailbox| reached = mailbox);
        assert_eq!((reached, registry.dormant()), ("second", 0));
        assert!(!registry.wake_next(50, |_| unreachable!()).unwrap());
    }

    #[test]
    fn runs_past_the_bound_are_refused_until_one_ends() {
        let registry = Registry::<()>::new(BusyLimits::default());
        let run: RunId = "00000000001-aaaaaa".parse().unwrap();
        registry.add_waiting(&Group::default(), [run.clone()]);
        let promised = registry.places_for(ACTIVE_RUNS_MAX - 1, None).unwrap();
        let refusal = registry.places_for(1, None).err().unwrap().to_string();
        assert!(refusal.contains("the limit of 5000000"), "{refusal}");
        registry.forget(&run);
        drop(promised);
        registry.places_for(ACTIVE_RUNS_MAX, None).unwrap();
    }
}

//! What a coordinator's process holds in memory, and loses in a crash.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use droveway_proto::v1::{Lease, Members};
use tokio::sync::oneshot;

use super::tenant::Tenant;
use super::world::{PendingReply, Shared, Simulated, at_once};
use crate::cluster::Observations;
use crate::dispatch::{Board, Leasing, Now, WorkerId};
use crate::lock;
use crate::namespace::Namespace;
use crate::run_id::{Generator, RunId, new_store_tag};
use crate::runs::NewRun;
use crate::store::memory::{Memory, Transaction};
use crate::store::{Commit, Storage, View, Writer};

#[derive(Clone, Copy, PartialEq)]
pub enum Life {
    /// One that is alone serves once all its namespaces are restored.
    Starting,
    Serving,
    /// It was told to stop, and gives its namespaces to its peers until then.
    HandingOver {
        until: u64,
    },
    /// Its streams are closed, and it stops the namespaces that are left.
    Stopping {
        until: u64,
    },
}

pub struct Unconfirmed {
    pub transaction: Transaction,
    pub first_sent_at: u64,
    /// Of the current try. `None` once that has failed, until the store says what has come of it.
    pub answer: Option<oneshot::Receiver<bool>>,
}

pub struct Committer {
    /// The writer's commits come out here.
    pub outbox: Arc<Memory>,
    pub unconfirmed: Option<Unconfirmed>,
    /// They wait for the commit that is unconfirmed.
    pub callbacks: VecDeque<Box<dyn FnOnce() + Send>>,
    pub last_number: u64,
    pub last_with_data: u64,
}

impl Committer {
    pub fn new(store: &Memory) -> Self {
        let outbox = Arc::new(store.holding_back());
        Self { outbox, unconfirmed: None, callbacks: VecDeque::new(), last_number: 0, last_with_data: 0 }
    }

    pub fn is_busy(&self) -> bool {
        self.unconfirmed.is_some() || !self.callbacks.is_empty()
    }
}

#[derive(Default)]
pub struct Watch {
    pub observations: Observations,
    pub next_poll_at: u64,
    /// A view that the store has given, and when it arrives. A freeze makes it older still.
    pub arriving: Option<(u64, View)>,
}

pub struct Process {
    pub seat: usize,
    pub epoch: u64,
    pub life: Life,
    pub store: Arc<Memory>,
    pub shared: Arc<Mutex<Shared>>,
    pub writer: Writer,
    pub next_tick: u64,
    pub disk_stalled_until: u64,
    pub tenants: BTreeMap<Namespace, Tenant>,
    pub unanswered: Vec<(Vec<RunId>, PendingReply)>,
    /// Submissions that were under way when their namespace was stopped, each with the time of its commit.
    pub stragglers: Vec<(u64, Simulated, NewRun)>,
    /// All that it has not seen break.
    pub accepted_streams: Vec<usize>,
    /// Each worker's current stream.
    pub streams: BTreeMap<WorkerId, usize>,
    /// Those of the heartbeat that is being answered.
    pub renewing: Vec<Lease>,
    /// One that is alone uses none of these three.
    pub members: Option<Members>,
    pub committer: Committer,
    pub watch: Watch,
}

impl Drop for Process {
    fn drop(&mut self) {
        // They hold the world in turn.
        let unwritten = std::mem::take(&mut lock(&self.shared).unwritten);
        drop(unwritten);
    }
}

impl Process {
    pub fn new(seat: usize, store: Arc<Memory>, is_alone: bool, lease: Duration, now: u64) -> Self {
        let epoch = store.identity().epoch;
        let tag = if is_alone { store.identity().tag.clone() } else { new_store_tag(&epoch.to_be_bytes()) };
        let shared = Shared {
            now,
            started_at: now,
            board: Board::new(Leasing { epoch, is_alone, lease, longest_lease: Some(lease) }),
            ids: Generator::new(&tag, at_once(store.newest_run())),
            unwritten: VecDeque::new(),
            // A member has no authority before its first beat.
            confirmed_at: (!is_alone).then_some(0),
        };
        let committer = Committer::new(&store);
        let written_to = Arc::clone(if is_alone { &store } else { &committer.outbox });
        Self {
            seat,
            epoch,
            life: Life::Starting,
            store,
            shared: Arc::new(Mutex::new(shared)),
            writer: Writer::new(written_to, true),
            next_tick: 0,
            disk_stalled_until: 0,
            tenants: BTreeMap::new(),
            unanswered: Vec::new(),
            stragglers: Vec::new(),
            accepted_streams: Vec::new(),
            streams: BTreeMap::new(),
            renewing: Vec::new(),
            members: None,
            committer,
            watch: Watch::default(),
        }
    }

    pub fn with_board(&self, change: impl FnOnce(&mut Board, Now)) {
        lock(&self.shared).with_board(change);
    }

    pub fn has_authority(&self) -> bool {
        lock(&self.shared).has_authority()
    }

    pub fn is_serving(&self) -> bool {
        matches!(self.life, Life::Serving | Life::HandingOver { .. })
    }

    pub fn has_unwritten(&self) -> bool {
        !lock(&self.shared).unwritten.is_empty() || self.committer.is_busy()
    }

    pub fn is_at_rest(&self) -> bool {
        self.life == Life::Serving
            && self.tenants.values().all(Tenant::is_at_rest)
            && self.unanswered.is_empty()
            && self.stragglers.is_empty()
            && !self.has_unwritten()
            && lock(&self.shared).board.is_empty()
    }
}

/// Through the process's own handle on the store. The answer comes once this and all earlier commits are durable.
pub fn commit_and_tell(shared: &Mutex<Shared>, mut commit: Commit) -> oneshot::Receiver<()> {
    let (done, durable) = oneshot::channel();
    commit.then(move || done.send(()).unwrap_or_default());
    lock(shared).unwritten.push_back(commit);
    durable
}

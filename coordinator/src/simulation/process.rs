//! What a coordinator's process holds in memory, and loses in a crash.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use droveway_proto::v1::{RunSummary, Status, Value};
use droveway_workflow::Schedule;
use droveway_workflow::machine::Attempt;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use tokio::sync::oneshot;

use crate::access::TaskSecrets;
use crate::content::workflows::Compiled;
use crate::dispatch::{Board, Command, Group, Now, WorkerId};
use crate::namespace::Namespace;
use crate::run_id::{Generator, RunId};
use crate::runs::{BusyLimits, Cancel, Driver, Message, NewRun, Registry, Reply, Request, World};
use crate::schedules::{Launcher, Timetable};
use crate::store::{CachedResult, Commit, Header, Writer};
use crate::{Result, lock};

pub const LEASE: Duration = Duration::from_secs(2);
/// So small that runs often wait for their turn.
const BUSY_LIMITS: BusyLimits = BusyLimits { singles: 3, all_batches_min: 2, each_batch_min: 1 };

pub type Mailbox = Arc<Mutex<VecDeque<Message>>>;
pub type PendingReply = oneshot::Receiver<Result<()>>;

/// The store in memory never makes its caller wait.
pub fn at_once<T>(read: impl Future<Output = Result<T>>) -> T {
    read.now_or_never().expect("the store in memory has waited").unwrap()
}

pub struct Shared {
    pub now: u64,
    /// Also when it started.
    pub epoch: u64,
    pub board: Board,
    pub unwritten: VecDeque<Commit>,
    /// The batches that may have room for a run that waits.
    pub to_admit: Vec<Group>,
}

/// What drivers and timetables reach of the process. Its namespaces share one registry.
#[derive(Clone)]
pub struct Simulated {
    pub shared: Arc<Mutex<Shared>>,
    pub registry: Arc<Registry<Mailbox>>,
    ids: Arc<Generator>,
}

impl Simulated {
    pub fn new(epoch: u64, board: Board, newest_run: Option<RunId>) -> Self {
        let shared = Shared { now: epoch, epoch, board, unwritten: VecDeque::new(), to_admit: Vec::new() };
        let ids = Arc::new(Generator::new("aaaaaa", newest_run));
        Self { shared: Arc::new(Mutex::new(shared)), registry: Arc::new(Registry::new(BUSY_LIMITS)), ids }
    }

    pub fn with_board(&self, change: impl FnOnce(&mut Board, Now)) {
        let shared = &mut *lock(&self.shared);
        change(&mut shared.board, shared.now - shared.epoch);
    }

    pub fn send(&self, run: &RunId, message: Message) {
        self.registry.with_mailbox(run, |mailbox| lock(mailbox).push_back(message));
    }

    pub fn make_run(&self, workflow: &Arc<Compiled>, batch: &str) -> NewRun {
        let id = self.ids.next(World::now_ms(self));
        let namespace = workflow.namespace.to_string();
        let summary = RunSummary {
            id: id.to_string(),
            status: Status::Running.into(),
            namespace: namespace.clone(),
            ..RunSummary::default()
        };
        let header = Header {
            workflow: workflow.digest.clone(),
            inputs: Some(Value::json("{}")),
            map_items: 100,
            value_bytes: 1 << 20,
            batch: batch.to_owned(),
            namespace,
            ..Header::default()
        };
        NewRun { id, workflow: Arc::clone(workflow), header, summary, content: String::new(), act: None }
    }

    /// Stores runs that then wait for their turn.
    pub fn store_waiting(&self, batch: &str, runs: Vec<NewRun>, mut commit: Commit) -> PendingReply {
        for run in &runs {
            run.add_to(&mut commit, false);
        }
        let (reply, pending) = Reply::channel(None);
        let world = self.clone();
        let batch = Group::from(batch);
        commit.then(move || {
            world.registry.add_waiting(&batch, runs.into_iter().map(|run| run.id));
            lock(&world.shared).to_admit.push(batch);
            reply.send(Ok(()));
        });
        World::commit(self, commit);
        pending
    }
}

impl World for Simulated {
    fn now_ms(&self) -> u64 {
        lock(&self.shared).now
    }

    fn commit(&self, commit: Commit) {
        lock(&self.shared).unwritten.push_back(commit);
    }

    fn secrets_digest(&self, _: &TaskSecrets) -> String {
        unreachable!("no workflow here has a cache")
    }

    fn log_is_stored(&self, _: &RunId, _: &Attempt) {}

    fn result_is_cached(&self, _: &str, _: &CachedResult) {
        unreachable!("no workflow here has a cache")
    }

    fn dispatch(&self, run: &RunId, commands: Vec<Command>) {
        for command in commands {
            self.with_board(|board, now| command.apply(board, run, now));
        }
    }

    fn committed(&self, run: &RunId, has_ended: bool) {
        if has_ended {
            self.registry.forget(run);
        }
    }
}

impl Launcher for Simulated {
    fn now_ms(&self) -> u64 {
        World::now_ms(self)
    }

    fn is_active(&self, run: &RunId) -> bool {
        self.registry.is_active(run)
    }

    async fn new_run(&self, workflow: &Arc<Compiled>, _: &Schedule) -> Result<NewRun> {
        Ok(self.make_run(workflow, ""))
    }

    async fn commit(&self, commit: Commit, run: Option<NewRun>) -> Result<()> {
        self.store_waiting("", run.into_iter().collect(), commit).await.unwrap()
    }

    fn cancel(&mut self, run: RunId) {
        let cancel = Request::Cancel(Cancel { force: false, act: None });
        self.send(&run, Message::Request(Box::new(cancel), Reply::channel(None).0));
    }
}

pub struct Actor {
    pub driver: Driver<Simulated>,
    pub mailbox: Mailbox,
}

/// A tick holds its timetable while it waits for a commit.
pub enum Scheduling {
    Idle(Timetable),
    Ticking(LocalBoxFuture<'static, Timetable>),
}

pub struct Process {
    pub world: Simulated,
    pub writer: Writer,
    pub next_tick: u64,
    pub disk_stalled_until: u64,
    pub actors: BTreeMap<RunId, Actor>,
    /// Runs whose actor has failed, for the supervisor to start again.
    pub failed: Vec<RunId>,
    /// The namespaces whose runs are being restored. The API is served once there are none.
    pub restoring: BTreeMap<Namespace, Vec<PendingReply>>,
    pub is_serving: bool,
    pub scheduling: Option<Scheduling>,
    pub unanswered: Vec<(Vec<RunId>, PendingReply)>,
    /// Each worker's current stream.
    pub streams: BTreeMap<WorkerId, usize>,
}

impl Drop for Process {
    fn drop(&mut self) {
        // They hold the world in turn.
        let unwritten = std::mem::take(&mut lock(&self.world.shared).unwritten);
        drop(unwritten);
    }
}

impl Process {
    pub fn has_unwritten(&self) -> bool {
        !lock(&self.world.shared).unwritten.is_empty()
    }

    pub fn is_at_rest(&self) -> bool {
        self.is_serving
            && self.actors.is_empty()
            && self.failed.is_empty()
            && self.unanswered.is_empty()
            && self.world.registry.count() == 0
            && matches!(&self.scheduling, Some(Scheduling::Idle(timetable)) if timetable.is_empty())
            && !self.has_unwritten()
            && lock(&self.world.shared).board.is_empty()
    }

    pub fn spawn(&mut self, mut driver: Driver<Simulated>) {
        let mailbox = Mailbox::default();
        self.world.registry.set_mailbox(&driver.id, &driver.batch, || Ok(Arc::clone(&mailbox))).unwrap();
        finish_turn(&self.world, &mut driver);
        let earlier = self.actors.insert(driver.id.clone(), Actor { driver, mailbox });
        assert!(earlier.is_none(), "a run has two actors");
    }
}

pub fn finish_turn(world: &Simulated, driver: &mut Driver<Simulated>) {
    while let Some(evaluation) = driver.next_evaluation() {
        driver.evaluated(evaluation.run(), None);
    }
    world.registry.set_busy(&driver.id, driver.is_busy());
    if !driver.is_busy() {
        lock(&world.shared).to_admit.push(driver.batch.clone());
    }
    driver.commit_turn();
}

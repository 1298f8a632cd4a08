//! What drivers and timetables reach of their process.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use droveway_proto::v1::{RunSummary, Status, Value};
use droveway_workflow::Schedule;
use droveway_workflow::machine::Attempt;
use futures_util::FutureExt;
use tokio::sync::oneshot;

use crate::access::TaskSecrets;
use crate::content::workflows::Compiled;
use crate::dispatch::{Board, Command, Group, Now};
use crate::run_id::{Generator, RunId};
use crate::runs::{BusyLimits, Cancel, ChildOrder, Message, NewRun, Registry, Reply, Request, World};
use crate::schedules::Launcher;
use crate::store::fence::AUTHORITY;
use crate::store::{CachedResult, Commit, Header};
use crate::{Result, lock};

/// So small that runs often wait for their turn.
const BUSY_LIMITS: BusyLimits = BusyLimits { singles: 3, all_batches_min: 2, each_batch_min: 1 };

pub type Mailbox = Arc<Mutex<VecDeque<Message>>>;
pub type PendingReply = oneshot::Receiver<Result<()>>;

/// The store in memory never makes its caller wait.
pub fn at_once<T>(read: impl Future<Output = Result<T>>) -> T {
    read.now_or_never().expect("the store in memory has waited").unwrap()
}

/// What the namespaces of a process share.
pub struct Shared {
    pub now: u64,
    pub started_at: u64,
    pub board: Board,
    pub ids: Generator,
    pub unwritten: VecDeque<Commit>,
    /// When the last durable commit was first sent. `None` for a coordinator that is alone.
    pub confirmed_at: Option<u64>,
}

impl Shared {
    pub fn has_authority(&self) -> bool {
        self.confirmed_at.is_none_or(|at| Duration::from_millis(self.now - at) < AUTHORITY)
    }

    pub fn with_board(&mut self, change: impl FnOnce(&mut Board, Now)) {
        let now = self.now - self.started_at;
        self.board.set_fenced(!self.has_authority(), now);
        change(&mut self.board, now);
    }
}

/// What belongs to one tenure of a namespace.
#[derive(Default)]
pub struct Own {
    /// The batches that may have room for a run that waits.
    pub to_admit: Vec<Group>,
    /// Its handle on the store drops every commit.
    pub is_revoked: bool,
    /// Each with its parent and its child.
    pub child_orders: Vec<(RunId, RunId, ChildOrder)>,
    /// Dormant runs that have a mailbox again, and are yet to be restored.
    pub woken: Vec<(RunId, Mailbox)>,
    pub callees: Vec<Arc<Compiled>>,
}

#[derive(Clone)]
pub struct Simulated {
    shared: Arc<Mutex<Shared>>,
    pub own: Arc<Mutex<Own>>,
    pub registry: Arc<Registry<Mailbox>>,
}

impl Simulated {
    pub fn new(shared: &Arc<Mutex<Shared>>) -> Self {
        Self { shared: Arc::clone(shared), own: Arc::default(), registry: Arc::new(Registry::new(BUSY_LIMITS)) }
    }

    pub fn with_board(&self, change: impl FnOnce(&mut Board, Now)) {
        lock(&self.shared).with_board(change);
    }

    pub fn send(&self, run: &RunId, message: Message) {
        self.registry.send(run, || Ok(self.wake(run)), |mailbox| lock(mailbox).push_back(message));
    }

    pub fn wake(&self, run: &RunId) -> Mailbox {
        let mailbox = Mailbox::default();
        lock(&self.own).woken.push((run.clone(), Arc::clone(&mailbox)));
        mailbox
    }

    pub fn make_run(&self, workflow: &Arc<Compiled>, batch: &str) -> NewRun {
        let now = World::now_ms(self);
        let id = lock(&self.shared).ids.next(now);
        let namespace = workflow.namespace.to_string();
        let summary = RunSummary {
            id: id.to_string(),
            status: Status::Running.into(),
            namespace: namespace.clone(),
            batch: batch.to_owned(),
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
            lock(&world.own).to_admit.push(batch);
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
        if !lock(&self.own).is_revoked {
            lock(&self.shared).unwritten.push_back(commit);
        }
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

    fn order_child(&self, parent: &RunId, child: RunId, order: ChildOrder) {
        let orders = &mut lock(&self.own).child_orders;
        // Here a cancellation is repeated until the child ends, so one for each wake of the parent would flood it.
        let is_repeated = orders.iter().any(|(_, other, earlier)| match (earlier, &order) {
            (ChildOrder::Cancel { force: was_forced }, ChildOrder::Cancel { force }) => {
                *other == child && was_forced == force
            }
            _ => false,
        });
        if !is_repeated {
            orders.push((parent.clone(), child, order));
        }
    }

    fn child_ended(&self, parent: &RunId, child: &RunId) {
        self.send(parent, Message::ChildEnded(child.clone(), None));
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

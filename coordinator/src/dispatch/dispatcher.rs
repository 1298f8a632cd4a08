//! Gives the [`Board`] its clock, and performs its actions.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use droveway_proto::v1::coordinator_message::Kind as ToWorker;
use droveway_proto::v1::{CoordinatorMessage, Hello, Lease, Members, Ticket, Welcome, worker_message};
use droveway_workflow::machine::Attempt;
use tokio::sync::mpsc;
use tokio::sync::mpsc::error::TrySendError;

use super::board::{Action, Board, Tenure};
use super::job::{Job, RunPermit};
use super::notice::Notice;
use super::roster::WorkerId;
use super::time::{Now, TICK};
use crate::access::Secrets;
use crate::namespace::Namespace;
use crate::run_id::RunId;
use crate::store::Store;
use crate::{Error, Result, lock};

/// A worker that is so many messages behind is disconnected. When it connects again, it says what it holds.
const WORKER_BACKLOG_MAX: usize = 1 << 17;
/// Further tickets are dropped, and the board publishes them again as it does any that are lost.
const OUTBOX_MAX: usize = 1 << 18;

/// Takes the notices for the runs of one namespace, as their registry does. It is called under the board's lock, and
/// must not block.
pub trait Recipient: Send + Sync {
    fn notify(&self, run: &RunId, notice: Notice);
}

/// What a run asks of the board, once the commit that led to it is durable.
pub enum Command {
    Acquire(RunPermit),
    Add(Box<Job>),
    /// The start under this lease is recorded.
    Confirm(Lease),
    Stop {
        attempt: Attempt,
        running: bool,
    },
    /// The result under this lease is recorded.
    Recorded(Lease),
    /// The board has heard all that follows from the result under this lease.
    Followed(Lease),
    EndRun,
}

impl Command {
    pub fn apply(self, board: &mut Board, run: &RunId, now: Now) {
        match self {
            Self::Acquire(request) => board.acquire(run, request, now),
            Self::Add(job) => board.add(*job, now),
            Self::Confirm(lease) => board.confirm(lease, now),
            Self::Stop { attempt, running } => board.stop(run.clone(), attempt, running, now),
            Self::Recorded(lease) => board.recorded(lease, now),
            Self::Followed(lease) => board.answer_the_claim_after(lease, now),
            Self::EndRun => board.release_run(run, now),
        }
    }
}

/// For the transport of tickets.
pub enum Outgoing {
    Declare { lane: String },
    Ticket { lane: String, ticket: Ticket },
}

pub type Outbox = mpsc::Receiver<Outgoing>;

/// One stream of a worker. A newer one of the same worker replaces it.
pub struct Connection {
    worker: WorkerId,
    number: u64,
}

struct WorkerStream {
    number: u64,
    sender: mpsc::Sender<CoordinatorMessage>,
}

struct State {
    board: Board,
    streams: HashMap<WorkerId, WorkerStream>,
    streams_opened: u64,
    recipients: HashMap<Namespace, Arc<dyn Recipient>>,
    /// `None` for a coordinator that is alone.
    members: Option<Members>,
    is_closed: bool,
}

impl State {
    fn is_current(&self, connection: &Connection) -> bool {
        self.streams.get(&connection.worker).is_some_and(|stream| stream.number == connection.number)
    }

    fn disconnect(&mut self, worker: &WorkerId, now: Now) {
        self.streams.remove(worker);
        self.board.disconnect(worker, now);
    }

    /// A worker with no stream learns all that it needs when it connects again.
    fn send(&mut self, worker: &WorkerId, message: ToWorker, now: Now) {
        let Some(stream) = self.streams.get(worker) else { return };
        if let Err(TrySendError::Full(_)) = stream.sender.try_send(CoordinatorMessage { kind: Some(message) }) {
            tracing::warn!(%worker, "a worker does not read its stream, and is disconnected");
            self.disconnect(worker, now);
        }
    }
}

pub struct Dispatcher {
    state: Mutex<State>,
    tickets: mpsc::Sender<Outgoing>,
    secrets: Arc<Secrets>,
    /// It is only asked whether this coordinator still has authority.
    store: Store,
    worker_slots: AtomicUsize,
    began: Instant,
}

impl Dispatcher {
    pub fn new(board: Board, secrets: Arc<Secrets>, store: Store) -> (Self, Outbox) {
        let (tickets, outbox) = mpsc::channel(OUTBOX_MAX);
        let state = State {
            board,
            streams: HashMap::new(),
            streams_opened: 0,
            recipients: HashMap::new(),
            members: None,
            is_closed: false,
        };
        let dispatcher = Self {
            state: Mutex::new(state),
            tickets,
            secrets,
            store,
            worker_slots: AtomicUsize::new(0),
            began: Instant::now(),
        };
        (dispatcher, outbox)
    }

    /// Changes the board, and performs the actions that come of it.
    pub fn with<T>(&self, change: impl FnOnce(&mut Board, Now) -> T) -> T {
        self.with_state(|state, now| change(&mut state.board, now))
    }

    pub fn read<T>(&self, read: impl FnOnce(&Board) -> T) -> T {
        read(&lock(&self.state).board)
    }

    pub fn execute(&self, run: &RunId, commands: Vec<Command>) {
        if commands.is_empty() {
            return;
        }
        self.with(|board, now| {
            for command in commands {
                command.apply(board, run, now);
            }
        });
    }

    /// Of all connected workers.
    pub fn worker_slots(&self) -> usize {
        self.worker_slots.load(Ordering::Relaxed)
    }

    /// None of its tasks is granted until [`Board::open_namespace`].
    pub fn attach(&self, namespace: &Namespace, tenure: Tenure, recipient: Arc<dyn Recipient>) {
        let state = &mut *lock(&self.state);
        let earlier = state.recipients.insert(namespace.clone(), recipient);
        assert!(earlier.is_none(), "the namespace {namespace} is started twice");
        state.board.load_namespace(namespace, tenure);
    }

    pub fn members(&self) -> Option<Members> {
        lock(&self.state).members.clone()
    }

    /// Tells the workers, if they have changed.
    pub fn set_members(&self, members: Members) {
        self.with_state(|state, now| {
            if state.members.replace(members.clone()).as_ref() != Some(&members) {
                for worker in state.streams.keys().cloned().collect::<Vec<_>>() {
                    state.send(&worker, ToWorker::Members(members.clone()), now);
                }
            }
        });
    }

    /// Its tasks leave the board, and their workers are told to look for the next owner.
    pub fn detach(&self, namespace: &Namespace) {
        self.with_state(|state, now| {
            state.recipients.remove(namespace);
            state.board.drop_namespace(namespace, now);
        });
    }

    pub fn connect(
        &self,
        worker: WorkerId,
        hello: Hello,
        welcome: Welcome,
    ) -> Result<(Connection, mpsc::Receiver<CoordinatorMessage>)> {
        let (sender, receiver) = mpsc::channel(WORKER_BACKLOG_MAX);
        self.with_state(|state, now| {
            if state.is_closed {
                return Err(Error::Stopping);
            }
            state.streams_opened += 1;
            let number = state.streams_opened;
            state.streams.insert(worker.clone(), WorkerStream { number, sender });
            state.send(&worker, ToWorker::Welcome(welcome), now);
            if let Some(members) = state.members.clone() {
                state.send(&worker, ToWorker::Members(members), now);
            }
            state.board.connect(&worker, hello, now);
            self.worker_slots.store(state.board.slots(), Ordering::Relaxed);
            Ok((Connection { worker, number }, receiver))
        })
    }

    /// Returns false, and does nothing, if the connection has been replaced or closed.
    pub fn receive(&self, connection: &Connection, messages: impl Iterator<Item = worker_message::Kind>) -> bool {
        self.with_state(|state, now| {
            if !state.is_current(connection) {
                return false;
            }
            for message in messages {
                state.board.receive(&connection.worker, message, now);
            }
            true
        })
    }

    pub fn disconnect(&self, connection: Connection) {
        self.with_state(|state, now| {
            if state.is_current(&connection) {
                state.disconnect(&connection.worker, now);
            }
            self.worker_slots.store(state.board.slots(), Ordering::Relaxed);
        });
    }

    /// Workers hear nothing more from this process, so they keep their tasks for the next one.
    pub fn close(&self) {
        let state = &mut *lock(&self.state);
        state.is_closed = true;
        state.streams.clear();
    }

    pub fn check_open(&self) -> Result<()> {
        if lock(&self.state).is_closed { Err(Error::Stopping) } else { Ok(()) }
    }

    pub async fn keep_time(&self) {
        self.with(Board::begin_serving);
        loop {
            tokio::time::sleep(TICK).await;
            self.with(Board::tick);
        }
    }

    /// Actions are performed under the lock, which keeps their order; none of them blocks.
    fn with_state<T>(&self, change: impl FnOnce(&mut State, Now) -> T) -> T {
        let state = &mut *lock(&self.state);
        let now = self.began.elapsed().as_millis() as Now;
        state.board.set_fenced(!self.store.has_authority(), now);
        let result = change(state, now);
        while let Some(action) = state.board.next_action() {
            self.perform(state, action, now);
        }
        result
    }

    fn perform(&self, state: &mut State, action: Action, now: Now) {
        match action {
            Action::Dismiss { worker } => state.disconnect(&worker, now),
            Action::Declare { lane } => drop(self.tickets.try_send(Outgoing::Declare { lane })),
            Action::Publish { lane, ticket } => drop(self.tickets.try_send(Outgoing::Ticket { lane, ticket })),
            Action::Stalled { lane } => {
                tracing::warn!(lane, "tickets go unclaimed beside a worker with room; offering tasks without NATS")
            }
            Action::Recovered { lane } => tracing::info!(lane, "tickets arrive through NATS again"),
            Action::Send { worker, message } => state.send(&worker, message, now),
            Action::GrantWithSecrets { worker, mut grant, secrets } => {
                grant.task.get_or_insert_default().secrets = self.secrets.reveal(secrets);
                state.send(&worker, ToWorker::Grant(*grant), now);
            }
            Action::Notify { namespace, run, notice } => {
                if let Some(recipient) = state.recipients.get(&namespace) {
                    recipient.notify(&run, notice);
                }
            }
        }
    }
}

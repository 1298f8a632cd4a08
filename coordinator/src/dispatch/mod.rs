//! Gives the [`Board`] its clock, and performs its actions.

mod board;
mod fair;
mod gates;
mod jetstream;
mod lane;
mod roster;

use std::collections::HashMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use droveway_proto::v1::coordinator_message::Kind as ToWorker;
use droveway_proto::v1::{CoordinatorMessage, Hello};
use tokio::sync::mpsc;

pub use board::{Action, Board, Job, Leasing, Origin};
pub use fair::Group;
pub use jetstream::{carry_in_process, carry_over_nats};
pub use roster::{WorkerId, worker_id};

use self::jetstream::{Outbox, Outgoing};
use crate::access::Secrets;
use crate::lock;
use crate::runs::Registry;

pub const TICK: Duration = Duration::from_millis(50);

/// Milliseconds of a clock that never goes back.
pub type Now = u64;

/// A worker's stream.
pub type Line = mpsc::UnboundedSender<CoordinatorMessage>;

pub struct Dispatcher {
    state: Mutex<(Board, HashMap<WorkerId, Line>)>,
    tickets: mpsc::UnboundedSender<Outgoing>,
    runs: Arc<Registry>,
    secrets: Arc<Secrets>,
    began: Instant,
}

impl Dispatcher {
    pub fn new(board: Board, runs: Arc<Registry>, secrets: Arc<Secrets>) -> (Self, Outbox) {
        let (tickets, outbox) = mpsc::unbounded_channel();
        let state = Mutex::new((board, HashMap::new()));
        (Self { state, tickets, runs, secrets, began: Instant::now() }, outbox)
    }

    pub fn with<T>(&self, change: impl FnOnce(&mut Board, Now) -> T) -> T {
        self.with_lines(|board, _, now| change(board, now))
    }

    /// A newer stream of the same worker replaces the older.
    pub fn connect(&self, id: &WorkerId, hello: Hello, line: Line) {
        self.with_lines(|board, lines, now| {
            lines.insert(id.clone(), line);
            board.connect(id, hello, now);
            self.runs.worker_slots.store(board.slots(), Ordering::Relaxed);
        });
    }

    /// Applies what came on a worker's stream. Returns false, and does nothing, if that stream has been replaced.
    pub fn hear(&self, id: &WorkerId, line: &Line, change: impl FnOnce(&mut Board, Now)) -> bool {
        self.with_lines(|board, lines, now| {
            lines.get(id).filter(|current| current.same_channel(line)).map(|_| change(board, now)).is_some()
        })
    }

    pub fn disconnect(&self, id: &WorkerId, line: &Line) {
        self.with_lines(|board, lines, now| {
            if lines.get(id).is_some_and(|current| current.same_channel(line)) {
                lines.remove(id);
                board.disconnect(id, now);
                self.runs.worker_slots.store(board.slots(), Ordering::Relaxed);
            }
        });
    }

    pub async fn keep_time(&self) {
        self.with(Board::open);
        loop {
            tokio::time::sleep(TICK).await;
            self.with(Board::tick);
        }
    }

    /// Actions are performed under the lock, which keeps their order; none of them blocks.
    fn with_lines<T>(&self, change: impl FnOnce(&mut Board, &mut HashMap<WorkerId, Line>, Now) -> T) -> T {
        let (board, lines) = &mut *lock(&self.state);
        let result = change(board, lines, self.began.elapsed().as_millis() as u64);
        // A receiver that is gone belongs to a worker that will reconnect, or to a coordinator that is stopping.
        let say = |id, kind| {
            if let Some(line) = lines.get(&id) {
                let _ = line.send(CoordinatorMessage { kind: Some(kind) });
            }
        };
        for action in board.actions.drain(..) {
            match action {
                Action::Declare(lane) => drop(self.tickets.send(Outgoing::Declare(lane))),
                Action::Publish(lane, ticket) => drop(self.tickets.send(Outgoing::Ticket(lane, ticket))),
                Action::Stalled(lane, true) => {
                    tracing::warn!(lane, "tickets go unclaimed beside a worker with room; offering tasks without NATS")
                }
                Action::Stalled(lane, false) => tracing::info!(lane, "tickets arrive through NATS again"),
                Action::Worker(id, kind) => say(id, kind),
                Action::Entrust(id, mut grant, wanted) => {
                    grant.task.get_or_insert_default().secrets = self.secrets.reveal(wanted);
                    say(id, ToWorker::Grant(*grant));
                }
                Action::Run(run, message) => drop(self.runs.send(&run, message)),
            }
        }
        result
    }
}

//! The coordinator's process, in steps: what its actors, its writer, its servers and its publisher would do.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};

use droveway_proto::v1::coordinator_message::Kind as ToWorker;
use droveway_proto::v1::{RunSummary, Status, Value, worker_message};
use droveway_workflow::machine::{Attempt, Decision};
use tokio::sync::oneshot;

use super::{LEASE, Simulation};
use crate::access::Wanted;
use crate::dispatch::{Action, Board, Leasing, Now, TICK, WorkerId};
use crate::namespace::Namespace;
use crate::run_id::RunId;
use crate::runs::driver::{Driver, Stored, World};
use crate::runs::submit::NewRun;
use crate::runs::{Cancel, Message};
use crate::store::memory::Memory;
use crate::store::{Act, CachedResult, Commit, Header, Records};
use crate::{Result, events, lock};

/// What drivers reach of the process.
struct Shared {
    now: u64,
    /// Also when it started.
    epoch: u64,
    disk: Memory,
    board: Board,
    unwritten: Vec<Commit>,
}

#[derive(Clone)]
struct Simulated(Arc<Mutex<Shared>>);

impl World for Simulated {
    fn now_ms(&self) -> u64 {
        lock(&self.0).now
    }

    fn records(&self) -> Records {
        lock(&self.0).disk.records()
    }

    fn commit(&self, commit: Commit) {
        lock(&self.0).unwritten.push(commit);
    }

    fn with_board(&self, change: impl FnOnce(&mut Board, Now)) {
        let shared = &mut *lock(&self.0);
        change(&mut shared.board, shared.now - shared.epoch);
    }

    fn committed(&self, _: &RunId, _: bool) {}

    fn log_is_stored(&self, _: &RunId, _: &Attempt) {}

    fn secrets_digest(&self, _: &Wanted) -> String {
        unreachable!("no workflow here has a cache")
    }

    fn cached(&self, _: &str, _: &CachedResult) {
        unreachable!("no workflow here has a cache")
    }
}

struct Actor {
    driver: Driver<Simulated>,
    mailbox: VecDeque<Message>,
}

pub struct Process {
    world: Simulated,
    epoch: u64,
    commits: u64,
    next_tick: u64,
    disk_stalled_until: u64,
    actors: BTreeMap<RunId, Actor>,
    /// Runs whose actor has failed, for the supervisor to start again.
    failed: Vec<RunId>,
    /// `None` once every run is restored, and the API is served.
    restoring: Option<Vec<oneshot::Receiver<Result<()>>>>,
    unanswered: Vec<(RunId, oneshot::Receiver<Result<()>>)>,
    /// Each worker's current stream.
    lines: BTreeMap<WorkerId, usize>,
}

impl Drop for Process {
    fn drop(&mut self) {
        // They hold the world in turn.
        let unwritten = std::mem::take(&mut lock(&self.world.0).unwritten);
        drop(unwritten);
    }
}

impl Process {
    pub fn is_serving(&self) -> bool {
        self.restoring.is_none()
    }

    pub fn is_at_rest(&self) -> bool {
        let shared = lock(&self.world.0);
        self.actors.is_empty()
            && self.failed.is_empty()
            && self.unanswered.is_empty()
            && shared.unwritten.is_empty()
            && shared.board.is_empty()
    }

    fn spawn(&mut self, run: RunId, mut driver: Driver<Simulated>) {
        finish_turn(&mut driver);
        self.actors.insert(run, Actor { driver, mailbox: VecDeque::new() });
    }
}

fn finish_turn(driver: &mut Driver<Simulated>) {
    while let Some(evaluation) = driver.next_evaluation() {
        driver.evaluated(evaluation.run());
    }
    driver.commit_turn();
}

impl Simulation {
    pub(super) fn step_coordinator(&mut self) {
        if self.fault(700, "the coordinator is frozen") {
            self.down_until = self.down_until.max(self.a_while_later());
        }
        if self.now < self.down_until {
            return;
        }
        let mut process = self.process.take().unwrap_or_else(|| self.start());
        lock(&process.world.0).now = self.now;
        if process.restoring.take_if(|answers| answers.iter().all(|answer| !answer.is_empty())).is_some() {
            process.world.with_board(Board::open);
        }
        if process.is_serving() {
            self.serve_clients(&mut process);
            self.serve_workers(&mut process);
            if self.now >= process.next_tick {
                process.next_tick = self.now + TICK.as_millis() as u64;
                process.world.with_board(Board::tick);
            }
        }
        self.perform_actions(&mut process);
        self.run_actors(&mut process);
        self.publish_events(&process);
        let survives = self.write(&mut process);
        self.perform_actions(&mut process);
        for (run, _) in process.unanswered.extract_if(.., |(_, answer)| !answer.is_empty()) {
            self.witness.accepted.push(run);
        }
        if survives {
            self.process = Some(process);
        } else {
            self.streams.iter_mut().for_each(|stream| stream.is_broken = true);
            self.down_until = if self.rng.bool() { self.now } else { self.a_while_later() };
        }
    }

    fn start(&mut self) -> Process {
        self.tell(format_args!("the coordinator starts"));
        let (epoch, records) = (self.now, self.disk.records());
        let previous_epoch = std::mem::replace(&mut self.last_epoch, epoch);
        let shared = Shared {
            now: epoch,
            epoch,
            disk: self.disk.clone(),
            board: Board::new(Leasing { epoch, previous_epoch, lease: LEASE, longest_lease: Some(LEASE) }),
            unwritten: Vec::new(),
        };
        let mut process = Process {
            world: Simulated(Arc::new(Mutex::new(shared))),
            epoch,
            commits: 0,
            next_tick: 0,
            disk_stalled_until: 0,
            actors: BTreeMap::new(),
            failed: Vec::new(),
            restoring: None,
            unanswered: Vec::new(),
            lines: BTreeMap::new(),
        };
        for start in records.rate_starts().unwrap() {
            process.world.with_board(|board, now| board.note_start(start, epoch, now));
        }
        let answers =
            records.active_runs().unwrap().into_iter().map(|run| self.restore(&mut process, run.id)).collect();
        process.restoring = Some(answers);
        process
    }

    fn restore(&self, process: &mut Process, run: RunId) -> oneshot::Receiver<Result<()>> {
        let (stored, (answer, answered)) = (Stored::read(&self.disk.records(), &run).unwrap(), oneshot::channel());
        let workflow = Arc::clone(&self.case.named(&stored.header.workflow).0);
        process.spawn(run.clone(), Driver::of_stored(process.world.clone(), run, workflow, stored, answer));
        answered
    }

    fn serve_clients(&mut self, process: &mut Process) {
        while self.case.submissions.pop_if(|at| *at <= self.now).is_some() {
            let workflow = Arc::clone(&self.rng.choice(&self.case.workflows).unwrap().0);
            let (id, namespace, (answer, answered)) =
                (self.ids.next(self.now), workflow.namespace.to_string(), oneshot::channel());
            let new = NewRun {
                summary: RunSummary {
                    id: id.to_string(),
                    status: Status::Running.into(),
                    namespace: namespace.clone(),
                    ..RunSummary::default()
                },
                header: Header {
                    workflow: workflow.digest.clone(),
                    inputs: Some(Value::json("{}")),
                    map_items: 100,
                    value_bytes: 1 << 20,
                    namespace,
                    ..Header::default()
                },
                id: id.clone(),
                workflow,
                content: String::new(),
                act: None,
            };
            process.spawn(id.clone(), Driver::of_new(process.world.clone(), new, answer));
            process.unanswered.push((id, answered));
        }
        let Some(run) = self.rng.choice(process.actors.keys()).cloned() else { return };
        let message = if self.fault(300, "a run is cancelled") {
            Message::Cancel(Cancel { force: self.rng.bool(), act: None }, oneshot::channel().0)
        } else if self.rng.u32(..10) == 0 {
            let path = format!("n{}", self.rng.u32(..5));
            let decision = Decision {
                path,
                actor: "admin".to_owned(),
                approves: self.rng.bool(),
                digest: None,
                comment: String::new(),
            };
            let act = Act { namespace: Namespace::default(), entry: Default::default() };
            Message::Decide(Box::new((decision, act)), oneshot::channel().0)
        } else {
            return;
        };
        process.actors.entry(run).and_modify(|actor| actor.mailbox.push_back(message));
    }

    fn serve_workers(&mut self, process: &mut Process) {
        for (number, stream) in self.streams.iter_mut().enumerate().filter(|(_, stream)| !stream.is_broken) {
            let id = self.workers[stream.worker].id();
            while let Some((_, message)) = stream.up.pop_front_if(|(at, _)| *at <= self.now) {
                if let worker_message::Kind::Hello(hello) = message {
                    process.lines.insert(id.clone(), number);
                    process.world.with_board(|board, now| board.connect(&id, hello, now));
                } else if process.lines.get(&id) == Some(&number) {
                    process.world.with_board(|board, now| board.hear(&id, message, now));
                }
            }
        }
        for (id, _) in
            process.lines.extract_if(.., |_, stream| self.streams[*stream].is_broken && self.rng.u32(..10) == 0)
        {
            process.world.with_board(|board, now| board.disconnect(&id, now));
        }
    }

    fn perform_actions(&mut self, process: &mut Process) {
        let actions = std::mem::take(&mut lock(&process.world.0).board.actions);
        for action in actions {
            match action {
                Action::Declare(lane) => drop(self.lanes.entry(lane).or_default()),
                Action::Publish(lane, ticket) => self.publish(&lane, ticket),
                Action::Worker(id, message) => {
                    if let ToWorker::Grant(grant) = &message {
                        grant.task.iter().for_each(|task| self.check_grant(task));
                    }
                    let arrival = self.arrival();
                    process
                        .lines
                        .get(&id)
                        .into_iter()
                        .for_each(|stream| self.streams[*stream].down.push_back((arrival, message.clone())));
                }
                Action::Stalled(lane, is) => self.tell(format_args!("the lane {lane} is stalled: {is}")),
                Action::Entrust(..) => unreachable!("no workflow here has secrets"),
                Action::Run(run, message) => {
                    if let Message::Started(started) = &message {
                        self.witness.claimed_at.entry(started.lease).or_insert(self.now);
                    }
                    process.actors.entry(run).and_modify(|actor| actor.mailbox.push_back(message));
                }
            }
        }
    }

    /// Each gets its turn at another time, so their commits come in any order.
    fn run_actors(&mut self, process: &mut Process) {
        let is_serving = process.is_serving();
        for (run, Actor { driver, mailbox }) in &mut process.actors {
            if driver.machine().next_wake().is_some_and(|at| at <= self.now) {
                mailbox.push_back(Message::Wake);
            }
            while let Some(message) = mailbox.pop_front_if(|_| !driver.machine().has_ended() && self.rng.u32(..4) > 0) {
                driver.take(message);
                if is_serving && self.fault(100, "an actor fails") {
                    process.failed.push(run.clone());
                    break;
                }
                finish_turn(driver);
            }
        }
        process.actors.retain(|run, actor| !actor.driver.machine().has_ended() && !process.failed.contains(run));
        // The supervisor waits for the commits of an actor that has failed.
        if lock(&process.world.0).unwritten.is_empty() {
            for run in std::mem::take(&mut process.failed) {
                self.restore(process, run);
            }
        }
    }

    /// Returns whether the process survives.
    fn write(&mut self, process: &mut Process) -> bool {
        // Workers begin tasks meanwhile, and a crash then leaves the next process unaware of them.
        if self.now < process.disk_stalled_until {
            return !self.fault(25, "the coordinator crashes while its disk stalls");
        }
        let waiting = lock(&process.world.0).unwritten.len();
        if waiting == 0 || self.rng.u32(..3) == 0 {
            return !self.fault(1000, "the coordinator crashes between commits");
        }
        if self.fault(40, "the disk stalls") {
            process.disk_stalled_until = self.now + self.rng.u64(..600);
            return true;
        }
        if self.fault(120, "the coordinator crashes before a commit") {
            return false;
        }
        let count = if self.rng.bool() { waiting } else { self.rng.usize(1..=waiting) };
        let commits = lock(&process.world.0).unwritten.drain(..count).collect();
        process.commits += 1;
        let mut then = self.disk.write(commits, process.epoch, process.commits);
        let crashes = self.fault(120, "the coordinator crashes after a commit");
        if crashes {
            then.truncate(self.rng.usize(..=then.len()));
        }
        then.into_iter().for_each(|action| action());
        !crashes
    }

    fn publish_events(&mut self, process: &Process) {
        if self.rng.u32(..10) > 0 || !lock(&process.world.0).unwritten.is_empty() {
            return;
        }
        let records = self.disk.records();
        let (spans, removal) = records.journal_up_to(process.epoch, process.commits, 20).unwrap();
        for (_, body) in events::messages(&records, spans.clone()).unwrap() {
            if self.fault(30, "events are not acknowledged") {
                return;
            }
            self.witness.published.push(body);
        }
        if !spans.is_empty() {
            process.world.commit(removal);
        }
    }
}

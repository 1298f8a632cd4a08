//! The coordinator's process, in steps: what its actors, its writer's thread, its servers and its publisher would do.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use droveway_proto::v1::coordinator_message::Kind as ToWorker;
use droveway_proto::v1::worker_message;

use super::process::{Actor, LEASE, PendingReply, Process, Scheduling, Simulated, at_once, finish_turn};
use super::state::Simulation;
use crate::dispatch::{Action, Board, Leasing, Notice, TICK};
use crate::lock;
use crate::namespace::Namespace;
use crate::nats::events::Round;
use crate::run_id::RunId;
use crate::runs::{Driver, Message, Reply, Stored, World};
use crate::schedules::Timetable;
use crate::store::{CommitGroup, CommitId, Storage, Writer};

impl Simulation {
    pub(super) fn step_coordinator(&mut self) {
        if self.fault(700, "the coordinator is frozen") {
            self.down_until = self.down_until.max(self.a_while_later());
        }
        if self.now < self.down_until {
            return;
        }
        let mut process = self.process.take().unwrap_or_else(|| self.start());
        lock(&process.world.shared).now = self.now;
        open_what_is_restored(&mut process);
        if process.is_serving {
            self.submit_runs(&mut process);
            self.act_on_runs(&mut process);
            self.keep_schedule(&mut process);
            self.serve_workers(&mut process);
            if self.now >= process.next_tick {
                process.next_tick = self.now + TICK.as_millis() as u64;
                process.world.with_board(Board::tick);
            }
        }
        self.perform_actions(&mut process);
        self.run_actors(&mut process);
        self.admit_runs(&mut process);
        self.publish_events(&process);
        let survives = self.write(&mut process);
        self.perform_actions(&mut process);
        for (runs, _) in process.unanswered.extract_if(.., |(_, reply)| !reply.is_empty()) {
            self.witness.accepted.extend(runs);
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
        let epoch = self.now;
        self.disk = Arc::new(self.disk.reopened(epoch));
        let previous_epoch = self.disk.identity().previous_epoch;
        let board = Board::new(Leasing { epoch, previous_epoch, lease: LEASE, longest_lease: Some(LEASE) });
        let mut timetable = Timetable::new(self.now);
        for state in at_once(self.disk.schedules(&self.case.scheduled.0.namespace)) {
            timetable.restore(state, Arc::clone(&self.case.scheduled.0));
        }
        let mut process = Process {
            world: Simulated::new(epoch, board, at_once(self.disk.newest_run())),
            writer: Writer::new(self.disk.clone(), true),
            next_tick: 0,
            disk_stalled_until: 0,
            actors: BTreeMap::new(),
            failed: Vec::new(),
            restoring: BTreeMap::new(),
            is_serving: false,
            scheduling: Some(Scheduling::Idle(timetable)),
            unanswered: Vec::new(),
            streams: BTreeMap::new(),
        };
        for namespace in self.case.namespaces() {
            self.start_namespace(&mut process, namespace);
        }
        process
    }

    fn start_namespace(&self, process: &mut Process, namespace: Namespace) {
        for start in at_once(self.disk.rate_starts(&namespace)) {
            process.world.with_board(|board, now| board.note_start(start, self.now, now));
        }
        let mut replies = Vec::new();
        for run in at_once(self.disk.active_runs(&namespace)) {
            if run.is_admitted {
                let (driver, reply) = self.restore(process, run.id);
                process.spawn(driver);
                replies.push(reply);
            } else {
                process.world.registry.add_waiting(&run.batch, [run.id]);
                lock(&process.world.shared).to_admit.push(run.batch);
            }
        }
        process.restoring.insert(namespace, replies);
    }

    pub(super) fn restore(&self, process: &Process, run: RunId) -> (Driver<Simulated>, PendingReply) {
        let stored = at_once(Stored::read(&*self.disk, &run));
        let workflow = Arc::clone(&self.case.named(&stored.header.workflow).0);
        let (reply, pending) = Reply::channel(None);
        (Driver::of_stored(process.world.clone(), run, workflow, stored, reply), pending)
    }

    fn admit_runs(&self, process: &mut Process) {
        let batches = std::mem::take(&mut lock(&process.world.shared).to_admit);
        for batch in batches {
            while let Some(run) = process.world.registry.admit_next(&batch, 0) {
                let (driver, _) = self.restore(process, run);
                process.spawn(driver);
            }
        }
    }

    fn serve_workers(&mut self, process: &mut Process) {
        for (number, stream) in self.streams.iter_mut().enumerate().filter(|(_, stream)| !stream.is_broken) {
            let id = self.workers[stream.worker].id();
            while let Some((_, message)) = stream.up.pop_front_if(|(at, _)| *at <= self.now) {
                if let worker_message::Kind::Hello(hello) = message {
                    process.streams.insert(id.clone(), number);
                    process.world.with_board(|board, now| board.connect(&id, hello, now));
                } else if process.streams.get(&id) == Some(&number) {
                    process.world.with_board(|board, now| board.receive(&id, message, now));
                }
            }
        }
        for (id, _) in
            process.streams.extract_if(.., |_, stream| self.streams[*stream].is_broken && self.rng.u32(..10) == 0)
        {
            process.world.with_board(|board, now| board.disconnect(&id, now));
        }
    }

    fn perform_actions(&mut self, process: &mut Process) {
        let actions: Vec<_> = std::iter::from_fn(|| lock(&process.world.shared).board.next_action()).collect();
        for action in actions {
            match action {
                Action::Declare { lane } => drop(self.lanes.entry(lane).or_default()),
                Action::Publish { lane, ticket } => self.publish(&lane, ticket),
                Action::Send { worker, message } => {
                    if let ToWorker::Grant(grant) = &message
                        && let Some(task) = &grant.task
                    {
                        self.check_grant(task);
                    }
                    let arrival = self.arrival();
                    if let Some(stream) = process.streams.get(&worker) {
                        self.streams[*stream].down.push_back((arrival, message));
                    }
                }
                Action::Stalled { lane } => self.tell(format_args!("the lane {lane} is stalled")),
                Action::Recovered { lane } => self.tell(format_args!("the lane {lane} has recovered")),
                Action::GrantWithSecrets { .. } => unreachable!("no workflow here has secrets"),
                Action::Notify { run, notice, .. } => {
                    if let Notice::Started(started) = &notice {
                        self.witness.claimed_at.entry(started.lease).or_insert(self.now);
                    }
                    process.world.send(&run, Message::Notice(notice));
                }
            }
        }
    }

    /// Each gets its turn at another time, so their commits come in any order.
    fn run_actors(&mut self, process: &mut Process) {
        for (run, Actor { driver, mailbox }) in &mut process.actors {
            if driver.machine().next_wake().is_some_and(|at| at <= self.now) {
                lock(mailbox).push_back(Message::Wake);
            }
            while !driver.machine().has_ended() {
                let Some(message) = lock(mailbox).pop_front_if(|_| self.rng.u32(..4) > 0) else { break };
                driver.handle(message);
                if process.is_serving && self.fault(100, "an actor fails") {
                    process.failed.push(run.clone());
                    break;
                }
                finish_turn(&process.world, driver);
            }
        }
        process.actors.retain(|run, actor| !actor.driver.machine().has_ended() && !process.failed.contains(run));
        // The supervisor waits for the commits of an actor that has failed.
        if !process.has_unwritten() {
            for run in std::mem::take(&mut process.failed) {
                let (driver, _) = self.restore(process, run);
                process.spawn(driver);
            }
        }
    }

    /// Returns whether the process survives.
    fn write(&mut self, process: &mut Process) -> bool {
        // Workers begin tasks meanwhile, and a crash then leaves the next process unaware of them.
        if self.now < process.disk_stalled_until {
            return !self.fault(25, "the coordinator crashes while its disk stalls");
        }
        let waiting = lock(&process.world.shared).unwritten.len();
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
        let mut group = CommitGroup::default();
        for commit in lock(&process.world.shared).unwritten.drain(..count) {
            group.add(commit);
        }
        let mut callbacks = at_once(process.writer.write(group));
        let crashes = self.fault(120, "the coordinator crashes after a commit");
        if crashes {
            callbacks.truncate(self.rng.usize(..=callbacks.len()));
        }
        for callback in callbacks {
            callback();
        }
        !crashes
    }

    fn publish_events(&mut self, process: &Process) {
        if self.rng.u32(..10) > 0 || process.has_unwritten() {
            return;
        }
        let number = process.writer.progress.begun.load(Ordering::SeqCst);
        let round = at_once(Round::read(&*self.disk, CommitId { epoch: self.disk.identity().epoch, number }, 20));
        for message in round.messages {
            if self.fault(30, "events are not acknowledged") {
                return;
            }
            self.witness.published.push(message.body);
        }
        if round.changes > 0 {
            process.world.commit(round.removal);
        }
    }
}

fn open_what_is_restored(process: &mut Process) {
    let is_restored = |_: &Namespace, replies: &mut Vec<PendingReply>| replies.iter().all(|reply| !reply.is_empty());
    for (namespace, _) in process.restoring.extract_if(.., is_restored) {
        process.world.with_board(|board, now| board.open_namespace(&namespace, now));
    }
    if process.restoring.is_empty() && !process.is_serving {
        process.is_serving = true;
        process.world.with_board(Board::begin_serving);
    }
}

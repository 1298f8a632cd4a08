//! Feeds one run's state machine, and performs its effects in the order that keeps the store ahead of the world.

mod talk;

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use droveway_proto::v1::{Lease, RunSummary, Status};
use droveway_workflow::machine::{
    Assignment, Attempt, CacheUse, Effect, Evaluated, Evaluation, Event, Millis, Outcome, Permit, Produced, Run,
};

use super::submit::NewRun;
use super::{Answer, Cancel, Finished, Message, Started};
use crate::access::{Sealed, Wanted};
use crate::convert::{to_change, to_data, to_record, to_start, to_value};
use crate::dispatch::{Board, Group, Job, Now, Origin};
use crate::run_id::RunId;
use crate::store::{CachedResult, Change, Commit, Folded, Header, RateStart, Records};
use crate::traces::Context;
use crate::workflows::Compiled;
use crate::{Error, Result};

/// After this many evaluations the run commits, and lets other messages in.
const EVALUATIONS_A_TURN: usize = 512;

/// All that a driver touches: the coordinator, or a simulation.
pub trait World: Clone + Send + 'static {
    fn now_ms(&self) -> Millis;
    fn records(&self) -> Records;
    fn commit(&self, commit: Commit);
    fn with_board(&self, change: impl FnOnce(&mut Board, Now));
    /// A commit of this run is on disk.
    fn committed(&self, run: &RunId, has_ended: bool);
    /// So is the whole log of this attempt.
    fn log_is_stored(&self, run: &RunId, attempt: &Attempt);
    fn secrets_digest(&self, wanted: &Wanted) -> String;
    /// This result is in the store's cache.
    fn cached(&self, key: &str, result: &CachedResult);
    fn observe(&self, _: &RunId, _: Seen) {}
}

/// For those who watch the cluster. Nothing that a run does depends on it.
pub enum Seen<'a> {
    Attempt(&'a Outcome),
    End(&'a RunSummary),
    /// Whether it waits for a person's decision.
    Asking(bool),
}

fn asks(change: &Change) -> bool {
    change.approval.is_some() && change.status() == Status::Waiting
}

/// A run as the store has it.
pub struct Stored {
    pub header: Header,
    summary: RunSummary,
    latest: Vec<Change>,
    sequence: u64,
}

impl Stored {
    pub fn read(records: &Records, run: &RunId) -> Result<Self> {
        let (latest, sequence) = records.latest(run)?;
        Ok(Self { header: records.header(run)?, summary: records.summary(run)?, latest, sequence })
    }
}

pub struct Driver<W> {
    world: W,
    id: RunId,
    pub secrets: Arc<Sealed>,
    pub batch: Group,
    /// With whom its tasks share their turns.
    group: Group,
    pub workflow: Arc<Compiled>,
    summary: RunSummary,
    machine: Run,
    sequence: u64,
    evaluations: VecDeque<Evaluation>,
    /// While the run is being restored: the leases that were recorded, by path.
    restoring: Option<HashMap<String, Lease>>,
    /// Where and for how long the result of each task with `cache` is to be kept, by path.
    to_cache: HashMap<Arc<str>, (Box<CacheUse>, Wanted)>,
    /// Those of its agents that have been needed since it began, by path.
    conversations: HashMap<Arc<str>, Folded>,
    ttl_ms: u64,
    trace: Option<Context>,
    /// The paths that wait for a decision.
    asking: HashSet<String>,
    /// The store could not be read, so this turn must not be committed.
    fault: Option<Error>,
    turn: Turn,
}

/// What the present turn has gathered.
#[derive(Default)]
struct Turn {
    commit: Commit,
    changes: Vec<Change>,
    orders: Vec<Order>,
    answer: Option<Answer>,
    evaluations: usize,
}

/// For the board, once the turn is on disk.
enum Order {
    Acquire { permit: Permit, held: bool },
    Dispatch(Box<Job>),
    Confirm(Lease),
    Stop { attempt: Attempt, running: bool },
    Release(Lease),
}

impl<W: World> Driver<W> {
    pub fn of_new(world: W, new: NewRun, answer: Answer) -> Self {
        let mut commit = Commit::default();
        new.store(&mut commit, true);
        let stored = Stored { header: new.header, summary: new.summary, latest: Vec::new(), sequence: 0 };
        Self::begin(world, new.id, new.workflow, stored, Turn { commit, answer: Some(answer), ..Turn::default() })
    }

    pub fn of_stored(world: W, id: RunId, workflow: Arc<Compiled>, stored: Stored, answer: Answer) -> Self {
        let mut turn = Turn { answer: Some(answer), ..Turn::default() };
        if stored.sequence == 0 {
            turn.commit.mark_active(&id, &stored.header.batch, true);
        }
        Self::begin(world, id, workflow, stored, turn)
    }

    fn begin(world: W, id: RunId, workflow: Arc<Compiled>, stored: Stored, turn: Turn) -> Self {
        let Stored { mut header, summary, latest, sequence } = stored;
        let leases = latest.iter().filter_map(|change| Some((change.path.clone(), change.lease?)));
        let restoring = (sequence > 0).then(|| leases.collect());
        let (now, batch, secrets) =
            (world.now_ms(), Group::from(header.batch.as_str()), std::mem::take(&mut header.secrets));
        let (ttl_ms, trace) = (header.ttl_ms, Context::parse(&header.traceparent));
        let asking: HashSet<_> =
            latest.iter().filter(|change| asks(change)).map(|change| change.path.clone()).collect();
        if !asking.is_empty() {
            world.observe(&id, Seen::Asking(true));
        }
        let (machine, effects) =
            Run::start(&workflow.workflow, to_start(&id, header), latest.into_iter().map(to_record).collect(), now);
        let mut driver = Self {
            group: if batch.is_empty() { id.as_str().into() } else { batch.clone() },
            secrets: Arc::new(secrets),
            world,
            id,
            batch,
            workflow,
            summary,
            machine,
            sequence,
            evaluations: VecDeque::new(),
            restoring,
            to_cache: HashMap::new(),
            conversations: HashMap::new(),
            ttl_ms,
            trace,
            asking,
            fault: None,
            turn,
        };
        driver.gather(effects, now);
        driver
    }

    /// Begins a turn, which [`Driver::commit_turn`] ends.
    pub fn take(&mut self, message: Message) {
        match message {
            Message::Permitted => self.apply(Event::Permitted),
            Message::Started(started) => self.started(started),
            Message::Finished(finished) => self.finished(finished),
            Message::Cancel(cancel, answer) => {
                self.turn.answer = Some(answer);
                self.cancel(cancel);
            }
            Message::Talk(talk, answer) => self.answer(answer, |driver| driver.talk(*talk)),
            Message::Decide(decided, answer) if self.is_agent(&decided.0.path) => {
                self.answer(answer, |driver| driver.decide_for_agent(decided.0, decided.1))
            }
            Message::Decide(decided, answer) => {
                let ((decision, act), now) = (*decided, self.world.now_ms());
                match self.machine.decide(decision, now) {
                    Ok(effects) => {
                        self.turn.answer = Some(answer);
                        self.turn.commit.note(Some(act));
                        self.gather(effects, now);
                    }
                    Err(refusal) => drop(answer.send(Err(Error::Invalid(refusal.to_string())))),
                }
            }
            Message::Wake => self.apply(Event::Wake),
            Message::Continue => {}
        }
    }

    fn answer(&mut self, answer: Answer, act: impl FnOnce(&mut Self) -> Result<()>) {
        match act(self) {
            Ok(()) => self.turn.answer = Some(answer),
            refused => drop(answer.send(refused)),
        }
    }

    pub fn check(&mut self) -> Result<()> {
        self.fault.take().map_or(Ok(()), Err)
    }

    pub fn cancel(&mut self, Cancel { force, act }: Cancel) {
        self.turn.commit.note(act.map(|act| *act));
        self.apply(Event::Cancel { force });
    }

    fn started(&mut self, Started { attempt, worker, lease, must_confirm, rate }: Started) {
        self.apply(Event::Started(attempt));
        if let Some(started) = self.turn.changes.first_mut() {
            (started.worker, started.lease) = (worker.to_string(), Some(lease));
        }
        if let Some((key, period)) = rate {
            let until_ms = self.world.now_ms() + period.as_millis() as u64;
            self.turn.commit.add_start(&RateStart { key, until_ms, namespace: self.summary.namespace.clone() }, lease);
        }
        self.turn.orders.extend(must_confirm.then_some(Order::Confirm(lease)));
    }

    fn finished(&mut self, Finished { attempt, outcome, log, lease }: Finished) {
        self.world.observe(&self.id, Seen::Attempt(&outcome));
        if let Some(log) = log {
            self.turn.commit.add_log(&self.id, &attempt.path, attempt.number, &log);
            let (world, id, attempt) = (self.world.clone(), self.id.clone(), attempt.clone());
            self.turn.commit.then(move || world.log_is_stored(&id, &attempt));
        }
        self.keep_in_cache(&attempt, &outcome);
        self.turn.orders.extend(lease.map(Order::Release));
        let outcome = self.as_its_conversation_stands(&attempt.path, outcome);
        self.apply(Event::Finished(attempt, outcome));
    }

    fn keep_in_cache(&mut self, attempt: &Attempt, outcome: &Outcome) {
        let Some((cache, secrets)) = self.to_cache.remove(&attempt.path) else { return };
        let Outcome::Succeeded { output, produced } = outcome else { return };
        // If a secret was set since the key was made, the task may have had either value.
        if self.world.secrets_digest(&secrets) != cache.secrets {
            return;
        }
        let at_ms = self.world.now_ms();
        let result = CachedResult {
            output: Some(to_value(output)),
            archive: produced.archive.clone(),
            warnings: produced.warnings.clone(),
            at_ms,
            until_ms: at_ms + cache.ttl.as_millis() as u64,
            namespace: self.summary.namespace.clone(),
        };
        self.turn.commit.add_cached(&cache.key, &result);
        let world = self.world.clone();
        self.turn.commit.then(move || world.cached(&cache.key, &result));
    }

    fn apply(&mut self, event: Event) {
        let now = self.world.now_ms();
        let effects = self.machine.apply(event, now);
        self.gather(effects, now);
    }

    fn gather(&mut self, effects: Vec<Effect>, now: Millis) {
        let (mut hits, mut helpers) = (Vec::new(), Vec::new());
        for effect in effects {
            match effect {
                Effect::Record(record) => self.turn.changes.push(to_change(&record, now)),
                Effect::HelperEnded { task, number, helper } => helpers.push((task, number, helper)),
                Effect::ForgetConversation(path) => self.forget_conversation(&path),
                Effect::Evaluate(evaluation) => self.evaluations.push_back(evaluation),
                Effect::Acquire { permit, held } => self.turn.orders.push(Order::Acquire { permit, held }),
                Effect::Stop { attempt, running } => self.turn.orders.push(Order::Stop { attempt, running }),
                Effect::Dispatch(assignment) => match self.cached(&assignment, now) {
                    Some(hit) => hits.push(Event::Cached {
                        attempt: assignment.attempt,
                        output: to_data(hit.output),
                        produced: Produced { archive: hit.archive, warnings: hit.warnings },
                    }),
                    None => {
                        let origin = self.restoring.as_ref().map_or(Origin::Fresh, |leases| {
                            Origin::Restored(leases.get(&*assignment.attempt.path).copied())
                        });
                        let job = Job {
                            run: self.id.clone(),
                            group: self.group.clone(),
                            workflow: Arc::clone(&self.workflow),
                            assignment,
                            origin,
                            secrets: Arc::clone(&self.secrets),
                            trace: self.trace,
                        };
                        self.turn.orders.push(Order::Dispatch(Box::new(job)));
                    }
                },
            }
        }
        hits.into_iter().for_each(|hit| self.apply(hit));
        helpers.into_iter().for_each(|(task, number, helper)| self.helper_ended(&task, number, &helper));
    }

    fn cached(&mut self, assignment: &Assignment, now: Millis) -> Option<CachedResult> {
        let cache = assignment.plan.cache.as_ref()?;
        let may_hit = cache.may_hit && !assignment.running;
        // A cache that cannot be read is one that misses.
        let hit = may_hit.then(|| self.world.records().cached(&cache.key).ok().flatten()).flatten();
        let hit = hit.filter(|hit| now < hit.until_ms.min(hit.at_ms + cache.ttl.as_millis() as u64));
        if hit.is_none() {
            let secrets = Wanted::by(&assignment.node, &self.workflow.namespace, &self.secrets);
            self.to_cache.insert(assignment.attempt.path.clone(), (cache.clone(), secrets));
        }
        hit
    }

    /// What the turn has made ready is evaluated in it, so that a result and the next step's dispatch share one commit.
    pub fn next_evaluation(&mut self) -> Option<Evaluation> {
        if self.turn.evaluations == EVALUATIONS_A_TURN {
            // A restored run must know all its tasks before it hears of any.
            self.restoring.as_ref().filter(|_| self.machine.is_restoring())?;
            self.turn.evaluations = 0;
        }
        self.turn.evaluations += 1;
        self.evaluations.pop_front()
    }

    pub fn evaluated(&mut self, evaluated: Evaluated) {
        self.apply(Event::Evaluated(evaluated));
    }

    /// Whether it needs another turn, whatever messages come.
    pub fn has_evaluations(&self) -> bool {
        !self.evaluations.is_empty()
    }

    pub fn machine(&self) -> &Run {
        &self.machine
    }

    fn note_questions(&mut self, changes: &[Change]) {
        let asked = !self.asking.is_empty();
        for change in changes {
            let _ =
                if asks(change) { self.asking.insert(change.path.clone()) } else { self.asking.remove(&change.path) };
        }
        if asked == self.asking.is_empty() {
            self.world.observe(&self.id, Seen::Asking(!asked));
        }
    }

    pub fn commit_turn(&mut self) {
        self.restoring = None;
        let Turn { mut commit, changes, orders, answer, .. } = std::mem::take(&mut self.turn);
        if let Some(ending) = changes.last().filter(|change| change.path.is_empty() && change.status().has_ended()) {
            (self.summary.status, self.summary.ended_at_ms) = (ending.status, ending.at_ms);
            commit.end_run(&self.id, &self.summary);
            self.world.observe(&self.id, Seen::End(&self.summary));
        }
        self.note_questions(&changes);
        let (has_ended, after) = (self.machine.has_ended(), self.sequence);
        self.sequence += changes.len() as u64;
        commit.add_changes(&self.summary.namespace, &self.id, after, changes);

        let is_awaited = has_ended || answer.is_some() || !orders.is_empty();
        let (world, id, group, workflow) =
            (self.world.clone(), self.id.clone(), self.group.clone(), Arc::clone(&self.workflow));
        let announce = move || {
            world.with_board(|board, now| {
                for order in orders {
                    match order {
                        Order::Acquire { permit, held } => board.acquire(&id, permit, held, (&workflow, &group), now),
                        Order::Dispatch(job) => board.add(*job, now),
                        Order::Confirm(lease) => board.confirm(lease, now),
                        Order::Stop { attempt, running } => board.stop(id.clone(), attempt, running, now),
                        Order::Release(lease) => board.recorded(lease, now),
                    }
                }
                if has_ended {
                    board.release_run(&id, now);
                }
            });
            world.committed(&id, has_ended);
            // The caller may have hung up.
            let _ = answer.map(|answer| answer.send(Ok(())));
        };
        if is_awaited {
            commit.then(announce)
        } else {
            commit.then_at_leisure(announce)
        }
        self.world.commit(commit);
    }
}

//! Feeds one run's state machine, and performs its effects in the order that keeps the store ahead of the world.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use droveway_proto::v1::{Lease, RunSummary};
use droveway_workflow::machine::{Assignment, Attempt, Effect, Evaluation, Event, Millis, Outcome, Permit, Run};
use ractor::{ActorRef, MessagingErr};
use tokio_util::task::AbortOnDropHandle;

use super::actor::Begin;
use super::evaluate::evaluate;
use super::{Answer, Finished, Message, Started, cache};
use crate::convert::{to_change, to_data, to_record, to_start, to_value};
use crate::dispatch::{Group, Job, Origin};
use crate::run_id::RunId;
use crate::store::{CachedResult, Change, Commit};
use crate::workflows::Compiled;
use crate::{Core, Error, Result, now_ms};

/// After this many evaluations the actor commits, and lets other messages in.
const EVALUATIONS_A_TURN: usize = 512;

type Timer = AbortOnDropHandle<Result<(), MessagingErr<Message>>>;

pub struct Driver {
    core: Arc<Core>,
    id: RunId,
    batch: Group,
    /// With whom its tasks share their turns.
    group: Group,
    workflow: Arc<Compiled>,
    summary: RunSummary,
    machine: Run,
    sequence: u64,
    evaluations: VecDeque<Evaluation>,
    is_continuing: bool,
    is_busy: bool,
    timer: Option<(Millis, Timer)>,
    /// While the run is being restored: the leases that were recorded, by path.
    restoring: Option<HashMap<String, Lease>>,
    /// Where and for how long the result of each task with `cache` is to be kept, by path.
    to_cache: HashMap<Arc<str>, (String, Duration)>,
    turn: Turn,
}

/// What the present turn has gathered.
#[derive(Default)]
struct Turn {
    commit: Commit,
    changes: Vec<Change>,
    orders: Vec<Order>,
    answer: Option<Answer>,
}

/// For the board, once the turn is on disk.
enum Order {
    Acquire { permit: Permit, held: bool },
    Dispatch(Box<Job>),
    Confirm(Lease),
    Stop { attempt: Attempt, running: bool },
    Release(Lease),
}

impl Driver {
    pub async fn begin(core: Arc<Core>, id: RunId, begin: Begin, answer: Answer) -> Result<Box<Self>> {
        let mut turn = Turn { answer: Some(answer), ..Turn::default() };
        let (workflow, header, summary, latest, sequence, cancel) = match begin {
            Begin::New(new) => {
                new.store(&mut turn.commit, true);
                (new.workflow, new.header, new.summary, None, 0, None)
            }
            Begin::FromStore { cancel } => {
                let run = id.clone();
                let (header, summary, (latest, sequence)) = core
                    .store
                    .read(move |store| Ok((store.header(&run)?, store.summary(&run)?, store.latest(&run)?)))
                    .await?;
                if sequence == 0 {
                    turn.commit.mark_active(&id, &header.batch, true);
                }
                (core.workflows.load(&header.workflow).await?, header, summary, Some(latest), sequence, cancel)
            }
        };
        let restoring = latest
            .as_ref()
            .map(|latest| latest.iter().filter_map(|change| Some((change.path.clone(), change.lease?))).collect());
        let (now, records, batch) =
            (now_ms(), latest.into_iter().flatten().map(to_record).collect(), Group::from(header.batch.as_str()));
        let (machine, effects) = Run::start(&workflow.workflow, to_start(&id, header), records, now);
        let mut driver = Box::new(Self {
            group: if batch.is_empty() { id.as_str().into() } else { batch.clone() },
            core,
            id,
            batch,
            workflow,
            summary,
            machine,
            sequence,
            evaluations: VecDeque::new(),
            is_continuing: false,
            is_busy: true,
            timer: None,
            restoring,
            to_cache: HashMap::new(),
            turn,
        });
        driver.gather(effects, now);
        cancel.into_iter().for_each(|force| driver.apply(Event::Cancel { force }));
        Ok(driver)
    }

    pub fn take(&mut self, message: Message) {
        match message {
            Message::Permitted => self.apply(Event::Permitted),
            Message::Started(started) => self.started(started),
            Message::Finished(finished) => self.finished(finished),
            Message::Cancel { force, answer } => {
                self.turn.answer = Some(answer);
                self.apply(Event::Cancel { force });
            }
            Message::Decide(decision, answer) => match self.machine.decide(decision, now_ms()) {
                Ok(effects) => {
                    self.turn.answer = Some(answer);
                    self.gather(effects, now_ms());
                }
                Err(refusal) => drop(answer.send(Err(Error::Invalid(refusal.to_string())))),
            },
            Message::Wake => {
                self.timer = None;
                self.apply(Event::Wake);
            }
            Message::Continue => self.is_continuing = false,
        }
    }

    fn started(&mut self, Started { attempt, worker, lease, must_confirm, rate }: Started) {
        self.apply(Event::Started(attempt));
        if let Some(started) = self.turn.changes.first_mut() {
            (started.worker, started.lease) = (worker.to_string(), Some(lease));
        }
        if let Some((key, period)) = rate {
            self.turn.commit.add_start(key, now_ms() + period.as_millis() as u64, lease);
        }
        self.turn.orders.extend(must_confirm.then_some(Order::Confirm(lease)));
    }

    fn finished(&mut self, Finished { attempt, outcome, log, lease }: Finished) {
        if let Some(log) = log {
            self.turn.commit.add_log(&self.id, &attempt.path, attempt.number, &log);
            let (core, id, attempt) = (Arc::clone(&self.core), self.id.clone(), attempt.clone());
            self.turn.commit.then(move || core.live_logs.discard(&id, &attempt));
        }
        if let (Some((key, ttl)), Outcome::Succeeded { output, archive }) =
            (self.to_cache.remove(&attempt.path), &outcome)
        {
            let (output, at_ms) = (Some(to_value(output)), now_ms());
            self.turn.commit.add_cached(
                &key,
                &CachedResult { output, archive: archive.clone(), at_ms, until_ms: at_ms + ttl.as_millis() as u64 },
            );
        }
        self.turn.orders.extend(lease.map(Order::Release));
        self.apply(Event::Finished(attempt, outcome));
    }

    fn apply(&mut self, event: Event) {
        let now = now_ms();
        let effects = self.machine.apply(event, now);
        self.gather(effects, now);
    }

    fn gather(&mut self, effects: Vec<Effect>, now: Millis) {
        let mut hits = Vec::new();
        for effect in effects {
            match effect {
                Effect::Record(record) => self.turn.changes.push(to_change(&record, now)),
                Effect::Evaluate(evaluation) => self.evaluations.push_back(evaluation),
                Effect::Acquire { permit, held } => self.turn.orders.push(Order::Acquire { permit, held }),
                Effect::Stop { attempt, running } => self.turn.orders.push(Order::Stop { attempt, running }),
                Effect::Dispatch(assignment) => match self.cached(&assignment, now) {
                    Some(hit) => hits.push(Event::Cached {
                        attempt: assignment.attempt,
                        output: to_data(hit.output),
                        archive: hit.archive,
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
                        };
                        self.turn.orders.push(Order::Dispatch(Box::new(job)));
                    }
                },
            }
        }
        hits.into_iter().for_each(|hit| self.apply(hit));
    }

    fn cached(&mut self, assignment: &Assignment, now: Millis) -> Option<CachedResult> {
        let (ttl, key) = (assignment.node.placement().cache_ttl?, cache::key(&self.workflow, assignment));
        // A cache that cannot be read is one that misses.
        let hit = self.core.store.cached(&key).ok().flatten();
        let hit = hit.filter(|hit| !assignment.running && now < hit.until_ms.min(hit.at_ms + ttl.as_millis() as u64));
        if hit.is_none() {
            self.to_cache.insert(assignment.attempt.path.clone(), (key, ttl));
        }
        hit
    }

    /// Evaluates what the turn has made ready, so that a result and the next step's dispatch share one commit.
    pub async fn finish_turn(&mut self, myself: &ActorRef<Message>) -> Result<()> {
        self.evaluate_some().await?;
        // A restored run must know all its tasks before it hears of any.
        while self.restoring.is_some() && !self.evaluations.is_empty() && self.machine.is_restoring() {
            self.evaluate_some().await?;
        }
        self.restoring = None;

        let is_busy = !(self.machine.is_idle() && self.evaluations.is_empty());
        if std::mem::replace(&mut self.is_busy, is_busy) != is_busy {
            self.core.runs.set_busy(&self.id, is_busy);
            super::admit(&self.core, &self.batch)?;
        }
        self.commit_turn();
        if self.machine.has_ended() {
            myself.stop(None);
        } else if !self.evaluations.is_empty() && !std::mem::replace(&mut self.is_continuing, true) {
            // The store sets the pace, or a large map of values would pile up in memory.
            self.core.store.commit_and_wait(Commit::default()).await?;
            let _ = myself.send_message(Message::Continue);
        }
        let wake = self.machine.next_wake();
        if wake != self.timer.as_ref().map(|(at, _)| *at) {
            let timer =
                |at: Millis| myself.send_after(Duration::from_millis(at.saturating_sub(now_ms())), || Message::Wake);
            self.timer = wake.map(|at| (at, AbortOnDropHandle::new(timer(at))));
        }
        Ok(())
    }

    async fn evaluate_some(&mut self) -> Result<()> {
        for _ in 0..EVALUATIONS_A_TURN {
            let Some(evaluation) = self.evaluations.pop_front() else { break };
            let evaluated = evaluate(&self.core, &self.id, evaluation).await?;
            self.apply(Event::Evaluated(evaluated));
        }
        Ok(())
    }

    fn commit_turn(&mut self) {
        let Turn { mut commit, changes, orders, answer } = std::mem::take(&mut self.turn);
        if let Some(ending) = changes.last().filter(|change| change.path.is_empty() && change.status().has_ended()) {
            (self.summary.status, self.summary.ended_at_ms) = (ending.status, ending.at_ms);
            commit.end_run(&self.id, &self.summary);
        }
        let (has_ended, after) = (self.machine.has_ended(), self.sequence);
        self.sequence += changes.len() as u64;
        commit.add_changes(&self.id, after, changes);

        let is_awaited = has_ended || answer.is_some() || !orders.is_empty();
        let (core, id, group, priority) =
            (Arc::clone(&self.core), self.id.clone(), self.group.clone(), self.workflow.workflow.priority());
        let announce = move || {
            core.dispatcher.with(|board, now| {
                for order in orders {
                    match order {
                        Order::Acquire { permit, held } => board.acquire(&id, permit, held, (priority, &group), now),
                        Order::Dispatch(job) => board.add(*job, now),
                        Order::Confirm(lease) => board.confirm(lease),
                        Order::Stop { attempt, running } => board.stop(id.clone(), attempt, running, now),
                        Order::Release(lease) => board.recorded(lease, now),
                    }
                }
                if has_ended {
                    board.release_run(&id, now);
                }
            });
            if has_ended {
                core.runs.forget(&id)
            } else {
                core.runs.mark_committed(&id)
            }
            // The caller may have hung up.
            let _ = answer.map(|answer| answer.send(Ok(())));
        };
        if is_awaited {
            commit.then(announce)
        } else {
            commit.then_at_leisure(announce)
        }
        self.core.store.commit(commit);
    }
}

//! Feeds one run's state machine, and performs its effects in the order that keeps the store ahead of the world.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use droveway_proto::v1::{Lease, RunSummary, Status};
use droveway_workflow::machine::{Attempt, Effect, Evaluation, Event, Millis, Run};
use droveway_workflow::{Data, Limits};
use ractor::{Actor, ActorProcessingErr, ActorRef, MessagingErr};
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;

use super::evaluate::evaluate;
use super::{Finished, Message};
use crate::convert::{to_change, to_data, to_record, to_value};
use crate::dispatch::{Job, Origin};
use crate::run_id::RunId;
use crate::store::{Change, Commit, Header};
use crate::workflows::Compiled;
use crate::{Core, Result, now_ms, workflow_limits};

/// After this many evaluations the actor commits, and lets other messages in.
const EVALUATIONS_A_TURN: usize = 512;

pub struct RunActor {
    pub core: Arc<Core>,
    pub id: RunId,
}

pub enum Start {
    New { workflow: Arc<Compiled>, inputs: Data },
    FromStore,
}

#[allow(clippy::large_enum_variant)]
pub enum State {
    /// Work is left to `post_start`, as only a failure from there on reaches the supervisor.
    Starting(Option<(Start, oneshot::Sender<()>)>),
    Driving(Driver),
}

impl Actor for RunActor {
    type Msg = Message;
    type State = State;
    type Arguments = (Start, oneshot::Sender<()>);

    async fn pre_start(&self, _: ActorRef<Message>, arguments: Self::Arguments) -> Result<State, ActorProcessingErr> {
        Ok(State::Starting(Some(arguments)))
    }

    async fn post_start(&self, myself: ActorRef<Message>, state: &mut State) -> Result<(), ActorProcessingErr> {
        let State::Starting(arguments) = state else { return Ok(()) };
        let Some((start, ready)) = arguments.take() else { return Ok(()) };
        let mut driver = match start {
            Start::New { workflow, inputs } => Driver::begin(self, workflow, inputs),
            Start::FromStore => Driver::restore(self).await?,
        };
        driver.answer = Some(ready);
        driver.finish_turn(&myself).await?;
        *state = State::Driving(driver);
        Ok(())
    }

    async fn handle(
        &self,
        myself: ActorRef<Message>,
        message: Message,
        state: &mut State,
    ) -> Result<(), ActorProcessingErr> {
        if let State::Driving(driver) = state {
            driver.take(message);
            driver.finish_turn(&myself).await?;
        }
        Ok(())
    }
}

type Timer = AbortOnDropHandle<Result<(), MessagingErr<Message>>>;

pub struct Driver {
    core: Arc<Core>,
    id: RunId,
    workflow: Arc<Compiled>,
    summary: RunSummary,
    machine: Run,
    sequence: u64,
    evaluations: VecDeque<Evaluation>,
    is_continuing: bool,
    timer: Option<(Millis, Timer)>,
    /// While the run is being restored: the leases that were recorded, by path.
    restoring: Option<HashMap<String, Lease>>,

    // What the present turn has gathered.
    commit: Commit,
    changes: Vec<Change>,
    orders: Vec<Order>,
    answer: Option<oneshot::Sender<()>>,
}

enum Order {
    Dispatch(Job),
    Stop { attempt: Attempt, running: bool },
    Release(Lease),
}

impl Driver {
    fn new(actor: &RunActor, workflow: Arc<Compiled>, summary: RunSummary, machine: Run) -> Self {
        Self {
            core: Arc::clone(&actor.core),
            id: actor.id.clone(),
            workflow,
            summary,
            machine,
            sequence: 0,
            evaluations: VecDeque::new(),
            is_continuing: false,
            timer: None,
            restoring: None,
            commit: Commit::default(),
            changes: Vec::new(),
            orders: Vec::new(),
            answer: None,
        }
    }

    fn begin(actor: &RunActor, workflow: Arc<Compiled>, inputs: Data) -> Self {
        let now = now_ms();
        let limits = workflow_limits(&actor.core.limits);
        let header = Header {
            workflow: workflow.digest.clone(),
            inputs: Some(to_value(&inputs)),
            map_items: limits.map_items,
            value_bytes: limits.value_bytes,
        };
        let summary = RunSummary {
            id: actor.id.to_string(),
            name: workflow.workflow.name().to_owned(),
            status: Status::Running.into(),
            created_at_ms: now,
            ..RunSummary::default()
        };
        let (machine, effects) = Run::start(&workflow.workflow, actor.id.as_str(), inputs, limits, Vec::new(), now);
        let mut driver = Self::new(actor, workflow, summary, machine);
        driver.commit.begin_run(&driver.id, &header, &driver.summary);
        driver.gather(effects, now);
        driver
    }

    async fn restore(actor: &RunActor) -> Result<Self> {
        let id = actor.id.clone();
        let read = actor.core.store.read(move |store| {
            let (mut latest, mut last) = (HashMap::new(), 0);
            for change in store.changes(&id, 0) {
                let (sequence, change) = change?;
                latest.insert(change.path.clone(), change);
                last = sequence;
            }
            Ok((store.header(&id)?, store.summary(&id)?, latest, last))
        });
        let (header, summary, latest, sequence) = read.await?;
        let workflow = actor.core.workflows.load(&header.workflow).await?;
        let leases = latest.iter().filter_map(|(path, change)| Some((path.clone(), change.lease?))).collect();
        let limits = Limits { map_items: header.map_items, value_bytes: header.value_bytes, ..Limits::default() };
        let (now, records) = (now_ms(), latest.into_values().map(to_record).collect());
        let (machine, effects) =
            Run::start(&workflow.workflow, actor.id.as_str(), to_data(header.inputs), limits, records, now);
        let mut driver = Self { sequence, restoring: Some(leases), ..Self::new(actor, workflow, summary, machine) };
        driver.gather(effects, now);
        Ok(driver)
    }

    fn take(&mut self, message: Message) {
        match message {
            Message::Started { attempt, worker, lease } => {
                self.apply(Event::Started(attempt));
                if let Some(started) = self.changes.first_mut() {
                    (started.worker, started.lease) = (worker.to_string(), Some(lease));
                }
            }
            Message::Finished(Finished { attempt, outcome, log, lease }) => {
                if let Some(log) = log {
                    self.commit.add_log(&self.id, &attempt.path, attempt.number, &log);
                    let (core, id, attempt) = (Arc::clone(&self.core), self.id.clone(), attempt.clone());
                    self.commit.then(move || core.live_logs.discard(&id, &attempt));
                }
                self.orders.extend(lease.map(Order::Release));
                self.apply(Event::Finished(attempt, outcome));
            }
            Message::Cancel(answer) => {
                self.answer = Some(answer);
                self.apply(Event::Cancel);
            }
            Message::Wake => {
                self.timer = None;
                self.apply(Event::Wake);
            }
            Message::Continue => self.is_continuing = false,
        }
    }

    fn apply(&mut self, event: Event) {
        let now = now_ms();
        let effects = self.machine.apply(event, now);
        self.gather(effects, now);
    }

    fn gather(&mut self, effects: Vec<Effect>, now: Millis) {
        for effect in effects {
            match effect {
                Effect::Record(record) => self.changes.push(to_change(&record, now)),
                Effect::Evaluate(evaluation) => self.evaluations.push_back(evaluation),
                Effect::Stop { attempt, running } => self.orders.push(Order::Stop { attempt, running }),
                Effect::Dispatch(assignment) => {
                    let origin = self.restoring.as_ref().map_or(Origin::Fresh, |leases| {
                        Origin::Restored(leases.get(&*assignment.attempt.path).copied())
                    });
                    self.orders.push(Order::Dispatch(Job {
                        run: self.id.clone(),
                        workflow: Arc::clone(&self.workflow),
                        assignment,
                        origin,
                    }));
                }
            }
        }
    }

    /// Evaluates what the turn has made ready, so that a result and the next step's dispatch share one commit.
    async fn finish_turn(&mut self, myself: &ActorRef<Message>) -> Result<()> {
        self.evaluate_some().await?;
        // A restored run must know all its tasks before it hears of any.
        while self.restoring.is_some() && !self.evaluations.is_empty() && self.machine.is_restoring() {
            self.evaluate_some().await?;
        }
        self.restoring = None;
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
            let evaluated = evaluate(&self.core.blobs, evaluation).await?;
            self.apply(Event::Evaluated(evaluated));
        }
        Ok(())
    }

    fn commit_turn(&mut self) {
        let (mut commit, changes) = (std::mem::take(&mut self.commit), std::mem::take(&mut self.changes));
        let (orders, answer) = (std::mem::take(&mut self.orders), self.answer.take());
        let ending = changes.last().filter(|change| change.path.is_empty() && change.status().has_ended());
        if let Some(ending) = ending {
            (self.summary.status, self.summary.ended_at_ms) = (ending.status, ending.at_ms);
            commit.end_run(&self.id, &self.summary);
        }
        let (has_ended, after) = (self.machine.has_ended(), self.sequence);
        self.sequence += changes.len() as u64;
        commit.add_changes(&self.id, after, changes);

        let is_awaited = has_ended || answer.is_some() || !orders.is_empty();
        let (core, id) = (Arc::clone(&self.core), self.id.clone());
        let announce = move || {
            core.dispatcher.with(|board, now| {
                for order in orders {
                    match order {
                        Order::Dispatch(job) => board.add(job, now),
                        Order::Stop { attempt, running } => board.stop(id.clone(), attempt, running, now),
                        Order::Release(lease) => board.recorded(lease, now),
                    }
                }
            });
            if has_ended {
                core.runs.forget(&id)
            } else {
                core.runs.mark_committed(&id)
            }
            // The caller may have hung up.
            let _ = answer.map(|answer| answer.send(()));
        };
        if is_awaited {
            commit.then(announce)
        } else {
            commit.then_at_leisure(announce)
        }
        self.core.store.commit(commit);
    }
}

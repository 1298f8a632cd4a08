//! One turn: a message, the effects that come of it, and their commit.

use std::sync::Arc;

use droveway_workflow::machine::{Assignment, Decision, Effect, Evaluated, Evaluation, Event, Millis};

use super::state::{Driver, Turn, awaits_approval};
use super::world::{ChildOrder, Observation, World};
use crate::convert::to_change;
use crate::dispatch::{Command, Finished, Job, Notice, Origin, RunPermit, Started};
use crate::run_id::RunId;
use crate::runs::message::{Cancel, Message, Request};
use crate::store::{Act, CachedResult, Change, Mutation, RateStart, log_name};
use crate::{Error, Result};

/// After this many evaluations the run commits, and lets other messages in.
const EVALUATIONS_A_TURN: usize = 512;

impl<W: World> Driver<W> {
    pub fn handle(&mut self, message: Message) {
        assert!(self.turn.changes.is_empty(), "the last turn of {} was not committed", self.id);
        if message.is_from_others() {
            self.received = self.received.wrapping_add(1);
        }
        match message {
            Message::Notice(Notice::Permitted) => self.apply(Event::Permitted),
            Message::Notice(Notice::Started(started)) => self.started(started),
            Message::Notice(Notice::Finished(finished)) => self.finished(finished),
            Message::Request(request, reply) => match self.handle_request(*request) {
                Ok(()) => self.turn.reply = Some(reply),
                refused => reply.send(refused),
            },
            Message::ChildEnded(child, Some(ending)) => self.apply(Event::ChildEnded(child.as_str().into(), *ending)),
            Message::Wake => self.apply(Event::Wake),
            Message::Continue | Message::Idle | Message::ChildEnded(_, None) => {}
        }
    }

    fn handle_request(&mut self, request: Request) -> Result<()> {
        // A request that wakes a dormant run is ahead of the run's timer, and must not get past a timeout.
        if self.machine.next_wake().is_some_and(|at| at <= self.world.now_ms()) {
            self.apply(Event::Wake);
        }
        match request {
            Request::Cancel(cancel) => self.cancel(cancel),
            Request::Decide { decision, act } if self.is_agent(&decision.path) => {
                self.decide_for_agent(decision, act)?
            }
            Request::Decide { decision, act } => self.decide(decision, act)?,
            Request::Instruct { path, instruction, images, act } => self.instruct(&path, instruction, images, act)?,
            Request::Exchange { attempt, request } => self.exchange(&attempt, request)?,
            Request::Expire => self.expire()?,
        }
        Ok(())
    }

    pub fn cancel(&mut self, Cancel { force, act }: Cancel) {
        self.turn.commit.note(act);
        self.apply(Event::Cancel { force });
    }

    fn decide(&mut self, decision: Decision, act: Act) -> Result<()> {
        let now = self.world.now_ms();
        let effects = self.machine.decide(decision, now).map_err(Error::invalid)?;
        self.turn.commit.note(Some(act));
        self.perform(effects, now);
        Ok(())
    }

    fn started(&mut self, Started { attempt, worker_name, holder, must_confirm, rate }: Started) {
        let lease = holder.lease;
        self.apply(Event::Started(attempt));
        if let Some(change) = self.turn.changes.first_mut() {
            change.worker = worker_name.to_string();
            change.worker_id = holder.worker.to_string();
            change.lease = Some(lease);
        }
        if let Some((permit, period)) = rate {
            let until_ms = self.world.now_ms() + period.as_millis() as u64;
            let start = RateStart { key: permit.key, until_ms, namespace: self.summary.namespace.clone() };
            self.turn.commit.add(Mutation::PutRateStart { lease, start });
        }
        if must_confirm {
            self.turn.commands.push(Command::Confirm(lease));
        }
    }

    fn finished(&mut self, Finished { attempt, outcome, log, usage, lease }: Finished) {
        self.world.observe(&self.id, Observation::AttemptEnded(&outcome));
        if let Some(log) = log {
            let name = log_name(&attempt.path, attempt.number);
            self.turn.commit.add(Mutation::PutLog { run: self.id.clone(), name, log });
            let world = self.world.clone();
            let run = self.id.clone();
            let attempt = attempt.clone();
            self.turn.commit.then(move || world.log_is_stored(&run, &attempt));
        }
        self.add_to_cache(&attempt, &outcome);
        self.turn.commands.push(match lease {
            Some(lease) => Command::Recorded(lease),
            // An actor that has just restarted may have put it on the board again, unaware that it was lost.
            None => Command::Stop { attempt: attempt.clone(), running: false },
        });
        let outcome = self.reconcile_with_conversation(&attempt.path, outcome);
        let path = Arc::clone(&attempt.path);
        self.apply(Event::Finished(attempt, outcome));
        if let Some(change) = self.turn.changes.iter_mut().rfind(|change| change.path == *path) {
            change.usage = usage;
        }
    }

    pub(super) fn apply(&mut self, event: Event) {
        let now = self.world.now_ms();
        let effects = self.machine.apply(event, now);
        self.perform(effects, now);
    }

    pub(super) fn perform(&mut self, effects: Vec<Effect>, now: Millis) {
        // These two feed the machine again, so they wait until the records before them are gathered.
        let mut cache_hits = Vec::new();
        let mut ended_subagents = Vec::new();
        for effect in effects {
            match effect {
                Effect::Record(record) => self.turn.changes.push(to_change(&record, now)),
                Effect::Evaluate(evaluation) => self.evaluations.push_back(evaluation),
                Effect::Acquire { permit, held } => self.turn.commands.push(Command::Acquire(RunPermit {
                    namespace: self.workflow.namespace.clone(),
                    permit,
                    is_held: held,
                    priority: self.workflow.workflow.priority(),
                    group: self.group.clone(),
                })),
                Effect::Dispatch(assignment) => match self.cache_hit(&assignment, now) {
                    Some(hit) => cache_hits.push(hit),
                    None => self.dispatch(assignment),
                },
                Effect::Stop { attempt, running } => self.turn.commands.push(Command::Stop { attempt, running }),
                Effect::FollowChild(child) => self.follow_child(&child),
                Effect::CancelChild { child, force } => self.order_child(&child, ChildOrder::Cancel { force }),
                Effect::ForgetConversation(path) => self.forget_conversation(&path),
                Effect::SubagentEnded { task, number, subagent } => ended_subagents.push((task, number, subagent)),
            }
        }
        for hit in cache_hits {
            self.apply(hit);
        }
        for (task, number, subagent) in ended_subagents {
            self.subagent_ended(&task, number, &subagent);
        }
    }

    fn dispatch(&mut self, assignment: Assignment) {
        let origin = match &self.turn.recorded_holders {
            Some(holders) => Origin::Restored(holders.get(&*assignment.attempt.path).cloned()),
            None => Origin::Fresh,
        };
        self.turn.commands.push(Command::Add(Box::new(Job {
            run: self.id.clone(),
            group: self.group.clone(),
            workflow: Arc::clone(&self.workflow),
            assignment,
            origin,
            secrets: Arc::clone(&self.secrets),
            trace: self.trace,
        })));
    }

    /// What the turn has made ready is evaluated in it, so that a result and the next step's dispatch share one commit.
    pub fn next_evaluation(&mut self) -> Option<Evaluation> {
        if self.turn.evaluations == EVALUATIONS_A_TURN {
            // A restored run must know all its tasks before it hears of any.
            let is_restoring = self.turn.recorded_holders.is_some() && self.machine.is_restoring();
            if !is_restoring {
                return None;
            }
            self.turn.evaluations = 0;
        }
        self.turn.evaluations += 1;
        self.evaluations.pop_front()
    }

    /// `cached` is what the cache has under the key of the task that was evaluated.
    pub fn evaluated(&mut self, evaluated: Evaluated, cached: Option<CachedResult>) {
        self.turn.cached = cached;
        self.apply(Event::Evaluated(evaluated));
        self.turn.cached = None;
    }

    fn note_approvals(&mut self, changes: &[Change]) {
        let before = self.awaiting_approval.len();
        for change in changes {
            if awaits_approval(change) {
                self.awaiting_approval.insert(change.path.clone());
            } else {
                self.awaiting_approval.remove(&change.path);
            }
        }
        let count = self.awaiting_approval.len();
        if count != before {
            self.world.observe(&self.id, Observation::AwaitingApproval { count, owner: &self.summary.owner });
        }
    }

    pub fn commit_turn(&mut self) {
        let Turn { mut commit, changes, mut commands, reply, child_orders, .. } = std::mem::take(&mut self.turn);
        let has_ended = self.machine.has_ended();
        if let Some(ending) = changes.last().filter(|change| change.path.is_empty() && change.status().has_ended()) {
            assert!(has_ended, "{} goes on after the record of its end", self.id);
            commit.end_run(self.id.clone(), &mut self.summary, ending);
            self.world.observe(&self.id, Observation::RunEnded(&self.summary));
        } else if let Some(own) = changes.iter().rfind(|change| change.path.is_empty()) {
            commit.mark_stopping(&self.id, &mut self.summary, own);
        }
        if let Some(Command::Recorded(lease)) = commands.first() {
            commands.push(Command::Followed(*lease));
        }
        if has_ended {
            commands.push(Command::EndRun);
        }
        self.note_approvals(&changes);
        let after = self.sequence;
        self.sequence += changes.len() as u64;
        commit.add_changes(&self.summary.namespace, &self.id, after, changes);

        let is_urgent = reply.is_some() || !commands.is_empty() || !child_orders.is_empty();
        let parent: Option<RunId> =
            Some(&self.summary.parent).filter(|id| has_ended && !id.is_empty()).and_then(|id| id.parse().ok());
        let world = self.world.clone();
        let run = self.id.clone();
        // The store's writer calls this after the sync. From here the commands reach `Dispatcher::execute`.
        let announce = move || {
            world.dispatch(&run, commands);
            for (child, order) in child_orders {
                world.order_child(&run, child, order);
            }
            world.committed(&run, has_ended);
            parent.inspect(|parent| world.child_ended(parent, &run));
            if let Some(reply) = reply {
                reply.send(Ok(()));
            }
        };
        if is_urgent {
            commit.then(announce)
        } else {
            commit.then_deferred(announce)
        }
        self.world.commit(commit);
    }
}

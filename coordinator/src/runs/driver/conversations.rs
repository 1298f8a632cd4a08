//! Keeps the conversations of a run's agents. Each change shares a commit with what it does to their tasks.

use std::sync::Arc;

use droveway_proto::v1::{Entry, ExchangeRequest, Session, Value};
use droveway_workflow::conversation::data::{Asks, Spent, SubagentAnswer, spawn_id};
use droveway_workflow::conversation::{self, Answer, Conversation, EventName, Instruction, Phase, RequestKind};
use droveway_workflow::machine::{Approval, Attempt, Decision, Event, Outcome, Pause, Record, Refusal, Status};
use droveway_workflow::path;

use super::state::Driver;
use super::world::World;
use crate::runs::new_run::SESSION_NODE;
use crate::store::{Act, Folded, Mutation, conversation_name, inline_event};
use crate::{Error, Result};

/// What the conversation asks of a person, and until when.
fn asked(conversation: &Conversation) -> Option<(u64, Approval)> {
    let request = conversation.request.as_ref()?;
    Some((request.deadline(), Approval::of(request.to_json())))
}

impl<W: World> Driver<W> {
    pub(super) fn is_agent(&self, path: &str) -> bool {
        self.machine.node_of_task(path).is_some_and(|node| node.is_agent())
    }

    fn is_session(&self, path: &str) -> bool {
        !self.summary.owner.is_empty() && path == SESSION_NODE
    }

    fn folded(&mut self, path: &Arc<str>) -> &mut Folded {
        assert!(self.unloaded_conversations.is_empty(), "a conversation of {} is needed before it is read", self.id);
        self.conversations.entry(path.clone()).or_default()
    }

    pub(super) fn instruct(
        &mut self,
        path: &Arc<str>,
        instruction: Instruction,
        images: Option<Value>,
        act: Act,
    ) -> Result<()> {
        if !self.is_agent(path) {
            return Err(Error::Invalid(format!(
                "no agent is at work at `{path}`: it has ended, or has not been reached"
            )));
        }
        self.settle(path);
        let mut events =
            self.folded(path).conversation.handle(instruction, &act.entry.actor).map_err(Error::invalid)?;
        let message = events.split_off(events.len().saturating_sub(1));
        self.add_events(path, events);
        if images.is_some() {
            self.add(path, Entry { name: EventName::Images.as_str().to_owned(), data: images, ..Entry::default() });
        }
        self.add_events(path, message);
        self.turn.commit.note(Some(act));
        self.settle(path);
        Ok(())
    }

    pub(super) fn expire(&mut self) -> Result<()> {
        let Folded { conversation, active_at_ms, .. } = self.folded(&SESSION_NODE.into());
        let is_idle = conversation.state.is_idle() && !conversation.has_work();
        let active_at_ms = (*active_at_ms).unwrap_or(self.summary.created_at_ms);
        if !is_idle || self.world.now_ms() < active_at_ms.saturating_add(self.ttl_ms) {
            return Err(Error::Conflict("the session is in use".to_owned()));
        }
        self.apply(Event::Cancel { force: true });
        Ok(())
    }

    /// With those of its sub-agents.
    pub(super) fn forget_conversation(&mut self, task: &Arc<str>) {
        for path in std::iter::once(task.clone()).chain((1..).map(|number| path::of_subagent(task, number))) {
            if std::mem::take(self.folded(&path)).last_id == 0 {
                return;
            }
            self.turn
                .commit
                .add(Mutation::RemoveConversation { run: self.id.clone(), conversation: conversation_name(&path) });
        }
    }

    /// `droveway approve` and `reject` decide all items of a request.
    pub(super) fn decide_for_agent(&mut self, decision: Decision, act: Act) -> Result<()> {
        let path = Arc::from(decision.path.as_str());
        let Some((_, approval)) = asked(&self.folded(&path).conversation) else {
            return Err(Error::invalid(Refusal::NotWaiting(decision.path)));
        };
        approval.check(decision.digest).map_err(Error::invalid)?;
        if decision.value.is_some() {
            return Err(Error::invalid(Refusal::TakesNoValue(decision.path)));
        }
        let answer = Answer { approve: decision.approves, reason: decision.comment, ..Answer::default() };
        self.instruct(&path, Instruction::Answer(answer), None, act)
    }

    pub(super) fn exchange(&mut self, attempt: &Attempt, request: ExchangeRequest) -> Result<()> {
        let ExchangeRequest { lease, serial, entries, drain, .. } = request;
        let path = &attempt.path;
        if !self.machine.is_current(attempt) {
            return Err(Error::Invalid("the attempt is over".to_owned()));
        }
        if !self.folded(path).exchange.is_some_and(|(last, done)| Some(last) == lease && serial <= done) {
            for entry in entries {
                let target = if entry.subagent == 0 { path.clone() } else { path::of_subagent(path, entry.subagent) };
                self.add(&target, Entry { lease, serial, subagent: 0, ..entry });
            }
        }
        if drain {
            let mut events = self.folded(path).conversation.drain();
            // A task drains before each call to its model, and that is when it must know this.
            let tokens = self.tokens_of_family(path);
            if tokens > self.folded(path).conversation.tokens {
                events.push(conversation::Event::Spent(Spent { tokens }));
            }
            self.add_events(path, events);
        }
        self.settle(path);
        Ok(())
    }

    /// What an agent and all its sub-agents have used. `path` is that of any of them.
    fn tokens_of_family(&mut self, path: &Arc<str>) -> u64 {
        let parent = path::split_subagent(path).filter(|(task, _)| self.is_agent(task));
        let parent = parent.map_or_else(|| path.clone(), |(task, _)| task.into());
        let Conversation { tokens, subagents, .. } = &self.folded(&parent).conversation;
        let settled = *tokens;
        let under_way: Vec<_> = subagents.iter().map(|subagent| path::of_subagent(&parent, subagent.number)).collect();
        under_way.iter().map(|path| self.folded(path).conversation.tokens).fold(settled, u64::saturating_add)
    }

    fn add_events(&mut self, path: &Arc<str>, events: Vec<conversation::Event>) {
        for event in events {
            let name = event.stored_name().to_owned();
            let data = Some(Value::json(event.stored_data().to_string()));
            self.add(path, Entry { name, data, ..Entry::default() });
        }
    }

    fn add(&mut self, path: &Arc<str>, mut entry: Entry) {
        (entry.id, entry.at_ms) = (self.folded(path).last_id + 1, self.world.now_ms());
        let name = EventName::of(&entry.name);
        // The deadline is by this clock, which also decides whether an answer is in time.
        if name.is_request()
            && let conversation::Event::Request(request) = inline_event(&entry)
            && let Some(request) = request.starting_at(entry.at_ms)
        {
            entry.data = Some(Value::json(request.to_json()));
        }
        let event = self.folded(path).add(&entry);
        if self.is_session(path) && !name.is_delta() {
            let Conversation { title, state, .. } = &self.folded(path).conversation;
            let title = title.clone();
            let state = state.name().to_owned();
            let id = self.id.to_string();
            let owner = self.summary.owner.clone();
            let session = Session { id, owner, title, state, active_at_ms: entry.at_ms, ttl_ms: self.ttl_ms };
            self.turn.commit.add(Mutation::PutSession { run: self.id.clone(), session });
        }
        self.turn.commit.add(Mutation::AddEntry { run: self.id.clone(), conversation: conversation_name(path), entry });
        match event {
            conversation::Event::Subagent(phase @ Phase::Started { .. }) => {
                self.apply(Event::StartSubagent(path.clone(), phase.number()))
            }
            conversation::Event::Subagent(phase @ Phase::Stopping { .. }) => {
                self.apply(Event::CancelSubagent(path::of_subagent(path, phase.number())))
            }
            conversation::Event::Request(request) if request.kind() == RequestKind::Approval => {
                if let Some((task, number)) = path::split_subagent(path).filter(|(task, _)| self.is_agent(task)) {
                    let asks = Asks { spawn_id: spawn_id(number), path: path.to_string(), request };
                    self.add_events(&task.into(), vec![conversation::Event::Subagent(Phase::Asks(asks))]);
                }
            }
            _ => {}
        }
    }

    /// Adds what follows by itself, and has the task go on if it must.
    fn settle(&mut self, path: &Arc<str>) {
        let now = self.world.now_ms();
        while self.is_agent(path)
            && let Some(due) = self.folded(path).conversation.due(now)
        {
            self.add_events(path, vec![due]);
        }
        if self.needs_a_worker(path) {
            self.apply(Event::ResumeTask(path.clone()));
        }
    }

    /// An agent that is no session also needs one in order to end.
    fn needs_a_worker(&mut self, path: &Arc<str>) -> bool {
        let is_session = self.is_session(path);
        let conversation = &self.folded(path).conversation;
        conversation.has_work() || (!is_session && conversation.state.is_idle() && conversation.subagents.is_empty())
    }

    /// A message or a decision may have come while the task's result was on its way.
    pub(super) fn reconcile_with_conversation(&mut self, path: &Arc<str>, outcome: Outcome) -> Outcome {
        match outcome {
            _ if !self.is_agent(path) => outcome,
            Outcome::Succeeded { .. } if self.folded(path).conversation.has_work() => Outcome::Paused(Pause::Briefly),
            Outcome::Paused(_) if self.needs_a_worker(path) => Outcome::Paused(Pause::Briefly),
            Outcome::Paused(Pause::Until(_)) => Outcome::Paused(Pause::Until(asked(&self.folded(path).conversation))),
            outcome => outcome,
        }
    }

    pub(super) fn subagent_ended(&mut self, task: &Arc<str>, number: u32, subagent: &Record) {
        let reason = if subagent.status == Status::Cancelled { SubagentAnswer::ABORTED } else { "error" };
        let mut failed = SubagentAnswer::failed(subagent.error.as_ref().map(|error| error.message.clone()), reason);
        failed.tokens = Some(self.folded(&subagent.path).conversation.tokens).filter(|tokens| *tokens > 0);
        let answer =
            self.folded(&subagent.path).conversation.answer.take().filter(|_| subagent.status == Status::Succeeded);
        let events = self.folded(task).conversation.subagent_ended(number, answer.unwrap_or_else(|| failed.into()));
        self.add_events(task, events);
        self.settle(task);
    }
}

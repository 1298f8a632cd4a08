//! The state of an agent's conversation, folded from its events.
//!
//! The events are one ordered list that the agent's task and people both add to, through the run's actor. The actor
//! and the task fold it alike. A private event is the task's own, and is shown to nobody.

pub mod data;
mod events;
mod instructions;
mod names;

use serde::Serialize;
use serde_json::Value;

pub use data::{Item, Phase, Request};
pub use events::Event;
pub use instructions::{Answer, Instruction, Refusal};
pub use names::{EventName, RequestKind};

use self::data::{Finished, Message, SubagentAnswer, Undecided, Verbatim, spawn_id};
use crate::agent::Mode;
use crate::machine::Millis;

/// So many times in a row may a notice wake a conversation that nobody has spoken to.
const WAKES_MAX: u32 = 3;
/// Of the limit on sub-agents, so many places are for those that their parent waits for.
pub const FOREGROUND_PLACES: usize = 2;
pub const TITLE_CHARS: usize = 80;

/// A field of free-form JSON, such as a tool's arguments, that holds text; empty if it does not.
pub fn text<'a>(data: &'a Value, key: &str) -> &'a str {
    data[key].as_str().unwrap_or_default()
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum State {
    Running,
    PendingApproval,
    #[default]
    Ended,
    Error,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::PendingApproval => "pending_approval",
            Self::Ended => "ended",
            Self::Error => "error",
        }
    }

    pub fn is_idle(self) -> bool {
        matches!(self, Self::Ended | Self::Error)
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Queued {
    pub id: String,
    pub text: String,
    pub is_notice: bool,
}

#[derive(Clone, Debug)]
pub struct Subagent {
    pub number: u32,
    is_background: bool,
    has_started: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Interrupt {
    Stop,
    Flush,
}

#[derive(Default)]
pub struct Conversation {
    pub state: State,
    pub title: String,
    /// The last that a message asked for.
    pub mode: Option<Mode>,
    pub model: Option<String>,
    /// Used by its own calls, and by those of its sub-agents that have ended.
    pub tokens: u64,
    pub queue: Vec<Queued>,
    pub request: Option<Request>,
    /// For the task to carry out.
    pub interrupt: Option<Interrupt>,
    /// Those that have not ended.
    pub subagents: Vec<Subagent>,
    pub subagents_spawned: u32,
    /// A sub-agent's own.
    pub answer: Option<Verbatim<SubagentAnswer>>,
    subagents_max: Option<usize>,
    subagents_affordable: Option<usize>,
    ever_queued: u64,
    wakes: u32,
    /// It was stopped, or nobody decided: only a person starts it again.
    is_held: bool,
}

impl Conversation {
    /// Whether [`Conversation::apply`] reads the data of such an event.
    pub fn reads(name: EventName) -> bool {
        matches!(name, EventName::UserMessage | EventName::Subagent | EventName::Interrupt | EventName::Answer)
            || name == EventName::Usage
            || name.changes_the_queue()
            || name.is_request()
    }

    pub fn apply(&mut self, event: &Event) {
        match event {
            Event::UserMessage(message) => {
                if self.title.is_empty() {
                    self.title = message.text.lines().next().unwrap_or_default().chars().take(TITLE_CHARS).collect();
                }
                self.state = State::Running;
                self.wakes = 0;
                self.is_held = false;
                self.mode = message.mode.get().copied().or(self.mode);
                self.model = message.model.clone().or(self.model.take());
            }
            Event::Turn => {
                self.state = State::Running;
                self.wakes += 1;
                self.is_held = false;
            }
            Event::SteerQueued(steer) => {
                self.enqueue(Queued { id: steer.id.clone(), text: steer.text.clone(), is_notice: false });
                self.mode = steer.mode.or(self.mode);
                self.model = steer.model.clone().or(self.model.take());
            }
            Event::Usage(usage) => self.spend(usage.input_tokens.saturating_add(usage.output_tokens)),
            Event::NotifyQueued(notice) => {
                self.enqueue(Queued { id: notice.id.clone(), text: notice.text.clone(), is_notice: true });
            }
            Event::SteerUpdated(message) => {
                for queued in self.queue.iter_mut().filter(|queued| queued.id == message.id) {
                    queued.text = message.text.clone();
                }
            }
            Event::SteerRemoved(removal) => self.dequeue(&removal.id),
            Event::SteerInjected(message) => {
                self.wakes = 0;
                self.dequeue(&message.id);
            }
            Event::NotifyInjected(notice) => self.dequeue(&notice.id),
            Event::SteerReordered(order) => {
                self.queue.sort_by_cached_key(|queued| order.ids.iter().position(|id| *id == queued.id));
            }
            Event::Interrupt(interrupt) => {
                self.interrupt = Some(if interrupt.flush { Interrupt::Flush } else { Interrupt::Stop });
                self.state = State::Running;
                self.request = None;
            }
            Event::Interrupted => {
                self.state = State::Ended;
                self.interrupt = None;
            }
            Event::SessionEnd(_) => self.state = State::Ended,
            Event::Error(_) => {
                self.state = State::Error;
                self.interrupt = None;
            }
            Event::Subagent(phase) => self.apply_to_subagent(phase),
            Event::Answer(answer) => self.answer = Some(answer.clone()),
            Event::Request(request) if self.interrupt.is_none() => {
                self.request = Some(request.clone());
                self.state = State::PendingApproval;
            }
            Event::ApprovalDecision(_) | Event::PlanDecision(_) | Event::AskUserDecision(_) => {
                self.state = State::Running;
                self.request = None;
            }
            Event::ApprovalTimeout(_) | Event::PlanTimeout(_) | Event::AskUserTimeout(_) => {
                self.state = State::Ended;
                self.request = None;
                self.is_held = true;
            }
            _ => {}
        }
    }

    fn spend(&mut self, tokens: u64) {
        self.tokens = self.tokens.saturating_add(tokens);
    }

    fn enqueue(&mut self, queued: Queued) {
        self.ever_queued += 1;
        self.queue.push(queued);
    }

    fn dequeue(&mut self, id: &str) {
        self.queue.retain(|queued| queued.id != id);
    }

    fn apply_to_subagent(&mut self, phase: &Phase) {
        let number = phase.number();
        match phase {
            Phase::Spawned(spawned) => {
                self.subagents_spawned = number;
                self.subagents_max = spawned.limit;
                self.subagents_affordable = spawned.affordable;
                self.subagents.push(Subagent { number, is_background: spawned.background, has_started: false });
            }
            Phase::Started { .. } => {
                self.subagents.iter_mut().for_each(|subagent| subagent.has_started |= subagent.number == number)
            }
            Phase::Finished(finished) => {
                self.subagents.retain(|subagent| subagent.number != number);
                self.spend(finished.answer.tokens.unwrap_or(0));
            }
            _ => {}
        }
    }

    /// Whether its task has anything to do.
    pub fn has_work(&self) -> bool {
        let may_wake = |queued: &Queued| !queued.is_notice || self.wakes < WAKES_MAX;
        self.interrupt.is_some()
            || match self.state {
                State::Running => self.subagents.iter().all(|subagent| subagent.is_background),
                State::Ended => !self.is_held && self.queue.iter().any(may_wake),
                State::PendingApproval | State::Error => false,
            }
    }

    /// The next event that follows by itself: a request's timeout, or the start of a sub-agent that has room.
    pub fn due(&self, now: Millis) -> Option<Event> {
        if let Some(request) = self.request.as_ref().filter(|request| request.deadline() <= now) {
            let undecided = Undecided { approval_id: request.terms().approval_id.clone() };
            return Some(match request.kind() {
                RequestKind::Approval => Event::ApprovalTimeout(undecided),
                RequestKind::Plan => Event::PlanTimeout(undecided),
                RequestKind::AskUser => Event::AskUserTimeout(undecided),
            });
        }
        let started = || self.subagents.iter().filter(|subagent| subagent.has_started);
        let all = started().count();
        if self.subagents_affordable.is_some_and(|affordable| all >= affordable) {
            return None;
        }
        let background = started().filter(|subagent| subagent.is_background).count();
        let has_room = |subagent: &&Subagent| {
            self.subagents_max
                .is_none_or(|limit| all < limit && (!subagent.is_background || background + FOREGROUND_PLACES < limit))
        };
        self.subagents
            .iter()
            .filter(|subagent| !subagent.has_started)
            .find(has_room)
            .map(|subagent| Event::Subagent(Phase::Started { spawn_id: spawn_id(subagent.number) }))
    }

    /// The events that move the queue into the history.
    pub fn drain(&self) -> Vec<Event> {
        let injected = |Queued { id, text, is_notice }: &Queued| {
            let message = Message { id: id.clone(), text: text.clone() };
            if *is_notice { Event::NotifyInjected(message) } else { Event::SteerInjected(message) }
        };
        self.queue.iter().map(injected).collect()
    }

    pub fn subagent_ended(&self, number: u32, answer: Verbatim<SubagentAnswer>) -> Vec<Event> {
        let Some(subagent) = self.subagents.iter().find(|subagent| subagent.number == number) else {
            return Vec::new();
        };
        let how = if answer.ok { answer.text.as_ref() } else { answer.error.get() };
        let how = how.map_or("", String::as_str);
        let text = format!("The background sub-agent sp{number} has ended ({}): {how}", answer.stop_reason);
        let notice = Event::NotifyQueued(Message { id: self.next_queue_id(), text });
        let is_told = subagent.is_background && answer.stop_reason != SubagentAnswer::ABORTED;
        [subagent.finished(answer)].into_iter().chain(is_told.then_some(notice)).collect()
    }

    fn next_queue_id(&self) -> String {
        format!("q{}", self.ever_queued + 1)
    }
}

impl Subagent {
    fn finished(&self, answer: Verbatim<SubagentAnswer>) -> Event {
        Event::Subagent(Phase::Finished(Finished { answer, spawn_id: spawn_id(self.number) }))
    }
}

#[cfg(test)]
mod tests;

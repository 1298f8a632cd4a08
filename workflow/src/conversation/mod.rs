//! The state of an agent's conversation, folded from its events.
//!
//! The events are one ordered list that the agent's task and people both add to, through the run's actor. The actor
//! and the task fold it alike. A private event is the task's own, and is shown to nobody.

mod events;
mod instructions;

use serde::Serialize;
use serde_json::{Value, json};

pub use events::{EventName, Phase, RequestKind};
pub use instructions::{Answer, Instruction, Item, Refusal};

use crate::agent::Mode;
use crate::machine::Millis;

/// So many times in a row may a notice wake a conversation that nobody has spoken to.
const WAKES_MAX: u32 = 3;
/// Of the limit on sub-agents, so many places are for those that their parent waits for.
pub const FOREGROUND_PLACES: usize = 2;
const TITLE_CHARS: usize = 80;

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub name: EventName,
    pub data: Value,
}

pub fn event(name: EventName, data: Value) -> Event {
    Event { name, data }
}

/// A field that holds text; empty if it does not.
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

/// An approval, a plan or a question that waits for a person.
#[derive(Clone, Debug)]
pub struct Request {
    pub kind: RequestKind,
    pub deadline: Millis,
    pub data: Value,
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
    pub queue: Vec<Queued>,
    pub request: Option<Request>,
    /// For the task to carry out.
    pub interrupt: Option<Interrupt>,
    /// Those that have not ended.
    pub subagents: Vec<Subagent>,
    pub subagents_spawned: u32,
    /// A sub-agent's own.
    pub answer: Option<Value>,
    subagents_max: Option<usize>,
    ever_queued: u64,
    wakes: u32,
    /// It was stopped, or nobody decided: only a person starts it again.
    is_held: bool,
}

impl Conversation {
    /// Whether [`Conversation::apply`] reads the data of such an event.
    pub fn reads(name: EventName) -> bool {
        matches!(name, EventName::UserMessage | EventName::Subagent | EventName::Interrupt | EventName::Answer)
            || name.changes_the_queue()
            || name.is_request()
    }

    pub fn apply(&mut self, name: EventName, data: &Value) {
        let id = text(data, "id");
        match name {
            EventName::UserMessage => {
                if self.title.is_empty() {
                    self.title =
                        text(data, "text").lines().next().unwrap_or_default().chars().take(TITLE_CHARS).collect();
                }
                self.state = State::Running;
                self.wakes = 0;
                self.is_held = false;
            }
            EventName::Turn => (self.state, self.wakes, self.is_held) = (State::Running, self.wakes + 1, false),
            EventName::SteerQueued | EventName::NotifyQueued => {
                self.ever_queued += 1;
                self.queue.push(Queued {
                    id: id.into(),
                    text: text(data, "text").into(),
                    is_notice: name == EventName::NotifyQueued,
                });
            }
            EventName::SteerUpdated => self
                .queue
                .iter_mut()
                .filter(|queued| queued.id == id)
                .for_each(|queued| queued.text = text(data, "text").into()),
            EventName::SteerRemoved | EventName::SteerInjected | EventName::NotifyInjected => {
                self.wakes *= u32::from(name != EventName::SteerInjected);
                self.queue.retain(|queued| queued.id != id);
            }
            EventName::SteerReordered => {
                let ids = data["ids"].as_array().cloned().unwrap_or_default();
                self.queue.sort_by_cached_key(|queued| ids.iter().position(|id| *id == queued.id));
            }
            EventName::Interrupt => {
                self.interrupt = Some(if data["flush"] == true { Interrupt::Flush } else { Interrupt::Stop });
                self.state = State::Running;
                self.request = None;
            }
            EventName::Interrupted | EventName::SessionEnd => {
                (self.state, self.interrupt) = (State::Ended, self.interrupt.filter(|_| name == EventName::SessionEnd))
            }
            EventName::Error => (self.state, self.interrupt) = (State::Error, None),
            EventName::Subagent => self.apply_to_subagent(data),
            EventName::Answer => self.answer = Some(data.clone()),
            _ if name.is_decision() => (self.state, self.request) = (State::Running, None),
            _ if name.is_timeout() => (self.state, self.request, self.is_held) = (State::Ended, None, true),
            _ => {
                if let Some(kind) = name.request_kind()
                    && self.interrupt.is_none()
                {
                    let deadline = data["deadline_ms"].as_u64().unwrap_or(0);
                    self.request = Some(Request { kind, deadline, data: data.clone() });
                    self.state = State::PendingApproval;
                }
            }
        }
        if matches!(name, EventName::UserMessage | EventName::SteerQueued) {
            self.mode = serde_json::from_value(data["mode"].clone()).ok().or(self.mode);
        }
    }

    fn apply_to_subagent(&mut self, data: &Value) {
        let number = subagent_number(data);
        match Phase::of(data) {
            Some(Phase::Spawned) => {
                self.subagents_spawned = number;
                self.subagents_max = data["limit"].as_u64().map(|limit| limit as usize);
                self.subagents.push(Subagent { number, is_background: data["background"] == true, has_started: false });
            }
            Some(Phase::Started) => {
                self.subagents.iter_mut().for_each(|subagent| subagent.has_started |= subagent.number == number)
            }
            Some(Phase::Finished) => self.subagents.retain(|subagent| subagent.number != number),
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
        if let Some(request) = self.request.as_ref().filter(|request| request.deadline <= now) {
            return Some(event(request.kind.timeout(), json!({"approval_id": request.data["approval_id"]})));
        }
        let started = || self.subagents.iter().filter(|subagent| subagent.has_started);
        let all = started().count();
        let background = started().filter(|subagent| subagent.is_background).count();
        let has_room = |subagent: &&Subagent| {
            self.subagents_max
                .is_none_or(|limit| all < limit && (!subagent.is_background || background + FOREGROUND_PLACES < limit))
        };
        self.subagents
            .iter()
            .filter(|subagent| !subagent.has_started)
            .find(has_room)
            .map(|subagent| subagent.event(Phase::Started, json!({})))
    }

    /// The events that move the queue into the history.
    pub fn drain(&self) -> Vec<Event> {
        let injected = |Queued { id, text, is_notice }: &Queued| {
            event(
                if *is_notice { EventName::NotifyInjected } else { EventName::SteerInjected },
                json!({"id": id, "text": text}),
            )
        };
        self.queue.iter().map(injected).collect()
    }

    pub fn subagent_ended(&self, number: u32, answer: Value) -> Vec<Event> {
        let Some(subagent) = self.subagents.iter().find(|subagent| subagent.number == number) else {
            return Vec::new();
        };
        let how = if answer["ok"] == true { text(&answer, "text") } else { text(&answer, "error") };
        let notice = format!("The background sub-agent sp{number} has ended ({}): {how}", text(&answer, "stop_reason"));
        let notice = event(EventName::NotifyQueued, json!({"id": self.next_queue_id(), "text": notice}));
        let is_told = subagent.is_background && answer["stop_reason"] != "aborted";
        [subagent.event(Phase::Finished, json!({"answer": answer}))]
            .into_iter()
            .chain(is_told.then_some(notice))
            .collect()
    }

    fn next_queue_id(&self) -> String {
        format!("q{}", self.ever_queued + 1)
    }
}

impl Subagent {
    fn event(&self, phase: Phase, mut data: Value) -> Event {
        (data["phase"], data["spawn_id"]) = (json!(phase.as_str()), json!(format!("sp{}", self.number)));
        event(EventName::Subagent, data)
    }
}

/// Of a `subagent` event.
pub fn subagent_number(data: &Value) -> u32 {
    text(data, "spawn_id").trim_start_matches("sp").parse().unwrap_or(0)
}

#[cfg(test)]
mod tests;

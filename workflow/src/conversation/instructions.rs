//! What a person may ask of a conversation, and the events that come of it.

use serde::Serialize;
use serde_json::json;

use super::{Conversation, Event, EventName, Phase, Queued, Request, RequestKind, event, text};
use crate::agent::Mode;

pub const MESSAGE_BYTES_MAX: usize = 256 << 10;
const QUEUE_MAX: usize = 100;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(String);

pub enum Instruction {
    Send { text: String, mode: Option<Mode> },
    Edit { id: String, text: String },
    Remove { id: String },
    Reorder { ids: Vec<String> },
    Stop,
    Flush,
    Answer(Answer),
}

#[derive(Default)]
pub struct Answer {
    /// If not empty, it is about this request and no other.
    pub approval_id: String,
    /// For a plan, and for the items that are not listed.
    pub approve: bool,
    pub reason: String,
    pub items: Vec<Item>,
    pub answers: Vec<String>,
    pub free_text: String,
}

#[derive(Clone, Serialize)]
pub struct Item {
    pub item_id: String,
    pub approve: bool,
    pub reason: String,
}

fn refuse<T>(message: impl Into<String>) -> Result<T, Refusal> {
    Err(Refusal(message.into()))
}

fn checked(text: String) -> Result<String, Refusal> {
    match text.len() {
        _ if text.trim().is_empty() => refuse("the message is empty"),
        size if size > MESSAGE_BYTES_MAX => {
            refuse(format!("the message is {size} bytes; the limit is {MESSAGE_BYTES_MAX} bytes"))
        }
        _ => Ok(text),
    }
}

impl Conversation {
    pub fn handle(&self, instruction: Instruction, actor: &str) -> Result<Vec<Event>, Refusal> {
        let own = |id: &str| match self.queue.iter().find(|queued| queued.id == id) {
            Some(Queued { is_notice: false, .. }) => Ok(()),
            Some(_) => refuse(format!("{id} is a notice, which cannot be changed")),
            None => refuse(format!("{id} is not in the queue; the agent may have read it")),
        };
        Ok(vec![match instruction {
            Instruction::Send { text, mode } if self.state.is_idle() => {
                // What was left in the queue was said first.
                let message =
                    event(EventName::UserMessage, json!({"text": checked(text)?, "mode": mode, "actor": actor}));
                return Ok(self.drain().into_iter().chain([message]).collect());
            }
            Instruction::Send { .. } if self.queue.len() >= QUEUE_MAX => {
                return refuse(format!("the queue has {QUEUE_MAX} messages, which is the limit"));
            }
            Instruction::Send { text, mode } => event(
                EventName::SteerQueued,
                json!({"id": self.next_queue_id(), "text": checked(text)?, "mode": mode, "actor": actor}),
            ),
            Instruction::Edit { id, text } => own(&id)
                .and(checked(text))
                .map(|text| event(EventName::SteerUpdated, json!({"id": id, "text": text})))?,
            Instruction::Remove { id } => own(&id).map(|()| event(EventName::SteerRemoved, json!({"id": id})))?,
            Instruction::Reorder { ids } => {
                let current: Vec<&str> = self.queue.iter().map(|queued| queued.id.as_str()).collect();
                if ids.len() != current.len() || !current.iter().all(|id| ids.iter().any(|given| given == id)) {
                    return refuse(format!(
                        "a new order must name exactly the messages in the queue: {}",
                        current.join(", ")
                    ));
                }
                event(EventName::SteerReordered, json!({"ids": ids}))
            }
            Instruction::Stop => return Ok(self.interrupted(false)),
            Instruction::Flush if self.state.is_idle() => {
                return Ok(Vec::from_iter((!self.queue.is_empty()).then(|| event(EventName::Turn, json!({})))));
            }
            Instruction::Flush => return Ok(self.interrupted(true)),
            Instruction::Answer(answer) => match &self.request {
                Some(request) if answer.approval_id.is_empty() || request.data["approval_id"] == answer.approval_id => {
                    decision(request, answer, actor)?
                }
                _ => return refuse("no such request is waiting: it has been decided, or its time has passed"),
            },
        }])
    }

    fn interrupted(&self, flush: bool) -> Vec<Event> {
        let mut events = Vec::new();
        if let Some(request) = self.request.as_ref().filter(|request| request.kind == RequestKind::AskUser) {
            events.push(event(EventName::AskUserIgnored, json!({"approval_id": request.data["approval_id"]})));
        }
        if !self.state.is_idle() || !self.subagents.is_empty() {
            events.push(event(EventName::Interrupt, json!({"flush": flush})));
        }
        let aborted = json!({"answer": {"ok": false, "error": "it was stopped", "stop_reason": "aborted"}});
        for subagent in self.subagents.iter().filter(|subagent| !flush || !subagent.is_background) {
            events.push(if subagent.has_started {
                subagent.event(Phase::Stopping, json!({}))
            } else {
                subagent.event(Phase::Finished, aborted.clone())
            });
        }
        events
    }
}

fn decision(request: &Request, answer: Answer, actor: &str) -> Result<Event, Refusal> {
    let Answer { approve, reason, items, answers, free_text, .. } = answer;
    let listed = |key: &str| request.data[key].as_array().into_iter().flatten();
    let mut data = match request.kind {
        RequestKind::Approval => {
            if let Some(item) = items.iter().find(|item| !listed("items").any(|asked| asked["item_id"] == item.item_id))
            {
                return refuse(format!("the request has no item {:?}", item.item_id));
            }
            let decided = |asked| {
                let item_id = text(asked, "item_id").to_owned();
                items.iter().find(|item| item.item_id == item_id).cloned().unwrap_or(Item {
                    item_id,
                    approve,
                    reason: reason.clone(),
                })
            };
            json!({"items": listed("items").map(decided).collect::<Vec<_>>()})
        }
        RequestKind::AskUser => {
            let options: Vec<&str> =
                listed("options").map(|option| option["value"].as_str().unwrap_or(text(option, "label"))).collect();
            if let Some(answer) = answers.iter().find(|answer| !options.contains(&answer.as_str())) {
                return refuse(format!("{answer:?} is not among the options: {}", options.join(", ")));
            }
            if answers.len() > 1 && request.data["allow_multi"] != true {
                return refuse("the question takes one answer");
            }
            if !free_text.is_empty() && request.data["allow_free_text"] != true {
                return refuse(format!("the question takes no free text, but one of: {}", options.join(", ")));
            }
            if approve && answers.is_empty() && free_text.is_empty() {
                return refuse("this is a question; give it an answer");
            }
            json!({"answers": answers, "free_text": free_text, "reason": reason})
        }
        RequestKind::Plan => json!({"approve": approve, "reason": reason}),
    };
    data["approval_id"] = request.data["approval_id"].clone();
    data["actor"] = json!(actor);
    if data.to_string().len() > MESSAGE_BYTES_MAX {
        return refuse(format!("the answer is over the limit of {MESSAGE_BYTES_MAX} bytes"));
    }
    Ok(event(request.kind.decision(), data))
}

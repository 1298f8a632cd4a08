//! What a person may ask of a conversation, and the events that come of it.

use super::data::{
    self, ApprovalDecision, AskUserDecision, AskedItem, Choice, Key, Message, Order, PlanDecision, Question, Removal,
    Steer, SubagentAnswer, Subject, Undecided, UserMessage, spawn_id,
};
use super::{Conversation, Event, Item, Phase, Queued, Request, RequestKind};
use crate::agent::Mode;

pub const MESSAGE_BYTES_MAX: usize = 256 << 10;
const QUEUE_MAX: usize = 100;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(String);

pub enum Instruction {
    Send { text: String, mode: Option<Mode>, model: Option<String> },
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
            Instruction::Send { text, mode, model } if self.state.is_idle() => {
                let actor = Some(actor.to_owned());
                let message = UserMessage { text: checked(text)?, mode: Key::Present(mode), actor, model };
                // What was left in the queue was said first.
                return Ok(self.drain().into_iter().chain([Event::UserMessage(message)]).collect());
            }
            Instruction::Send { .. } if self.queue.len() >= QUEUE_MAX => {
                return refuse(format!("the queue has {QUEUE_MAX} messages, which is the limit"));
            }
            Instruction::Send { text, mode, model } => Event::SteerQueued(Steer {
                id: self.next_queue_id(),
                text: checked(text)?,
                mode,
                actor: actor.to_owned(),
                model,
            }),
            Instruction::Edit { id, text } => {
                own(&id)?;
                Event::SteerUpdated(Message { id, text: checked(text)? })
            }
            Instruction::Remove { id } => {
                own(&id)?;
                Event::SteerRemoved(Removal { id })
            }
            Instruction::Reorder { ids } => {
                let current: Vec<&str> = self.queue.iter().map(|queued| queued.id.as_str()).collect();
                if ids.len() != current.len() || !current.iter().all(|id| ids.iter().any(|given| given == id)) {
                    return refuse(format!(
                        "a new order must name exactly the messages in the queue: {}",
                        current.join(", ")
                    ));
                }
                Event::SteerReordered(Order { ids })
            }
            Instruction::Stop => return Ok(self.interrupted(false)),
            Instruction::Flush if self.state.is_idle() => {
                return Ok(Vec::from_iter((!self.queue.is_empty()).then_some(Event::Turn)));
            }
            Instruction::Flush => return Ok(self.interrupted(true)),
            Instruction::Answer(answer) => match &self.request {
                Some(request) if answer.approval_id.is_empty() || request.terms().approval_id == answer.approval_id => {
                    decision(request, answer, actor)?
                }
                _ => return refuse("no such request is waiting: it has been decided, or its time has passed"),
            },
        }])
    }

    fn interrupted(&self, flush: bool) -> Vec<Event> {
        let mut events = Vec::new();
        if let Some(request) = self.request.as_ref().filter(|request| request.kind() == RequestKind::AskUser) {
            events.push(Event::AskUserIgnored(Undecided { approval_id: request.terms().approval_id.clone() }));
        }
        if !self.state.is_idle() || !self.subagents.is_empty() {
            events.push(Event::Interrupt(data::Interrupt { flush }));
        }
        let aborted = SubagentAnswer::failed(Some("it was stopped".to_owned()), SubagentAnswer::ABORTED);
        for subagent in self.subagents.iter().filter(|subagent| !flush || !subagent.is_background) {
            events.push(if subagent.has_started {
                Event::Subagent(Phase::Stopping { spawn_id: spawn_id(subagent.number) })
            } else {
                subagent.finished(aborted.clone().into())
            });
        }
        events
    }
}

fn decision(request: &Request, answer: Answer, actor: &str) -> Result<Event, Refusal> {
    let approval_id = request.terms().approval_id.clone();
    let actor = actor.to_owned();
    let event = match request.subject() {
        Subject::Approval(approval) => {
            let items = decided_items(&approval.items, &answer)?;
            Event::ApprovalDecision(ApprovalDecision { items, approval_id, actor })
        }
        Subject::AskUser(question) => {
            check_answer(question, &answer)?;
            let Answer { answers, free_text, reason, .. } = answer;
            Event::AskUserDecision(AskUserDecision { answers, free_text, reason, approval_id, actor })
        }
        Subject::Plan(_) => {
            let Answer { approve, reason, .. } = answer;
            Event::PlanDecision(PlanDecision { approve, reason, approval_id, actor })
        }
    };
    if event.stored_data().to_string().len() > MESSAGE_BYTES_MAX {
        return refuse(format!("the answer is over the limit of {MESSAGE_BYTES_MAX} bytes"));
    }
    Ok(event)
}

fn decided_items(asked: &[AskedItem], answer: &Answer) -> Result<Vec<Item>, Refusal> {
    if let Some(item) = answer.items.iter().find(|item| !asked.iter().any(|asked| asked.item_id == item.item_id)) {
        return refuse(format!("the request has no item {:?}", item.item_id));
    }
    let decided = |AskedItem { item_id, .. }: &AskedItem| {
        let listed = answer.items.iter().find(|item| item.item_id == *item_id).cloned();
        listed.unwrap_or_else(|| Item {
            item_id: item_id.clone(),
            approve: answer.approve,
            reason: answer.reason.clone(),
        })
    };
    Ok(asked.iter().map(decided).collect())
}

fn check_answer(question: &Question, answer: &Answer) -> Result<(), Refusal> {
    let Answer { approve, answers, free_text, .. } = answer;
    let choices = question.choices();
    let options: Vec<&str> = choices.iter().map(Choice::value).collect();
    if let Some(answer) = answers.iter().find(|answer| !options.contains(&answer.as_str())) {
        return refuse(format!("{answer:?} is not among the options: {}", options.join(", ")));
    }
    if answers.len() > 1 && question.allow_multi != Some(true) {
        return refuse("the question takes one answer");
    }
    if !free_text.is_empty() && question.allow_free_text != Some(true) {
        return refuse(format!("the question takes no free text, but one of: {}", options.join(", ")));
    }
    if *approve && answers.is_empty() && free_text.is_empty() {
        return refuse("this is a question; give it an answer");
    }
    Ok(())
}

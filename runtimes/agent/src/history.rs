//! What a model is to be shown, and how far each of its calls has come: folded from the conversation's events.

use std::collections::{BTreeSet, HashSet};

use droveway_workflow::conversation::{EventName, Phase, subagent_number, text};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::model::{Call, Reply};

const INTERRUPTED: &str =
    "[The turn was interrupted. Tools may have half run, and the commands that they started have been ended.]";

#[derive(Clone, Serialize, Deserialize)]
pub enum Item {
    User(String),
    Round(Round),
}

/// A reply, and what became of its calls.
#[derive(Clone, Serialize, Deserialize)]
pub struct Round {
    pub reply: Reply,
    pub progress: Vec<Progress>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Progress {
    pub was_asked: bool,
    /// A person's decision or answer, or a sub-agent's.
    pub answer: Option<Value>,
    pub has_started: bool,
    pub subagent: Option<u32>,
    pub result: Option<Outcome>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Outcome {
    pub ok: bool,
    pub content: String,
}

impl Round {
    pub fn of(reply: Reply) -> Self {
        Self { progress: vec![Progress::default(); reply.calls.len()], reply }
    }

    pub fn calls(&self) -> impl Iterator<Item = (&Call, &Progress)> {
        self.reply.calls.iter().zip(&self.progress)
    }

    /// A call with no result is never shown to a model again.
    pub fn answered(&self) -> impl Iterator<Item = (&Call, &Outcome)> {
        self.calls().filter_map(|(call, progress)| Some((call, progress.result.as_ref()?)))
    }
}

#[derive(Default)]
pub struct History {
    pub items: Vec<Item>,
    /// The last item is a round of the turn that is under way.
    is_in_a_round: bool,
    call_ids: HashSet<String>,
    pub last_message: String,
    pub last_text: String,
    pub turns: u32,
    pub turn_calls: u32,
    pub turn_tokens: u64,
    pub total_tokens: u64,
    /// The workspace: each is applied on those before it.
    pub layers: Vec<String>,
    /// The paths that the turn has changed, or the first so many.
    pub changed: BTreeSet<String>,
    overlaps: crate::overlaps::Overlaps,
    /// Of sub-agents in the background, for their next notice.
    untold_overlaps: String,
    pub todos: Value,
    pub plans: u32,
    pub has_grant: bool,
    /// The last request, with the mode that it was made in.
    request: Value,
    pub loaded_tools: BTreeSet<String>,
    pub loaded_skills: BTreeSet<String>,
    /// A sub-agent's.
    pub assignment: Option<Value>,
    pub error: Value,
    /// The task has ended with that error, so a later attempt is to try again.
    pub has_failed: bool,
    pub archive: String,
    /// The node's, as it was last given.
    pub prompt: Option<String>,
}

pub fn strings(list: &Value) -> impl Iterator<Item = String> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str).map(str::to_owned)
}

impl History {
    pub fn open_round(&self) -> Option<&Round> {
        if let (Some(Item::Round(round)), true) = (self.items.last(), self.is_in_a_round) { Some(round) } else { None }
    }

    /// Gives each call an id that is plain, and is no other's. It also names files.
    pub fn with_unique_ids(&self, mut reply: Reply) -> Reply {
        let mut own = HashSet::new();
        for (index, call) in reply.calls.iter_mut().enumerate() {
            let is_plain = (1..=64).contains(&call.id.len())
                && call.id.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
            if !is_plain || self.call_ids.contains(&call.id) || !own.insert(call.id.clone()) {
                call.id = format!("call_{:08x}_{index}", fastrand::u32(..));
            }
        }
        reply
    }

    fn change(&mut self, chosen: impl Fn(&Call, &Progress) -> bool, change: impl Fn(&mut Progress)) {
        if let Some(Item::Round(round)) = self.items.last_mut() {
            let calls = round.reply.calls.iter().zip(&mut round.progress);
            calls.filter(|(call, progress)| chosen(call, progress)).for_each(|(_, progress)| change(progress));
        }
    }

    fn change_call(&mut self, id: &str, change: impl Fn(&mut Progress)) {
        self.change(|call, _| call.id == id, change);
    }

    fn say(&mut self, text: String) {
        self.items.push(Item::User(text));
        self.is_in_a_round = false;
    }

    pub fn apply(&mut self, name: EventName, data: &Value) {
        let id = text(data, "id");
        let listed = |key| data[key].as_array().into_iter().flatten();
        match name {
            EventName::UserMessage | EventName::SteerInjected => {
                self.last_message = text(data, "text").to_owned();
                let mark = if name == EventName::SteerInjected && self.turn_calls > 0 {
                    "[Added while you were working] "
                } else {
                    ""
                };
                self.say(format!("{mark}{}", self.last_message));
            }
            EventName::NotifyInjected => {
                let overlaps = std::mem::take(&mut self.untold_overlaps);
                self.say(format!("[Notice] {}{overlaps}", text(data, "text")));
            }
            EventName::Failed | EventName::Turn => self.has_failed = name == EventName::Failed,
            EventName::Prompt => self.prompt = Some(text(data, "digest").to_owned()),
            EventName::Assigned => {
                self.items = serde_json::from_value(data["items"].clone()).unwrap_or_default();
                self.layers = strings(&data["layers"]).collect();
                self.assignment = Some(data.clone());
            }
            EventName::Reply => {
                let reply: Reply = serde_json::from_value(data.clone()).unwrap_or_default();
                self.call_ids.extend(reply.calls.iter().map(|call| call.id.clone()));
                self.last_text = reply.text.clone();
                self.is_in_a_round = true;
                self.turn_calls += 1;
                self.items.push(Item::Round(Round::of(reply)));
            }
            EventName::Usage => {
                (self.turn_tokens, self.total_tokens) = (number(data, "turn_tokens"), number(data, "total_tokens"))
            }
            EventName::ToolCall => self.change_call(id, |call| call.has_started = true),
            EventName::ToolResult => {
                self.change_call(id, |call| call.result = serde_json::from_value(data.clone()).ok())
            }
            EventName::Loaded => {
                self.loaded_tools.extend(strings(&data["tools"]));
                self.loaded_skills.extend(strings(&data["skills"]));
            }
            EventName::Workspace => {
                match data["replaces"].as_u64() {
                    Some(count) => {
                        drop(self.layers.splice(..self.layers.len().min(count as usize), strings(&data["layers"])))
                    }
                    None => self.layers.extend(strings(&data["layers"])),
                }
                self.changed.extend(strings(&data["changed"]));
                self.overlaps.note(&Vec::from_iter(strings(&data["changed"])));
            }
            EventName::TodoUpdate => self.todos = data["todos"].clone(),
            EventName::Plan => (self.plans, self.has_grant) = (self.plans + 1, false),
            EventName::ApprovalRequest | EventName::PlanRequest | EventName::AskUserRequest => {
                listed("items").for_each(|item| self.change_call(text(item, "item_id"), |call| call.was_asked = true));
                self.request = data.clone();
            }
            EventName::ApprovalDecision => {
                for item in listed("items") {
                    self.change_call(text(item, "item_id"), |call| call.answer = Some(item.clone()));
                    let mut asked = self.request["items"].as_array().into_iter().flatten();
                    let is_ordinary = asked.any(|asked| asked["item_id"] == item["item_id"] && asked["forced"] != true);
                    self.has_grant |= item["approve"] == true && is_ordinary && self.request["mode"] == "plan";
                }
            }
            EventName::PlanDecision | EventName::AskUserDecision => {
                self.change_call(text(data, "approval_id"), |call| call.answer = Some(data.clone()));
                self.has_grant |= data["approve"] == true && self.request["mode"] == "plan";
            }
            EventName::Subagent if Phase::of(data) == Some(Phase::Spawned) => {
                self.overlaps.begin(subagent_number(data).into());
                if data["background"] != true {
                    self.change_call(text(data, "call_id"), |call| call.subagent = Some(subagent_number(data)));
                }
            }
            EventName::Subagent if Phase::of(data) == Some(Phase::Finished) => {
                let answer = &self.with_overlap(data);
                self.change(
                    |_, call| call.subagent == Some(subagent_number(data)),
                    |call| call.answer = Some(answer.clone()),
                );
                self.layers.extend(strings(&answer["layers"]));
                self.changed.extend(strings(&answer["changed"]));
                self.turn_tokens += number(answer, "tokens");
                self.total_tokens += number(answer, "tokens");
            }
            EventName::Cleared => crate::agent::context_window::clear(&mut self.items, number(data, "upto") as usize),
            EventName::Summary => {
                let upto = self.items.len().min(number(data, "upto") as usize);
                self.items.splice(..upto, [Item::User(text(data, "text").to_owned())]);
            }
            EventName::SessionEnd
            | EventName::Error
            | EventName::Interrupted
            | EventName::ApprovalTimeout
            | EventName::PlanTimeout
            | EventName::AskUserTimeout => self.end_turn(name, data),
            _ => {}
        }
    }

    /// The answer of a sub-agent that has finished.
    fn with_overlap(&mut self, finished: &Value) -> Value {
        let mut answer = finished["answer"].clone();
        let subagent = subagent_number(finished);
        let Some(overlap) = self.overlaps.end(subagent.into(), &Vec::from_iter(strings(&answer["changed"]))) else {
            return answer;
        };
        if self.open_round().is_some_and(|round| round.progress.iter().any(|call| call.subagent == Some(subagent))) {
            answer["conflict"] = overlap.into();
        } else {
            self.untold_overlaps += &format!("\n{overlap}");
        }
        answer
    }

    fn end_turn(&mut self, how: EventName, data: &Value) {
        self.is_in_a_round = false;
        self.turns += 1;
        self.turn_calls = 0;
        self.turn_tokens = 0;
        // A grant that came of one call lasts for the turn, and that of a plan until the task is done.
        self.has_grant &= how != EventName::SessionEnd && self.request["items"].is_null();
        self.error = match how {
            EventName::SessionEnd | EventName::Interrupted => Value::Null,
            EventName::Error => data.clone(),
            _ => serde_json::json!({"code": "TIMEOUT", "message": "nobody decided before the request's timeout"}),
        };
        if how == EventName::SessionEnd && self.assignment.is_none() {
            self.archive = text(data, "archive").to_owned();
            self.changed = BTreeSet::new();
        } else if how == EventName::Interrupted || data["code"] == "ABORTED" {
            self.say(INTERRUPTED.to_owned());
        }
    }
}

pub fn number(data: &Value, key: &str) -> u64 {
    data[key].as_u64().unwrap_or(0)
}

//! What a model is to be shown, and how far each of its calls has come: folded from the conversation's events.

use std::collections::{BTreeSet, HashMap, HashSet};

use droveway_workflow::agent::Mode;
use droveway_workflow::conversation::data::{
    self, AskUserDecision, Assignment, Image, PlanDecision, SubagentAnswer, TurnError, Verbatim,
};
use droveway_workflow::conversation::{Event, Phase, Request, RequestKind};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::model::{Call, ID_CHARS, Reply};

const INTERRUPTED: &str =
    "[The turn was interrupted. Tools may have half run, and the commands that they started have been ended.]";

const NOT_COMPLETED: &str = "[Your last reply was not completed. Give it again.]";
const IMAGES_DROPPED: &str = "\n[The images of that message were too large to be shown to you. Tell the user.]";

#[derive(Clone, Serialize, Deserialize)]
pub enum Item {
    User(String),
    UserWithImages(String, Vec<Image>),
    Round(Round),
}

impl Item {
    pub fn message(text: String, images: Vec<Image>) -> Self {
        if images.is_empty() { Self::User(text) } else { Self::UserWithImages(text, images) }
    }

    /// The text of a user's message.
    pub fn said(&self) -> Option<&str> {
        match self {
            Self::User(text) | Self::UserWithImages(text, _) => Some(text),
            Self::Round(_) => None,
        }
    }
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
    pub answer: Option<Response>,
    pub has_started: bool,
    pub subagent: Option<u32>,
    pub result: Option<Outcome>,
}

/// A person's decision or answer, or a sub-agent's.
#[derive(Clone, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Response {
    #[serde(skip_deserializing)]
    Approval(data::Item),
    #[serde(skip_deserializing)]
    Plan(PlanDecision),
    #[serde(skip_deserializing)]
    AskUser(AskUserDecision),
    #[serde(skip_deserializing)]
    Subagent(Box<Verbatim<SubagentAnswer>>),
    /// In a history that was handed over. Its rounds are closed, so nothing reads this.
    Inherited(Value),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Outcome {
    pub ok: bool,
    pub content: String,
    #[serde(default)]
    pub images: Vec<Image>,
}

impl Round {
    pub fn of(reply: Reply) -> Self {
        Self { progress: vec![Progress::default(); reply.calls.len()], reply }
    }

    pub fn calls(&self) -> impl Iterator<Item = (&Call, &Progress)> {
        self.reply.calls.iter().zip(&self.progress)
    }

    /// Whether the reply can go back to its model just as it came.
    pub fn is_whole(&self) -> bool {
        self.reply.cut_off.is_none() && self.progress.iter().all(|call| call.result.is_some())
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
    /// By the agent and all its sub-agents, as the coordinator last told it.
    family_tokens: u64,
    /// So many replies in a row, in this turn.
    pub cut_off_replies: u32,
    pub failed_checks: u32,
    /// The last reply has passed the final check.
    pub is_checked: bool,
    /// These two are for the next message or result.
    images: Vec<Image>,
    unmasked: Option<String>,
    /// By the id of their message in the queue.
    queued_images: HashMap<String, Vec<Image>>,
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
    request: Option<Request>,
    pub loaded_tools: BTreeSet<String>,
    pub loaded_skills: BTreeSet<String>,
    /// A sub-agent's.
    pub assignment: Option<Assignment>,
    pub error: Option<TurnError>,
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

    /// What counts against the budget.
    pub fn spent(&self) -> u64 {
        self.total_tokens.max(self.family_tokens)
    }

    /// Gives each call an id that is plain, and is no other's. It also names files.
    pub fn with_unique_ids(&self, mut reply: Reply) -> Reply {
        let mut own = HashSet::new();
        for call in &mut reply.calls {
            let is_plain =
                call.id.len() <= 64 && call.id.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
            let is_distinct = !call.id.is_empty() && own.insert(call.id.clone());
            if !is_plain || !is_distinct || self.call_ids.contains(&call.id) {
                let new = std::iter::repeat_with(fastrand::alphanumeric).take(ID_CHARS).collect();
                let given = std::mem::replace(&mut call.id, new);
                call.provider_id = (is_distinct && !is_plain).then_some(given);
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
        self.items.push(Item::message(text, std::mem::take(&mut self.images)));
        self.is_in_a_round = false;
    }

    pub fn apply(&mut self, event: &Event) {
        match event {
            Event::UserMessage(message) => {
                self.last_message = self.unmasked.take().unwrap_or_else(|| message.text.clone());
                self.say(self.last_message.clone());
            }
            Event::Images(given) => self.images = given.images.clone(),
            Event::SteerQueued(steer) => {
                drop(self.queued_images.insert(steer.id.clone(), std::mem::take(&mut self.images)))
            }
            Event::SteerRemoved(removal) => drop(self.queued_images.remove(&removal.id)),
            Event::SteerInjected(message) => {
                self.images = self.queued_images.remove(&message.id).unwrap_or_default();
                self.last_message = message.text.clone();
                let mark = if self.turn_calls > 0 { "[Added while you were working] " } else { "" };
                self.say(format!("{mark}{}", message.text));
            }
            Event::NotifyInjected(notice) => {
                let overlaps = std::mem::take(&mut self.untold_overlaps);
                self.say(format!("[Notice] {}{overlaps}", notice.text));
            }
            Event::Failed => self.has_failed = true,
            Event::Turn => {
                // A provider refuses a history that ends with its model's own words, or has the model go on with them.
                let ends_with_a_reply = matches!(self.items.last(), Some(Item::Round(round)) if round.answered().next().is_none() && !round.reply.text.is_empty());
                if std::mem::take(&mut self.has_failed) && ends_with_a_reply {
                    self.say(NOT_COMPLETED.to_owned());
                }
            }
            Event::Prompt(prompt) => {
                self.prompt = Some(prompt.digest.clone());
                self.unmasked = prompt.text.clone();
            }
            Event::Spent(spent) => self.family_tokens = spent.tokens,
            Event::Check(check) if check.ok => self.is_checked = true,
            Event::Check(check) => {
                self.failed_checks += 1;
                self.say(format!("[The final check, `{}`, failed. Mend the cause.]\n{}", check.command, check.output));
            }
            Event::Assigned(assignment) => {
                self.items = Vec::deserialize(&assignment.items).unwrap_or_default();
                self.layers = assignment.layers.clone();
                self.assignment = Some(assignment.clone());
            }
            Event::Reply(reply) => {
                self.call_ids.extend(reply.calls.iter().map(|call| call.id.clone()));
                self.last_text = reply.text.clone();
                self.is_in_a_round = true;
                self.turn_calls += 1;
                self.is_checked = false;
                self.cut_off_replies = if reply.cut_off.is_some() { self.cut_off_replies + 1 } else { 0 };
                self.items.push(Item::Round(Round::of(reply.clone())));
            }
            Event::Usage(usage) => {
                self.turn_tokens = usage.turn_tokens;
                self.total_tokens = usage.total_tokens;
            }
            Event::ToolCall(call) => self.change_call(&call.id, |call| call.has_started = true),
            Event::ToolResult(result) => {
                let images = std::mem::take(&mut self.images);
                let outcome = Outcome { ok: result.ok, content: result.content.clone(), images };
                self.change_call(&result.id, |call| call.result = Some(outcome.clone()));
            }
            Event::Loaded(loaded) => {
                self.loaded_tools.extend(loaded.tools.iter().flatten().cloned());
                self.loaded_skills.extend(loaded.skills.iter().flatten().cloned());
            }
            Event::Workspace(saved) => {
                let layers = saved.layers.iter().cloned();
                match saved.replaces {
                    Some(count) => drop(self.layers.splice(..self.layers.len().min(count), layers)),
                    None => self.layers.extend(layers),
                }
                self.changed.extend(saved.changed.iter().cloned());
                self.overlaps.note(&saved.changed);
            }
            Event::TodoUpdate(update) => self.todos = update.todos.clone(),
            Event::Plan => {
                self.plans += 1;
                self.has_grant = false;
            }
            Event::Request(request) => {
                for item in request.items() {
                    self.change_call(&item.item_id, |call| call.was_asked = true);
                }
                self.request = Some(request.clone());
            }
            Event::ApprovalDecision(decision) => {
                for item in &decision.items {
                    self.respond(&item.item_id, Response::Approval(item.clone()));
                    let mut asked = self.request.iter().flat_map(Request::items);
                    let is_ordinary = asked.any(|asked| asked.item_id == item.item_id && !asked.forced);
                    self.has_grant |= item.approve && is_ordinary && self.was_asked_in_plan_mode();
                }
            }
            Event::PlanDecision(decision) => {
                self.respond(&decision.approval_id, Response::Plan(decision.clone()));
                self.has_grant |= decision.approve && self.was_asked_in_plan_mode();
            }
            Event::AskUserDecision(decision) => {
                self.respond(&decision.approval_id, Response::AskUser(decision.clone()))
            }
            Event::Subagent(phase @ Phase::Spawned(spawned)) => {
                self.overlaps.begin(phase.number().into());
                if !spawned.background {
                    self.change_call(&spawned.call_id, |call| call.subagent = Some(phase.number()));
                }
            }
            Event::Subagent(phase @ Phase::Finished(finished)) => self.take_answer(phase.number(), &finished.answer),
            Event::Cleared(cleared) => crate::agent::context_window::clear(&mut self.items, cleared.upto),
            Event::Summary(summary) => {
                let upto = self.items.len().min(summary.upto);
                // The model has yet to see these, unless they are all that is left to drop.
                let item = match &self.items[..upto] {
                    [Item::UserWithImages(..)] => Item::User(summary.text.clone() + IMAGES_DROPPED),
                    [.., Item::UserWithImages(_, images)] => Item::message(summary.text.clone(), images.clone()),
                    _ => Item::User(summary.text.clone()),
                };
                self.items.splice(..upto, [item]);
            }
            Event::SessionEnd(end) => {
                self.end_turn(None);
                self.has_grant = false;
                if self.assignment.is_none() {
                    self.archive = end.archive.clone().unwrap_or_default();
                    self.changed = BTreeSet::new();
                }
            }
            Event::Error(error) => {
                self.end_turn(Some(error.clone()));
                if error.code == "ABORTED" {
                    self.say(INTERRUPTED.to_owned());
                }
            }
            Event::Interrupted => {
                self.end_turn(None);
                self.say(INTERRUPTED.to_owned());
            }
            Event::ApprovalTimeout(_) | Event::PlanTimeout(_) | Event::AskUserTimeout(_) => {
                let message = "nobody decided before the request's timeout".to_owned();
                self.end_turn(Some(TurnError { code: "TIMEOUT".to_owned(), message }));
            }
            _ => {}
        }
    }

    fn respond(&mut self, id: &str, response: Response) {
        self.change_call(id, |call| call.answer = Some(response.clone()));
    }

    fn was_asked_in_plan_mode(&self) -> bool {
        self.request.as_ref().is_some_and(|request| request.terms().mode == Mode::Plan)
    }

    fn take_answer(&mut self, subagent: u32, answer: &Verbatim<SubagentAnswer>) {
        let response = Response::Subagent(Box::new(self.with_overlap(subagent, answer)));
        self.change(|_, call| call.subagent == Some(subagent), |call| call.answer = Some(response.clone()));
        self.layers.extend(answer.layers.get().into_iter().flatten().cloned());
        self.changed.extend(answer.changed.iter().flatten().cloned());
        let tokens = answer.tokens.unwrap_or(0);
        self.turn_tokens = self.turn_tokens.saturating_add(tokens);
        self.total_tokens = self.total_tokens.saturating_add(tokens);
    }

    /// The answer of a sub-agent that has finished.
    fn with_overlap(&mut self, subagent: u32, answer: &Verbatim<SubagentAnswer>) -> Verbatim<SubagentAnswer> {
        let Some(overlap) = self.overlaps.end(subagent.into(), answer.changed.as_deref().unwrap_or_default()) else {
            return answer.clone();
        };
        if self.open_round().is_some_and(|round| round.progress.iter().any(|call| call.subagent == Some(subagent))) {
            return answer.with_conflict(&overlap);
        }
        self.untold_overlaps += &format!("\n{overlap}");
        answer.clone()
    }

    fn end_turn(&mut self, error: Option<TurnError>) {
        self.is_in_a_round = false;
        self.turns += 1;
        self.turn_calls = 0;
        self.turn_tokens = 0;
        self.cut_off_replies = 0;
        self.failed_checks = 0;
        // A grant that came of one call lasts for the turn, and that of a plan until the task is done.
        self.has_grant &= self.request.as_ref().is_none_or(|request| request.kind() != RequestKind::Approval);
        self.error = error;
    }
}

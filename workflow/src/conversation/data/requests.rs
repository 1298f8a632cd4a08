//! Requests that wait for a person, and what becomes of them.

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Value, json};

use super::{joined, lenient};
use crate::agent::Mode;
use crate::conversation::RequestKind;
use crate::machine::Millis;

/// An approval, a plan or a question that waits for a person.
#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    subject: Subject,
    terms: Terms,
    /// People are shown this, and a decision may name its digest, so it is kept as it came.
    whole: Value,
}

impl Request {
    pub fn new(subject: Subject, terms: Terms) -> Self {
        let whole = joined(json!(subject), json!(terms));
        Self { subject, terms, whole }
    }

    pub fn read(kind: RequestKind, whole: Value) -> Self {
        let subject = match kind {
            RequestKind::Approval => Subject::Approval(lenient(&whole)),
            RequestKind::Plan => Subject::Plan(lenient(&whole)),
            RequestKind::AskUser => Subject::AskUser(lenient(&whole)),
        };
        Self { subject, terms: lenient(&whole), whole }
    }

    pub fn kind(&self) -> RequestKind {
        match self.subject {
            Subject::Approval(_) => RequestKind::Approval,
            Subject::Plan(_) => RequestKind::Plan,
            Subject::AskUser(_) => RequestKind::AskUser,
        }
    }

    pub fn subject(&self) -> &Subject {
        &self.subject
    }

    pub fn terms(&self) -> &Terms {
        &self.terms
    }

    /// Empty unless it asks for an approval.
    pub fn items(&self) -> &[AskedItem] {
        match &self.subject {
            Subject::Approval(approval) => &approval.items,
            Subject::Plan(_) | Subject::AskUser(_) => &[],
        }
    }

    pub fn deadline(&self) -> Millis {
        self.terms.deadline_ms.unwrap_or(0)
    }

    /// With the deadline that follows from its timeout. `None` if its data is no object.
    pub fn starting_at(mut self, now: Millis) -> Option<Self> {
        let deadline = now.saturating_add(self.terms.timeout_ms);
        self.whole.as_object_mut()?.insert("deadline_ms".to_owned(), deadline.into());
        self.terms.deadline_ms = Some(deadline);
        Some(self)
    }

    pub fn to_json(&self) -> String {
        self.whole.to_string()
    }
}

impl Default for Request {
    fn default() -> Self {
        Self::read(RequestKind::Approval, Value::Null)
    }
}

impl Serialize for Request {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.whole.serialize(serializer)
    }
}

/// For a request inside another event, where no name tells its kind.
pub(super) fn read_approval<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Request, D::Error> {
    Value::deserialize(deserializer).map(|whole| Request::read(RequestKind::Approval, whole))
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Subject {
    Approval(Approval),
    Plan(Plan),
    AskUser(Question),
}

/// What every kind of request has.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Terms {
    pub approval_id: String,
    pub timeout_ms: u64,
    pub mode: Mode,
    /// The coordinator adds it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deadline_ms: Option<Millis>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Approval {
    pub items: Vec<AskedItem>,
}

/// A call that waits for approval.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AskedItem {
    pub item_id: String,
    pub tool: String,
    pub action: String,
    pub summary: String,
    pub diff: Option<String>,
    pub forced: bool,
    pub note: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Plan {
    pub task: String,
    pub plan: String,
    pub path: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Question {
    pub question: String,
    /// As the model wrote them.
    pub options: Value,
    pub allow_multi: Option<bool>,
    pub allow_free_text: Option<bool>,
}

impl Question {
    pub fn choices(&self) -> Vec<Choice> {
        self.options.as_array().into_iter().flatten().map(lenient).collect()
    }
}

/// One of a question's options.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Choice {
    pub label: String,
    value: Option<String>,
}

impl Choice {
    /// What an answer names it by.
    pub fn value(&self) -> &str {
        self.value.as_deref().unwrap_or(&self.label)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ApprovalDecision {
    pub items: Vec<Item>,
    pub approval_id: String,
    pub actor: String,
}

/// The decision on one call.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Item {
    pub item_id: String,
    pub approve: bool,
    pub reason: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PlanDecision {
    pub approve: bool,
    pub reason: String,
    pub approval_id: String,
    pub actor: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AskUserDecision {
    pub answers: Vec<String>,
    pub free_text: String,
    pub reason: String,
    pub approval_id: String,
    pub actor: String,
}

/// A request that has ended with no decision.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Undecided {
    pub approval_id: String,
}

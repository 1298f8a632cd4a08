//! What passes between an agent and its sub-agents.

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Value, json};

use super::requests::read_approval;
use super::{Key, Request, Verbatim, lenient};

pub fn spawn_id(number: u32) -> String {
    format!("sp{number}")
}

/// What a `subagent` event tells of its sub-agent.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "phase", rename_all = "snake_case")]
pub enum Phase {
    Spawned(Spawned),
    Started {
        spawn_id: String,
    },
    /// It waits for an approval.
    Asks(Asks),
    Stopping {
        spawn_id: String,
    },
    #[serde(untagged)]
    Finished(Finished),
    #[serde(untagged)]
    Unknown(Verbatim<Heading>),
}

impl Phase {
    pub fn name(&self) -> &str {
        match self {
            Self::Spawned(_) => "spawned",
            Self::Started { .. } => "started",
            Self::Asks(_) => "asks",
            Self::Stopping { .. } => "stopping",
            Self::Finished(_) => "finished",
            Self::Unknown(heading) => &heading.phase,
        }
    }

    pub fn spawn_id(&self) -> &str {
        match self {
            Self::Spawned(Spawned { spawn_id, .. })
            | Self::Started { spawn_id }
            | Self::Asks(Asks { spawn_id, .. })
            | Self::Stopping { spawn_id }
            | Self::Finished(Finished { spawn_id, .. }) => spawn_id,
            Self::Unknown(heading) => &heading.spawn_id,
        }
    }

    /// The sub-agent's.
    pub fn number(&self) -> u32 {
        self.spawn_id().trim_start_matches("sp").parse().unwrap_or(0)
    }
}

impl Default for Phase {
    fn default() -> Self {
        Self::Unknown(Verbatim::default())
    }
}

/// Not derived, as one masked number would then make the phase unknown.
impl<'de> Deserialize<'de> for Phase {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let data = Value::deserialize(deserializer)?;
        let Heading { phase, spawn_id } = lenient(&data);
        Ok(match phase.as_str() {
            "spawned" => Self::Spawned(lenient(&data)),
            "started" => Self::Started { spawn_id },
            "asks" => Self::Asks(lenient(&data)),
            "stopping" => Self::Stopping { spawn_id },
            "finished" => Self::Finished(lenient(&data)),
            _ => Self::Unknown(Verbatim::read(data)),
        })
    }
}

/// What every phase has.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Heading {
    pub phase: String,
    pub spawn_id: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Spawned {
    pub spawn_id: String,
    pub call_id: String,
    pub agent: Option<String>,
    pub background: bool,
    pub limit: Option<usize>,
    pub task: String,
    /// How many sub-agents at once the rest of the budget has room for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub affordable: Option<usize>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Asks {
    pub spawn_id: String,
    pub path: String,
    #[serde(deserialize_with = "read_approval")]
    pub request: Request,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Finished {
    pub answer: Verbatim<SubagentAnswer>,
    pub spawn_id: String,
}

/// Not derived, as its phase is not its first key.
impl Serialize for Finished {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        json!({"answer": self.answer, "phase": "finished", "spawn_id": self.spawn_id}).serialize(serializer)
    }
}

/// What a sub-agent starts from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Assignment {
    pub spawn_id: String,
    pub member: Option<String>,
    pub task: String,
    pub background: bool,
    /// The history that it takes over, in the runtime's own form. Null if it takes none.
    pub items: Value,
    pub layers: Vec<String>,
    /// Its parent's, if a message has changed that.
    pub model: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SubagentAnswer {
    pub ok: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    #[serde(skip_serializing_if = "Key::is_absent")]
    pub error: Key<String>,
    pub stop_reason: String,
    #[serde(skip_serializing_if = "Key::is_absent")]
    pub partial: Key<String>,
    #[serde(skip_serializing_if = "Key::is_absent")]
    pub layers: Key<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changed: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokens: Option<u64>,
    /// Its parent adds this, if its files have replaced the changes of others.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub conflict: Option<String>,
}

impl SubagentAnswer {
    pub const ABORTED: &str = "aborted";

    pub fn failed(error: Option<String>, stop_reason: &str) -> Self {
        Self { error: Key::Present(error), stop_reason: stop_reason.to_owned(), ..Self::default() }
    }
}

impl Verbatim<SubagentAnswer> {
    pub fn with_conflict(&self, conflict: &str) -> Self {
        self.followed_by(json!({"conflict": conflict}))
    }
}

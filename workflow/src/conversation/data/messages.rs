//! What people say, and the queue that it waits in.

use serde::{Deserialize, Serialize};

use super::Key;
use crate::agent::Mode;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct UserMessage {
    pub text: String,
    #[serde(skip_serializing_if = "Key::is_absent")]
    pub mode: Key<Mode>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub actor: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
}

impl UserMessage {
    /// What a workflow says, which has neither a mode nor an actor.
    pub fn prompt(text: String) -> Self {
        Self { text, ..Self::default() }
    }
}

/// A message that comes while the agent works.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Steer {
    pub id: String,
    pub text: String,
    pub mode: Option<Mode>,
    pub actor: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
}

/// A message or a notice, by its id in the queue.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Message {
    pub id: String,
    pub text: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Removal {
    pub id: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Order {
    pub ids: Vec<String>,
}

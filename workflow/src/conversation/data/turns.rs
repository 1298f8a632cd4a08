//! The course of a turn, as people see it.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Count, Verbatim, lenient};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Delta {
    pub text: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    pub arguments: Value,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ToolResult {
    pub id: String,
    pub name: String,
    pub ok: bool,
    pub content: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TodoUpdate {
    /// As the model wrote them, which is how it is shown them again.
    pub todos: Value,
}

impl TodoUpdate {
    pub fn items(&self) -> Vec<Todo> {
        self.todos.as_array().into_iter().flatten().map(lenient).collect()
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Todo {
    pub content: String,
    pub status: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub turn_tokens: u64,
    pub total_tokens: u64,
    pub estimated: bool,
}

/// What was done to keep the history inside the model's window.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum HarnessNote {
    Offload {
        id: String,
        path: String,
    },
    Clear {
        results: usize,
    },
    Compaction {
        summarised: bool,
        tokens_before: usize,
        tokens_after: usize,
    },
    #[serde(untagged)]
    Unknown(Verbatim<UnknownNote>),
}

impl HarnessNote {
    pub fn kind(&self) -> &str {
        match self {
            Self::Offload { .. } => "offload",
            Self::Clear { .. } => "clear",
            Self::Compaction { .. } => "compaction",
            Self::Unknown(note) => &note.kind,
        }
    }
}

impl Default for HarnessNote {
    fn default() -> Self {
        Self::Unknown(Verbatim::default())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct UnknownNote {
    pub kind: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ModelChange {
    pub model: String,
    pub cause: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TransportRetry {
    pub attempt: Count,
    pub max: Count,
    pub code: String,
    pub message: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TurnError {
    pub code: String,
    pub message: String,
}

/// What came of the agent's final check.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CheckResult {
    pub command: String,
    pub ok: bool,
    pub output: String,
}

/// The end of a turn. That of a stage has only a summary.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SessionEnd {
    pub summary: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changed_files: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub archive: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub turn_tokens: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub total_tokens: Option<u64>,
}

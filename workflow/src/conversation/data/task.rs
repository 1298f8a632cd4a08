//! What a task notes for its later attempts, and what it is told to do.

use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Call {
    pub id: String,
    pub name: String,
    /// JSON, unless the model has erred.
    pub arguments: String,
    /// The provider's own id, if that is too odd to name a file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provider_id: Option<String>,
    /// Gemini's `extra_content`, which holds its signature.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub extra: Option<Value>,
}

impl Call {
    pub fn parsed(&self) -> Result<Value, String> {
        crate::json::check_digits(&self.arguments).map_err(|lost| lost.to_string())?;
        match serde_json::from_str(if self.arguments.trim().is_empty() { "{}" } else { &self.arguments }) {
            Ok(object @ Value::Object(_)) => Ok(object),
            Ok(_) => Err("the arguments must be a JSON object".to_owned()),
            Err(cause) => Err(format!("the arguments are not valid JSON: {cause}")),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reply {
    pub text: String,
    pub calls: Vec<Call>,
    /// The provider and the model that made it. No other is sent what that one must get back.
    pub author: String,
    /// The provider's own parts, as they came, if reasoning is among them.
    pub parts: Vec<Value>,
    /// A digest of all that the model had been sent, where its reasoning is valid only after the same.
    pub prefix: String,
    /// Why it ended before the model meant it to.
    pub cut_off: Option<String>,
    pub input_tokens: u64,
    pub output_tokens: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Interrupt {
    /// The turn is to start anew from the queue.
    pub flush: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Prompt {
    pub digest: String,
    /// As it was given, if the message that follows has a secret masked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
}

/// The tokens that an agent and all its sub-agents have used so far.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Spent {
    pub tokens: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Loaded {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tools: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skills: Option<Vec<String>>,
}

/// The results in so many items of the history have moved into files.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Cleared {
    pub upto: usize,
}

/// It stands in for so many items of the history.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Summary {
    pub upto: usize,
    pub text: String,
}

/// A checkpoint.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Workspace {
    pub layers: Vec<String>,
    /// How many of the first layers these stand in for.
    pub replaces: Option<usize>,
    pub changed: Vec<String>,
}

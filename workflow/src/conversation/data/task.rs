//! What a task notes for its later attempts, and what it is told to do.

use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Call {
    pub id: String,
    pub name: String,
    /// JSON, unless the model has erred.
    pub arguments: String,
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
    /// Anthropic's signed blocks, which must be sent back with the results of the calls.
    pub thinking: Vec<Value>,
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

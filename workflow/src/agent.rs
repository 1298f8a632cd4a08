//! The values of the kinds `model`, `mcp`, `agent` and `stages`. Each is its task's input.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Family {
    Model,
    Mcp,
    Agent,
    Stages,
}

/// Written as one word, or spelled out.
#[derive(Clone, Debug)]
pub enum NameOr<T> {
    Name(String),
    Whole(T),
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for NameOr<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::String(name) => Ok(Self::Name(name)),
            whole => serde_json::from_value(whole).map(Self::Whole).map_err(D::Error::custom),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Effort {
    Off,
    Low,
    High,
    Max,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Model {
    pub prompt: Option<String>,
    /// Files that go with the last message of the user.
    pub images: Vec<String>,
    pub messages: Vec<Message>,
    pub system: Option<String>,
    pub schema: Option<Value>,
    /// False for a provider that refuses `response_format`. The reply is checked all the same.
    pub constrain: Option<bool>,
    pub model: Option<String>,
    pub fallback: Vec<String>,
    pub effort: Option<Effort>,
    pub max_tokens: Option<u64>,
    pub temperature: Option<f64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Message {
    pub role: Role,
    pub content: String,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    System,
    User,
    Assistant,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Mcp {
    pub server: Option<NameOr<Server>>,
    /// Without one, the tools are listed.
    pub tool: Option<String>,
    pub arguments: Map<String, Value>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Server {
    pub url: Option<String>,
    pub headers: BTreeMap<String, NameOr<Secret>>,
    pub run: Vec<String>,
    pub env: BTreeMap<String, NameOr<Secret>>,
    /// Offer only the tools that say that they change nothing.
    pub read_only: bool,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Secret {
    pub secret: String,
    #[serde(default)]
    pub prefix: String,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Stages {
    pub path: String,
    pub vars: Map<String, Value>,
    pub model: Option<String>,
    pub mcp: BTreeMap<String, NameOr<Server>>,
    /// The result object is the output even if a stage has failed.
    pub lenient: bool,
    /// What the prompts and events are told of a run whose folder is elsewhere.
    pub place: Option<Place>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Place {
    pub name: String,
    pub run_id: String,
    pub run_dir: String,
    pub cwd: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    #[default]
    Manual,
    Plan,
    Auto,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Agent {
    pub prompt: Option<String>,
    /// Files that go with the prompt.
    pub images: Vec<String>,
    pub instruction: Option<String>,
    pub model: Option<String>,
    pub fallback: Vec<String>,
    pub effort: Option<Effort>,
    pub max_tokens: Option<u64>,
    pub temperature: Option<f64>,
    pub mode: Mode,
    pub tools: Option<Vec<NameOr<Custom>>>,
    pub deny_tools: Vec<String>,
    pub dynamic_tools: Vec<String>,
    pub mcp: BTreeMap<String, NameOr<Server>>,
    pub always_ask: Vec<NameOr<Forced>>,
    #[serde(deserialize_with = "duration")]
    pub approval_timeout: Option<Duration>,
    pub sandbox: Sandbox,
    pub workspace: Option<String>,
    pub keep: Option<Vec<String>>,
    pub repos: BTreeMap<String, String>,
    pub skills: Vec<String>,
    pub context_window: Option<usize>,
    pub summary_model: Option<String>,
    pub max_calls: Option<u32>,
    pub budget: Option<u64>,
    pub spawn: Option<Member>,
    pub topology: Option<Topology>,
    pub agents: Vec<Member>,
    pub max_subagents: Option<usize>,
    pub check: Option<NameOr<Check>>,
    pub recall: bool,
}

/// A command that must succeed before a turn may end.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Check {
    pub run: String,
    /// How often the agent is sent back to work.
    pub retries: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Behaviour {
    Read,
    #[default]
    Write,
    Exec,
}

/// A tool of the user's own.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Custom {
    pub name: String,
    pub description: String,
    pub schema: Option<Value>,
    #[serde(default)]
    pub behaviour: Behaviour,
    pub run: Vec<String>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Forced {
    pub tool: String,
    /// A regular expression for any text among the arguments.
    pub matches: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Sandbox {
    pub mode: Confinement,
    pub protected: Vec<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Confinement {
    ReadOnly,
    #[default]
    #[serde(alias = "danger-full-access")]
    WorkspaceWrite,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Topology {
    Supervisor,
    Deep,
}

/// A sub-agent.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Member {
    pub name: String,
    pub description: String,
    pub instruction: Option<String>,
    pub tools: Option<Vec<String>>,
    pub deny_tools: Vec<String>,
    pub model: Option<String>,
}

fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    let time = humantime::parse_duration(&String::deserialize(deserializer)?).map_err(D::Error::custom)?;
    Ok(Some(time.min(crate::units::DURATION_MAX)))
}

impl Family {
    pub fn name(self) -> &'static str {
        match self {
            Self::Model => "model",
            Self::Mcp => "mcp",
            Self::Agent => "agent",
            Self::Stages => "stages",
        }
    }

    #[rustfmt::skip]
    pub(crate) fn keys(self) -> &'static [&'static str] {
        match self {
            Self::Model => &["prompt", "images", "messages", "system", "schema", "constrain", "model", "fallback", "effort", "max_tokens", "temperature"],
            Self::Mcp => &["server", "tool", "arguments"],
            Self::Stages => &["path", "vars", "model", "mcp", "lenient", "place"],
            Self::Agent => &[
                "prompt", "instruction", "model", "fallback", "effort", "max_tokens", "temperature", "mode", "tools",
                "deny_tools", "dynamic_tools", "mcp", "always_ask", "approval_timeout", "sandbox", "workspace", "keep",
                "repos", "skills", "context_window", "summary_model", "max_calls", "budget", "spawn", "topology",
                "agents", "max_subagents", "images", "check", "recall",
            ],
        }
    }

    /// Some or all of its keys.
    pub(crate) fn check(self, value: Value) -> serde_json::Result<()> {
        match self {
            Self::Model => serde_json::from_value::<Model>(value).map(drop),
            Self::Mcp => serde_json::from_value::<Mcp>(value).map(drop),
            Self::Agent => serde_json::from_value::<Agent>(value).map(drop),
            Self::Stages => serde_json::from_value::<Stages>(value).map(drop),
        }
    }
}

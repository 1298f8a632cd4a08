//! What a worker is asked to do, with every expression evaluated. It travels as JSON, beside the task's input
//! and its list of [`InputFiles`].

use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Task {
    /// The output is the input.
    Echo,
    Program(Program),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Program {
    pub argv: Vec<String>,
    pub env: Vec<(String, String)>,
    pub capture: Option<Capture>,
    /// The name of each volume, and where it is mounted.
    pub volumes: Vec<(String, String)>,
    pub resources: Resources,
    pub timeout: Option<Duration>,
}

/// How stdout becomes the output.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Capture {
    Text,
    Json,
    Lines,
}

/// An archive in the blob store, to appear at `/in/<path>`. With no archive, an empty folder appears.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InputFiles {
    pub path: String,
    pub archive: Option<String>,
    /// The file or folder of the archive that appears; empty for all of it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub within: String,
}

/// What is not set here takes the coordinator's default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Resources {
    pub memory_bytes: Option<u64>,
    /// Thousandths of a core.
    pub cpu_millis: Option<u64>,
    pub pids: Option<u64>,
}

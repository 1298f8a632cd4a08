//! The calls of the bridge, as the SDKs write them.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::airalogy::AiralogyCall;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Request {
    Submit {
        job: Job,
        inputs: Box<RawValue>,
    },
    /// Each further line is an object of inputs, and the last is `null`.
    SubmitBatch {
        job: Job,
    },
    Register {
        workflow: WorkflowSource,
    },
    Get {
        id: String,
    },
    Wait {
        id: String,
        progress: Option<bool>,
    },
    List {
        status: Option<String>,
        name: Option<String>,
        batch: Option<String>,
        labels: Option<Texts>,
        limit: u32,
    },
    Cancel {
        id: String,
        force: Option<bool>,
    },
    Resume {
        id: String,
        from: Option<Vec<String>>,
    },
    Delete {
        id: String,
    },
    /// `value` is JSON in a text, since `null` is a value too.
    Decide {
        id: String,
        node: String,
        approve: bool,
        value: Option<String>,
        comment: Option<String>,
        digest: Option<String>,
    },
    Events {
        id: String,
        after: Option<u64>,
        follow: Option<bool>,
    },
    Logs {
        id: String,
        node: Option<String>,
        attempt: Option<u32>,
        follow: Option<bool>,
    },
    Artifacts {
        id: String,
        to: PathBuf,
        folders: Option<Vec<String>>,
    },
    GetBatch {
        id: String,
    },
    WaitBatch {
        id: String,
        progress: Option<bool>,
    },
    ExportBatch {
        id: String,
    },
    CancelBatch {
        id: String,
    },
    ResumeBatch {
        id: String,
    },
    Airalogy(AiralogyCall),
    /// Answers when no run that is worked on in this process can go on by itself.
    Settle {},
}

pub type Texts = BTreeMap<String, String>;

/// All of a run but its inputs.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Job {
    pub workflow: WorkflowSource,
    pub key: Option<String>,
    pub files: Option<Texts>,
    pub labels: Option<Texts>,
    pub secrets: Option<Texts>,
    /// The same in every try of the call.
    #[serde(skip, default = "crate::engine::random_key")]
    pub random_key: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum WorkflowSource {
    File(PathBuf),
    /// `NAME` or `NAME:VERSION`.
    Stored(String),
    /// With no folder, /src is empty.
    Text {
        text: String,
        file_name: String,
        folder: Option<PathBuf>,
    },
}

/// What a call needs an engine for.
pub enum Target<'a> {
    Nothing,
    /// With their key, if they have one.
    NewRuns(Option<&'a str>),
    Run(&'a str, Purpose),
    Batch(&'a str, Purpose),
}

/// A local store gets a worker only for a call that expects its runs to go on.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Look,
    Work,
}

impl Request {
    pub fn target(&self) -> Target<'_> {
        match self {
            Self::List { .. } | Self::Settle {} => Target::Nothing,
            Self::Submit { job, .. } | Self::SubmitBatch { job } => Target::NewRuns(job.key.as_deref()),
            Self::Register { .. } | Self::Airalogy(_) => Target::NewRuns(None),
            Self::Events { id, follow: Some(true), .. }
            | Self::Logs { id, follow: Some(true), .. }
            | Self::Wait { id, .. }
            | Self::Resume { id, .. }
            | Self::Decide { id, .. } => Target::Run(id, Purpose::Work),
            Self::Get { id }
            | Self::Cancel { id, .. }
            | Self::Delete { id }
            | Self::Events { id, .. }
            | Self::Logs { id, .. }
            | Self::Artifacts { id, .. } => Target::Run(id, Purpose::Look),
            Self::WaitBatch { id, .. } | Self::ResumeBatch { id } => Target::Batch(id, Purpose::Work),
            Self::GetBatch { id } | Self::ExportBatch { id } | Self::CancelBatch { id } => {
                Target::Batch(id, Purpose::Look)
            }
        }
    }

    /// A paused run is cancelled before its store has a worker, so that no task starts. Its `finally` then needs one.
    pub fn target_afterwards(&self) -> Target<'_> {
        match self {
            Self::Cancel { id, .. } => Target::Run(id, Purpose::Work),
            Self::CancelBatch { id } => Target::Batch(id, Purpose::Work),
            _ => Target::Nothing,
        }
    }

    pub fn has_rows(&self) -> bool {
        matches!(self, Self::SubmitBatch { .. })
    }

    /// Streams are not, as they go on from where they were by themselves.
    pub fn is_safe_to_repeat(&self) -> bool {
        matches!(
            self,
            Self::Submit { .. }
                | Self::Get { .. }
                | Self::Wait { .. }
                | Self::List { .. }
                | Self::Cancel { .. }
                | Self::Artifacts { .. }
                | Self::GetBatch { .. }
                | Self::WaitBatch { .. }
                | Self::CancelBatch { .. }
        )
    }
}

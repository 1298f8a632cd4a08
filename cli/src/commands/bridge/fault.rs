//! An error as an SDK gets it.

use std::fmt::Display;

use serde::Serialize;

use crate::Error;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Invalid,
    Build,
    NotFound,
    Denied,
    OverQuota,
    Unavailable,
}

#[derive(Serialize)]
pub struct Fault {
    pub kind: Kind,
    pub message: String,
    /// The node whose image was not built.
    pub node: Option<String>,
    /// That of the first problem in a workflow's text.
    pub line: Option<usize>,
    /// The batch that holds the rows before the fault.
    pub batch: Option<String>,
}

impl Fault {
    pub fn new(kind: Kind, message: impl Display) -> Self {
        Self { kind, message: message.to_string(), node: None, line: None, batch: None }
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        match &error {
            Error::Input(_) => Self::new(Kind::Invalid, error),
            Error::Denied(_) => Self::new(Kind::Denied, error),
            Error::OverQuota(_) => Self::new(Kind::OverQuota, error),
            Error::Build { node, .. } => Self { node: Some(node.clone()), ..Self::new(Kind::Build, &error) },
            Error::Workflow(invalid) => {
                let line = invalid.problems.first().map(|problem| invalid.position(problem).0);
                Self { line, ..Self::new(Kind::Invalid, &error) }
            }
            _ => Self::new(Kind::Unavailable, error),
        }
    }
}

impl From<droveway_proto::Error> for Fault {
    fn from(error: droveway_proto::Error) -> Self {
        use droveway_proto::Error::*;
        let kind = match error {
            Invalid(_) => Kind::Invalid,
            NotFound(_) => Kind::NotFound,
            Denied(_) => Kind::Denied,
            OverQuota(_) => Kind::OverQuota,
            _ => Kind::Unavailable,
        };
        Self::new(kind, error)
    }
}

impl From<std::io::Error> for Fault {
    fn from(error: std::io::Error) -> Self {
        Self::new(Kind::Unavailable, error)
    }
}

//! The runtime of `protocol` and `aimd` nodes. Their results are those of airalogy-engine, message texts included.

pub mod aimd;
pub mod protocol;
mod runner;

use droveway_workflow::{Failure, code};

/// What airalogy-engine throws, before anything runs.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct Refused(String);

impl From<Refused> for Failure {
    fn from(refused: Refused) -> Self {
        Self::new(code::INPUT, refused.0)
    }
}

fn arguments<T: serde::de::DeserializeOwned>(json: &str, kind: &str) -> Result<T, Refused> {
    // Through a tree, so that the message names no line of a text that the user never saw.
    serde_json::from_str(json)
        .and_then(serde_json::from_value)
        .map_err(|cause| Refused(format!("the arguments of `{kind}` are unsound: {cause}")))
}

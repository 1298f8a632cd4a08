//! The functions of airalogy-engine, for the Node SDK.

use std::path::{Path, PathBuf};

use droveway_proto::airalogy::{Call, Options, Package};
use droveway_sandbox::Platform;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::fault::Fault;
use super::request::Texts;
use crate::commands::airalogy::{append_log_if_asked, check_numbers, check_package, image, read_workflow};
use crate::engine::Engine;
use crate::submission::pin_image;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AiralogyCall {
    path: PathBuf,
    operation: Operation,
    env: Texts,
    secrets: Texts,
    allow: Vec<String>,
    queue: Option<String>,
    /// airalogy-engine's own.
    options: Map<String, Value>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
enum Operation {
    Parse {},
    Assign { var: String, data: Value },
    Validate { data: Value },
    Migrate { data: Value, manifest: Value },
    RunWorkflow { records: Value },
    RunTransition { id: String, records: Value },
}

impl AiralogyCall {
    /// Returns the result object.
    pub async fn perform(&self, engine: &Engine, platform: &Platform) -> Result<Value, Fault> {
        let options = self.options();
        check_numbers(&options)?;
        let call = match self.operation.clone() {
            Operation::Parse {} => Call::Parse,
            Operation::Assign { var, data } => Call::Assign { var, data },
            Operation::Validate { data } => Call::Validate { data },
            Operation::Migrate { data, manifest } => Call::Migrate { data, manifest },
            Operation::RunWorkflow { records } => Call::RunWorkflow { records },
            Operation::RunTransition { id, records } => Call::RunTransition { id, records },
        };
        let path = match call {
            Call::RunWorkflow { .. } | Call::RunTransition { .. } => read_workflow(&self.path, &options)?.0,
            _ => check_package(&self.path).map(|()| self.path.clone())?,
        };
        let digest = pin_image(engine, &image(None, &options)?, Path::new(""), platform).await?;
        let started = Package::upload(&engine.client, &path, &digest).await?.start(call, &options).await?;
        let result = started.result().await?;
        append_log_if_asked(engine, started.id(), &options).await?;
        Ok(result)
    }

    fn options(&self) -> Options {
        let mut options = Options::default();
        options.env = self.env.clone();
        options.secrets = self.secrets.iter().map(|(name, value)| (name.clone(), Some(value.clone()))).collect();
        options.allow = self.allow.clone();
        options.queue = self.queue.clone();
        options.engine = self.options.clone();
        options
    }
}

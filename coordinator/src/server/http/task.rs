//! What a task was given to do.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::{Path, Query, State};
use droveway_workflow::task::{Code, Container, Resources, Task};
use serde::{Deserialize, Serialize};

use super::call::{Api, Call, Reply};
use super::json::Value;
use crate::service::TaskDetail;

#[derive(Deserialize)]
pub struct Asked {
    path: String,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Command {
    Argv(Vec<String>),
    /// For the image's ENTRYPOINT.
    Args(Vec<String>),
    Text(String),
}

impl Command {
    fn of(task: &Task) -> Option<Self> {
        Some(match task {
            Task::Echo | Task::Agentic(_) => return None,
            Task::Program(program) => Self::Argv(program.argv.clone()),
            Task::Args(program) => Self::Args(program.argv.clone()),
            Task::Shell(shell) => Self::Text(shell.script.clone()),
            Task::Python(python) => Self::Text(python.function.clone()),
            Task::Script(script) => match &script.code {
                Code::Text(text) | Code::Path(text) => Self::Text(text.clone()),
            },
            Task::Build(build) => Self::Text(serde_json::to_string_pretty(&build.steps).ok()?),
            Task::Http(request) => Self::Text(format!("{} {}", request.method, request.url)),
            Task::Protocol(call) | Task::Aimd(call) => Self::Text(call.path.clone()),
        })
    }
}

#[derive(Serialize)]
struct Service {
    name: String,
    image: Option<String>,
    args: Vec<String>,
}

#[derive(Serialize)]
pub struct Given {
    command: Option<Command>,
    image: Option<String>,
    input: Option<Value>,
    /// Paths under /in.
    files: Vec<String>,
    env: BTreeMap<String, String>,
    /// Only their names.
    secrets: Vec<String>,
    resources: Resources,
    services: Vec<Service>,
}

pub async fn show(
    State(service): State<Api>,
    Call(caller): Call,
    Path(id): Path<String>,
    Query(Asked { path }): Query<Asked>,
) -> Reply<Json<Given>> {
    let TaskDetail { task, input, files, image, mut service_images } = service.task_detail(&caller, &id, &path).await?;
    let Container { env, secrets, resources, services, .. } = task.container().cloned().unwrap_or_default();
    let services = services.into_iter().map(|own| Service {
        image: service_images.remove(&own.name),
        name: own.name,
        args: own.args,
    });
    Ok(Json(Given {
        command: Command::of(&task),
        image,
        input: Value::of(input),
        files: files.into_iter().map(|files| files.path + if files.list.is_some() { "/…" } else { "" }).collect(),
        env: env.into_iter().collect(),
        secrets,
        resources,
        services: services.collect(),
    }))
}

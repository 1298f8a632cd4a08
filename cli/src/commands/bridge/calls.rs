//! Performs each call, and writes its answers.

use std::io::IsTerminal;
use std::path::Path;

use droveway_coordinator::cloud_event;
use droveway_proto::v1::{DecideRequest, ListRequest, LogsRequest, ManyRequest, Status};
use droveway_proto::{Action, Client};
use futures_util::TryStreamExt;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::net::unix::OwnedWriteHalf;

use super::engines::Engines;
use super::fault::{Fault, Kind};
use super::lines::Lines;
use super::request::Request;
use super::{Reader, submitting};
use crate::commands::export::whole_row;
use crate::commands::{artifacts, batches};
use crate::engine::Engine;
use crate::progress::Progress;
use crate::run_json::{run_json, summary_json};

/// The result of a call, as JSON.
pub type Done = Result<String, Fault>;

pub struct Answers(OwnedWriteHalf);

fn to_json(value: impl Serialize) -> Done {
    serde_json::to_string(&value).map_err(|cause| Fault::new(Kind::Unavailable, cause))
}

impl Answers {
    pub fn new(socket: OwnedWriteHalf) -> Self {
        Self(socket)
    }

    async fn write(&mut self, key: &str, json: &str) -> Result<(), Fault> {
        // A value may have been stored with its line breaks. In JSON they are only ever white space.
        let line = format!("{{\"{key}\":{}}}\n", json.replace(['\n', '\r'], " "));
        Ok(self.0.write_all(line.as_bytes()).await?)
    }

    async fn item(&mut self, item: impl Serialize) -> Result<(), Fault> {
        self.write("item", &to_json(item)?).await
    }

    pub async fn end(mut self, done: Done) -> Result<(), Fault> {
        match done {
            Ok(json) => self.write("done", &json).await,
            Err(fault) => self.write("error", &to_json(fault)?).await,
        }
    }
}

fn shows(progress: Option<bool>) -> bool {
    progress == Some(true) && std::io::stderr().is_terminal()
}

/// `engine` is `None` only for a call that needs none.
pub async fn perform(
    engines: &Engines<'_>,
    engine: Option<&Engine>,
    request: &Request,
    rows: Option<Reader>,
    answers: &mut Answers,
) -> Done {
    let engine = engine.ok_or_else(|| Fault::new(Kind::Unavailable, "the call has no engine"));
    match request {
        Request::Settle {} => to_json(engines.settle().await?),
        Request::List { status, name, batch, labels, limit } => {
            let request = ListRequest {
                status: status.as_deref().map(status_named).transpose()?.unwrap_or_default().into(),
                name: name.clone().unwrap_or_default(),
                batch: batch.clone().unwrap_or_default(),
                labels: labels.clone().unwrap_or_default(),
                limit: *limit,
                ..ListRequest::default()
            };
            to_json(engines.list(request).await?.iter().map(summary_json).collect::<Value>())
        }
        Request::Submit { job, inputs } => to_json(submitting::submit(engines, engine?, job, inputs.get()).await?),
        Request::SubmitBatch { job } => to_json(submitting::submit_batch(engines, engine?, job, rows).await?),
        Request::Register { workflow } => to_json(submitting::register(engines, engine?, workflow).await?),
        Request::Airalogy(call) => to_json(call.perform(engine?, &engines.args.platform).await?),
        Request::Get { id } => {
            let client = &engine?.client;
            Ok(run_json(client, &client.get(id).await?).await?)
        }
        Request::Wait { id, progress } => wait(&engine?.client, id, shows(*progress)).await,
        Request::Cancel { id, force: Some(true) } => to_json(engine?.client.force_cancel(id).await?),
        Request::Cancel { id, .. } => to_json(engine?.client.cancel(id).await?),
        Request::Resume { id, from } => {
            to_json(engine?.client.resume_from(id, None, from.clone().unwrap_or_default()).await?)
        }
        Request::Delete { id } => to_json(engine?.client.delete(id).await?),
        Request::Decide { id, node, approve, value, comment, digest } => {
            let decision = DecideRequest {
                id: id.clone(),
                path: node.clone(),
                approve: *approve,
                value: value.clone(),
                comment: comment.clone().unwrap_or_default(),
                digest: digest.clone().unwrap_or_default(),
            };
            to_json(engine?.client.decide(decision).await?)
        }
        Request::Events { id, after, follow } => {
            events(&engine?.client, id, after.unwrap_or(0), *follow == Some(true), answers).await
        }
        Request::Logs { id, node, attempt, follow } => {
            let request = LogsRequest {
                id: id.clone(),
                path: node.clone().unwrap_or_default(),
                attempt: attempt.unwrap_or(0),
                follow: *follow == Some(true),
                offset: 0,
                one_attempt: attempt.is_some(),
            };
            logs(&engine?.client, request, answers).await
        }
        Request::Artifacts { id, to, folders } => save_artifacts(&engine?.client, id, to, folders.as_deref()).await,
        Request::GetBatch { id } => to_json(batches::as_json(&engine?.client.get_batch(id).await?)),
        Request::WaitBatch { id, progress } => wait_for_batch(&engine?.client, id, shows(*progress)).await,
        Request::ExportBatch { id } => export(&engine?.client, id, answers).await,
        Request::CancelBatch { id } => act_on_batch(&engine?.client, id, Action::Cancel).await,
        Request::ResumeBatch { id } => act_on_batch(&engine?.client, id, Action::Resume).await,
    }
}

fn status_named(name: &str) -> Result<Status, Fault> {
    let of_runs = [Status::Running, Status::Succeeded, Status::Failed, Status::Cancelled];
    let unknown =
        || Fault::new(Kind::Invalid, format!("a run is running, succeeded, failed or cancelled, and never {name:?}"));
    of_runs.into_iter().find(|status| status.name() == name).ok_or_else(unknown)
}

async fn wait(client: &Client, id: &str, shows_progress: bool) -> Done {
    if shows_progress {
        Progress::new(&client.get(id).await?).follow(client, 0).await?;
    }
    Ok(run_json(client, &client.wait(id).await?).await?)
}

async fn events(client: &Client, id: &str, after: u64, follows: bool, answers: &mut Answers) -> Done {
    let mut events = if follows { client.watch(id, after) } else { client.events(id).await? };
    while let Some(event) = events.try_next().await? {
        if event.sequence > after {
            answers.write("item", &cloud_event(&event)).await?;
        }
    }
    to_json(())
}

async fn logs(client: &Client, request: LogsRequest, answers: &mut Answers) -> Done {
    let node = request.path.clone();
    let mut chunks = client.logs(request).await?;
    let mut lines = Lines::default();
    while let Some(chunk) = chunks.try_next().await? {
        for line in lines.add(&chunk, &node) {
            answers.item(line).await?;
        }
    }
    for line in lines.rest() {
        answers.item(line).await?;
    }
    to_json(())
}

async fn save_artifacts(client: &Client, id: &str, to: &Path, folders: Option<&[String]>) -> Done {
    let wanted: Option<std::collections::HashSet<&String>> = folders.map(|folders| folders.iter().collect());
    let mut saved = Vec::new();
    for artifact in client.artifacts(id).await? {
        if wanted.as_ref().is_none_or(|wanted| wanted.contains(&artifact.folder)) {
            saved.push(artifacts::save(client, &artifact, to).await?);
        }
    }
    to_json(saved)
}

async fn wait_for_batch(client: &Client, id: &str, shows_progress: bool) -> Done {
    let first = client.get_batch(id).await?;
    if shows_progress {
        return to_json(batches::as_json(&batches::follow(client, id).await?));
    }
    to_json(batches::as_json(&client.watch_batch(id).try_fold(first, async |_, latest| Ok(latest)).await?))
}

async fn export(client: &Client, id: &str, answers: &mut Answers) -> Done {
    let mut rows = client.export_batch(&client.get_batch(id).await?.id);
    while let Some(row) = rows.try_next().await? {
        answers.item(whole_row(client, &row).await?).await?;
    }
    to_json(())
}

/// Gives the number of runs that it has acted on. A refusal ends nothing, but is an error in the end.
async fn act_on_batch(client: &Client, id: &str, action: Action) -> Done {
    let filter = ListRequest { batch: client.get_batch(id).await?.id, ..ListRequest::default() };
    let mut steps = client.act_on_many(action, ManyRequest { filter: Some(filter), ..ManyRequest::default() }).await?;
    let (mut done, mut refusal) = (0, None);
    while let Some(step) = steps.try_next().await? {
        done = step.done;
        refusal = refusal.or(step.refusals.into_iter().next());
    }
    match refusal {
        Some(refusal) => {
            let message =
                format!("{done} runs are done, and others were refused, as {} was: {}", refusal.id, refusal.message);
            Err(Fault::new(Kind::Invalid, message))
        }
        None => to_json(json!(done)),
    }
}

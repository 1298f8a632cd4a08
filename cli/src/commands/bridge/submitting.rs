//! The calls that bring a workflow.

use std::sync::Arc;

use droveway_proto::v1::{Limits, Submission};
use droveway_workflow::json::check_digits;
use futures_util::{StreamExt, stream};
use serde_json::{Map, Value, json};
use tempfile::TempDir;
use tokio::sync::oneshot;

use super::Reader;
use super::engines::Engines;
use super::fault::{Fault, Kind};
use super::request::{Job, WorkflowSource};
use crate::args::Given;
use crate::engine::Engine;
use crate::submission::WorkflowFile;

struct Opened {
    file: Arc<WorkflowFile>,
    limits: Limits,
    /// The folder of a workflow that has none.
    _empty: Option<TempDir>,
}

fn invalid(cause: impl std::fmt::Display) -> Fault {
    Fault::new(Kind::Invalid, cause)
}

fn require_a_server(engine: &Engine) -> Result<(), Fault> {
    let refusal = || invalid("stored workflows need a coordinator: set DROVEWAY_SERVER. `droveway dev` starts one");
    engine.is_remote().then_some(()).ok_or_else(refusal)
}

async fn open(engine: &Engine, source: &WorkflowSource) -> Result<Opened, Fault> {
    let limits = engine.client.describe().await?.limits.unwrap_or(Limits::USUAL);
    let mut _empty = None;
    let file = match source {
        WorkflowSource::File(path) => WorkflowFile::read(path, &limits)?,
        WorkflowSource::Stored(name) => {
            require_a_server(engine)?;
            WorkflowFile::of_stored(engine.client.get_workflow(name).await?, &limits)?
        }
        WorkflowSource::Text { text, file_name, folder } => {
            let folder = match folder {
                Some(folder) => folder.clone(),
                None => _empty.insert(tempfile::tempdir()?).path().to_owned(),
            };
            WorkflowFile::parse(text.clone(), file_name.clone(), folder, &limits)?
        }
    };
    Ok(Opened { file: Arc::new(file), limits, _empty })
}

/// A program has written them, so the spelling of a number means nothing.
fn checked_inputs(file: &WorkflowFile, json: &str) -> Result<Value, Fault> {
    check_digits(json).map_err(invalid)?;
    let inputs: Map<String, Value> = serde_json::from_str(json).map_err(invalid)?;
    file.workflow.bind_inputs(inputs.clone()).map_err(invalid)?;
    Ok(inputs.into())
}

async fn upload(engines: &Engines<'_>, engine: &Engine, opened: &Opened, job: &Job) -> Result<Submission, Fault> {
    let Opened { file, limits, .. } = opened;
    let secrets = job.secrets.clone().unwrap_or_default();
    if !engine.is_remote() {
        file.check_without_a_server(engines.args)?;
        if let Some(name) = file.workflow.secrets().into_iter().find(|name| !secrets.contains_key(*name)) {
            return Err(invalid(format!(
                "the workflow needs the secret {name}; give its value in the option `secrets`"
            )));
        }
    }
    let pairs = |texts: &Option<super::request::Texts>| texts.clone().into_iter().flatten().collect();
    let given = Given { files: pairs(&job.files), labels: pairs(&job.labels), ..Given::default() };
    let submission = file.submission(engine, &given, limits, &engines.args.platform).await?;
    Ok(Submission { key: job.key.clone().unwrap_or_else(|| job.random_key.clone()), secrets, ..submission })
}

pub async fn submit(engines: &Engines<'_>, engine: &Engine, job: &Job, inputs: &str) -> Result<String, Fault> {
    let opened = open(engine, &job.workflow).await?;
    let inputs = checked_inputs(&opened.file, inputs)?;
    let submission = upload(engines, engine, &opened, job).await?;
    Ok(engine.client.submit(submission, &inputs).await?)
}

pub async fn register(engines: &Engines<'_>, engine: &Engine, source: &WorkflowSource) -> Result<Value, Fault> {
    require_a_server(engine)?;
    let opened = open(engine, source).await?;
    let workflow = opened.file.upload(engine, &opened.limits, &engines.args.platform).await?;
    let registered = engine.client.register(workflow).await?;
    Ok(json!({"name": registered.name, "version": registered.version}))
}

/// `None` after the last row.
async fn next_row(reader: &mut Reader, file: &WorkflowFile) -> Result<Option<Value>, Fault> {
    match reader.next_line().await?.as_deref() {
        None => Err(invalid("the caller has hung up")),
        Some("null") => Ok(None),
        Some(row) => checked_inputs(file, row).map(Some),
    }
}

/// Rows are started as they come, so a bad one ends the batch there. Returns the batch's id and its number of rows.
pub async fn submit_batch(
    engines: &Engines<'_>,
    engine: &Engine,
    job: &Job,
    rows: Option<Reader>,
) -> Result<Value, Fault> {
    let reader = rows.ok_or_else(|| invalid("the rows have been read already"))?;
    let opened = open(engine, &job.workflow).await?;
    let submission = upload(engines, engine, &opened, job).await?;
    let (stop, mut stopped) = oneshot::channel();
    let rows =
        stream::unfold((reader, Arc::clone(&opened.file), stop), async |(mut reader, file, stop)| {
            match next_row(&mut reader, &file).await {
                Ok(row) => row.map(|row| (row, (reader, file, stop))),
                Err(fault) => stop.send(fault).ok().and(None),
            }
        });
    let mut answers = engine.client.batch(submission, rows);
    let mut batch = None;
    let mut started = 0;
    let fault = loop {
        match answers.next().await {
            Some(Ok(answer)) if answer.refusal.is_empty() => batch = Some(answer.batch),
            Some(Ok(answer)) => break Some(invalid(answer.refusal)),
            Some(Err(error)) => break Some(error.into()),
            None => break stopped.try_recv().ok(),
        }
        started += 1;
    };
    match (fault, batch) {
        (None, Some(batch)) => Ok(json!({"id": batch, "rows": started})),
        (None, None) => Err(invalid("the batch has no rows")),
        (Some(fault), batch) => {
            let before = batch.as_ref().map(|id| format!("\nThe rows before it have started, in the batch {id}"));
            let message = format!("row {started}: {}{}", fault.message, before.unwrap_or_default());
            Err(Fault { message, batch, ..fault })
        }
    }
}

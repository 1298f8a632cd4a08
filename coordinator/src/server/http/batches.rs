//! Batches and their rows.

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::response::Response;
use droveway_proto::Action;
use droveway_proto::v1::{self, BatchRow, ExportBatchRequest, ListRequest, ManyRequest, Status, batch};
use futures_util::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};

use super::call::{Api, Call, Reply};
use super::files::attachment;
use super::json::{Failure, Value, status_named};
use super::paging::{FEW_ROWS, PageQuery, Paged, ROWS};
use crate::Error;
use crate::access::Caller;
use crate::history::export::Format;

#[derive(Serialize)]
pub struct Batch {
    id: String,
    name: String,
    status: String,
    started: u64,
    ended: u64,
    total: u64,
    running: u64,
    succeeded: u64,
    failed: u64,
    cancelled: u64,
}

impl From<v1::Batch> for Batch {
    fn from(batch: v1::Batch) -> Self {
        let batch::Counts { total, running, succeeded, failed, cancelled } = batch.counts.unwrap_or_default();

        let status = batch.status().name();
        let v1::Batch { id, name, created_at_ms: started, ended_at_ms: ended, .. } = batch;
        Self { id, name, status, started, ended, total, running, succeeded, failed, cancelled }
    }
}

pub async fn list(
    State(service): State<Api>,
    Call(caller): Call,
    Query(PageQuery { page }): Query<PageQuery>,
) -> Reply<Json<Paged<Batch>>> {
    let all: Vec<v1::Batch> = service.list_batches(&caller).await?.try_collect().await?;
    Ok(Json(Paged::of_all(all, page, ROWS)))
}

#[derive(Serialize)]
struct Cause {
    node: String,
    code: String,
    exit_code: Option<i32>,
    runs: u64,
    example: String,
}

impl From<batch::Failures> for Cause {
    fn from(batch::Failures { cause, runs, example }: batch::Failures) -> Self {
        let v1::Cause { node, code, exit_code } = cause.unwrap_or_default();
        Self { node, code, exit_code, runs, example }
    }
}

#[derive(Serialize)]
struct Row {
    position: u64,
    id: String,
    status: String,
    inputs: Option<Value>,
    outputs: Option<Value>,
    error: Option<Failure>,
}

impl From<BatchRow> for Row {
    fn from(row: BatchRow) -> Self {
        let status = row.status().name();
        let BatchRow { position, id, inputs, outputs, error, .. } = row;
        Self {
            position,
            id,
            status,
            inputs: Value::of(inputs),
            outputs: Value::of(outputs),
            error: error.map(Failure::from),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Asked {
    status: String,
    /// The `next` of the page before.
    from: String,
    /// The page of the causes.
    causes: usize,
}

#[derive(Serialize)]
pub struct Page {
    batch: Batch,
    causes: Paged<Cause>,
    rows: Vec<Row>,
    next: String,
}

pub async fn show(
    State(service): State<Api>,
    Call(caller): Call,
    Path(id): Path<String>,
    Query(Asked { status, from, causes }): Query<Asked>,
) -> Reply<Json<Page>> {
    let mut batch = service.get_batch(&caller, &id).await?;
    let (rows, next) = match status_named(&status)? {
        None => rows_in_order(&service, &caller, id, &from).await?,
        Some(status) => {
            let request = ListRequest { batch: id, status: status.into(), before: from, ..ListRequest::default() };
            service.batch_rows_where(&caller, ListRequest { limit: ROWS as u32, ..request }).await?
        }
    };
    let causes = Paged::of_all(std::mem::take(&mut batch.failures), causes, FEW_ROWS);
    Ok(Json(Page { batch: batch.into(), causes, rows: rows.into_iter().map(Row::from).collect(), next }))
}

async fn rows_in_order(service: &Api, caller: &Caller, id: String, from: &str) -> Reply<(Vec<BatchRow>, String)> {
    let first_position = match from {
        "" => 0,
        _ => from.parse().map_err(|_| Error::Invalid(format!("{from:?} is no position in a batch")))?,
    };
    let all = service.export_batch(caller, ExportBatchRequest { id, first_position }).await?;
    let mut rows: Vec<BatchRow> = all.take(ROWS + 1).try_collect().await?;
    let next = rows.get(ROWS).map(|row| row.position.to_string()).unwrap_or_default();
    rows.truncate(ROWS);
    Ok((rows, next))
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Export {
    csv: bool,
}

pub async fn export(
    State(service): State<Api>,
    Call(caller): Call,
    Path(id): Path<String>,
    Query(Export { csv }): Query<Export>,
) -> Reply<Response> {
    let format = if csv { Format::Csv } else { Format::JsonLines };
    Ok(attachment(Body::from_stream(service.export_batch_as(&caller, id, format).await?)))
}

#[derive(Default, Serialize)]
pub struct Outcome {
    total: u64,
    done: u64,
    first_refusal: Option<String>,
}

async fn act(service: &Api, caller: &Caller, action: Action, filter: ListRequest) -> Reply<Json<Outcome>> {
    let request = ManyRequest { filter: Some(filter), ..ManyRequest::default() };
    let mut answers = service.act_on_many(caller, action, request).await?;
    let mut outcome = Outcome::default();
    while let Some(progress) = answers.try_next().await? {
        let refusal = progress.refusals.into_iter().next().map(|refusal| refusal.message);
        outcome =
            Outcome { total: progress.total, done: progress.done, first_refusal: outcome.first_refusal.or(refusal) };
    }
    Ok(Json(outcome))
}

pub async fn resume_failed(
    State(service): State<Api>,
    Call(caller): Call,
    Path(batch): Path<String>,
) -> Reply<Json<Outcome>> {
    let filter = ListRequest { batch, status: Status::Failed.into(), ..ListRequest::default() };
    act(&service, &caller, Action::Resume, filter).await
}

pub async fn cancel(State(service): State<Api>, Call(caller): Call, Path(batch): Path<String>) -> Reply<Json<Outcome>> {
    act(&service, &caller, Action::Cancel, ListRequest { batch, ..ListRequest::default() }).await
}

//! Logs, blobs and the files in artifacts.

use std::path::PathBuf;

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use droveway_proto::v1::LogsRequest;
use droveway_workflow::machine::Attempt;
use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};

use super::call::{Api, Call, Reply};
use super::paging::{Paged, ROWS};
use crate::content::archive_files::Kind;
use crate::service::LogTail;

/// What tasks made is never shown by a browser as a page of this origin.
pub fn attachment(content: Body) -> Response {
    let headers = [(header::CONTENT_TYPE, "application/octet-stream"), (header::CONTENT_DISPOSITION, "attachment")];
    (headers, content).into_response()
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct InLog {
    path: String,
    attempt: u32,
    offset: u64,
}

pub async fn log(
    State(service): State<Api>,
    Call(caller): Call,
    Path(id): Path<String>,
    Query(InLog { path, attempt, .. }): Query<InLog>,
) -> Reply<Response> {
    let chunks = service.logs(&caller, LogsRequest { id, path, attempt, ..LogsRequest::default() }).await?;
    Ok(attachment(Body::from_stream(chunks.map_ok(|chunk| chunk.data))))
}

/// The bytes are not made text here, as they may end in the middle of a character.
pub async fn log_tail(
    State(service): State<Api>,
    Call(caller): Call,
    Path(id): Path<String>,
    Query(InLog { path, attempt, offset }): Query<InLog>,
) -> Reply<Response> {
    let attempt = Attempt { path: path.into(), number: attempt };
    let LogTail { bytes, next_offset, is_cut } = service.log_tail(&caller, &id, attempt, offset).await?;
    let headers = [("droveway-next-offset", next_offset.to_string()), ("droveway-is-cut", is_cut.to_string())];
    Ok((headers, attachment(bytes.into())).into_response())
}

pub async fn blob(State(service): State<Api>, Call(caller): Call, Path(digest): Path<String>) -> Reply<Response> {
    Ok(attachment(Body::from_stream(service.download(&caller, None, &digest).await?)))
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct InArchive {
    path: String,
    page: usize,
}

/// A folder has neither a size nor a target.
#[derive(Serialize)]
pub struct Entry {
    name: String,
    size: Option<u64>,
    target: Option<String>,
}

impl From<(&PathBuf, &Kind)> for Entry {
    fn from((name, kind): (&PathBuf, &Kind)) -> Self {
        let name = name.display().to_string();
        match kind {
            Kind::Folder => Self { name, size: None, target: None },
            Kind::File { size, .. } => Self { name, size: Some(*size), target: None },
            Kind::Link { target } => Self { name, size: None, target: Some(target.display().to_string()) },
        }
    }
}

pub async fn folder(
    State(service): State<Api>,
    Call(caller): Call,
    Path(digest): Path<String>,
    Query(InArchive { path, page }): Query<InArchive>,
) -> Reply<Json<Paged<Entry>>> {
    let tree = service.archive_tree(&caller, &digest).await?;
    Ok(Json(Paged::of_all(tree.inside(path.as_ref()), page, ROWS)))
}

pub async fn file(
    State(service): State<Api>,
    Call(caller): Call,
    Path(digest): Path<String>,
    Query(InArchive { path, .. }): Query<InArchive>,
) -> Reply<Response> {
    Ok(attachment(Body::from_stream(service.archived_file(&caller, digest, &path).await?)))
}

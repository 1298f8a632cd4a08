//! Reads and follows the log of a task. The live log is always the beginning of the whole one, so a reader changes from
//! one to the other at the same offset.

use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use droveway_proto::v1::{LogChunk, LogsRequest, Status, log};
use droveway_workflow::machine::Attempt;
use droveway_workflow::path;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use prost::Message;
use tokio::sync::mpsc;

use crate::content::blobs::file_from;
use crate::run_id::RunId;
use crate::runs::Runs;
use crate::store::{Change, log_name};
use crate::{Error, Result};

const FOLLOW_INTERVAL: Duration = Duration::from_millis(100);

pub struct LogReader {
    runs: Arc<Runs>,
    run: RunId,
    attempt: Attempt,
    follow: bool,
    /// The path's latest change, as of this sequence number of the run.
    latest: Option<Change>,
    sequence: u64,
    run_has_ended: bool,
    /// The path of a task inside this one, if there is any.
    inner_task: String,
    offset: u64,
    /// The start of a chunk whose end has not been read.
    partial: BytesMut,
}

impl LogReader {
    pub async fn open(runs: Arc<Runs>, run: RunId, request: LogsRequest) -> Result<Self> {
        let shared = &runs.shared;
        let path = request.path;
        let header = shared.store.read().header(&run).await?;
        let workflow = shared.workflows.load(&header.namespace, &header.workflow).await?;
        let attempt = Attempt { path: path.as_str().into(), number: request.attempt };
        let mut reader = Self {
            runs,
            run,
            attempt,
            follow: request.follow,
            latest: None,
            sequence: 0,
            run_has_ended: false,
            inner_task: String::new(),
            offset: request.offset,
            partial: BytesMut::new(),
        };
        reader.catch_up().await?;

        let top = path::top(&path);
        let may_come = !reader.run_has_ended && workflow.workflow.nodes().any(|node| node.id() == top);
        let attempts = match &reader.latest {
            Some(Change { attempts: 0, items: None, .. }) if !reader.inner_task.is_empty() => {
                return Err(Error::Invalid(format!(
                    "`{path}` holds other work, each with its own log: name one, such as '{}'",
                    reader.inner_task
                )));
            }
            Some(change) if !path.is_empty() && change.items.is_some() => {
                return Err(Error::Invalid(format!(
                    "`{path}` is a map, and each item has its own log: name one, such as '{path}[0]'"
                )));
            }
            Some(change) if !path.is_empty() => change.attempts,
            None if may_come => 0,
            _ => {
                let known: Vec<_> = workflow.workflow.nodes().map(|node| node.id()).take(20).collect();
                return Err(Error::NotFound(format!("the run has no node `{path}`; it has {}", known.join(", "))));
            }
        };
        if request.attempt > attempts && !request.follow {
            return Err(Error::NotFound(format!("`{path}` has no attempt {}; it has had {attempts}", request.attempt)));
        }
        if request.attempt == 0 {
            reader.attempt.number = attempts.max(1);
        }
        Ok(reader)
    }

    /// The channel is small, so a follower that does not read holds back only its own reader.
    pub async fn send(mut self, chunks: &mpsc::Sender<Result<LogChunk>>) -> Result<()> {
        while !chunks.is_closed() {
            let mut bytes = self.unread().await?;
            while let Some(more) = bytes.try_next().await? {
                self.offset += more.len() as u64;
                self.partial.extend_from_slice(&more);
                while let Some(chunk) = take_chunk(&mut self.partial)? {
                    let next_offset = self.offset - self.partial.len() as u64;
                    let chunk = LogChunk { attempt: self.attempt.number, next_offset, ..chunk };
                    if chunks.send(Ok(chunk)).await.is_err() {
                        return Ok(());
                    }
                }
            }
            let (attempts, status) =
                self.latest.as_ref().map_or((0, Status::Pending), |change| (change.attempts, change.status()));
            if self.follow && attempts > self.attempt.number {
                self.attempt.number += 1;
                self.offset = 0;
                self.partial = BytesMut::new();
            } else if !self.follow || status.has_ended() || self.run_has_ended {
                break;
            } else {
                tokio::time::sleep(FOLLOW_INTERVAL).await;
                // The live log goes on at the namespace's next owner.
                self.runs.registry.check_running()?;
                self.catch_up().await?;
            }
        }
        Ok(())
    }

    async fn catch_up(&mut self) -> Result<()> {
        let after = self.sequence;
        let own_path = &*self.attempt.path;
        let note = |sequence, change: Change| {
            self.sequence = sequence;
            self.run_has_ended = change.path.is_empty() && change.status().has_ended();
            if change.path == own_path {
                self.latest = Some(change);
            } else if self.inner_task.is_empty() && change.attempts > 0 && path::is_inside(&change.path, own_path) {
                self.inner_task = change.path;
            }
        };
        self.runs.shared.store.read().visit_changes(&self.run, after, note).await
    }

    async fn unread(&self) -> Result<BoxStream<'static, Result<Bytes>>> {
        // Opened first: the live log is removed only after the whole one is stored.
        let path = self.runs.shared.live_logs.path(&self.run, &self.attempt);
        let live = File::open(&path).ok();
        let name = log_name(&self.attempt.path, self.attempt.number);
        let whole = self.runs.shared.store.read().log(&self.run, &name).await?;
        match (whole.and_then(|whole| whole.form), live) {
            (Some(log::Form::Inline(bytes)), _) => {
                Ok(stream::iter([Ok(bytes.slice((self.offset as usize).min(bytes.len())..))]).boxed())
            }
            (Some(log::Form::Blob(blob)), _) if blob.size > self.offset => {
                // It is read from its start, or it could not be checked.
                let mut skipped = self.offset as usize;
                let skip = move |mut bytes: Bytes| {
                    skipped -= bytes.split_to(skipped.min(bytes.len())).len();
                    bytes
                };
                Ok(self
                    .runs
                    .shared
                    .blobs
                    .of(&self.runs.namespace)
                    .stream_named(&blob.digest)
                    .await?
                    .map_ok(skip)
                    .boxed())
            }
            (None, Some(file)) => file_from(file, path, self.offset).await,
            _ => Ok(stream::empty().boxed()),
        }
    }
}

fn take_chunk(bytes: &mut BytesMut) -> Result<Option<LogChunk>> {
    let mut rest = &bytes[..];
    let Some(length) = prost::decode_length_delimiter(&mut rest).ok().filter(|length| *length <= rest.len()) else {
        return Ok(None);
    };
    bytes.advance(bytes.len() - rest.len());
    Ok(Some(LogChunk::decode(bytes.split_to(length).freeze())?))
}

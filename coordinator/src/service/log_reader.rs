//! Reads and follows the log of a task.

use std::sync::Arc;
use std::time::Duration;

use droveway_proto::v1::{LogChunk, LogsRequest, Status};
use droveway_workflow::machine::Attempt;
use droveway_workflow::path;

use super::log_cursor::LogCursor;
use super::streams::{Output, send};
use crate::run_id::RunId;
use crate::runs::Runs;
use crate::store::Change;
use crate::{Error, Result};

const FOLLOW_INTERVAL: Duration = Duration::from_millis(100);

pub struct LogReader {
    runs: Arc<Runs>,
    run: RunId,
    cursor: LogCursor,
    follow: bool,
    is_of_one_attempt: bool,
    /// The path's latest change, as of this sequence number of the run.
    latest: Option<Change>,
    sequence: u64,
    run_has_ended: bool,
    /// The path of a task inside this one, if there is any.
    inner_task: String,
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
            cursor: LogCursor::new(attempt, request.offset),
            follow: request.follow,
            is_of_one_attempt: request.one_attempt,
            latest: None,
            sequence: 0,
            run_has_ended: false,
            inner_task: String::new(),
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
            Some(Change { child: Some(child), .. }) => {
                return Err(Error::Invalid(format!("`{path}` is a call, and its logs are those of the run {child}")));
            }
            Some(change) if change.items.is_some() => {
                return Err(Error::Invalid(format!(
                    "`{path}` is a map, and each item has its own log: name one, such as '{path}[0]'"
                )));
            }
            Some(change) => change.attempts,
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
            reader.cursor.attempt.number = attempts.max(1);
        }
        Ok(reader)
    }

    /// The channel is small, so a follower that does not read holds back only its own reader.
    pub async fn send(mut self, chunks: &Output<LogChunk>) -> Result<()> {
        loop {
            let mut unread = self.cursor.unread(&self.runs, &self.run).await?;
            while let Some(chunk) = self.cursor.next_chunk(&mut unread).await? {
                send(chunks, chunk).await?;
            }
            let (attempts, status) =
                self.latest.as_ref().map_or((0, Status::Pending), |change| (change.attempts, change.status()));
            let attempt = &self.cursor.attempt;
            let has_a_later_one = attempts > attempt.number;
            let is_over = has_a_later_one || (attempts == attempt.number && status != Status::Running);
            if self.is_of_one_attempt && is_over {
                return Ok(());
            } else if self.follow && has_a_later_one {
                self.cursor = LogCursor::new(Attempt { number: attempt.number + 1, ..attempt.clone() }, 0);
            } else if !self.follow || status.has_ended() || self.run_has_ended {
                return Ok(());
            } else {
                tokio::time::sleep(FOLLOW_INTERVAL).await;
                // The live log goes on at the namespace's next owner.
                self.runs.registry.check_running()?;
                self.catch_up().await?;
            }
        }
    }

    async fn catch_up(&mut self) -> Result<()> {
        let after = self.sequence;
        let own_path = &*self.cursor.attempt.path;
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
}

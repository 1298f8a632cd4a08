//! What one task was given, and the end of what it wrote.

use std::collections::{BTreeMap, VecDeque};

use droveway_proto::v1::Value;
use droveway_workflow::machine::Attempt;
use droveway_workflow::task::{InputFiles, Task};
use serde::de::DeserializeOwned;

use super::context::{OwnRun, Service};
use super::log_cursor::LogCursor;
use crate::access::{Caller, Right};
use crate::{Error, Result};

const TAIL_BYTES: usize = 200_000;

pub struct TaskDetail {
    pub task: Task,
    pub input: Option<Value>,
    pub files: Vec<InputFiles>,
    /// As the workflow names them. Those of the services are by the service's name.
    pub image: Option<String>,
    pub service_images: BTreeMap<String, String>,
}

pub struct LogTail {
    pub bytes: Vec<u8>,
    pub next_offset: u64,
    /// Bytes before these were left out.
    pub is_cut: bool,
}

impl Service {
    /// It needs the same right as `GetTask`.
    pub async fn task_detail(&self, caller: &Caller, id: &str, path: &str) -> Result<TaskDetail> {
        let OwnRun { id, runs, .. } = self.own_run(caller, Right::Submit, id).await?;
        let given = runs.task_at(&id, path).await?;
        let header = self.storage().header(&id).await?;
        let workflow = self.shared.workflows.load(&header.namespace, &header.workflow).await?;
        let name_of =
            |digest: &String| workflow.images.iter().find(|(_, own)| *own == digest).map(|(name, _)| name.clone());
        let service_images =
            given.service_images.iter().filter_map(|(name, digest)| Some((name.clone(), name_of(digest)?)));
        Ok(TaskDetail {
            image: name_of(&given.image),
            service_images: service_images.collect(),
            task: self.parsed(caller, given.task).await?,
            files: self.parsed::<Option<_>>(caller, given.files).await?.unwrap_or_default(),
            input: given.input,
        })
    }

    async fn parsed<T: DeserializeOwned>(&self, caller: &Caller, value: Option<Value>) -> Result<T> {
        serde_json::from_str(self.read_json(caller, value).await?.get()).map_err(Error::invalid)
    }

    /// What one attempt has written after an offset, or the end of that if it is long.
    pub async fn log_tail(&self, caller: &Caller, id: &str, attempt: Attempt, offset: u64) -> Result<LogTail> {
        let OwnRun { id, runs, .. } = self.own_run(caller, Right::Read, id).await?;
        let mut cursor = LogCursor::new(attempt, offset);
        let mut unread = cursor.unread(&runs, &id).await?;
        let mut bytes = VecDeque::new();
        let mut next_offset = offset;
        let mut is_cut = false;
        while let Some(chunk) = cursor.next_chunk(&mut unread).await? {
            next_offset = chunk.next_offset;
            bytes.extend(&chunk.data[..]);
            is_cut |= bytes.len() > TAIL_BYTES;
            bytes.drain(..bytes.len().saturating_sub(TAIL_BYTES));
        }
        Ok(LogTail { bytes: bytes.into(), next_offset, is_cut })
    }
}

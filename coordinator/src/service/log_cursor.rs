//! A place in the log of one attempt. The live log is always the beginning of the whole one, so a cursor changes from one
//! to the other at the same offset.

use std::fs::File;

use bytes::{Buf, Bytes, BytesMut};
use droveway_proto::v1::{LogChunk, log};
use droveway_workflow::machine::Attempt;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use prost::Message;

use crate::Result;
use crate::content::blobs::file_from;
use crate::run_id::RunId;
use crate::runs::Runs;
use crate::store::log_name;

type Unread = BoxStream<'static, Result<Bytes>>;

pub struct LogCursor {
    pub attempt: Attempt,
    offset: u64,
    /// The start of a chunk whose end has not been read.
    partial: BytesMut,
}

impl LogCursor {
    pub fn new(attempt: Attempt, offset: u64) -> Self {
        Self { attempt, offset, partial: BytesMut::new() }
    }

    /// What has been written since the last call.
    pub async fn unread(&self, runs: &Runs, run: &RunId) -> Result<Unread> {
        // Opened first: the live log is removed only after the whole one is stored.
        let live = self.unread_live(runs, run).await?;
        let name = log_name(&self.attempt.path, self.attempt.number);
        match runs.shared.store.read().log(run, &name).await?.and_then(|whole| whole.form) {
            Some(log::Form::Inline(bytes)) => {
                Ok(stream::iter([Ok(bytes.slice((self.offset as usize).min(bytes.len())..))]).boxed())
            }
            Some(log::Form::Blob(blob)) if blob.size > self.offset => {
                // It is read from its start, or it could not be checked.
                let mut skipped = self.offset as usize;
                let skip = move |mut bytes: Bytes| {
                    skipped -= bytes.split_to(skipped.min(bytes.len())).len();
                    bytes
                };
                Ok(runs.shared.blobs.of(&runs.namespace).stream_named(&blob.digest).await?.map_ok(skip).boxed())
            }
            Some(log::Form::Blob(_)) => Ok(stream::empty().boxed()),
            None => Ok(live),
        }
    }

    /// The same, without a look at the store.
    pub async fn unread_live(&self, runs: &Runs, run: &RunId) -> Result<Unread> {
        let path = runs.shared.live_logs.path(run, &self.attempt);
        match File::open(&path) {
            Ok(file) => file_from(file, path, self.offset).await,
            Err(_) => Ok(stream::empty().boxed()),
        }
    }

    pub async fn next_chunk(&mut self, unread: &mut Unread) -> Result<Option<LogChunk>> {
        loop {
            if let Some(chunk) = take_chunk(&mut self.partial)? {
                let next_offset = self.offset - self.partial.len() as u64;
                return Ok(Some(LogChunk { attempt: self.attempt.number, next_offset, ..chunk }));
            }
            let Some(more) = unread.try_next().await? else { return Ok(None) };
            self.offset += more.len() as u64;
            self.partial.extend_from_slice(&more);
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

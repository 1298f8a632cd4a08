//! The log of one attempt. Past its limit, the first and the last half are kept.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use droveway_proto::v1::log_chunk::Stream;
use droveway_proto::v1::{self, LogChunk};
use droveway_proto::{Client, INLINE_BYTES_MAX};
use droveway_workflow::Failure;
use prost::Message;
use tempfile::NamedTempFile;

use crate::failures::{of_disk, of_transfer};
use droveway_workflow::mask::{Mask, Pending};

pub struct Log {
    folder: PathBuf,
    pub mask: Arc<Mask>,
    /// Of stdout and of stderr: an end that may be the start of a secret.
    held_back: [Pending; 2],
    half_limit: u64,
    /// The head is here until it outgrows a result, and then in `file`. Most tasks never touch the disk.
    memory: Vec<u8>,
    file: Option<NamedTempFile>,
    head_bytes: u64,
    /// Encoded chunks, each with the length of its text.
    tail: VecDeque<(Vec<u8>, usize)>,
    tail_bytes: u64,
    left_out_bytes: u64,
}

impl Log {
    pub fn new(folder: PathBuf, limit: u64) -> Self {
        Self {
            folder,
            mask: Arc::default(),
            held_back: Default::default(),
            half_limit: limit / 2,
            memory: Vec::new(),
            file: None,
            head_bytes: 0,
            tail: VecDeque::new(),
            tail_bytes: 0,
            left_out_bytes: 0,
        }
    }

    pub fn write(&mut self, stream: Stream, data: &[u8]) -> io::Result<()> {
        if self.mask.is_empty() { self.write_masked(stream, data) } else { self.mask_and_write(stream, data, false) }
    }

    fn mask_and_write(&mut self, stream: Stream, data: &[u8], is_the_end: bool) -> io::Result<()> {
        let pending = &mut self.held_back[usize::from(stream == Stream::Stderr)];
        let masked = self.mask.take(pending, data, is_the_end);
        self.write_masked(stream, &masked)
    }

    /// For what has been masked already.
    pub fn write_masked(&mut self, stream: Stream, data: &[u8]) -> io::Result<()> {
        for piece in data.chunks((self.half_limit as usize / 4).max(1)) {
            let chunk = encode(stream, piece);
            if self.tail.is_empty() && self.head_bytes + chunk.len() as u64 <= self.half_limit {
                self.append(&chunk)?;
                continue;
            }
            self.tail_bytes += chunk.len() as u64;
            self.tail.push_back((chunk, piece.len()));
            while self.tail_bytes > self.half_limit && self.tail.len() > 1 {
                let (oldest, text_bytes) = self.tail.pop_front().unwrap_or_default();
                self.tail_bytes -= oldest.len() as u64;
                self.left_out_bytes += text_bytes as u64;
            }
        }
        Ok(())
    }

    pub fn note(&mut self, line: &str) -> io::Result<()> {
        self.write_masked(Stream::Stderr, format!("droveway: {}\n", self.mask.shortened(line)).as_bytes())
    }

    /// Up to `max` bytes of the head from `offset` on. They will stand at the same place in the finished log.
    pub fn head_from(&self, offset: u64, max: usize) -> io::Result<Vec<u8>> {
        let length = (self.head_bytes.saturating_sub(offset) as usize).min(max);
        let Some(file) = &self.file else {
            return Ok(self.memory.get(offset as usize..offset as usize + length).unwrap_or_default().to_vec());
        };
        let mut bytes = vec![0; length];
        file.as_file().read_exact_at(&mut bytes, offset).map(|()| bytes)
    }

    /// `None` if nothing was written.
    pub async fn finish(mut self, client: &Client) -> Result<Option<v1::Log>, Failure> {
        self.append_tail().map_err(of_disk)?;
        let form = match self.file {
            Some(file) => v1::log::Form::Blob(client.upload_file(file.path()).await.map_err(of_transfer)?),
            None if self.memory.is_empty() => return Ok(None),
            None => v1::log::Form::Inline(self.memory.into()),
        };
        Ok(Some(v1::Log { form: Some(form) }))
    }

    fn append_tail(&mut self) -> io::Result<()> {
        [Stream::Stdout, Stream::Stderr].into_iter().try_for_each(|stream| self.mask_and_write(stream, &[], true))?;
        if self.left_out_bytes > 0 {
            let marker = format!(
                "\ndroveway: {} bytes are left out here; a log keeps {} bytes\n",
                self.left_out_bytes,
                self.half_limit * 2
            );
            self.append(&encode(Stream::Stderr, marker.as_bytes()))?;
        }
        std::mem::take(&mut self.tail).iter().try_for_each(|(chunk, _)| self.append(chunk))
    }

    fn append(&mut self, chunk: &[u8]) -> io::Result<()> {
        self.head_bytes += chunk.len() as u64;
        if self.file.is_none() && self.head_bytes > INLINE_BYTES_MAX as u64 {
            self.file.insert(NamedTempFile::new_in(&self.folder)?).write_all(&std::mem::take(&mut self.memory))?;
        }
        match &mut self.file {
            Some(file) => file.write_all(chunk),
            None => self.memory.write_all(chunk),
        }
    }
}

fn encode(stream: Stream, data: &[u8]) -> Vec<u8> {
    let at_ms = jiff::Timestamp::now().as_millisecond() as u64;
    LogChunk { stream: stream.into(), data: Bytes::copy_from_slice(data), at_ms, ..LogChunk::default() }
        .encode_length_delimited_to_vec()
}

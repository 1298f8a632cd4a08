//! From the chunks of logs to whole lines, so that no character is cut in two.

use std::collections::BTreeMap;

use droveway_proto::v1::LogChunk;
use droveway_proto::v1::log_chunk::Stream;
use serde::Serialize;

/// A longer line is broken, so that it need not be held whole.
const LINE_BYTES_MAX: usize = 1 << 20;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Source {
    node: String,
    attempt: u32,
    stream: &'static str,
}

#[derive(Serialize)]
pub struct Line {
    #[serde(flatten)]
    source: Source,
    text: String,
}

#[derive(Default)]
pub struct Lines(BTreeMap<Source, Vec<u8>>);

fn line(source: Source, bytes: &[u8]) -> Line {
    Line { source, text: String::from_utf8_lossy(bytes.strip_suffix(b"\n").unwrap_or(bytes)).into_owned() }
}

impl Lines {
    /// `node` is for a chunk that names none.
    pub fn add(&mut self, chunk: &LogChunk, node: &str) -> Vec<Line> {
        let stream = if chunk.stream() == Stream::Stderr { "stderr" } else { "stdout" };
        let node = if chunk.path.is_empty() { node } else { &chunk.path }.to_owned();
        let source = Source { node, attempt: chunk.attempt, stream };
        let mut begun = self.0.remove(&source).unwrap_or_default();
        let mut lines = Vec::new();
        for piece in chunk.data.split_inclusive(|byte| *byte == b'\n') {
            begun.extend(piece);
            if begun.ends_with(b"\n") || begun.len() > LINE_BYTES_MAX {
                lines.push(line(source.clone(), &std::mem::take(&mut begun)));
            }
        }
        self.0.extend((!begun.is_empty()).then_some((source, begun)));
        lines
    }

    /// Those that have no end.
    pub fn rest(self) -> impl Iterator<Item = Line> {
        self.0.into_iter().map(|(source, bytes)| line(source, &bytes))
    }
}

//! `logs`: what a task wrote, or all of a run's.

use std::collections::BTreeMap;
use std::io::{self, Write};

use droveway_proto::v1::log_chunk::Stream;
use droveway_proto::v1::{LogChunk, LogsRequest};
use futures_util::TryStreamExt;

use crate::Result;
use crate::args::{Global, LogsArgs};
use crate::engine::{Embedded, Engine};
use crate::output::written;

pub async fn logs(global: &Global, LogsArgs { id, node, follow, attempt, timestamps }: LogsArgs) -> Result<()> {
    let Some(node) = node.filter(|node| !node.is_empty()) else {
        return of_the_run(global, &id, follow, timestamps).await;
    };
    let mut request = LogsRequest {
        id: id.clone(),
        path: node,
        attempt: attempt.unwrap_or(0),
        follow,
        offset: 0,
        one_attempt: attempt.is_some(),
    };
    let mut printed = 0;
    let mut stdout = Lines::new(io::stdout(), timestamps);
    let mut stderr = Lines::new(io::stderr(), timestamps);
    Engine::with_run(global, &id, &Embedded::LOOK, async |engine| {
        if follow && request.attempt == 0 {
            // Settled now, so that the same bytes come first if the log has to be opened again.
            let run = engine.client.get(&id).await?;
            let node = run.nodes.iter().chain(&run.nested).find(|node| node.path == request.path);
            request.attempt = node.map_or(0, |node| node.attempts.max(1));
        }
        // A local store that no other process is working on does not change.
        let follow = follow && !engine.is_in_this_process();
        let mut chunks = engine.client.logs(LogsRequest { follow, ..request.clone() }).await?;
        let mut seen = 0;
        while let Some(chunk) = chunks.try_next().await? {
            let new = &chunk.data[usize::saturating_sub(printed, seen).min(chunk.data.len())..];
            seen += chunk.data.len();
            printed += new.len();
            written(match chunk.stream() {
                Stream::Stderr => stderr.write(new, chunk.at_ms),
                _ => stdout.write(new, chunk.at_ms),
            })?;
        }
        Ok(())
    })
    .await
}

async fn of_the_run(global: &Global, id: &str, follow: bool, has_timestamps: bool) -> Result<()> {
    let mut lines = MergedLines { has_timestamps, ..MergedLines::default() };
    Engine::with_run(global, id, &Embedded::LOOK, async |engine| {
        let follow = follow && !engine.is_in_this_process();
        let mut chunks =
            engine.client.logs(LogsRequest { id: id.to_owned(), follow, ..LogsRequest::default() }).await?;
        while let Some(chunk) = chunks.try_next().await? {
            written(lines.add(chunk, follow))?;
        }
        written(lines.end_all_but(None))
    })
    .await
}

/// A longer line is broken, so that it need not be held whole.
const LINE_BYTES_MAX: usize = 64 << 10;

/// The lines of many attempts, each after its node.
#[derive(Default)]
struct MergedLines {
    has_timestamps: bool,
    /// The lines that have begun, by their label and their stream.
    begun: BTreeMap<(String, Stream), Vec<u8>>,
    /// By label. A local store may be opened again, and then gives its logs from their start.
    offsets: BTreeMap<String, u64>,
}

impl MergedLines {
    /// Unless they `are_interleaved`, an attempt's chunks end where the next one's begin.
    fn add(&mut self, chunk: LogChunk, are_interleaved: bool) -> io::Result<()> {
        let label =
            if chunk.attempt > 1 { format!("{} (attempt {})", chunk.path, chunk.attempt) } else { chunk.path.clone() };
        let offset = self.offsets.entry(label.clone()).or_default();
        if std::mem::replace(offset, chunk.next_offset.max(*offset)) >= chunk.next_offset {
            return Ok(());
        }
        if !are_interleaved {
            self.end_all_but(Some(&label))?;
        }
        let time = if self.has_timestamps { timestamp(chunk.at_ms) } else { String::new() };
        let key = (label, chunk.stream());
        let mut line = self.begun.remove(&key).unwrap_or_default();
        let mut whole = Vec::new();
        for piece in chunk.data.split_inclusive(|byte| *byte == b'\n') {
            if line.is_empty() {
                write!(line, "{time}{} | ", key.0)?;
            }
            line.extend(piece);
            if line.len() > LINE_BYTES_MAX && !line.ends_with(b"\n") {
                line.push(b'\n');
            }
            if line.ends_with(b"\n") {
                whole.append(&mut line);
            }
        }
        write_to(key.1, &whole)?;
        self.begun.extend((!line.is_empty()).then_some((key, line)));
        Ok(())
    }

    fn end_all_but(&mut self, going_on: Option<&str>) -> io::Result<()> {
        let mut ended = self.begun.extract_if(.., |(label, _), _| Some(label.as_str()) != going_on);
        ended.try_for_each(|((_, stream), line)| write_to(stream, &[&line[..], b"\n"].concat()))
    }
}

fn write_to(stream: Stream, lines: &[u8]) -> io::Result<()> {
    if stream == Stream::Stderr { io::stderr().write_all(lines) } else { io::stdout().write_all(lines) }
}

fn timestamp(at_ms: u64) -> String {
    let at = jiff::Timestamp::from_millisecond(at_ms as i64).ok().filter(|_| at_ms > 0);
    at.map_or_else(|| "- ".to_owned(), |at| format!("{at:.3} "))
}

/// One stream of a log, whose lines may be split over chunks.
struct Lines<W> {
    output: W,
    has_timestamps: bool,
    is_within_a_line: bool,
}

impl<W: Write> Lines<W> {
    fn new(output: W, has_timestamps: bool) -> Self {
        Self { output, has_timestamps, is_within_a_line: false }
    }

    fn write(&mut self, bytes: &[u8], at_ms: u64) -> io::Result<()> {
        let timestamp = timestamp(at_ms);
        let mut text = Vec::with_capacity(bytes.len());
        for line in bytes.split_inclusive(|byte| *byte == b'\n') {
            if self.has_timestamps && !self.is_within_a_line {
                text.extend(timestamp.bytes());
            }
            text.extend(line);
            self.is_within_a_line = !line.ends_with(b"\n");
        }
        self.output.write_all(&text)?;
        self.output.flush()
    }
}

//! `logs`: what a task wrote.

use std::io::{self, Write};

use droveway_proto::v1::LogsRequest;
use droveway_proto::v1::log_chunk::Stream;
use futures_util::TryStreamExt;

use crate::Result;
use crate::args::{Global, LogsArgs};
use crate::engine::{Embedded, Engine};
use crate::output::written;

pub async fn logs(global: &Global, LogsArgs { id, node, follow, attempt, timestamps }: LogsArgs) -> Result<()> {
    let mut request = LogsRequest { id: id.clone(), path: node, attempt: attempt.unwrap_or(0), follow, offset: 0 };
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
        let at = jiff::Timestamp::from_millisecond(at_ms as i64).ok().filter(|_| at_ms > 0);
        let timestamp = at.map_or_else(|| "- ".to_owned(), |at| format!("{at:.3} "));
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

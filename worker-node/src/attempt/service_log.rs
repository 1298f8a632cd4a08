//! Turns what a service writes into lines of its task's log.

use std::collections::VecDeque;
use std::sync::Arc;

use droveway_proto::v1::log_chunk::Stream;
use tokio::sync::mpsc;

use crate::notes::Note;
use droveway_workflow::mask::{Mask, Pending};

/// A longer line is cut into several.
const LINE_BYTES_MAX: usize = 16 << 10;
/// Of the end that a failure quotes.
const LAST_LINES: usize = 10;
const LAST_LINE_CHARS: usize = 300;

#[derive(Default)]
struct Unfinished {
    /// What may be the start of a secret.
    held_back: Pending,
    line: Vec<u8>,
}

pub struct ServiceLog {
    name: String,
    mask: Arc<Mask>,
    notes: mpsc::Sender<Note>,
    /// Of stdout and of stderr.
    unfinished: [Unfinished; 2],
    last_lines: VecDeque<String>,
}

impl ServiceLog {
    pub fn new(name: &str, mask: Arc<Mask>, notes: mpsc::Sender<Note>) -> Self {
        Self { name: name.to_owned(), mask, notes, unfinished: Default::default(), last_lines: VecDeque::new() }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Empties `written`.
    pub async fn take(&mut self, stream: Stream, written: &mut Vec<u8>) {
        self.pass_on(usize::from(stream == Stream::Stderr), written, false).await;
        written.clear();
    }

    /// Returns the last lines.
    pub async fn finish(mut self) -> String {
        self.pass_on(0, &[], true).await;
        self.pass_on(1, &[], true).await;
        Vec::from(self.last_lines).join("\n")
    }

    async fn pass_on(&mut self, stream: usize, data: &[u8], is_the_end: bool) {
        let Unfinished { held_back, line } = &mut self.unfinished[stream];
        // Before the names go in, which would hide a secret of several lines from the mask.
        line.extend(self.mask.take(held_back, data, is_the_end));
        let whole_bytes = line.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1);
        let passed = if is_the_end || line.len() - whole_bytes > LINE_BYTES_MAX { line.len() } else { whole_bytes };
        let mut lines = Vec::new();
        for text in line[..passed].split_inclusive(|byte| *byte == b'\n') {
            let text = text.strip_suffix(b"\n").unwrap_or(text);
            lines.extend([b"[", self.name.as_bytes(), b"] ", text, b"\n"].concat());
            if self.last_lines.len() == LAST_LINES {
                self.last_lines.pop_front();
            }
            self.last_lines.push_back(String::from_utf8_lossy(text).chars().take(LAST_LINE_CHARS).collect());
        }
        line.drain(..passed);
        if !lines.is_empty() {
            // The attempt may have ended.
            let _ = self.notes.send(Note::OfAService(lines)).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn lines_get_the_name_and_a_secret_of_several_lines_is_masked() {
        let mask = Mask::new(&[("KEY".to_owned(), "first-half\nsecond-half".to_owned())].into()).unwrap();
        let (notes, mut noted) = mpsc::channel(8);
        let mut log = ServiceLog::new("db", Arc::new(mask), notes);
        for piece in ["up\nkey: first-", "half\nsecond-half\nno end"] {
            log.take(Stream::Stdout, &mut piece.into()).await;
        }
        assert_eq!(log.finish().await, "up\nkey: ***\nno end");
        let mut logged = Vec::new();
        while let Some(Note::OfAService(lines)) = noted.recv().await {
            logged.extend(lines);
        }
        assert_eq!(String::from_utf8(logged).unwrap(), "[db] up\n[db] key: ***\n[db] no end\n");
    }
}

use droveway_proto::v1::{Log, RunSummary};
use prost::Message;

use super::keys;
use super::records::{Change, Changes, Header, Span};
use crate::run_id::RunId;

/// Changes that reach the disk together, and what to do once they have.
#[derive(Default)]
pub struct Commit {
    pub(super) writes: Vec<(Vec<u8>, Option<Vec<u8>>)>,
    pub(super) spans: Vec<Span>,
    pub(super) then: Vec<Box<dyn FnOnce() + Send>>,
    pub(super) is_awaited: bool,
}

impl Commit {
    /// Runs on the writer's thread, in the order of commits, so it must not block. It never runs if the commit fails.
    pub fn then(&mut self, action: impl FnOnce() + Send + 'static) {
        self.is_awaited = true;
        self.then.push(Box::new(action));
    }

    /// The same, but no reason for an fsync of its own: the commit may wait a moment for company.
    pub fn then_at_leisure(&mut self, action: impl FnOnce() + Send + 'static) {
        self.then.push(Box::new(action));
    }

    pub fn begin_run(&mut self, run: &RunId, header: &Header, summary: &RunSummary) {
        self.put(keys::of_run(keys::HEADER, run), header);
        self.put(keys::of_run(keys::SUMMARY, run), summary);
        self.writes.push((keys::of_run(keys::ACTIVE, run), Some(Vec::new())));
    }

    /// The summary is never shorter than it was, so no part of the old one stays.
    pub fn end_run(&mut self, run: &RunId, summary: &RunSummary) {
        self.put(keys::of_run(keys::SUMMARY, run), summary);
        self.delete(keys::of_run(keys::ACTIVE, run));
    }

    /// `after` is the sequence number of the run's last change so far.
    pub fn add_changes(&mut self, run: &RunId, after: u64, changes: Vec<Change>) {
        if !changes.is_empty() {
            let last = after + changes.len() as u64;
            self.put(keys::changes(run, last), &Changes { changes });
            self.spans.push(Span { run: run.to_string(), after, last });
        }
    }

    pub fn add_log(&mut self, run: &RunId, path: &str, attempt: u32, log: &Log) {
        self.put(keys::log(run, path, attempt), log);
    }

    pub fn delete(&mut self, key: Vec<u8>) {
        self.writes.push((key, None));
    }

    pub(super) fn put(&mut self, key: Vec<u8>, value: &impl Message) {
        for (number, part) in (0u32..).zip(value.encode_to_vec().chunks(keys::PART_BYTES)) {
            self.writes.push(([&key[..], &number.to_be_bytes()].concat(), Some(part.to_vec())));
        }
    }
}

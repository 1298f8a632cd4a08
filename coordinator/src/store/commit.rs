use droveway_proto::v1::{Lease, Log, RunSummary};
use prost::Message;

use super::keys;
use super::records::{CachedResult, Change, Changes, Header, KeyUse, RateStart, ScheduleState, Span};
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

    pub fn put_run(&mut self, run: &RunId, header: &Header, summary: &RunSummary) {
        self.put(keys::of_run(keys::HEADER, run), header);
        self.put(keys::of_run(keys::SUMMARY, run), summary);
    }

    /// Before [`Commit::put_run`] on a run that is stored, since its new records may have fewer parts.
    pub fn remove_run_records(&mut self, run: &RunId, header: &Header, summary: &RunSummary) {
        self.remove(keys::of_run(keys::HEADER, run), header);
        self.remove(keys::of_run(keys::SUMMARY, run), summary);
    }

    pub fn mark_active(&mut self, run: &RunId, batch: &str, is_admitted: bool) {
        self.writes
            .push((keys::of_run(keys::ACTIVE, run), Some([&[u8::from(is_admitted)], batch.as_bytes()].concat())));
    }

    pub fn add_key_use(&mut self, header: &Header, used: &KeyUse) {
        self.put(keys::key_use(header), used);
    }

    /// Results are never overwritten: one that two tasks make in the same instant is told apart by its length.
    pub fn add_cached(&mut self, digest: &str, result: &CachedResult) {
        self.put(
            [&keys::cached(digest)[..], &result.at_ms.to_be_bytes(), &(result.encoded_len() as u64).to_be_bytes()]
                .concat(),
            result,
        );
    }

    pub fn add_start(&mut self, key: String, until_ms: u64, lease: Lease) {
        self.put(
            [&[keys::RATE_START][..], &lease.epoch.to_be_bytes(), &lease.number.to_be_bytes()].concat(),
            &RateStart { key, until_ms },
        );
    }

    pub fn replace_schedule(&mut self, old: Option<&ScheduleState>, new: Option<&ScheduleState>) {
        old.into_iter().for_each(|old| self.remove(keys::schedule(&old.name), old));
        new.into_iter().for_each(|new| self.put(keys::schedule(&new.name), new));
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

    pub(super) fn delete(&mut self, key: Vec<u8>) {
        self.writes.push((key, None));
    }

    pub(super) fn put(&mut self, key: Vec<u8>, value: &impl Message) {
        let encoded = value.encode_to_vec();
        self.writes.extend(
            encoded
                .chunks(keys::PART_BYTES)
                .enumerate()
                .map(|(number, part)| (keys::part(&key, number), Some(part.to_vec()))),
        );
    }

    /// Deletes each part of a value that is stored.
    pub(super) fn remove(&mut self, key: Vec<u8>, value: &impl Message) {
        (0..value.encoded_len().div_ceil(keys::PART_BYTES)).for_each(|number| self.delete(keys::part(&key, number)));
    }
}

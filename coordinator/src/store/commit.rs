use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use droveway_proto::v1::{AuditEntry, Lease, Log, RunSummary, Value};
use prost::Message;

use super::keys;
use super::records::*;
use crate::namespace::Namespace;
use crate::run_id::RunId;

/// A key, and its new value if it is to have one.
pub type Write = (Vec<u8>, Option<Vec<u8>>);

/// What someone did. It is stored in the commit that does it.
#[derive(Clone)]
pub struct Act {
    pub namespace: Namespace,
    pub entry: AuditEntry,
}

/// Changes that reach the disk together, and what to do once they have.
#[derive(Default)]
pub struct Commit {
    pub(super) writes: Vec<Write>,
    /// One entry for each run, so that its turns in a group cost one write.
    changes: BTreeMap<RunId, (Span, Vec<u8>)>,
    changes_count: usize,
    /// Runs whose changes the journal is to remove.
    pub(super) deleted: Vec<RunId>,
    acts: Vec<Act>,
    pub(super) then: Vec<Box<dyn FnOnce() + Send>>,
    pub(super) is_awaited: bool,
}

impl Commit {
    pub fn noting(act: Act) -> Self {
        Self { acts: vec![act], ..Self::default() }
    }

    pub fn of_longest_lease(lease: std::time::Duration) -> Self {
        let milliseconds = (lease.as_millis() as u64).to_be_bytes();
        Self { writes: vec![(keys::LEASE.to_vec(), Some(milliseconds.into()))], ..Self::default() }
    }

    pub fn note(&mut self, act: Option<Act>) {
        self.acts.extend(act);
    }

    pub(super) fn join(&mut self, next: Self) {
        self.writes.extend(next.writes);
        self.changes_count += next.changes_count;
        next.changes.into_iter().for_each(|(run, (span, encoded))| self.append_changes(run, span, encoded));
        self.deleted.extend(next.deleted);
        self.acts.extend(next.acts);
        self.then.extend(next.then);
        self.is_awaited |= next.is_awaited;
    }

    pub(super) fn is_empty(&self) -> bool {
        self.size() == 0 && self.acts.is_empty()
    }

    /// How many writes and changes it has.
    pub(super) fn size(&self) -> usize {
        self.writes.len() + self.changes_count
    }

    /// Takes out all that it writes as the commit of this number.
    pub(super) fn seal(&mut self, epoch: u64, number: u64, keeps_journal: bool) -> Vec<Write> {
        let mut spans = Vec::new();
        for (run, (span, encoded)) in std::mem::take(&mut self.changes) {
            self.put_encoded(&keys::changes(&run, span.last), &encoded);
            spans.push(span);
        }
        spans.extend(self.deleted.drain(..).map(|run| Span {
            run: run.to_string(),
            is_deletion: true,
            ..Span::default()
        }));
        if keeps_journal && !spans.is_empty() {
            self.put(keys::journal(epoch, number), &JournalEntry { spans });
        }
        let mut audit: BTreeMap<Namespace, AuditEntries> = BTreeMap::new();
        self.acts.drain(..).for_each(|act| audit.entry(act.namespace).or_default().entries.push(act.entry));
        audit.iter().for_each(|(namespace, entries)| self.put(keys::audit(namespace, epoch, number), entries));
        std::mem::take(&mut self.writes)
    }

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

    pub fn add_start(&mut self, start: &RateStart, lease: Lease) {
        self.put([&[keys::RATE_START][..], &lease.epoch.to_be_bytes(), &lease.number.to_be_bytes()].concat(), start);
    }

    pub fn replace_schedule(&mut self, old: Option<&ScheduleState>, new: Option<&ScheduleState>) {
        self.replace(old, new, |state| keys::named(keys::SCHEDULE, &state.namespace, &state.name));
    }

    pub fn replace_secret(&mut self, old: Option<&StoredSecret>, new: Option<&StoredSecret>) {
        self.replace(old, new, |secret| keys::named(keys::SECRET, &secret.namespace, &secret.name));
    }

    pub fn replace_token(&mut self, old: Option<&StoredToken>, new: &StoredToken) {
        self.replace(old, Some(new), |stored| keys::named(keys::TOKEN, &stored.token.namespace, &stored.token.name));
    }

    fn replace<T: Message>(&mut self, old: Option<&T>, new: Option<&T>, key: impl Fn(&T) -> Vec<u8>) {
        old.into_iter().for_each(|old| self.remove(key(old), old));
        new.into_iter().for_each(|new| self.put(key(new), new));
    }

    /// The summary is never shorter than it was, so no part of the old one stays.
    pub fn end_run(&mut self, run: &RunId, summary: &RunSummary) {
        self.put(keys::of_run(keys::SUMMARY, run), summary);
        self.delete(keys::of_run(keys::ACTIVE, run));
    }

    /// `after` is the sequence number of the run's last change so far.
    pub fn add_changes(&mut self, namespace: &str, run: &RunId, after: u64, changes: Vec<Change>) {
        if !changes.is_empty() {
            let last = after + changes.len() as u64;
            self.changes_count += changes.len();
            let span = Span { run: run.to_string(), after, last, namespace: namespace.to_owned(), is_deletion: false };
            self.append_changes(run.clone(), span, Changes { changes }.encode_to_vec());
        }
    }

    /// Two encoded lists, one after the other, are the encoding of both.
    fn append_changes(&mut self, run: RunId, span: Span, encoded: Vec<u8>) {
        match self.changes.entry(run) {
            Entry::Vacant(entry) => drop(entry.insert((span, encoded))),
            Entry::Occupied(mut entry) => {
                entry.get_mut().0.last = span.last;
                entry.get_mut().1.extend(encoded);
            }
        }
    }

    pub fn add_log(&mut self, run: &RunId, path: &str, attempt: u32, log: &Log) {
        self.put(keys::log(run, path, attempt), log);
    }

    pub fn add_checkpoint(&mut self, run: &RunId, task: &str, index: u64, entry: &Value) {
        self.put([keys::checkpoints(run, task), index.to_be_bytes().into()].concat(), entry);
    }

    pub(super) fn delete(&mut self, key: Vec<u8>) {
        self.writes.push((key, None));
    }

    pub(super) fn put(&mut self, key: Vec<u8>, value: &impl Message) {
        self.put_encoded(&key, &value.encode_to_vec());
    }

    fn put_encoded(&mut self, key: &[u8], encoded: &[u8]) {
        self.writes.extend(
            encoded
                .chunks(keys::PART_BYTES)
                .enumerate()
                .map(|(number, part)| (keys::part(key, number), Some(part.to_vec()))),
        );
    }

    /// Deletes each part of a value that is stored.
    pub(super) fn remove(&mut self, key: Vec<u8>, value: &impl Message) {
        (0..value.encoded_len().div_ceil(keys::PART_BYTES)).for_each(|number| self.delete(keys::part(&key, number)));
    }
}

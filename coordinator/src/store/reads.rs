//! Reads records from whatever holds the keys in order.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use droveway_proto::v1::{AuditEntry, Log, RunSummary, Value};
use prost::Message;
use sled::IVec;

use super::records::*;
use super::{Commit, keys};
use crate::dispatch::Group;
use crate::run_id::RunId;
use crate::{Error, Result};

const AUDIT_PAGE_COMMITS: usize = 64;

pub type Parts = Box<dyn DoubleEndedIterator<Item = sled::Result<(IVec, IVec)>>>;

pub trait Ordered: Send + Sync {
    fn range(&self, keys: Range<Vec<u8>>) -> Parts;
}

impl Ordered for sled::Db {
    fn range(&self, keys: Range<Vec<u8>>) -> Parts {
        Box::new(sled::Tree::range(self, keys))
    }
}

pub struct ActiveRun {
    pub id: RunId,
    pub batch: Group,
    /// Whether it has had an actor.
    pub is_admitted: bool,
}

#[derive(Clone)]
pub struct Records(pub(super) Arc<dyn Ordered>);

impl Records {
    pub(super) fn under(&self, prefix: impl Into<Vec<u8>>) -> Parts {
        self.0.range(keys::under(prefix))
    }

    /// The key of the last value under a prefix, without its part number.
    fn last_key(&self, prefix: Vec<u8>) -> Result<Option<Vec<u8>>> {
        let last = self.under(prefix).next_back().transpose()?;
        Ok(last.map(|(key, _)| key[..key.len() - keys::PART_NUMBER_BYTES].to_vec()))
    }

    fn backwards<T: Message + Default>(
        &self,
        keys: Range<Vec<u8>>,
    ) -> impl Iterator<Item = Result<(Vec<u8>, T)>> + use<T> {
        let records = self.clone();
        self.0.range(keys).rev().filter_map(move |part| match part {
            Ok((key, _)) => joined(records.under(key.strip_suffix(&[0; keys::PART_NUMBER_BYTES])?)).next(),
            Err(error) => Some(Err(error.into())),
        })
    }

    pub fn tokens(&self) -> Result<Vec<StoredToken>> {
        self.values(keys::TOKEN)
    }

    pub fn secrets(&self) -> Result<Vec<StoredSecret>> {
        self.values(keys::SECRET)
    }

    /// Some entries, newest first, from before a key if one is given; and the key to go on from, unless none are left.
    pub fn audit_page(&self, namespace: &str, before: Option<Vec<u8>>) -> Result<(Vec<AuditEntry>, Option<Vec<u8>>)> {
        let (all, mut entries, mut next) = (keys::under(keys::audit_of(namespace)), Vec::new(), None);
        for found in self.backwards::<AuditEntries>(all.start..before.unwrap_or(all.end)).take(AUDIT_PAGE_COMMITS) {
            let (key, found) = found?;
            entries.extend(found.entries.into_iter().rev());
            next = Some(key);
        }
        Ok((entries, next))
    }

    fn values<T: Message + Default>(&self, kind: u8) -> Result<Vec<T>> {
        self.all(kind).map(|found| found.map(|(_, value)| value)).collect()
    }

    pub fn active_runs(&self) -> Result<Vec<ActiveRun>> {
        let (mut runs, mut batch) = (Vec::new(), Group::default());
        for found in self.under([keys::ACTIVE]) {
            let (key, value) = found?;
            let (Some(id), Some((is_admitted, name))) = (keys::run_in(&key), value.split_first()) else { continue };
            if batch.as_bytes() != name {
                batch = String::from_utf8_lossy(name).into();
            }
            runs.push(ActiveRun { id, batch: batch.clone(), is_admitted: *is_admitted != 0 });
        }
        Ok(runs)
    }

    pub fn newest_first(&self, before: Option<RunId>) -> impl Iterator<Item = Result<RunSummary>> + use<> {
        let end = before.map_or(vec![keys::SUMMARY + 1], |run| keys::of_run(keys::SUMMARY, &run));
        self.backwards(vec![keys::SUMMARY]..end).map(|found| found.map(|(_, summary)| summary))
    }

    pub fn key_use(&self, header: &Header) -> Result<Option<KeyUse>> {
        self.get(keys::key_use(header))
    }

    /// The one at the lowest position. The empty key has none.
    pub fn first_key_use(&self, key: &str) -> Result<Option<KeyUse>> {
        if key.is_empty() { Ok(None) } else { self.get(keys::key_uses(key)) }
    }

    pub fn longest_lease(&self) -> Result<std::time::Duration> {
        let stored = self.under(keys::LEASE).next().transpose()?;
        Ok(std::time::Duration::from_millis(stored.map_or(0, |(_, value)| keys::number_in(&value))))
    }

    /// Adds the removal of all that starts with the prefix.
    pub(super) fn remove_under(&self, prefix: Vec<u8>, commit: &mut Commit) -> Result<()> {
        Ok(self.under(prefix).try_for_each(|part| part.map(|(key, _)| commit.delete(key.to_vec())))?)
    }

    /// The newest result under this digest, expired or not.
    pub fn cached(&self, digest: &str) -> Result<Option<CachedResult>> {
        self.last_key(keys::cached(digest))?.map_or(Ok(None), |key| self.get(key))
    }

    pub fn rate_starts(&self) -> Result<Vec<RateStart>> {
        self.values(keys::RATE_START)
    }

    pub fn schedules(&self) -> Result<Vec<ScheduleState>> {
        self.values(keys::SCHEDULE)
    }

    /// The latest change of each path of a run, and the sequence number of the last of all.
    pub fn latest(&self, run: &RunId) -> Result<(Vec<Change>, u64)> {
        let (mut latest, mut last) = (HashMap::new(), 0);
        for change in self.changes(run, 0) {
            let (sequence, change) = change?;
            latest.insert(change.path.clone(), change);
            last = sequence;
        }
        Ok((latest.into_values().collect(), last))
    }

    pub(super) fn all<T: Message + Default>(&self, kind: u8) -> impl Iterator<Item = Result<(Vec<u8>, T)>> + use<T> {
        joined(self.under([kind]))
    }

    pub fn header(&self, run: &RunId) -> Result<Header> {
        self.get(keys::of_run(keys::HEADER, run))?.ok_or_else(|| run.unknown())
    }

    pub fn summary(&self, run: &RunId) -> Result<RunSummary> {
        self.get(keys::of_run(keys::SUMMARY, run))?.ok_or_else(|| run.unknown())
    }

    pub fn log(&self, run: &RunId, path: &str, attempt: u32) -> Result<Option<Log>> {
        self.get(keys::log(run, path, attempt))
    }

    pub fn has_log(&self, run: &RunId, name: &str) -> Result<bool> {
        self.has(keys::named_log(run, name))
    }

    pub fn has_run(&self, run: &RunId) -> Result<bool> {
        self.has(keys::of_run(keys::HEADER, run))
    }

    pub fn is_active(&self, run: &RunId) -> Result<bool> {
        self.has(keys::of_run(keys::ACTIVE, run))
    }

    pub fn checkpoints(&self, run: &RunId, task: &str) -> Result<Vec<Value>> {
        joined(self.under(keys::checkpoints(run, task))).map(|found| found.map(|(_, entry)| entry)).collect()
    }

    pub fn last_sequence(&self, run: &RunId) -> Result<u64> {
        Ok(self.last_key(keys::of_run(keys::CHANGES, run))?.map_or(0, |key| keys::number_in(&key)))
    }

    /// A run's changes with their sequence numbers, from `after + 1` on.
    pub fn changes(&self, run: &RunId, after: u64) -> impl Iterator<Item = Result<(u64, Change)>> + use<> {
        let stored = self.0.range(keys::changes(run, after.saturating_add(1))..keys::changes(run, u64::MAX));
        joined::<Changes>(stored).flat_map(move |batch| match batch {
            Ok((key, Changes { changes })) => {
                let first = (keys::number_in(&key) + 1).saturating_sub(changes.len() as u64);
                (first..).zip(changes).filter(|(sequence, _)| *sequence > after).map(Ok).collect()
            }
            Err(error) => vec![Err(error)],
        })
    }

    pub fn journal_up_to(&self, epoch: u64, commit: u64, changes_max: u64) -> Result<(Vec<Span>, Commit)> {
        let end = keys::journal(epoch, commit + 1);
        let (mut spans, mut removal, mut changes) = (Vec::new(), Commit::default(), 0);
        for entry in joined::<JournalEntry>(self.0.range(vec![keys::JOURNAL]..end)) {
            let (key, entry) = entry?;
            removal.remove(key, &entry);
            for span in &entry.spans {
                changes += span.weight();
                if span.is_deletion {
                    self.remove_under(keys::of_run(keys::CHANGES, &span.run.parse()?), &mut removal)?;
                }
            }
            spans.extend(entry.spans);
            if changes >= changes_max {
                break;
            }
        }
        Ok((spans, removal))
    }

    fn has(&self, key: Vec<u8>) -> Result<bool> {
        Ok(self.under(key).next().transpose()?.is_some())
    }

    pub(super) fn get<T: Message + Default>(&self, key: Vec<u8>) -> Result<Option<T>> {
        Ok(joined(self.under(key)).next().transpose()?.map(|(_, value)| value))
    }
}

/// Joins the parts of values, and gives each with its key.
pub(super) fn joined<T: Message + Default>(parts: Parts) -> impl Iterator<Item = Result<(Vec<u8>, T)>> {
    let mut parts = parts.peekable();
    std::iter::from_fn(move || {
        Some(parts.next()?.map_err(Error::from).and_then(|(key, first)| {
            let (key, mut bytes) = (&key[..key.len().saturating_sub(keys::PART_NUMBER_BYTES)], first.to_vec());
            // Looking for a further part costs as much as finding the first.
            while bytes.len() % keys::PART_BYTES == 0
                && let Some(part) = parts.next_if(|next| next.as_ref().map_or(true, |(next, _)| next.starts_with(key)))
            {
                bytes.extend_from_slice(&part?.1);
            }
            Ok((key.to_vec(), T::decode(&bytes[..])?))
        }))
    })
}

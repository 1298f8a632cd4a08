//! The reads that go over many keys. They block.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::sync::Arc;

use droveway_proto::v1::{AuditEntry, Blob, Entry, Lease, Log, RunSummary, Value};
use prost::Message;

use super::activity::Activity;
use super::keys;
use super::tree::Tree;
use crate::namespace::Namespace;
use crate::run_id::RunId;
use crate::store::mutation::{CommitId, Mutation};
use crate::store::records::*;
use crate::store::storage::{ActiveRun, NamedBlobs, PAGE_BYTES, Page};
use crate::{Error, Result};

pub fn namespaces(tree: &Tree) -> Result<BTreeSet<Namespace>> {
    let mut names = Vec::new();
    let mut unseen = keys::under([keys::ACTIVE]);
    while let Some(key) = tree.0.range(unseen.clone()).keys().next().transpose()? {
        let name = names.push_mut(keys::namespace_in(&key));
        unseen.start = keys::under(keys::active_in(name)).end;
    }
    names.extend(tree.values::<ScheduleState>([keys::SCHEDULE])?.into_iter().map(|schedule| schedule.namespace));
    names.extend(tree.values::<StoredSecret>([keys::SECRET])?.into_iter().map(|secret| secret.namespace));
    Ok(names.iter().map(|name| Namespace::stored(name)).collect())
}

pub fn active_runs(tree: &Tree, namespace: &str) -> Result<Vec<ActiveRun>> {
    let mut runs = Vec::new();
    // The runs of a batch share its name in memory.
    let mut batch = Arc::<str>::default();
    for found in tree.parts(keys::active_in(namespace)) {
        let (key, value) = found?;
        let (Some(id), Some(activity)) = (keys::run_in(&key), Activity::decode(&value)) else {
            return Err(Error::damaged_store("the record of an active run cannot be read"));
        };
        if *batch != *activity.batch {
            batch = activity.batch.into();
        }
        runs.push(ActiveRun {
            id,
            batch: Arc::clone(&batch),
            is_admitted: activity.is_admitted,
            dormancy: activity.dormancy,
        });
    }
    Ok(runs)
}

/// The changes that one commit made are one value, under the sequence number of the last. The page ends
/// soon after `bytes_max`.
pub fn changes(
    tree: &Tree,
    run: &RunId,
    sequences: &RangeInclusive<u64>,
    bytes_max: usize,
) -> Result<Page<(u64, Change)>> {
    let mut items = Vec::new();
    let mut bytes = 0;
    let all = keys::under(keys::of_run(keys::CHANGES, run));
    for found in tree.range::<Changes>(keys::changes(run, *sequences.start())..all.end) {
        if bytes >= bytes_max {
            return Ok(Page { items, has_more: true });
        }
        let (key, stored) = found?;
        bytes += stored.encoded_len();
        let last = keys::number_in(&key);
        let first = (last + 1).saturating_sub(stored.changes.len() as u64);
        items.extend((first..).zip(stored.changes).filter(|(sequence, _)| sequences.contains(sequence)));
        if last >= *sequences.end() {
            break;
        }
    }
    Ok(Page { items, has_more: false })
}

pub fn entries(tree: &Tree, run: &RunId, path: &str, after: u64) -> Result<Page<Entry>> {
    let mut items = Vec::new();
    let mut bytes = 0;
    let name = conversation_name(path);
    let all = keys::under(keys::conversation(run, &name));
    for found in tree.range::<Entry>(keys::entry(run, &name, after.saturating_add(1))..all.end) {
        if bytes >= PAGE_BYTES {
            return Ok(Page { items, has_more: true });
        }
        bytes += items.push_mut(found?.1).encoded_len();
    }
    Ok(Page { items, has_more: false })
}

pub fn journal(tree: &Tree, last: CommitId, weight_max: u64) -> Result<Vec<(CommitId, Vec<Span>)>> {
    let mut commits = Vec::new();
    let mut weight = 0;
    for found in tree.range::<JournalEntry>(vec![keys::JOURNAL]..keys::under(keys::journal(last)).end) {
        let (key, JournalEntry { spans }) = found?;
        weight += spans.iter().map(Span::weight).sum::<u64>();
        commits.push((keys::commit_in(&key), spans));
        if weight >= weight_max {
            break;
        }
    }
    Ok(commits)
}

pub fn audit(
    tree: &Tree,
    namespace: &str,
    before: Option<CommitId>,
    limit: usize,
) -> Result<Vec<(CommitId, Vec<AuditEntry>)>> {
    let all = keys::under(keys::audit_of(namespace));
    let end = before.map_or(all.end, |before| keys::audit(namespace, before));
    let read = |key: Result<Vec<u8>>| {
        let key = key?;
        let stored: AuditEntries = tree.get(&key)?.unwrap_or_default();
        Ok((keys::commit_in(&key), stored.entries))
    };
    tree.keys_backwards(all.start..end).take(limit).map(read).collect()
}

/// All runs are looked at: the order of ids is not that of the times if the clock has ever been wrong.
pub fn ended_before(tree: &Tree, time_ms: u64, after: Option<RunId>, limit: usize) -> Result<Vec<RunSummary>> {
    let all = keys::under([keys::SUMMARY]);
    let start = after.map_or(all.start, |run| keys::under(keys::of_run(keys::SUMMARY, &run)).end);
    let runs = tree.range::<RunSummary>(start..all.end).map(|found| found.map(|(_, run)| run));
    runs.filter(|run| run.as_ref().map_or(true, |run| has_ended_before(run, time_ms))).take(limit).collect()
}

pub fn expired(tree: &Tree, time_ms: u64, audit_time_ms: u64, limit: usize) -> Result<Vec<Mutation>> {
    let cached = tree.under::<CachedResult>(vec![keys::CACHED]).map(|found| {
        let (key, CachedResult { at_ms, until_ms, .. }) = found?;
        Ok((until_ms < time_ms).then(|| Mutation::RemoveCached { key: keys::digest_in_cached(&key), at_ms }))
    });
    let starts = tree.under::<RateStart>(vec![keys::RATE_START]).map(|found| {
        let (key, start) = found?;
        let CommitId { epoch, number } = keys::commit_in(&key);
        Ok((start.until_ms < time_ms).then_some(Mutation::RemoveRateStart { lease: Lease { epoch, number } }))
    });
    let audit = tree.under::<AuditEntries>(vec![keys::AUDIT]).map(|found| {
        let (key, AuditEntries { entries }) = found?;
        let namespace = Namespace::stored(&keys::namespace_in(&key));
        let is_old = entries.iter().all(|entry| entry.at_ms < audit_time_ms);
        Ok(is_old.then(|| Mutation::RemoveAudit { namespace, commit: keys::commit_in(&key) }))
    });
    cached.chain(starts).chain(audit).filter_map(Result::transpose).take(limit).collect()
}

pub fn named_blobs(tree: &Tree) -> Result<NamedBlobs> {
    let mut named = NamedBlobs::default();
    let newest = tree.values([keys::SCHEDULE])?.into_iter().map(|schedule: ScheduleState| schedule.newest());
    for version in newest.chain(tree.values([keys::VERSION])?) {
        named.add_version(version);
    }
    for found in tree.under::<CachedResult>(vec![keys::CACHED]) {
        let (_, result) = found?;
        named.add(&result.namespace, result.blobs());
    }
    for found in tree.under::<Header>(vec![keys::HEADER]) {
        let (key, header) = found?;
        let run = keys::run_in(&key).ok_or_else(|| Error::damaged_store("a run's key cannot be read"))?;
        let namespace = &header.namespace;
        named.add_header(&header);
        for found in tree.under::<Changes>(keys::of_run(keys::CHANGES, &run)) {
            named.add(namespace, found?.1.changes.iter().flat_map(Change::blobs));
        }
        for found in tree.under::<Log>(keys::of_run(keys::LOG, &run)) {
            named.add(namespace, blob_of_log(&found?.1));
        }
        for found in tree.under::<Value>(keys::of_run(keys::CHECKPOINT, &run)) {
            named.add(namespace, blob_of(&found?.1));
        }
        for found in tree.under::<Blob>(keys::of_run(keys::ENTRY_BLOB, &run)) {
            named.add(namespace, [found?.1.digest]);
        }
    }
    Ok(named)
}

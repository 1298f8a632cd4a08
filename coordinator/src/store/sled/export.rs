//! Reads a whole store back into the mutations that would fill another.

use std::collections::HashMap;
use std::time::Duration;

use droveway_proto::v1::{Lease, RunSummary};
use prost::Message;

use super::keys;
use super::tree::Tree;
use crate::namespace::Namespace;
use crate::run_id::RunId;
use crate::store::mutation::{CommitId, Mutation};
use crate::store::records::{AuditEntries, Changes, Header, JournalEntry};
use crate::{Error, Result};

type Mutations<'a> = Box<dyn Iterator<Item = Result<Mutation>> + 'a>;

const NUMBER_BYTES: usize = size_of::<u64>();

pub fn mutations(tree: &Tree) -> Result<impl Iterator<Item = Result<Mutation>>> {
    use Mutation::*;
    let longest_lease = Duration::from_millis(tree.number(keys::LEASE)?.unwrap_or(0));
    let kinds = [
        each(tree, keys::SUMMARY, |key, summary| run(tree, owner_in(key)?, summary)),
        each(tree, keys::CHANGES, |key, Changes { changes }| {
            let after = keys::number_in(key).saturating_sub(changes.len() as u64);
            Ok(AddChanges { run: owner_in(key)?, after, changes })
        }),
        each(tree, keys::DELETED_RUN, |key, summary| Ok(AddDeletedRun { run: owner_in(key)?, summary })),
        each(tree, keys::LOG, |key, log| Ok(PutLog { run: owner_in(key)?, name: name_in(key, 0), log })),
        each(tree, keys::CHECKPOINT, |key, value| {
            let task = name_in(key, NUMBER_BYTES);
            Ok(PutCheckpoint { run: owner_in(key)?, task, index: keys::number_in(key), value })
        }),
        each(tree, keys::ENTRY, |key, entry| {
            Ok(AddEntry { run: owner_in(key)?, conversation: name_in(key, NUMBER_BYTES), entry })
        }),
        each(tree, keys::SESSION, |key, session| Ok(PutSession { run: owner_in(key)?, session })),
        each(tree, keys::KEY_USE, |key, used| {
            Ok(AddKeyUse { key: text_in(key, 1, NUMBER_BYTES), position: keys::number_in(key), used })
        }),
        each(tree, keys::CACHED, |key, result| Ok(PutCached { key: keys::digest_in_cached(key), result })),
        each(tree, keys::RATE_START, |key, start| {
            let CommitId { epoch, number } = keys::commit_in(key);
            Ok(PutRateStart { lease: Lease { epoch, number }, start })
        }),
        each(tree, keys::SCHEDULE, |_, state| Ok(PutSchedule(state))),
        each(tree, keys::VERSION, |_, version| Ok(AddVersion(version))),
        each(tree, keys::QUOTA, |_, quota| Ok(PutQuota(quota))),
        each(tree, keys::TALLY, |_, tally| Ok(AddToTally(tally))),
        each(tree, keys::SECRET, |_, secret| Ok(PutSecret(secret))),
        each(tree, keys::TOKEN, |_, token| Ok(PutToken(token))),
        each(tree, keys::AUDIT, |key, AuditEntries { entries }| {
            let namespace = Namespace::stored(&keys::namespace_in(key));
            Ok(AddAudit { namespace, commit: keys::commit_in(key), entries })
        }),
        journal(tree),
    ];
    Ok(kinds.into_iter().flatten().chain([Ok(PutLongestLease(longest_lease))]))
}

fn each<'a, T: Message + Default + 'a>(
    tree: &Tree,
    kind: u8,
    mut read: impl FnMut(&[u8], T) -> Result<Mutation> + 'a,
) -> Mutations<'a> {
    Box::new(tree.under(vec![kind]).map(move |found| found.and_then(|(key, value)| read(&key, value))))
}

fn run(tree: &Tree, run: RunId, summary: RunSummary) -> Result<Mutation> {
    let header: Header =
        tree.get(&keys::of_run(keys::HEADER, &run))?.ok_or_else(|| Error::damaged_store("a run has no header"))?;
    let activity = tree.0.get(keys::active(&summary.namespace, &run))?;
    let is_admitted = activity.is_none_or(|activity| activity.first() != Some(&0));
    Ok(Mutation::AddRun { run, header: Box::new(header), summary, is_admitted })
}

/// A deletion may be stored with no namespace. It must still follow the run's other spans, and so takes theirs.
fn journal(tree: &Tree) -> Mutations<'_> {
    let mut namespaces = HashMap::new();
    each(tree, keys::JOURNAL, move |key, JournalEntry { mut spans }| {
        for span in &mut spans {
            if span.namespace.is_empty() {
                span.namespace = namespaces.remove(&span.run).unwrap_or_else(|| Namespace::default().to_string());
            } else {
                namespaces.insert(span.run.clone(), span.namespace.clone());
            }
        }
        Ok(Mutation::AddToJournal { commit: keys::commit_in(key), spans })
    })
}

/// The run whose id follows a key's first byte.
fn owner_in(key: &[u8]) -> Result<RunId> {
    key.get(..=RunId::BYTES).and_then(keys::run_in).ok_or_else(|| Error::damaged_store("a run's key cannot be read"))
}

/// What lies between that id and so many last bytes.
fn name_in(key: &[u8], last_bytes: usize) -> String {
    text_in(key, 1 + RunId::BYTES, last_bytes)
}

fn text_in(key: &[u8], first_bytes: usize, last_bytes: usize) -> String {
    String::from_utf8_lossy(key.get(first_bytes..key.len().saturating_sub(last_bytes)).unwrap_or_default()).into_owned()
}

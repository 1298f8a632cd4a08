//! Turns mutations into writes of keys.

use droveway_proto::v1::{Blob, RunSummary};
use prost::Message;

use super::activity::Activity;
use super::batch::Batch;
use super::index;
use super::keys;
use super::tree::Tree;
use crate::run_id::RunId;
use crate::store::mutation::Mutation;
use crate::store::records::{AuditEntries, Changes, Header, JournalEntry, Tally, blobs_of_entry};
use crate::store::tallies::TallyKey;
use crate::{Error, Result};

/// The kinds of keys that go with their run. Its changes go later.
const OWNED: [u8; 7] =
    [keys::SUMMARY, keys::HEADER, keys::LOG, keys::CHECKPOINT, keys::ENTRY, keys::ENTRY_BLOB, keys::SESSION];

pub fn batch_of(tree: &Tree, mutations: Vec<Mutation>) -> Result<Batch> {
    let mut batch = Batch::default();
    for mutation in mutations {
        add(&mut batch, tree, mutation)?;
    }
    Ok(batch)
}

fn activity(is_admitted: bool, batch: &str) -> Vec<u8> {
    Activity { is_admitted, dormancy: None, batch }.encode()
}

fn add(batch: &mut Batch, tree: &Tree, mutation: Mutation) -> Result<()> {
    use Mutation::*;
    match mutation {
        AddRun { run, header, summary, is_admitted } => {
            batch.put_new(&keys::of_run(keys::HEADER, &run), &*header);
            batch.put_new(&keys::of_run(keys::SUMMARY, &run), &summary);
            batch.set_new(keys::active(&summary.namespace, &run), activity(is_admitted, &header.batch));
            for key in index::lasting_keys(&run, &summary) {
                batch.set_new(key, Vec::new());
            }
        }
        AdmitRun { run, namespace, batch: name, dormancy } => {
            batch.set(keys::active(&namespace, &run), Activity { is_admitted: true, dormancy, batch: &name }.encode());
        }
        MarkStopping { run, summary } => batch.put(&keys::of_run(keys::SUMMARY, &run), &summary),
        EndRun { run, summary } => {
            batch.put(&keys::of_run(keys::SUMMARY, &run), &summary);
            batch.unset(keys::active(&summary.namespace, &run));
            batch.set(index::status_key(&run, &summary), []);
        }
        ReopenRun { run, header, summary, is_admitted } => {
            if let Some(ended) = batch.get::<RunSummary>(tree, &keys::of_run(keys::SUMMARY, &run))? {
                batch.unset(index::status_key(&run, &ended));
            }
            batch.replace(tree, &keys::of_run(keys::HEADER, &run), &*header)?;
            batch.replace(tree, &keys::of_run(keys::SUMMARY, &run), &summary)?;
            batch.set(keys::active(&summary.namespace, &run), activity(is_admitted, &header.batch));
        }
        AddToTally(tally) => add_to_tally(batch, tree, tally)?,
        RemoveRun { run } => remove_run(batch, tree, &run)?,
        AddChanges { run, after, changes } => {
            batch.put(&keys::changes(&run, after + changes.len() as u64), &Changes { changes });
        }
        AddDeletedRun { run, summary } => batch.put(&keys::of_run(keys::DELETED_RUN, &run), &summary),
        RemoveChanges { run } => {
            batch.remove_under(tree, keys::of_run(keys::CHANGES, &run))?;
            batch.remove_under(tree, keys::of_run(keys::DELETED_RUN, &run))?;
        }
        AddKeyUse { key, position, used } => batch.put(&keys::key_use(&key, position), &used),
        PutLog { run, name, log } => replace_cheaply(batch, tree, &keys::log(&run, &name), &log)?,
        PutCheckpoint { run, task, index, value } => {
            let key = [keys::checkpoints(&run, &task), index.to_be_bytes().into()].concat();
            replace_cheaply(batch, tree, &key, &value)?;
        }
        RemoveCheckpoints { run } => batch.remove_under(tree, keys::of_run(keys::CHECKPOINT, &run))?,
        AddEntry { run, conversation, entry } => {
            batch.put(&keys::entry(&run, &conversation, entry.id), &entry);
            for digest in blobs_of_entry(&entry) {
                batch.put(&keys::entry_blob(&run, &digest), &Blob { digest, size: 0 });
            }
        }
        RemoveConversation { run, conversation } => {
            batch.remove_under(tree, keys::conversation(&run, &conversation))?
        }
        PutSession { run, session } => batch.put(&keys::of_run(keys::SESSION, &run), &session),
        PutCached { key, result } => {
            let length = result.encoded_len() as u64;
            batch.put(&[keys::cached_at(&key, result.at_ms), length.to_be_bytes().into()].concat(), &result);
        }
        RemoveCached { key, at_ms } => batch.remove_under(tree, keys::cached_at(&key, at_ms))?,
        PutRateStart { lease, start } => batch.put(&keys::rate_start(lease), &start),
        RemoveRateStart { lease } => batch.remove_under(tree, keys::rate_start(lease))?,
        PutSchedule(state) => {
            batch.replace(tree, &keys::named(keys::SCHEDULE, &state.namespace, &state.name), &state)?
        }
        RemoveSchedule { namespace, name } => {
            batch.remove_under(tree, keys::named(keys::SCHEDULE, &namespace, &name))?;
            batch.remove_under(tree, keys::named(keys::VERSION, &namespace, &name))?;
        }
        AddVersion(version) => batch.put(&keys::version(&version.namespace, &version.name, version.number), &version),
        RemoveVersion(version) => {
            batch.remove_under(tree, keys::version(&version.namespace, &version.name, version.number))?
        }
        PutQuota(quota) => batch.replace(tree, &keys::of_texts(keys::QUOTA, [&*quota.namespace]), &quota)?,
        PutSecret(secret) => {
            batch.replace(tree, &keys::named(keys::SECRET, &secret.namespace, &secret.name), &secret)?
        }
        RemoveSecret { namespace, name } => batch.remove_under(tree, keys::named(keys::SECRET, &namespace, &name))?,
        PutToken(stored) => {
            batch.replace(tree, &keys::named(keys::TOKEN, &stored.token.namespace, &stored.token.name), &stored)?;
        }
        PutLongestLease(lease) => batch.set(keys::LEASE, (lease.as_millis() as u64).to_be_bytes()),
        ReleaseNamespace(_) | PutBlobGeneration { .. } => {
            return Err(Error::Store("it has one coordinator, and was given a commit for one of several".to_owned()));
        }
        AddToJournal { commit, spans } => batch.put_new(&keys::journal(commit), &JournalEntry { spans }),
        AddAudit { namespace, commit, entries } => {
            batch.put_new(&keys::audit(&namespace, commit), &AuditEntries { entries })
        }
        RemoveFromJournal { commit, .. } => batch.remove_under(tree, keys::journal(commit))?,
        RemoveAudit { namespace, commit } => batch.remove_under(tree, keys::audit(&namespace, commit))?,
    }
    Ok(())
}

pub fn add_to_tally(batch: &mut Batch, tree: &Tree, added: Tally) -> Result<()> {
    let TallyKey { namespace, batch: id, ending } = added.key();
    let key = keys::of_texts(keys::TALLY, [&*namespace, &id, &ending]);
    let mut sum = batch.get(tree, &key)?.unwrap_or_else(|| Tally { runs: 0, ..added.clone() });
    sum.add(&added);
    if sum.runs == 0 { batch.remove_under(tree, key) } else { replace_cheaply(batch, tree, &key, &sum) }
}

/// For what is hardly ever written twice, or hardly ever has two parts. A scan for old parts costs several times as much as a look for the second.
fn replace_cheaply(batch: &mut Batch, tree: &Tree, key: &[u8], value: &impl Message) -> Result<()> {
    if batch.has_second_part(tree, key)? {
        return batch.replace(tree, key, value);
    }
    batch.put(key, value);
    Ok(())
}

fn remove_run(batch: &mut Batch, tree: &Tree, run: &RunId) -> Result<()> {
    let header = batch.get::<Header>(tree, &keys::of_run(keys::HEADER, run))?;
    let summary = batch.get::<RunSummary>(tree, &keys::of_run(keys::SUMMARY, run))?;
    let (Some(header), Some(summary)) = (header, summary) else { return Ok(()) };
    batch.unset(index::status_key(run, &summary));
    for key in index::lasting_keys(run, &summary) {
        batch.unset(key);
    }
    if !header.key.is_empty() {
        batch.remove_under(tree, keys::key_use(&header.key, header.position))?;
    }
    OWNED.into_iter().try_for_each(|kind| batch.remove_under(tree, keys::of_run(kind, run)))
}

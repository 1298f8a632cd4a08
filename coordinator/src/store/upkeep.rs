//! The reads behind retention.

use std::collections::HashSet;

use droveway_proto::v1::{Blob, Log, RunSummary, Value, log};

use super::reads::joined;
use super::records::{AuditEntries, CachedResult, Changes, Header, RateStart, blob_of};
use super::{Commit, Records, keys};
use crate::namespace::Namespace;
use crate::run_id::RunId;
use crate::{Error, Result};

/// Digests, each with the namespace that holds it.
pub type Named = HashSet<(Namespace, String)>;

impl Records {
    pub fn ended_before(&self, time_ms: u64) -> impl Iterator<Item = Result<RunId>> + use<> {
        // All are looked at: the order of ids is not that of the times if the clock has ever been wrong.
        let ended = self.all::<RunSummary>(keys::SUMMARY).filter(move |found| {
            found.as_ref().map_or(true, |(_, run)| run.status().has_ended() && run.ended_at_ms < time_ms)
        });
        ended.map(|found| found?.1.id.parse())
    }

    /// Adds the removal of all that is stored of a run, its idempotency key included. With a journal, its changes
    /// stay until their events are published.
    pub fn remove_run(&self, run: &RunId, has_journal: bool, commit: &mut Commit) -> Result<()> {
        let header = self.header(run)?;
        let own =
            [keys::SUMMARY, keys::HEADER, keys::LOG, keys::CHECKPOINT, keys::ENTRY, keys::ENTRY_BLOB, keys::SESSION]
                .map(|kind| keys::of_run(kind, run));
        for prefix in own.into_iter().chain((!header.key.is_empty()).then(|| keys::key_use(&header))) {
            self.remove_under(prefix, commit)?;
        }
        if !has_journal {
            return self.remove_under(keys::of_run(keys::CHANGES, run), commit);
        }
        commit.deleted.push(run.clone());
        Ok(())
    }

    pub fn remove_checkpoints(&self, run: &RunId, commit: &mut Commit) -> Result<()> {
        self.remove_under(keys::of_run(keys::CHECKPOINT, run), commit)
    }

    /// The commit that removes the cached results and rate-limited starts which had expired by then.
    pub fn expired(&self, time_ms: u64) -> Result<Commit> {
        let mut commit = Commit::default();
        for found in self.all::<CachedResult>(keys::CACHED) {
            Some(found?)
                .filter(|(_, result)| result.until_ms < time_ms)
                .into_iter()
                .for_each(|(key, result)| commit.remove(key, &result));
        }
        for found in self.all::<RateStart>(keys::RATE_START) {
            Some(found?)
                .filter(|(_, start)| start.until_ms < time_ms)
                .into_iter()
                .for_each(|(key, start)| commit.remove(key, &start));
        }
        Ok(commit)
    }

    /// The commit that removes the audit entries from before then.
    pub fn audit_before(&self, time_ms: u64) -> Result<Commit> {
        let mut commit = Commit::default();
        for found in self.all::<AuditEntries>(keys::AUDIT) {
            let (key, found) = found?;
            if found.entries.iter().all(|entry| entry.at_ms < time_ms) {
                commit.remove(key, &found);
            }
        }
        Ok(commit)
    }

    /// All blobs that records name; and, apart, the workflows, which name more.
    pub fn named_blobs(&self) -> Result<(Named, Named)> {
        let (mut blobs, mut workflows) = (Named::new(), Named::new());
        workflows
            .extend(self.schedules()?.into_iter().map(|state| (Namespace::stored(&state.namespace), state.workflow)));
        for found in self.all::<CachedResult>(keys::CACHED) {
            let (_, result) = found?;
            let namespace = Namespace::stored(&result.namespace);
            blobs.extend(result.blobs().map(|digest| (namespace.clone(), digest)));
        }
        for found in self.all::<Header>(keys::HEADER) {
            let (key, header) = found?;
            let run = keys::run_in(&key).ok_or_else(|| Error::Store("a run's key is damaged".to_owned()))?;
            let mut digests: Vec<_> = blob_of(header.inputs).into_iter().chain(header.files.into_values()).collect();
            for found in joined::<Changes>(self.under(keys::of_run(keys::CHANGES, &run))) {
                for change in found?.1.changes {
                    let values = [change.output, change.approval.and_then(|approval| approval.payload)];
                    digests.extend(values.into_iter().filter_map(blob_of).chain(change.artifacts.into_values()));
                }
            }
            for found in joined::<Log>(self.under(keys::of_run(keys::LOG, &run))) {
                if let Some(log::Form::Blob(blob)) = found?.1.form {
                    digests.push(blob.digest);
                }
            }
            for found in joined::<Value>(self.under(keys::of_run(keys::CHECKPOINT, &run))) {
                digests.extend(blob_of(Some(found?.1)));
            }
            for found in joined::<Blob>(self.under(keys::of_run(keys::ENTRY_BLOB, &run))) {
                digests.push(found?.1.digest);
            }
            let namespace = Namespace::stored(&header.namespace);
            blobs.extend(digests.into_iter().map(|digest| (namespace.clone(), digest)));
            let own = header.first_workflow.into_iter().chain([header.workflow]);
            workflows.extend(own.map(|digest| (namespace.clone(), digest)));
        }
        Ok((blobs, workflows))
    }
}

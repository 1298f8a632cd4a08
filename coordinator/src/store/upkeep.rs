//! The reads behind retention.

use std::collections::HashSet;

use droveway_proto::v1::{Blob, Log, RunSummary, Value, log, value};

use super::reads::joined;
use super::records::{AuditEntries, CachedResult, Changes, Header, RateStart};
use super::{Commit, Records, keys};
use crate::namespace::Namespace;
use crate::run_id::RunId;
use crate::{Error, Result};

/// Digests, each with the namespace that holds it.
pub type Named = HashSet<(Namespace, String)>;

impl Records {
    pub fn ended_before(&self, time_ms: u64) -> impl Iterator<Item = Result<RunId>> + use<> {
        let created_before = self
            .all::<RunSummary>(keys::SUMMARY)
            .take_while(move |found| found.as_ref().map_or(true, |(_, run)| run.created_at_ms < time_ms));
        let ended = created_before.filter(move |found| {
            found.as_ref().map_or(true, |(_, run)| run.status().has_ended() && run.ended_at_ms < time_ms)
        });
        ended.map(|found| found?.1.id.parse())
    }

    /// Adds the removal of all that is stored of a run, its idempotency key included.
    pub fn remove_run(&self, run: &RunId, commit: &mut Commit) -> Result<()> {
        let header = self.header(run)?;
        let own = [
            keys::SUMMARY,
            keys::HEADER,
            keys::CHANGES,
            keys::LOG,
            keys::CHECKPOINT,
            keys::ENTRY,
            keys::ENTRY_BLOB,
            keys::SESSION,
        ]
        .map(|kind| keys::of_run(kind, run));
        for prefix in own.into_iter().chain((!header.key.is_empty()).then(|| keys::key_use(&header))) {
            self.under(prefix).try_for_each(|part| part.map(|(key, _)| commit.delete(key.to_vec())))?;
        }
        Ok(())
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
        let (mut commit, mut rest) = (Commit::default(), keys::under([keys::AUDIT]));
        while let Some((key, found)) = joined::<AuditEntries>(self.0.range(rest.clone())).next().transpose()? {
            if found.entries.iter().all(|entry| entry.at_ms < time_ms) {
                rest.start = keys::under(key.clone()).end;
                commit.remove(key, &found);
            } else {
                // The rest of this namespace is newer still.
                rest.start = keys::under(key.split_inclusive(|byte| *byte == 0).next().unwrap_or_default()).end;
            }
        }
        Ok(commit)
    }

    /// All blobs that records name; and, apart, the workflows, which name more.
    pub fn named_blobs(&self) -> Result<(Named, Named)> {
        let of_value = |value: Option<Value>| {
            if let Some(value::Form::Blob(blob)) = value?.form { Some(blob.digest) } else { None }
        };
        let (mut blobs, mut workflows) = (Named::new(), Named::new());
        workflows
            .extend(self.schedules()?.into_iter().map(|state| (Namespace::stored(&state.namespace), state.workflow)));
        for found in self.all::<CachedResult>(keys::CACHED) {
            let (_, result) = found?;
            let namespace = Namespace::stored(&result.namespace);
            blobs.extend(
                of_value(result.output).into_iter().chain(result.archive).map(|digest| (namespace.clone(), digest)),
            );
        }
        for found in self.all::<Header>(keys::HEADER) {
            let (key, header) = found?;
            let run = keys::run_in(&key).ok_or_else(|| Error::Store("a run's key is damaged".to_owned()))?;
            let mut digests: Vec<_> = of_value(header.inputs).into_iter().chain(header.files.into_values()).collect();
            for found in joined::<Changes>(self.under(keys::of_run(keys::CHANGES, &run))) {
                for change in found?.1.changes {
                    let values = [change.output, change.approval.and_then(|approval| approval.payload)];
                    digests.extend(values.into_iter().filter_map(of_value).chain(change.artifacts.into_values()));
                }
            }
            for found in joined::<Log>(self.under(keys::of_run(keys::LOG, &run))) {
                if let Some(log::Form::Blob(blob)) = found?.1.form {
                    digests.push(blob.digest);
                }
            }
            for found in joined::<Value>(self.under(keys::of_run(keys::CHECKPOINT, &run))) {
                digests.extend(of_value(Some(found?.1)));
            }
            for found in joined::<Blob>(self.under(keys::of_run(keys::ENTRY_BLOB, &run))) {
                digests.push(found?.1.digest);
            }
            let namespace = Namespace::stored(&header.namespace);
            blobs.extend(digests.into_iter().map(|digest| (namespace.clone(), digest)));
            workflows.insert((namespace, header.workflow));
        }
        Ok((blobs, workflows))
    }
}

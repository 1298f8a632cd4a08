//! The reads behind retention.

use std::collections::HashSet;

use droveway_proto::v1::{Log, RunSummary, Value, log, value};

use super::records::{CachedResult, Changes, Header, RateStart};
use super::{Commit, Store, keys};
use crate::Result;
use crate::run_id::RunId;

impl Store {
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
        let own = [keys::SUMMARY, keys::HEADER, keys::CHANGES, keys::LOG].map(|kind| keys::of_run(kind, run));
        for prefix in own.into_iter().chain((!header.key.is_empty()).then(|| keys::key_use(&header))) {
            self.shared.db.scan_prefix(prefix).keys().try_for_each(|key| key.map(|key| commit.delete(key.to_vec())))?;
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

    /// The digests of all blobs that records name; and, apart, those of workflows, which name more.
    pub fn named_blobs(&self) -> Result<(HashSet<String>, HashSet<String>)> {
        let of_value = |value: Option<Value>| {
            if let Some(value::Form::Blob(blob)) = value?.form { Some(blob.digest) } else { None }
        };
        let (mut blobs, mut workflows): (HashSet<_>, HashSet<_>) =
            (HashSet::new(), self.schedules()?.into_iter().map(|state| state.workflow).collect());
        for found in self.all::<CachedResult>(keys::CACHED) {
            let (_, result) = found?;
            blobs.extend(of_value(result.output).into_iter().chain(result.archive));
        }
        for found in self.all::<Header>(keys::HEADER) {
            let (_, header) = found?;
            workflows.insert(header.workflow);
            blobs.extend(of_value(header.inputs).into_iter().chain(header.files.into_values()));
        }
        for found in self.all::<Changes>(keys::CHANGES) {
            for change in found?.1.changes {
                let values = [change.output, change.approval.and_then(|approval| approval.payload)];
                blobs.extend(values.into_iter().filter_map(of_value).chain(change.artifacts.into_values()));
            }
        }
        for found in self.all::<Log>(keys::LOG) {
            if let Some(log::Form::Blob(blob)) = found?.1.form {
                blobs.insert(blob.digest);
            }
        }
        Ok((blobs, workflows))
    }
}

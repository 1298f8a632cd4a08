//! Brings a store of format 1 to format 2, which adds the indexes and the tallies of batches, and keeps active runs by namespace.
//!
//! The first commit marks the store as format 2, so that no earlier release opens it half done. Each later one does some
//! runs and notes the last of them, so a kill at any point loses nothing, and the next start goes on from there.

use std::time::{Duration, Instant};

use droveway_proto::v1::RunSummary;

use super::batch::Batch;
use super::integrity::Ledger;
use super::mutating::add_to_tally;
use super::tree::Tree;
use super::{index, keys};
use crate::Result;
use crate::run_id::RunId;
use crate::store::records::{Changes, Header, KeyUse, Tally};
use crate::store::tallies::cause_of;

const RUNS_A_COMMIT: usize = 2000;
const REPORT_INTERVAL: Duration = Duration::from_secs(1);

pub fn migrate(tree: &Tree, ledger: &mut Ledger) -> Result<()> {
    if !begin(tree, ledger)? {
        return Ok(());
    }
    let total = tree.keys_backwards(runs_left(tree)?).count();
    tracing::info!(runs = total, "migrating the store to format 2; it is safe to stop this");
    let mut done = 0;
    let mut reported_at = Instant::now();
    while let runs @ 1.. = step(tree, ledger, RUNS_A_COMMIT)? {
        done += runs;
        if reported_at.elapsed() >= REPORT_INTERVAL {
            tracing::info!("migrated {done} of {total} runs");
            reported_at = Instant::now();
        }
    }
    tracing::info!(runs = done, "the store has format 2");
    Ok(())
}

/// Returns whether a migration is under way.
pub fn begin(tree: &Tree, ledger: &mut Ledger) -> Result<bool> {
    if tree.number(keys::FORMAT)? == Some(1) {
        let mut batch = Batch::default();
        batch.set(keys::FORMAT, keys::CURRENT_FORMAT.to_be_bytes());
        batch.set(keys::MIGRATED, []);
        // The checksum counts only in the epoch that wrote it.
        batch.set(keys::EPOCH, tree.number(keys::EPOCH)?.unwrap_or(0).to_be_bytes());
        ledger.apply(batch)?;
        ledger.sync()?;
    }
    Ok(tree.0.contains_key(keys::MIGRATED)?)
}

fn runs_left(tree: &Tree) -> Result<std::ops::Range<Vec<u8>>> {
    let all = keys::under([keys::SUMMARY]);
    let last = tree.0.get(keys::MIGRATED)?.and_then(|last| keys::run_in(&last));
    Ok(last.map_or(all.start, |run| keys::under(keys::of_run(keys::SUMMARY, &run)).end)..all.end)
}

/// Returns how many runs it did. With none, the migration has ended.
pub fn step(tree: &Tree, ledger: &mut Ledger, runs_max: usize) -> Result<usize> {
    let mut batch = Batch::default();
    batch.unset(keys::MIGRATED);
    let mut runs = 0;
    for found in tree.range::<RunSummary>(runs_left(tree)?).take(runs_max) {
        let (_, summary) = found?;
        let run: RunId = summary.id.parse()?;
        index_run(&mut batch, tree, &run, summary)?;
        batch.set(keys::MIGRATED, run.as_str());
        runs += 1;
    }
    ledger.apply(batch)?;
    ledger.sync()?;
    Ok(runs)
}

fn add_to_its_batch(
    batch: &mut Batch,
    tree: &Tree,
    run: &RunId,
    header: Header,
    summary: &mut RunSummary,
) -> Result<()> {
    let last_key = tree.last_key(keys::of_run(keys::CHANGES, run))?.filter(|_| summary.status().has_ended());
    let last: Option<Changes> = last_key.map_or(Ok(None), |key| tree.get(&key))?;
    let ending = last.and_then(|mut last| last.changes.pop());
    summary.batch.clone_from(&header.batch);
    summary.cause = ending.as_ref().and_then(|ending| cause_of(summary, ending));
    batch.put(&keys::of_run(keys::SUMMARY, run), summary);
    for tally in Tally::of_all(summary).into_iter().chain(Tally::of_ended(summary, ending.as_ref())) {
        add_to_tally(batch, tree, tally)?;
    }
    // The rows of a batch are found by its key, and format 1 has batches with none.
    if header.key.is_empty() {
        let used = KeyUse { run: run.to_string(), ..KeyUse::default() };
        batch.put(&keys::key_use(&header.batch, header.position), &used);
        batch.put(&keys::of_run(keys::HEADER, run), &Header { key: header.batch.clone(), ..header });
    }
    Ok(())
}

fn index_run(batch: &mut Batch, tree: &Tree, run: &RunId, mut summary: RunSummary) -> Result<()> {
    let header: Header = tree.get(&keys::of_run(keys::HEADER, run))?.unwrap_or_default();
    if !header.batch.is_empty() {
        add_to_its_batch(batch, tree, run, header, &mut summary)?;
    }
    let summary = &summary;
    for key in index::lasting_keys(run, summary) {
        batch.set(key, []);
    }
    let old_key = keys::of_run(keys::ACTIVE_IN_FORMAT_1, run);
    match tree.0.get(&old_key)? {
        Some(activity) => {
            batch.set(keys::active(&summary.namespace, run), activity.to_vec());
            batch.unset(old_key);
        }
        None => batch.set(index::status_key(run, summary), []),
    }
    Ok(())
}

//! Removes old runs, and then the blobs that nothing names.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use droveway_proto::v1::RunSummary;

use super::backup::Backups;
use super::blob_references::stored_blobs;
use crate::content::blobs::Sweep;
use crate::namespace::Namespace;
use crate::run_id::RunId;
use crate::runs::Shared;
use crate::store::{Commit, Named};
use crate::tenants::Tenants;
use crate::{Error, Result, now_ms};

/// The writer finds the keys of each, and other commits wait meanwhile.
const RUNS_A_COMMIT: usize = 100;
/// Large runs go in commits of their own for the same reason.
const CHANGES_A_COMMIT: u64 = 100_000;
const REMOVALS_A_COMMIT: usize = 20_000;

/// How long things are kept.
#[derive(Clone, Copy)]
pub struct Retention {
    /// From their end.
    pub runs: Duration,
    pub audit: Duration,
}

fn ago(time: Duration) -> u64 {
    now_ms().saturating_sub(time.as_millis() as u64)
}

pub async fn keep_retention(shared: Arc<Shared>, tenants: Arc<Tenants>, backups: Arc<Backups>, retain: Retention) {
    // A blob that was uploaded, or found to be here, is safe for this long before something has to name it.
    let grace = retain.runs.clamp(Duration::from_secs(5), Duration::from_secs(3600));
    let pass = async || -> Result<()> {
        let unused_since = ago(grace);
        let runs = remove_runs(&shared, &tenants, ago(retain.runs)).await?;
        // What expires belongs to no run, and one coordinator is enough for it.
        if tenants.owns(&Namespace::default()) {
            remove_expired(&shared, unused_since, ago(retain.audit)).await?;
        }
        let blobs = sweep_blobs(&shared, &tenants, &backups, unused_since).await?;
        shared.blobs.forget_counts().await;
        if runs + blobs > 0 {
            tracing::info!(runs, blobs, "removed what was no longer needed");
        }
        Ok(())
    };
    // What was found before a restart is forgotten, so one grace must pass first.
    tokio::time::sleep(grace).await;
    loop {
        match pass().await {
            // A namespace has moved meanwhile.
            Ok(()) | Err(Error::NotOwner(_) | Error::Stopping) => {}
            Err(error) => tracing::error!(%error, "cannot remove old runs and blobs"),
        }
        tokio::time::sleep(grace / 2).await;
    }
}

/// Returns how many it removed.
async fn remove_runs(shared: &Shared, tenants: &Arc<Tenants>, ended_before: u64) -> Result<usize> {
    let mut removed = 0;
    let mut after: Option<RunId> = None;
    loop {
        let old = shared.store.read().ended_before(ended_before, after.as_ref(), RUNS_A_COMMIT).await?;
        if old.is_empty() {
            return Ok(removed);
        }
        let mut by_namespace = BTreeMap::<_, Vec<_>>::new();
        let mut changes = 0;
        for run in old {
            let id: &RunId = after.insert(run.id.parse()?);
            let namespace = Namespace::stored(&run.namespace);
            if tenants.owns(&namespace) {
                changes += shared.store.read().last_sequence(id).await?;
                by_namespace.entry(namespace).or_default().push(id.clone());
            }
            if changes >= CHANGES_A_COMMIT {
                break;
            }
        }
        // It may have been resumed since it was read. A child goes with its parent, which may yet be resumed.
        let is_due =
            async |_, run: RunSummary| Ok(run.ended_at_ms < ended_before && !has_a_parent(shared, &run).await?);
        for (namespace, runs) in by_namespace {
            removed += tenants.get_or_start(&namespace).await?.runs.delete(runs, is_due, None).await?.len();
        }
    }
}

async fn has_a_parent(shared: &Shared, run: &RunSummary) -> Result<bool> {
    let Ok(parent) = run.parent.parse() else { return Ok(false) };
    match shared.store.read().summary(&parent).await {
        Err(Error::NotFound(_)) => Ok(false),
        summary => summary.map(|_| true),
    }
}

async fn remove_expired(shared: &Shared, time_ms: u64, audit_time_ms: u64) -> Result<()> {
    loop {
        let removals = shared.store.read().expired(time_ms, audit_time_ms, REMOVALS_A_COMMIT).await?;
        let has_more = removals.len() == REMOVALS_A_COMMIT;
        shared.store.commit_and_wait(Commit::of(removals)).await?;
        if !has_more {
            return Ok(());
        }
    }
}

/// Returns how many it removed.
async fn sweep_blobs(shared: &Shared, tenants: &Tenants, backups: &Backups, unused_since: u64) -> Result<usize> {
    let _no_backup = backups.exclude().await;
    let mut started = tenants.all();
    // A blob passes from an actor's hands into the store, so the actors are asked first.
    let mut named = Named::new();
    for tenant in &started {
        let held = tenant.runs.registry.held_blobs();
        named.extend(held.into_iter().map(|digest| (tenant.runs.namespace.clone(), digest)));
    }
    let forget = &|| shared.workflows.forget_all();
    if tenants.is_alone() {
        named.extend(stored_blobs(shared, |_| true).await?);
        return Sweep { blobs: &shared.blobs, named: &named, unwanted_since_ms: unused_since, forget }.all().await;
    }
    // What the last owner had found is not known here, so one grace must pass first.
    started.retain(|tenant| tenant.started_at_ms <= unused_since);
    named.extend(
        stored_blobs(shared, |namespace| started.iter().any(|tenant| tenant.runs.namespace == *namespace)).await?,
    );
    if backups.is_one_under_way_elsewhere().await? {
        return Ok(0);
    }
    let sweep = Sweep { blobs: &shared.blobs, named: &named, unwanted_since_ms: unused_since, forget };
    let mut removed = 0;
    for tenant in started {
        removed += sweep.under_the_fence(&tenant.runs.namespace, &tenant.runs.store).await?;
    }
    Ok(removed)
}

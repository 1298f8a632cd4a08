//! Removes old runs, and then the blobs that nothing names.

use std::sync::Arc;
use std::time::Duration;

use crate::runs::manage;
use crate::store::Named;
use crate::{Core, Result, now_ms};

const RUNS_A_COMMIT: usize = 500;

/// How long things are kept.
#[derive(Clone, Copy)]
pub struct Retention {
    /// From their end.
    pub runs: Duration,
    pub audit: Duration,
}

pub async fn keep(core: Arc<Core>, retain: Retention) {
    // A blob that was uploaded, or found to be here, is safe for this long before something has to name it.
    let grace = retain.runs.clamp(Duration::from_secs(5), Duration::from_secs(3600));
    // What was found before a restart is forgotten, so one grace must pass first.
    tokio::time::sleep(grace).await;
    loop {
        if let Err(error) = pass(&core, retain, grace).await {
            tracing::error!(%error, "cannot remove old runs and blobs");
        }
        tokio::time::sleep(grace / 2).await;
    }
}

async fn pass(core: &Core, retain: Retention, grace: Duration) -> Result<()> {
    let ago = |time: Duration| now_ms().saturating_sub(time.as_millis() as u64);
    let (ended_before, unused_since, mut runs) = (ago(retain.runs), ago(grace), 0);
    loop {
        let old = core.store.read(move |store| store.ended_before(ended_before).take(RUNS_A_COMMIT).collect()).await?;
        match manage::delete(core, old, move |_, run| run.ended_at_ms < ended_before, None).await? {
            0 => break,
            deleted => runs += deleted,
        }
    }
    core.store.commit_and_wait(core.store.read(move |store| store.expired(unused_since)).await?).await?;
    let forgotten_before = ago(retain.audit);
    core.store.commit_and_wait(core.store.read(move |store| store.audit_before(forgotten_before)).await?).await?;

    let _no_backup = core.copying.lock().await;
    // A blob passes from an actor's hands into the store, so the actors are asked first.
    let mut named = core.runs.held_blobs();
    named.extend(stored_blobs(core).await?);
    let blobs = core.blobs.sweep(&named, unused_since, || core.workflows.forget_all()).await?;
    if runs + blobs > 0 {
        tracing::info!(runs, blobs, "removed what was no longer needed");
    }
    Ok(())
}

/// All that records name, by themselves or through their workflows.
pub async fn stored_blobs(core: &Core) -> Result<Named> {
    let (mut named, workflows) = core.store.read(|store| store.named_blobs()).await?;
    for (namespace, workflow) in workflows {
        let digests = core.workflows.blobs_of(&namespace, &workflow).await?;
        named.extend(digests.into_iter().map(|digest| (namespace.clone(), digest)));
    }
    Ok(named)
}

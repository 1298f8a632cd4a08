//! Removes the live logs that stay behind when a namespace moves, after a crash or from a call that was under way.

use std::sync::Arc;
use std::time::Duration;

use crate::run_id::RunId;
use crate::runs::Shared;
use crate::tenants::Tenants;

const INTERVAL: Duration = Duration::from_secs(10);

pub async fn sweep_stray_logs(shared: Arc<Shared>, tenants: Arc<Tenants>) {
    loop {
        tokio::time::sleep(INTERVAL).await;
        let owned = tenants.all();
        let is_own = |run: &RunId| owned.iter().any(|tenant| tenant.runs.registry.is_active(run));
        if let Err(error) = shared.live_logs.sweep(shared.store.read(), is_own).await {
            tracing::debug!(%error, "cannot look for stray logs");
        }
    }
}

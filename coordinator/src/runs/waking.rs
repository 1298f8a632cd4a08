//! Gives dormant runs their actors back in time for their timers.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;

use super::context::Runs;
use super::message::{Begin, Reply};
use crate::run_id::RunId;
use crate::{Error, Result, now_ms};

const INTERVAL: Duration = Duration::from_secs(1);
/// A run is restored early, and its actor's own timer then keeps the exact time.
const AHEAD_MS: u64 = 2000;
pub const RESTORED_AT_ONCE: usize = 256;

/// So that a decision about this run needs no blob store, as before the restart.
pub async fn load_workflow(runs: &Runs, dormant: &RunId) -> Result<()> {
    let header = runs.shared.store.read().header(dormant).await?;
    runs.shared.workflows.load(&header.namespace, &header.workflow).await.map(drop)
}

pub async fn wake_in_time(runs: Arc<Runs>) -> Result<()> {
    let places = Arc::new(Semaphore::new(RESTORED_AT_ONCE));
    loop {
        let place = Arc::clone(&places).acquire_owned().await.map_err(|_| Error::Stopping)?;
        let (reply, _) = Reply::channel(Some(place));
        if !runs.registry.wake_next(now_ms() + AHEAD_MS, |run| runs.start_actor(run, Begin::FromStore, reply))? {
            tokio::time::sleep(INTERVAL).await;
        }
    }
}

//! Removes the sessions that have been idle for their whole time to live.

use std::sync::Arc;
use std::time::Duration;

use droveway_proto::v1::Session;
use droveway_workflow::conversation::State;

use crate::namespace::Namespace;
use crate::run_id::RunId;
use crate::runs::Request;
use crate::store::Store;
use crate::tenants::Tenants;
use crate::{Error, Result, now_ms};

const INTERVAL: Duration = Duration::from_secs(5);

fn is_overdue(session: &Session) -> bool {
    session.active_at_ms.saturating_add(session.ttl_ms) <= now_ms()
}

pub async fn expire_sessions(store: Store, tenants: Arc<Tenants>) {
    loop {
        tokio::time::sleep(INTERVAL).await;
        let sessions = store.read().sessions().await;
        let sessions =
            sessions.inspect_err(|error| tracing::error!(%error, "cannot look for sessions that have expired"));
        for session in sessions.unwrap_or_default().into_iter().filter(is_overdue) {
            match remove_if_idle(&store, &tenants, session).await {
                // It is in use again, someone has deleted it, or it is another coordinator's.
                Ok(()) | Err(Error::Conflict(_) | Error::NotFound(_) | Error::NotOwner(_) | Error::Stopping) => {}
                Err(error) => tracing::error!(%error, "cannot remove a session that has expired"),
            }
        }
    }
}

/// A message may have come since the session was found overdue. So its own actor decides whether it ends, and it is
/// looked at once more as it is deleted.
async fn remove_if_idle(store: &Store, tenants: &Arc<Tenants>, session: Session) -> Result<()> {
    let run: RunId = session.id.parse()?;
    let summary = store.read().summary(&run).await?;
    let is_idle = [State::Ended, State::Error].iter().any(|state| state.name() == session.state);
    if !is_idle && !summary.status().has_ended() {
        return Ok(());
    }
    let runs = tenants.get_or_start(&Namespace::stored(&summary.namespace)).await?.runs;
    runs.ask(&run, Request::Expire).await?;
    let is_still_overdue =
        |run, _| async move { Ok(store.read().session(&run).await?.is_some_and(|it| is_overdue(&it))) };
    runs.delete(vec![run], is_still_overdue, None).await.map(drop)
}

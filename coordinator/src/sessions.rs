//! Sessions, which are runs with an owner, and the reading of agents' conversations.

use std::sync::Arc;
use std::time::Duration;

use droveway_proto::v1::{Entry, ExchangeResponse, ListSessionsRequest, RunSummary, Session};
use droveway_workflow::conversation::{State, text};
use prost::Message;

use crate::access::Caller;
use crate::run_id::RunId;
use crate::runs::{Cancel, Message as RunMessage, Talk, manage};
use crate::store::{Act, Store, inline_data};
use crate::{Core, Result, now_ms};

/// The name of a session's one node.
pub const AGENT: &str = "agent";
const PAGE_BYTES: usize = 1 << 20;
const LIST_DEFAULT: usize = 50;
const EXPIRY_INTERVAL: Duration = Duration::from_secs(5);

pub fn new_session(run: &RunSummary, ttl_ms: u64) -> Session {
    let (id, owner, state) = (run.id.clone(), run.owner.clone(), State::Ended.name().to_owned());
    Session { id, owner, title: String::new(), state, active_at_ms: run.created_at_ms, ttl_ms }
}

/// The entries after an id, as many as make a message; and whether there are more.
pub async fn page(core: &Core, run: &RunId, path: &str, after: u64) -> Result<(Vec<Entry>, bool)> {
    let (run, path) = (run.clone(), path.to_owned());
    let read = move |store: &Store| {
        let (mut entries, mut bytes) = (Vec::new(), 0);
        for entry in store.entries(&run, &path, after) {
            if bytes > PAGE_BYTES {
                return Ok((entries, true));
            }
            bytes += entries.push_mut(entry?).encoded_len();
        }
        Ok((entries, false))
    };
    let page = core.store.read(read).await?;
    core.store.settle().await.map(|()| page)
}

/// With `wait`, it gives no entries, and returns once one has come from outside the task.
pub async fn page_for_task(
    core: &Core,
    run: &RunId,
    path: &str,
    mut last: u64,
    wait: bool,
) -> Result<ExchangeResponse> {
    loop {
        let commits = core.runs.follow(run);
        let (mut entries, has_more) = page(core, run, path, last).await?;
        last = entries.last().map_or(last, |entry| entry.id);
        match commits {
            Some(mut commits) if wait && entries.iter().all(|entry| entry.lease.is_some()) => {
                if !has_more {
                    let _ = commits.changed().await;
                }
            }
            _ => {
                entries.retain(|entry| !wait && !entry.name.ends_with("delta"));
                return Ok(ExchangeResponse { entries, last, has_more, owner: core.store.summary(run)?.owner });
            }
        }
    }
}

/// A session whose run has ended has failed outside its conversation, as on bad settings.
fn with_run(store: &Store, mut session: Session) -> Option<(Session, RunId, RunSummary)> {
    let id: RunId = session.id.parse().ok()?;
    let run = store.summary(&id).ok()?;
    if run.status().has_ended() {
        session.state = State::Error.name().to_owned();
    }
    Some((session, id, run))
}

pub fn list(store: &Store, caller: &Caller, request: &ListSessionsRequest) -> Result<Vec<Session>> {
    let (query, mut sessions) = (request.query.to_lowercase(), store.sessions().collect::<Result<Vec<_>>>()?);
    sessions.sort_by_key(|session| std::cmp::Reverse(session.active_at_ms));
    let holds = |text: &str| text.to_lowercase().contains(&query);
    let is_wanted = |(session, id, run): &(Session, RunId, RunSummary)| {
        let mut said = store
            .entries(id, AGENT, 0)
            .flatten()
            .filter(|entry| ["user_message", "steer_injected"].contains(&&*entry.name));
        match caller.may_see(run) {
            true => holds(&session.title) || said.any(|entry| holds(text(&inline_data(&entry), "text"))),
            false => request.all_owners && run.namespace == *caller.namespace && holds(&session.title),
        }
    };
    let wanted = sessions.into_iter().filter_map(|session| with_run(store, session)).filter(is_wanted);
    Ok(wanted
        .take(if request.limit == 0 { LIST_DEFAULT } else { request.limit as usize })
        .map(|found| found.0)
        .collect())
}

pub async fn delete(core: Arc<Core>, id: RunId, act: Option<Act>) -> Result<()> {
    manage::cancel(&core, &id, Cancel { force: true, act: None }).await?;
    manage::wait(&core, &id).await?;
    manage::delete(&core, vec![id], |_, _| true, act).await.map(drop)
}

pub fn is_overdue(session: &Session, now_ms: u64) -> bool {
    session.active_at_ms.saturating_add(session.ttl_ms) <= now_ms
}

/// A message may have come since the session was found overdue. So its own actor decides whether it ends, and it is
/// looked at once more as it is deleted.
async fn remove_if_overdue(core: &Core, id: RunId) -> Result<()> {
    if let Some(Err(_)) = manage::ask(core, &id, |answer| RunMessage::Talk(Box::new(Talk::Expire), answer)).await {
        return Ok(());
    }
    let is_still_overdue = |store: &Store, run: &RunSummary| {
        run.id
            .parse()
            .and_then(|id| store.session(&id))
            .is_ok_and(|found| found.is_some_and(|it| is_overdue(&it, now_ms())))
    };
    manage::delete(core, vec![id], is_still_overdue, None).await.map(drop)
}

/// Removes the sessions that have been idle for their whole time to live.
pub async fn expire(core: Arc<Core>) {
    let overdue = |store: &Store| {
        let old = store.sessions().flatten().filter(|session| is_overdue(session, now_ms()));
        let is_idle =
            |session: &Session| [State::Ended, State::Error].iter().any(|state| state.name() == session.state);
        let idle = old.filter_map(|session| with_run(store, session)).filter(|found| is_idle(&found.0));
        Ok(idle.map(|found| found.1).collect::<Vec<_>>())
    };
    loop {
        tokio::time::sleep(EXPIRY_INTERVAL).await;
        for id in core.store.read(overdue).await.unwrap_or_default() {
            if let Err(error) = remove_if_overdue(&core, id).await {
                tracing::error!(%error, "cannot remove a session that has expired");
            }
        }
    }
}

//! Sessions, which are runs with an owner.

use std::cmp::Reverse;

use droveway_proto::v1::{CreateSessionRequest, ListSessionsRequest, Session};
use droveway_workflow::conversation::{Event, EventName, State, TITLE_CHARS};
use droveway_workflow::mask::Mask;

use super::context::{OwnRun, Service};
use crate::access::{Caller, Right};
use crate::run_id::RunId;
use crate::runs::{Cancel, CheckedSubmission, SESSION_NODE, new_session};
use crate::store::inline_event;
use crate::sync::uncancellable;
use crate::{Error, Result};

const TTL_MS: u64 = 7 * 86_400_000;
const LIST_DEFAULT: usize = 50;

fn said(event: Event) -> String {
    match event {
        Event::UserMessage(message) => message.text,
        Event::SteerInjected(message) => message.text,
        _ => String::new(),
    }
}

pub(super) fn masked_title(mask: &Mask, title: &str) -> String {
    if title.chars().count() < TITLE_CHARS {
        return mask.text(title);
    }
    // It has been cut, perhaps in the middle of a secret.
    mask.shortened(&format!("{title}…")).trim_end_matches('…').to_owned()
}

impl Service {
    pub async fn create_session(&self, caller: &Caller, request: CreateSessionRequest) -> Result<Session> {
        let CreateSessionRequest { submission, inputs, ttl_ms } = request;
        let runs = self.tenant(caller, Right::Submit).await?.runs;
        let mut checked = CheckedSubmission::check(&runs, caller, submission.unwrap_or_default()).await?;
        let outline = checked.workflow.workflow.outline();
        if !matches!(&outline[..], [only] if only.id == SESSION_NODE && only.traits == ["agent"]) {
            return Err(Error::invalid("a session's workflow has one node, an `agent` that is named agent"));
        }
        let ttl_ms = if ttl_ms == 0 { TTL_MS } else { ttl_ms };
        checked.owner = caller.owner();
        checked.ttl_ms = ttl_ms;
        let run = uncancellable(runs.submit(caller.clone(), checked, inputs)).await?;
        Ok(new_session(&self.storage().summary(&run).await?, ttl_ms))
    }

    /// The most recently active first.
    pub async fn list_sessions(&self, caller: &Caller, request: ListSessionsRequest) -> Result<Vec<Session>> {
        caller.check(if request.all_owners { Right::Administer } else { Right::Read })?;
        let limit = if request.limit == 0 { LIST_DEFAULT } else { request.limit as usize };
        let query = request.query.to_lowercase();
        let mut all = self.storage().sessions().await?;
        all.sort_by_key(|session| Reverse(session.active_at_ms));
        let mut found = Vec::new();
        for mut session in all {
            tokio::task::coop::consume_budget().await;
            let id: RunId = session.id.parse()?;
            let run = match self.storage().summary(&id).await {
                Err(Error::NotFound(_)) => continue,
                run => run?,
            };
            if run.namespace != *caller.namespace || !(request.all_owners || caller.may_see(&run)) {
                continue;
            }
            let runs = self.tenants.get_or_start(&caller.namespace).await?.runs;
            session.title = match runs.mask(&id).await {
                Err(Error::NotFound(_)) => continue,
                // Its workflow is lost, and with it the names of its secrets.
                Err(Error::Damaged(_)) => String::new(),
                mask => masked_title(&mask?, &session.title),
            };
            let is_in_title = session.title.to_lowercase().contains(&query);
            let is_wanted = is_in_title || (caller.may_see(&run) && self.was_said(&id, &query).await?);
            // A session whose run has ended has failed outside its conversation, as on bad settings.
            if run.status().has_ended() {
                session.state = State::Error.name().to_owned();
            }
            found.extend(is_wanted.then_some(session));
            if found.len() == limit {
                break;
            }
        }
        self.shared.store.settle().await?;
        Ok(found)
    }

    /// Whether a person's message holds this text, which is in lower case.
    async fn was_said(&self, session: &RunId, query: &str) -> Result<bool> {
        let mut after = 0;
        loop {
            let page = self.storage().entries(session, SESSION_NODE, after).await?;
            for entry in page.items {
                after = entry.id;
                let is_a_message =
                    matches!(EventName::of(&entry.name), EventName::UserMessage | EventName::SteerInjected);
                if is_a_message && said(inline_event(&entry)).to_lowercase().contains(query) {
                    return Ok(true);
                }
            }
            if !page.has_more {
                return Ok(false);
            }
        }
    }

    async fn own_session(&self, caller: &Caller, id: &str) -> Result<OwnRun> {
        let run = self.own_run(caller, Right::Submit, id).await?;
        if run.summary.owner.is_empty() {
            return Err(Error::Invalid(format!("{id} is a run, and no session")));
        }
        Ok(run)
    }

    pub async fn fork_session(&self, caller: &Caller, id: &str) -> Result<Session> {
        let OwnRun { id, runs, .. } = self.own_session(caller, id).await?;
        let mask = runs.mask(&id).await?;
        let fork = uncancellable(runs.fork(caller.clone(), id)).await?;
        Ok(Session { title: masked_title(&mask, &fork.title), ..fork })
    }

    pub async fn delete_session(&self, caller: &Caller, id: &str) -> Result<()> {
        let OwnRun { id, runs, .. } = self.own_session(caller, id).await?;
        let act = caller.act("delete", vec![id.to_string()], "");
        uncancellable(async move {
            runs.cancel(&id, Cancel { force: true, act: None }).await?;
            runs.wait(&id).await?;
            runs.delete(vec![id], |_, _| std::future::ready(Ok(true)), Some(act)).await.map(drop)
        })
        .await
    }
}

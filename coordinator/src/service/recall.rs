//! Lets the agent of a session search its owner's other sessions.

use std::cmp::Reverse;

use droveway_proto::v1::recall_sessions_response::Found;
use droveway_proto::v1::{RecallSessionsRequest, Session};
use droveway_workflow::conversation::{Event, EventName};

use super::context::Service;
use super::sessions::masked_title;
use crate::access::Caller;
use crate::run_id::RunId;
use crate::runs::{Runs, SESSION_NODE};
use crate::store::inline_event;
use crate::{Error, Result};

const SEARCHED_MAX: usize = 200;
const FOUND_MAX: usize = 5;
const EXCERPTS_MAX: usize = 6;
const EXCERPT_CHARS: usize = 600;
/// So much of what stands before a match is shown.
const LEAD_CHARS: usize = 150;

/// A person's message, or the answer that ended a turn.
struct Remark {
    speaker: &'static str,
    text: String,
}

impl Remark {
    fn of(event: Event) -> Option<Self> {
        match event {
            Event::UserMessage(message) => Some(Self { speaker: "User", text: message.text }),
            Event::SteerInjected(message) => Some(Self { speaker: "User", text: message.text }),
            Event::SessionEnd(end) => Some(Self { speaker: "Agent", text: end.summary }),
            _ => None,
        }
    }

    /// The number of characters before the first of the words that it holds.
    fn find(&self, words: &[String]) -> Option<usize> {
        let lower = self.text.to_lowercase();
        let at = words.iter().filter_map(|word| lower.find(word)).min()?;
        Some(lower[..at].chars().count())
    }

    fn excerpt(&self, words: &[String]) -> String {
        let skipped = self.find(words).unwrap_or(0).saturating_sub(LEAD_CHARS);
        let shown: String = self.text.chars().skip(skipped).take(EXCERPT_CHARS).collect();
        format!("{}: {shown}", self.speaker)
    }
}

/// The last remarks that match, each with the one that follows it. None, unless they hold all of the words.
fn excerpts(remarks: &[Remark], words: &[String]) -> Vec<String> {
    let is_said = |word| remarks.iter().any(|remark| remark.find(std::slice::from_ref(word)).is_some());
    if !words.iter().all(is_said) {
        return Vec::new();
    }
    let matches = |at: usize| words.is_empty() || remarks[at].find(words).is_some();
    let chosen: Vec<_> = (0..remarks.len()).filter(|at| matches(*at) || matches(at.saturating_sub(1))).collect();
    let last = &chosen[chosen.len().saturating_sub(EXCERPTS_MAX)..];
    last.iter().map(|at| remarks[*at].excerpt(words)).collect()
}

impl Service {
    pub async fn recall_sessions(&self, caller: &Caller, request: RecallSessionsRequest) -> Result<Vec<Found>> {
        let (namespace, own) =
            self.with_lease(caller, request.lease, |job| (job.namespace().clone(), job.run.clone()))?;
        let runs = self.tenants.get(&namespace).ok_or(Error::LeaseNotCurrent)?.runs;
        let owner = self.storage().summary(&own).await?.owner;
        let words: Vec<_> = request.query.split_whitespace().map(str::to_lowercase).collect();
        let mut sessions = self.storage().sessions().await?;
        sessions.retain(|session| session.owner == owner && session.id != own.as_str());
        sessions.sort_by_key(|session| Reverse(session.active_at_ms));
        let mut found = Vec::new();
        for session in sessions.into_iter().take(SEARCHED_MAX) {
            match self.search_session(&runs, session, &words).await {
                // It has just been deleted, or its workflow is lost.
                Err(Error::NotFound(_) | Error::Damaged(_)) => {}
                searched => found.extend(searched?),
            }
            if found.len() == FOUND_MAX {
                break;
            }
        }
        self.shared.store.settle().await?;
        Ok(found)
    }

    async fn search_session(&self, runs: &Runs, session: Session, words: &[String]) -> Result<Option<Found>> {
        let id: RunId = session.id.parse()?;
        // A token of the whole cluster owns sessions in several namespaces.
        if self.storage().summary(&id).await?.namespace != *runs.namespace {
            return Ok(None);
        }
        let mask = runs.mask(&id).await?;
        let mut remarks = self.remarks(&id).await?;
        for remark in &mut remarks {
            remark.text = mask.text(&remark.text);
        }
        let excerpts = excerpts(&remarks, words);
        let title = masked_title(&mask, &session.title);
        let found = Found { id: session.id, title, active_at_ms: session.active_at_ms, excerpts };
        Ok(Some(found).filter(|found| !found.excerpts.is_empty()))
    }

    async fn remarks(&self, session: &RunId) -> Result<Vec<Remark>> {
        let mut remarks = Vec::new();
        let mut after = 0;
        loop {
            let page = self.storage().entries(session, SESSION_NODE, after).await?;
            for entry in page.items {
                after = entry.id;
                let name = EventName::of(&entry.name);
                if matches!(name, EventName::UserMessage | EventName::SteerInjected | EventName::SessionEnd) {
                    remarks.extend(Remark::of(inline_event(&entry)));
                }
            }
            if !page.has_more {
                return Ok(remarks);
            }
            tokio::task::coop::consume_budget().await;
        }
    }
}

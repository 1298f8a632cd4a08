//! A run that is not stored yet.

use std::sync::Arc;

use droveway_proto::v1::{RunSummary, Session};
use droveway_workflow::conversation::State;

use crate::content::workflows::Compiled;
use crate::run_id::RunId;
use crate::store::{Act, Commit, Header, KeyUse, Mutation};

/// A session is a run with an owner, and one node of this name.
pub const SESSION_NODE: &str = "agent";

pub struct NewRun {
    pub id: RunId,
    pub workflow: Arc<Compiled>,
    pub header: Header,
    pub summary: RunSummary,
    /// A digest of what another run under the same key and position must agree in.
    pub content: String,
    pub act: Option<Act>,
}

impl NewRun {
    pub fn add_to(&self, commit: &mut Commit, is_admitted: bool) {
        let Self { id, header, summary, .. } = self;
        commit.note(self.act.clone());
        commit.add_run(id.clone(), header.clone(), summary.clone(), is_admitted);
        if !summary.owner.is_empty() {
            commit.add(Mutation::PutSession { run: id.clone(), session: new_session(summary, header.ttl_ms) });
        }
        if !header.key.is_empty() {
            let used = KeyUse { run: id.to_string(), content: self.content.clone(), covers_content: true };
            commit.add(Mutation::AddKeyUse { key: header.key.clone(), position: header.position, used });
        }
    }
}

pub fn new_session(run: &RunSummary, ttl_ms: u64) -> Session {
    Session {
        id: run.id.clone(),
        owner: run.owner.clone(),
        title: String::new(),
        state: State::Ended.name().to_owned(),
        active_at_ms: run.created_at_ms,
        ttl_ms,
    }
}

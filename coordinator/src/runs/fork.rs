//! Makes a session that begins with the conversation of another.

use std::sync::Arc;

use droveway_proto::v1::{Entry, Session};
use droveway_workflow::path;
use prost::Message;

use super::context::Runs;
use super::inputs::{InputsOf, bind_inputs};
use super::new_run::{SESSION_NODE, new_session};
use super::submission::CheckedSubmission;
use crate::access::Caller;
use crate::dispatch::Group;
use crate::run_id::RunId;
use crate::store::{Commit, Folded, Mutation, conversation_name};
use crate::{Error, Result};

/// The copy is one commit. Blobs are shared, and do not count.
const COPIED_BYTES_MAX: usize = 32 << 20;

#[derive(Default)]
struct Copy {
    /// Each with the name of its conversation.
    entries: Vec<(String, Entry)>,
    bytes: usize,
}

impl Runs {
    /// It must not be dropped halfway.
    pub async fn fork(self: Arc<Self>, caller: Caller, session: RunId) -> Result<Session> {
        let shared = &*self.shared;
        // The session keeps the blobs that the fork names, until the fork is stored.
        let _not_deleted = self.rewriting.read().await;
        let mut copy = Copy::default();
        let original = self.copy_conversation(&session, SESSION_NODE, &mut copy).await?.conversation;
        if !original.state.is_idle() || original.has_work() || !original.subagents.is_empty() {
            return Err(Error::Invalid(format!("the session {session} is in the middle of a turn; wait, or stop it")));
        }
        for number in 1..=original.subagents_spawned {
            self.copy_conversation(&session, &path::of_subagent(SESSION_NODE, number), &mut copy).await?;
        }

        let header = shared.store.read().header(&session).await?;
        let summary = shared.store.read().summary(&session).await?;
        let workflow = shared.workflows.load(&header.namespace, &header.workflow).await?;
        self.check_demands(&workflow.workflow)?;
        let inputs = bind_inputs(shared, &workflow, header.inputs, InputsOf::StoredRun).await?;
        let checked = CheckedSubmission {
            version: summary.version,
            files: header.files,
            secrets: header.secrets,
            owner: summary.owner,
            ttl_ms: header.ttl_ms,
            ..CheckedSubmission::of(workflow, summary.labels)?
        };
        let mut new = checked.new_run(shared, &inputs, "", 0);
        new.act = Some(caller.act("fork", vec![new.id.to_string()], session.as_str()));
        let fork = Session {
            title: original.title,
            state: original.state.name().to_owned(),
            ..new_session(&new.summary, header.ttl_ms)
        };

        let _place = self.places_for(1)?;
        let mut commit = Commit::default();
        new.add_to(&mut commit, false);
        commit.add(Mutation::PutSession { run: new.id.clone(), session: fork.clone() });
        for (conversation, mut entry) in copy.entries {
            // Its idle time begins now.
            entry.at_ms = new.summary.created_at_ms;
            commit.add(Mutation::AddEntry { run: new.id.clone(), conversation, entry });
        }
        self.registry.check_running()?;
        self.store.commit_and_wait(commit).await?;
        let singles = Group::default();
        self.registry.add_waiting(&singles, [new.id]);
        self.admit(&singles)?;
        Ok(fork)
    }

    async fn copy_conversation(&self, run: &RunId, path: &str, copy: &mut Copy) -> Result<Folded> {
        let mut folded = Folded::default();
        loop {
            let page = self.shared.store.read().entries(run, path, folded.last_id).await?;
            for entry in page.items {
                folded.add(&entry);
                copy.bytes += entry.encoded_len();
                copy.entries.push((conversation_name(path), entry));
            }
            if copy.bytes > COPIED_BYTES_MAX {
                return Err(Error::Invalid(format!(
                    "the session {run} is over {COPIED_BYTES_MAX} bytes, the limit for a fork"
                )));
            }
            if !page.has_more {
                return Ok(folded);
            }
        }
    }
}

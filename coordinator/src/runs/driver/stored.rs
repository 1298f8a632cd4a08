//! What a driver needs of the store. It is read before a turn, and never in one.

use std::collections::HashMap;
use std::sync::Arc;

use droveway_proto::v1::{RunSummary, Status};
use droveway_workflow::machine::Mount;
use droveway_workflow::{Workflow, path};

use crate::Result;
use crate::run_id::RunId;
use crate::runs::new_run::SESSION_NODE;
use crate::store::{Change, Folded, Header, Storage};

/// By path.
pub type Conversations = HashMap<Arc<str>, Folded>;

pub struct Stored {
    pub header: Header,
    /// Those of its header, which may have to be read from blobs.
    pub mounts: Vec<Mount>,
    pub(super) summary: RunSummary,
    /// The latest change of each path.
    pub(super) latest: Vec<Change>,
    pub(super) sequence: u64,
    pub(super) conversations: Conversations,
    /// The paths of those that are to be read before the first message.
    pub(super) unloaded_conversations: Vec<Arc<str>>,
}

impl Stored {
    pub(super) fn of_new(header: Header, summary: RunSummary) -> Self {
        Self {
            header,
            mounts: Vec::new(),
            summary,
            latest: Vec::new(),
            sequence: 0,
            conversations: Conversations::new(),
            unloaded_conversations: Vec::new(),
        }
    }

    pub async fn read(storage: &(dyn Storage + 'static), run: &RunId) -> Result<Self> {
        let (latest, sequence) = storage.latest(run).await?;
        Ok(Self { latest, sequence, ..Self::of_new(storage.header(run).await?, storage.summary(run).await?) })
    }

    /// A cluster may have thousands of sessions at rest, so theirs are left until they are spoken to.
    pub async fn read_conversations(
        &mut self,
        storage: &(dyn Storage + 'static),
        run: &RunId,
        workflow: &Workflow,
    ) -> Result<()> {
        if !workflow.has_conversations() {
            return Ok(());
        }
        let with_conversation = self.latest.iter().filter(|change| workflow.has_conversation_at(&change.path));
        let paths = with_conversation.map(|change| change.path.as_str().into()).collect();
        if self.latest.is_empty() && !self.summary.owner.is_empty() {
            // A fork has a conversation before it has begun.
            self.conversations = load_conversations(storage, run, vec![SESSION_NODE.into()]).await?;
        } else if self.is_a_session_at_rest() {
            self.unloaded_conversations = paths;
        } else {
            self.conversations = load_conversations(storage, run, paths).await?;
        }
        Ok(())
    }

    fn is_a_session_at_rest(&self) -> bool {
        let is_at_rest = |change: &Change| match change.path.as_str() {
            "" => change.stopping == 0,
            SESSION_NODE => change.status() == Status::Waiting,
            _ => change.status().has_ended(),
        };
        !self.summary.owner.is_empty() && self.latest.iter().all(is_at_rest)
    }
}

/// With those of their sub-agents, which are numbered from 1.
pub async fn load_conversations(
    storage: &(dyn Storage + 'static),
    run: &RunId,
    tasks: Vec<Arc<str>>,
) -> Result<Conversations> {
    let mut conversations = Conversations::new();
    for task in tasks {
        for number in 1.. {
            let subagent = path::of_subagent(&task, number);
            let folded = storage.conversation(run, &subagent).await?;
            if folded.last_id == 0 {
                break;
            }
            conversations.insert(subagent, folded);
        }
        let own = storage.conversation(run, &task).await?;
        conversations.insert(task, own);
    }
    Ok(conversations)
}

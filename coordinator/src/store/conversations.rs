//! The conversations of agents, and the list of sessions.

use droveway_proto::v1::{Blob, Entry, Lease, Session, value};
use droveway_workflow::conversation::Conversation;

use super::reads::joined;
use super::{Commit, Records, keys};
use crate::Result;
use crate::run_id::RunId;

/// A conversation up to its last entry.
#[derive(Default)]
pub struct Folded {
    pub conversation: Conversation,
    pub last_id: u64,
    /// The last exchange that added anything.
    pub exchange: Option<(Lease, u64)>,
}

/// `Null` if it is a blob.
pub fn inline_data(entry: &Entry) -> serde_json::Value {
    match entry.data.as_ref().and_then(|data| data.form.as_ref()) {
        Some(value::Form::Json(json)) => serde_json::from_str(json).unwrap_or_default(),
        _ => serde_json::Value::Null,
    }
}

impl Folded {
    /// Returns as much of its data as a conversation reads.
    pub fn add(&mut self, entry: &Entry) -> serde_json::Value {
        let data = if Conversation::reads(&entry.name) { inline_data(entry) } else { serde_json::Value::Null };
        self.conversation.apply(&entry.name, &data);
        (self.last_id, self.exchange) = (entry.id, entry.lease.map(|lease| (lease, entry.serial)).or(self.exchange));
        data
    }
}

impl Records {
    pub fn entries(&self, run: &RunId, path: &str, after: u64) -> impl Iterator<Item = Result<Entry>> + use<> {
        let stored = self.0.range(keys::entry(run, path, after.saturating_add(1))..keys::entry(run, path, u64::MAX));
        joined(stored).map(|found| found.map(|(_, entry)| entry))
    }

    pub fn conversation(&self, run: &RunId, path: &str) -> Result<Folded> {
        let mut folded = Folded::default();
        self.entries(run, path, 0).try_for_each(|entry| entry.map(|entry| drop(folded.add(&entry)))).map(|()| folded)
    }

    pub fn entries_name(&self, run: &RunId, digest: &str) -> bool {
        self.under(keys::entry_blob(run, digest)).next().is_some()
    }

    /// Adds the removal of a conversation. Returns whether it has any entry.
    pub fn remove_conversation(&self, run: &RunId, path: &str, commit: &mut Commit) -> Result<bool> {
        let before = commit.size();
        self.remove_under(keys::conversation(run, path), commit).map(|()| commit.size() > before)
    }

    pub fn session(&self, run: &RunId) -> Result<Option<Session>> {
        self.get(keys::of_run(keys::SESSION, run))
    }

    pub fn sessions(&self) -> impl Iterator<Item = Result<Session>> + use<> {
        self.all(keys::SESSION).map(|found| found.map(|(_, session)| session))
    }
}

impl Commit {
    pub fn add_entry(&mut self, run: &RunId, path: &str, entry: &Entry) {
        self.put(keys::entry(run, path, entry.id), entry);
        let own = match entry.data.as_ref().and_then(|data| data.form.as_ref()) {
            Some(value::Form::Blob(blob)) => Some(&blob.digest),
            _ => None,
        };
        for digest in entry.blobs.iter().chain(own) {
            self.put(keys::entry_blob(run, digest), &Blob { digest: digest.clone(), size: 0 });
        }
    }

    pub fn put_session(&mut self, run: &RunId, session: &Session) {
        self.put(keys::of_run(keys::SESSION, run), session);
    }
}

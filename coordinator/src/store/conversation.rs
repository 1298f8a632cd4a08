//! An agent's conversation, folded from its stored entries.

use droveway_proto::v1::{Entry, Lease, value};
use droveway_workflow::conversation::{Conversation, EventName};

/// A conversation up to its last entry.
#[derive(Default)]
pub struct Folded {
    pub conversation: Conversation,
    pub last_id: u64,
    /// The lease and the serial number of the last exchange that added anything.
    pub exchange: Option<(Lease, u64)>,
    /// The time of the last entry that is not streamed text.
    pub active_at_ms: Option<u64>,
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
        let name = EventName::of(&entry.name);
        let data = if Conversation::reads(name) { inline_data(entry) } else { serde_json::Value::Null };
        self.conversation.apply(name, &data);
        self.last_id = entry.id;
        if let Some(lease) = entry.lease {
            self.exchange = Some((lease, entry.serial));
        }
        if !name.is_delta() {
            self.active_at_ms = Some(entry.at_ms);
        }
        data
    }
}

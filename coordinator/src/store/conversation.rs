//! An agent's conversation, folded from its stored entries.

use droveway_proto::v1::{Entry, Lease, value};
use droveway_workflow::conversation::{Conversation, Event, EventName};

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

/// Its fields are empty if its data is a blob.
pub fn inline_event(entry: &Entry) -> Event {
    let data = match entry.data.as_ref().and_then(|data| data.form.as_ref()) {
        Some(value::Form::Json(json)) => serde_json::from_str(json).unwrap_or_default(),
        _ => serde_json::Value::Null,
    };
    Event::read(&entry.name, data)
}

impl Folded {
    /// Returns its event, whose fields are empty unless a conversation reads them.
    pub fn add(&mut self, entry: &Entry) -> Event {
        let name = EventName::of(&entry.name);
        let event = if Conversation::reads(name) {
            inline_event(entry)
        } else {
            Event::read(&entry.name, serde_json::Value::Null)
        };
        self.conversation.apply(&event);
        self.last_id = entry.id;
        if let Some(lease) = entry.lease {
            self.exchange = Some((lease, entry.serial));
        }
        if !name.is_delta() {
            self.active_at_ms = Some(entry.at_ms);
        }
        event
    }
}

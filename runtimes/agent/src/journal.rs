//! A task's view of its conversation. All that it knows comes back from the coordinator, so any worker knows the same.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use droveway_runtime_api::{Draft, Host};
use droveway_workflow::conversation::data::{Delta, Image, Images, Prompt, UserMessage};
use droveway_workflow::conversation::{Conversation, Event};
use droveway_workflow::mask::{Mask, Pending};

use crate::Result;
use crate::history::History;
use crate::model::{Fault, Models, Reply, Request};

/// Streamed text is gathered for so long, as each exchange is a commit.
const DELTA_INTERVAL: Duration = Duration::from_millis(60);

/// What a model has streamed and nobody has been shown yet. A secret may come in several pieces.
#[derive(Default)]
struct Streamed {
    events: Vec<Event>,
    text: Pending,
    thinking: Pending,
}

impl Streamed {
    fn add(&mut self, mask: &Mask, event: Event, is_the_end: bool) {
        if matches!(event, Event::TextDelta(_)) && !is_the_end {
            // What was held back of the thinking goes before the text.
            self.add(mask, Event::ThinkingDelta(Delta::default()), true);
        }
        let masked = |pending: &mut Pending, piece: Delta| Delta {
            text: String::from_utf8_lossy(&mask.take(pending, piece.text.as_bytes(), is_the_end)).into_owned(),
        };
        let event = match event {
            Event::TextDelta(piece) => Event::TextDelta(masked(&mut self.text, piece)),
            Event::ThinkingDelta(piece) => Event::ThinkingDelta(masked(&mut self.thinking, piece)),
            // The call begins anew, and the text so far is void.
            other => {
                (self.text, self.thinking) = Default::default();
                other
            }
        };
        match (self.events.last_mut(), event) {
            (_, Event::TextDelta(next) | Event::ThinkingDelta(next)) if next.text.is_empty() => {}
            (Some(Event::TextDelta(last)), Event::TextDelta(next))
            | (Some(Event::ThinkingDelta(last)), Event::ThinkingDelta(next)) => last.text += &next.text,
            (_, event) => self.events.push(event),
        }
    }

    fn end(&mut self, mask: &Mask) {
        self.add(mask, Event::ThinkingDelta(Delta::default()), true);
        self.add(mask, Event::TextDelta(Delta::default()), true);
    }
}

pub fn digest_of(prompt: &str) -> String {
    prompt.bytes().fold(0_u64, |digest, byte| digest.wrapping_mul(1_099_511_628_211) ^ u64::from(byte)).to_string()
}

/// The event that gives them to the next message or result.
pub fn attached(images: Vec<Image>) -> Option<Event> {
    (!images.is_empty()).then_some(Event::Images(Images { images }))
}

pub struct Journal<'a> {
    pub host: &'a dyn Host,
    pub conversation: Conversation,
    pub history: History,
    /// The events of a staged workflow.
    pub staged: Vec<Event>,
    pub last: u64,
    pub owner: String,
}

impl<'a> Journal<'a> {
    pub async fn read(host: &'a dyn Host) -> Result<Self> {
        let (conversation, history) = Default::default();
        let mut journal = Self { host, conversation, history, staged: Vec::new(), last: 0, owner: String::new() };
        journal.exchange(Vec::new(), false).await.map(|()| journal)
    }

    pub async fn add(&mut self, events: Vec<Event>) -> Result<()> {
        self.exchange(events.into_iter().map(Draft::from).collect(), false).await
    }

    /// The events of a workflow's own message. People see it masked, and the model gets it as it is.
    pub fn prompt(&self, prompt: &str, images: Vec<Image>) -> Vec<Event> {
        let text = (self.host.mask().text(prompt) != prompt).then(|| prompt.to_owned());
        let mut events = vec![Event::Prompt(Prompt { digest: digest_of(prompt), text })];
        events.extend(attached(images));
        events.push(Event::UserMessage(UserMessage::prompt(prompt.to_owned())));
        events
    }

    /// It is safe to cancel: what it has added comes with the next.
    pub async fn exchange(&mut self, drafts: Vec<Draft>, drain: bool) -> Result<()> {
        let news = self.host.exchange(drafts, drain, self.last).await?;
        self.last = news.last;
        self.owner = news.owner;
        for (event, _) in news.events {
            if matches!(event, Event::SessionCreated(_)) {
                (self.history, self.staged) = Default::default();
            }
            self.conversation.apply(&event);
            self.history.apply(&event);
            self.staged.extend(event.stamp().is_some().then_some(event));
        }
        Ok(())
    }

    /// Calls the model with the history, and passes on what it streams as `shown` makes it.
    pub async fn call(
        &self,
        models: &Models,
        request: Request<'_>,
        shown: &(dyn Fn(Event) -> Option<Event> + Sync),
    ) -> Result<Result<Reply, Fault>> {
        let mask = self.host.mask();
        let streamed = Mutex::new(Streamed::default());
        let streamed = || streamed.lock().unwrap_or_else(PoisonError::into_inner);
        let tell = |event: Event| streamed().add(&mask, event, false);
        let mut call = std::pin::pin!(models.call(Request { items: &self.history.items, ..request }, &tell));
        loop {
            let reply = tokio::time::timeout(DELTA_INTERVAL, &mut call).await;
            if matches!(reply, Ok(Ok(_))) {
                streamed().end(&mask);
            }
            let events = std::mem::take(&mut streamed().events);
            if !events.is_empty() {
                self.host
                    .exchange(events.into_iter().filter_map(shown).map(Draft::from).collect(), false, u64::MAX)
                    .await?;
            }
            if let Ok(reply) = reply {
                return Ok(reply.map(|reply| self.history.with_unique_ids(reply)));
            }
        }
    }
}

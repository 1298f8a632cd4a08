//! A task's view of its conversation. All that it knows comes back from the coordinator, so any worker knows the same.

use std::sync::Mutex;
use std::time::Duration;

use droveway_runtime_api::{Draft, Host};
use droveway_workflow::conversation::{Conversation, Event};

use crate::Result;
use crate::history::History;
use crate::model::{Fault, Models, Reply, Request};

/// Streamed text is gathered for so long, as each exchange is a commit.
const DELTA_INTERVAL: Duration = Duration::from_millis(60);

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
        let gathered = Mutex::new(Vec::<Event>::new());
        let tell = |event: Event| {
            let Ok(mut gathered) = gathered.lock() else { return };
            match (gathered.last_mut(), event) {
                (Some(Event::TextDelta(last)), Event::TextDelta(next))
                | (Some(Event::ThinkingDelta(last)), Event::ThinkingDelta(next)) => last.text += &next.text,
                (_, event) => gathered.push(event),
            }
        };
        let mut call = std::pin::pin!(models.call(Request { items: &self.history.items, ..request }, &tell));
        loop {
            let reply = tokio::time::timeout(DELTA_INTERVAL, &mut call).await;
            let events = gathered.lock().map(|mut events| std::mem::take(&mut *events)).unwrap_or_default();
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

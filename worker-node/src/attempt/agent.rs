//! The attempt of a model call, an MCP call, an agent or a stage.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

use droveway_proto::v1::log_chunk::Stream;
use droveway_proto::v1::recall_sessions_response::Found;
use droveway_proto::v1::task_result::Paused;
use droveway_proto::v1::{Entry, ExchangeRequest, RecallSessionsRequest, Value};
use droveway_runtime_api::{Draft, EarlierSession, Ending, Host, NewEvents};
use droveway_workflow::conversation::{Conversation, Event, EventName};
use droveway_workflow::task::{Agentic, http_url};
use droveway_workflow::{Failure, code};
use reqwest::{Method, Response};
use tokio::sync::mpsc;

use super::Attempt;
use crate::egress::{Fetch, Guard};
use crate::failures::{of_disk, of_transfer};

/// Pieces of the log that may wait for the attempt's end. More are dropped.
const NOTES_MAX: usize = 4096;

pub(super) struct AgentState {
    pub task: Agentic,
    /// The task's variables and secrets.
    pub variables: BTreeMap<String, String>,
    pub notes: mpsc::Sender<Vec<u8>>,
    /// Of the next exchange.
    serial: AtomicU64,
}

impl Attempt {
    pub(super) async fn run_agent(&mut self, task: Agentic) -> Result<String, Failure> {
        let input = self.input_to_parse().await?;
        let timeout = task.container.timeout.unwrap_or(self.usual_timeout());
        let family = task.family;
        let variables = task.container.env.iter().cloned().chain(self.task.secrets.clone()).collect();
        let (notes, mut noted) = mpsc::channel(NOTES_MAX);
        self.agent = Some(Box::new(AgentState { task, variables, notes, serial: AtomicU64::new(1) }));
        let ending = self.within(timeout, droveway_agent::run(family, &input, &*self)).await;
        self.agent = None;
        while let Ok(piece) = noted.try_recv() {
            self.log().write(Stream::Stderr, &piece).map_err(of_disk)?;
        }
        Ok(match ending? {
            Ending::Done(output, archive) => {
                self.archive = archive;
                output
            }
            Ending::Paused { briefly } => {
                self.paused = Some(Paused { briefly });
                "null".to_owned()
            }
        })
    }

    pub(super) fn agent_state(&self) -> Result<&AgentState, Failure> {
        self.agent.as_deref().ok_or_else(|| Failure::new(code::INTERNAL, "only the agent runtime may ask for this"))
    }

    pub(super) fn agent_guard(&self) -> Result<Guard, Failure> {
        let task = &self.agent_state()?.task;
        Ok(self.guard(task.is_narrowed.then_some(task.container.network.as_slice())))
    }

    pub(super) async fn fetch_for_agent(&self, url: &str) -> Result<Response, Failure> {
        let url = http_url(url).map_err(|cause| Failure::new(code::EGRESS, cause))?;
        let guard = self.agent_guard()?;
        Fetch { method: Method::GET, url, headers: Default::default(), body: None }.send(&guard).await
    }

    pub(super) async fn exchange_events(
        &self,
        drafts: Vec<Draft>,
        drain: bool,
        after: u64,
    ) -> Result<NewEvents, Failure> {
        let lease = self.held.lease;
        let serial = self.agent_state()?.serial.fetch_add(1, Ordering::Relaxed);
        let mut request = ExchangeRequest { lease, serial, drain, after, ..Default::default() };
        for draft in drafts {
            request.entries.push(self.entry_of(draft).await?);
        }
        let mut events = Vec::new();
        loop {
            let page = self.client.exchange(request).await.map_err(of_transfer)?;
            for Entry { name, data, at_ms, .. } in page.entries {
                let data = self.client.json(data.as_ref()).await.map_err(of_transfer)?;
                events.push((Event::read(&name, data), at_ms));
            }
            if !page.has_more {
                return Ok(NewEvents { events, last: page.last, owner: page.owner });
            }
            request = ExchangeRequest { lease, after: page.last, ..Default::default() };
        }
    }

    pub(super) async fn wait_for_event(&self, after: u64) -> Result<(), Failure> {
        let request = ExchangeRequest { lease: self.held.lease, after, wait: true, ..Default::default() };
        self.client.exchange(request).await.map(drop).map_err(of_transfer)
    }

    pub(super) async fn recall_sessions(&self, query: &str) -> Result<Vec<EarlierSession>, Failure> {
        let request = RecallSessionsRequest { lease: self.held.lease, query: query.to_owned() };
        let found = self.client.recall_sessions(request).await.map_err(of_transfer)?.sessions;
        let earlier =
            |Found { id, title, active_at_ms, excerpts }| EarlierSession { id, title, active_at_ms, excerpts };
        Ok(found.into_iter().map(earlier).collect())
    }

    async fn entry_of(&self, Draft { event, blobs, subagent }: Draft) -> Result<Entry, Failure> {
        let json = event.stored_data().to_string();
        let json = if event.name().is_masked() { self.mask().json(&json).unwrap_or(json) } else { json };
        // The run's actor reads these, and fetches no blob.
        let data = match Conversation::reads(event.name()) && event.name() != EventName::UserMessage {
            true => Value::json(json),
            false => self.store(json).await?,
        };
        Ok(Entry { name: event.stored_name().to_owned(), data: Some(data), blobs, subagent, ..Entry::default() })
    }
}

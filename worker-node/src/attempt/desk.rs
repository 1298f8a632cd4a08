//! An attempt as the [`Desk`] of a model call, an MCP call, an agent or a stage.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use async_trait::async_trait;
use droveway_proto::v1::log_chunk::Stream;
use droveway_proto::v1::task_result::Paused;
use droveway_proto::v1::{Entry, ExchangeRequest, Value};
use droveway_runtime_api::Host;
use droveway_runtime_api::desk::{Desk, Draft, Ending, News, Opened, Opening, Origin};
use droveway_workflow::conversation::{Conversation, event};
use droveway_workflow::task::{Agentic, http_url};
use droveway_workflow::{Failure, code};
use reqwest::{Client, Method, Response, Url};
use tokio::sync::mpsc;

use super::Attempt;
use crate::egress::{Fetch, Guard, guarded_client, operators_client};
use crate::failures::{of_disk, of_transfer};

/// Pieces of the log that may wait for the attempt's end. More are dropped.
const NOTES_MAX: usize = 4096;

struct AtDesk<'a> {
    attempt: &'a Attempt,
    task: &'a Agentic,
    variables: BTreeMap<String, String>,
    notes: mpsc::Sender<Vec<u8>>,
    serial: AtomicU64,
}

impl Attempt {
    pub(super) async fn run_at_desk(&mut self, task: Agentic) -> Result<String, Failure> {
        let (input, timeout) = (self.input_to_parse().await?, task.container.timeout.unwrap_or(self.usual_timeout()));
        let (notes, mut noted) = mpsc::channel(NOTES_MAX);
        let variables = task.container.env.iter().cloned().chain(self.task.secrets.clone()).collect();
        let desk = AtDesk { attempt: self, task: &task, variables, notes, serial: AtomicU64::new(1) };
        let ending = self.within(timeout, droveway_agent::run(task.family, &input, &desk)).await;
        while let Ok(piece) = noted.try_recv() {
            self.log.write(Stream::Stderr, &piece).map_err(of_disk)?;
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
}

impl AtDesk<'_> {
    fn guard(&self) -> Guard {
        self.attempt.guard(self.task.is_narrowed.then_some(&self.task.container.network))
    }

    async fn entry(&self, Draft { event, blobs, helper }: Draft) -> Result<Entry, Failure> {
        let json = event.data.to_string();
        let json = self.attempt.log.mask.json(&json).unwrap_or(json);
        // The run's actor reads these, and fetches no blob.
        let data = match Conversation::reads(&event.name) && event.name != "user_message" {
            true => Value::json(json),
            false => self.attempt.store(json).await?,
        };
        Ok(Entry { name: event.name, data: Some(data), blobs, helper, ..Entry::default() })
    }
}

#[async_trait]
impl Desk for AtDesk<'_> {
    fn names(&self) -> (&str, &str) {
        (&self.attempt.held.run, &self.attempt.held.path)
    }

    fn variables(&self, origin: Origin) -> &BTreeMap<String, String> {
        if origin == Origin::Operator { &self.attempt.shared.variables } else { &self.variables }
    }

    async fn client(&self, url: &Url, origin: Origin) -> Result<Client, Failure> {
        if origin == Origin::Operator { operators_client() } else { guarded_client(url, &self.guard()).await }
    }

    async fn fetch(&self, url: &str) -> Result<Response, Failure> {
        let url = http_url(url).map_err(|cause| Failure::new(code::EGRESS, cause))?;
        Fetch { method: Method::GET, url, headers: Default::default(), body: None }.send(&self.guard()).await
    }

    async fn open(&self, opening: Opening) -> Result<Opened, Failure> {
        self.attempt.open_room(opening, &self.task.container, self.notes.clone()).await
    }

    async fn read_file(&self, path: &Path) -> Result<Option<Vec<u8>>, Failure> {
        self.attempt.read_host_file(path).await
    }

    async fn exchange(&self, drafts: Vec<Draft>, drain: bool, after: u64) -> Result<News, Failure> {
        let (client, lease, serial) =
            (&self.attempt.client, self.attempt.held.lease, self.serial.fetch_add(1, Ordering::Relaxed));
        let (mut request, mut news) =
            (ExchangeRequest { lease, serial, drain, after, ..Default::default() }, News::default());
        for draft in drafts {
            request.entries.push(self.entry(draft).await?);
        }
        loop {
            let page = client.exchange(request).await.map_err(of_transfer)?;
            for Entry { name, data, at_ms, .. } in page.entries {
                news.events.push((event(name, client.json(data.as_ref()).await.map_err(of_transfer)?), at_ms));
            }
            if !page.has_more {
                return Ok(News { last: page.last, owner: page.owner, ..news });
            }
            request = ExchangeRequest { lease, after: page.last, ..Default::default() };
        }
    }

    async fn listen(&self, after: u64) -> Result<(), Failure> {
        let request = ExchangeRequest { lease: self.attempt.held.lease, after, wait: true, ..Default::default() };
        self.attempt.client.exchange(request).await.map(drop).map_err(of_transfer)
    }

    fn note(&self, line: &str) {
        let _ = self.notes.try_send(format!("{line}\n").into());
    }
}

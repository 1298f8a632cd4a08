//! Publishes the journal on NATS as CloudEvents. An entry leaves the journal when JetStream has acknowledged its events,
//! so events survive a crash, and no step waits for them.

use std::collections::BTreeMap;
use std::time::Duration;

use async_nats::jetstream::{self, stream};
use droveway_proto::subjects;
use droveway_proto::v1::RunSummary;

use super::payloads;
use super::streams::Streams;
use crate::history::{cloud_event, event};
use crate::store::{Commit, CommitId, Mutation, Span, Storage, Store};
use crate::{Error, Result};

/// Waiting this long puts most events of a short run in one message.
const GATHERING: Duration = Duration::from_millis(50);
/// When so many changes came in that time, runs queue for longer too, and each message is worth saving.
const BUSY_CHANGES: u64 = 500;
const BUSY_GATHERING: Duration = Duration::from_millis(400);
const DRAINING: Duration = Duration::from_secs(3);
const UNACKNOWLEDGED_MAX: usize = 256;
const ROUND_CHANGES: u64 = 20_000;
/// A store may join their reads.
const RUNS_AT_ONCE: usize = 30;
/// Well below the 1 MiB that a NATS server takes by default.
const MESSAGE_BYTES: usize = 256 << 10;

pub async fn publish(store: Store, client: async_nats::Client, replicas: Option<usize>) {
    let streams = Streams::new(client.clone(), replicas);
    let jetstream = jetstream::new(client.clone());
    let mut durable = store.follow_durable();
    let mut declared = streams.declare(stream_config()).await;
    loop {
        durable.mark_unchanged();
        match publish_round(&store, &jetstream, client.max_payload()).await {
            Ok(0) => drop(durable.changed().await),
            Ok(ROUND_CHANGES..) => continue,
            Ok(BUSY_CHANGES..) => tokio::time::sleep(BUSY_GATHERING - GATHERING).await,
            Ok(_) => {}
            Err(error) => {
                let error = declared.err().unwrap_or(error);
                tracing::warn!(%error, "cannot publish events; they wait in the store");
                tokio::time::sleep(Duration::from_secs(1)).await;
                declared = streams.declare(stream_config()).await;
            }
        }
        tokio::time::sleep(GATHERING).await;
    }
}

/// Gives the publisher a moment to send what is left. The rest goes after the next start.
pub async fn drain(store: &Store) {
    let drained = async {
        while store.read().journal(store.last_durable(), 1).await.is_ok_and(|commits| !commits.is_empty()) {
            tokio::time::sleep(GATHERING).await;
        }
    };
    let _ = tokio::time::timeout(DRAINING, drained).await;
}

fn stream_config() -> stream::Config {
    stream::Config {
        name: subjects::EVENT_STREAM.to_owned(),
        subjects: vec![subjects::events("*", "*")],
        // nats-server indexes each subject in memory, and each run has its own.
        max_age: Duration::from_secs(24 * 3600),
        max_bytes: 256 << 20,
        ..stream::Config::default()
    }
}

/// Returns how many changes it published.
async fn publish_round(store: &Store, jetstream: &jetstream::Context, max_payload: usize) -> Result<u64> {
    let Round { changes, messages, removal } = Round::read(store.read(), store.last_durable(), ROUND_CHANGES).await?;
    if changes == 0 {
        return Ok(0);
    }
    let fitted = messages.into_iter().flat_map(|message| message.fit(max_payload));
    // Messages leave in order; only their acknowledgements are awaited together.
    let mut messages = fitted.collect::<Vec<_>>().into_iter().peekable();
    while messages.peek().is_some() {
        let mut acknowledgements = Vec::new();
        for Message { subject, body } in messages.by_ref().take(UNACKNOWLEDGED_MAX) {
            let sent = jetstream.publish_with_headers(subject, payloads::headers(), body.into());
            acknowledgements.push(sent.await.map_err(Error::nats)?.into_future());
        }
        futures_util::future::try_join_all(acknowledgements).await.map_err(Error::nats)?;
    }
    store.commit_deferred_and_wait(removal).await?;
    Ok(changes)
}

pub struct Message {
    pub subject: String,
    /// A JSON list of the events of one run.
    pub body: String,
}

impl Message {
    fn fit(self, max_payload: usize) -> impl Iterator<Item = Self> {
        let Self { subject, body } = self;
        payloads::fit(body, max_payload).into_iter().map(move |body| Self { subject: subject.clone(), body })
    }
}

/// The oldest part of the journal.
#[derive(Default)]
pub struct Round {
    pub changes: u64,
    pub messages: Vec<Message>,
    /// To commit once the messages are acknowledged.
    pub removal: Commit,
}

impl Round {
    pub async fn read(storage: &dyn Storage, last: CommitId, changes_max: u64) -> Result<Self> {
        let mut round = Self::default();
        let mut by_run = BTreeMap::<String, Span>::new();
        for (commit, spans) in storage.journal(last, changes_max).await? {
            let namespaces = spans.iter().map(|span| span.namespace.clone()).collect();
            round.removal.add(Mutation::RemoveFromJournal { commit, namespaces });
            for span in spans {
                round.changes += span.weight();
                if span.is_deletion {
                    round.removal.add(Mutation::RemoveChanges { run: span.run.parse()? });
                } else if let Some(earlier) = by_run.get_mut(&span.run) {
                    earlier.last = span.last;
                } else {
                    by_run.insert(span.run.clone(), span);
                }
            }
        }
        let mut spans = by_run.into_values().peekable();
        while spans.peek().is_some() {
            let some = spans.by_ref().take(RUNS_AT_ONCE).map(|span| Self::messages_of(storage, span));
            round.messages.extend(futures_util::future::try_join_all(some).await?.into_iter().flatten());
        }
        Ok(round)
    }

    async fn messages_of(storage: &dyn Storage, span: Span) -> Result<Vec<Message>> {
        let mut messages = Vec::new();
        let subject = subjects::events(&span.namespace, &span.run);
        let run = span.run.parse()?;
        let summary = match storage.summary(&run).await {
            // It was deleted before its events were out. A store of format 1 kept no summary then.
            Err(Error::NotFound(_)) => storage.deleted_run(&run).await?.unwrap_or_else(|| RunSummary {
                id: span.run.clone(),
                namespace: span.namespace.clone(),
                ..RunSummary::default()
            }),
            summary => summary?,
        };
        let mut after = span.after;
        let mut body = String::new();
        loop {
            let page = storage.changes(&run, after + 1..=span.last).await?;
            for (sequence, change) in page.items {
                after = sequence;
                body.push(if body.is_empty() { '[' } else { ',' });
                body += &cloud_event(&event(&summary, sequence, &change));
                if body.len() >= MESSAGE_BYTES || sequence == span.last {
                    messages.push(Message { subject: subject.clone(), body: std::mem::take(&mut body) + "]" });
                }
            }
            if !page.has_more {
                return Ok(messages);
            }
        }
    }
}

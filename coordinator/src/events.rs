//! Publishes the journal on NATS as CloudEvents. An entry leaves the journal when JetStream has acknowledged its events,
//! so events survive a crash, and no step waits for them.

use std::collections::BTreeMap;
use std::time::Duration;

use async_nats::jetstream::{self, stream};
use droveway_proto::subjects;
use droveway_proto::v1::{Approval, Event, Node, Status};
use serde_json::json;

use crate::run_id::RunId;
use crate::runs::view;
use crate::store::{Change, Records, Span, Store};
use crate::streams::Streams;
use crate::{Error, Result};

/// Waiting this long puts most events of a short run in one message.
const GATHERING: Duration = Duration::from_millis(50);
/// When so many changes came in that time, runs queue for longer too, and each message is worth saving.
const BUSY_CHANGES: u64 = 500;
const BUSY_GATHERING: Duration = Duration::from_millis(400);
const DRAINING: Duration = Duration::from_secs(3);
const ROUND_CHANGES: u64 = 20_000;
/// Well below the 1 MiB that a NATS server takes by default.
const MESSAGE_BYTES: usize = 256 << 10;

pub fn event(namespace: &str, run: &RunId, sequence: u64, change: &Change) -> Event {
    let happening = match change.status() {
        Status::Running if change.stopping != 0 => "stopping".to_owned(),
        Status::Running if change.approval.is_some() => "approved".to_owned(),
        Status::Pending if change.path.is_empty() => "resumed".to_owned(),
        Status::Running => "started".to_owned(),
        status => status.name(),
    };
    let r#type = format!("droveway.{}.{happening}", if change.path.is_empty() { "run" } else { "node" });
    Event {
        run: run.to_string(),
        sequence,
        at_ms: change.at_ms,
        r#type,
        node: Some(view::node(change)),
        namespace: namespace.to_owned(),
    }
}

pub async fn publish(store: Store, client: async_nats::Client, replicas: usize) {
    let (streams, jetstream) = (Streams::new(client.clone(), replicas), jetstream::new(client));
    let (mut durable, mut declared) = (store.durable(), streams.declare(stream_config()).await);
    loop {
        durable.mark_unchanged();
        match publish_round(&store, &jetstream).await {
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
        while store.read(|store| store.journal(1)).await.is_ok_and(|(spans, _)| !spans.is_empty()) {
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
async fn publish_round(store: &Store, jetstream: &jetstream::Context) -> Result<u64> {
    let read = store.read(|store| {
        let (spans, removal) = store.journal(ROUND_CHANGES)?;
        Ok((spans.iter().map(Span::weight).sum(), messages(store, spans)?, removal))
    });
    let (count, messages, removal) = read.await?;
    if count > 0 {
        // Messages leave in order; only their acknowledgements are awaited together.
        let mut messages = messages.into_iter().peekable();
        while messages.peek().is_some() {
            let mut acknowledgements = Vec::new();
            for (subject, body) in messages.by_ref().take(256) {
                acknowledgements
                    .push(jetstream.publish(subject, body.into()).await.map_err(Error::nats)?.into_future());
            }
            futures_util::future::try_join_all(acknowledgements).await.map_err(Error::nats)?;
        }
        store.commit_at_leisure_and_wait(removal).await?;
    }
    Ok(count)
}

/// Subjects and bodies.
pub fn messages(store: &Records, spans: Vec<Span>) -> Result<Vec<(String, String)>> {
    let mut runs: BTreeMap<(String, String), (u64, u64)> = BTreeMap::new();
    for span in spans.into_iter().filter(|span| !span.is_deletion) {
        runs.entry((span.namespace, span.run)).or_insert((span.after, span.last)).1 = span.last;
    }
    let mut messages = Vec::new();
    for ((namespace, run), (after, last)) in runs {
        let (subject, run, mut body) = (subjects::events(&namespace, &run), run.parse()?, String::new());
        for change in store.changes(&run, after).take((last - after) as usize) {
            let (sequence, change) = change?;
            body.push(if body.is_empty() { '[' } else { ',' });
            body += &cloud_event(&event(&namespace, &run, sequence, &change));
            if body.len() >= MESSAGE_BYTES || sequence == last {
                messages.push((subject.clone(), std::mem::take(&mut body) + "]"));
            }
        }
    }
    Ok(messages)
}

/// An event in the JSON format of CloudEvents 1.0. It is written as text, as a tree would cost more than the step did.
pub fn cloud_event(event: &Event) -> String {
    let (Event { run, sequence, namespace, r#type, .. }, no_node) = (event, Node::default());
    let node = event.node.as_ref().unwrap_or(&no_node);
    let (time, status) =
        (jiff::Timestamp::from_millisecond(event.at_ms as i64).unwrap_or_default(), node.status().name());
    let (mut subject, mut details) = (String::new(), String::new());
    if !node.path.is_empty() {
        let path = json!(node.path);
        (subject, details) =
            (format!(r#""subject":{path},"#), format!(r#","node":{path},"attempts":{}"#, node.attempts));
    }
    if let Some(Approval { digest, actor, .. }) = &node.approval {
        let actor = Some(actor).filter(|actor| !actor.is_empty());
        details += &format!(r#","approval":{}"#, json!({"digest": digest, "actor": actor}));
    }
    if let Some(error) = &node.error {
        details += &format!(r#","error":{}"#, json!({"code": error.code, "message": error.message}));
    }
    // Ids, namespaces and types hold nothing that JSON escapes. The sequence extension is a string that sorts.
    format!(
        r#"{{"specversion":"1.0","id":"{run}-{sequence}","source":"/droveway/{namespace}/{run}","type":"{type}","time":"{time}","sequence":"{sequence:010}",{subject}"data":{{"run":"{run}","sequence":{sequence},"status":"{status}"{details}}}}}"#
    )
}

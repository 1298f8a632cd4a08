//! What PostgreSQL would refuse as text, as a number or in an index must fail nobody's commit.

use droveway_proto::v1::runs_client::RunsClient;
use droveway_proto::v1::{
    BatchRequest, BatchStart, CreateTokenRequest, ListRequest, Role, Submission, Value, Workflow, batch_request,
};
use droveway_proto::{Client, Error};
use droveway_tests::Cluster;
use futures_util::{TryStreamExt, stream};
use serde_json::json;

use super::ECHO;
use super::work::Load;
use crate::block_on;

/// It may be taken or refused, but the fault is never the coordinator's.
#[track_caller]
fn taken<T>(answer: Result<T, Error>) -> Option<T> {
    match answer {
        Ok(value) => Some(value),
        Err(Error::Invalid(_) | Error::NotFound(_)) => None,
        Err(error) => panic!("{error}"),
    }
}

fn submissions_with(text: &str) -> Vec<Submission> {
    let of = |workflow: serde_json::Value| Submission::from(&Workflow::from_text(workflow.to_string()));
    let nodes = json!({"a": {"echo": 1}});
    let plain = || of(json!({"nodes": nodes}));
    vec![
        Submission { key: text.to_owned(), ..plain() },
        Submission { labels: [(text.to_owned(), "value".to_owned())].into(), ..plain() },
        Submission { labels: [("name".to_owned(), text.to_owned())].into(), ..plain() },
        of(json!({"name": text, "nodes": nodes})),
        of(json!({"concurrency": {"key": text}, "nodes": nodes})),
        of(json!({"nodes": {"a": {"echo": text, "cache": {"ttl": "1h"}}}})),
        of(json!({"nodes": {"a": {"echo": 1, "concurrency": {"key": text}}}})),
        of(json!({"nodes": {"a": {"echo": 1, "rate": {"key": text, "limit": 9, "per": "1h"}}}})),
    ]
}

/// Returns the runs that it made.
async fn use_everywhere(client: &Client, text: &str) -> Vec<String> {
    let mut ids = Vec::new();
    for submission in submissions_with(text) {
        ids.extend(taken(client.submit(submission, &json!({})).await));
    }
    let named = json!({"name": text, "schedule": {"cron": "0 0 1 1 *"}, "nodes": {"a": {"value": 1}}});
    taken(client.apply_schedule(Workflow::from_text(named.to_string())).await);
    taken(client.set_secret(text, "a plain value").await);
    taken(client.set_secret("PLAIN", text).await);
    let token = CreateTokenRequest { name: text.to_owned(), roles: vec![Role::Read.into()], ..Default::default() };
    taken(client.create_token(token).await);
    taken(client.revoke_token(text).await);
    taken(client.get(text).await);
    for request in [
        ListRequest { name: text.to_owned(), ..Default::default() },
        ListRequest { batch: text.to_owned(), ..Default::default() },
        ListRequest { before: text.to_owned(), ..Default::default() },
        ListRequest { labels: [(text.to_owned(), text.to_owned())].into(), ..Default::default() },
    ] {
        taken(client.list(request).await);
    }
    ids
}

async fn batch_from(client: &Client, first_position: u64) -> Vec<String> {
    let submission = Submission { key: "far".to_owned(), ..Submission::from(&Workflow::from_text(ECHO)) };
    let start = batch_request::Kind::Start(BatchStart { submission: Some(submission), first_position });
    let row = batch_request::Kind::Inputs(Value::json("{}".to_owned()));
    let requests = stream::iter([start, row.clone(), row].map(|kind| BatchRequest { kind: Some(kind) }));
    let answers = match RunsClient::new(client.connection()).submit_batch(requests).await {
        Ok(answers) => answers.into_inner().try_collect::<Vec<_>>().await,
        Err(status) => Err(status),
    };
    let answers = taken(answers.map_err(|status| client.error(status))).unwrap_or_default();
    answers.into_iter().filter(|answer| answer.refusal.is_empty()).map(|answer| answer.id).collect()
}

#[test]
fn odd_data_fails_no_commit_and_is_loaded_again() {
    // With one coordinator, both namespaces are in the same groups of commits.
    let mut cluster = Cluster::on_postgres(1, 1, &[]);
    let load = Load::start(&cluster, &["default"]);
    // Random letters do not compress, and an entry of an index holds 2,704 bytes.
    let random = |length: usize| (0..length).map(|_| fastrand::alphanumeric()).collect::<String>();
    let texts = ["a\0b".to_owned(), "\0".to_owned(), r"'\x00%_{,}".to_owned(), "𝄞".repeat(200), random(3000)];
    let ended = block_on(async {
        let (client, mut ids) = (cluster.client().in_namespace("odd").unwrap(), Vec::new());
        for text in &texts {
            ids.extend(use_everywhere(&client, text).await);
        }
        for position in [i32::MAX as u64, i64::MAX as u64, u64::MAX - 2, u64::MAX] {
            ids.extend(batch_from(&client, position).await);
        }
        let mut ended = Vec::new();
        for id in ids {
            ended.push((client.wait(&id).await.unwrap(), id));
        }
        ended
    });
    load.finish();
    assert!(ended.len() >= texts.len());
    assert!(!["was evicted", "panicked"].iter().any(|alarm| cluster.coordinator.output().contains(alarm)));

    cluster.stop_member(0);
    cluster.restart_member(0);
    block_on(async {
        let client = cluster.client().in_namespace("odd").unwrap();
        for (run, id) in &ended {
            assert_eq!(client.get(id).await.unwrap().nodes, run.nodes);
        }
    });
    cluster.cli(&["backup", "../backup"]).ok();
}

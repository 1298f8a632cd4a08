//! The cost of a filtered list, at two sizes of the store. The two coordinators take turns.

use droveway_proto::Client;
use droveway_proto::v1::{ListRequest, Status, Submission, Workflow};
use droveway_tests::Cluster;
use futures_util::{TryStreamExt, stream};
use serde_json::json;

use crate::microseconds_side_by_side;

const SIZES: [usize; 2] = [30_000, 300_000];
/// The oldest runs. A scan from the newest would read all others to find them.
const RARE: usize = 20;
const CALLS: usize = 2001;

async fn fill(client: &Client, name: &str, value: &str, runs: usize) {
    let submission = Submission {
        workflow: Some(Workflow::from_text(json!({"name": name, "nodes": {"a": {"value": value}}}).to_string())),
        key: name.to_owned(),
        labels: [("kind".to_owned(), name.to_owned()), ("team".to_owned(), "all".to_owned())].into(),
        ..Submission::default()
    };
    let answers: Vec<_> =
        client.batch(submission, stream::iter((0..runs).map(|_| json!({})))).try_collect().await.unwrap();
    client.wait(&answers[runs - 1].id).await.unwrap();
    let running = ListRequest { status: Status::Running.into(), ..ListRequest::default() };
    while !client.list(running.clone()).await.unwrap().runs.is_empty() {}
}

pub async fn run() {
    let clusters = SIZES.map(|_| Cluster::start(0, &[]));
    let clients = clusters.each_ref().map(|cluster| cluster.client());
    for (client, size) in clients.iter().zip(SIZES) {
        fill(client, "rare", "${{ 1 // 0 }}", RARE).await;
        fill(client, "usual", "done", size - RARE).await;
    }
    let labels =
        |pairs: &[(&str, &str)]| pairs.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
    let any = ListRequest::default;
    let failed = Status::Failed.into();
    let cases = [
        ("by status", ListRequest { status: failed, ..any() }, RARE),
        ("by name", ListRequest { name: "rare".to_owned(), ..any() }, RARE),
        ("by label", ListRequest { labels: labels(&[("kind", "rare")]), ..any() }, RARE),
        ("by batch", ListRequest { batch: "rare".to_owned(), ..any() }, RARE),
        (
            "by status and a label of all",
            ListRequest { status: failed, labels: labels(&[("team", "all")]), ..any() },
            RARE,
        ),
        ("the newest 50", any(), 50),
    ];
    println!("\n{:32}{:>11}{:>11}{:>8}", "Lists", SIZES[0], SIZES[1], "ratio");
    for (name, request, expected) in cases {
        let list =
            async |side: usize| assert_eq!(clients[side].list(request.clone()).await.unwrap().runs.len(), expected);
        let [small, large] = microseconds_side_by_side(CALLS, list).await;
        println!("{name:32}{small:>8.0} µs{large:>8.0} µs{:>7.2}x", large / small);
    }
}

//! What runs cost that only wait. Half of them sleep, and half wait for a decision.

use std::time::Duration;

use droveway_proto::Client;
use droveway_proto::v1::{Status, Workflow};
use droveway_tests::{Cluster, status_bytes, tool};
use futures_util::{TryStreamExt, stream};
use serde_json::json;

use crate::{mebibytes, seconds};

const HTTP: &str = "127.0.0.1:7421";

fn dormant_runs(cluster: &Cluster) -> usize {
    let metrics = tool(&cluster.path("project"), &["curl", "--silent", "--noproxy", "*", &format!("{HTTP}/metrics")]);
    metrics.lines().find_map(|line| line.strip_prefix("droveway_runs_dormant ")?.parse().ok()).unwrap()
}

/// Returns the id of the last.
async fn submit(client: &Client, workflow: &str, runs: usize) -> String {
    let workflow = Workflow::from_text(workflow);
    let answers = client.batch(&workflow, stream::iter((0..runs).map(|_| json!({}))));
    answers.try_fold(String::new(), async |_, answer| Ok(answer.id)).await.unwrap()
}

async fn measure(runs: usize) {
    let mut cluster = Cluster::start(0, &["--http", HTTP]);
    let client = cluster.client();
    let sleeping = submit(&client, "nodes: {rest: {sleep: 24h}}", runs / 2).await;
    let asking = submit(&client, "nodes: {gate: {approval: {}}}", runs / 2).await;
    while dormant_runs(&cluster) < runs {
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    let peak = mebibytes(cluster.coordinator.peak_memory_bytes());

    cluster.coordinator.kill();
    let restart = seconds(async {
        cluster.coordinator.restart();
        while cluster.client().with_patience(Duration::ZERO).cancel(&sleeping).await.is_err() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    });
    let restart = restart.await;
    cluster.cli(&["approve", &asking, "gate"]).ok();
    assert_eq!(client.wait(&asking).await.unwrap().status(), Status::Succeeded);
    assert_eq!(client.wait(&sleeping).await.unwrap().status(), Status::Cancelled);
    let after = mebibytes(status_bytes(cluster.coordinator.pid().as_raw_pid() as u32, "VmRSS").unwrap());
    println!("{runs:<32}{peak:>16.0} MiB{restart:>10.2} s{after:>16.0} MiB");
}

pub async fn run() {
    println!("\n{:32}{:>20}{:>12}{:>20}", "Runs that wait, one round", "coordinator's peak", "restart", "after that");
    for runs in [50_000, 500_000] {
        measure(runs).await;
    }
}

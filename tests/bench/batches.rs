//! The cost of `batch get` and the memory of `batch export`, at two sizes of a batch.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use droveway_proto::Client;
use droveway_proto::v1::Workflow;
use droveway_tests::{Cluster, status_bytes};
use futures_util::{TryStreamExt, stream};
use serde_json::json;

use crate::{mebibytes, microseconds_side_by_side};

const SIZES: [usize; 2] = [1_000, 100_000];
const CALLS: usize = 2001;
/// One run in ten fails.
const WORKFLOW: &str = r#"
inputs: {n: {}, text: {}}
nodes: {a: {value: "${{ 100 // (inputs.n % 10) }}"}}
outputs: {text: "${{ inputs.text }}"}
"#;
const TEXT_BYTES: usize = 500;

async fn fill(client: &Client, runs: usize) -> String {
    let rows = (0..runs).map(|n| json!({"n": n, "text": format!("{n:x>TEXT_BYTES$}")}));
    let answers: Vec<_> = client.batch(&Workflow::from_text(WORKFLOW), stream::iter(rows)).try_collect().await.unwrap();
    client.watch_batch(&answers[0].batch).try_for_each(async |_| Ok(())).await.unwrap();
    answers[0].batch.clone()
}

/// The MiB of the export, the most that the command has held, and the most that the coordinator has beyond what it held before.
fn export(cluster: &Cluster, batch: &str, runs: usize) -> [f64; 3] {
    let arguments = ["batch", "export", batch, "--server", &cluster.address(0)];
    let mut command = cluster.command(&cluster.argv(&arguments)).stdout(Stdio::piped()).spawn().unwrap();
    let held = |process: u32| status_bytes(process, "RssAnon").unwrap_or(0);
    let processes = [command.id(), cluster.coordinator.pid().as_raw_pid() as u32];
    let before = held(processes[1]);
    let (mut bytes, mut rows, mut peaks) = (0, 0, [0, before]);
    for line in BufReader::new(command.stdout.take().unwrap()).lines().map(Result::unwrap) {
        assert!(line.starts_with(&format!("{{\"position\":{rows},")));
        if rows % 100 == 0 {
            peaks = [0, 1].map(|index| peaks[index].max(held(processes[index])));
        }
        bytes += line.len() as u64;
        rows += 1;
    }
    assert!(command.wait().unwrap().success() && rows == runs);
    [bytes, peaks[0], peaks[1] - before].map(mebibytes)
}

pub async fn run() {
    let clusters = SIZES.map(|_| Cluster::alone(0, &[]));
    let clients = clusters.each_ref().map(|cluster| cluster.client());
    let batches = [fill(&clients[0], SIZES[0]).await, fill(&clients[1], SIZES[1]).await];
    let get = async |side: usize| {
        let batch = clients[side].get_batch(&batches[side]).await.unwrap();
        assert_eq!(batch.failures[0].runs as usize, SIZES[side] / 10);
    };
    let [small, large] = microseconds_side_by_side(CALLS, get).await;
    println!("\n{:40}{:>11}{:>11}{:>8}", "Batches", SIZES[0], SIZES[1], "ratio");
    println!("{:40}{small:>8.0} µs{large:>8.0} µs{:>7.2}x", "get", large / small);
    let [small, large] = [0, 1].map(|side| export(&clusters[side], &batches[side], SIZES[side]));
    for (part, name) in
        ["export, its size", "export, the command's memory", "export, the coordinator's growth"].iter().enumerate()
    {
        println!("{name:40}{:>7.1} MiB{:>7.1} MiB", small[part], large[part]);
    }
}

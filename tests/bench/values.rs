//! The coordinator's memory while runs read large values. Each run makes a list of its own.

use droveway_proto::v1::runs_client::RunsClient;
use droveway_proto::v1::{SubmitRequest, Workflow};
use droveway_tests::Cluster;
use futures_util::{StreamExt, stream};
use serde_json::json;

use crate::{cluster, mebibytes, seconds};

const RECORD: &str = r#",{"id":1,"name":"abcdefghijk"}"#;

/// All runs make their lists first, and then read them at the same time. After that they sleep.
async fn read_lists(runs: usize, megabytes: usize, expression: &str) -> (f64, f64) {
    let cluster = cluster();
    let records = megabytes * 1_000_000 / RECORD.len();
    let shell = format!(
        r#"printf '[{{"id":1,"name":"%s"}}' "$ROW"; (yes '{RECORD}' || true) | head -n {}; echo ']'"#,
        records - 1
    );
    let workflow = json!({
        "inputs": {"row": {"type": "integer"}},
        "nodes": {
            "list": {"shell": shell, "env": {"ROW": "${{ inputs.row }}"}, "capture": "json"},
            "gate": {"needs": "list", "approval": {}},
            "read": {"needs": ["list", "gate"], "value": format!("${{{{ nodes.list.output | {expression} }}}}")},
            "rest": {"needs": "read", "sleep": "1h"},
        },
    });
    cluster.write("w.json", workflow.to_string());
    let submit = |row| cluster.cli(&["submit", "w.json", "-i", &format!("row={row}")]).ok().stdout.trim().to_owned();
    let ids: Vec<String> = (0..runs).map(submit).collect();
    until_all(&cluster, &ids, "gate").await;
    let took = seconds(async {
        for id in &ids {
            cluster.cli(&["approve", id, "gate"]).ok();
        }
        until_all(&cluster, &ids, "rest").await;
    });
    let took = took.await;
    let client = cluster.client();
    for id in &ids {
        let run = client.get(id).await.unwrap();
        assert_eq!(client.json(run.nodes[2].output.as_ref()).await.unwrap(), json!(records));
    }
    (mebibytes(cluster.coordinator.peak_memory_bytes()), took)
}

/// Each list is an input of its run, and ten are submitted at a time.
async fn read_inputs(runs: usize, megabytes: usize) -> (f64, f64) {
    let cluster = cluster();
    let client = cluster.client();
    let records = megabytes * 1_000_000 / RECORD.len();
    let workflow = Workflow::from_text(
        "{inputs: {rows: {type: array, items: {type: object}}}, nodes: {read: {value: '${{ inputs.rows | length }}'}}}",
    );
    let read = async |row: usize| {
        let json = format!(r#"{{"rows":[{{"id":{row}}}{}]}}"#, RECORD.repeat(records - 1));
        let inputs = client.upload_bytes(json.into()).await.unwrap().into();
        let request = SubmitRequest { submission: Some((&workflow).into()), inputs: Some(inputs) };
        let run = RunsClient::new(client.connection()).execute(request).await.unwrap().into_inner();
        assert_eq!(client.json(run.nodes[0].output.as_ref()).await.unwrap(), json!(records));
    };
    let took = seconds(stream::iter(0..runs).for_each_concurrent(10, &read)).await;
    (mebibytes(cluster.coordinator.peak_memory_bytes()), took)
}

async fn until_all(cluster: &Cluster, ids: &[String], waiting: &str) {
    let client = cluster.client();
    for id in ids {
        loop {
            let run = client.get(id).await.unwrap();
            assert!(!run.status().has_ended(), "{:?}", run.error);
            if run.nodes.iter().any(|node| node.path == waiting && node.status().name() == "waiting") {
                break;
            }
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
    }
}

pub async fn run() {
    const SUM: &str = "map(attribute='id') | sum";
    println!("\n{:44}{:>20}{:>10}", "Large values, one round", "coordinator's peak", "reading");
    for (name, runs, megabytes, expression) in [
        ("the length of a 60 MB list", 1, 60, "length"),
        ("the same in 100 runs at once", 100, 60, "length"),
        ("30 waiting runs have read all of 1 MB", 30, 1, SUM),
        ("300 waiting runs have read all of 1 MB", 300, 1, SUM),
    ] {
        let (peak, took) = read_lists(runs, megabytes, expression).await;
        println!("{name:44}{peak:>16.0} MiB{took:>8.1} s");
    }
    let (peak, took) = read_inputs(10, 60).await;
    println!("{:44}{peak:>16.0} MiB{took:>8.1} s", "the length of a 60 MB input, in 10 runs");
}

//! A batch after its submission, and acts on all the runs that a filter finds.

use droveway_tests::{Cluster, Place, Ran, eventually};
use serde_json::{Value, json};

/// Multiples of 5 fail in one way, and 7 in another.
const DIVIDING: &str = r#"
name: dividing
inputs: {n: {type: integer}, note: {type: string, default: ""}}
nodes:
  check: {echo: 1, assert: {that: "${{ inputs.n != 7 }}", message: "${{ inputs.note }} is unlucky"}}
  divide: {needs: check, value: "${{ 60 // (inputs.n % 5) }}"}
outputs: {part: "${{ nodes.divide.output }}", note: "${{ inputs.note }}"}
"#;
const GATED: &str = "{name: gated, inputs: {n: {}}, nodes: {a: {echo: 1}, gate: {needs: a, approval: {}}}}";

fn submit_rows(place: &Place, workflow: &str, rows: impl Iterator<Item = Value>, args: &[&str]) -> Ran {
    place.write("w.yaml", workflow);
    place.write("in.jsonl", rows.map(|row| format!("{row}\n")).collect::<String>());
    place.cli(&[&["submit", "w.yaml", "--batch", "in.jsonl", "--json"], args].concat())
}

/// Returns the batch's id.
fn submit(place: &Place, workflow: &str, count: usize, args: &[&str]) -> String {
    let lines = submit_rows(place, workflow, (1..=count).map(|n| json!({"n": n})), args).json_lines();
    assert!(lines.len() == count && lines.iter().all(|line| line["batch"] == lines[0]["batch"]));
    lines[0]["batch"].as_str().unwrap().to_owned()
}

/// In all, running, succeeded, failed and cancelled.
fn counts(place: &Place, batch: &str) -> [u64; 5] {
    let counts = place.cli(&["batch", "get", batch, "--json"]).ok().json()["counts"].take();
    ["total", "running", "succeeded", "failed", "cancelled"].map(|status| counts[status].as_u64().unwrap())
}

#[test]
fn a_batch_is_counted_explained_exported_and_deleted() {
    let (local, cluster) = (Place::empty(), Cluster::start(1, &[]));
    for place in [&local, &cluster] {
        let batch = submit(place, DIVIDING, 300, &["--key", "monday"]);
        let shown = place.cli(&["batch", "wait", &batch]).exits(1, &["--status failed"]).stdout;
        assert!(shown.contains("300 runs: 0 running, 239 succeeded, 61 failed"), "{shown}");
        let got = place.cli(&["batch", "get", "monday", "--json"]).ok().json();
        let causes: Vec<_> =
            got["failures"].as_array().unwrap().iter().map(|one| [&one["node"], &one["code"], &one["runs"]]).collect();
        assert_eq!(json!(causes), json!([["divide", "expression", 60], ["check", "assert", 1]]));
        assert_eq!((&got["id"], &got["name"], &got["status"]), (&json!(batch), &json!("dividing"), &json!("failed")));

        let rows = place.cli(&["batch", "export", &batch]).ok().json_lines();
        assert!(rows.iter().map(|row| row["position"].as_u64().unwrap()).eq(0..300));
        let inputs = json!({"n": 2, "note": ""});
        let outputs = json!({"part": 30, "note": ""});
        let id = &rows[1]["id"];
        assert_eq!(
            rows[1],
            json!({"position": 1, "id": id, "status": "succeeded", "inputs": inputs, "outputs": outputs, "error": null})
        );
        assert_eq!((&rows[6]["outputs"], &rows[6]["error"]["code"]), (&Value::Null, &json!("assert")));

        let fine = submit(place, DIVIDING, 2, &[]);
        place.cli(&["batch", "wait", &fine]).ok();
        let listed =
            || place.cli(&["batch", "list", "--json"]).ok().json_lines().into_iter().map(|it| it["id"].clone());
        assert!(listed().eq([fine.as_str(), batch.as_str()]));
        place.cli(&["delete", rows[6]["id"].as_str().unwrap()]).ok();
        assert_eq!(counts(place, &batch), [299, 0, 239, 60, 0]);
        place.cli(&["batch", "delete", &batch]).exits(0, &["deleting 299 runs"]);
        assert!(listed().eq([fine.as_str()]));
        for command in ["get", "wait", "export", "cancel", "resume", "delete"] {
            place.cli(&["batch", command, &batch]).exits(2, &["there is no batch"]);
        }
    }
}

#[test]
fn a_batch_is_cancelled_and_resumed_and_its_counts_outlive_a_crash() {
    const RUNS: u64 = 1200;
    let mut cluster = Cluster::start(0, &[]);
    let workflow = "{inputs: {n: {}}, nodes: {a: {echo: '${{ inputs.n }}'}}, outputs: {n: '${{ nodes.a.output }}'}}";
    let batch = submit(&cluster, workflow, RUNS as usize, &[]);
    let other = cluster.submit("nodes: {a: {sleep: 1h}}");
    cluster.cli(&["batch", "delete", &batch]).exits(2, &["cancel it first"]);
    cluster.cli(&["batch", "cancel", &batch]).exits(0, &["cancelling 1200 runs"]);
    cluster.cli(&["batch", "wait", &batch]).exits(1, &[]);
    assert_eq!(counts(&cluster, &batch), [RUNS, 0, 0, 0, RUNS]);
    cluster.cli(&["batch", "resume", &batch]).exits(0, &["resuming 1200 runs"]);
    cluster.restart_coordinator();
    assert_eq!(counts(&cluster, &batch), [RUNS, RUNS, 0, 0, 0]);

    let mut waiting = cluster.start(&["batch", "wait", &batch]);
    cluster.add_worker(&[]);
    eventually("some have ended", || counts(&cluster, &batch)[2] > 0);
    cluster.restart_coordinator();
    assert_eq!(waiting.exit_code(), Some(0));
    assert_eq!(counts(&cluster, &batch), [RUNS, 0, RUNS, 0, 0]);
    let rows = cluster.cli(&["batch", "export", &batch]).ok().json_lines();
    assert!(rows.iter().map(|row| row["outputs"]["n"].as_u64().unwrap()).eq(1..=RUNS));
    assert_eq!(cluster.get(&other)["status"], "running");
}

#[test]
fn no_text_in_an_export_becomes_a_formula() {
    let cluster = Cluster::start(1, &[]);
    let notes = ["=1+1", "+1", "-2+3", "@SUM(A1)", " =1", "\t=1", "a;=1", "plain, \"quoted\"\nand long"];
    let rows = notes.iter().map(|note| json!({"n": -1, "note": note})).chain([json!({"n": 7, "note": "=2"})]);
    let lines = submit_rows(&cluster, DIVIDING, rows, &["--wait"]).json_lines();
    let batch = lines[0]["batch"].as_str().unwrap();
    let table = |more: &[&str]| -> Vec<Vec<String>> {
        let text = cluster.cli(&[&["batch", "export", batch, "--format", "csv"], more].concat()).ok().stdout;
        cluster.write("out.csv", text);
        let read = "import csv, json; print(json.dumps(list(csv.reader(open('out.csv', newline='')))))";
        serde_json::from_str(&droveway_tests::tool(&cluster.path("project"), &["python3", "-c", read])).unwrap()
    };
    let nested = table(&[]);
    assert_eq!(nested[0], ["position", "id", "status", "inputs", "outputs", "error"]);
    assert_eq!(serde_json::from_str::<Value>(&nested[1][3]).unwrap(), json!({"n": -1, "note": "=1+1"}));
    let flat = table(&["--flatten"]);
    assert_eq!(flat[0][3..], ["inputs.n", "inputs.note", "outputs.part", "outputs.note", "error"]);
    for (index, (note, row)) in notes.iter().zip(&flat[1..]).enumerate() {
        let shown = if index < 6 { format!("'{note}") } else { note.to_string() };
        assert_eq!([&row[3], &row[4], &row[6]], ["-1", &shown, &shown]);
    }
    assert!(flat[9][7].contains("=2 is unlucky") && !flat[9][7].starts_with('='), "{:?}", flat[9]);
}

#[test]
fn filters_choose_the_runs_that_are_listed_cancelled_resumed_and_deleted() {
    let cluster = Cluster::start(1, &[]);
    let count = |filter: &[&str]| cluster.cli(&[&["list", "--json"], filter].concat()).ok().json_lines().len();
    let old = submit(&cluster, GATED, 3, &[]);
    let since = jiff::Timestamp::now().to_string();
    let new = submit(&cluster, GATED, 4, &["--label", "team=a"]);
    cluster.submit("{name: other, nodes: {a: {sleep: 1h}}}");
    assert_eq!([count(&["--name", "gated"]), count(&["--batch", &old]), count(&["--since", &since])], [7, 3, 5]);
    assert_eq!([count(&["--since", "1h"]), count(&["--since", "2999-01-01"])], [8, 0]);
    cluster.cli(&["list", "--since", "yesterday"]).exits(2, &["such as 2h"]);

    cluster.cli(&["cancel", "--name", "gated", "--dry-run"]).exits(0, &["it would cancel 7 runs"]);
    assert_eq!(count(&["--status", "running"]), 8);
    cluster.cli(&["cancel", "--name", "gated", "--since", &since]).exits(0, &["cancelling 4 runs"]);
    cluster.cli(&["batch", "wait", &new]).exits(1, &[]);
    assert_eq!(counts(&cluster, &old), [3, 3, 0, 0, 0]);
    cluster.cli(&["resume", "--label", "team=a"]).exits(0, &["resuming 4 runs"]);
    assert_eq!(counts(&cluster, &new), [4, 4, 0, 0, 0]);
    cluster.cli(&["cancel", "--batch", &old]).exits(0, &["cancelling 3 runs"]);
    cluster.cli(&["batch", "wait", &old]).exits(1, &[]);
    let deleted = cluster.cli(&["delete", "--name", "gated", "--json"]).exits(0, &["deleting 3 runs"]).json();
    assert_eq!((deleted, count(&[])), (json!({"total": 3, "done": 3, "refused": 0}), 5));
    for command in ["cancel", "resume", "delete"] {
        cluster.cli(&[command]).exits(2, &["required"]);
    }
}

//! Runs that only wait leave the coordinator's memory, and come back for whatever concerns them.

use droveway_tests::{Cluster, eventually};
use serde_json::json;

use crate::web::{address, request};

const ASKING: &str = "
name: asking
nodes:
  before: {echo: 20}
  gate: {needs: before, approval: {}}
  after: {needs: [before, gate], echo: '${{ nodes.before.output + 1 }}'}
outputs: {n: '${{ nodes.after.output }}'}";
const EXCLUSIVE: &str = "concurrency: {key: one, limit: 1}\nnodes: {gate: {approval: {}}}";

fn until_gauge(http: &str, line: &str) {
    eventually(line, || request(http, "GET /metrics", &[], "").1.lines().any(|found| found == line));
}

#[test]
fn a_decision_a_cancel_and_a_child_wake_a_run_also_after_a_restart() {
    let http = address();
    let mut cluster = Cluster::alone(1, &["--http", &http]);
    cluster.write("asking.yaml", ASKING);
    cluster.cli(&["register", "asking.yaml"]).ok();
    let asking = cluster.submit(ASKING);
    let sleeping = cluster.submit("nodes: {rest: {sleep: 1h}}\nfinally: {tidy: {echo: done}}");
    let parent = cluster.submit("nodes: {inner: {call: asking}}");
    let child = cluster.until(&parent, "inner", "running")["child"].as_str().unwrap().to_owned();
    let holder = cluster.submit(EXCLUSIVE);
    until_gauge(&http, "droveway_runs_dormant 5");

    cluster.restart_coordinator();
    let kept_out = cluster.submit(EXCLUSIVE);
    until_gauge(&http, "droveway_runs_awaiting_approval 3");
    until_gauge(&http, "droveway_runs_dormant 5");
    assert_eq!(cluster.get(&kept_out)["nodes"]["gate"]["status"], "pending");

    cluster.cli(&["approve", &asking, "after"]).exits(2, &["not waiting for approval"]);
    for id in [&asking, &child, &holder] {
        cluster.cli(&["approve", id, "gate"]).ok();
    }
    cluster.cli(&["cancel", &sleeping]).ok();
    let asked = cluster.wait(&asking);
    assert_eq!([&asked["outputs"]["n"], &asked["nodes"]["before"]["attempts"]], [21, 1]);
    assert_eq!(cluster.wait(&parent)["nodes"]["inner"]["output"], json!({"n": 21}));
    let cancelled = cluster.wait(&sleeping);
    assert_eq!([&cancelled["status"], &cancelled["nodes"]["tidy"]["output"]], ["cancelled", "done"]);
    cluster.until(&kept_out, "gate", "waiting");
}

#[test]
fn a_timer_wakes_a_run_that_was_dormant_before_a_restart() {
    let http = address();
    let mut cluster = Cluster::alone(1, &["--http", &http]);
    let id = cluster.submit("nodes: {rest: {sleep: 10s}, after: {needs: rest, echo: 1}}");
    until_gauge(&http, "droveway_runs_dormant 1");
    cluster.restart_coordinator();
    let run = cluster.wait(&id);
    assert_eq!(run["nodes"]["after"]["output"], 1, "{run}");
    until_gauge(&http, "droveway_runs_dormant 0");
}

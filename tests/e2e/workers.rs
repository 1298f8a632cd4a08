//! Runs one test under each kind of worker.

use droveway_tests::{Cluster, Place, WorkerKind, eventually};
use rustix::process::Signal;
use serde_json::Value;

use crate::has_no_container;

/// Gives `work` a cluster with one worker that may reach loopback, and then checks that its tasks left nothing.
pub fn with_worker(place: Place, kind: WorkerKind, work: impl FnOnce(&Cluster)) {
    let mut cluster = Cluster::at(place, "127.0.0.1", &["nats-server"], &[]);
    cluster.add_worker_under(&kind.prefix(), &["--slots", "4", "--allow-net", "127.0.0.1/32"]);
    work(&cluster);
    eventually("the worker has removed every container", || has_no_container(&cluster));
    cluster.workers[0].signal(Signal::TERM);
    assert_eq!(cluster.workers[0].exit_code(), Some(0));
}

/// Compares node by node, so that a failure shows one node with its error and its log.
#[track_caller]
pub fn assert_outputs(place: &Place, run: &Value, wanted: Value) {
    for (name, output) in wanted.as_object().unwrap() {
        let node = &run["nodes"][name];
        let log = || place.cli(&["logs", run["id"].as_str().unwrap(), name]);
        assert!(
            node["status"] == "succeeded" && node["output"] == *output,
            "{name}: wanted {output}, got {node}\n{:?}",
            log()
        );
    }
}

#[track_caller]
pub fn assert_fails(run: &Value, name: &str, code: &str, said: &[&str]) {
    let error = &run["nodes"][name]["error"];
    let message = error["message"].as_str().unwrap_or_default();
    let is_right = error["code"] == code && said.iter().all(|text| message.contains(text));
    assert!(is_right, "{name}: wanted {code} and {said:?}, got {}", run["nodes"][name]);
}

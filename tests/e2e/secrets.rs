use std::fs;

use droveway_tests::{Cluster, Place, eventually};
use futures_util::StreamExt;
use serde_json::json;

use crate::{block_on, files_that_hold};

const VALUE: &str = "s3cr3t/with+odd=characters";
/// The first node proves that it has the value, and the second leaks it in every usual way.
const WORKFLOW: &str = r#"
nodes:
  has: {secrets: KEY, shell: 'printf %s "$KEY" | tr a-z A-Z', capture: text}
  lacks: {shell: 'echo "${KEY:-unset}"', capture: text}
  leaks:
    secrets: KEY
    shell: |
      echo "plain $KEY"; printf %s "$KEY" | base64 >&2
      printf %s "$KEY" | head -c 9; sleep 0.5; printf '%s\n' "$KEY" | tail -c +10
  fails: {secrets: KEY, shell: 'echo "bad key $KEY"; exit 1', allow_failure: true}
"#;

#[test]
fn a_secret_reaches_its_task_and_nothing_else() {
    let mut cluster = Cluster::start(1, &[]);
    cluster.run(WORKFLOW, &[]).exits(2, &["KEY", "secret set"]);
    cluster.cli_with(&[], &format!("{VALUE}\n"), &["secret", "set", "KEY"]).ok();
    cluster.run(WORKFLOW, &["--namespace", "other"]).exits(2, &["KEY"]);
    cluster.restart_coordinator();
    let (ran, traffic) = block_on(async {
        let nats = async_nats::connect(&cluster.nats_url).await.unwrap();
        let (mut all, mut traffic) = (nats.subscribe(">").await.unwrap(), String::new());
        nats.flush().await.unwrap();
        let ran = cluster.run(WORKFLOW, &[]).ok();
        while !traffic.contains("droveway.run.succeeded") {
            traffic += &String::from_utf8_lossy(&all.next().await.unwrap().payload);
        }
        (ran, traffic)
    });
    let (run, id) = (ran.json(), ran.json()["id"].as_str().unwrap().to_owned());
    let outputs = ["has", "lacks", "leaks"].map(|node| &run["nodes"][node]["output"]);
    assert_eq!(json!(outputs), json!([VALUE.to_uppercase(), "unset", null]));
    let log = cluster.cli(&["logs", &id, "leaks"]).ok();
    assert_eq!(log.stdout, "plain ***\n***\n");
    assert!(log.stderr.starts_with("***"), "{log:?}");
    assert_eq!(cluster.cli(&["logs", &id, "fails"]).ok().stdout, "bad key ***\n");
    assert!(![traffic, ran.stderr, cluster.cli(&["secret", "list", "--json"]).ok().stdout].concat().contains("s3cr3t"));
    eventually("the worker has cleaned up", || crate::has_no_container(&cluster));
    // That covers the store, the blobs, NATS's files and the logs of all three.
    assert_eq!(files_that_hold(&cluster.path(""), "s3cr3t"), "");
    assert_ne!(files_that_hold(&cluster.store_folder(), &VALUE.to_uppercase()), "");
}

#[test]
fn on_sled_another_key_refuses_a_run_that_needs_a_secret() {
    let mut cluster = Cluster::on_sled(0, &[]);
    cluster.cli_with(&[], VALUE, &["secret", "set", "KEY"]).ok();
    fs::write(cluster.path("coordinator/secrets.key"), "another key, which is long enough to be one").unwrap();
    cluster.restart_coordinator();
    cluster.run(WORKFLOW, &[]).exits(2, &["KEY was encrypted under another key"]);
    assert!(cluster.coordinator.output().contains("secrets.key"));
}

#[test]
fn a_run_can_bring_its_own_secret_from_the_callers_variable() {
    let (local, cluster) = (Place::new(), Cluster::start(1, &[]));
    cluster.cli_with(&[], "the namespace's own", &["secret", "set", "KEY"]).ok();
    for place in [&local, &cluster] {
        place.write("w.yaml", WORKFLOW);
        let args = ["run", "w.yaml", "--secret", "KEY", "--json"];
        place.cli(&args).exits(2, &["KEY"]);
        let run = place.cli_with(&[("KEY", VALUE)], "", &args).ok().json();
        assert_eq!(run["nodes"]["has"]["output"], VALUE.to_uppercase());
    }
    for folder in [local.path(""), cluster.path("coordinator"), cluster.store_folder(), cluster.blobs()] {
        assert_eq!(files_that_hold(&folder, "s3cr3t"), "");
    }
}

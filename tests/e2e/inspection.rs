//! Finding out what happened in a run.

use droveway_tests::{Cluster, Place, eventually};
use serde_json::json;

#[test]
fn get_shows_the_inputs_and_logs_gives_every_line_with_its_node() {
    let workflow = r#"
name: talking
inputs: {word: {type: string}, count: {default: 2}}
nodes:
  first: {shell: 'printf "one\nunfinished"; echo trouble >&2'}
  again: {needs: first, shell: 'echo try $DROVEWAY_ATTEMPT; test $DROVEWAY_ATTEMPT = 2', retry: {attempts: 2, backoff: 1ms}}
  each: {needs: again, map: "${{ range(inputs.count) }}", parallel: 1, run: [echo, "${{ run.name }}", "${{ item }}"]}
"#;
    let (local, cluster) = (Place::new(), Cluster::start(1, &[]));
    for place in [&local, &cluster] {
        let run = place.run(workflow, &["-i", "word=hello"]).ok().json();
        let id = run["id"].as_str().unwrap();
        assert_eq!(place.get(id)["inputs"], json!({"word": "hello", "count": 2}));
        assert!(place.cli(&["get", id]).ok().stdout.contains("\"word\": \"hello\""));
        let logs = place.cli(&["logs", id]).exits(0, &["first | trouble\n"]).stdout;
        let wanted = [
            "first | one",
            "first | unfinished",
            "again | try 1",
            "again (attempt 2) | try 2",
            "each[0] | talking 0",
            "each[1] | talking 1",
        ];
        assert_eq!(logs.lines().collect::<Vec<_>>(), wanted);
    }
}

#[test]
fn the_followed_log_of_a_run_has_each_line_once_across_a_crash() {
    let mut cluster = Cluster::start(1, &[]);
    let id = cluster.submit(
        "nodes: {a: {run: [echo, early]}, gate: {needs: a, approval: {}}, b: {needs: gate, run: [echo, late]}}",
    );
    let mut following = cluster.start(&["logs", &id, "--follow"]);
    following.until_it_says("a | early");
    cluster.until(&id, "gate", "waiting");
    cluster.restart_coordinator();
    cluster.cli(&["approve", &id, "gate"]).ok();
    assert_eq!(following.exit_code(), Some(0));
    let output = following.output();
    assert_eq!(output.lines().filter(|line| line.contains(" | ")).collect::<Vec<_>>(), ["a | early", "b | late"]);
}

#[test]
fn each_event_on_nats_names_its_runs_workflow_labels_and_batch() {
    let cluster = Cluster::start(1, &[]);
    cluster.write("w.yaml", "{name: nightly, labels: {team: a}, nodes: {a: {echo: 1}}}");
    cluster.write("in.jsonl", "{}\n");
    let run =
        cluster.cli(&["submit", "w.yaml", "--batch", "in.jsonl", "--label", "day=2", "--wait", "--json"]).ok().json();
    let mut events = Vec::new();
    eventually("the end is published", || {
        events = cluster.cli(&["events", "--json", "--nats", &cluster.nats_url]).ok().json_lines();
        events.iter().any(|event| event["type"] == "droveway.run.succeeded")
    });
    assert!(run["batch"].is_string());
    for data in events.iter().map(|event| &event["data"]) {
        assert_eq!(
            json!([data["name"], data["labels"], data["batch"]]),
            json!(["nightly", {"day": "2", "team": "a"}, run["batch"]])
        );
    }
}

//! What is decided while a run goes on: the settings that expressions give, and the values that approvals take.

use droveway_tests::{Cluster, Place};
use serde_json::json;

#[test]
fn a_retry_asks_for_more_memory_and_more_time_on_another_queue() {
    let mut cluster = Cluster::start(1, &[]);
    cluster.add_worker(&["--queue", "large"]);
    let workflow = r#"
inputs: {tries: {default: 2}}
defaults:
  retry: {attempts: "${{ inputs.tries }}", backoff: "${{ attempt }}ms"}
nodes:
  hungry:
    image: python
    run: [python3, -c, "b'x' * (200 << 20)"]
    resources: {memory: "${{ 64 if attempt == 1 else 512 }}MiB"}
    queue: ${{ 'default' if attempt == 1 else 'large' }}
  slow:
    run: [sleep, 1]
    timeout: ${{ '100ms' if attempt == 1 else '1m' }}
"#;
    let nodes = cluster.run(workflow, &[]).ok().json()["nodes"].take();
    assert_eq!(
        json!([nodes["hungry"]["attempts"], nodes["hungry"]["worker"], nodes["slow"]["attempts"]]),
        json!([2, "worker-1", 2])
    );
    let nodes = cluster.run(workflow, &["-i", "tries=1"]).exits(1, &[]).json()["nodes"].take();
    assert!(nodes["hungry"]["status"] == "failed" && nodes["slow"]["error"]["code"] == "timeout", "{nodes}");

    let wrong = cluster.run("nodes: {a: {run: ['true'], resources: {memory: '${{ \"much\" }}'}}}", &[]).json();
    assert!(wrong["error"]["code"] == "expression" && wrong["error"]["message"].as_str().unwrap().contains("`memory`"));
}

#[test]
fn an_expression_chooses_among_the_images_that_were_pinned() {
    let (local, cluster) = (Place::new(), Cluster::start(1, &[]));
    let nodes = r#"
nodes:
  a:
    map: ${{ inputs.images }}
    image: ${{ item }}
    shell: command -v python3 > /dev/null && echo true || echo false
    capture: json
inputs: {images: {default: [base, python]}}
"#;
    let workflow = format!("images: [base, python]{nodes}");
    for place in [&local, &cluster] {
        assert_eq!(place.run(&workflow, &[]).ok().json()["nodes"]["a"]["output"], json!([false, true]));
        let error = place.run(&workflow, &["-i", "images=[\"office\"]"]).exits(1, &[]).json()["error"].take();
        assert!(error["message"].as_str().unwrap().contains("not among the workflow's `images`"), "{error}");
    }
    local.run(nodes, &[]).exits(2, &["workflow.yaml:5:", "images: [base, python]"]);
}

#[test]
fn an_approval_takes_a_value_that_fits_its_schema() {
    let mut cluster = Cluster::start(0, &[]);
    let id = cluster.submit(
        r#"
nodes:
  gate:
    approval:
      payload: v2
      schema: {type: object, required: [replicas], properties: {replicas: {type: integer, maximum: 5}}}
  plain: {approval: {}}
  use: {needs: [gate, plain], value: "${{ nodes.gate.output.value.replicas + 1 }}"}
"#,
    );
    assert_eq!(cluster.until(&id, "gate", "waiting")["approval"]["schema"]["required"], json!(["replicas"]));
    let approve = |cluster: &Cluster, args: &[&str]| cluster.cli(&[&["approve", &id], args].concat());
    approve(&cluster, &["gate"]).exits(2, &["needs a value", "replicas"]);
    approve(&cluster, &["gate", "--value", "{replicas"]).exits(2, &["not JSON"]);
    approve(&cluster, &["gate", "--value", r#"{"replicas": 6}"#]).exits(2, &["does not fit", "5"]);
    approve(&cluster, &["plain", "--value", "1"]).exits(2, &["takes no value"]);
    approve(&cluster, &["gate", "--value", r#"{"replicas": 3}"#, "--comment", "${{ as agreed }}"]).ok();
    cluster.restart_coordinator();
    approve(&cluster, &["plain"]).ok();
    let outputs = crate::outputs(&cluster.wait(&id));
    let gate = &outputs["gate"];
    assert_eq!(
        json!([gate["value"], gate["comment"], outputs["use"]]),
        json!([{"replicas": 3}, "${{ as agreed }}", 4])
    );
}

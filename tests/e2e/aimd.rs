//! AIMD workflows whose assigners run in containers.

use droveway_tests::Place;
use serde_json::{Value, json};

use crate::protocols::cluster;

/// One transition for each function of `steps.py`, in order.
fn write_workflow(place: &Place, python: &str, functions: &[(&str, Value)]) {
    let assigner = |(name, permissions): &(&str, Value)| json!({"id": name, "runtime": "python", "entrypoint": format!("steps.py:{name}"), "permissions": permissions});
    let transition = |(name, _): &(&str, _)| json!({"id": name, "from": "a", "to": "a", "run": name, "inputs": {"n": "${a.iteration}"}});
    let definition = json!({
        "version": "airalogy.workflow.v1", "id": "w", "nodes": [{"id": "a", "protocol": "p"}],
        "assigners": functions.iter().map(assigner).collect::<Value>(),
        "transitions": functions.iter().map(transition).collect::<Value>(),
    });
    place.write("flow/workflow.aimd", format!("# Flow\n```workflow\n{definition:#}\n```\n"));
    place.write("flow/steps.py", format!("import dataclasses, os, time\n{python}"));
}

#[test]
fn a_lost_worker_repeats_only_the_assigner_that_it_was_running() {
    let mut cluster = cluster(2);
    let python = r#"
def step(n):
    attempt = os.environ["DROVEWAY_ATTEMPT"]
    print("step", n)
    if (n, attempt) == (2, "1"): time.sleep(600)
    return {"attempt": attempt, "large": "x" * 40000 * n}"#;
    write_workflow(&cluster, python, &[("step", Value::Null)]);
    let id = cluster.submit("nodes: {flow: {aimd: {path: flow/workflow.aimd, options: {maxPasses: 4}}}}");
    cluster.until_logged(&id, "flow", "step 2");
    cluster.worker_of(&id, "flow").kill();
    cluster.restart_coordinator();
    let attempts = cluster.wait(&id)["nodes"]["flow"]["output"]["data"]["attempts"].take();
    let outputs = || attempts.as_array().unwrap().iter().map(|attempt| &attempt["outputs"]);
    assert_eq!(outputs().map(|outputs| outputs["attempt"].as_str().unwrap()).collect::<String>(), "1122");
    assert!(outputs().map(|outputs| outputs["large"].as_str().unwrap().len()).eq([0, 40_000, 80_000, 120_000]));
    assert_eq!(cluster.cli(&["logs", &id, "flow"]).ok().stdout, "step 2\nstep 3\n");
}

#[test]
fn assigners_get_what_their_permissions_list_and_fail_with_their_message() {
    let mut place = Place::new();
    let python = r#"
@dataclasses.dataclass
class Seen:
    names: list
async def free(n): return Seen(sorted({"A", "B", "PLAIN", "HTTP_PROXY"} & os.environ.keys()))
bound = free
def slow(n): time.sleep(600)
def odd(n): return 1"#;
    let functions =
        [("free", Value::Null), ("bound", json!({"secrets": ["B"]})), ("slow", Value::Null), ("odd", Value::Null)];
    write_workflow(&place, python, &functions);
    ["A", "B"].into_iter().for_each(|name| place.set(name, "a long secret"));
    // Assigners need no library.
    let aimd = |line: &str| place.cli(&format!("aimd {line} --image python").split(' ').collect::<Vec<_>>());
    let result =
        aimd("run flow --secret A --secret B --env PLAIN=1 --allow example.test --timeout 2").exits(1, &[]).json();
    assert_eq!(result["message"], "Execution timed out after 2 seconds");
    let seen = json!({"free": {"names": ["A", "B", "HTTP_PROXY", "PLAIN"]}, "bound": {"names": ["B", "PLAIN"]}});
    assert_eq!(result["data"]["transition_outputs"], seen);
    let odd = aimd("transition flow odd").exits(1, &[]).json();
    assert!(odd["message"].as_str().unwrap().starts_with("workflow assigner must return a dict-like value\nTraceback"));
    assert_eq!(
        aimd("transition flow none").exits(1, &[]).json(),
        json!({"success": false, "message": "workflow transition not found: none"})
    );
    assert_eq!(aimd("check flow").ok().json()["transitions"][0]["from"], json!(["a"]));
    aimd("run flow/steps.py").exits(2, &[]);
    aimd("run none").exits(2, &["workflow_path must be a workflow file: none"]);
    let run = place.run("nodes: {a: {aimd: {path: flow, transition: slow}, image: python, timeout: 1s}}", &[]);
    assert_eq!(run.exits(1, &[]).json()["nodes"]["a"]["error"]["code"], "timeout");
}

//! A resumed run ends as a fresh one would, and a key stands for one submission.

use droveway_tests::{Cluster, Place, tool};
use serde_json::{Value, json};

use crate::outputs;

fn id_of(run: &Value) -> &str {
    run["id"].as_str().unwrap()
}

fn attempts(run: &Value) -> Value {
    run["nodes"].as_object().unwrap().iter().map(|(id, node)| (id.clone(), node["attempts"].clone())).collect()
}

#[test]
fn work_runs_again_when_the_result_of_a_need_has_changed() {
    let place = Place::new();
    let workflow = r#"
nodes:
  fetch: {shell: test $DROVEWAY_ATTEMPT = 2}
  report: {needs: fetch, join: always, echo: "fetch ${{ nodes.fetch.status }}"}
  other: {echo: 1}
"#;
    let failed = place.run(workflow, &[]).exits(1, &[]).json();
    assert_eq!(outputs(&failed)["report"], "fetch failed");
    let run = place.cli(&["resume", id_of(&failed), "--json"]).ok().json();
    assert_eq!(outputs(&run)["report"], "fetch succeeded");
    assert_eq!(attempts(&run), json!({"fetch": 2, "report": 2, "other": 1}));
}

#[test]
fn a_node_that_is_corrected_or_named_runs_again_with_what_follows() {
    let place = Place::empty();
    let workflow = r#"
nodes:
  kept: {echo: 0}
  rate: {needs: kept, echo: 1}
  total: {needs: rate, echo: "${{ nodes.rate.output * 10 }}"}
  check: {needs: total, value: 1, assert: {that: "${{ nodes.total.output == 20 }}"}}
"#;
    let failed = place.run(workflow, &[]).exits(1, &[]).json();
    place.write("workflow.yaml", workflow.replace("echo: 1", "echo: 2"));
    let run = place.cli(&["resume", id_of(&failed), "--with", "workflow.yaml", "--json"]).ok().json();
    assert_eq!(attempts(&run), json!({"kept": 1, "rate": 2, "total": 2, "check": 1}));
    place.cli(&["resume", id_of(&run)]).exits(2, &["has succeeded", "--from"]);
    place.cli(&["resume", id_of(&run), "--from", "rates"]).exits(2, &["`rates`"]);
    let run = place.cli(&["resume", id_of(&run), "--from", "rate", "--json"]).ok().json();
    assert_eq!(attempts(&run), json!({"kept": 1, "rate": 3, "total": 3, "check": 1}));
}

#[test]
fn an_at_most_once_node_that_has_succeeded_runs_again_only_on_request() {
    let place = Place::empty();
    let workflow = "nodes: {pay: {echo: 10, at_most_once: true}, check: {needs: pay, value: 1, assert: {that: false}}}";
    let failed = place.run(workflow, &[]).exits(1, &[]).json();
    place.write("workflow.yaml", workflow.replace("10", "20").replace("false", "true"));
    let resume = ["resume", id_of(&failed), "--with", "workflow.yaml", "--json"];
    place.cli(&resume).exits(2, &["at_most_once", "--from 'pay'"]);
    assert_eq!(outputs(&place.cli(&[&resume[..], &["--from", "pay"]].concat()).ok().json())["pay"], 20);
}

#[test]
fn the_rest_of_an_at_most_once_map_can_be_corrected_and_finally_runs_for_each_ending() {
    let place = Place::new();
    let workflow = r#"
defaults: {capture: text}
nodes:
  pay: {map: [0, 1], parallel: 1, at_most_once: true, run: [sh, /src/pay.sh, "${{ item }}"]}
finally:
  tell: {echo: "${{ run.status }}", at_most_once: true}
"#;
    place.write("pay.sh", "echo old; exit $1");
    let failed = place.run(workflow, &[]).exits(1, &[]).json();
    place.write("pay.sh", "echo new");
    let resumed = place.cli(&["resume", id_of(&failed), "--with", "workflow.yaml", "--json"]);
    let run = resumed.exits(0, &["pay[0]: it is `at_most_once`"]).json();
    assert_eq!(outputs(&run), json!({"pay": ["old", "new"], "tell": "succeeded"}));
}

#[test]
fn a_changed_script_runs_again_however_its_path_reaches_the_task() {
    let cluster = Cluster::start(1, &[]);
    let workflow = r#"
defaults: {capture: text}
nodes:
  named: {run: [sh, /src/step.sh]}
  path: {value: /src/step.sh}
  handed: {needs: path, run: [sh, "${{ nodes.path.output }}"]}
  unrelated: {run: [echo, same]}
  gate: {approval: {}}
  last: {needs: [named, handed, unrelated, gate], shell: "sh /sr?/st?p.sh | grep new"}
"#;
    cluster.write("step.sh", "echo old");
    let id = cluster.submit(workflow);
    let approve = || {
        cluster.until(&id, "gate", "waiting");
        cluster.cli(&["approve", &id, "gate"]).ok();
        cluster.wait(&id)
    };
    assert_eq!(approve()["status"], "failed");
    cluster.write("step.sh", "echo new");
    cluster.cli(&["resume", &id, "--with", "workflow.yaml", "--detach"]).ok();
    let run = approve();
    assert_eq!(json!(["named", "handed", "last"].map(|node| outputs(&run)[node].take())), json!(["new", "new", "new"]));
    assert_eq!(attempts(&run)["unrelated"], 1);
}

#[test]
fn an_approval_is_asked_for_again_if_its_payload_or_what_follows_has_changed() {
    let cluster = Cluster::start(1, &[]);
    let workflow = |shown: u32, paid: u32, holds: bool| {
        let pay = json!({"needs": "gate", "echo": paid, "assert": {"that": holds}});
        json!({"nodes": {"gate": {"approval": {"payload": {"pay": shown}}}, "pay": pay}}).to_string()
    };
    for shown in [10, 1_000_000] {
        let id = cluster.submit(&workflow(10, 10, false));
        cluster.until(&id, "gate", "waiting");
        cluster.cli(&["approve", &id, "gate"]).ok();
        assert_eq!(cluster.wait(&id)["status"], "failed");
        // With nothing changed, the approval stands.
        assert_eq!(cluster.cli(&["resume", &id, "--json"]).exits(1, &[]).json()["error"]["code"], "assert");

        cluster.write("workflow.yaml", workflow(shown, 1_000_000, true));
        cluster.cli(&["resume", &id, "--with", "workflow.yaml", "--detach"]).ok();
        assert_eq!(cluster.until(&id, "gate", "waiting")["approval"]["payload"]["pay"], shown);
        cluster.cli(&["reject", &id, "gate"]).ok();
        assert_eq!(cluster.wait(&id)["nodes"]["pay"]["status"], "skipped");
    }
}

#[test]
fn a_key_is_refused_after_a_script_or_the_image_has_changed() {
    let cluster = Cluster::start(1, &[]);
    let workflow =
        "inputs: {n: {default: 0}}\nnodes: {a: {image: 'oci:../image', run: [sh, /src/go.sh], capture: text}}";
    let build_image = |programs| crate::build_image_with_dash(&cluster, "image", programs);
    build_image("");
    cluster.write("w.yaml", workflow);
    cluster.write("go.sh", "echo first");
    cluster.write("rows.csv", "n\n1\n");
    let submit =
        |more: &[&str]| cluster.cli(&[&["submit", "w.yaml", "--key", "k", "--batch", "rows.csv"], more].concat());
    let first = submit(&[]).ok().stdout;
    tool(&cluster.path("project"), &["touch", "-d", "@1000000000", "go.sh"]);
    assert_eq!(submit(&[]).ok().stdout, first);

    cluster.write("rows.csv", "n\n1\n2\n");
    cluster.write("go.sh", "echo second");
    submit(&[]).exits(2, &["/src/go.sh", "--keep-source"]);
    cluster.write("go.sh", "echo first");
    build_image("cat");
    submit(&[]).exits(2, &["the image `oci:../image`"]);
    cluster.write("go.sh", "echo second");
    let runs = submit(&["--keep-source", "--wait", "--json"]).ok().json_lines();
    assert_eq!((id_of(&runs[0]), &outputs(&runs[1])["a"]), (first.trim(), &json!("first")));
}

#[test]
fn a_schedule_needs_a_name_and_apply_says_what_it_did() {
    let cluster = Cluster::start(0, &[]);
    let workflow = "schedule: {cron: '0 0 1 1 *'}\nnodes: {a: {value: 1}}";
    cluster.write("billing/workflow.yaml", workflow);
    cluster.cli(&["schedule", "apply", "billing/workflow.yaml"]).exits(2, &["`name`"]);
    cluster.write("billing/workflow.yaml", format!("name: billing\n{workflow}"));
    for done in ["created the schedule billing", "replaced the schedule billing"] {
        cluster.cli(&["schedule", "apply", "billing/workflow.yaml"]).exits(0, &[done]);
    }
}

#[test]
fn a_local_run_that_nobody_works_on_is_kept_and_its_finally_runs_when_it_is_cancelled() {
    let place = Place::empty();
    place.write("w.yaml", "nodes: {gate: {approval: {}}}\nfinally: {last: {echo: done}}");
    let mut process = place.start(&["run", "w.yaml"]);
    process.until_it_says("droveway approve");
    process.kill();
    let listed = place.cli(&["list", "--json"]).ok().json();
    tool(&place.path("home/runs"), &["find", "-name", "db", "-exec", "touch", "-d", "31 days ago", "{}", "+"]);
    place.run("nodes: {a: {value: 1}}", &[]).ok();
    place.cli(&["cancel", id_of(&listed)]).ok();
    assert_eq!(outputs(&place.get(id_of(&listed)))["last"], "done");
}

//! Stored workflows, their versions, and the runs that `call` makes of them.

use droveway_tests::{Cluster, Place, Ran, eventually, tool};
use serde_json::{Value, json};

fn register(place: &Place, workflow: &str) -> Ran {
    place.write("stored.yaml", workflow);
    place.cli(&["register", "stored.yaml", "--json"])
}

fn multiplying(factor: u32) -> String {
    let nodes = json!({"a": {"echo": format!("${{{{ inputs.n * {factor} }}}}")}});
    json!({"name": "times", "inputs": {"n": {"type": "integer"}}, "nodes": nodes, "outputs": {"n": "${{ nodes.a.output }}"}})
        .to_string()
}

fn child_of(place: &Place, id: &str, node: &str) -> String {
    place.until(id, node, "running")["child"].as_str().unwrap().to_owned()
}

fn all_runs(place: &Place) -> Vec<Value> {
    place.cli(&["list", "--json", "--limit", "10000"]).ok().json_lines()
}

#[test]
fn each_registration_is_a_version_that_can_be_listed_shown_and_run() {
    let mut cluster = Cluster::start(1, &[]);
    for (version, factor) in [(1, 2), (2, 3)] {
        assert_eq!(register(&cluster, &multiplying(factor)).ok().json()["version"], version);
    }
    cluster.restart_coordinator();
    let run = |name| cluster.cli(&["run", name, "-i", "n=5", "--json"]);
    let [newest, first] = ["@times", "@times:1"].map(|name| run(name).ok().json());
    assert_eq!(
        [&newest["outputs"]["n"], &newest["version"], &first["outputs"]["n"], &first["version"]],
        [15, 2, 10, 1]
    );
    cluster.write("in.csv", "n\n1\n2\n");
    let rows = cluster.cli(&["submit", "@times:1", "--batch", "in.csv", "--wait", "--json"]).ok().json_lines();
    assert!(rows.iter().map(|row| &row["outputs"]["n"]).eq(&[2, 4]));

    let listed = |more: &[&str]| {
        let lines = cluster.cli(&[&["workflow", "list", "--json"], more].concat()).ok().json_lines();
        lines.iter().map(|line| json!([line["name"], line["version"], line["registered_by"]])).collect::<Value>()
    };
    assert_eq!(listed(&[]), json!([["times", 2, "admin"]]));
    assert_eq!(listed(&["times"]), json!([["times", 2, "admin"], ["times", 1, "admin"]]));
    assert_eq!(cluster.cli(&["workflow", "show", "times:1"]).ok().stdout.trim(), multiplying(2));
    run("@times:3").exits(2, &["no version 3; its newest is 2"]);
    cluster.cli(&["run", "@times", "-i", "n=many"]).exits(2, &["the input `n` is wrong"]);
    cluster.cli(&["run", "@times", "--namespace", "red"]).exits(2, &["no workflow \"times\" is registered"]);
    cluster.cli(&["workflow", "rm", "times:2"]).exits(2, &["the newest version"]);
    cluster.cli(&["workflow", "rm", "times:1"]).ok();
    assert_eq!(listed(&["times"]), json!([["times", 2, "admin"]]));
    cluster.cli(&["workflow", "rm", "times"]).ok();
    run("@times:2").exits(2, &["is registered"]);
    Place::empty().cli(&["run", "@times"]).exits(2, &["server"]);
}

#[test]
fn a_call_gives_its_childs_outputs_and_files_in_the_version_chosen_at_submission() {
    let cluster = Cluster::start(1, &["--retain", "1h"]);
    register(&cluster, &multiplying(2)).ok();
    cluster.write("own.txt", "of the child\n");
    let joining = "{name: joining, artifacts: a, nodes: {a: {shell: 'cat /src/own.txt /in/make/text > /out/both'}}}";
    register(&cluster, joining).ok();
    cluster.write("own.txt", "of the parent\n");
    let id = cluster.submit(
        r#"
nodes:
  gate: {approval: {}}
  each: {needs: gate, map: [1, 2, 3], call: times, with: {n: "${{ item }}"}}
  make: {shell: cp /src/own.txt /out/text}
  join: {needs: make, call: joining}
  read: {needs: join, run: [cat, /in/join/both], capture: lines}
"#,
    );
    cluster.until(&id, "gate", "waiting");
    register(&cluster, &multiplying(3)).ok();
    cluster.cli(&["approve", &id, "gate"]).ok();
    let run = cluster.wait(&id);
    assert_eq!(run["nodes"]["each"]["output"], json!([{"n": 2}, {"n": 4}, {"n": 6}]), "{run}");
    assert_eq!(run["nodes"]["read"]["output"], json!(["of the child", "of the parent"]), "{run}");
    let child = cluster.get(run["nodes"]["join"]["child"].as_str().unwrap());
    assert_eq!([&child["parent"], &child["name"]], [id.as_str(), "joining"]);
    let both = cluster.run("nodes: {new: {call: times, with: {n: 1}}, old: {call: 'times:1', with: {n: 1}}}", &[]);
    assert_eq!(crate::outputs(&both.ok().json()), json!({"new": {"n": 3}, "old": {"n": 2}}));
}

#[test]
fn cancel_and_resume_reach_children_and_a_crash_makes_none_twice() {
    let mut cluster = Cluster::start(1, &[]);
    let inner = r#"
name: inner
nodes:
  once: {run: [cat, /proc/sys/kernel/random/uuid], capture: text}
  gate: {needs: once, approval: {}}
finally: {tidy: {echo: 1}}
outputs: {drawn: "${{ nodes.once.output }}"}
"#;
    register(&cluster, inner).ok();
    register(&cluster, "{name: middle, nodes: {a: {call: inner}}, outputs: {drawn: '${{ nodes.a.output.drawn }}'}}")
        .ok();
    let top = cluster.submit("nodes: {a: {call: middle}}");
    let middle = child_of(&cluster, &top, "a");
    let bottom = child_of(&cluster, &middle, "a");
    cluster.until(&bottom, "gate", "waiting");
    let drawn = cluster.get(&bottom)["nodes"]["once"]["output"].take();
    cluster.restart_coordinator();
    cluster.cli(&["cancel", &top]).ok();
    assert_eq!(cluster.wait(&top)["status"], "cancelled");
    assert!(all_runs(&cluster).iter().all(|run| run["status"] == "cancelled"));
    assert_eq!(cluster.get(&bottom)["nodes"]["tidy"]["status"], "succeeded");

    register(&cluster, "{name: inner, nodes: {a: {value: 1}}, outputs: {drawn: newer}}").ok();
    cluster.cli(&["resume", &top, "--detach"]).ok();
    cluster.until(&bottom, "gate", "waiting");
    cluster.cli(&["reject", &bottom, "gate", "--comment", "not yet"]).ok();
    let error = cluster.wait(&top)["error"].take();
    let message = error["message"].as_str().unwrap();
    assert!(error["code"] == "rejected" && message.contains(&bottom) && message.contains("not yet"), "{error}");

    cluster.cli(&["resume", &top, "--detach"]).ok();
    cluster.restart_coordinator();
    cluster.until(&bottom, "gate", "waiting");
    cluster.cli(&["approve", &bottom, "gate"]).ok();
    assert_eq!(cluster.wait(&top)["nodes"]["a"]["output"]["drawn"], drawn);
    assert_eq!(all_runs(&cluster).len(), 3);
    cluster.cli(&["delete", &top]).ok();
    assert!(all_runs(&cluster).is_empty());
}

#[test]
fn a_batch_of_callers_ends_though_they_are_more_than_may_be_under_way() {
    let mut cluster = Cluster::start(1, &[]);
    register(&cluster, &multiplying(2)).ok();
    let caller =
        "{inputs: {n: {}}, nodes: {a: {call: times, with: '${{ inputs }}'}}, outputs: {n: '${{ nodes.a.output.n }}'}}";
    cluster.write("w.yaml", caller);
    cluster.write("in.jsonl", (0..700).map(|n| format!("{{\"n\": {n}}}\n")).collect::<String>());
    cluster.cli(&["submit", "w.yaml", "--batch", "in.jsonl", "--key", "k"]).ok();
    eventually("some have a child", || all_runs(&cluster).len() > 700);
    cluster.restart_coordinator();
    cluster.cli(&["batch", "wait", "k"]).ok();
    let rows = cluster.cli(&["batch", "export", "k"]).ok().json_lines();
    assert!(rows.iter().map(|row| row["outputs"]["n"].as_u64().unwrap()).eq((0..1400).step_by(2)));
    assert_eq!(all_runs(&cluster).len(), 1400);
}

#[test]
fn a_call_that_cannot_work_is_refused_before_anything_starts() {
    let cluster = Cluster::start(1, &[]);
    register(&cluster, &multiplying(2)).ok();
    cluster.cli_with(&[], "a long value", &["secret", "set", "KEY"]).ok();
    register(&cluster, "{name: hidden, nodes: {a: {shell: 'true', secrets: [KEY]}}}").ok();
    cluster.cli(&["secret", "rm", "KEY"]).ok();
    let cases = [
        ("call: absent", "no workflow \"absent\" is registered"),
        ("call: 'times:9', with: {n: 1}", "no version 9"),
        ("call: times", "the input `n` is required"),
        ("call: times, with: {n: one}", "the input `n` is wrong"),
        ("call: times, with: {n: 1, m: '${{ 2 }}'}", "there is no input `m`"),
        ("call: hidden", "KEY"),
    ];
    for (node, refusal) in cases {
        cluster.run(&format!("nodes: {{a: {{echo: 1}}, b: {{needs: a, {node}}}}}"), &[]).exits(2, &[refusal]);
    }
    register(&cluster, "{name: hen, nodes: {a: {value: 1}}}").ok();
    register(&cluster, "{name: egg, nodes: {a: {call: hen}}}").ok();
    register(&cluster, "{name: hen, nodes: {a: {call: egg}}}").exits(2, &["circle: hen → egg → hen"]);
    register(&cluster, "{name: hen, concurrency: {key: nest}, nodes: {a: {value: 1}}}").ok();
    cluster
        .run("{concurrency: {key: nest}, nodes: {a: {call: egg}}}", &[])
        .exits(2, &["key nest, which its caller holds"]);
    assert!(all_runs(&cluster).is_empty());

    let late = cluster.run("nodes: {a: {call: times, with: {n: '${{ \"one\" }}'}}}", &[]).exits(1, &[]).json();
    assert_eq!((&late["error"]["code"], all_runs(&cluster).len()), (&json!("input"), 1));
}

#[test]
fn a_resume_repeats_the_at_most_once_work_of_a_child_only_on_request() {
    let cluster = Cluster::start(1, &[]);
    register(&cluster, "{name: charge, inputs: {sum: {}}, nodes: {a: {echo: 1, at_most_once: true}}}").ok();
    register(&cluster, "{name: sell, inputs: {sum: {}}, nodes: {a: {call: charge, with: '${{ inputs }}'}}}").ok();
    let selling = |sum: &str| {
        let price = json!({"shell": sum, "capture": "text"});
        let sell = json!({"needs": "price", "call": "sell", "with": {"sum": "${{ nodes.price.output }}"}});
        let run = cluster.run(&json!({"nodes": {"price": price, "sell": sell}}).to_string(), &[]).ok().json();
        run["id"].as_str().unwrap().to_owned()
    };
    let charges = || cluster.cli(&["list", "--json", "--name", "charge"]).ok().json_lines().len();
    cluster.cli(&["resume", &selling("echo 5"), "--from", "price"]).ok();
    let changing = selling("echo $DROVEWAY_ATTEMPT");
    cluster.cli(&["resume", &changing, "--from", "price"]).exits(1, &["at_most_once", "--from"]);
    assert_eq!(charges(), 2);
    cluster.cli(&["resume", &changing, "--from", "sell"]).ok();
    assert_eq!(charges(), 3);
}

#[test]
fn a_child_is_retained_for_as_long_as_its_parent() {
    let cluster = Cluster::start(0, &["--retain", "1s"]);
    register(&cluster, "{name: quick, nodes: {a: {value: 1}}}").ok();
    let parent = cluster.submit("nodes: {a: {call: quick}, gate: {needs: a, approval: {}}}");
    cluster.until(&parent, "gate", "waiting");
    cluster.cli(&["submit", "@quick", "--wait"]).ok();
    eventually("the later run is gone", || {
        all_runs(&cluster).iter().all(|run| run["name"] != "quick" || run["parent"] == *parent)
    });
    assert_eq!(all_runs(&cluster).len(), 2);
    cluster.cli(&["approve", &parent, "gate"]).ok();
    eventually("both are gone", || all_runs(&cluster).is_empty());
}

#[test]
fn a_child_keeps_the_files_of_a_large_map_after_its_parent_is_gone() {
    let mut cluster = Cluster::start(1, &["--retain", "5s"]);
    let reader = r#"
name: reader
defaults: {capture: text}
nodes:
  gate: {approval: {}}
  all: {needs: gate, shell: "echo $(ls /in/make | wc -l) $(cat /in/make/359/n /in/mine)"}
  part: {needs: gate, files: {n: make/17/n}, run: [cat, /in/n]}
outputs: {seen: ["${{ nodes.all.output }}", "${{ nodes.part.output }}"]}
"#;
    register(&cluster, reader).ok();
    let parent = cluster.submit(
        r#"
nodes:
  make: {map: "${{ range(360) }}", shell: "echo $N > /out/n", env: {N: "${{ item }}"}}
  use: {needs: make, map: [3], files: {make: make, mine: "make/${{ item }}/n"}, call: reader}
"#,
    );
    cluster.until(&parent, "use", "running");
    let mut child = None;
    eventually("there is a child", || {
        child = all_runs(&cluster).into_iter().find(|run| run["parent"] == *parent);
        child.is_some()
    });
    let child = child.unwrap()["id"].as_str().unwrap().to_owned();
    cluster.until(&child, "gate", "waiting");
    cluster.cli(&["cancel", &parent]).ok();
    assert_eq!(cluster.wait(&parent)["status"], "cancelled");
    cluster.cli(&["resume", &child, "--detach"]).ok();

    // Once this run's output is swept, so is all that only the parent named.
    cluster.run("nodes: {a: {echo: \"${{ 'x' * 99998 }}\"}}", &[]).ok();
    let outputs_of_its_size =
        |cluster: &Cluster| tool(&cluster.blobs(), &["find", "-ignore_readdir_race", "-size", "100000c"]);
    assert!(!outputs_of_its_size(&cluster).is_empty());
    eventually("the parent is gone", || cluster.cli(&["get", &parent]).code == 2);
    eventually("its blobs are swept", || outputs_of_its_size(&cluster).is_empty());
    cluster.restart_coordinator();
    // A decision is not sent again while the namespace has no owner.
    eventually("the child is served again", || cluster.cli(&["get", &child]).code == 0);
    cluster.cli(&["approve", &child, "gate"]).ok();
    assert_eq!(cluster.wait(&child)["outputs"]["seen"], json!(["360 359 3", "17"]));
}

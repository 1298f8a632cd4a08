//! The `agent` node on a cluster: faults, approvals, sub-agents, context and the examples.

use droveway_tests::{Cluster, Model, Place, call, tool};
use serde_json::{Value, json};

use crate::{sleeping, unique_seconds};

pub fn sh(command: &str) -> Value {
    call("run_command", json!({"command": command}))
}

pub fn events(place: &Place, id: &str, name: &str) -> Vec<Value> {
    let all = place.cli(&["session", "watch", id, "--json"]).ok().json_lines();
    all.into_iter().filter(|event| event["name"] == name).map(|mut event| event["data"].take()).collect()
}

pub fn patch(body: &str) -> Value {
    call("apply_patch", json!({"patch": format!("*** Begin Patch\n{body}\n*** End Patch")}))
}

/// One pixel.
pub fn dot_png() -> Vec<u8> {
    let text = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg==";
    base64::Engine::decode(&base64::engine::general_purpose::STANDARD, text).unwrap()
}

pub fn submit(cluster: &Cluster, mut agent: Value) -> String {
    agent["prompt"] = json!("go");
    cluster.submit(&json!({"nodes": {"agent": {"agent": agent}}}).to_string())
}

pub fn file(cluster: &Cluster, id: &str, path: &str) -> String {
    cluster.cli(&["artifacts", id, "--to", "got"]).ok();
    cluster.read(&format!("got/{path}"))
}

#[test]
fn another_worker_goes_on_with_the_same_files_and_repeats_no_write() {
    let seconds = unique_seconds();
    let mut replies: Vec<_> = (0..40)
        .map(|number| sh(&format!("echo {number} >> log; rm -f f*; echo > f{number}; ln -sf log link")))
        .collect();
    replies.extend([
        sh(&format!("echo again >> log; sleep {seconds}")),
        sh("wc -l < link; echo f*"),
        json!({"text": "done"}),
    ]);
    let (mut cluster, model) = Model::with_cluster(2, &["--lease", "3s"], json!(replies));
    let id = submit(&cluster, json!({"mode": "auto"}));
    sleeping(&seconds);
    cluster.worker_of(&id, "agent").kill();
    let node = cluster.wait(&id)["nodes"]["agent"].take();
    assert_eq!(json!([node["output"], node["attempts"], model.requests().len()]), json!(["done", 2, 43]), "{node}");
    let told = model.seen("tool");
    assert!(told[40].contains("is unknown") && told[41].contains(r"40\nf39\n"), "{:?}", &told[40..]);
    assert_eq!(file(&cluster, &id, "agent/log").lines().count(), 40);
}

#[test]
fn a_long_turn_stays_inside_its_window() {
    let mut replies: Vec<_> = (0..200).map(|number| json!({"model": "main", "text": format!("step {number} {}", "思".repeat(30)), "calls": [{"name": "run_command", "arguments": {"command": format!("seq {number} 400")}}]})).collect();
    replies.extend([
        json!({"model": "main", "text": "done"}),
        json!({"model": "brief", "status": 400}),
        json!({"model": "brief", "text": "So far, counting.", "times": 99}),
    ]);
    let (cluster, model) = Model::with_cluster(1, &[], json!(replies));
    let id = submit(
        &cluster,
        json!({"mode": "auto", "tools": ["run_command"], "max_calls": 300, "context_window": 4000, "summary_model": "brief"}),
    );
    assert_eq!(cluster.wait(&id)["nodes"]["agent"]["output"], "done");
    let usage = events(&cluster, &id, "usage");
    assert!(usage.len() > 201 && usage.iter().all(|call| call["input_tokens"].as_u64() < Some(4000)), "{usage:?}");
    assert!(model.requests().iter().all(|request| request.to_string().len() < 16_000));
    let notes = events(&cluster, &id, "harness_note");
    let summaries: Vec<_> = notes.iter().filter_map(|note| note["summarised"].as_bool()).collect();
    assert!(notes[0]["kind"] == "clear" && summaries[..2] == [false, true], "{notes:?}");
    assert!(model.seen("user")[0].contains("So far, counting.") && model.seen("user")[0].ends_with("last message: go"));
}

#[test]
fn guards_faults_and_bad_settings_end_it_with_their_cause() {
    let (cluster, mut model) = Model::with_cluster(1, &[], "[]");
    let time = json!({"calls": [{"name": "get_current_time"}], "usage": [30, 10], "times": 999});
    let overflow = json!({"status": 400, "text": "context_length_exceeded", "times": 2});
    for (agent, replies, calls, code, said) in [
        (json!({}), json!([time]), 100, "agent", "100 model calls"),
        (json!({"budget": 100}), json!([time]), 3, "budget", "120 tokens"),
        (json!({}), json!([overflow]), 2, "model", "OVERFLOW"),
        (json!({"approval_timeout": "200ms"}), json!([sh("touch a")]), 1, "timeout", "nobody decided"),
        (json!({"tools": ["fss"]}), json!([]), 0, "config", "no tool fss"),
        (json!({"instruction": "{{who}}"}), json!([]), 0, "config", "effort, mode, model, owner, session"),
        (json!({"spawn": {"tools": ["fs"], "deny_tools": ["fs"]}}), json!([]), 0, "config", "both"),
        (
            json!({"topology": "supervisor", "agents": [{"name": "supervisor"}]}),
            json!([]),
            0,
            "config",
            "other than supervisor",
        ),
    ] {
        model.load(replies);
        let id = submit(&cluster, agent);
        let error = cluster.wait(&id)["error"].take();
        assert!(error["code"] == code && error["message"].as_str().unwrap().contains(said), "{error}");
        assert_eq!(model.requests().len(), calls);
        if code == "timeout" {
            assert_eq!(
                cluster.cli(&["resume", &id, "--json"]).ok().json()["nodes"]["agent"]["output"],
                "The script has no more replies."
            );
            model.saw_results(&[]);
        }
    }
}

#[test]
fn sub_agents_are_tasks_that_share_one_slot_with_their_parent() {
    let of = |model: &str, when: &str, mut reply: Value| {
        (reply["model"], reply["when"]) = (json!(model), json!(when));
        reply
    };
    let spawns = json!({"calls": [{"name": "spawn", "arguments": {"task": "one"}}, {"name": "spawn", "arguments": {"task": "two"}}]});
    let replies = json!([
        of("main", "", sh("echo base > base")),
        of("main", "", spawns),
        of("main", "", call("spawn", json!({"task": "three", "background": true}))),
        of("main", "", json!({"text": "waiting"})),
        of("main", "[Notice]", sh("cat copy")),
        of("main", "", json!({"text": "done"})),
        of("small", "task: one", sh("rm base || true; echo one > copy")),
        of("small", "exit_code", json!({"text": "x".repeat(5000)})),
        of("small", "task: two", json!({"status": 401})),
        of("small", "task: three", sh("rm copy")),
        of("small", "nobody can approve", json!({"text": "refused"})),
    ]);
    let (mut cluster, mut model) = Model::with_cluster(1, &[], replies);
    let id = submit(
        &cluster,
        json!({"mode": "auto", "spawn": {"model": "small"}, "always_ask": [{"tool": "run_command", "matches": "^rm "}]}),
    );
    cluster.until(&id, "agent.sp1", "waiting");
    cluster.restart_coordinator();
    cluster.cli(&["approve", &id, "agent.sp1"]).ok();
    assert_eq!(cluster.wait(&id)["nodes"]["agent"]["output"], "done");
    model.saw_results(&[
        "exit_code",
        "spill/spawn/sp1",
        r#""stop_reason":"error""#,
        r#""spawn_id":"sp3","status":"background""#,
        r"one\n",
    ]);
    assert!(model.seen("user")[1].ends_with("(completed): refused"));
    assert!(file(&cluster, &id, "agent/copy") == "one\n" && !cluster.path("project/got/agent/base").exists());

    for (topology, tool, sees_all) in [("deep", "task", false), ("supervisor", "transfer_to_agent", true)] {
        model.load(json!([call(tool, json!({"agent": "poet", "task": "rhyme"})), {"model": "bard", "text": "a verse"}, {"text": "done"}]));
        let id = submit(
            &cluster,
            json!({"topology": topology, "agents": [{"name": "poet", "model": "bard", "instruction": "Rhyme.", "tools": ["time"]}]}),
        );
        assert_eq!(cluster.wait(&id)["status"], "succeeded");
        model.saw_results(&["a verse"]);
        let helper = model.requests().remove(1);
        assert_eq!(
            (helper["messages"][1]["content"] == "go", helper["tools"].as_array().unwrap().len()),
            (sees_all, 1),
            "{helper}"
        );
    }
    let seconds = unique_seconds();
    model.load(json!([call("spawn", json!({"task": "t"})), sh(&format!("sleep {seconds}"))]));
    let id = submit(&cluster, json!({"spawn": {}}));
    sleeping(&seconds);
    cluster.cli(&["cancel", &id]).ok();
    assert_eq!(cluster.wait(&id)["status"], "cancelled");
    droveway_tests::eventually("the command is gone", || droveway_tests::processes_with(&seconds) == 0);
}

#[test]
fn the_examples_mend_a_repository_and_repair_a_script() {
    let replies = |name| {
        std::fs::read_to_string(format!("{}/../examples/agents/{name}.replies.yaml", env!("CARGO_MANIFEST_DIR")))
            .unwrap()
    };
    let (cluster, mut model) = Model::with_cluster(2, &[], replies("mend"));
    ["agent", "office"].into_iter().for_each(|image| cluster.build_image(image));
    cluster.add_examples();
    let git = |script: &str| {
        tool(
            &cluster.path("project"),
            &[
                "sh",
                "-ec",
                &format!("git() {{ command git -c user.name=t -c user.email=t@t.invalid \"$@\"; }}; {script}"),
            ],
        )
    };
    git("cp -r examples/agents/app repo; cd repo; git init -q; git add .; git commit -qm start");
    let id = cluster.cli(&["submit", "examples/agents/mend.yaml", "--file", "repo=repo"]).ok().stdout.trim().to_owned();
    let asked = cluster.until(&id, "mend", "waiting")["approval"].take();
    assert!(asked["payload"]["items"][0]["diff"].as_str().unwrap().contains("+    return price * (100"), "{asked}");
    cluster.cli(&["approve", &id, "mend", "--digest", asked["digest"].as_str().unwrap()]).ok();
    assert_eq!(cluster.wait(&id)["status"], "succeeded");
    model.saw_results(&[&format!("agent/{id}-1"), "FAILED", "updated", "OK", "commit", r#""commits":1"#]);
    file(&cluster, &id, "mend/patches/app.patch");
    git("cd repo; git am -q ../got/mend/patches/app.patch; python3 -B -m unittest");

    model.load(replies("workbook"));
    let run = cluster.cli(&["run", "examples/agents/workbook.yaml", "--json"]).ok().json();
    assert_eq!(run["nodes"]["agent"]["output"], "budget.xlsx has a total of 1250.");
    model.saw_results(&["ExcelJS", "addSheet", r#""applied":1"#, "deliverable_pending_review", r#"["total","1250"]"#]);
}

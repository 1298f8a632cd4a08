use droveway_tests::{Model, Place, call};
use serde_json::{Value, json};

const FILE: &str = ".aether/workflows/tides/tides.workflow.yaml";

#[test]
fn an_aether_project_runs_and_leaves_its_records() {
    let mut place = Place::new();
    let replies = json!([
        {"calls": [{"name": "write", "arguments": {"path": "../../shared/t.md", "content": "high\nlow"}}, {"name": "write", "arguments": "{oops"}, {"name": "write", "arguments": {"path": "../../../aether/run.json", "content": ""}}]},
        {"thinking": "private", "text": " noted \n"},
        {"calls": [{"name": "read", "arguments": {"path": "../../shared/t.md", "limit": 1}}, {"name": "write", "arguments": {}}]},
        {"text": "sail"},
        {"calls": [{"name": "read", "arguments": {"path": "x"}}], "times": 24},
    ]);
    let model = Model::start(&mut place, replies);

    place.cli(&["stages", "run", "tides"]).exits(2, &[FILE]);
    let stages = json!([
        {"id": "collect", "prompt": "Tides of {{ harbour }} go in {{sharedDir}}"},
        {"id": "broken", "prompt": "{{harbor}}"},
        {"id": "advise", "tools": ["read", "unknown"], "prompt": "Notes: {{previous}}"},
        {"id": "endless", "prompt": "again"},
    ]);
    place.write(FILE, json!({"name": "other", "stages": stages}).to_string());
    place.hand_over();
    place.cli(&["stages", "run", "tides"]).exits(1, &["set AETHER_LLM_API_KEY, AETHER_LLM_BASE_URL, AETHER_LLM_MODEL"]);
    place.write(
        ".env",
        "\u{feff}AETHER_LLM_MODEL=ab$cd\nAETHER_LLM_API_KEY=k\r\nOTHER=it's\rAETHER_OUTPUT_FORMAT= JSON\r\n",
    );
    place.cli(&["stages", "run", "tides"]).exits(1, &["set AETHER_LLM_BASE_URL"]);
    let env = [("AETHER_LLM_BASE_URL", model.url.trim_end_matches("/v1")), ("AETHER_LOG_LEVEL", "verbose")];
    let ran = place.cli_with(&env, "", &["stages", "run", "tides", "--var", "harbour={{Brest}}"]).exits(1, &[]);
    assert_eq!(model.requests()[0]["model"], "ab$cd");
    let (result, folder) = (ran.json(), ran.stderr.rsplit("Run directory: ").next().unwrap().trim());
    assert_eq!(
        json!([result["name"], result["stages"][0], result["stages"][2]["output"]]),
        json!(["tides", {"id": "collect", "ok": true, "output": "noted"}, "sail"])
    );
    assert!(result["stages"][1]["error"].as_str().unwrap().contains("harbour, previous, runDir"), "{result}");
    assert!(result["stages"][3]["error"].as_str().unwrap().contains("24 model calls") && model.requests().len() == 28);
    assert_eq!(
        model.seen("user")[..2],
        [format!("Tides of {{{{Brest}}}} go in {folder}/workspace/shared"), "Notes: noted".to_owned()]
    );
    for (result, text) in
        model.seen("tool").iter().zip(["Wrote 8", "not valid JSON", "outside", "offset=2", "not active"])
    {
        assert!(result.contains(text), "{result}");
    }
    let order = "session.created workflow.started stage.started stage.tools.activated stage.turn.started assistant.completed stage.turn.completed stage.turn.started tool.started tool.finished";
    let told: Vec<_> = ran.stderr.lines().filter_map(|line| line.strip_prefix('[')?.split(']').next()).collect();
    assert!(
        told.join(" ").starts_with(order)
            && told.last() == Some(&"workflow.finished")
            && !ran.stderr.contains("private"),
        "{}",
        ran.stderr
    );

    let read = |path: &str| serde_json::from_str::<Value>(&place.read(&format!("{folder}/aether/{path}"))).unwrap();
    let (run, turns) = (read("run.json"), read("stages/0/turns.json"));
    assert!(
        folder.ends_with(&format!(".aether/runs/tides_{}", run["runId"].as_str().unwrap()))
            && run["runId"].as_str().unwrap().len() == 18
    );
    assert_eq!(
        json!([run["ok"], run["stageCount"], run["stages"][0]["turnCount"], run["stages"][1]["ok"]]),
        json!([false, 4, 2, false])
    );
    assert_eq!(
        json!([turns[0]["tools"], turns[1]["tools"][1]["toolCallIndex"], turns[1]["tools"][1]["isError"]]),
        json!([[], 2, true])
    );
    assert_eq!(place.read(&format!("{folder}/workspace/shared/t.md")), "high\nlow");
}

#[test]
fn a_stage_outlives_its_worker_and_no_earlier_one_is_repeated() {
    let write = |name| call("write", json!({"path": format!("/out/workspace/shared/{name}"), "content": name}));
    let read = call("read", json!({"path": "../../shared/one"}));
    let replies =
        json!([write("one"), {"text": "1"}, write("two"), {"delay_ms": 600_000}, {"text": "2"}, read, {"text": "3"}]);
    let (mut cluster, model) = Model::with_cluster(2, &["--lease", "3s"], replies);
    cluster.write(
        "three.yaml",
        "{name: t, stages: [{id: a, prompt: A}, {id: b, prompt: B}, {id: c, prompt: 'C{{previous}}{{n}}'}]}",
    );
    let id = cluster.submit("nodes: {all: {stages: {path: three.yaml, model: main, vars: {n: 7}}}}");
    model.until_requests(4);
    cluster.worker_of(&id, "all").kill();
    let node = cluster.wait(&id)["nodes"]["all"].take();
    assert_eq!(
        json!([node["attempts"], node["output"]["ok"], node["output"]["stages"][2]["output"]]),
        json!([4, true, "3"]),
        "{node}"
    );
    assert_eq!((model.seen("user"), model.requests().len()), (["A", "B", "C27"].map(String::from).into(), 7));
    model.saw_results(&["Wrote", "Wrote", "one"]);
    cluster.cli(&["artifacts", &id, "--to", "got"]).ok();
    assert_eq!(cluster.read("got/all/workspace/shared/two"), "two");
    assert!(cluster.read("got/all/aether/stages/1/turns.json").contains("\"assistantText\": \"2\""));
}

#[test]
fn a_reply_that_was_cut_short_fails_its_stage() {
    let mut place = Place::new();
    let write = call("write", json!({"path": "a", "content": "half"}));
    let model = Model::start(
        &mut place,
        json!([{"text": "half", "finish": "length"}, {"calls": write["calls"], "finish": "length"}]),
    );
    place.write("two.yaml", "{name: t, stages: [{id: a, prompt: A}, {id: b, prompt: B}]}");
    let run = place.run("nodes: {all: {stages: {path: two.yaml, model: main, lenient: true}}}", &[]).ok().json();
    let stages = run["nodes"]["all"]["output"]["stages"].as_array().unwrap();
    assert!(
        stages.iter().all(|stage| stage["error"] == "the model's reply was cut off") && model.requests().len() == 2,
        "{run}"
    );
}

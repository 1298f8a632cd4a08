use droveway_tests::{Daemon, MODEL_KEY, Model, Place, eventually, free_port, tool, words};
use serde_json::json;

use crate::{files_that_hold, installed};

#[test]
fn a_reply_counts_only_if_it_is_whole_and_fits() {
    let mut place = Place::empty();
    let replies = json!([
        {"when": "plain", "status": 503}, {"when": "plain", "text": "half", "cut": true}, {"when": "plain", "text": "好"},
        {"when": "fenced", "text": "```json\n{\"n\": 1}\n```"},
        {"when": "long", "text": "{\"n\": 1}", "finish": "length"},
        {"when": "prose", "text": "Sure!"},
        {"when": "wrong", "text": {"n": "1"}},
        {"when": "spare", "model": "a/b", "status": 500, "times": 4}, {"when": "spare", "model": "second", "text": "spared"},
        {"when": "denied", "status": 401, "text": MODEL_KEY},
    ]);
    let model = Model::start(&mut place, replies);
    let typed = |prompt| json!({"model": {"prompt": prompt, "schema": {"properties": {"n": {"type": "integer"}}}}});
    let nodes = json!({
        "plain": {"model": {"messages": [{"role": "system", "content": "s"}, {"role": "user", "content": "plain"}]}},
        "spare": {"model": {"prompt": "spare", "model": "a/b", "fallback": ["openai/second"]}},
        "denied": {"model": {"prompt": "denied", "fallback": ["second"]}},
        "keyless": {"model": {"prompt": "x", "model": "anthropic/claude"}},
        "fenced": typed("fenced"), "long": typed("long"), "prose": typed("prose"), "wrong": typed("wrong"),
    });
    let nodes = place.run(&json!({"nodes": nodes}).to_string(), &[]).exits(1, &[]).json()["nodes"].take();
    assert_eq!(
        json!(["plain", "fenced", "spare"].map(|node| &nodes[node]["output"])),
        json!(["好", {"n": 1}, "spared"])
    );
    for (node, said) in [
        ("long", "cut off"),
        ("prose", "not JSON"),
        ("wrong", "at `n`"),
        ("denied", "AUTH"),
        ("keyless", "ANTHROPIC_API_KEY"),
    ] {
        assert!(nodes[node]["error"]["message"].as_str().unwrap().contains(said), "{}", nodes[node]);
    }
    assert_eq!(model.requests().len(), 3 + 4 + 5 + 1);
    assert_eq!(files_that_hold(&place.path("home"), MODEL_KEY), "");
    place
        .run("nodes:\n  a: {model: {prompt: a, effort: much}}", &[])
        .exits(2, &["workflow.yaml:2:", "unknown variant `much`"]);
}

/// SmolLM2 behind `transformers serve`.
fn real_model(place: &mut Place) -> Daemon {
    const NAME: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
    let (port, mut command) = (free_port().to_string(), std::process::Command::new(installed("models/bin/python")));
    command.args(words(&[
        &installed("models/bin/transformers"),
        "serve",
        NAME,
        "--host",
        "127.0.0.1",
        "--port",
        &port,
    ]));
    let server = Daemon::start(command, place.path("model.log"));
    eventually("the model server listens", || std::net::TcpStream::connect(format!("127.0.0.1:{port}")).is_ok());
    let url = format!("http://127.0.0.1:{port}/v1");
    for (name, value) in [
        ("OPENAI_BASE_URL", &*url),
        ("OPENAI_MODEL", NAME),
        ("AETHER_LLM_BASE_URL", &url),
        ("AETHER_LLM_MODEL", NAME),
        ("AETHER_LLM_API_KEY", "none"),
    ] {
        place.set(name, value);
    }
    server
}

#[test]
#[ignore = "`make test-models` runs it"]
fn a_real_model_answers_a_node_and_two_stages() {
    let mut place = Place::new();
    let _server = real_model(&mut place);
    let run =
        place.run("nodes: {a: {model: {prompt: 'What is the capital of France?', temperature: 0}}}", &[]).ok().json();
    assert!(run["nodes"]["a"]["output"].as_str().unwrap().contains("Paris"), "{run}");
    let stages = "name: q\nstages:\n- {id: one, tools: [none], prompt: 'What is the capital of {{land}}? Be brief.'}\n- {id: two, tools: [none], prompt: 'In one word, which city is named here? {{previous}}'}";
    place.write(".aether/workflows/q/q.workflow.yaml", stages);
    place.hand_over();
    let result = place.cli(&["stages", "run", "q", "--var", "land=Italy", "--json"]).ok().json();
    assert!(
        result["stages"][0]["output"].as_str().unwrap().contains("Rome") && result["stages"][1]["output"] != "",
        "{result}"
    );
}

#[test]
#[ignore = "`make test-models` runs it"]
fn speech_is_routed_through_whisper() {
    let mut place = Place::new();
    let model = Model::start(&mut place, json!([{"text": {"code": "A", "quantity": 12}}]));
    place.add_examples();
    place.cli(&["image", "build", "listener", "--pip", "faster-whisper==1.2.1", "--pip", "av==16.1.0"]).ok();
    place.write(
        "examples/routing/file.yaml",
        place.read("examples/routing/file.yaml").replace("image: parsers", "image: listener"),
    );
    tool(
        &place.path("project"),
        &["espeak-ng", "-s", "130", "-w", "note.wav", "Please pick up twelve boxes from the warehouse."],
    );
    std::fs::create_dir(place.path("models")).unwrap();
    tool(&place.path("models"), &["cp", "-r", &installed("models/whisper"), "."]);
    let given = [
        "-i",
        "id=a",
        "-i",
        "name=note.wav",
        "-i",
        "media_type=audio/wav",
        "--file",
        "document=note.wav",
        "--volume",
        "models=../models",
    ];
    let outputs = place.cli(&[&["run", "examples/routing/file.yaml"], &given[..]].concat()).ok().json();
    assert_eq!(outputs["content"], json!({"code": "A", "quantity": 12, "route": "audio", "file": "note.wav"}));
    assert!(model.seen("user")[0].to_lowercase().contains("boxes"), "{outputs}");
}

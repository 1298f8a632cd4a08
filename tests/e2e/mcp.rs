//! Against the protocol's reference server.

use base64::Engine;
use droveway_tests::{Hosts, Model, Place, call, free_port, tool, words};
use serde_json::json;

use crate::{files_that_hold, installed};

const SERVER: &str = "node_modules/@modelcontextprotocol/server-everything/dist/index.js";

#[test]
fn tools_are_listed_and_called_over_http_and_on_stdio() {
    let mut place = Place::new();
    place.cli(&["image", "build", "node", "--apt", "nodejs"]).ok();
    std::fs::create_dir(place.path("server")).unwrap();
    tool(&place.path("server"), &["cp", "-r", &installed("node/node_modules"), "."]);
    // The server listens on every address.
    Hosts::new(1).within(|| {
        let mut server = place.daemon("mcp", &words(&["env", "PORT=3001", "node", &format!("../server/{SERVER}"), "streamableHttp"]));
        server.until_it_says("listening");
        let replies = json!([call("mcp_all_get-sum", json!({"a": 2, "b": "x"})), call("mcp_all_get-sum", json!({"a": 2, "b": 3})), call("mcp_own_echo", json!({"message": "名"})), {"text": "5"}]);
        let model = Model::start(&mut place, replies);
        let workflow = format!(
            r#"
defaults: {{image: node}}
nodes:
  all: {{mcp: {{server: &http {{url: "http://127.0.0.1:3001/mcp"}}}}}}
  safe: {{mcp: {{server: {{url: "http://127.0.0.1:3001/mcp", read_only: true}}}}}}
  sum: {{mcp: {{server: *http, tool: get-sum, arguments: {{a: 1, b: "${{{{ 2 }}}}"}}}}}}
  wrong: {{mcp: {{server: *http, tool: get-sum, arguments: {{a: x}}}}}}
  unknown: {{mcp: {{server: *http, tool: nothing}}}}
  narrowed: {{mcp: {{server: *http}}, network: {{allow: [a.test]}}}}
  absent: {{mcp: {{server: {{run: [nothing]}}}}}}
  env:
    volumes: {{server: /server}}
    mcp: {{server: {{run: [node, /server/{SERVER}, stdio], env: {{PLAIN: given}}}}, tool: get-env}}
  secret:
    volumes: {{server: /server}}
    mcp: {{server: &stdio {{run: [node, /server/{SERVER}, stdio], env: {{TOKEN: {{secret: TOKEN}}}}}}, tool: get-env}}
  agent:
    volumes: {{server: /server}}
    agent: {{prompt: add, mode: auto, tools: [], mcp: {{all: *http, own: *stdio}}}}"#
        );
        place.set("TOKEN", "a-secret-token");
        let nodes = place.run(&workflow, &["--allow-net", "127.0.0.1", "--volume", "server=../server", "--secret", "TOKEN"]).exits(1, &[]).json()["nodes"].take();
        let has = |node: &str, name| nodes[node]["output"].as_array().unwrap().iter().any(|tool| tool["name"] == name);
        assert!(has("all", "toggle-simulated-logging") && has("safe", "echo") && !has("safe", "toggle-simulated-logging"), "{nodes}");
        assert_eq!(nodes["sum"]["output"]["text"], "The sum of 1 and 2 is 3.");
        let env = nodes["env"]["output"]["text"].as_str().unwrap_or_else(|| panic!("{nodes}"));
        assert!(env.contains(r#""PLAIN": "given""#) && !env.contains("OPENAI"), "{env}");
        assert_eq!(nodes["secret"]["error"]["code"], "secret_in_output");
        for (node, said) in [("wrong", "get-sum"), ("unknown", "but: echo"), ("narrowed", "network.allow"), ("absent", "not in the image's PATH")] {
            assert!(nodes[node]["error"]["message"].as_str().unwrap().contains(said), "{}", nodes[node]);
        }
        model.saw_results(&["at `b`", "is 5", "Echo: 名"]);
        assert_eq!(files_that_hold(&place.path("home/runs"), "a-secret-token"), "");

        let mut model = model;
        model.load(json!([call("mcp_github_echo", json!({"message": "hi"})), call("mcp_github_toggle-simulated-logging", json!({})), {"text": "done"}]));
        let github = "GITHUB_MCP_URL=http://127.0.0.1:3001/mcp\nGITHUB_PERSONAL_ACCESS_TOKEN=a-github-token\nGITHUB_MCP_AUTH_MODE=pat";
        place.write(".env", format!("{github}\nAETHER_LLM_API_KEY=k\nAETHER_LLM_MODEL=m\nAETHER_LLM_BASE_URL={}", model.url));
        place.write(".aether/workflows/w/w.workflow.yaml", "{name: w, stages: [{id: a, prompt: go, tools: ['mcp:github']}]}");
        place.hand_over();
        place.cli(&["stages", "run", "w"]).exits(0, &["[tool.finished] a OK mcp.github.echo"]);
        model.saw_results(&["Echo: hi", "not active"]);
    });
}

#[test]
fn the_model_gets_every_kind_of_result_and_a_schema_that_it_takes() {
    let mut place = Place::new();
    let port = free_port().to_string();
    let image = base64::engine::general_purpose::STANDARD.encode(crate::agents::dot_png());
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/e2e/mcp_server.cjs");
    let modules = format!("NODE_PATH={}", installed("node/node_modules"));
    let mut server = place
        .daemon("mcp", &words(&["env", &modules, "node", "--experimental-global-webcrypto", script, &port, &image]));
    server.until_it_says("listening");
    let mut model = Model::start(&mut place, "[]");
    place.write("stages.yaml", "{name: s, stages: [{id: a, prompt: go}]}");
    let mcp = json!({"all": {"url": format!("http://127.0.0.1:{port}/mcp")}});
    for node in [
        json!({"agent": {"prompt": "go", "mode": "auto", "mcp": mcp}}),
        json!({"stages": {"path": "stages.yaml", "model": "main", "mcp": mcp}}),
    ] {
        model.load(json!([call("mcp_all_find", json!({"name": "a"}))]));
        place.run(&json!({"nodes": {"a": node}}).to_string(), &["--allow-net", "127.0.0.1"]).ok();
        let request = model.requests().pop().unwrap();
        let [.., result, shown] = &request["messages"].as_array().unwrap()[..] else { panic!("{request}") };
        for text in ["successfully downloaded", "the file itself", "repo://b.txt", "42"] {
            assert!(result["content"].as_str().unwrap().contains(text), "{result}");
        }
        assert_eq!(shown["content"][1]["image_url"]["url"], format!("data:image/png;base64,{image}"));
        assert!(!result.to_string().contains(&image) && model.seen("system")[0].contains("Find first."));
        let offered = |name: &str| {
            request["tools"]
                .as_array()
                .unwrap()
                .iter()
                .map(|tool| &tool["function"])
                .find(|tool| tool["name"] == name)
                .unwrap()["parameters"]
                .clone()
        };
        let find = offered("mcp_all_find");
        assert_eq!(
            json!([find["anyOf"], find["properties"]]),
            json!([null, {"id": {"type": "string"}, "name": {"type": "string"}}])
        );
        assert_eq!(offered("mcp_all_bare"), json!({"type": "object", "properties": {}}));
    }
}

//! Against the mocks of providers.py, which keep each provider's rules.

use droveway_tests::{Cluster, Daemon, Place, free_port, words};
use serde_json::json;

use crate::agents::{dot_png, events};
use crate::sessions::Session;

/// Each with a model. Azure's deployments have any name.
const MODELS: [&str; 10] = [
    "openai/gpt-5.6",
    "anthropic/claude-opus-5",
    "deepseek/deepseek-v4-pro",
    "mistral/mistral-large-latest",
    "gemini/gemini-3-pro",
    "azure/prod",
    "kimi/kimi-k2.5",
    "groq/llama",
    "xai/grok-4",
    "qwen/qwen3-max",
];

fn provider_of(model: &str) -> &str {
    model.split('/').next().unwrap()
}

fn start_mocks(place: &mut Place) -> Daemon {
    let port = free_port().to_string();
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/e2e/providers.py");
    let mut mocks = place.daemon("providers", &words(&["python3", script, &port]));
    mocks.until_it_says("listening");
    for provider in MODELS.map(provider_of) {
        let own = if ["openai", "anthropic"].contains(&provider) { "" } else { "DROVEWAY_PROVIDER_" };
        place.set(
            &format!("{own}{}_BASE_URL", provider.to_uppercase()),
            format!("http://127.0.0.1:{port}/{provider}/v1"),
        );
    }
    place.set("OPENAI_KIND", "responses");
    mocks
}

#[test]
fn a_session_with_tools_reasoning_a_summary_and_a_change_of_model_passes_on_each() {
    let mut cluster = Cluster::start(0, &[]);
    let mocks = start_mocks(&mut cluster.place);
    cluster.add_worker(&[]);
    cluster.write("seed/dot.png", dot_png());
    for (model, other) in MODELS.into_iter().zip(MODELS.into_iter().cycle().skip(1)) {
        let agent = json!({"model": model, "mode": "auto", "effort": "high", "max_tokens": 999, "workspace": "seed", "dynamic_tools": ["time"]});
        let session = Session::new(&cluster, agent, &[]);
        for (text, model) in [("work", model), ("work", other), ("work", model), ("work, and overflow", model)] {
            let ran = session.cli("send", &[text, "--model", model, "--wait"]);
            assert!(ran.code == 0 && ran.stdout.contains("done"), "{model}: {ran:?}");
        }
        let results = events(&cluster, &session.1, "tool_result");
        assert!(results.len() == 16 && results.iter().all(|result| result["ok"] == true), "{model}: {results:?}");
        assert_eq!(events(&cluster, &session.1, "harness_note")[0]["summarised"], true, "{model}");
    }
    // Beside one overflow each, only what a model's name cannot tell is learned from a refusal.
    let log = mocks.whole_output();
    let is_learned =
        |line: &&str| line.starts_with("azure 400 Use") || line.starts_with("deepseek 400 unknown variant");
    let refused: Vec<_> = log.lines().skip(1).filter(|line| !line.contains(" 200") && !is_learned(line)).collect();
    assert_eq!(
        refused.iter().map(|line| line.split(' ').next().unwrap()).collect::<Vec<_>>(),
        MODELS.map(provider_of),
        "{refused:#?}"
    );
}

#[test]
fn each_holds_its_model_to_a_schema_and_none_is_asked_about_an_image_that_it_cannot_see() {
    let mut place = Place::new();
    let _mocks = start_mocks(&mut place);
    place.write("dot.png", dot_png());
    let schema = json!({"type": "object", "properties": {"n": {"type": "integer", "minimum": 1}}, "required": ["n"]});
    let node = |model| json!({"model": {"model": model, "prompt": "n?", "images": ["dot.png"], "schema": schema, "effort": "off", "max_tokens": 9}});
    let nodes: serde_json::Value = MODELS.into_iter().map(|model| (provider_of(model), node(model))).collect();
    let nodes = place.run(&json!({"nodes": nodes}).to_string(), &[]).exits(1, &[]).json()["nodes"].take();
    for provider in MODELS.map(provider_of).into_iter().filter(|provider| *provider != "deepseek") {
        assert_eq!(nodes[provider]["output"], json!({"n": 1}), "{provider}: {}", nodes[provider]);
    }
    assert!(nodes["deepseek"]["error"]["message"].as_str().unwrap().contains("image_url"), "{nodes}");
}

//! Secrets neither leak nor spoil data.

use droveway_tests::{Place, Ran};
use serde_json::{Value, json};

use crate::outputs;

fn run(place: &Place, secret: &str, mut node: Value) -> Ran {
    node["secrets"] = json!("KEY");
    place.write("w.yaml", json!({"nodes": {"a": node}}).to_string());
    place.cli_with(&[("KEY", secret)], "", &["run", "w.yaml", "--secret", "KEY", "--json"])
}

#[test]
fn a_short_secret_inside_a_word_changes_nothing() {
    let place = Place::new();
    let pem = "-----BEGIN PRIVATE KEY-----\nMC4CAQAwBQYDK2VwBCIEIOnlyATestKeyOnlyATestKey00\n-----END PRIVATE KEY-----";
    let cases = [
        ("app", r#"{"fruit":"apple","approved":true}"#),
        ("postgres", "postgresql://db/x"),
        (pem, "-----BEGIN PRIVATE KEY-----"),
    ];
    for (secret, text) in cases {
        let run = run(&place, secret, json!({"run": ["printf", "%s", text], "capture": "text"})).ok().json();
        assert_eq!(outputs(&run)["a"], text);
        assert_eq!(place.cli(&["logs", run["id"].as_str().unwrap(), "a"]).ok().stdout, text);
    }
}

#[test]
fn an_output_that_holds_a_secret_fails_its_task_for_good() {
    let place = Place::new();
    for secret in ["a-long-secret-value", "app"] {
        let node =
            json!({"shell": "echo \"it is $KEY\"", "capture": "text", "retry": {"attempts": 3, "backoff": "0s"}});
        let ran = run(&place, secret, node).exits(1, &["KEY", "it is ***"]);
        let node = &ran.json()["nodes"]["a"];
        assert_eq!(
            json!([node["error"]["code"], node["attempts"], node["output"]]),
            json!(["secret_in_output", 1, null])
        );
    }
}

#[test]
fn a_secret_is_masked_in_the_forms_that_programs_print() {
    let place = Place::new();
    let python = |code: &str| {
        let code = format!("import json, os, urllib.parse as url; key = os.environ['KEY']\n{code}");
        json!({"image": "python", "run": ["python3", "-c", code]})
    };
    let cases = [
        (
            "grün Tee/2+4&x",
            python("print(json.dumps(key), url.urlencode({'k': key}), url.quote(key), url.quote(key, safe=''))"),
            "\"***\" k=*** *** ***\n",
        ),
        ("it's a long secret", json!({"shell": "set -x; : \"$KEY\""}), "+ : '***'\n"),
        (
            r#"{"password":"correct-horse-battery"}"#,
            python("print(json.dumps(json.loads(key), indent=1))"),
            "{\n \"password\": \"***\"\n}\n",
        ),
    ];
    for (secret, node, masked) in cases {
        let run = run(&place, secret, node).ok().json();
        let log = place.cli(&["logs", run["id"].as_str().unwrap(), "a"]).ok();
        assert_eq!(log.stdout + &log.stderr, masked);
    }
}

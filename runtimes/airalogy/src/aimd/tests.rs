use serde_json::{Value, json};

use super::run::{AimdRun, Next};
use super::{Definition, is_reference, narrowed};

const HEAD: &str = "version: airalogy.workflow.v1\nid: w\nnodes: [{id: a, protocol: p}, {id: b, protocol_id: q}]\n";
const ASSIGNER: &str = "assigners: [{id: f, runtime: python, entrypoint: 'f.py:f'}, {id: g, runtime: node}]\n";

fn read(rest: &str) -> Result<Definition, String> {
    Definition::read(&format!("{HEAD}{rest}"), None).map_err(|refused| refused.0)
}

/// The assigner gives back its inputs.
fn run(transitions: Value, records: Value, options: Value) -> Value {
    let definition = read(&format!("{ASSIGNER}transitions: {transitions}")).unwrap();
    let arguments = (serde_json::from_value(records).unwrap(), None, serde_json::from_value(options).unwrap());
    let mut aimd_run = match AimdRun::new(&definition, arguments, 1 << 20) {
        Err(message) => return json!({"message": message}),
        Ok(aimd_run) => aimd_run,
    };
    let failure = loop {
        let step = match aimd_run.advance() {
            Ok(Next::Done) => break None,
            Ok(Next::Ask { inputs, .. }) => aimd_run.answer(Ok(inputs.into())),
            other => other.map(drop),
        };
        if let Err(message) = step {
            break Some(message);
        }
    };
    aimd_run.finish(failure.as_deref())
}

fn records() -> Value {
    let var = json!({"n": 7, "two": 2.0, "five": "5", "list": [1, null, ["x"]], "map": {}, "none": null, "big": 1e21});
    json!({"a": {"data": {"var": var}, "metadata": {"status": "done"}, "note": "top"}})
}

fn one(key: &str, value: Value) -> Value {
    run(json!([{"id": "t", "from": "a", "to": "b", key: value}]), records(), json!({}))
}

#[test]
fn a_definition_reports_its_first_problem() {
    for (transition, message) in [
        ("id: 1x, from: a, to: b", "transitions[0].id must start with a letter"),
        ("id: t, from: [], to: b", "transitions[0].from must be a non-empty string or list"),
        ("id: t, from: [a, 3], to: b", "transitions[0].from[1] must be a non-empty string"),
        ("id: t, from: [a, a], to: b", "transitions[0].from contains duplicate node id: a"),
        ("id: t, from: a, to: c", "transitions[0].to references unknown node: c"),
        ("id: t, from: a, to: b, when: true", "transitions[0].when must be a string"),
        ("id: t, from: a, to: b, run: h", "transitions[0].run references unknown assigner: h"),
        ("id: t, from: a, to: b, inputs: {a-b: 1}", "transitions[0].inputs.a-b must use an identifier key"),
        ("id: t, from: a, to: b, max_iterations: 0", "transitions[0].max_iterations must be a positive integer"),
        ("id: t, from: a, to: b, assign: {x: 1}", "transitions[0].assign.b.x must be a workflow field path like"),
        ("id: t, from: a, to: [a, b], assign: {var.x: 1}", "transitions[0].assign.var.x must reference a transition"),
        ("id: t, id: u", "Invalid workflow YAML: "),
        ("id: t, from: a, to: b}, {id: t, from: a, to: b", "workflow.transitions contains duplicate id: t"),
    ] {
        let refusal = read(&format!("transitions: [{{{transition}}}]")).unwrap_err();
        assert!(refusal.starts_with(message), "{transition}: {refusal}");
    }
    assert_eq!(read("assigners:\n").unwrap_err(), "workflow.assigners must be a list");
    assert_eq!(read("").unwrap_err(), "workflow.transitions must be a non-empty list");
}

#[test]
fn blocks_are_chosen_by_id_and_read_as_yaml_1_2() {
    let block = |id: &str| {
        let body =
            "transitions: [{id: t, from: a, to: b, inputs: null, assign: {var.x: [yes, 010, 1e3, 1_0, 2024-01-01]}}]";
        format!("text\n  ```workflow title\n{}{body}\n\n```\n", HEAD.replace("id: w", &format!("id: {id}")))
    };
    let text = format!("\u{feff}{}{}", block("one"), block("two")).replace('\n', "\r\n");
    let chosen = json!(Definition::read(&text, Some("two")).unwrap());
    let values = super::javascript::with_whole_numbers(chosen["transitions"][0]["assign"]["b"]["var.x"].clone());
    assert_eq!((&chosen["id"], values), (&json!("two"), json!(["yes", 10, 1000, "1_0", "2024-01-01"])));
    assert!(chosen["raw"].as_str().unwrap().ends_with("}}]") && chosen["transitions"][0].get("inputs").is_none());
    let refusal = |id| Definition::read(&text, id).unwrap_err().0;
    assert_eq!(refusal(None), "workflow_path must contain exactly one workflow block");
    assert_eq!(refusal(Some("three")), "workflow id not found: three");
}

#[test]
fn references_keep_their_type_alone_and_become_javascripts_text_within_text() {
    for (written, value) in [
        (" ${a.var.list} ", json!([1, null, ["x"]])),
        (
            "${a.var.two}|${a.var.list}|${a.var.map}|${a.var.none}|${a.var.big}",
            json!("2|1,,x|[object Object]|null|1e+21"),
        ),
        ("${a.status} ${a.note} ${b.iteration} ${a.data.var.n}", json!("done top 0 7")),
        ("${a} ${a.var.list.0} ${ a.note }", json!("${a} ${a.var.list.0} ${ a.note }")),
    ] {
        assert_eq!(one("assign", json!({"var.x": written}))["data"]["records"]["b"]["data"]["var"]["x"], value);
    }
    for (written, message) in [
        ("${a.var.n.deeper}", "Cannot resolve a.var.n.deeper: missing deeper"),
        ("${c.status}", "Record not available for node: c"),
        ("${t.outputs.x}", "Transition output not available: t.outputs"),
    ] {
        assert_eq!(one("assign", json!({"var.x": written}))["message"], message);
    }
    assert_eq!(
        ["${a.var.x}", " ${a.status}", "${a.note}", "x${a.var.x}"].map(is_reference),
        [true, true, false, false]
    );
}

#[test]
fn conditions_compare_as_javascript_does() {
    let holding = [
        "${a.var.map}",
        "${a.var.two}==2",
        "${a.var.five} > 4",
        "${a.var.five} != ${a.var.five}",
        "${a.var.five} == \"5\"",
        "${a.var.five} > \"10\"",
        "${a.var.none} >= 0",
        "${a.var.none} == NULL",
        "${a.var.map} != {}",
    ];
    let failing =
        ["${a.var.none}", "${a.var.five} == 5", "${a.var.n} < many", "${a.var.n} >= inf", "${a.var.n} == 7 and 1"];
    for condition in holding.into_iter().chain(failing) {
        let executed = one("when", json!(condition))["data"]["executed_transitions"].as_array().unwrap().len();
        assert_eq!(executed == 1, holding.contains(&condition), "{condition}");
    }
    assert_eq!(one("when", json!("1 == ${a.var.n}"))["message"], "Unsupported workflow condition: 1 == ${a.var.n}");
}

#[test]
fn a_failure_keeps_earlier_targets_and_leaves_its_own_unchanged() {
    let assign = json!({"b": {"var.x": "${t.outputs.n}"}, "a": {"var.new": "${b.var.x}", "var.none.inner": 1}});
    let transition =
        json!({"id": "t", "from": "a", "to": ["a", "b"], "run": "f", "inputs": {"n": 1}, "assign": assign});
    let result = run(json!([transition]), records(), json!({}));
    assert_eq!(result["message"], "Cannot assign var.none.inner through non-object field none");
    let data = &result["data"];
    assert_eq!((&data["records"]["a"], &data["records"]["b"]["data"]["var"]), (&records()["a"], &json!({"x": 1})));
    assert_eq!((&data["attempts"][0]["status"], &data["node_iterations"]), (&json!("succeeded"), &json!({})));
    assert_eq!(data["workflow_data"]["path_data"]["path_status"], "waiting_for_next_protocol");
    assert_eq!(one("run", json!("g"))["message"], "Unsupported workflow assigner runtime: node");
}

#[test]
fn a_run_that_grows_without_bound_ends_at_a_limit() {
    for (assign, passes, message) in [
        (json!({"var.five": "${a.var.five}${a.var.five}"}), 100, "the workflow has made over 1048576 bytes"),
        (json!({"var.inner": "${a.var}"}), 200, "a value of the workflow nests more than 100 levels deep"),
        (json!({}), 100_001, "maxPasses times the transitions is 100001 steps"),
        (json!({}), 0, "maxPasses must be a positive integer"),
    ] {
        let transition = json!({"id": "t", "from": "a", "to": "a", "assign": assign});
        let result = run(json!([transition]), records(), json!({"maxPasses": passes}));
        assert!(result["message"].as_str().unwrap().starts_with(message), "{}", result["message"]);
    }
}

#[test]
fn permissions_only_narrow() {
    let rules = |texts: &[&str]| texts.iter().map(|text| text.parse().unwrap()).collect::<Vec<_>>();
    let given = droveway_workflow::task::Container {
        env: vec![("PLAIN".to_owned(), "1".to_owned())],
        secrets: vec!["A".to_owned(), "B".to_owned()],
        network: rules(&["*.lab.test:443", "10.0.0.0/8"]),
        ..Default::default()
    };
    let with = |permissions: &str| {
        let assigners = format!("assigners: [{{id: f, runtime: x, permissions: {permissions}}}]\n");
        narrowed(&given, &read(&format!("{assigners}transitions: [{{id: t, from: a, to: b}}]")).unwrap().assigners[0])
    };
    assert_eq!(with("null"), given);
    let narrow =
        with("{secrets: [B, C], network: ['https://api.lab.test/v1', 'x.lab.test:80', other.test, 10.1.0.0/16]}");
    assert_eq!((narrow.secrets, narrow.env), (vec!["B".to_owned()], given.env.clone()));
    assert_eq!(narrow.network, rules(&["api.lab.test:443", "10.1.0.0/16"]));
    assert_eq!((with("{secrets: [A]}").network, with("{network: ['*']}").network), (vec![], given.network.clone()));
}

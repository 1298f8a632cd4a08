//! A value never changes type or spelling unseen.

use droveway_tests::{Cluster, Place, eventually};
use serde_json::json;

use crate::listener::listen;
use crate::outputs;

#[test]
fn printed_text_is_a_boolean_only_if_it_says_so() {
    let place = Place::new();
    let workflow = r#"
inputs: {word: {type: string}}
nodes:
  check: {run: [echo, "${{ inputs.word }}"], capture: text}
  next: {needs: check, when: "${{ nodes.check.output | bool }}", value: 1}
"#;
    for (word, status) in [("false", "skipped"), ("FALSE", "skipped"), ("True", "succeeded")] {
        assert_eq!(
            place.run(workflow, &["-i", &format!("word={word}")]).ok().json()["nodes"]["next"]["status"],
            status
        );
    }
    assert_eq!(
        place.run(workflow, &["-i", "word=no"]).exits(1, &["`bool` cannot read"]).json()["error"]["code"],
        "expression"
    );
    let compared = workflow.replace("| bool", "> 9");
    place.run(&compared, &["-i", "word=10"]).exits(1, &["a string and a number", "| int"]);
}

#[test]
fn the_layout_of_yaml_does_not_change_a_type() {
    let workflow = "nodes:\n  plain:\n    value: ${{ 1 + 1 }}\n  folded:\n    value: >\n      ${{ 1 + 1 }}\n  \
                    literal:\n    value: |\n      ${{ 1 + 1 }}\n";
    assert_eq!(outputs(&Place::empty().run(workflow, &[]).ok().json()), json!({"plain": 2, "folded": 2, "literal": 2}));
}

#[test]
fn a_number_keeps_its_digits_or_is_refused() {
    let place = Place::new();
    let matrix = r#"
nodes:
  a:
    map: {matrix: {python: [3.9, 3.10], sha: [1234e56]}}
    run: [echo, "${{ item.python }}", "${{ item.sha }}"]
    capture: text
"#;
    assert_eq!(outputs(&place.run(matrix, &[]).ok().json())["a"], json!(["3.9 1234e56", "3.10 1234e56"]));
    let echo = "inputs: {n: {type: integer}}\nnodes: {a: {echo: '${{ inputs.n }}'}}";
    place.run(echo, &["-i", "n=123456789012345678901"]).exits(2, &["123456789012345678901", "in quotes"]);
    place.write("inputs.json", r#"{"n": 123456789012345678901}"#);
    place.run(echo, &["--inputs", "inputs.json"]).exits(2, &["inputs.json", "123456789012345678901"]);
    assert_eq!(outputs(&place.run(echo, &["-i", "n=7615917337495251231"]).ok().json())["a"], 7615917337495251231_u64);

    let list = "inputs: {versions: {type: array}}\nnodes: {a: {echo: '${{ inputs.versions }}'}}";
    place.run(list, &["-i", "versions=[3.9, 3.10]"]).exits(2, &["3.10 would lose its spelling"]);

    let printed = r#"
nodes:
  a: {shell: "echo '[123456789012345678901, 1.10]'", capture: json}
  b: {needs: a, run: [echo, "${{ nodes.a.output[0] }}"], capture: text}
outputs: {a: "${{ nodes.a.output }}", b: "${{ nodes.b.output }}"}
"#;
    let stdout = place.run(printed, &[]).ok().stdout;
    assert!(stdout.contains(r#""outputs":{"a":[123456789012345678901,1.10],"b":"123456789012345678901"}"#), "{stdout}");
    assert!(place.cli(&["run", "workflow.yaml"]).ok().stdout.contains("    123456789012345678901,\n    1.10\n"));
}

#[test]
fn a_script_gets_no_number_that_it_would_round() {
    let place = Place::new();
    let workflow = "nodes: {a: {image: base, script: 'return input.id', with: {id: 7615917337495251231}}}";
    place.run(workflow, &[]).exits(1, &["7615917337495251231", "pass it as a string"]);
    let as_text =
        workflow.replace("7615917337495251231", "'7615917337495251231'").replace("input.id", "BigInt(input.id)");
    assert_eq!(outputs(&place.run(&as_text, &[]).ok().json())["a"], 7615917337495251231_u64);
}

#[test]
fn values_become_text_as_json_spells_them_and_null_unsets_a_variable() {
    let workflow = r#"
inputs:
  suffix: {type: [string, "null"], default: null}
  count: {type: integer}
  day: {type: string, format: date, default: 2026-02-28}
nodes:
  unset: {shell: 'echo "${SUFFIX-unset}"', env: {SUFFIX: "${{ inputs.suffix }}"}, capture: text}
  words: {run: [echo, "${{ inputs.count }}", "${{ '--dry-run=' ~ false }}"], capture: text}
"#;
    let place = Place::new();
    let run = place.run(workflow, &["-i", "count=12.0"]).ok().json();
    assert_eq!(outputs(&run), json!({"unset": "unset", "words": "12 --dry-run=false"}));
    for day in ["day=31/02/2026", "day=2026-02-31"] {
        place.run(workflow, &["-i", "count=1", "-i", day]).exits(2, &["`day`", "date"]);
    }
}

#[test]
fn a_query_and_a_form_are_encoded_as_servers_read_them() {
    let (url, requests) = listen(&["200 OK"]);
    let http = json!({
        "url": url,
        "query": {"tag": ["a", "b"], "cursor": null},
        "headers": {"Content-Type": "application/x-www-form-urlencoded"},
        "body": {"name": "a&b c", "n": [1, 2]},
    });
    Place::empty().run(&json!({"nodes": {"a": {"http": http}}}).to_string(), &["--allow-net", "127.0.0.1"]).ok();
    let request = requests.recv().unwrap();
    assert!(request.head.starts_with("post /?tag=a&tag=b http/1.1"), "{}", request.head);
    assert_eq!(request.body, "name=a%26b+c&n=1&n=2");
}

#[test]
fn a_task_has_the_time_of_its_zone() {
    let workflow = r#"
defaults: {env: {TZ: Asia/Tokyo}, image: base}
nodes:
  shell: {shell: "date -d @0 +%H:%M", capture: text}
  inline: {shell: "TZ=Asia/Kolkata date -d @0 +%H:%M", capture: text}
  script: {script: "return new Date(0).getHours()"}
"#;
    let place = Place::new();
    assert_eq!(
        outputs(&place.run(workflow, &[]).ok().json()),
        json!({"shell": "09:00", "inline": "05:30", "script": 9})
    );
    place.run(&workflow.replace("Asia/Tokyo", "Asia/Tokio"), &[]).exits(1, &["Asia/Tokio"]);
}

#[test]
fn a_schedule_has_the_date_of_its_zone() {
    let cluster = Cluster::start(0, &[]);
    // These are 25 hours apart, so one of them is never on the date of UTC.
    for (name, zone, hours) in [("east", "Pacific/Kiritimati", 14), ("west", "Pacific/Pago_Pago", -11)] {
        let value = json!(["${{ run.scheduled_at }}", "${{ run.scheduled_date }}"]);
        let schedule = json!({"cron": "* * * * * *", "timezone": zone});
        cluster
            .write("w.yaml", json!({"name": name, "schedule": schedule, "nodes": {"a": {"value": value}}}).to_string());
        cluster.cli(&["schedule", "apply", "w.yaml"]).ok();
        let runs = || cluster.cli(&["list", "--json", "--label", &format!("schedule={name}")]).ok().json_lines();
        eventually("it has fired", || !runs().is_empty());
        let output = &outputs(&cluster.wait(runs()[0]["id"].as_str().unwrap()))["a"];
        let there =
            output[0].as_str().unwrap().parse::<jiff::Timestamp>().unwrap() + jiff::SignedDuration::from_hours(hours);
        assert_eq!(output[1], there.to_string()[..10]);
    }
    let shifted = r#"nodes: {a: {value: "${{ '2026-03-03T21:00:00Z' | date('%F %H:%M', 'Asia/Tokyo', '-1d') }}"}}"#;
    assert_eq!(outputs(&cluster.run(shifted, &[]).ok().json())["a"], "2026-03-03 06:00");
}

#[test]
fn a_large_list_is_read_in_maps_and_loops_and_no_waiting_run_holds_it() {
    let cluster = Cluster::alone(1, &[]);
    let workflow = r#"
nodes:
  list:
    shell: |
      printf '{"run": "%s", "rows": [' "$RUN"
      seq 0 59999 | sed 's/.*/{"id": &, "price": 1.10},/'
      echo 'null]}'
    env: {RUN: "${{ run.id }}"}
    capture: json
  size: {needs: list, value: "${{ nodes.list.output.rows | length }}"}
  some: {needs: list, map: [0, 31234, -2], value: "${{ nodes.list.output.rows[item].id ~ ' ' ~ nodes.list.output.rows[item].price }}"}
  rounds: {needs: list, loop: {state: 20000, until: "${{ state > 20001 }}"}, value: "${{ nodes.list.output.rows[state].id + 1 }}"}
  rest: {needs: [size, some, rounds], sleep: 1h}
"#;
    let peaks = [1, 9].map(|runs| {
        for id in (0..runs).map(|_| cluster.submit(workflow)).collect::<Vec<_>>() {
            cluster.until(&id, "rest", "waiting");
            let nodes = &cluster.get(&id)["nodes"];
            let read = ["size", "some", "rounds"].map(|node| nodes[node]["output"].clone());
            assert_eq!(read, [json!(60_001), json!(["0 1.10", "31234 1.10", "59999 1.10"]), json!(20_002)]);
        }
        cluster.coordinator.peak_memory_bytes()
    });
    // Parsed and kept, each list would take over 25 MiB.
    assert!(peaks[1] - peaks[0] < 100 << 20, "{peaks:?}");
}

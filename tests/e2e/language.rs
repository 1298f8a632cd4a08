use droveway_tests::Place;
use serde_json::json;

use crate::statuses;

#[test]
fn skips_flow_through_joins() {
    let workflow = r#"
nodes:
  a: {echo: 1, when: false}
  b: {needs: a, join: always, echo: {saw: "${{ nodes.a.output }}", status: "${{ nodes.a.status }}"}}
  d: {needs: a, echo: 1}
  e: {needs: d, join: always, shell: echo once, capture: text}
  either: {needs: [a, b], join: any, value: ran}
  neither: {needs: [a, d], join: any, value: ran}
"#;
    let run = Place::new().run(workflow, &[]).ok().json();
    let wanted = json!({"a": "skipped", "b": "succeeded", "d": "skipped", "e": "succeeded", "either": "succeeded", "neither": "skipped"});
    assert_eq!(statuses(&run), wanted);
    assert_eq!(run["nodes"]["b"]["output"], json!({"saw": null, "status": "skipped"}));
    assert_eq!(run["nodes"]["e"]["attempts"], 1);
}

#[test]
fn a_failure_fails_the_run_after_the_other_branches_and_shows_the_end_of_its_log() {
    let workflow = r#"
nodes:
  bad: {shell: "seq 100; echo the cause >&2; exit 7"}
  after: {needs: bad, echo: 1}
  slow: {shell: sleep 0.5}
  either: {needs: [after, slow], join: any, echo: 1}
  cleanup: {needs: bad, join: always, value: "${{ nodes.bad.error.code }}"}
"#;
    let ran = Place::new().run(workflow, &[]).exits(1, &["exited with code 7", "│ 100", "the cause"]);
    assert!(!ran.stderr.contains("│ 50\n"));
    let run = ran.json();
    assert_eq!(
        statuses(&run),
        json!({"bad": "failed", "after": "skipped", "slow": "succeeded", "either": "skipped", "cleanup": "succeeded"})
    );
    assert_eq!(run["nodes"]["bad"]["error"], json!({"code": "exit", "message": "exited with code 7", "exit_code": 7}));
    assert_eq!((&run["status"], &run["nodes"]["cleanup"]["output"]), (&json!("failed"), &json!("exit")));
}

#[test]
fn maps_keep_their_order_and_pass_artifacts() {
    let workflow = r#"
nodes:
  none: {map: [], echo: 1}
  print: {needs: none, run: [echo, "${{ nodes.none.output }}"], capture: text}
  each:
    map: [0.4, 0.2, 0]
    env: {PAUSE: "${{ item }}", INDEX: "${{ index }}"}
    shell: sleep $PAUSE; mkdir /out/d; echo $INDEX > /out/d/n; echo $PAUSE
    capture: json
  gather: {needs: [each, none], shell: "cd /in; ls; grep -r . each | sort", capture: lines}
"#;
    let nodes = &Place::new().run(workflow, &[]).ok().json()["nodes"];
    assert_eq!(nodes["print"]["output"], "[]");
    assert_eq!(nodes["each"]["output"], json!([0.4, 0.2, 0]));
    assert_eq!(nodes["gather"]["output"], json!(["each", "none", "each/0/d/n:0", "each/1/d/n:1", "each/2/d/n:2"]));
}

#[test]
fn parallel_bounds_the_items_that_run_at_once() {
    let workflow = r#"
nodes:
  each:
    map: ${{ range(6) }}
    parallel: 2
    shell: a=$(cut -d' ' -f1 /proc/uptime); sleep 0.4; echo "[$a, $(cut -d' ' -f1 /proc/uptime)]"
    capture: json
"#;
    let spans: Vec<(f64, f64)> =
        serde_json::from_value(Place::new().run(workflow, &[]).ok().json()["nodes"]["each"]["output"].take()).unwrap();
    let most = spans.iter().map(|(at, _)| spans.iter().filter(|(from, to)| from <= at && at < to).count()).max();
    assert_eq!(most, Some(2), "{spans:?}");
}

#[test]
fn text_stays_as_written() {
    let workflow = r#"
inputs:
  settings: {default: {country: NO, mode: on}}
  text: {type: string}
  big: {type: integer}
nodes:
  y: {run: [sh, -c, 'echo "$0 $1 $2 $V $W"', 1.10, 010, 1e9999], env: {V: 1.10, W: NO}, capture: text}
  quoted: {shell: 'echo "$TEXT"', env: {TEXT: "${{ inputs.text }}"}, capture: lines}
  once: {shell: 'cat "$DROVEWAY_INPUT" > "$DROVEWAY_OUTPUT"', with: {text: "${{ '${{ 1 + 1 }}' }}", big: "${{ inputs.big }}"}}
outputs:
  settings: ${{ inputs.settings }}
  again: ${{ nodes.once.output }}
"#;
    let attack = "a'; echo INJECTED; echo 'b";
    let run =
        Place::new().run(workflow, &["-i", &format!("text={attack}"), "-i", "big=18446744073709551615"]).ok().json();
    assert_eq!(run["nodes"]["y"]["output"], "1.10 010 1e9999 1.10 NO");
    assert_eq!(run["nodes"]["quoted"]["output"], json!([attack]));
    assert_eq!(
        run["outputs"],
        json!({"settings": {"country": "NO", "mode": "on"}, "again": {"text": "${{ 1 + 1 }}", "big": u64::MAX}})
    );
}

#[test]
fn retries_timeouts_and_bad_outputs() {
    let workflow = r#"
nodes:
  third: {shell: 'echo try $DROVEWAY_ATTEMPT; test $DROVEWAY_ATTEMPT = 3', retry: {attempts: 5, backoff: 10ms}}
  never: {shell: exit 1, retry: {attempts: 2, backoff: 10ms}}
  slow: {shell: sleep 600, timeout: 200ms}
  garbled: {shell: echo words, capture: json}
  absent: {run: [no-such-program]}
  missing-key: {needs: third, value: "${{ nodes.third.output.nothing }}"}
"#;
    let place = Place::new();
    let run = place.run(workflow, &[]).exits(1, &["no-such-program", "not in the image"]).json();
    let seen = |id: &str| {
        (run["nodes"][id]["attempts"].as_u64().unwrap(), run["nodes"][id]["error"]["code"].as_str().unwrap_or("none"))
    };
    let wanted = [(3, "none"), (2, "exit"), (1, "timeout"), (1, "output"), (1, "start"), (1, "expression")];
    assert_eq!(["third", "never", "slow", "garbled", "absent", "missing-key"].map(seen), wanted);
    let id = run["id"].as_str().unwrap();
    assert_eq!(place.cli(&["logs", id, "third"]).ok().stdout, "try 3\n");
    assert_eq!(place.cli(&["logs", id, "third", "--attempt", "1"]).ok().stdout, "try 1\n");
}

#[test]
fn the_source_leaves_out_what_is_ignored_or_secret() {
    let place = Place::new();
    let files = [
        (".gitignore", "*.log\n"),
        (".drovewayignore", "big/\n"),
        ("a.log", ""),
        ("big/x", ""),
        (".env", ""),
        (".git/HEAD", ""),
        ("d/.env", ""),
        ("d/kept", ""),
    ];
    files.into_iter().for_each(|(name, content)| place.write(name, content));
    let run = place.run("nodes: {list: {shell: 'cd /src; find . -type f | sort', capture: lines}}", &[]).ok().json();
    assert_eq!(
        run["nodes"]["list"]["output"],
        json!(["./.drovewayignore", "./.gitignore", "./d/kept", "./workflow.yaml"])
    );
}

#[test]
fn files_as_editors_save_them_give_the_same_result() {
    let place = Place::new();
    let yaml = "nodes:\n  a:\n    shell: |\n      printf '%s' \"$V\"\n      echo\n    env:\n      V: \"é😀\"\n    capture: text\n";
    let json = "{\n\t\"nodes\": {\n\t\t\"a\": {\"value\": \"\\u00e9\\ud83d\\ude00\"}\n\t}\n}";
    for text in [yaml, json] {
        for variant in [text.to_owned(), format!("\u{feff}{}", text.replace('\n', "\r\n"))] {
            assert_eq!(place.run(&variant, &[]).ok().json()["nodes"]["a"]["output"], "é😀", "{variant}");
        }
    }
}

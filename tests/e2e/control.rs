//! Failures, timeouts, approvals, the cache and `resume`.

use droveway_tests::{Cluster, Place};
use serde_json::json;

use crate::{event_types, statuses};

const RANDOM: &str = "shell: cat /proc/sys/kernel/random/uuid, capture: text";

#[test]
fn allowed_failures_assertions_and_listed_retries() {
    let workflow = r#"
inputs: {n: {default: 0}}
nodes:
  lint: {shell: exit 3, allow_failure: true}
  after: {needs: lint, value: "${{ nodes.lint.error.exit_code }}"}
  guarded: {assert: {that: "${{ inputs.n > 0 }}", message: "n is ${{ inputs.n }}"}, shell: echo ran, allow_failure: true}
  listed: {shell: exit 75, retry: {attempts: 3, backoff: 0s, on: [75, timeout]}, allow_failure: true}
  unlisted: {shell: exit 1, retry: {attempts: 3, backoff: 0s, on: [75, timeout]}, allow_failure: true}
  nap: {sleep: "${{ inputs.n + 50 }}ms"}
"#;
    let nodes = &Place::new().run(workflow, &[]).ok().json()["nodes"];
    assert_eq!(
        (&nodes["after"]["output"], &nodes["guarded"]["error"]),
        (&json!(3), &json!({"code": "assert", "message": "n is 0"}))
    );
    assert_eq!(
        (&nodes["listed"]["attempts"], &nodes["unlisted"]["attempts"], &nodes["nap"]["status"]),
        (&json!(3), &json!(1), &json!("succeeded"))
    );
}

#[test]
fn with_fail_fast_what_has_started_finishes_and_nothing_else_starts() {
    let cluster = Cluster::start(1, &[]);
    let id = cluster.submit(
        r#"
fail_fast: true
nodes:
  gate: {approval: {}}
  started: {shell: "echo up; sleep 3"}
  next: {needs: started, join: always, echo: 1}
  unserved: {echo: 1, queue: nobody}
  asleep: {sleep: 1h}
finally:
  report: {echo: "${{ [run.status, run.errors[0].node, run.errors[0].code, nodes.started.status] }}"}
"#,
    );
    cluster.until_logged(&id, "started", "up");
    cluster.cli(&["reject", &id, "gate", "--comment", "not today"]).ok();
    let run = cluster.wait(&id);
    let wanted = json!({"gate": "failed", "started": "succeeded", "next": "skipped", "unserved": "skipped", "asleep": "cancelled", "report": "succeeded"});
    assert_eq!(statuses(&run), wanted);
    assert_eq!(run["nodes"]["report"]["output"], json!(["failed", "gate", "rejected", "succeeded"]));
    assert_eq!(run["error"]["message"], "gate: rejected by admin: not today");
}

#[test]
fn finally_runs_after_a_timeout_and_after_a_cancellation_unless_that_is_forced() {
    let cluster = Cluster::start(1, &[]);
    let body = "nodes: {slow: {shell: sleep 600}}\nfinally: {tidy: {echo: '${{ run.status }}'}, linger: {needs: tidy, sleep: 1h, when: '${{ run.status == \"cancelled\" }}'}}";
    let run = cluster.run(&format!("timeout: 300ms\n{body}"), &[]).exits(1, &["timeout of 300ms"]).json();
    assert_eq!(
        (&run["error"]["code"], &run["nodes"]["slow"]["status"], &run["nodes"]["tidy"]["output"]),
        (&json!("timeout"), &json!("cancelled"), &json!("failed"))
    );

    let id = cluster.submit(body);
    cluster.cli(&["cancel", &id]).ok();
    assert!(cluster.until(&id, "linger", "waiting")["reason"].as_str().unwrap().starts_with("sleeping for another"));
    cluster.cli(&["cancel", &id]).ok();
    assert_eq!(cluster.get(&id)["nodes"]["linger"]["status"], "waiting");
    cluster.cli(&["cancel", &id, "--force"]).ok();
    let run = cluster.wait(&id);
    assert_eq!((&run["status"], &run["nodes"]["tidy"]["output"]), (&json!("cancelled"), &json!("cancelled")));

    let inner = "nodes: {g: {timeout: 100ms, graph: {nodes: {s: {sleep: 1h}}}}, expires: {approval: {timeout: 100ms}}}";
    let nodes = &cluster.run(inner, &[]).exits(1, &[]).json()["nodes"];
    assert_eq!([&nodes["g"]["error"]["code"], &nodes["expires"]["error"]["code"]], ["timeout", "timeout"]);
}

#[test]
fn after_one_approval_and_a_restart_the_run_waits_for_the_other() {
    let mut cluster = Cluster::start(1, &[]);
    let id = cluster.submit("nodes: {a: {echo: 1}, left: {needs: a, approval: {payload: l}}, b: {map: [r], graph: {nodes: {right: {approval: {payload: '${{ item }}'}}}}}}");
    cluster.until(&id, "left", "waiting");
    cluster.cli(&["approve", &id, "left"]).ok();
    cluster.restart_coordinator();
    let run = cluster.get(&id);
    assert_eq!((&run["status"], &run["nodes"]["left"]["output"]["payload"]), (&json!("running"), &json!("l")));
    assert_eq!(run["nested"]["b[0].right"]["reason"], "waiting for approval");
    cluster.cli(&["reject", &id, "left"]).exits(2, &["already been decided"]);
    cluster.cli(&["approve", &id, "b[0].right"]).ok();
    assert_eq!(cluster.wait(&id)["status"], "succeeded");
    assert_eq!(event_types(&cluster, &id, "left"), ["node.waiting", "node.approved", "node.succeeded"]);
}

#[test]
fn at_most_once_is_not_repeated_when_its_worker_is_lost() {
    let mut cluster = Cluster::start(1, &[]);
    let id =
        cluster.submit("nodes: {pay: {at_most_once: true, retry: {attempts: 3}, shell: 'echo paying; sleep 600'}}");
    cluster.until_logged(&id, "pay", "paying");
    cluster.workers[0].restart();
    let node = &cluster.wait(&id)["nodes"]["pay"];
    assert_eq!((&node["error"]["code"], &node["attempts"]), (&json!("outcome_unknown"), &json!(1)));
}

#[test]
fn the_cache_serves_only_the_same_task_and_only_within_its_time() {
    let cluster = Cluster::start(1, &[]);
    let workflow = r#"
inputs: {items: {default: [1, 2]}}
nodes:
  each: {map: "${{ inputs.items }}", with: "${{ item }}", cache: {ttl: 1h}, shell: "cat /proc/sys/kernel/random/uuid | tee /out/id", capture: text}
  copy: {needs: each, cache: {ttl: 1h}, shell: cat /in/each/0/id, capture: text}
  brief: {cache: {ttl: 1ms}, shell: cat /proc/sys/kernel/random/uuid, capture: text}
"#;
    let run = |args: &[&str]| cluster.run(workflow, args).ok().json()["nodes"].take();
    let (first, same, other) = (run(&[]), run(&[]), run(&["-i", "items=[3, 2]"]));
    assert_eq!(
        (&same["each"]["output"], &same["copy"]["cached"], &same["copy"]["attempts"]),
        (&first["each"]["output"], &json!(true), &json!(0))
    );
    assert_ne!(same["brief"]["output"], first["brief"]["output"]);
    assert_eq!(other["each"]["output"][1], first["each"]["output"][1]);
    assert!(
        other["copy"]["output"] == other["each"]["output"][0] && other["copy"]["output"] != first["copy"]["output"]
    );
    cluster.write("script.sh", "the source has changed");
    assert_ne!(run(&[])["each"]["output"][0], first["each"]["output"][0]);
}

#[test]
fn resume_reruns_only_what_did_not_succeed() {
    let workflow = |items: &str| {
        format!(
            r#"
nodes:
  first: {{{RANDOM}}}
  each:
    needs: first
    map: {items}
    parallel: 1
    run: [sh, -ec, 'test $0 != bad; test $0$DROVEWAY_ATTEMPT != flaky1; cat /proc/sys/kernel/random/uuid', "${{{{ item }}}}"]
    capture: text
  last: {{needs: each, value: done}}
finally:
  report: {{value: "${{{{ run.status }}}}"}}
"#
        )
    };
    let (local, cluster) = (Place::new(), Cluster::start(1, &[]));
    for place in [&local, &cluster] {
        let failed = place.run(&workflow("[a, b, flaky, bad]"), &[]).exits(1, &["each[2]"]).json();
        let id = failed["id"].as_str().unwrap();
        let log = |path| place.cli(&["logs", id, path]).ok().stdout.trim().to_owned();
        let again = place.cli(&["resume", id, "--json"]).exits(1, &["each[3]"]).json();
        assert_eq!(again["nodes"]["each"]["items"], json!({"total": 4, "succeeded": 3, "failed": 1}));
        let before = ["each[0]", "each[1]", "each[2]"].map(log);

        place.write("fixed.yaml", workflow("[a, changed, flaky, good]"));
        let run = place.cli(&["resume", id, "--with", "fixed.yaml", "--json"]).ok().json();
        let each = &run["nodes"]["each"]["output"];
        assert!(each[0] == before[0] && each[1] != before[1] && each[2] == before[2], "{each} {before:?}");
        assert_eq!(
            (&run["nodes"]["first"], &run["nodes"]["report"]["output"]),
            (&failed["nodes"]["first"], &json!("succeeded"))
        );
        assert_eq!(event_types(place, id, "")[..4], ["run.started", "run.failed", "run.resumed", "run.started"]);
        place.cli(&["resume", id]).exits(2, &["nothing to resume"]);
    }
}

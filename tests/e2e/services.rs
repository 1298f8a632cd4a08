//! Containers that run beside a task.

use droveway_tests::{Cluster, Place, WorkerKind, eventually, processes_with};
use serde_json::json;

use crate::workers::{assert_fails, assert_outputs, with_worker};
use crate::{debian, sleeping, unique_seconds};

const SERVERS: &str = r#"
defaults: {image: test-postgres, capture: lines}
nodes:
  curl:
    shell: curl -fsS http://web/ http://127.0.0.1/
    services: &nginx
      web: {image: test-nginx, ready: {port: 80}}
  curl_beside_a_proxy:
    run: [curl, -fsS, "http://web/"]
    network: {allow: [unused.test]}
    services: *nginx
  psql:
    shell: |
      psql -h db -U postgres -qAt -c 'create table t as select generate_series(1, 100) n' -c 'select sum(n) from t'
      PGPASSWORD=wrong psql -h db -U postgres -c 'select 1' 2> refusal || grep -om 1 'password authentication failed' refusal
    env: {PGPASSWORD: sesame}
    services:
      db:
        image: test-postgres
        user: postgres
        env: {POSTGRES_PASSWORD: sesame}
        resources: {memory: 256MiB}
        ready: {run: [pg_isready, -h, 127.0.0.1], timeout: 100s}
"#;

fn nginx_and_postgres_answer(cluster: &Cluster, kind: WorkerKind) {
    // With many ids, the entrypoint drops root by itself.
    let user = if kind.has_many_ids() { "" } else { "user: postgres" };
    let run = cluster.run(&SERVERS.replace("user: postgres", user), &[]).json();
    let wanted = json!({
        "curl": ["hello from nginx", "hello from nginx"],
        "curl_beside_a_proxy": ["hello from nginx"],
        "psql": ["5050", "password authentication failed"],
    });
    assert_outputs(cluster, &run, wanted);
    let id = run["id"].as_str().unwrap();
    cluster.cli(&["logs", id, "curl"]).exits(0, &["[web] 127.0.0.1 - - ", "\"GET / HTTP/1.1\" 200"]);
    cluster.cli(&["logs", id, "psql"]).exits(0, &["[db] Success.", "ready to accept connections"]);
}

const HELPER: &str = r#"
nodes:
  first: {shell: echo from a need > /out/note}
  task:
    needs: first
    args: [sh, -c, 'echo "${KEY:-no key}, ${WORD:-no word}"; test ! -e /tmp/up']
    capture: text
    services:
      helper:
        image: base
        args: [sh, -c, 'cat /src/note /in/first/note; echo "$WORD $KEY" >&2; touch /tmp/up; exec sleep SECONDS']
        env: {WORD: key}
        secrets: [KEY]
        ready: {run: test -e /tmp/up}
"#;

fn a_service_has_the_tasks_files_and_its_own_secrets(cluster: &Cluster) {
    let seconds = unique_seconds();
    cluster.write("note", "from the source\n");
    cluster.write("w.yaml", HELPER.replace("SECONDS", &seconds));
    let run = cluster.cli_with(&[("KEY", "open-sesame")], "", &["run", "w.yaml", "--secret", "KEY", "--json"]).json();
    assert_outputs(cluster, &run, json!({"task": "no key, no word"}));
    assert_eq!(processes_with(&seconds), 0);
    let log = cluster.cli(&["logs", run["id"].as_str().unwrap(), "task"]);
    assert!(!log.stdout.contains("[helper]") && !log.stderr.contains("open-sesame"), "{log:?}");
    log.exits(0, &["[helper] from the source\n", "[helper] from a need\n", "[helper] key ***\n"]);
}

const BROKEN: &str = r#"
nodes:
  exits:
    shell: echo the task ran
    services:
      sound: {image: base, args: [sleep, "SECONDS"], ready: {run: ["true"]}}
      quitter: {image: base, args: [sh, -c, 'seq 5000; echo "last word: $((6 * 7))"; exit 3'], ready: {port: 80}}
  closed_port:
    shell: echo the task ran
    services:
      deaf: {image: base, args: &idle [sh, -c, 'echo "waiting for $((6 * 7))"; exec sleep SECONDS'], ready: {port: 80, timeout: 5s}}
  hung_check:
    shell: echo the task ran
    services:
      slow: {image: base, args: *idle, ready: {run: [sleep, "SECONDS"], timeout: 5s}}
"#;

fn a_service_that_never_gets_ready_fails_the_task(cluster: &Cluster) {
    let seconds = unique_seconds();
    let run = cluster.run(&BROKEN.replace("SECONDS", &seconds), &[]).exits(1, &[]).json();
    assert_fails(&run, "exits", "start", &["quitter", "last word: 42"]);
    assert_fails(&run, "closed_port", "start", &["deaf", "waiting for 42"]);
    assert_fails(&run, "hung_check", "start", &["slow", "waiting for 42"]);
    assert_eq!(processes_with(&seconds), 0);
    for node in ["exits", "closed_port", "hung_check"] {
        assert_eq!(cluster.cli(&["logs", run["id"].as_str().unwrap(), node]).ok().stdout, "", "{node}");
    }
}

fn a_cancel_ends_the_services_too(cluster: &Cluster) {
    let seconds = unique_seconds();
    let service = json!({"image": "base", "args": ["sleep", seconds], "ready": {"run": ["true"]}});
    let node = json!({"shell": "echo up; sleep 600", "services": {"idle": service}});
    let id = cluster.submit(&json!({"nodes": {"a": node}}).to_string());
    cluster.until_logged(&id, "a", "up");
    sleeping(&seconds);
    cluster.cli(&["cancel", &id]).ok();
    eventually("the service has ended", || processes_with(&seconds) == 0);
}

fn services_serve_their_task_and_end_with_it(kind: WorkerKind) {
    with_worker(debian::place(), kind, |cluster| {
        nginx_and_postgres_answer(cluster, kind);
        a_service_has_the_tasks_files_and_its_own_secrets(cluster);
        a_service_that_never_gets_ready_fails_the_task(cluster);
        a_cancel_ends_the_services_too(cluster);
    });
}

#[test]
fn services_serve_their_task_and_end_with_it_under_a_root_worker() {
    services_serve_their_task_and_end_with_it(WorkerKind::Root);
}

#[test]
fn services_serve_their_task_and_end_with_it_under_a_worker_with_a_range_of_ids() {
    services_serve_their_task_and_end_with_it(WorkerKind::Range);
}

#[test]
fn services_serve_their_task_and_end_with_it_under_a_worker_with_one_id() {
    services_serve_their_task_and_end_with_it(WorkerKind::OneId);
}

#[test]
fn a_service_with_no_image_is_refused_by_name() {
    let place = Place::empty();
    place
        .write("w.yaml", "defaults: {image: python}\nnodes: {a: {shell: ls, services: {ledger: {ready: {port: 80}}}}}");
    place.cli(&["check", "w.yaml"]).exits(2, &["ledger", "image"]);
    place.write("w.yaml", "nodes: {a: {shell: ls, services: {ledger: {image: python, ready: {port: 80}}}}}");
    place.cli(&["check", "w.yaml"]).ok();
}

#[test]
fn a_service_that_stops_its_own_probe_still_ends_on_time() {
    let service = json!({
        "image": "base",
        "args": ["sh", "-c", "while :; do kill -STOP -1; done 2>/dev/null"],
        "ready": {"run": "sleep 1", "timeout": "2s"},
    });
    let workflow = json!({"nodes": {"a": {"shell": "true", "services": {"rude": service}}}});
    let run = Place::new().run(&workflow.to_string(), &[]).json();
    assert_fails(&run, "a", "start", &["rude", "within 2s"]);
}

#[test]
fn a_service_whose_program_is_missing_fails_the_task_though_it_has_no_probe() {
    let workflow = "nodes: {a: {shell: 'true', services: {web: {image: base, args: [absent]}}}}";
    assert_fails(&Place::new().run(workflow, &[]).json(), "a", "start", &["web", "\"absent\" is not in"]);
}

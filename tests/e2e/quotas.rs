//! Namespaces that share a cluster: their turns, their quotas and their metrics.

use droveway_tests::{Cluster, Ran, eventually, tool};
use serde_json::{Value, json};

use crate::web;

fn set(cluster: &Cluster, options: &[&str]) {
    cluster.cli(&[&["quota", "set", "default"], options].concat()).ok();
}

fn submit_in(cluster: &Cluster, namespace: &str, workflow: &str, more: &[&str]) -> Ran {
    cluster.write("w.yaml", workflow);
    cluster.cli(&[&["submit", "w.yaml", "--namespace", namespace], more].concat())
}

/// When the tasks of a run have started, by its coordinator's clock.
fn starts(cluster: &Cluster, namespace: &str, id: &str) -> Vec<jiff::Timestamp> {
    let events = cluster.cli(&["events", id, "--json", "--namespace", namespace]).ok().json_lines();
    let is_a_start = |event: &&Value| event["type"] == "droveway.node.started" && event["data"]["attempts"] != 0;
    events.iter().filter(is_a_start).map(|event| event["time"].as_str().unwrap().parse().unwrap()).collect()
}

/// On PostgreSQL, `default` and `red` have different owners.
fn two_namespaces(options: &[&str]) -> Cluster {
    let cluster = Cluster::start(0, options);
    if !cluster.peers.is_empty() {
        cluster.owner_of("red");
        cluster.until_shares(&[1, 1]);
    }
    cluster
}

#[test]
fn namespaces_take_turns_by_weight_whatever_their_priorities() {
    let mut cluster = two_namespaces(&[]);
    set(&cluster, &["--weight", "3"]);
    let [heavy, light] = [("default", 0), ("red", 100)].map(|(namespace, priority)| {
        let workflow =
            format!("{{priority: {priority}, nodes: {{a: {{map: '${{{{ range(90) }}}}', run: [sleep, 0.05]}}}}}}");
        submit_in(&cluster, namespace, &workflow, &[]).ok().stdout.trim().to_owned()
    });
    cluster.add_worker(&["--slots", "4"]);
    cluster.wait(&heavy);
    let last = *starts(&cluster, "default", &heavy).iter().max().unwrap();
    let meanwhile = starts(&cluster, "red", &light).iter().filter(|start| **start <= last).count();
    assert!((15..=50).contains(&meanwhile), "{meanwhile} tasks of red started beside 90 of default");
}

#[test]
fn the_stuck_runs_of_one_namespace_hold_up_no_other() {
    let cluster = Cluster::alone(1, &[]);
    let stuck = "nodes: {a: {echo: 1, queue: nobody}}";
    cluster.write("in.jsonl", "{}\n".repeat(300));
    for _ in 0..40 {
        submit_in(&cluster, "red", stuck, &["--batch", "in.jsonl"]).ok();
    }
    submit_in(&cluster, "blue", "nodes: {a: {echo: 1}}", &["--batch", "in.jsonl", "--wait"])
        .exits(0, &["300 succeeded"]);
}

#[test]
fn tasks_wait_for_a_quota_and_say_which() {
    let mut cluster = Cluster::start(1, &[]);
    let sleeper = "nodes: {a: {run: [sleep, 600], resources: {memory: 64MiB, cpu: 0.25}}}";
    for (quota, limit, used) in
        [("running-tasks", "1", "1 of 1"), ("memory", "100MiB", "64.0 MiB of 100.0 MiB"), ("cpu", "0.4", "0.25 of 0.4")]
    {
        let option = format!("--{quota}");
        set(&cluster, &[&option, limit]);
        let first = cluster.submit(sleeper);
        cluster.until(&first, "a", "running");
        let second = cluster.submit(sleeper);
        if quota == "running-tasks" {
            cluster.restart_coordinator();
        }
        let third = cluster.submit(sleeper);
        submit_in(&cluster, "red", "nodes: {a: {run: ['true'], resources: {memory: 64MiB}}}", &["--wait"]).ok();
        let reason = format!("waiting for the namespace's quota `{quota}` ({used} in use)");
        assert_eq!(cluster.until(&second, "a", "queued")["reason"], reason);
        cluster.cli(&["cancel", &first]).ok();
        cluster.until(&second, "a", "running");
        assert_eq!(cluster.get(&third)["nodes"]["a"]["reason"], reason);
        set(&cluster, &[&option, "unlimited"]);
        cluster.until(&third, "a", "running");
        cluster.cli(&["cancel", "--status", "running"]).ok();
        cluster.cli(&["wait", &second, &third]).exits(1, &[]);
    }
}

#[test]
fn work_that_a_quota_never_allows_is_refused_or_fails_at_once() {
    let cluster = Cluster::start(1, &[]);
    let queued = cluster.submit("nodes: {a: {echo: 1, queue: gpu}}");
    cluster.until(&queued, "a", "queued");
    set(&cluster, &["--task-memory", "1GiB", "--task-cpu", "1", "--queues", "default, bulk", "--volumes", ""]);
    assert_eq!(cluster.wait(&queued)["error"]["code"], "quota");
    let fixed = [
        ("resources: {memory: 2GiB}", "`task-memory` is 1.0 GiB"),
        ("resources: {cpu: 1.5}", "`task-cpu` is 1"),
        ("queue: gpu", "`queues` does not have the queue gpu"),
        ("volumes: {data: /data}", "`volumes` does not have the volume data"),
    ];
    for (setting, refusal) in fixed {
        cluster.run(&format!("nodes: {{a: {{run: ['true'], {setting}}}}}"), &[]).exits(2, &["`a`", refusal]);
    }
    assert_eq!(cluster.cli(&["list", "--json"]).ok().json_lines().len(), 1);
    for (setting, refusal) in
        [("resources: {memory: '${{ 1 + 1 }}GiB'}", fixed[0].1), ("queue: g${{ 'pu' }}", fixed[2].1)]
    {
        let run =
            cluster.run(&format!("nodes:\n a:\n  run: ['true']\n  retry: {{attempts: 3}}\n  {setting}"), &[]).json();
        assert_eq!((&run["error"]["code"], &run["nodes"]["a"]["attempts"]), (&json!("quota"), &json!(1)));
        assert!(run["error"]["message"].as_str().unwrap().contains(refusal), "{run}");
    }
    cluster.run("nodes: {a: {run: ['true'], resources: {memory: 1GiB}}}", &[]).ok();
}

#[test]
fn runs_past_the_quota_are_refused_until_some_have_ended() {
    let cluster = Cluster::start(0, &[]);
    let sleeper = "nodes: {a: {sleep: 1h}}";
    let cancelled = cluster.submit(sleeper);
    cluster.cli(&["cancel", &cancelled]).ok();
    cluster.wait(&cancelled);
    set(&cluster, &["--active-runs", "3"]);
    cluster.write("in.jsonl", "{}\n".repeat(5));
    let batch = ["--batch", "in.jsonl", "--key", "k"];
    let refusal = "its quota `active-runs` of 3";
    submit_in(&cluster, "default", sleeper, &batch).exits(2, &["3 of 5 rows were accepted", refusal]);
    submit_in(&cluster, "default", sleeper, &[]).exits(2, &[refusal]);
    cluster.cli(&["resume", &cancelled, "--detach"]).exits(2, &[refusal]);
    submit_in(&cluster, "red", sleeper, &[]).ok();
    cluster.write("s.yaml", "{name: often, schedule: {cron: '* * * * * *'}, nodes: {a: {value: 1}}}");
    cluster.cli(&["schedule", "apply", "s.yaml"]).ok();
    eventually("the schedule says why it waits", || cluster.cli(&["schedule", "list"]).stderr.contains(refusal));
    cluster.cli(&["schedule", "rm", "often"]).ok();
    cluster.cli(&["batch", "cancel", "k"]).ok();
    cluster.cli(&["batch", "wait", "k"]).exits(1, &[]);
    submit_in(&cluster, "default", sleeper, &batch).exits(0, &["3 had their runs already"]);
}

#[test]
fn bytes_past_the_quota_are_refused_from_clients_and_from_tasks() {
    let mut cluster = Cluster::start(1, &[]);
    let writing = |bytes: u32| format!("nodes: {{a: {{shell: head -c {bytes} /dev/urandom > /out/noise}}}}");
    cluster.run(&writing(1), &[]).ok();
    let sizes = tool(&cluster.blobs(), &["find", "-mindepth", "2", "-type", "f", "-printf", "%s\n"]);
    let stored: u64 = sizes.lines().map(|size| size.parse::<u64>().unwrap()).sum();
    set(&cluster, &["--stored-bytes", &(stored + 3_000_000).to_string()]);
    cluster.run(&writing(2_000_000), &[]).ok();
    let error = cluster.run(&writing(2_000_000), &[]).exits(1, &[]).json()["error"].take();
    assert!(error["code"] == "quota" && error["message"].as_str().unwrap().contains("`stored-bytes`"), "{error}");
    let talkative = cluster.run("nodes: {a: {shell: head -c 2000000 /dev/urandom}}", &[]).ok().json();
    assert!(talkative["warnings"][0].as_str().unwrap().contains("its log was not kept"), "{talkative}");
    cluster.restart_coordinator();
    let blobs = || tool(&cluster.blobs(), &["find", "-size", "+1500k"]);
    let before = blobs();
    cluster.write("noise", std::iter::repeat_with(|| fastrand::u8(..)).take(2_000_000).collect::<Vec<_>>());
    cluster.run(&writing(1), &[]).exits(2, &["`stored-bytes`"]);
    assert_eq!(blobs(), before);
    set(&cluster, &["--stored-bytes", "unlimited"]);
    cluster.run(&writing(1), &[]).ok();
}

#[test]
fn only_a_token_of_the_cluster_sets_quotas_and_sees_those_of_others() {
    let cluster = two_namespaces(&["--http", &web::address()]);
    set(&cluster, &["--weight", "2"]);
    cluster.cli(&["quota", "set", "red", "--running-tasks", "5", "--cpu", "1.5"]).ok();
    let changed =
        cluster.cli(&["quota", "set", "red", "--queues", "default", "--cpu", "unlimited", "--json"]).ok().json();
    let kept = ["namespace", "weight", "running_tasks", "cpu", "queues"].map(|field| &changed[field]);
    assert_eq!(json!(kept), json!(["red", 1, 5, null, ["default"]]));
    assert_eq!(cluster.cli(&["quota", "list", "--json"]).ok().json_lines().len(), 2);
    let bearer = web::bearer(&cluster, "red", "admin");
    let as_red = |args: &[&str]| cluster.cli_with(&[("DROVEWAY_TOKEN", bearer.rsplit(' ').next().unwrap())], "", args);
    assert_eq!(as_red(&["quota", "list", "--json"]).ok().json_lines(), [changed]);
    as_red(&["quota", "set", "--weight", "1000"]).exits(3, &["whole cluster"]);

    submit_in(&cluster, "red", "nodes: {a: {map: [1, 2, 3], echo: 1}}", &[]).ok();
    let http = cluster.http(if cluster.peers.is_empty() { 0 } else { cluster.owner_of("red") });
    let scrape = |headers: &[String]| web::request(&http, "GET /metrics", headers, "");
    let of_the_cluster = [format!("Authorization: Bearer {}", cluster.token("admin"))];
    let backlog = "droveway_namespace_backlog{namespace=\"red\"} 3";
    eventually("the backlog shows", || scrape(&of_the_cluster).1.contains(backlog));
    let named = scrape(&of_the_cluster).1;
    assert!(named.contains("droveway_namespace_quota{namespace=\"red\",quota=\"running-tasks\"} 5"), "{named}");
    cluster.write("metrics.txt", &named);
    let promtool = crate::installed("tools/bin/promtool");
    tool(&cluster.path("project"), &["sh", "-c", "\"$0\" check metrics < metrics.txt", &promtool]);
    for open in
        [scrape(&[]), scrape(&["Authorization: Basic cHJveHk6b3du".to_owned()]), scrape(std::slice::from_ref(&bearer))]
    {
        assert!(open.0 == 200 && !open.1.contains("\"red\""));
    }
}

#[test]
fn expressions_and_calls_make_neither_queues_nor_runs_without_end() {
    let cluster = Cluster::start(0, &[]);
    let id = cluster.submit("nodes: {a: {map: '${{ range(501) }}', echo: 1, queue: 'q${{ item }}'}}");
    let error = cluster.wait(&id)["error"].take();
    assert!(error["message"].as_str().unwrap().contains("500 different queues"), "{error}");

    cluster.write("idle.yaml", "{name: idle, nodes: {a: {sleep: 1h}}}");
    cluster.cli(&["register", "idle.yaml"]).ok();
    set(&cluster, &["--active-runs", "1"]);
    let id = cluster.submit("nodes: {a: {map: '${{ range(1002) }}', call: idle}}");
    let error = cluster.until(&id, "a[1001]", "failed")["error"].take();
    assert!(error["code"] == "quota" && error["message"].as_str().unwrap().contains("`active-runs`"), "{error}");
}

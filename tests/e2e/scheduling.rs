//! Who goes first, and who may run beside whom.

use droveway_tests::{Cluster, eventually, processes_with};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{event_types, unique_seconds};

/// When each attempt of a run started and ended, by the coordinator's clock.
fn spans(cluster: &Cluster, id: &str) -> Vec<(i64, i64)> {
    let events = cluster.cli(&["events", id, "--json"]).ok().json_lines();
    let time = |event: &Value| event["time"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_millisecond();
    let starts = events
        .iter()
        .enumerate()
        .filter(|(_, event)| event["type"] == "droveway.node.started" && event["data"]["attempts"] != 0);
    starts
        .map(|(index, start)| {
            (time(start), time(events[index + 1..].iter().find(|end| end["subject"] == start["subject"]).unwrap()))
        })
        .collect()
}

fn most_at_once(spans: &[(i64, i64)]) -> usize {
    spans.iter().map(|(at, _)| spans.iter().filter(|(from, to)| from <= at && at < to).count()).max().unwrap()
}

#[test]
fn higher_priority_goes_first_and_a_small_run_overtakes_a_large_one() {
    let mut cluster = Cluster::start(0, &[]);
    cluster.add_worker(&["--slots", "1"]);
    let blocker = cluster.submit("nodes: {a: {shell: sleep 600}}");
    cluster.until(&blocker, "a", "running");
    let task = "run: [sleep, 0.02]";
    let workflows = [
        format!("priority: -1\nnodes: {{a: {{{task}}}}}"),
        format!("nodes: {{a: {{map: '${{{{ range(30) }}}}', {task}}}}}"),
        format!("nodes: {{a: {{{task}}}}}"),
        format!("nodes: {{a: {{priority: 5, resources: {{memory: 64MiB}}, {task}}}}}"),
    ];
    let ids = workflows.map(|workflow| cluster.submit(&workflow));
    assert_eq!(cluster.get(&ids[2])["nodes"]["a"]["reason"], "waiting for a free slot on queue default");
    cluster.cli(&["cancel", &blocker]).ok();
    cluster.wait(&ids[0]);
    let mut starts: Vec<_> = ids
        .iter()
        .enumerate()
        .flat_map(|(run, id)| spans(&cluster, id).into_iter().map(move |span| (span, run)))
        .collect();
    starts.sort();
    let order: Vec<_> = starts.iter().map(|(_, run)| *run).collect();
    assert_eq!((&order[..4], order[32]), (&[3, 1, 2, 1][..], 0));
}

#[test]
fn under_a_limit_of_one_a_cancelled_waiter_never_starts_and_the_next_follows() {
    let node = "shell: 'echo up; sleep 600'";
    for workflow in [
        format!("nodes: {{a: {{concurrency: {{key: db}}, {node}}}}}"),
        format!("concurrency: {{key: db}}\nnodes: {{a: {{{node}}}}}"),
    ] {
        let mut cluster = Cluster::start(1, &[]);
        let [a, b, c] = [(); 3].map(|()| cluster.submit(&workflow));
        cluster.until_logged(&a, "a", "up");
        cluster.restart_coordinator();
        cluster.cli(&["cancel", &b]).ok();
        assert_eq!((&cluster.wait(&b)["status"], spans(&cluster, &b).len()), (&json!("cancelled"), 0));
        let waiting = cluster.cli(&["get", &c]).ok().stdout;
        assert!(waiting.contains("waiting for the concurrency key db (1 of 1 in use)"), "{waiting}");
        cluster.cli(&["cancel", &a]).ok();
        cluster.until_logged(&c, "a", "up");
        cluster.cli(&["cancel", &c]).ok();
        cluster.wait(&c);
        assert_eq!(most_at_once(&[spans(&cluster, &a), spans(&cluster, &c)].concat()), 1);
    }
}

#[test]
fn a_key_is_freed_when_a_frozen_workers_lease_ends_and_its_late_result_is_refused() {
    let mut cluster = Cluster::start(2, &["--lease", "5s"]);
    let seconds = unique_seconds();
    let script = format!("echo try $DROVEWAY_ATTEMPT; test $DROVEWAY_ATTEMPT = 2 || sleep {seconds} || true");
    let id = cluster.submit(
        &json!({"nodes": {"a": {"shell": script, "capture": "text", "concurrency": {"key": "db"}}}}).to_string(),
    );
    cluster.until_logged(&id, "a", "try 1");
    let next = cluster.submit("nodes: {b: {echo: 1, concurrency: {key: db}}}");
    assert_eq!(cluster.get(&next)["nodes"]["b"]["status"], "queued");
    cluster.worker_of(&id, "a").signal(Signal::STOP);
    // The attempt succeeds, but its worker cannot say so in time.
    rustix::process::kill_process(rustix::process::Pid::from_raw(crate::sleeping(&seconds)).unwrap(), Signal::TERM)
        .unwrap();
    let run = cluster.wait(&id);
    assert_eq!(
        (&run["nodes"]["a"]["output"], &cluster.wait(&next)["status"], processes_with(&seconds)),
        (&json!("try 2"), &json!("succeeded"), 0)
    );

    cluster.workers.iter_mut().for_each(|worker| worker.signal(Signal::CONT));
    cluster.worker_of(&id, "a").kill();
    cluster.run("nodes: {c: {shell: 'true', concurrency: {key: db}}}", &[]).ok();
    assert_eq!(cluster.get(&id), run);
    assert_eq!(
        event_types(&cluster, &id, "a"),
        ["node.queued", "node.started", "node.queued", "node.started", "node.succeeded"]
    );
}

#[test]
fn each_key_and_each_workers_memory_and_cpu_bound_what_runs_at_once() {
    let mut cluster = Cluster::start(0, &[]);
    cluster.add_worker(&["--slots", "8", "--memory", "1GiB", "--cpu", "3"]);
    let cases = [
        ("concurrency: {key: 'k${{ item % 2 }}', limit: 2}", 4),
        ("resources: {memory: 400MiB}", 2),
        ("resources: {cpu: 1}", 3),
    ];
    for (keys, most) in cases {
        let run = cluster
            .run(&format!("nodes: {{a: {{map: '${{{{ range(8) }}}}', run: [sleep, 0.5], {keys}}}}}"), &[])
            .ok()
            .json();
        assert_eq!(most_at_once(&spans(&cluster, run["id"].as_str().unwrap())), most, "{keys}");
    }
    let id = cluster.submit("nodes: {huge: {shell: 'true', resources: {memory: 2GiB}}, pair: {map: [1, 2], shell: sleep 600, resources: {memory: 600MiB}}}");
    cluster.until(&id, "pair[0]", "running");
    let run = cluster.get(&id);
    assert_eq!(run["nodes"]["huge"]["reason"], "no worker on queue default has 2.0 GiB of memory");
    assert_eq!(run["nested"]["pair[1]"]["reason"], "waiting for 600.0 MiB of memory on queue default");
    assert_eq!(cluster.cli(&["workers", "list", "--json"]).ok().json()["memory"]["reserved"], 600 << 20);
}

#[test]
fn a_rate_limit_holds_across_runs_and_restarts() {
    let mut cluster = Cluster::start(1, &[]);
    let ids = [(); 2].map(|()| {
        cluster.submit("nodes: {a: {map: '${{ range(5) }}', echo: 1, rate: {key: api, limit: 3, per: 600ms}}}")
    });
    let mut starts: Vec<_> = ids
        .iter()
        .flat_map(|id| spans(&cluster, cluster.wait(id)["id"].as_str().unwrap()))
        .map(|span| span.0)
        .collect();
    starts.sort();
    // A start is recorded a moment after it is counted, hence the slack.
    assert!(starts.len() == 10 && starts.windows(4).all(|four| four[3] - four[0] >= 400), "{starts:?}");

    let hourly = "nodes: {a: {echo: 1, rate: {key: slow, limit: 1, per: 1h}}}";
    cluster.run(hourly, &[]).ok();
    cluster.restart_coordinator();
    assert_eq!(cluster.get(&cluster.submit(hourly))["nodes"]["a"]["reason"], "waiting for the rate limit slow");
}

#[test]
fn a_draining_worker_finishes_its_task_and_takes_no_other() {
    let mut cluster = Cluster::start(1, &[]);
    let first = cluster.submit("nodes: {a: {shell: sleep 1}}");
    cluster.until(&first, "a", "running");
    assert_eq!(cluster.cli(&["workers", "drain", "worker-0", "--wait", "--json"]).ok().json()["state"], "drained");
    assert_eq!(cluster.wait(&first)["nodes"]["a"]["attempts"], 1);
    cluster.restart_coordinator();
    let second = cluster.submit("nodes: {a: {echo: 1}}");
    eventually("it says why it waits", || {
        cluster.get(&second)["nodes"]["a"]["reason"] == "no worker on queue default takes it: they are draining"
    });
    cluster.cli(&["workers", "drain", "worker-0", "--undo"]).ok();
    assert_eq!(cluster.wait(&second)["status"], "succeeded");
    cluster.cli(&["workers", "drain", "nobody"]).exits(2, &["no connected worker"]);
}

#[test]
fn a_large_reservation_is_not_starved_by_small_ones() {
    let mut cluster = Cluster::start(0, &[]);
    cluster.add_worker(&["--slots", "8", "--memory", "1GiB"]);
    let endless =
        "nodes: {a: {map: '${{ range(9999) }}', run: [sleep, '0.${{ 3 + item % 5 }}'], resources: {memory: 256MiB}}}";
    let small = cluster.submit(endless);
    eventually("they fill the worker", || cluster.get(&small)["nodes"]["a"]["items"]["succeeded"] != 0);
    cluster.run("nodes: {large: {shell: 'true', resources: {memory: 1GiB}}}", &[]).ok();
    let done = || cluster.get(&small)["nodes"]["a"]["items"]["succeeded"].as_u64().unwrap();
    let before = done();
    eventually("the small ones go on", || done() > before + 4);
}

#[test]
fn a_run_that_never_had_its_key_runs_no_finally() {
    let cluster = Cluster::start(1, &[]);
    let workflow = "concurrency: {key: db}\nnodes: {a: {sleep: 1h}}\nfinally: {unlock: {echo: 1}}";
    let [holder, waiter] = [(); 2].map(|()| cluster.submit(workflow));
    for (id, status) in [(&waiter, "cancelled"), (&holder, "succeeded")] {
        cluster.cli(&["cancel", id]).ok();
        assert_eq!(cluster.wait(id)["nodes"]["unlock"]["status"], status);
    }
}

#[test]
fn of_the_tasks_that_one_result_makes_ready_the_most_urgent_goes_first() {
    let mut cluster = Cluster::start(0, &[]);
    cluster.add_worker(&["--slots", "1"]);
    let workflow = "
defaults: {capture: json}
nodes:
  first: {shell: 'echo 0'}
  low: {needs: first, priority: -1, shell: 'sleep 0.1; cut -d\" \" -f1 /proc/uptime'}
  high: {needs: first, priority: 10, shell: 'sleep 0.1; cut -d\" \" -f1 /proc/uptime'}";
    let run = cluster.run(workflow, &[]).ok().json();
    let at = |node: &str| run["nodes"][node]["output"].as_f64().unwrap();
    assert!(at("high") < at("low"));
}

//! Faults of the coordinator, its clock and its clients cost no work.

use std::io::Read;
use std::net::TcpStream;
use std::time::Duration;

use droveway_proto::v1::Workflow;
use droveway_tests::{Cluster, PATIENCE, Place, eventually, is_stopped, tool, words};
use futures_util::{StreamExt, TryStreamExt, stream};
use rustix::process::{Pid, Resource, Rlimit, Signal};
use serde_json::json;

use crate::{block_on, event_types, sleeping, unique_seconds, web};

#[test]
fn an_at_most_once_task_outlasts_three_outages_in_one_attempt() {
    let mut cluster = Cluster::alone(2, &["--lease", "3s"]);
    let seconds = unique_seconds();
    let node = json!({"shell": format!("sleep {seconds} || echo done"), "capture": "text", "at_most_once": true});
    let id = cluster.submit(&json!({"nodes": {"a": node}}).to_string());
    let task = sleeping(&seconds);
    for signal in [Signal::KILL, Signal::STOP, Signal::TERM] {
        cluster.coordinator.signal(signal);
        eventually("the task is frozen", || is_stopped(task));
        std::thread::sleep(Duration::from_secs(2));
        if signal == Signal::STOP {
            cluster.coordinator.signal(Signal::CONT);
        } else {
            cluster.restart_coordinator();
        }
        eventually("the task goes on", || !is_stopped(task));
    }
    rustix::process::kill_process(Pid::from_raw(task).unwrap(), Signal::TERM).unwrap();
    assert_eq!(cluster.wait(&id)["nodes"]["a"]["output"], "done");
    assert_eq!(event_types(&cluster, &id, "a"), ["node.queued", "node.started", "node.succeeded"]);
}

#[test]
fn outages_that_outlast_the_freeze_count_as_no_loss() {
    let mut cluster = Cluster::alone(1, &["--lease", "2s", "--freeze", "1s"]);
    let seconds = unique_seconds();
    let id = cluster.submit(&format!("nodes: {{a: {{shell: 'test $DROVEWAY_ATTEMPT = 4 || sleep {seconds}'}}}}"));
    for _ in 0..3 {
        sleeping(&seconds);
        cluster.coordinator.kill();
        eventually("the task is killed", || droveway_tests::processes_with(&seconds) == 0);
        cluster.restart_coordinator();
    }
    assert_eq!(cluster.wait(&id)["status"], "succeeded");
}

fn apply(cluster: &Cluster, name: &str, options: &str, nodes: &str) {
    cluster.write("w.yaml", format!("name: {name}\nschedule: {{cron: '* * * * * *', {options}}}\n{nodes}"));
    cluster.cli(&["schedule", "apply", "w.yaml"]).ok();
}

fn newest_run(cluster: &Cluster, schedule: &str) -> String {
    let runs = cluster.cli(&["list", "--json", "--label", &format!("schedule={schedule}")]).ok().json_lines();
    runs.first().map_or("", |run| run["id"].as_str().unwrap()).to_owned()
}

#[track_caller]
fn until_it_fires_twice(cluster: &Cluster, schedule: &str) {
    for _ in 0..2 {
        let before = newest_run(cluster, schedule);
        eventually("it fires", || newest_run(cluster, schedule) > before);
    }
}

#[test]
fn schedules_and_retention_go_on_after_the_clock_has_jumped_and_come_back() {
    let mut place = Place::new();
    let library = tool(&place.path(""), &["sh", "-c", "ls /usr/lib/*/faketime/libfaketimeMT.so.1"]);
    place.write("../clock", "+0");
    let preload = format!("LD_PRELOAD={}", library.trim());
    let settings = ["FAKETIME_TIMESTAMP_FILE=../clock", "FAKETIME_NO_CACHE=1", "FAKETIME_DONT_FAKE_MONOTONIC=1"];
    let usual = place.prefix.clone();
    place.prefix.extend(words(&[&["env", &preload], &settings[..]].concat()));
    let mut cluster = Cluster::at(place, "127.0.0.1", &["nats-server"], &["--retain", "5s"]);
    cluster.place.prefix = usual;
    let (next, clock) = (cluster.path("next"), cluster.path("clock"));
    let set_clock = |offset: &str| {
        std::fs::write(&next, offset).and_then(|()| std::fs::rename(&next, &clock)).unwrap();
    };
    apply(&cluster, "tick", "overlap: allow", "nodes: {a: {value: 1}}");
    until_it_fires_twice(&cluster, "tick");
    set_clock("+1d");
    // The log goes by the host's own clock.
    let tomorrow = (jiff::Timestamp::now() + jiff::SignedDuration::from_hours(24)).to_string();
    cluster.add_worker(&[]);
    cluster.coordinator.until_it_says(&tomorrow[..11]);
    let during = cluster.submit("nodes: {a: {value: 1}}");
    std::thread::sleep(Duration::from_secs(4));
    set_clock("+0");
    until_it_fires_twice(&cluster, "tick");
    let after = cluster.submit("nodes: {a: {value: 1}}");
    eventually("both have been removed", || [&during, &after].iter().all(|id| cluster.cli(&["get", id]).code == 2));
}

#[test]
fn a_cancellation_that_hangs_stops_no_other_schedule_and_no_webhook() {
    let http = web::address();
    let cluster = Cluster::start(0, &["--http", &http]);
    apply(&cluster, "stuck", "overlap: cancel", "nodes: {a: {sleep: 1h}}\nfinally: {last: {sleep: 1h}}");
    eventually("it has fired", || !newest_run(&cluster, "stuck").is_empty());
    cluster.until(&newest_run(&cluster, "stuck"), "last", "waiting");
    apply(&cluster, "other", "overlap: allow", "nodes: {a: {value: 1}}");
    until_it_fires_twice(&cluster, "other");
    let (status, answer) =
        web::request(&http, "POST /hooks/other", &[web::bearer(&cluster, "default", "submit")], "{}");
    assert!((200..300).contains(&status), "{status} {answer}");
}

#[test]
fn the_events_of_a_run_that_is_deleted_while_nats_is_down_are_published() {
    let mut cluster = Cluster::alone(0, &[]);
    cluster.write("brief.yaml", "nodes: {a: {value: 1}}");
    // After a restart, the coordinator cannot have read the run before it was deleted.
    for restarts in [false, true] {
        cluster.nats.kill();
        let id = cluster.cli(&["submit", "brief.yaml", "--label", "team=lab"]).ok().stdout.trim().to_owned();
        cluster.wait(&id);
        let events = cluster.cli(&["events", &id, "--json"]).ok().json_lines();
        assert_eq!(events[0]["data"]["labels"], json!({"team": "lab"}));
        cluster.cli(&["delete", &id]).ok();
        cluster.cli(&["get", &id]).exits(2, &["there is no run"]);
        if restarts {
            cluster.coordinator.kill();
        }
        cluster.nats.restart();
        if restarts {
            cluster.restart_coordinator();
        }
        eventually("NATS has them", || {
            let published = cluster.cli(&["events", "--json", "--nats", &cluster.nats_url]).json_lines();
            events.iter().all(|event| published.contains(event))
        });
    }
}

#[test]
fn a_batch_that_stays_open_keeps_its_blobs() {
    let cluster = Cluster::start(1, &["--retain", "5s"]);
    block_on(async {
        let client = cluster.client();
        let pause = async |n: u64| {
            tokio::time::sleep(Duration::from_secs(20 * n)).await;
            json!({})
        };
        let workflow = Workflow::from_text("nodes: {a: {echo: 1}}");
        let mut answers = client.batch(&workflow, stream::iter(0..2).then(pause));
        let first = answers.try_next().await.unwrap().unwrap().id;
        let second = answers.try_next().await.unwrap().unwrap().id;
        assert!(client.get(&first).await.is_err(), "nothing else holds the workflow by now");
        assert_eq!(cluster.wait(&second)["status"], "succeeded");
        assert_ne!(crate::files_that_hold(&cluster.blobs(), "echo: 1"), "");
    });
}

#[test]
fn a_backup_that_nobody_reads_times_out() {
    let cluster = Cluster::start(1, &[]);
    cluster.run("nodes: {a: {shell: 'head -c 60000000 /dev/urandom > /out/noise'}}", &[]).ok();
    let mut command = cluster.command(&cluster.argv(&["backup", "-"]));
    let mut stalled = command.stdout(std::process::Stdio::piped()).spawn().unwrap();
    stalled.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    cluster.cli(&["backup", "../backup"]).ok();
    std::io::copy(stalled.stdout.as_mut().unwrap(), &mut std::io::sink()).unwrap();
    assert_eq!(stalled.wait().unwrap().code(), Some(3));
}

#[test]
fn silent_connections_are_closed_and_leave_room_for_others() {
    let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
    rustix::process::setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let (mut place, http) = (Place::empty(), web::address());
    place.prefix.extend(words(&["prlimit", "--nofile=1024:"]));
    let cluster = Cluster::at(place, "127.0.0.1", &["nats-server"], &["--http", &http]);
    let grpc = cluster.address(0);
    let addresses = [&*http, grpc.trim_start_matches("http://")];
    let silent: Vec<_> = (0..1070).map(|n| TcpStream::connect(addresses[n % 2]).unwrap()).collect();
    assert_eq!(web::request(&http, "GET /healthz", &[], "").0, 200);
    for mut connection in silent {
        connection.set_read_timeout(Some(PATIENCE)).unwrap();
        connection.read_to_end(&mut Vec::new()).unwrap();
    }
    let limits = std::fs::read_to_string(format!("/proc/{}/limits", cluster.coordinator.pid())).unwrap();
    assert!(!limits.lines().any(|line| line.starts_with("Max open files") && line.contains(" 1024 ")), "{limits}");
}

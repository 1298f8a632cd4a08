use std::fs;

use droveway_proto::v1::{LogsRequest, Ticket, Workflow};
use droveway_tests::{Cluster, Place, eventually, processes_with, tool, words};
use futures_util::{StreamExt, stream};
use prost::Message;
use rustix::process::Signal;
use serde_json::json;

use crate::{block_on, event_types, sleeping, unique_seconds, web};

const SQUARES: &str = r#"
nodes:
  square:
    map: ${{ range(24) }}
    env: {N: "${{ item }}"}
    shell: echo up; sleep 0.5; echo $((N * N)) > /out/square
  sum: {needs: square, shell: "cat /in/square/*/square | awk '{s += $1} END {print s}'", capture: json}
outputs: {sum: "${{ nodes.sum.output }}"}
"#;

#[test]
fn a_run_outlives_a_killed_worker() {
    let mut cluster = Cluster::start(2, &["--lease", "5s"]);
    let id = cluster.submit(SQUARES);
    eventually("the first worker has a task", || {
        cluster.get(&id)["nested"]
            .as_object()
            .unwrap()
            .values()
            .any(|item| item["worker"] == "worker-0" && item["status"] == "running")
    });
    cluster.workers[0].kill();
    let run = cluster.wait(&id);
    assert_eq!((&run["outputs"]["sum"], &run["nodes"]["square"]["attempts"]), (&json!(4324), &json!(2)));
}

#[test]
fn a_run_and_its_client_outlive_a_killed_coordinator() {
    let mut cluster = Cluster::start(2, &[]);
    cluster.write("w.yaml", SQUARES);
    let mut client = cluster.place.start(&["run", "w.yaml"]);
    client.until_it_says("(run ");
    let id = cluster.cli(&["list", "--json"]).ok().json()["id"].as_str().unwrap().to_owned();
    for item in ["square[0]", "square[10]"] {
        cluster.until_logged(&id, item, "up");
        cluster.restart_coordinator();
    }
    assert_eq!(client.exit_code(), Some(0));
    assert!(client.output().contains("\"sum\": 4324"));
    for item in 0..24 {
        let ends =
            event_types(&cluster, &id, &format!("square[{item}]")).into_iter().filter(|kind| kind == "node.succeeded");
        assert_eq!(ends.count(), 1);
    }
}

#[test]
fn a_running_task_is_not_repeated_for_a_restart_of_the_coordinator() {
    let mut cluster = Cluster::alone(1, &[]);
    let seconds = unique_seconds();
    let id = cluster.submit(&format!("nodes: {{a: {{shell: 'echo up; sleep {seconds} || true'}}}}"));
    cluster.until_logged(&id, "a", "up");
    cluster.coordinator.kill();
    // The task ends while there is no coordinator to tell.
    rustix::process::kill_process(rustix::process::Pid::from_raw(sleeping(&seconds)).unwrap(), Signal::TERM).unwrap();
    cluster.restart_coordinator();
    assert_eq!(cluster.wait(&id)["status"], "succeeded");
    assert_eq!(event_types(&cluster, &id, "a"), ["node.queued", "node.started", "node.succeeded"]);
}

#[test]
fn a_restart_keeps_only_the_streamed_logs_that_nothing_replaces() {
    let mut cluster = Cluster::alone(1, &[]);
    let folder = cluster.path("coordinator/logs");
    let streamed = || fs::read_dir(&folder).unwrap().map(|log| log.unwrap().path()).collect::<Vec<_>>();
    let start = |seconds: &str| {
        let script = format!("echo try $DROVEWAY_ATTEMPT; sleep {seconds} || true");
        let id = cluster.submit(&json!({"nodes": {"a": {"shell": script}}}).to_string());
        cluster.until_logged(&id, "a", "try 1");
        (id, streamed().remove(0))
    };
    let seconds = unique_seconds();
    let (ended, replaced) = start(&seconds);
    rustix::process::kill_process(rustix::process::Pid::from_raw(sleeping(&seconds)).unwrap(), Signal::TERM).unwrap();
    cluster.wait(&ended);
    eventually("the whole log has replaced the streamed one", || streamed().is_empty());
    let (id, lost) = start(&unique_seconds());
    // Its acknowledgement shows that the start is on disk too.
    cluster.submit("nodes: {a: {value: 1}}");
    cluster.coordinator.kill();
    cluster.workers[0].kill();

    // As if the kill had come just after the commit of one result, and just before that of a second start.
    let unrecorded = lost.to_str().unwrap().replace("-00000001", "-00000002");
    for leftover in [replaced, unrecorded.into()] {
        fs::copy(&lost, leftover).unwrap();
    }
    cluster.restart_coordinator();
    eventually("only the log of the lost attempt is left", || streamed() == [lost.clone()]);
    cluster.workers[0].restart();
    cluster.until_logged(&id, "a", "try 2");
    assert_eq!(cluster.cli(&["logs", &id, "a", "--attempt", "1"]).ok().stdout, "try 1\n");
}

#[test]
fn a_frozen_task_that_was_given_away_never_goes_on() {
    let mut cluster = Cluster::start(2, &["--lease", "5s"]);
    let seconds = unique_seconds();
    let script = format!("echo try $DROVEWAY_ATTEMPT; test $DROVEWAY_ATTEMPT = 2 || sleep {seconds} || echo went on");
    let id = cluster.submit(&json!({"nodes": {"a": {"shell": script, "capture": "text"}}}).to_string());
    cluster.until_logged(&id, "a", "try 1");
    cluster.worker_of(&id, "a").signal(Signal::STOP);
    let run = cluster.wait(&id);
    let frozen = sleeping(&seconds);
    assert!(run["nodes"]["a"]["output"] == "try 2" && droveway_tests::is_stopped(frozen));
    // It would act on this as soon as it went on.
    rustix::process::kill_process(rustix::process::Pid::from_raw(frozen).unwrap(), Signal::USR1).unwrap();
    cluster.workers.iter_mut().for_each(|worker| worker.signal(Signal::CONT));
    eventually("it is killed", || processes_with(&seconds) == 0);
    cluster.worker_of(&id, "a").kill();
    cluster.run("nodes: {a: {shell: 'true'}}", &[]).ok();
    assert_eq!(cluster.get(&id), run);
    assert_eq!(cluster.cli(&["logs", &id, "a", "--attempt", "1"]).ok().stdout, "try 1\n");
}

#[test]
fn a_killed_worker_leaves_nothing_of_its_task() {
    let mut cluster = Cluster::start(1, &[]);
    let seconds = unique_seconds();
    let id = cluster.submit(&format!(
        "nodes: {{a: {{shell: 'test $DROVEWAY_ATTEMPT = 1 || exit 0; touch /out/trace; echo up; sleep {seconds}'}}}}"
    ));
    cluster.until_logged(&id, "a", "up");
    let traces = |cluster: &Cluster| {
        tool(&cluster.path("worker-0"), &["find", "-ignore_readdir_race", "-name", "trace"]).lines().count()
    };
    assert_eq!((processes_with(&seconds), traces(&cluster)), (1, 1));
    cluster.workers[0].kill();
    eventually("the task is gone", || processes_with(&seconds) == 0);
    cluster.workers[0].restart();
    assert_eq!(cluster.wait(&id)["nodes"]["a"]["attempts"], 2);
    assert_eq!(traces(&cluster), 0);
    assert!(!fs::read_to_string("/proc/self/mountinfo").unwrap().contains(cluster.path("").to_str().unwrap()));
}

#[test]
fn a_task_that_keeps_losing_its_worker_fails() {
    let mut cluster = Cluster::start(1, &[]);
    let id = cluster.submit("nodes: {a: {shell: 'echo try $DROVEWAY_ATTEMPT; sleep 600'}}");
    for attempt in 1..=3 {
        cluster.until_logged(&id, "a", &format!("try {attempt}"));
        cluster.workers[0].restart();
    }
    assert_eq!(cluster.wait(&id)["nodes"]["a"]["error"]["code"], "worker_lost");
}

#[test]
fn thirty_two_containers_start_at_once_twenty_times_over() {
    let mut cluster = Cluster::start(0, &["--lease", "5s"]);
    cluster.add_worker(&["--slots", "32"]);
    let wave = |wave: u32| {
        (
            format!("w{wave}"),
            json!({"map": "${{ range(32) }}", "run": ["/bin/true"], "needs": wave.checked_sub(1).map(|last| format!("w{last}")).as_slice()}),
        )
    };
    let run =
        cluster.run(&json!({"nodes": (0..20).map(wave).collect::<serde_json::Value>()}).to_string(), &[]).ok().json();
    // A heartbeat that stalled for a lease would show as a second attempt.
    assert!(
        run["nodes"]
            .as_object()
            .unwrap()
            .values()
            .all(|wave| wave["items"]["succeeded"] == 32 && wave["attempts"] == 1),
        "{run}"
    );
    eventually("their folders are gone", || crate::has_no_container(&cluster));
}

#[test]
fn a_cancelled_task_that_exits_with_an_error_is_not_retried() {
    let cluster = Cluster::start(1, &[]);
    let id = cluster.submit(
        r#"
nodes:
  traps: {shell: 'trap "echo bye; exit 1" TERM; echo up; sleep 600 & wait', retry: {attempts: 5, backoff: 0s}}
  deaf: {shell: 'trap "" TERM; echo up; sleep 600'}
  backing-off: {shell: exit 1, retry: {attempts: 2, backoff: 1h}}
  unserved: {echo: 1, queue: nobody}
  later: {needs: traps, join: always, echo: 1}
"#,
    );
    ["traps", "deaf"].into_iter().for_each(|node| cluster.until_logged(&id, node, "up"));
    eventually("one node backs off", || cluster.get(&id)["nodes"]["backing-off"]["status"] == "waiting");
    cluster.cli(&["cancel", &id]).ok();
    let run = cluster.cli(&["wait", &id, "--json"]).exits(1, &["cancelled"]).json();
    assert!(run["nodes"].as_object().unwrap().values().all(|node| node["status"] == "cancelled"), "{run}");
    assert_eq!(event_types(&cluster, &id, "traps"), ["node.queued", "node.started", "node.cancelled"]);
    assert_eq!(event_types(&cluster, &id, ""), ["run.started", "run.stopping", "run.cancelled"]);
    assert_eq!(cluster.cli(&["logs", &id, "traps"]).ok().stdout, "up\nbye\n");
}

#[test]
fn a_ticket_that_comes_again_after_its_run_changes_nothing() {
    let mut cluster = Cluster::start(1, &[]);
    block_on(async {
        let nats = async_nats::connect(&cluster.nats_url).await.unwrap();
        let mut tickets = nats.subscribe("droveway.tasks.default").await.unwrap();
        nats.flush().await.unwrap();
        let run =
            cluster.run("nodes: {a: {shell: 'cat /proc/sys/kernel/random/uuid', capture: text}}", &[]).ok().json();
        let ticket = tickets.next().await.unwrap().payload;
        assert_eq!(
            Ticket::decode(&ticket[..]).unwrap().encode_to_vec(),
            ticket,
            "a task message is a ticket and no more"
        );
        let jetstream = async_nats::jetstream::new(nats);
        for _ in 0..2 {
            for payload in [ticket.clone(), "garbage".into()] {
                jetstream.publish("droveway.tasks.default", payload).await.unwrap().await.unwrap();
            }
            while jetstream.get_stream("DROVEWAY_TASKS").await.unwrap().cached_info().state.messages > 0 {
                tokio::time::sleep(std::time::Duration::from_millis(50)).await;
            }
            assert_eq!(cluster.get(run["id"].as_str().unwrap()), run);
            cluster.restart_coordinator();
        }
    });
}

#[test]
fn tasks_outlive_nats_with_and_without_its_store() {
    let mut cluster = Cluster::start(0, &[]);
    cluster.add_worker(&["--slots", "2"]);
    let id = cluster.submit("nodes: {a: {map: '${{ range(20) }}', shell: 'echo up; sleep 0.3'}}");
    cluster.until_logged(&id, "a[1]", "up");
    cluster.nats.restart();
    cluster.until_logged(&id, "a[8]", "up");
    cluster.nats.kill();
    fs::remove_dir_all(cluster.path("nats")).unwrap();
    cluster.nats.restart();
    let node = &cluster.wait(&id)["nodes"]["a"];
    assert_eq!((&node["items"]["succeeded"], &node["attempts"]), (&json!(20), &json!(1)));
}

#[test]
fn tasks_go_around_nats_for_as_long_as_it_delivers_nothing() {
    let http = web::address();
    let mut cluster = Cluster::start(1, &["--http", &http]);
    let squares = |cluster: &Cluster| assert_eq!(cluster.run(SQUARES, &[]).ok().json()["outputs"]["sum"], 4324);
    let offers = || {
        let metrics = web::request(&http, "GET /metrics", &[], "").1;
        metrics.lines().find_map(|line| line.strip_prefix("droveway_offers_total ")?.parse::<u64>().ok()).unwrap()
    };
    squares(&cluster);
    assert_eq!(offers(), 0);

    cluster.nats.kill();
    fs::remove_dir_all(cluster.path("nats")).unwrap();
    cluster.workers[0].signal(Signal::STOP);
    let id = cluster.submit("nodes: {a: {echo: 1}}");
    eventually("it says why", || cluster.get(&id)["nodes"]["a"]["reason"].to_string().contains("takes no task"));
    cluster.workers[0].signal(Signal::CONT);
    squares(&cluster);
    assert!(offers() > 0 && cluster.coordinator.output().contains("without NATS"));

    cluster.nats.restart();
    eventually("NATS carries them again", || {
        let before = offers();
        squares(&cluster);
        offers() == before
    });
}

#[test]
fn a_newer_nats_server_works_too() {
    let place = Place::new();
    tool(
        &place.path(""),
        &[
            "sh",
            "-ec",
            "mmdebstrap --quiet --variant=extract --include=nats-server trixie - | tar -x ./usr/sbin/nats-server",
        ],
    );
    let program = place.path("usr/sbin/nats-server").display().to_string();
    let mut cluster = Cluster::at(place, "127.0.0.1", &[&program], &[]);
    assert!(!cluster.nats.output().contains("Version:  2.9."));
    cluster.add_worker(&[]);
    assert_eq!(cluster.run(SQUARES, &[]).ok().json()["outputs"]["sum"], 4324);
    assert!(!cluster.coordinator.output().contains("WARN"));
}

#[test]
fn a_gigabyte_of_log_beside_a_follower_that_never_reads() {
    let cluster = Cluster::start(1, &[]);
    let id =
        cluster.submit("nodes: {loud: {shell: 'echo first; dd if=/dev/zero bs=1M count=1024 2>/dev/null; sleep 600'}}");
    block_on(async {
        let request = LogsRequest { id: id.clone(), path: "loud".to_owned(), follow: true, ..LogsRequest::default() };
        let _unread = cluster.client().logs(request).await.unwrap();
        let bytes_read = |pid| {
            fs::read_to_string(format!("/proc/{pid}/io"))
                .unwrap()
                .lines()
                .find_map(|line| line.strip_prefix("rchar: ")?.parse::<u64>().ok())
        };
        let before = cluster.coordinator.peak_memory_bytes();
        let live = || {
            fs::read_dir(cluster.path("coordinator/logs"))
                .into_iter()
                .flatten()
                .map(|log| log.unwrap().metadata().unwrap().len())
                .sum::<u64>()
        };
        eventually("the worker has read it all", || {
            bytes_read(cluster.workers[0].pid()) > Some(1 << 30) && live() > 31 << 20
        });
        assert!(cluster.coordinator.peak_memory_bytes() < before + (48 << 20));
        cluster.cli(&["cancel", &id]).ok();
        assert_eq!(cluster.wait(&id)["status"], "cancelled");
    });
    let log = cluster.cli(&["logs", &id, "loud"]).exits(0, &["bytes are left out here"]).stdout;
    assert!(log.starts_with("first\n") && (60 << 20..=64 << 20).contains(&log.len()));
}

#[test]
fn orderly_restarts_of_a_worker_do_not_count_against_its_task() {
    let mut cluster = Cluster::start(0, &[]);
    cluster.add_worker(&["--grace", "0s"]);
    let id =
        cluster.submit("nodes: {a: {shell: 'echo try $DROVEWAY_ATTEMPT; test $DROVEWAY_ATTEMPT = 4 || sleep 600'}}");
    for attempt in 1..=3 {
        cluster.until_logged(&id, "a", &format!("try {attempt}"));
        cluster.workers[0].signal(Signal::TERM);
        assert_eq!(cluster.workers[0].exit_code(), Some(0));
        cluster.workers[0].restart();
    }
    assert_eq!(cluster.wait(&id)["status"], "succeeded");
}

#[test]
fn a_run_whose_actor_keeps_failing_fails_alone() {
    let mut cluster = Cluster::start(0, &[]);
    let damaged = cluster.submit("nodes: {a: {echo: damaged}}");
    tool(&cluster.blobs(), &["find", "-mindepth", "2", "-type", "f", "-delete"]);
    let sound = cluster.submit("nodes: {a: {echo: sound}}");
    cluster.restart_coordinator();
    cluster.add_worker(&[]);
    cluster.cli(&["wait", &damaged]).exits(3, &["is missing", "droveway restore"]);
    eventually("it has failed", || cluster.cli(&["list", "--status", "failed"]).stdout.contains(&damaged));
    assert_eq!(cluster.wait(&sound)["status"], "succeeded");
}

#[test]
fn a_worker_that_is_told_to_stop_finishes_its_task_and_takes_no_other() {
    let mut cluster = Cluster::alone(0, &[]);
    cluster.add_worker(&["--grace", "10m"]);
    let seconds = unique_seconds();
    let first = cluster.submit(&format!("nodes: {{a: {{shell: 'sleep {seconds} || true'}}}}"));
    let task = rustix::process::Pid::from_raw(sleeping(&seconds)).unwrap();
    cluster.workers[0].signal(Signal::TERM);
    cluster.workers[0].until_it_says("once the running tasks have ended");
    let second = cluster.submit("nodes: {a: {echo: 1}}");
    cluster.coordinator.signal(Signal::TERM);
    assert_eq!(cluster.coordinator.exit_code(), Some(0));
    cluster.restart_coordinator();
    rustix::process::kill_process(task, Signal::TERM).unwrap();
    assert_eq!(cluster.workers[0].exit_code(), Some(0));
    assert_eq!(event_types(&cluster, &first, "a"), ["node.queued", "node.started", "node.succeeded"]);
    assert_eq!(event_types(&cluster, &second, "a"), ["node.queued"]);
}

#[test]
fn each_submission_is_synced_before_it_is_acknowledged() {
    let cluster = Cluster::on_sled(0, &[]);
    let pid = cluster.coordinator.pid().to_string();
    // A slow disk leaves an early answer no chance to pass for a late one.
    let options = "-f -y -s 1000000 -o ../trace -e trace=pwrite64,fdatasync,write,writev,sendto,sendmsg \
        -e inject=fdatasync:delay_enter=50ms -p";
    let mut strace =
        cluster.daemon("strace", &words(&[&["strace"][..], &options.split(' ').collect::<Vec<_>>(), &[&pid]].concat()));
    strace.until_it_says("attached");
    let ids = block_on(async {
        let (client, workflow) = (cluster.client(), Workflow::from_text("nodes: {a: {echo: 1}}"));
        let singles = stream::iter(0..20).map(|_| async { client.submit(&workflow, &json!({})).await.unwrap() });
        let batch = client.batch(&workflow, stream::repeat(json!({})).take(20)).map(|answer| answer.unwrap().id);
        singles.buffered(4).chain(batch).collect::<Vec<_>>().await
    });
    strace.signal(Signal::INT);
    strace.exit_code();
    let trace = fs::read_to_string(cluster.path("trace")).unwrap();
    let lines: Vec<&str> = trace.lines().collect();
    let after = |start: usize, is_wanted: &dyn Fn(&str) -> bool| {
        start + lines[start..].iter().position(|line| is_wanted(line)).expect("the trace lacks a call")
    };
    assert_eq!(ids.len(), 40);
    for id in &ids {
        let written = after(0, &|line| line.contains("pwrite64(") && line.contains("store/db>") && line.contains(id));
        let syncing = after(written, &|line| line.contains("fdatasync(") && line.contains("store/db>"));
        let synced = after(syncing, &|line| line.contains("fdatasync") && line.contains("= 0"));
        assert!(synced < after(0, &|line| line.contains("<socket:") && line.contains(id)), "{id} left too soon");
    }
}

#[test]
fn a_start_that_was_cut_short_does_not_spoil_the_store() {
    let mut cluster = Cluster::on_sled(1, &[]);
    let id = cluster.submit("nodes: {a: {echo: kept}}");
    cluster.wait(&id);
    cluster.restart_coordinator();
    cluster.coordinator.kill();
    // What sled leaves when the disk is full as it opens.
    cluster.write("../coordinator/store/snap.7000000000000000.generating", "");
    cluster.restart_coordinator();
    assert_eq!(cluster.get(&id)["nodes"]["a"]["output"], "kept");
}

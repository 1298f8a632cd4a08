//! What all members have in common: tokens, workers and blobs.

use std::time::Duration;

use droveway_tests::{Cluster, eventually, process_ids_with, processes_with, tool};
use rustix::process::{Pid, Signal};

use super::{ECHO, submit_in};
use crate::unique_seconds;

/// One member owns `default`, and the other `red`.
fn two_owners() -> Cluster {
    let cluster = Cluster::on_postgres(2, 0, &[]);
    cluster.owner_of("red");
    cluster.until_shares(&[1, 1]);
    cluster
}

#[test]
fn a_token_works_everywhere_at_once_and_its_revocation_reaches_all() {
    let cluster = Cluster::on_postgres(3, 0, &[]);
    for maker in 0..3 {
        let name = format!("made-by-{maker}");
        let token = cluster.through(maker, &["token", "create", &name, "--role", "read"]).ok().stdout;
        let list_at = |member: usize| {
            cluster.cli_with(
                &[("DROVEWAY_TOKEN", &token), ("DROVEWAY_SERVER", &cluster.address(member))],
                "",
                &["list"],
            )
        };
        (1..=3).for_each(|step| drop(list_at((maker + step) % 3).ok()));
        cluster.through((maker + 1) % 3, &["token", "revoke", &name]).ok();
        for member in 0..3 {
            eventually("the token is refused", || list_at(member).code != 0);
            list_at(member).exits(3, &["was revoked"]);
        }
    }
    assert_eq!(tool(&cluster.path(""), &["find", "coordinator-1", "coordinator-2", "-name", "*.token"]), "");
}

#[test]
fn a_drain_holds_on_all_members() {
    let mut cluster = two_owners();
    cluster.add_worker(&[]);
    let until_all_say = |is_drained: bool| {
        for member in 0..2 {
            eventually("the member knows the worker's state", || {
                let workers = cluster.through(member, &["workers", "list", "--json"]).ok().json_lines();
                workers.len() == 1 && (workers[0]["state"] == "drained") == is_drained
            });
        }
    };
    until_all_say(false);
    cluster.through(1, &["workers", "drain", "worker-0"]).ok();
    until_all_say(true);
    let runs = ["default", "red"].map(|namespace| (namespace, submit_in(&cluster, namespace, ECHO)));
    for (namespace, id) in &runs {
        eventually("it says why it waits", || {
            cluster.cli(&["get", id, "--namespace", namespace]).ok().stdout.contains("draining")
        });
    }
    cluster.through(0, &["workers", "drain", "worker-0", "--undo"]).ok();
    for (namespace, id) in &runs {
        cluster.cli(&["wait", id, "--namespace", namespace]).ok();
    }
}

#[test]
fn the_slots_of_a_worker_hold_across_members() {
    let mut cluster = two_owners();
    cluster.add_worker(&["--slots", "2"]);
    let seconds = unique_seconds();
    let workflow = format!("nodes: {{a: {{map: [1, 2, 3], shell: 'sleep {seconds} || true'}}}}");
    let runs = ["default", "red"].map(|namespace| (namespace, submit_in(&cluster, namespace, &workflow)));
    for left in (1..=6).rev() {
        eventually("the slots are in use", || processes_with(&seconds) >= left.min(2));
        // A task too many would start in this time.
        std::thread::sleep(Duration::from_millis(400));
        let tasks = process_ids_with(&seconds);
        assert_eq!(tasks.len(), left.min(2));
        rustix::process::kill_process(Pid::from_raw(tasks[0]).unwrap(), Signal::TERM).unwrap();
        eventually("the task has ended", || !process_ids_with(&seconds).contains(&tasks[0]));
    }
    for (namespace, id) in &runs {
        let run = cluster.cli(&["wait", id, "--json", "--namespace", namespace]).ok().json();
        assert_eq!(run["nodes"]["a"]["attempts"], 1);
    }
}

#[test]
fn a_successor_sweeps_the_blobs_of_old_runs_and_keeps_those_of_an_active_one() {
    let mut cluster = Cluster::on_postgres(2, 1, &["--retain", "5s"]);
    let folder = cluster.blobs();
    let blobs = || tool(&folder, &["find", "-ignore_readdir_race", "-mindepth", "2", "-type", "f"]).lines().count();
    let active = cluster.submit(
        r#"
nodes:
  make: {shell: "seq 50000 > /out/numbers"}
  gate: {needs: make, approval: {payload: 1}}
  count: {needs: [make, gate], shell: "wc -l < /in/make/numbers", capture: json}
"#,
    );
    cluster.until(&active, "gate", "waiting");
    let of_active = blobs();
    cluster.write("old.yaml", "nodes: {a: {shell: 'seq 60000 > /out/numbers'}}");
    let run_old = |cluster: &Cluster| cluster.cli(&["submit", "old.yaml", "--wait"]).ok().stdout.trim().to_owned();
    let old = run_old(&cluster);
    assert!(blobs() > of_active);
    cluster.coordinator.kill();
    eventually("the old run and its blobs are gone", || cluster.cli(&["get", &old]).code == 2 && blobs() <= of_active);

    // The same content is stored anew after it was swept.
    cluster.cli(&["artifacts", &run_old(&cluster), "--to", "saved"]).ok();
    assert_eq!(cluster.read("saved/a/numbers").lines().count(), 60_000);
    cluster.cli(&["approve", &active, "gate"]).ok();
    assert_eq!(cluster.wait(&active)["nodes"]["count"]["output"], 50_000);
}

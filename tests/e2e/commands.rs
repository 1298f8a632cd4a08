use std::os::unix::fs::PermissionsExt;

use droveway_tests::{Cluster, Place, eventually, processes_with, tool};
use rustix::process::Signal;
use serde_json::json;

use crate::unique_seconds;

#[test]
fn a_run_can_be_looked_at_with_or_without_a_server() {
    let workflow = "name: look\nnodes: {make: {map: [a, b], env: {V: '${{ item }}'}, shell: 'echo out $V; echo err $V >&2; echo $V > /out/f'}}";
    let (local, cluster) = (Place::new(), Cluster::start(1, &[]));
    for place in [&local, &cluster] {
        let (first, id) = (place.submit(workflow), place.submit(workflow));
        let ended = place.cli(&["wait", &first, &id, "--json"]).ok().json_lines();
        assert_eq!((&ended[1]["id"], &ended[1]["status"]), (&json!(id), &json!("succeeded")));
        let listed: Vec<_> =
            place.cli(&["list", "--json"]).ok().json_lines().iter().map(|run| run["id"].clone()).collect();
        assert_eq!(listed, [json!(id), json!(first)]);
        assert!(place.cli(&["get", &id]).ok().stdout.contains("2/2 items"));
        let log = place.cli(&["logs", &id, "make[1]"]).ok();
        assert_eq!((log.stdout.as_str(), log.stderr.as_str()), ("out b\n", "err b\n"));
        place.cli(&["logs", &id, "make"]).exits(2, &["'make[0]'"]);
        place.cli(&["logs", &id, "mkae"]).exits(2, &["no node `mkae`"]);
        place.cli(&["artifacts", &id, "--to", "saved"]).ok();
        assert_eq!((place.read("saved/make/0/f").as_str(), place.read("saved/make/1/f").as_str()), ("a\n", "b\n"));
    }
    for role in ["admin", "worker"] {
        assert_eq!(
            cluster.path(&format!("coordinator/{role}.token")).metadata().unwrap().permissions().mode() & 0o777,
            0o600
        );
    }
}

#[test]
fn a_follower_gets_the_live_log_and_each_byte_once() {
    let cluster = Cluster::start(1, &[]);
    let id = cluster.submit("nodes: {talk: {shell: 'trap \"seq 20000; exit 1\" TERM; echo ready; sleep 600 & wait'}}");
    let mut follower = cluster.place.start(&["logs", &id, "talk", "-f"]);
    follower.until_it_says("ready");
    cluster.cli(&["cancel", &id]).ok();
    assert_eq!(follower.exit_code(), Some(0));
    assert!(follower.output() == (1..=20_000).fold("ready\n".to_owned(), |all, line| all + &format!("{line}\n")));
}

#[test]
fn a_queued_node_says_why_and_starts_when_a_worker_comes() {
    let mut cluster = Cluster::start(1, &[]);
    let id = cluster.submit("nodes: {train: {echo: 1, queue: gpu}, after: {needs: train, echo: 2}}");
    let nodes = &cluster.get(&id)["nodes"];
    assert_eq!(
        (&nodes["train"]["reason"], &nodes["after"]["status"]),
        (&json!("no worker serves queue gpu"), &json!("pending"))
    );
    cluster.add_worker(&["--queue", "gpu", "--queue", "other"]);
    let nodes = &cluster.wait(&id)["nodes"];
    assert_eq!((&nodes["train"]["worker"], &nodes["after"]["worker"]), (&json!("worker-1"), &json!("worker-0")));
}

#[test]
fn on_a_terminal_progress_is_live_and_ctrl_c_cancels_and_cleans_up() {
    let (place, seconds) = (Place::new(), unique_seconds());
    place.write("w.yaml", format!("nodes: {{first: {{echo: 1}}, wait: {{needs: first, map: [0, {seconds}], run: [sleep, '${{{{ item }}}}']}}}}").replace(&seconds, &format!("'{seconds}'")));
    let socket = place.path("tmux").display().to_string();
    let tmux = |args: &[&str]| tool(&place.path("project"), &[&["tmux", "-u", "-S", &socket], args].concat());
    let command = format!(
        "trap : INT; DROVEWAY_HOME=../home {}; echo status $?; sleep 5",
        place.argv(&["run", "w.yaml"]).join(" ")
    );
    tmux(&["new-session", "-d", "-x", "100", "timeout", "--foreground", "200", "sh", "-c", &command]);
    let shows =
        |text: &str| eventually(&format!("the screen shows {text}"), || tmux(&["capture-pane", "-p"]).contains(text));
    shows("✓ first");
    shows(" 1/2");
    eventually("the task runs", || processes_with(&seconds) == 1);
    tmux(&["send-keys", "C-c"]);
    shows("status 1");
    shows("w cancelled in");
    tmux(&["kill-server"]);
    assert_eq!(processes_with(&seconds), 0);
    assert_eq!(tool(&place.path("home/runs"), &["find", "-name", "containers", "-o", "-name", "*.sock"]), "");
    assert_eq!(place.cli(&["list", "--json"]).ok().json()["status"], "cancelled");
}

#[test]
fn an_embedded_run_whose_process_was_killed_goes_on_under_wait() {
    let place = Place::new();
    let workflow = "nodes: {once: {shell: 'cat /proc/sys/kernel/random/uuid', capture: text}, slow: {needs: once, shell: 'echo up; test $DROVEWAY_ATTEMPT = 2 || sleep 600'}}";
    place.write("w.yaml", workflow);
    let mut running = place.start(&["submit", "w.yaml"]);
    running.until_it_says("no server is set");
    let id = running.output().lines().next().unwrap().to_owned();
    place.until_logged(&id, "slow", "up");
    let before = place.get(&id)["nodes"]["once"].clone();
    running.kill();
    let after = place.wait(&id);
    assert_eq!((&after["status"], &after["nodes"]["once"]), (&json!("succeeded"), &before));
}

#[test]
fn dev_serves_until_it_is_stopped_and_takes_its_nats_with_it() {
    let mut place = Place::new();
    let mut dev = place.start(&["dev", "--listen", "127.0.0.1:0"]);
    dev.until_it_says("export ");
    let server = dev.output().split("DROVEWAY_SERVER=").nth(1).unwrap().split(' ').next().unwrap().to_owned();
    place.env.push(("DROVEWAY_SERVER".to_owned(), server));
    let token = ["--token-file", "../home/dev/coordinator/admin.token"];
    assert_eq!(
        place.run("nodes: {a: {shell: echo hi, capture: text}}", &token).ok().json()["nodes"]["a"]["output"],
        "hi"
    );
    assert!(place.cli(&["doctor", token[0], token[1]]).ok().stdout.contains("workers connected: 2"));
    let nats_folder = place.path("home/dev/nats").display().to_string();
    assert_eq!(processes_with(&nats_folder), 1);
    dev.signal(Signal::INT);
    assert_eq!((dev.exit_code(), processes_with(&nats_folder)), (Some(0), 0));
}

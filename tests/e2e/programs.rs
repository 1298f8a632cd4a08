//! Debian's own programs work as they do under Podman.

use std::io::ErrorKind;
use std::net::TcpListener;

use droveway_tests::WorkerKind;
use serde_json::json;

use crate::debian;
use crate::workers::{assert_outputs, with_worker};

const PROGRAMS: &str = r#"
defaults: {image: test-debian, capture: lines}
nodes:
  apt:
    shell: |
      apt-get update >&2
      apt-get install --yes greeter >&2
      greeter
      stat -c %U:%G /var/lib/greeter/greeting
  tar:
    shell: |
      tar -xf /srv/owned.tar
      stat -c '%u:%g %a' owned owned/shared
  su:
    shell: su app -c 'id -un'
  repository:
    shell: |
      git init --quiet /out
      echo one > /out/file
      git -C /out add file
      git -C /out -c user.name=Ada -c user.email=ada@example.test commit --quiet --message 'Add a file'
  git_as_root:
    needs: repository
    shell: &git cd /in/repository; git log --format=%s; git status --short; git show HEAD:file
  git_as_another:
    needs: repository
    user: app
    shell: *git
  strace:
    shell: |
      strace --follow-forks --trace write --output trace sh -c '/bin/echo hello' > /dev/null
      grep -o 'write.*' trace | tr -s ' '
  setarch:
    shell: setarch --addr-no-randomize cat /proc/self/personality
  java:
    run: [java, -cp, /opt/garbage, Garbage]
    resources: {memory: 256MiB}
    capture: json
  terminal:
    shell: &terminal script --quiet --return --command tty /dev/null | tr -d '\r'
  terminal_as_another:
    user: app
    shell: *terminal
  psql:
    run: [psql, -h, host.droveway.internal, -p, "HOST_PORT", -U, postgres, -Atc, "select inet_server_port()"]
    env: {PGPASSWORD: sesame}
    network: {allow: ["host.droveway.internal:HOST_PORT"]}
"#;

fn ordinary_programs_work(kind: WorkerKind) {
    let place = debian::place();
    let (_postgres, port) = debian::start_postgres(&place, "sesame");
    with_worker(place, kind, |cluster| {
        let run = cluster.run(&PROGRAMS.replace("HOST_PORT", &port.to_string()), &[]).json();
        // With one id, a change of owner or user succeeds and does nothing.
        let (installed, unpacked, switched) = match kind.has_many_ids() {
            true => ("greeter:greeter", "1000:2000", "app"),
            false => ("root:root", "0:0", "root"),
        };
        let wanted = json!({
            "apt": ["hello from a package", installed],
            "tar": [format!("{unpacked} 2750"), format!("{unpacked} 640")],
            "su": [switched],
            "repository": [],
            "git_as_root": ["Add a file", "one"],
            "git_as_another": ["Add a file", "one"],
            "strace": [r#"write(1, "hello\n", 6) = 6"#],
            "setarch": ["00040000"],
            "terminal": ["/dev/pts/0"],
            "terminal_as_another": ["/dev/pts/0"],
            "psql": [port.to_string()],
        });
        assert_outputs(cluster, &run, wanted);
        let java = &run["nodes"]["java"];
        assert!(java["output"].as_u64().is_some_and(|heap_mib| (60..=128).contains(&heap_mib)), "{java}");
    });
}

#[test]
fn ordinary_programs_work_under_a_root_worker() {
    ordinary_programs_work(WorkerKind::Root);
}

#[test]
fn ordinary_programs_work_under_a_worker_with_a_range_of_ids() {
    ordinary_programs_work(WorkerKind::Range);
}

#[test]
fn ordinary_programs_work_under_a_worker_with_one_id() {
    ordinary_programs_work(WorkerKind::OneId);
}

#[test]
fn psql_is_refused_the_workers_loopback_unless_that_is_opened_and_the_log_says_how() {
    let place = debian::place();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let port = listener.local_addr().unwrap().port();
    let node = json!({
        "image": "test-debian",
        "shell": format!("psql -h host.droveway.internal -p {port} -c 'select 1'"),
        "env": {"PGCONNECT_TIMEOUT": "30"},
        "network": {"allow": [format!("host.droveway.internal:{port}")]},
    });
    let run = place.run(&json!({"nodes": {"a": node}}).to_string(), &[]).exits(1, &[]).json();
    assert_eq!(run["nodes"]["a"]["error"]["exit_code"], 2);
    place.cli(&["logs", run["id"].as_str().unwrap(), "a"]).exits(0, &["psql: error", "--allow-net"]);
    assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

use std::fs;
use std::net::TcpListener;
use std::path::{Path, PathBuf};

use droveway_tests::{Cluster, Place, USER, as_user, processes_with, tool, words};
use serde_json::{Value, json};

use crate::{sleeping, unique_seconds};

fn probe(place: &Place, settings: Value) -> Value {
    place.write("probe.py", include_str!("probe.py"));
    let workflow =
        json!({"nodes": {"probe": {"image": "python", "run": ["python3", "/src/probe.py"], "with": settings}}});
    place.run(&workflow.to_string(), &[]).ok().json()["nodes"]["probe"]["output"].take()
}

#[test]
fn from_inside_a_task_has_no_privilege_no_network_and_no_host() {
    let mut cluster = Cluster::start(0, &[]);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let host_paths = [
        cluster.path("coordinator/admin.token"),
        cluster.path("worker-0"),
        "/host".into(),
        "/sys/fs".into(),
        "/dev/kmsg".into(),
    ];
    let settings = json!({"host_port": listener.local_addr().unwrap().port(), "host_paths": host_paths});
    let wanted = json!({
        "capabilities": [0, 0, 0, 0, 0],
        "no_new_privileges": "1",
        "processes": 2,
        "descriptors": ["0", "1", "2", "3"],
        "variables_of_the_worker": [],
        "interfaces_up": ["lo"],
        "own_loopback": "ok",
        "host_listener": "ECONNREFUSED",
        "host_paths_seen": [],
        "writes": {"/src/x": "EROFS", "/proc/sys/kernel/hostname": "EROFS", "/usr/bin/x": "ok", "/dev/stdout": "ok"},
        "left_by_the_last_task": false,
        "init": {"mem": "EACCES", "environ": "EACCES", "exe": "EACCES", "fd/3": "EACCES"},
        // Without the filter each of these would succeed, or fail for its arguments.
        "calls": {
            "unshare": "ENOSYS", "clone_new_user": "ENOSYS", "setns": "ENOSYS", "mount": "ENOSYS", "socket_vsock": "ENOSYS",
            "clone3": "ENOSYS", "ptrace": "ENOSYS", "keyctl": "ENOSYS", "bpf": "ENOSYS", "io_uring_setup": "ENOSYS",
            "perf_event_open": "ENOSYS", "userfaultfd": "ENOSYS", "process_vm_readv": "ENOSYS",
        },
    });
    cluster.add_worker(&[]);
    assert_eq!(probe(&cluster, settings.clone()), wanted);
    assert_eq!(probe(&cluster, settings.clone()), wanted);
    cluster.workers[0].kill();
    cluster.add_worker_under(&[], &[]);
    assert_eq!(probe(&cluster, settings), wanted, "under a worker that root started");
}

#[test]
fn the_tasks_of_root_run_as_nobody_under_an_init_that_is_not_the_hosts_file() {
    let mut cluster = Cluster::start(0, &[]);
    cluster.add_worker_under(&[], &[]);
    let seconds = unique_seconds();
    let id = cluster.submit(&format!("nodes: {{a: {{shell: 'echo up; exec sleep {seconds}'}}}}"));
    cluster.until_logged(&id, "a", "up");
    let task = Path::new("/proc").join(sleeping(&seconds).to_string());
    assert!(fs::read_to_string(task.join("status")).unwrap().contains("Uid:\t65534\t65534\t65534\t65534"));
    let init = fs::read_to_string(task.join("stat")).unwrap().split(' ').nth(3).unwrap().to_owned();
    assert!(fs::read_link(format!("/proc/{init}/exe")).unwrap().starts_with("/memfd:droveway-launcher (deleted)"));
    cluster.workers[0].signal(rustix::process::Signal::TERM);
    assert_eq!(cluster.workers[0].exit_code(), Some(0));
}

const HUNGRY: &str = r#"
defaults: {image: python}
nodes:
  fits: {run: [python3, -c, "x = b'x' * 20_000_000"], resources: {memory: 64MiB}}
  memory: {run: [python3, -c, "x = b'x' * 200_000_000"], resources: {memory: 64MiB}}
  forks:
    resources: {pids: 16}
    capture: json
    run:
      - python3
      - -c
      - |
        import os, time
        children = 0
        try:
            while children < 40:
                if os.fork() == 0:
                    time.sleep(600)
                children += 1
        except BlockingIOError:
            pass
        print(children)
  cpu:
    resources: {cpu: 0.1}
    timeout: 10s
    capture: json
    run: [python3, -c, "import time\nend = time.time() + 8\nwhile time.time() < end: pass\nprint(time.process_time())"]
"#;

#[test]
fn limits_bite_as_rlimits() {
    let cluster = Cluster::start(1, &[]);
    assert!(cluster.cli(&["doctor"]).ok().stdout.contains("rlimits"));
    let run = cluster.run(HUNGRY, &[]).exits(1, &["MemoryError"]).json();
    let nodes = &run["nodes"];
    assert_eq!(
        (&nodes["fits"]["status"], &nodes["memory"]["status"], &nodes["forks"]["output"]),
        (&json!("succeeded"), &json!("failed"), &json!(15))
    );
    // It is killed at one CPU second, unless the machine is so busy that it never gets that much.
    assert!(
        nodes["cpu"]["error"]["exit_code"] == 137
            || nodes["cpu"]["output"].as_f64().is_some_and(|seconds| seconds < 1.1),
        "{run}"
    );
}

/// Cgroups that belong to the test user, as systemd's `Delegate=yes` would make them.
struct Delegated(Vec<PathBuf>);

impl Delegated {
    fn new() -> Self {
        let (mount, name) = (Path::new("/sys/fs/cgroup"), format!("droveway-test-{}", fastrand::u32(..)));
        let membership = fs::read_to_string("/proc/self/cgroup").unwrap();
        let own = |controller: &str| {
            let line = membership
                .lines()
                .map(|line| line.splitn(3, ':').collect::<Vec<_>>())
                .find(|line| line[1].split(',').any(|name| name == controller));
            mount.join(controller).join(&line.unwrap()[2][1..]).join(&name)
        };
        let folders = if mount.join("cgroup.controllers").exists() {
            fs::write(mount.join("cgroup.subtree_control"), "+memory +pids +cpu").unwrap();
            vec![mount.join(&name)]
        } else {
            ["memory", "pids", "cpu"].map(own).into()
        };
        for folder in &folders {
            fs::create_dir(folder).unwrap();
            tool(folder, &["chown", "-R", &USER.to_string(), "."]);
        }
        Self(folders)
    }

    fn prefix(&self) -> Vec<String> {
        let join: String =
            self.0.iter().map(|folder| format!("echo $$ > {}/cgroup.procs; ", folder.display())).collect();
        [words(&["sh", "-ec", &format!("{join}exec \"$@\""), "sh"]), as_user(USER)].concat()
    }
}

impl Drop for Delegated {
    fn drop(&mut self) {
        let _ = std::process::Command::new("find").args(&self.0).args(["-depth", "-type", "d", "-delete"]).status();
    }
}

#[test]
fn limits_bite_as_cgroups_where_those_are_delegated() {
    let delegated = Delegated::new();
    let mut cluster = Cluster::start(0, &[]);
    cluster.add_worker_under(&delegated.prefix(), &[]);
    assert!(cluster.workers[0].output().contains("limits use cgroups v"));
    let run = cluster.run(&HUNGRY.replace("10s", "100s"), &[]).exits(1, &["ran out of its 64.0 MiB"]).json();
    let nodes = &run["nodes"];
    assert_eq!(
        (&nodes["fits"]["status"], &nodes["memory"]["error"]["code"], &nodes["forks"]["output"]),
        (&json!("succeeded"), &json!("out_of_memory"), &json!(15))
    );
    assert!(nodes["cpu"]["output"].as_f64().unwrap() < 1.2, "{run}");
    // The cgroup is used again, and its old kill is not held against the next task.
    let next = cluster.run("nodes: {a: {map: [1, 2, 3], shell: exit 3, resources: {memory: 64MiB}}}", &[]).json();
    assert!(next["nested"].as_object().unwrap().values().all(|item| item["error"]["code"] == "exit"));

    cluster.workers[0].signal(rustix::process::Signal::TERM);
    assert_eq!(cluster.workers[0].exit_code(), Some(0));
    assert_eq!(tool(&delegated.0[0], &["find", "-name", "droveway-tasks-*"]), "");
}

#[test]
fn links_and_odd_files_left_by_a_task_are_not_followed() {
    let cluster = Cluster::start(1, &[]);
    let (token, folder) = (cluster.path("coordinator/admin.token"), cluster.path("coordinator"));
    let workflow = json!({"defaults": {"env": {"TOKEN": token, "FOLDER": folder}}, "nodes": {
        "links": {"shell": "cd /out; ln -s $TOKEN file; ln -s $FOLDER folder; ln -s ../../../../../../coordinator up; mkfifo pipe
                            mkdir shut; echo kept > shut/f; ln -s shut/f inner; chmod 0 shut/f shut; ln -s $TOKEN $DROVEWAY_OUTPUT"},
        "replaced": {"shell": "rmdir /out; ln -s $FOLDER /out; mkfifo $DROVEWAY_OUTPUT"},
        "next": {"needs": ["links", "replaced"], "shell": "cd /in; find . | sort; cat links/inner; ! touch links/shut/f", "capture": "lines"},
    }});
    let run = cluster.run(&workflow.to_string(), &[]).ok().json();
    assert_eq!(run["nodes"]["links"]["output"], Value::Null);
    assert_eq!(
        run["nodes"]["next"]["output"],
        json!([".", "./links", "./links/inner", "./links/shut", "./links/shut/f", "./replaced", "kept"])
    );
    let id = run["id"].as_str().unwrap();
    cluster
        .cli(&["logs", id, "links"])
        .exits(0, &["/out/file is not kept", "/out/up is not kept", "/out/pipe is not kept"]);
    cluster.cli(&["artifacts", id, "--to", "saved"]).ok();
    assert_eq!(tool(&cluster.path("project/saved"), &["find", "-L", "-type", "f"]).lines().count(), 2);
    assert!(token.exists());
}

#[test]
fn a_task_ends_with_its_first_process_and_orphans_are_reaped() {
    let (place, seconds) = (Place::new(), unique_seconds());
    let workflow = json!({"nodes": {
        "background": {"shell": format!("sleep {seconds} & echo done")},
        "orphans": {"shell": "(true &); (true &); kill -9 1; for _ in $(seq 200); do sleep 0.1; ps -o stat | grep -q Z || exit 0; done; exit 1"},
    }});
    let run = place.run(&workflow.to_string(), &[]).ok().json();
    assert_eq!(place.cli(&["logs", run["id"].as_str().unwrap(), "background"]).ok().stdout, "done\n");
    assert_eq!(processes_with(&seconds), 0);
}

#[test]
fn a_host_without_user_namespaces_is_told_so_and_runs_nothing() {
    let mut place = Place::empty();
    // The limit is lowered inside a user namespace of the test's own.
    place.prefix.extend(words(&[
        "unshare",
        "-Ur",
        "sh",
        "-ec",
        "echo 0 > /proc/sys/user/max_user_namespaces; exec \"$@\"",
        "sh",
    ]));
    assert!(place.cli(&["doctor"]).exits(3, &[]).stdout.contains("user.max_user_namespaces"));
    place.run("nodes: {a: {shell: 'true'}}", &[]).exits(3, &["cannot create a user namespace"]);
}

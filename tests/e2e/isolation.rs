use std::fs;
use std::net::TcpListener;
use std::path::{Path, PathBuf};

use droveway_tests::{Cluster, Place, USER, WorkerKind, as_user, processes_with, tool, words};
use serde_json::{Value, json};

use crate::{sleeping, unique_seconds};

fn probe(place: &Place, settings: Value) -> Value {
    place.write("probe.py", include_str!("probe.py"));
    let workflow =
        json!({"nodes": {"probe": {"image": "python", "run": ["python3", "/src/probe.py"], "with": settings}}});
    place.run(&workflow.to_string(), &[]).ok().json()["nodes"]["probe"]["output"].take()
}

#[test]
fn from_inside_a_task_has_no_power_over_its_init_its_network_or_the_host() {
    let mut cluster = Cluster::start(0, &[]);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let host_paths = [
        cluster.path("coordinator/admin.token"),
        cluster.path("worker-0"),
        "/host".into(),
        "/sys/kernel".into(),
        "/sys/class".into(),
        "/dev/kmsg".into(),
    ];
    let writes = json!({
        "/src/x": "EROFS", "/usr/bin/x": "ok", "/dev/stdout": "ok",
        "/proc/sys/kernel/hostname": "EROFS", "/proc/sys/kernel/core_pattern": "EROFS", "/proc/1/oom_score_adj": "EACCES",
        "/sys/fs/cgroup/memory.max": "EROFS", "/sys/devices/system/cpu/online": "EROFS",
    });
    let settings =
        json!({"host_port": listener.local_addr().unwrap().port(), "host_paths": host_paths, "writes": writes});
    // CHOWN, DAC_OVERRIDE, FOWNER, FSETID, KILL, SETGID, SETUID and NET_BIND_SERVICE.
    let of_root = 0b100_1111_1011;
    let mut wanted = json!({
        "capabilities": [0, of_root, of_root, of_root, 0],
        "powers": {
            "device": "EPERM", "raw_socket": "EPERM", "packet_socket": "EPERM", "transparent_socket": "EPERM",
            "higher_priority": "EPERM",
        },
        "on_the_init": {
            "trace": "EPERM", "read": "EPERM", "take_descriptor": "EPERM", "limit": "ENOSYS", "slow": "EPERM", "pin": "EPERM",
        },
        "processes": 2,
        "descriptors": ["0", "1", "2", "3"],
        "variables_of_the_worker": [],
        "interfaces_up": ["lo"],
        "own_loopback": "ok",
        "host_listener": "ECONNREFUSED",
        "host_paths_seen": [],
        "writes": writes,
        "left_by_the_last_task": false,
        "init": {"mem": "EACCES", "environ": "EACCES", "exe": "EACCES", "fd/3": "EACCES"},
        // Without the filter each of these would succeed, or fail for its arguments.
        "calls": {
            "unshare": "ENOSYS", "unshare_mounts": "EPERM",  "clone_new_user": "ENOSYS", "setns": "ENOSYS", "mount": "ENOSYS", "socket_vsock": "ENOSYS",
            "clone3": "ENOSYS", "keyctl": "ENOSYS", "bpf": "ENOSYS", "io_uring_setup": "ENOSYS",
            "perf_event_open": "ENOSYS", "userfaultfd": "ENOSYS", "executable_reads": "ENOSYS",
        },
    });
    for (index, kind) in WorkerKind::ALL.into_iter().enumerate() {
        wanted["no_new_privileges"] = json!(if kind.has_many_ids() { "0" } else { "1" });
        wanted["becomes"] = json!({"65535": kind.has_many_ids(), "65536": false});
        cluster.add_worker_under(&kind.prefix(), &[]);
        for _ in 0..2 {
            assert_eq!(probe(&cluster, settings.clone()), wanted, "{kind:?}");
        }
        cluster.workers[index].kill();
    }
}

#[test]
fn no_user_of_a_task_is_the_hosts_root_and_its_init_is_not_the_hosts_file() {
    let mut cluster = Cluster::start(0, &[]);
    for (index, (kind, first)) in
        [(WorkerKind::Root, None), (WorkerKind::Range, Some(WorkerKind::RANGE_START))].into_iter().enumerate()
    {
        cluster.add_worker_under(&kind.prefix(), &[]);
        let seconds = unique_seconds();
        let id = cluster.submit(&format!("nodes: {{a: {{shell: 'echo up; exec sleep {seconds}'}}}}"));
        cluster.until_logged(&id, "a", "up");
        let task = Path::new("/proc").join(sleeping(&seconds).to_string());
        assert!(fs::read_to_string(task.join("status")).unwrap().contains("Uid:\t65534\t65534\t65534\t65534"));
        for map in ["uid_map", "gid_map"] {
            let map = fs::read_to_string(task.join(map)).unwrap();
            let numbers: Vec<u32> = map.split_whitespace().map(|number| number.parse().unwrap()).collect();
            assert_eq!(numbers, [0, 65534, 1, 1, first.unwrap_or(numbers[4]), 65535]);
            assert!(numbers[4] > 65535, "{map}");
        }
        let init = fs::read_to_string(task.join("stat")).unwrap().split(' ').nth(3).unwrap().to_owned();
        assert!(fs::read_link(format!("/proc/{init}/exe")).unwrap().starts_with("/memfd:droveway-launcher (deleted)"));
        cluster.cli(&["cancel", &id]).ok();
        cluster.workers[index].signal(rustix::process::Signal::TERM);
        assert_eq!(cluster.workers[index].exit_code(), Some(0));
    }
}

/// Its tasks have the ids of the host's root, as it has no others. The files are opened, and nothing is written.
#[test]
fn under_a_root_that_has_no_ids_to_spare_a_task_still_cannot_open_the_hosts_settings() {
    let mut cluster = Cluster::start(0, &[]);
    cluster.add_worker_under(&words(&["unshare", "--user", "--map-root-user"]), &[]);
    let paths = ["/proc/irq/default_smp_affinity", "/proc/sys/vm/swappiness", "/proc/1/oom_score_adj"];
    let settings = json!({"host_port": 1, "host_paths": [], "writes": paths});
    assert_eq!(probe(&cluster, settings)["writes"], Value::from_iter(paths.map(|path| (path, "EROFS"))));
}

/// Both tasks and the service have the same ids on the host.
#[test]
fn a_task_finds_nothing_of_another_task_and_only_the_ports_of_its_own_service() {
    let hold = "echo held > /tmp/marker; echo held > /dev/shm/marker; echo up; exec httpd -f -p 8000 -h /tmp";
    let look = "find / /proc/*/root/ -name marker -not -path '*/proc/*/*/proc/*' 2>/dev/null | head -n 1 || true
        grep -ls of-the-service /proc/*/environ || true; ps -o comm | grep -c httpd || true
        wget -qO- http://127.0.0.1:8000/marker || echo refused";
    let service =
        json!({"image": "base", "args": ["sh", "-c", hold], "env": {"A": "of-the-service"}, "ready": {"port": 8000}});
    let looking = json!({"defaults": {"capture": "lines"}, "nodes": {
        "alone": {"shell": look},
        "beside": {"shell": look, "services": {"web": service}},
    }});
    let mut cluster = Cluster::start(0, &[]);
    for (index, kind) in WorkerKind::ALL.into_iter().enumerate() {
        cluster.add_worker_under(&kind.prefix(), &["--slots", "3"]);
        let holding = cluster.submit(&json!({"nodes": {"a": {"shell": hold}}}).to_string());
        cluster.until_logged(&holding, "a", "up");
        let run = cluster.run(&looking.to_string(), &[]).ok().json();
        assert_eq!(crate::outputs(&run), json!({"alone": ["0", "refused"], "beside": ["0", "held"]}), "{kind:?}");
        cluster.cli(&["cancel", &holding]).ok();
        cluster.wait(&holding);
        cluster.workers[index].kill();
    }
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
fn limits_bite_without_cgroups() {
    let cluster = Cluster::start(1, &[]);
    assert!(cluster.cli(&["doctor"]).ok().stdout.contains("rlimits"));
    let run = cluster.run(HUNGRY, &[]).exits(1, &["ran out of its 64.0 MiB"]).json();
    let nodes = &run["nodes"];
    assert_eq!(
        (&nodes["fits"]["status"], &nodes["memory"]["error"]["code"], &nodes["forks"]["output"]),
        (&json!("succeeded"), &json!("out_of_memory"), &json!(15))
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
fn the_controllers_that_are_delegated_are_used_and_a_worker_offers_the_memory_of_its_cgroup() {
    let mut delegated = Delegated::new();
    let is_v2 = delegated.0.len() == 1;
    fs::write(delegated.0[0].join(if is_v2 { "memory.max" } else { "memory.limit_in_bytes" }), "1G").unwrap();
    // Version 2 gives a cgroup all that its parent enables.
    let _not_joined = Delegated(delegated.0.split_off(if is_v2 { 1 } else { 2 }));
    let mut cluster = Cluster::start(0, &[]);
    cluster.add_worker_under(&delegated.prefix(), &[]);
    let wanted = if is_v2 {
        "limits use cgroups v2;"
    } else {
        "cgroups v1 for memory and processes, and polls and rlimits for CPU"
    };
    assert!(cluster.workers[0].output().contains(wanted));
    let id = cluster.submit("nodes: {fits: {shell: 'true', resources: {memory: 1GiB}}, large: {shell: 'true', resources: {memory: 1025MiB}}}");
    cluster.until(&id, "fits", "succeeded");
    let large = cluster.until(&id, "large", "queued");
    assert!(large["reason"].as_str().unwrap().contains("memory"), "{large}");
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

//! A task can see its limits, they hold for it as a whole, and what it used is reported.

use droveway_tests::{Cluster, Place, WorkerKind};
use serde_json::json;

use crate::workers::{assert_fails, assert_outputs, with_worker};

const MIB: u64 = 1 << 20;

const MODEST: &str = r#"
defaults: {image: python, capture: json}
nodes:
  visible:
    resources: {memory: 256MiB, pids: 300, cpu: 0.5}
    shell: |
      cd /sys/fs/cgroup
      echo "[$(cat memory.max), $(cat pids.max), $(awk '{print $1 / $2}' cpu.max)]"
  dev_shm:
    resources: {memory: 256MiB}
    shell: |
      head -c 100000000 /dev/zero > /dev/shm/file
      echo $(($(stat -f -c '%b * %S' /dev/shm)))
  threads:
    shell: |
      #!/usr/bin/env python3
      import threading
      all_run = threading.Barrier(201)
      for _ in range(200):
          threading.Thread(target=all_run.wait, daemon=True).start()
      print(threading.active_count())
      all_run.wait()
  pages_shared_by_forks:
    resources: {memory: 128MiB}
    shell: |
      #!/usr/bin/env python3
      import os, time
      data = b"x" * 40_000_000
      for _ in range(10):
          if os.fork() == 0:
              time.sleep(2)  # So that a worker which polls sees them.
              os._exit(0)
      print(sum(os.wait()[1] == 0 for _ in range(10)))
"#;

fn a_task_sees_its_limits_and_may_use_them(cluster: &Cluster) {
    let run = cluster.run(MODEST, &[]).json();
    let wanted = json!({
        "visible": [256 * MIB, 300, 0.5],
        "dev_shm": 256 * MIB,
        "threads": 201,
        "pages_shared_by_forks": 10,
    });
    assert_outputs(cluster, &run, wanted);
}

const GREEDY: &str = r#"
defaults: {image: python, timeout: 60s, resources: {memory: 64MiB}}
nodes:
  shared_memory:
    shell: |
      #!/usr/bin/env python3
      import mmap, signal
      shared = mmap.mmap(-1, 200 << 20)
      for _ in range(200):
          shared.write(b"x" * (1 << 20))
      signal.pause()
  memfds:
    shell: &memfds |
      #!/usr/bin/env python3
      import os, signal
      for _ in range(50):
          os.write(os.memfd_create("part"), b"x" * (4 << 20))
      signal.pause()
  memfds_of_another_user: {user: "1234", shell: *memfds}
  ten_processes:
    shell: |
      #!/usr/bin/env python3
      import os, signal
      for _ in range(10):
          if os.fork() == 0:
              data = b"x" * (20 << 20)
              signal.pause()
      os.wait()
  deleted_files:
    resources: {memory: 256MiB, disk: 10MiB}
    shell: &deleted |
      #!/usr/bin/env python3
      import os, signal
      for _ in range(8):
          file = os.open("/tmp/part", os.O_CREAT | os.O_WRONLY)
          os.unlink("/tmp/part")
          os.write(file, b"x" * (4 << 20))
      signal.pause()
  deleted_files_of_another_user: {user: "1234", resources: {memory: 256MiB, disk: 10MiB}, shell: *deleted}
"#;

fn limits_count_all_that_a_task_holds(cluster: &Cluster) {
    let run = cluster.run(GREEDY, &[]).json();
    for node in ["shared_memory", "memfds", "memfds_of_another_user", "ten_processes"] {
        assert_fails(&run, node, "out_of_memory", &["64.0 MiB"]);
    }
    for node in ["deleted_files", "deleted_files_of_another_user"] {
        assert_fails(&run, node, "out_of_disk", &["10.0 MiB"]);
    }
}

const MEASURED: &str = r#"
x-work: &work |
  import time
  data = b"x" * (100 << 20)
  while time.process_time() < 1:
      pass
defaults: {image: python, env: {WORK: *work}}
nodes:
  succeeds: {shell: python3 -c "$WORK"}
  fails: {shell: python3 -c "$WORK"; exit 3}
  idle_at_last:
    shell: if [ $DROVEWAY_ATTEMPT = 1 ]; then python3 -c "$WORK"; exit 3; fi
    retry: {attempts: 2, backoff: 10ms}
  echo: {echo: 1}
  value: {value: 1}
"#;

fn a_node_reports_what_its_last_attempt_used(cluster: &Cluster) {
    let run = cluster.run(MEASURED, &[]).json();
    assert_fails(&run, "fails", "exit", &[]);
    let (busy, idle) = ((950..3000, 100 * MIB..200 * MIB), (0..500, 1..50 * MIB));
    for (node, (cpu_ms, peak_memory)) in [("succeeds", &busy), ("fails", &busy), ("idle_at_last", &idle)] {
        let usage = &run["nodes"][node]["usage"];
        assert!(usage["cpu_ms"].as_u64().is_some_and(|used| cpu_ms.contains(&used)), "{node}: {usage}");
        assert!(usage["peak_memory"].as_u64().is_some_and(|used| peak_memory.contains(&used)), "{node}: {usage}");
    }
    for node in ["echo", "value"] {
        assert_eq!((&run["nodes"][node]["output"], run["nodes"][node].get("usage")), (&json!(1), None));
    }
}

fn limits_hold_for_the_whole_task(kind: WorkerKind) {
    with_worker(Place::new(), kind, |cluster| {
        assert_eq!(cluster.workers[0].output().contains("limits use cgroups v"), kind == WorkerKind::Root);
        a_task_sees_its_limits_and_may_use_them(cluster);
        limits_count_all_that_a_task_holds(cluster);
        a_node_reports_what_its_last_attempt_used(cluster);
    });
}

#[test]
fn limits_hold_for_the_whole_task_with_cgroups() {
    limits_hold_for_the_whole_task(WorkerKind::Root);
}

#[test]
fn limits_hold_for_the_whole_task_with_a_range_of_ids_and_no_cgroups() {
    limits_hold_for_the_whole_task(WorkerKind::Range);
}

#[test]
fn limits_hold_for_the_whole_task_with_one_id_and_no_cgroups() {
    limits_hold_for_the_whole_task(WorkerKind::OneId);
}

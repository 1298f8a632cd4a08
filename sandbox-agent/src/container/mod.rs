//! Three kinds of process make a container:
//!
//! ```text
//! Sandbox (the caller, threaded) ──paths──▶ launcher (one thread, in a staging root) ──libcontainer──▶ init (PID 1) ──▶ task
//!         └───────────────────────────── arguments, variables, deadline ─────────────────────────────▶ ┘
//! ```
//!
//! Later containers are cloned from the launcher, so nothing that belongs to a task passes through it.

mod cgroup;
mod handle;
mod init;
mod launcher;
mod leftovers;
mod sandbox;
mod seccomp;
mod spec;
mod staging;
mod supervision;
mod wire;

use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use rustix::fs::{Gid, Uid};
use serde::{Deserialize, Serialize};

pub use handle::{Container, Controls, Running, give_to_tasks};
pub use launcher::serve_if_launcher;
pub use sandbox::Sandbox;

pub(crate) const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const NOBODY: u32 = 65534;

/// The host user that tasks run as, when it is not the caller: root's tasks run as `nobody`.
pub(crate) fn task_owner() -> Option<(Uid, Gid)> {
    static OWNER: LazyLock<Option<(Uid, Gid)>> = LazyLock::new(|| {
        // The root of a user namespace that maps only itself has no privilege to shed, and nobody to become.
        let maps_only_itself =
            std::fs::read_to_string("/proc/self/uid_map").is_ok_and(|map| map.split_whitespace().skip(2).eq(["1"]));
        (rustix::process::geteuid().is_root() && !maps_only_itself)
            .then(|| (Uid::from_raw(NOBODY), Gid::from_raw(NOBODY)))
    });
    *OWNER
}

/// A program of this binary, which any container runs under this name without its image holding it. It is given its
/// arguments and variables, and returns its exit status.
pub type BuiltIn = (&'static str, fn(&[String], &[(String, String)]) -> i32);

/// A host folder, mounted read-only. It must lie in a folder that the [`Sandbox`] was started with.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bind {
    pub source: PathBuf,
    pub target: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    pub memory_bytes: u64,
    pub pids: u64,
    /// Thousandths of a core.
    pub cpu_millis: Option<u64>,
    /// The largest that one file may grow.
    pub file_bytes: u64,
    /// How long the process is meant to run at most. Without cgroups, it turns the CPU share into CPU seconds.
    pub time: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            memory_bytes: 1 << 30,
            pids: 512,
            cpu_millis: None,
            file_bytes: u64::MAX,
            time: Duration::from_secs(3600),
        }
    }
}

/// What holds tasks to their [`Limits`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Enforcement {
    CgroupV2,
    CgroupV1,
    /// No cgroup is delegated. Memory and CPU time are then limited for each process, not for the task.
    Rlimits,
}

#[derive(Clone, Debug)]
pub struct Process {
    pub argv: Vec<String>,
    /// Added to the image's variables.
    pub env: Vec<(String, String)>,
    /// Taken out of the image's variables.
    pub unset: Vec<String>,
    pub cwd: String,
    pub limits: Limits,
    /// The container's init freezes the task at this time, whatever became of the caller, until it is given a later one.
    pub deadline: Option<Instant>,
    /// It kills a task that has been frozen for so long.
    pub freeze_max: Duration,
    /// A port on the container's loopback whose connections the caller accepts.
    pub listen: Option<u16>,
    /// Its standard input is a socket to the caller, and not /dev/null.
    pub converses: bool,
}

impl Process {
    pub fn new(argv: Vec<String>, limits: Limits) -> Self {
        Self {
            argv,
            env: Vec::new(),
            unset: Vec::new(),
            cwd: "/".to_owned(),
            limits,
            deadline: None,
            freeze_max: Duration::ZERO,
            listen: None,
            converses: false,
        }
    }
}

/// How a task ended. By then none of its processes is left.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Exit {
    Code(i32),
    Signal(i32),
    OutOfMemory,
    DeadlinePassed,
    /// The program could not be started; the number is the `errno`.
    NotStarted(i32),
}

/// A process that was killed because it was still there some time after the task's first had succeeded.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Leftover {
    /// It ends with `…` if it is cut.
    pub command: String,
    /// Those that it had open for writing, if the task's processes were still busy.
    pub unfinished_files: Vec<String>,
}

impl Exit {
    pub fn is_success(&self) -> bool {
        *self == Self::Code(0)
    }
}

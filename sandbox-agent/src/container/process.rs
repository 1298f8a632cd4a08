//! What a container is asked to run, and what becomes of it.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::Owner;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct User {
    pub owner: Owner,
    pub groups: Vec<u32>,
    pub home: String,
}

impl Default for User {
    /// Root, in an image that does not list it.
    fn default() -> Self {
        Self { owner: Owner::default(), groups: Vec::new(), home: "/tmp".to_owned() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Input {
    /// /dev/null.
    Nothing,
    /// A socket to the caller.
    Socket,
    /// A terminal of the container's own, which takes its output too.
    Terminal,
}

/// How to tell that a server is ready.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Probe {
    /// Its program has started.
    Started,
    /// It accepts a connection on loopback.
    Port(u16),
    /// This command succeeds beside it.
    Command(Vec<String>),
}

#[derive(Clone, Debug)]
pub struct Process {
    pub argv: Vec<String>,
    /// Added to the image's variables.
    pub env: Vec<(String, String)>,
    /// Taken out of the image's variables.
    pub unset: Vec<String>,
    pub user: User,
    /// It is made if it is missing.
    pub cwd: String,
    /// Folders that a user other than root is given, with all that they hold. They are made if they are missing.
    pub own_folders: Vec<String>,
    pub limits: Limits,
    /// How many processes the containers that share its namespaces may have. `RLIMIT_NPROC` counts those too.
    pub neighbours_pids: u64,
    /// The container's init freezes the task at this time, whatever became of the caller, until it is given a later one.
    pub deadline: Option<Instant>,
    /// It kills a task that has been frozen for so long.
    pub freeze_max: Duration,
    pub input: Input,
    /// It is tried until it succeeds, which [`Reading::is_ready`] then tells.
    pub probe: Option<Probe>,
}

impl Process {
    pub fn new(argv: Vec<String>, limits: Limits) -> Self {
        Self {
            argv,
            env: Vec::new(),
            unset: Vec::new(),
            user: User::default(),
            cwd: "/".to_owned(),
            own_folders: Vec::new(),
            limits,
            neighbours_pids: 0,
            deadline: None,
            freeze_max: Duration::ZERO,
            input: Input::Nothing,
            probe: None,
        }
    }
}

/// How a task ended. By then none of its processes is left.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Exit {
    Code(i32),
    Signal(i32),
    OutOfMemory,
    TooManyProcesses,
    DeadlinePassed,
    /// The program could not be started; the number is the `errno`.
    NotStarted(i32),
    /// The folder to start it in could not be made.
    NoFolder(i32),
}

impl Exit {
    pub fn is_success(&self) -> bool {
        *self == Self::Code(0)
    }
}

/// A process that was killed because it was still there some time after the task's first had succeeded.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Leftover {
    /// It ends with `…` if it is cut.
    pub command: String,
    /// Those that it had open for writing, if the task's processes were still busy.
    pub unfinished_files: Vec<String>,
}

/// Of all processes of a task together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub cpu: Duration,
    pub peak_memory_bytes: u64,
}

/// What a container's init has last seen of its task.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    pub usage: Usage,
    /// The room on disk of the files that are deleted and still open.
    pub deleted_bytes: u64,
    pub is_ready: bool,
    /// It has failed, after it tried an address that its network has no route to.
    pub had_no_route: bool,
}

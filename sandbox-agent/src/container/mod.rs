//! Three kinds of process make a container:
//!
//! ```text
//! Sandbox (the caller, threaded) ──paths──▶ launcher (one thread, in a staging root) ─────clone─────▶ init (PID 1) ──▶ task
//!         └───────────────────────────── arguments, variables, deadline ─────────────────────────────▶ ┘
//! ```
//!
//! Later containers are cloned from the launcher, so nothing that belongs to a task passes through it.

mod cgroup;
mod controls;
mod diagnosis;
mod handle;
mod ids;
mod init;
mod launcher;
mod process;
mod sandbox;
mod scratch;
mod seccomp;
mod staging;
mod user_namespace;
mod wire;

use std::net::Ipv4Addr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub use cgroup::{Enforcement, own_cpu_limit, own_memory_limit};
pub use controls::Controls;
pub use handle::{Container, Link, Namespaces, Network, Running};
pub use ids::{ID_MAX, IdMap, Owner, give_to};
pub use launcher::serve_if_launcher;
pub use process::{Exit, Input, Leftover, Limits, Probe, Process, Reading, Usage, User};
pub use sandbox::{HOSTS, Sandbox};

pub(crate) const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// The address of a container that has a [`Link`], and that of its name server. Their range is kept for benchmarks, so
/// no real network uses it.
pub const OWN_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 2);
pub const GATEWAY_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
/// These are below the ports that the kernel hands out, and none that a task's own server is likely to want.
pub const PROXY_PORT: u16 = 28_128;
pub const RELAY_PORT: u16 = 28_129;

/// A program of this binary, which any container runs under this name without its image holding it. It is given its
/// arguments and variables, and returns its exit status.
pub type BuiltIn = (&'static str, fn(&[String], &[(String, String)]) -> i32);

/// A host folder, mounted read-only. It must lie in a folder that the [`Sandbox`] was started with.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bind {
    pub source: PathBuf,
    pub target: PathBuf,
}

//! Starts the real binary, nats-server, PostgreSQL and containers for the end-to-end tests and the benchmarks.
//!
//! It needs root, to make namespaces and cgroups and to start every part as an unprivileged user.

mod browser;
mod cluster;
mod daemon;
mod hosts;
mod members;
mod model;
mod nginx;
mod place;
mod postgres;
mod store;
mod workers;

use std::time::{Duration, Instant};

pub use browser::in_a_browser;
pub use cluster::Cluster;
pub use daemon::{
    Daemon, children_of, free_port, is_stopped, process_ids_with, process_state, processes_with, status_bytes,
};
pub use hosts::Hosts;
pub use model::{MODEL_KEY, Model, call};
pub use nginx::Nginx;
pub use place::{Place, Ran, USER, as_user, binary, shared_folder, tool};
pub use postgres::{DATABASE_PASSWORD, Postgres};
pub use store::{Store, shared_blobs, shared_key};
pub use workers::WorkerKind;

/// Generous, as a loaded machine is slow; a test that passes never waits this long.
pub const PATIENCE: Duration = Duration::from_secs(120);

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < PATIENCE, "waited in vain until {what}");
        // Most looks start a process, which takes time from the other tests.
        std::thread::sleep((began.elapsed() / 10).clamp(Duration::from_millis(50), Duration::from_millis(200)));
    }
}

/// The same for a list that is to become empty. A failure shows what stayed in it.
#[track_caller]
pub fn eventually_none(what: &str, mut list: impl FnMut() -> Vec<String>) {
    let began = Instant::now();
    eventually(what, || {
        let left = list();
        assert!(left.is_empty() || began.elapsed() < PATIENCE / 2, "there are still {what}: {left:?}");
        left.is_empty()
    });
}

pub fn words(words: &[&str]) -> Vec<String> {
    words.iter().map(ToString::to_string).collect()
}

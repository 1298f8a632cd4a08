//! The limit on open files.

use rustix::process::{Resource, Rlimit};

/// Each connection and each task holds descriptors, and the usual soft limit is 1,024.
pub fn allow_many_files() {
    let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
    let current = Some(maximum.unwrap_or(u64::MAX).min(1 << 16));
    let _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current, maximum });
}

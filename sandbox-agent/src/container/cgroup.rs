//! Cgroups for tasks, beneath the cgroup of this process, where the host has delegated it.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, PoisonError};

use super::{Enforcement, Limits};

const MOUNT: &str = "/sys/fs/cgroup";
const CONTROLLERS: [&str; 3] = ["memory", "pids", "cpu"];
const ENABLE: &str = "+memory +pids +cpu";
const PREFIX: &str = "droveway-tasks-";
/// Version 2 lets no process stay in a cgroup whose children have limits, so this process moves here.
const OWN_LEAF: &str = "droveway-worker";
const CPU_PERIOD_MICROS: u64 = 100_000;
const IDLE_MAX: usize = 64;

pub struct Cgroups {
    pub version: Enforcement,
    /// One folder in version 2; in version 1, one for each of [`CONTROLLERS`].
    parents: Vec<Parent>,
    /// Making and removing a cgroup costs more than running a short task, so they are used again.
    idle: Mutex<Vec<Cgroup>>,
    made: AtomicU64,
}

impl Cgroups {
    pub fn delegated() -> io::Result<Self> {
        let membership = fs::read_to_string("/proc/self/cgroup")?;
        let own = |controller| own_path(&membership, controller).ok_or_else(|| io::Error::other("no such controller"));
        let (version, parents) = if Path::new(MOUNT).join("cgroup.controllers").exists() {
            let parent = Parent::create(&vacate(Path::new(MOUNT).join(own("")?))?)?;
            fs::write(parent.path.join("cgroup.subtree_control"), ENABLE)?;
            (Enforcement::CgroupV2, vec![parent])
        } else {
            let create = |controller| Parent::create(&Path::new(MOUNT).join(controller).join(own(controller)?));
            (Enforcement::CgroupV1, CONTROLLERS.into_iter().map(create).collect::<io::Result<_>>()?)
        };
        Ok(Self { version, parents, idle: Mutex::default(), made: AtomicU64::new(0) })
    }

    pub fn take(&self, limits: &Limits) -> io::Result<Cgroup> {
        let wanted = (limits.memory_bytes, limits.pids, limits.cpu_millis);
        let mut idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(index) = idle.iter().rposition(|cgroup| cgroup.limits == wanted) {
            let mut cgroup = idle.remove(index);
            cgroup.oom_kills_before = cgroup.oom_kills();
            return Ok(cgroup);
        }
        drop(idle);

        let name = self.made.fetch_add(1, Ordering::Relaxed).to_string();
        let folders: Vec<_> = self.parents.iter().map(|parent| parent.path.join(&name)).collect();
        let v2 = self.version == Enforcement::CgroupV2;
        let oom_counter = folders[0].join(if v2 { "memory.events" } else { "memory.oom_control" });
        let mut cgroup = Cgroup { folders, join_files: Vec::new(), limits: wanted, oom_counter, oom_kills_before: 0 };
        for folder in &cgroup.folders {
            fs::create_dir(folder)?;
            // Version 1's `tasks` moves the caller without the lock that makes `cgroup.procs` take milliseconds.
            cgroup.join_files.push(File::options().write(true).open(folder.join(if v2 {
                "cgroup.procs"
            } else {
                "tasks"
            }))?);
        }
        let set = |controller: usize, file: &str, value: String| {
            fs::write(cgroup.folders[if v2 { 0 } else { controller }].join(file), value)
        };
        set(0, if v2 { "memory.max" } else { "memory.limit_in_bytes" }, limits.memory_bytes.to_string())?;
        // Absent on a kernel without swap.
        let _ = set(0, if v2 { "memory.swap.max" } else { "memory.swappiness" }, "0".to_owned());
        set(1, "pids.max", limits.pids.to_string())?;
        if let Some(millis) = limits.cpu_millis {
            let quota = (millis.saturating_mul(CPU_PERIOD_MICROS) / 1000).max(1000);
            set(2, if v2 { "cpu.max" } else { "cpu.cfs_quota_us" }, quota.to_string())?;
        }
        Ok(cgroup)
    }

    /// The cgroup must hold no process.
    pub fn give_back(&self, cgroup: Cgroup) {
        let mut idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        if idle.len() == IDLE_MAX {
            idle.remove(0);
        }
        idle.push(cgroup);
    }
}

/// The path of this process's cgroup in `/proc/self/cgroup`. Version 2 has the empty controller.
fn own_path<'a>(membership: &'a str, controller: &str) -> Option<&'a str> {
    membership.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        controllers.split(',').any(|name| name == controller).then(|| path.trim_start_matches('/'))
    })
}

/// Returns a version 2 cgroup whose children can have limits.
fn vacate(own: PathBuf) -> io::Result<PathBuf> {
    let base = own.parent().filter(|_| own.ends_with(OWN_LEAF)).unwrap_or(&own).to_owned();
    let is_root = !base.join("cgroup.type").exists();
    if base == own && !is_root {
        if fs::read_to_string(own.join("cgroup.procs"))?.trim() != std::process::id().to_string() {
            return Err(io::Error::other("the cgroup is shared with other processes"));
        }
        fs::create_dir_all(own.join(OWN_LEAF))?;
        fs::write(own.join(OWN_LEAF).join("cgroup.procs"), "0")?;
    }
    fs::write(base.join("cgroup.subtree_control"), ENABLE)?;
    Ok(base)
}

/// This sandbox's folder in one hierarchy. Its lock tells others that the owner lives.
struct Parent {
    path: PathBuf,
    _lock: File,
}

impl Parent {
    fn create(base: &Path) -> io::Result<Self> {
        // Held so that no other sandbox takes the new folder for abandoned before it is locked.
        let turn = File::open(base)?;
        turn.lock()?;
        for entry in
            fs::read_dir(base)?.flatten().filter(|entry| entry.file_name().to_string_lossy().starts_with(PREFIX))
        {
            if File::open(entry.path()).is_ok_and(|folder| folder.try_lock().is_ok()) {
                remove_with_children(&entry.path());
            }
        }
        let path = tempfile::Builder::new().prefix(PREFIX).tempdir_in(base)?.keep();
        let lock = File::open(&path)?;
        lock.lock()?;
        Ok(Self { path, _lock: lock })
    }
}

impl Drop for Parent {
    fn drop(&mut self) {
        remove_with_children(&self.path);
    }
}

/// What is still in use stays, for the next sandbox to remove.
fn remove_with_children(path: &Path) {
    for child in fs::read_dir(path).into_iter().flatten().flatten() {
        let _ = fs::remove_dir(child.path());
    }
    let _ = fs::remove_dir(path);
}

pub struct Cgroup {
    folders: Vec<PathBuf>,
    join_files: Vec<File>,
    limits: (u64, u64, Option<u64>),
    oom_counter: PathBuf,
    oom_kills_before: u64,
}

impl Cgroup {
    /// A process joins by writing `0` to each.
    pub fn join_files(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.join_files.iter().map(AsFd::as_fd)
    }

    pub fn ran_out_of_memory(&self) -> bool {
        self.oom_kills() > self.oom_kills_before
    }

    fn oom_kills(&self) -> u64 {
        let counters = fs::read_to_string(&self.oom_counter).unwrap_or_default();
        counters.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok()).unwrap_or(0)
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        // One that is still busy goes with its parent.
        self.folders.iter().for_each(|folder| drop(fs::remove_dir(folder)));
    }
}

#[cfg(test)]
mod tests {
    use super::own_path;

    #[test]
    fn finds_its_cgroup_in_either_version() {
        let membership = "4:cpu,cpuacct:/a\n3:cpuset:/b\n2:memory:/\n0::/system.slice/x:y.service\n";
        assert_eq!(own_path(membership, "cpu"), Some("a"));
        assert_eq!(own_path(membership, "memory"), Some(""));
        assert_eq!(own_path(membership, ""), Some("system.slice/x:y.service"));
        assert_eq!(own_path(membership, "pids"), None);
    }
}

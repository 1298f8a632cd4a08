//! Cgroups for tasks, beneath the cgroup of this process, where the host has delegated it.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, PoisonError};

use serde::{Deserialize, Serialize};

use super::Limits;

const MOUNT: &str = "/sys/fs/cgroup";
const CONTROLLERS: [&str; 3] = ["memory", "pids", "cpu"];
const PREFIX: &str = "droveway-tasks-";
/// Version 2 lets no process stay in a cgroup whose children have limits, so this process moves here.
const OWN_LEAF: &str = "droveway-worker";
pub const CPU_PERIOD_MICROS: u64 = 100_000;
const IDLE_MAX: usize = 64;

/// Which limits a cgroup holds tasks to. For the others there are the init's poll and rlimits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Enforcement {
    pub is_v2: bool,
    pub memory: bool,
    pub pids: bool,
    pub cpu: bool,
}

pub struct Cgroups {
    pub enforcement: Enforcement,
    /// One folder in version 2; in version 1, one for each controller.
    parents: Vec<Parent>,
    /// Making and removing a cgroup costs more than running a short task, so they are used again.
    idle: Mutex<Vec<Cgroup>>,
    made: AtomicU64,
}

impl Cgroups {
    pub fn delegated() -> io::Result<Self> {
        let membership = fs::read_to_string("/proc/self/cgroup")?;
        let own = |controller| own_path(&membership, controller).ok_or_else(|| io::Error::other("no such controller"));
        let is_v2 = is_v2();
        let parents = if is_v2 {
            let base = vacate(Path::new(MOUNT).join(own("")?))?;
            let offered = fs::read_to_string(base.join("cgroup.controllers"))?;
            let is_offered = |controller: &&str| offered.split_whitespace().any(|name| name == *controller);
            let controllers: Vec<_> = CONTROLLERS.into_iter().filter(is_offered).collect();
            let enable: String = controllers.iter().map(|controller| format!("+{controller} ")).collect();
            fs::write(base.join("cgroup.subtree_control"), &enable)?;
            let parent = Parent::create(&base, controllers)?;
            fs::write(parent.path.join("cgroup.subtree_control"), &enable)?;
            vec![parent]
        } else {
            let create = |name| Parent::create(&Path::new(MOUNT).join(name).join(own(name)?), vec![name]);
            CONTROLLERS.into_iter().flat_map(create).collect()
        };
        let has = |controller| parents.iter().any(|parent| parent.controllers.contains(&controller));
        if !CONTROLLERS.into_iter().any(has) {
            return Err(io::Error::other("none of its controllers may be used"));
        }
        let enforcement = Enforcement { is_v2, memory: has("memory"), pids: has("pids"), cpu: has("cpu") };
        Ok(Self { enforcement, parents, idle: Mutex::default(), made: AtomicU64::new(0) })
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
        let v2 = self.enforcement.is_v2;
        let file_of = |controller, file: &str| {
            let parent = self.parents.iter().find(|parent| parent.controllers.contains(&controller))?;
            Some(parent.path.join(&name).join(file))
        };
        let oom_counter = file_of("memory", if v2 { "memory.events" } else { "memory.oom_control" });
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
        let set =
            |controller, file, value: String| file_of(controller, file).map_or(Ok(()), |file| fs::write(file, value));
        set("memory", if v2 { "memory.max" } else { "memory.limit_in_bytes" }, limits.memory_bytes.to_string())?;
        // Absent on a kernel without swap.
        let _ = set("memory", if v2 { "memory.swap.max" } else { "memory.swappiness" }, "0".to_owned());
        set("pids", "pids.max", limits.pids.to_string())?;
        if let Some(millis) = limits.cpu_millis {
            set("cpu", if v2 { "cpu.max" } else { "cpu.cfs_quota_us" }, cpu_quota_micros(millis).to_string())?;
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

pub fn cpu_quota_micros(cpu_millis: u64) -> u64 {
    (cpu_millis.saturating_mul(CPU_PERIOD_MICROS) / 1000).max(1000)
}

fn is_v2() -> bool {
    Path::new(MOUNT).join("cgroup.controllers").exists()
}

/// The lowest limit on the cgroups that this process lies in, as far up as they can be seen. `read` is given each.
fn own_limit(controller: &str, read: impl Fn(&Path) -> Option<u64>) -> Option<u64> {
    let membership = fs::read_to_string("/proc/self/cgroup").ok()?;
    let controller = if is_v2() { "" } else { controller };
    let own = Path::new(MOUNT).join(controller).join(own_path(&membership, controller)?);
    own.ancestors().filter_map(read).min()
}

/// `None` for `max` and for -1, which both mean no limit.
fn numbers_in(file: PathBuf) -> Option<Vec<u64>> {
    fs::read_to_string(file).ok()?.split_whitespace().map(|number| number.parse().ok()).collect()
}

pub fn own_memory_limit() -> Option<u64> {
    let file = if is_v2() { "memory.max" } else { "memory.limit_in_bytes" };
    own_limit("memory", |folder| numbers_in(folder.join(file))?.pop())
}

/// In thousandths of a core.
pub fn own_cpu_limit() -> Option<u64> {
    let files: &[&str] = if is_v2() { &["cpu.max"] } else { &["cpu.cfs_quota_us", "cpu.cfs_period_us"] };
    own_limit("cpu", |folder| {
        let numbers: Vec<_> = files.iter().map(|file| numbers_in(folder.join(file))).collect::<Option<_>>()?;
        let [quota, period] = numbers.concat()[..] else { return None };
        quota.saturating_mul(1000).checked_div(period)
    })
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
    Ok(base)
}

/// This sandbox's folder in one hierarchy. Its lock tells others that the owner lives.
struct Parent {
    path: PathBuf,
    controllers: Vec<&'static str>,
    _lock: File,
}

impl Parent {
    fn create(base: &Path, controllers: Vec<&'static str>) -> io::Result<Self> {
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
        Ok(Self { path, controllers, _lock: lock })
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
    oom_counter: Option<PathBuf>,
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
        let counters = self.oom_counter.as_ref().and_then(|file| fs::read_to_string(file).ok()).unwrap_or_default();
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

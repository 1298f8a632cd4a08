//! Shows a task its limits where Java, Go, Node and their like look for them: in /sys/fs/cgroup.
//!
//! A task that has a cgroup of version 2 sees that. Any other sees plain files. Those lie over real mounts of the
//! host's version, since programs find the folders by their type in /proc/self/mountinfo.

use std::fs;
use std::io;
use std::path::Path;

use rustix::mount::{MountFlags, mount, mount_bind, mount_remount};

use super::processes::read;
use crate::container::Limits;
use crate::container::cgroup::{CPU_PERIOD_MICROS, cpu_quota_micros};

const MOUNT: &str = "/sys/fs/cgroup";
const PLAIN_FILES: &str = "/dev/.cgroup";
const FLAGS: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV).union(MountFlags::NOEXEC);
const READ_ONLY: MountFlags = FLAGS.union(MountFlags::RDONLY);
/// Java heeds no limit of version 1 unless it finds all of these.
pub const V1_CONTROLLERS: [&str; 4] = ["memory", "cpu", "cpuacct", "cpuset"];
/// Java before 21 needs these lines for version 2, and a kernel without version 1 leaves some out.
const CONTROLLERS_TABLE: &str = "#subsys_name\thierarchy\tnum_cgroups\tenabled\n\
    cpuset\t0\t1\t1\ncpu\t0\t1\t1\ncpuacct\t0\t1\t1\nblkio\t0\t1\t1\nmemory\t0\t1\t1\npids\t0\t1\t1";

type Files = Vec<(&'static str, String)>;

/// Call it in a new cgroup namespace, so that the task's cgroup is the root of each mount.
pub fn show(limits: &Limits, has_its_own: bool) -> io::Result<()> {
    let membership = read("/proc/self/cgroup");
    let hierarchies: Vec<&str> = membership.lines().filter_map(|line| line.split(':').nth(1)).collect();
    if hierarchies.iter().any(|controllers| first_v1_controller(controllers) == Some("memory")) {
        show_as_v1(limits, &hierarchies)
    } else {
        show_as_v2(limits, has_its_own)
    }
}

fn first_v1_controller(controllers: &str) -> Option<&'static str> {
    V1_CONTROLLERS.into_iter().find(|wanted| controllers.split(',').any(|name| name == *wanted))
}

fn show_as_v1(limits: &Limits, hierarchies: &[&str]) -> io::Result<()> {
    for controllers in hierarchies {
        if let Some(name) = first_v1_controller(controllers) {
            let options = std::ffi::CString::new(*controllers)?;
            // A host that refuses this still shows the plain files.
            let _ = mount("cgroup", Path::new(MOUNT).join(name), "cgroup", READ_ONLY, &*options);
        }
    }
    let quota = limits.cpu_millis.map_or("-1".to_owned(), |millis| cpu_quota_micros(millis).to_string());
    let mut files = limits_as_v2(limits);
    files.extend([
        ("memory/memory.limit_in_bytes", limits.memory_bytes.to_string()),
        ("memory/memory.soft_limit_in_bytes", limits.memory_bytes.to_string()),
        ("memory/memory.usage_in_bytes", "0".to_owned()),
        ("cpu/cpu.cfs_quota_us", quota),
        ("cpu/cpu.cfs_period_us", CPU_PERIOD_MICROS.to_string()),
    ]);
    mount_plain_files(Path::new(MOUNT), &["memory", "cpu"], &files)
}

fn show_as_v2(limits: &Limits, has_its_own: bool) -> io::Result<()> {
    let real = Path::new(MOUNT);
    let plain = Path::new(PLAIN_FILES);
    mount("cgroup2", real, "cgroup2", READ_ONLY, None)?;
    let mut files = vec![("cgroups", CONTROLLERS_TABLE.to_owned())];
    if !has_its_own {
        files.extend(limits_as_v2(limits));
        files.push(("cgroup.controllers", "cpu memory pids".to_owned()));
        files.push(("memory.high", "max".to_owned()));
        files.push(("memory.swap.max", "0".to_owned()));
        files.push(("memory.current", "0".to_owned()));
    }
    fs::create_dir(plain)?;
    mount_plain_files(plain, &[], &files)?;
    if Path::new("/proc/cgroups").exists() {
        mount_bind(plain.join("cgroups"), "/proc/cgroups")?;
    }
    if !real.join("memory.max").exists() {
        return Ok(mount_bind(plain, real)?);
    }
    // Covering single files keeps the folder's type, which Java and .NET ask for.
    for (name, _) in files.iter().filter(|(name, _)| real.join(name).exists()) {
        mount_bind(plain.join(name), real.join(name))?;
    }
    Ok(())
}

fn limits_as_v2(limits: &Limits) -> Files {
    let quota = limits.cpu_millis.map_or("max".to_owned(), |millis| cpu_quota_micros(millis).to_string());
    vec![
        ("memory.max", limits.memory_bytes.to_string()),
        ("pids.max", limits.pids.to_string()),
        ("cpu.max", format!("{quota} {CPU_PERIOD_MICROS}")),
    ]
}

fn mount_plain_files(place: &Path, folders: &[&str], files: &Files) -> io::Result<()> {
    mount("tmpfs", place, "tmpfs", FLAGS, c"mode=755")?;
    for folder in folders {
        fs::create_dir(place.join(folder))?;
    }
    for (name, value) in files {
        fs::write(place.join(name), format!("{value}\n"))?;
    }
    Ok(mount_remount(place, READ_ONLY, "")?)
}

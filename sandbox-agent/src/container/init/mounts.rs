//! Completes the /dev of a container, and protects its /proc.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use rustix::io::Errno;
use rustix::mount::{MountFlags, mount, mount_bind, mount_remount};

const FLAGS: MountFlags = MountFlags::NOSUID.union(MountFlags::NOEXEC);
/// Only their owner guards these.
const OF_THE_HOSTS_ROOT: [&str; 7] =
    ["/proc/sysrq-trigger", "/proc/irq", "/proc/bus", "/proc/fs", "/proc/acpi", "/proc/scsi", "/proc/mtrr"];

/// Call it once the init is not dumpable.
pub fn complete(has_many_ids: bool) -> io::Result<()> {
    fs::create_dir("/dev/shm")?;
    fs::set_permissions("/dev/shm", Permissions::from_mode(0o1777))?;
    fs::create_dir("/dev/pts")?;
    // The host has only so many terminals. Group 5 is `tty`.
    let options = match has_many_ids {
        true => c"newinstance,ptmxmode=0666,mode=0620,max=256,gid=5",
        false => c"newinstance,ptmxmode=0666,mode=0620,max=256",
    };
    mount("devpts", "/dev/pts", "devpts", FLAGS, options)?;
    // As in Docker. With one id, no user but root could have the capability for it.
    fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0")?;
    protect_proc()
}

/// A task may write to the files of its own processes, as debuggers do, and to no others.
fn protect_proc() -> io::Result<()> {
    let is_roots = |path| fs::metadata(path).map(|file| file.uid() == 0);
    make_read_only("/proc/sys")?;
    unless_missing(mount_bind("/dev/null", "/proc/keys"))?;
    // Either holds only under a worker that is the root of a user namespace, and has no other id to give its tasks.
    if is_roots("/proc/1/stat")? {
        make_read_only("/proc/1")?;
    }
    if is_roots("/proc/version")? {
        OF_THE_HOSTS_ROOT.into_iter().try_for_each(make_read_only)?;
    }
    Ok(())
}

fn make_read_only(path: &str) -> io::Result<()> {
    let read_only = FLAGS | MountFlags::NODEV | MountFlags::BIND | MountFlags::RDONLY;
    unless_missing(mount_bind(path, path).and_then(|()| mount_remount(path, read_only, "")))
}

fn unless_missing(mounted: rustix::io::Result<()>) -> io::Result<()> {
    match mounted {
        Err(Errno::NOENT) => Ok(()),
        mounted => Ok(mounted?),
    }
}

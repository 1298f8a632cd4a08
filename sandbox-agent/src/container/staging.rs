//! The launcher's own root file system. It keeps the rest of the host, tokens and stores included, out of reach of every
//! container while that is being built, and has few mounts for each to copy.

use std::fs;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{Gid, Mode, OFlags, Uid};
use rustix::mount::{MountFlags, MountPropagationFlags, UnmountFlags};
use rustix::thread::UnshareFlags;

use crate::Result;
use crate::error::Context;

pub const ROOTFS: &str = "/rootfs";
/// All that a container sees of the host's /sys: its processors and memory nodes.
pub const PROCESSORS: &str = "/sys/devices/system";
/// Covered only in the launcher's mount namespace, after the folders that it needs were opened.
const MOUNT_POINT: &str = "/sys";

pub fn host_folder(index: usize) -> PathBuf {
    PathBuf::from(format!("/host/{index}"))
}

#[allow(unsafe_code)]
pub fn unshare() -> Result<()> {
    // SAFETY: the descriptor table is not unshared, and the process has one thread.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWUSER | UnshareFlags::NEWNS | UnshareFlags::NEWCGROUP) }
        .doing("create a user namespace")
}

/// Call once the user namespace is mapped.
pub fn enter(folders: &[PathBuf]) -> Result<()> {
    // Opened while the process still has its first user, who may be the only one allowed along the path.
    let open = |folder: &PathBuf| {
        rustix::fs::open(folder, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty()).at("open", folder)
    };
    let folders = folders.iter().map(open).collect::<Result<Vec<OwnedFd>>>()?;
    let processors = open(&PathBuf::from(PROCESSORS)).ok();
    rustix::thread::set_thread_res_gid(Gid::ROOT, Gid::ROOT, Gid::ROOT).doing("take the tasks' group")?;
    rustix::thread::set_thread_res_uid(Uid::ROOT, Uid::ROOT, Uid::ROOT).doing("take the tasks' user")?;
    rustix::process::umask(Mode::from_raw_mode(0o022));

    rustix::mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
        .doing("make mounts private")?;
    rustix::mount::mount("staging", MOUNT_POINT, "tmpfs", MountFlags::NOSUID, c"mode=755").doing("mount a tmpfs")?;
    let make = |path: &Path| {
        let staged = Path::new(MOUNT_POINT).join(path.strip_prefix("/").unwrap_or(path));
        fs::create_dir_all(&staged).at("create", &staged).map(|()| staged)
    };
    let bind =
        |source: &str, target: &Path| rustix::mount::mount_bind_recursive(source, make(target)?).at("mount", target);
    bind("/proc", Path::new("/proc"))?;
    bind("/dev", Path::new("/dev"))?;
    for (index, folder) in folders.iter().enumerate() {
        bind(&format!("/proc/self/fd/{}", folder.as_raw_fd()), &host_folder(index))?;
    }
    match processors {
        Some(folder) => bind(&format!("/proc/self/fd/{}", folder.as_raw_fd()), Path::new(PROCESSORS))?,
        None => bind(&make(Path::new(PROCESSORS))?.to_string_lossy(), Path::new(PROCESSORS))?,
    }
    restrict(open(&make(Path::new(PROCESSORS))?)?.as_fd(), libc::MOUNT_ATTR_RDONLY).doing("make /sys read-only")?;
    make(Path::new(ROOTFS))?;
    pivot_into(MOUNT_POINT)
}

/// Makes this mount the root, and detaches all that is not beneath it.
pub fn pivot_into(root: &str) -> Result<()> {
    rustix::process::chdir(root).doing("enter a new root")?;
    rustix::process::pivot_root(".", ".").doing("pivot into a new root")?;
    rustix::mount::unmount(".", UnmountFlags::DETACH).doing("detach the old root")?;
    rustix::process::chdir("/").doing("enter a new root")
}

/// With the mounts beneath it. Unlike a remount, this need not repeat the flags that the host has locked.
#[allow(unsafe_code)]
pub fn restrict(mount: BorrowedFd, attributes: u64) -> std::io::Result<()> {
    let change = libc::mount_attr { attr_set: attributes, attr_clr: 0, propagation: 0, userns_fd: 0 };
    let flags = libc::AT_EMPTY_PATH | libc::AT_RECURSIVE;
    // SAFETY: the kernel only reads the empty path, and as much of `change` as it is told.
    match unsafe {
        libc::syscall(libc::SYS_mount_setattr, mount.as_raw_fd(), c"".as_ptr(), flags, &change, size_of_val(&change))
    } {
        0 => Ok(()),
        _ => Err(std::io::Error::last_os_error()),
    }
}

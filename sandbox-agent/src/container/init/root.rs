//! Builds a container's root, and moves the init into it.

use std::fs;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::symlink;
use std::path::Path;

use rustix::fs::{CWD, FileType, Mode};
use rustix::mount::{MountFlags, MoveMountFlags, OpenTreeFlags, mount, mount_bind, mount_bind_recursive};

use crate::container::Bind;
use crate::container::staging::{self, PROCESSORS, ROOTFS};
use crate::container::wire::Create;
use crate::error::Context;
use crate::{Error, Result};

/// A user namespace can make no device, so the host's are mounted over plain files.
const DEVICES: [&str; 6] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/tty", "/dev/urandom", "/dev/random"];
const LINKS: [(&str, &str); 5] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
];
/// The init trusts what it reads in these.
const OF_THE_KERNEL: [&str; 3] = ["/proc", "/sys/fs/cgroup", "/dev"];

/// Call it in a mount namespace of its own.
pub fn enter(create: &Create) -> Result<()> {
    mount_overlay(create)?;
    mount_those_of_the_kernel()?;
    let trees = create.binds.iter().map(read_only_copy).collect::<Result<Vec<_>>>()?;
    staging::pivot_into(ROOTFS)?;
    // Only now, so that no link of the image can lead out of the container.
    create.binds.iter().zip(trees).try_for_each(|(bind, tree)| attach(tree, &bind.target))
}

fn mount_overlay(create: &Create) -> Result<()> {
    let lower: Vec<_> = create.lower.iter().map(|path| path.to_string_lossy()).collect();
    let upper = create.upper.display();
    let work = create.work.display();
    // Without `volatile`, each unmount would sync the whole file system beneath.
    let options = format!("lowerdir={},upperdir={upper},workdir={work},userxattr,volatile", lower.join(":"));
    let options = std::ffi::CString::new(options).doing("mount the overlay")?;
    mount("overlay", ROOTFS, "overlay", MountFlags::NODEV, &*options).doing("mount the overlay")
}

/// Their places are folders of the skeleton, which hide whatever the image has there.
fn mount_those_of_the_kernel() -> Result<()> {
    let inside = |path: &str| format!("{ROOTFS}{path}");
    let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    mount("proc", inside("/proc"), "proc", flags, None).doing("mount /proc")?;
    mount_bind_recursive(PROCESSORS, inside(PROCESSORS)).doing("mount /sys")?;
    mount("tmpfs", inside("/dev"), "tmpfs", MountFlags::NOSUID, c"mode=755,size=64m,nr_inodes=16k")
        .doing("mount /dev")?;
    for device in DEVICES {
        let place = inside(device);
        rustix::fs::mknodat(CWD, &place, FileType::RegularFile, Mode::RUSR, 0).at("create", device.as_ref())?;
        mount_bind(device, place).at("mount", device.as_ref())?;
    }
    LINKS.into_iter().try_for_each(|(link, target)| symlink(target, inside(link)).at("create", link.as_ref()))
}

/// A mount that is attached nowhere.
fn read_only_copy(Bind { source, target }: &Bind) -> Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_RECURSIVE;
    let tree = rustix::mount::open_tree(CWD, source, flags).at("open what is to be", target)?;
    let attributes = libc::MOUNT_ATTR_RDONLY | libc::MOUNT_ATTR_NOSUID | libc::MOUNT_ATTR_NODEV;
    staging::restrict(tree.as_fd(), attributes).at("protect", target)?;
    Ok(tree)
}

fn attach(tree: OwnedFd, target: &Path) -> Result<()> {
    fs::create_dir_all(target).at("create", target)?;
    let place = target.canonicalize().at("open", target)?;
    if OF_THE_KERNEL.map(Path::new).iter().any(|folder| place.starts_with(folder) || folder.starts_with(&place)) {
        let (target, place) = (target.display(), place.display());
        return Err(Error::Invalid(format!("{target} leads to {place}, where nothing may be mounted")));
    }
    rustix::mount::move_mount(tree, "", CWD, place, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH).at("mount", target)
}

//! The system calls of an init that have no safe wrapper.

#![allow(unsafe_code)]

use std::fs;
use std::io;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::thread::UnshareFlags;

use crate::container::Usage;

pub fn checked(result: libc::c_int) -> io::Result<libc::c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Closes all that the launcher left open, the launcher's socket on standard input among them.
pub fn keep_only(control: RawFd) -> io::Result<UnixStream> {
    const KEPT: RawFd = 3;
    let null = fs::OpenOptions::new().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null).and(rustix::stdio::dup2_stdout(&null)).and(rustix::stdio::dup2_stderr(&null))?;
    drop(null);
    // SAFETY: the owners of the closed descriptors never run again, as the init does not return; so KEPT has one owner.
    unsafe {
        checked(libc::dup2(control, KEPT))?;
        checked(libc::fcntl(KEPT, libc::F_SETFD, libc::FD_CLOEXEC))?;
        checked(libc::syscall(libc::SYS_close_range, KEPT + 1, u32::MAX, 0) as _)?;
        Ok(UnixStream::from_raw_fd(KEPT))
    }
}

pub fn unshare(namespaces: UnshareFlags) -> io::Result<()> {
    // SAFETY: the descriptor table is not unshared, and the process has one thread.
    Ok(unsafe { rustix::thread::unshare_unsafe(namespaces - UnshareFlags::FILES) }?)
}

pub fn child_signals() -> io::Result<OwnedFd> {
    // SAFETY: the set is initialised before it is read, and the new descriptor has no other owner.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigemptyset(&mut set);
        libc::sigaddset(&mut set, libc::SIGCHLD);
        checked(libc::sigprocmask(libc::SIG_BLOCK, &set, std::ptr::null_mut()))?;
        Ok(OwnedFd::from_raw_fd(checked(libc::signalfd(-1, &set, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK))?))
    }
}

pub fn signal_all(signal: libc::c_int) {
    // SAFETY: takes no pointer. From PID 1, -1 means every other process of this PID namespace.
    unsafe { libc::kill(-1, signal) };
}

/// Runs none of the launcher's destructors, whose descriptors are closed by now.
pub fn exit(status: libc::c_int) -> ! {
    // SAFETY: takes no pointer.
    unsafe { libc::_exit(status) }
}

/// Of the processes that have been reaped. The memory is that of the largest.
pub fn usage_of_children() -> Usage {
    // SAFETY: zero is valid for every field of `rusage`, which the call fills in.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage
    };
    let duration = |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
    Usage { cpu: duration(usage.ru_utime) + duration(usage.ru_stime), peak_memory_bytes: usage.ru_maxrss as u64 * 1024 }
}

/// As a child does with its parent between `vfork` and `exec`.
pub fn share_memory(one: u64, other: u64) -> bool {
    const KCMP_VM: libc::c_int = 1;
    // SAFETY: takes no pointer.
    unsafe { libc::syscall(libc::SYS_kcmp, one, other, KCMP_VM, 0, 0) == 0 }
}

//! Makes a user namespace without entering it, so that a process is unchanged if no ids can be mapped into it.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;

use rustix::process::{Pid, Signal, WaitOptions};

/// A namespace with no ids yet, and the idle process that holds it. The caller must have one thread.
pub struct NewUserNamespace {
    pid: Pid,
    _stack: Vec<u128>,
}

extern "C" fn idle(_: *mut libc::c_void) -> libc::c_int {
    // SAFETY: neither call takes a pointer, and both leave the memory that is shared with the parent as it is.
    unsafe {
        libc::syscall(libc::SYS_prctl, libc::PR_SET_PDEATHSIG, libc::SIGKILL);
        libc::syscall(libc::SYS_ppoll, 0, 0, 0, 0, 0) as libc::c_int
    }
}

impl NewUserNamespace {
    pub fn create() -> io::Result<Self> {
        let mut stack = vec![0_u128; 1024];
        // Sharing the memory spares copying its page tables.
        let flags = libc::CLONE_NEWUSER | libc::CLONE_VM | libc::CLONE_FILES | libc::SIGCHLD;
        // SAFETY: the child writes only to its own stack, which is freed after the child has been reaped.
        let pid = unsafe { libc::clone(idle, stack.as_mut_ptr_range().end.cast(), flags, std::ptr::null_mut()) };
        let pid = Pid::from_raw(pid.max(0)).ok_or_else(io::Error::last_os_error)?;
        Ok(Self { pid, _stack: stack })
    }

    pub fn pid(&self) -> Pid {
        self.pid
    }

    pub fn into_descriptor(self) -> io::Result<OwnedFd> {
        File::open(format!("/proc/{}/ns/user", self.pid)).map(OwnedFd::from)
    }
}

impl Drop for NewUserNamespace {
    fn drop(&mut self) {
        // Neither can fail for a child that has not been reaped.
        let _ = rustix::process::kill_process(self.pid, Signal::KILL);
        let _ = rustix::io::retry_on_intr(|| rustix::process::waitpid(Some(self.pid), WaitOptions::empty()));
    }
}

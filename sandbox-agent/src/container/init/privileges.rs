//! Who a task is, and what it may do.

use std::fs;
use std::io;

use rustix::fs::{Gid, Uid};
use rustix::io::Errno;
use rustix::process::{DumpableBehavior, set_dumpable_behavior};
use rustix::thread::{CapabilitySet, CapabilitySets, UnshareFlags};

use seccompiler::BpfProgram;

use crate::container::{Owner, User, seccomp};

/// They act only on the container's own files, ids, processes and ports.
const OF_ROOT: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::FSETID)
    .union(CapabilitySet::SETUID)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::KILL)
    .union(CapabilitySet::NET_BIND_SERVICE);

/// To look into the processes of every user, and to start a probe as the task was started.
const OF_THE_INIT: CapabilitySet =
    OF_ROOT.union(CapabilitySet::SYS_PTRACE).union(CapabilitySet::SETPCAP).union(CapabilitySet::SETFCAP);

/// Once the task has started, the init has no more to mount or to configure.
pub fn drop_those_of_the_init() -> io::Result<()> {
    keep_only(OF_THE_INIT)
}

fn keep_only(kept: CapabilitySet) -> io::Result<()> {
    let sets = CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() };
    Ok(rustix::thread::set_capabilities(None, sets)?)
}

/// Writes files of /proc/self, which belong to the host's root while the process is not dumpable. No task can use the
/// moment to trace it, since it still has capabilities that they lack.
pub fn write_own_settings(settings: &[(&str, &str)]) -> io::Result<()> {
    set_dumpable_behavior(DumpableBehavior::Dumpable)?;
    for (name, value) in settings {
        fs::write(format!("/proc/self/{name}"), value)?;
    }
    Ok(set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
}

/// Where a container has one id, this gives that id the user's number, in a user namespace within.
pub fn rename_the_one_id(Owner { uid, gid }: Owner) -> io::Result<()> {
    super::system::unshare(UnshareFlags::NEWUSER)?;
    write_own_settings(&[("uid_map", &format!("{uid} 0 1")), ("gid_map", &format!("{gid} 0 1"))])
}

/// The last step before `exec`.
pub fn confine(user: &User, has_many_ids: bool, is_a_probe: bool, deny_list: &BpfProgram) -> io::Result<()> {
    // Set-user-id programs work where there are users to become. A probe lacks the capability that this takes.
    if !has_many_ids || is_a_probe {
        rustix::thread::set_no_new_privs(true)?;
    }
    for number in 0..u64::BITS {
        let capability = CapabilitySet::from_bits_retain(1 << number);
        if OF_ROOT.contains(capability) {
            continue;
        }
        match rustix::thread::remove_capability_from_bounding_set(capability) {
            Err(Errno::INVAL) => break,
            dropped => dropped?,
        }
    }
    seccomp::load(deny_list)?;
    // Root keeps the worker's groups, through which it may read volumes.
    if has_many_ids && user.owner != Owner::default() {
        take_ids(user)?;
    }
    keep_only(if user.owner.uid == 0 { OF_ROOT } else { CapabilitySet::empty() })
}

fn take_ids(user: &User) -> io::Result<()> {
    let groups: Vec<Gid> = user.groups.iter().copied().map(Gid::from_raw).collect();
    let gid = Gid::from_raw(user.owner.gid);
    let uid = Uid::from_raw(user.owner.uid);
    rustix::thread::set_thread_groups(&groups)?;
    rustix::thread::set_thread_res_gid(gid, gid, gid)?;
    Ok(rustix::thread::set_thread_res_uid(uid, uid, uid)?)
}

//! The process from which each container's init is cloned. It has one thread, little memory and no secret.

use std::fs;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::net::RecvFlags;
use rustix::process::{DumpableBehavior, Pid, WaitOptions};
use rustix::thread::UnshareFlags;

use super::init::{self, Init};
use super::wire::{self, Create, PACKET_BYTES_MAX, Report, Setup, report_failure};
use super::{BuiltIn, ID_MAX, seccomp, staging};
use crate::error::Context;
use crate::{Error, Result};

/// The `argv[0]` under which the binary becomes the launcher. Its standard input is the socket to the sandbox.
pub const NAME: &str = "droveway-launcher";

/// Never returns if this process was started as a launcher. Call it before any thread is spawned.
pub fn serve_if_launcher(programs: &'static [BuiltIn]) {
    if std::env::args_os().next().is_none_or(|name| name != NAME) {
        return;
    }
    let socket = rustix::stdio::stdin();
    if let Err(error) = set_up(socket, programs).and_then(|init| serve(socket, &init)) {
        report_failure(socket, &error);
        std::process::exit(1);
    }
    std::process::exit(0);
}

fn report_ready(socket: BorrowedFd) -> Result<()> {
    wire::line(&Report::Ready).and_then(|line| wire::send(socket, &line, &[])).doing("report to the sandbox")
}

/// Returns in each launcher, and never in the first process, which stays to watch them.
fn set_up(socket: BorrowedFd, programs: &'static [BuiltIn]) -> Result<Init> {
    rustix::thread::set_name(c"droveway-launch").doing("name the launcher")?;
    // Away from the terminal, Ctrl-C reaches only the process that knows how to clean up. It does so by this group.
    rustix::process::setsid().doing("start a session")?;
    if rustix::process::geteuid().is_root() {
        // Refused only inside a user namespace, where root's groups carry no privilege.
        let _ = rustix::thread::set_thread_groups(&[]);
    }
    staging::unshare()?;
    report_ready(socket)?;
    let mut packet = vec![0; PACKET_BYTES_MAX];
    let (length, _) = wire::receive(socket, &mut packet, RecvFlags::empty()).doing("read the setup")?;
    let setup: Setup = serde_json::from_slice(&packet[..length]).doing("read the setup")?;
    staging::enter(&setup.folders)?;

    let unsound = |error| Error::Isolation(format!("cannot compile the seccomp filter: {error}"));
    let deny_list = seccomp::deny_list_of_tasks().map_err(unsound)?;
    for filter in seccomp::inherited(setup.has_many_ids).map_err(unsound)? {
        seccomp::load(&filter).doing("load the seccomp filter")?;
    }
    report_ready(socket)?;
    for _ in 0..setup.launchers {
        if fork(0).doing("fork the launcher")?.is_none() {
            return Ok(Init { has_many_ids: setup.has_many_ids, deny_list: deny_list.into(), programs });
        }
    }
    // It ends at once if a launcher dies, which tells the sandbox to clean up.
    while matches!(rustix::process::wait(WaitOptions::empty()), Ok(Some((_, end))) if end.exit_status() == Some(0)) {}
    std::process::exit(0)
}

/// Like `fork`, with these flags of `clone`. Returns `None` in the child.
#[allow(unsafe_code)]
fn fork(flags: libc::c_int) -> io::Result<Option<Pid>> {
    // SAFETY: the launcher has one thread and the child shares none of its memory, so it may do all that the parent can.
    match unsafe { libc::syscall(libc::SYS_clone, libc::c_long::from(flags | libc::SIGCHLD), 0, 0, 0, 0) } {
        -1 => Err(io::Error::last_os_error()),
        pid => Ok(Pid::from_raw(pid as i32)),
    }
}

/// Launchers take requests from one shared socket, until the sandbox closes it.
fn serve(socket: BorrowedFd, init: &Init) -> Result<()> {
    // Its change of user has turned this off, which closes the files in /proc of its children. No task can see it.
    rustix::process::set_dumpable_behavior(DumpableBehavior::Dumpable).doing("open its children's maps")?;
    let mut packet = vec![0; PACKET_BYTES_MAX];
    loop {
        let inits_alive = loop {
            match rustix::process::wait(WaitOptions::NOHANG) {
                Ok(Some(_)) => {}
                ended => break ended.is_ok(),
            }
        };
        let until_next_reaping = inits_alive.then_some(Timespec { tv_sec: 1, tv_nsec: 0 });
        let _ = rustix::event::poll(&mut [PollFd::new(&socket, PollFlags::IN)], until_next_reaping.as_ref());
        let (length, descriptors) = match wire::receive(socket, &mut packet, RecvFlags::DONTWAIT) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => continue,
            received => received.doing("read a request")?,
        };
        let Some((control, namespaces)) = descriptors.split_first() else { break };
        let create = serde_json::from_slice(&packet[..length]).doing("read a request");
        let launched = create.and_then(|create| match namespaces {
            [] => launch(&create, control, init),
            shared => launch_in(shared, &create, control, init),
        });
        launched.unwrap_or_else(|error| report_failure(control, &error));
    }
    // Each init ends as soon as its own socket closes.
    while rustix::process::wait(WaitOptions::empty()).is_ok() {}
    Ok(())
}

/// Starts an init in a user namespace of its own, which has the same ids as the launcher's.
fn launch(create: &Create, control: &OwnedFd, init: &Init) -> Result<()> {
    let (mut is_mapped, mut say_it_is_mapped) = io::pipe().doing("make a pipe")?;
    let Some(pid) = fork(libc::CLONE_NEWUSER | libc::CLONE_NEWPID).doing("create a container's namespaces")? else {
        drop(say_it_is_mapped);
        if is_mapped.read_exact(&mut [0]).is_err() {
            init::exit(1);
        }
        init.run(control, create, UnshareFlags::NEWNET)
    };
    // A line must lie within one line of the launcher's own map.
    let map = if init.has_many_ids { format!("0 0 1\n1 1 {ID_MAX}") } else { "0 0 1".to_owned() };
    fs::write(format!("/proc/{pid}/uid_map"), &map).doing("map a container's users")?;
    fs::write(format!("/proc/{pid}/gid_map"), &map).doing("map a container's groups")?;
    say_it_is_mapped.write_all(&[0]).doing("reach a container's init")
}

/// Starts an init in the user and network namespaces of another. There is no way back from those, so a child goes in.
fn launch_in(namespaces: &[OwnedFd], create: &Create, control: &OwnedFd, init: &Init) -> Result<()> {
    if fork(0).doing("fork the launcher")?.is_some() {
        return Ok(());
    }
    let join = |namespace: &OwnedFd| rustix::thread::move_into_link_name_space(namespace.as_fd(), None);
    let joined = namespaces.iter().try_for_each(join).doing("join another container's network");
    match joined.and_then(|()| fork(libc::CLONE_NEWPID | libc::CLONE_PARENT).doing("create a container's namespaces")) {
        Ok(None) => init.run(control, create, UnshareFlags::empty()),
        Ok(Some(_)) => {}
        Err(error) => report_failure(control, &error),
    }
    init::exit(0)
}

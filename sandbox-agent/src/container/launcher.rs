//! The single-threaded process that calls libcontainer, which hangs when it is called beside other threads.

use std::fs;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;

use libcontainer::container::builder::ContainerBuilder;
use libcontainer::notify_socket::{NOTIFY_FILE, NotifySocket};
use libcontainer::syscall::syscall::SyscallType;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::net::RecvFlags;
use rustix::process::{DumpableBehavior, WaitOptions};

use super::init::Init;
use super::user_namespace::NewUserNamespace;
use super::wire::{self, Create, PACKET_BYTES_MAX, Report, Setup};
use super::{BuiltIn, seccomp, spec, staging};
use crate::error::{Context, with_causes};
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
        // Nobody is left to tell if this fails too.
        let _ = report(socket, &Report::Failed(error.to_string()));
        std::process::exit(1);
    }
    std::process::exit(0);
}

fn report(socket: impl std::os::fd::AsFd, report: &Report) -> Result<()> {
    wire::line(report).and_then(|line| wire::send(socket, &line, &[])).doing("report to the sandbox")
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
    report(socket, &Report::Ready)?;
    let mut packet = vec![0; PACKET_BYTES_MAX];
    let (length, _) = wire::receive(socket, &mut packet, RecvFlags::empty()).doing("read the setup")?;
    let setup: Setup = serde_json::from_slice(&packet[..length]).doing("read the setup")?;
    staging::enter(&setup.folders)?;

    let unsound = |error| Error::Isolation(format!("cannot compile the seccomp filter: {error}"));
    let deny_list = seccomp::deny_list_of_tasks().map_err(unsound)?;
    for filter in seccomp::inherited(setup.has_many_ids).map_err(unsound)? {
        seccomp::load(&filter).doing("load the seccomp filter")?;
    }
    report(socket, &Report::Ready)?;
    for _ in 0..setup.launchers {
        if fork().doing("fork the launcher")? == 0 {
            return Init::new(deny_list, setup.has_many_ids, programs);
        }
    }
    // It ends at once if a launcher dies, which tells the sandbox to clean up.
    while matches!(rustix::process::wait(WaitOptions::empty()), Ok(Some((_, end))) if end.exit_status() == Some(0)) {}
    std::process::exit(0)
}

#[allow(unsafe_code)]
fn fork() -> io::Result<libc::pid_t> {
    // SAFETY: the launcher has one thread, so the child may do all that the parent can.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        pid => Ok(pid),
    }
}

/// Launchers take requests from one shared socket, until the sandbox closes it.
fn serve(socket: BorrowedFd, init: &Init) -> Result<()> {
    let bundle = Path::new(staging::STATE).join(std::process::id().to_string());
    fs::create_dir(&bundle).at("create", &bundle)?;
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
        if let Err(error) = launch(&packet[..length], control, namespaces, &bundle, init) {
            // The caller may have given up on this container.
            let _ = report(control, &Report::Failed(with_causes(&*error)));
        }
        // libcontainer's own `delete` would only look for cgroups that were never made.
        let _ = fs::remove_dir_all(bundle.join("container"));
    }
    // Each init ends as soon as its own socket closes.
    while rustix::process::wait(WaitOptions::empty()).is_ok() {}
    Ok(())
}

fn launch(
    request: &[u8],
    control: &OwnedFd,
    namespaces: &[OwnedFd],
    bundle: &Path,
    init: &Init,
) -> Result<(), Box<dyn std::error::Error>> {
    let create: Create = serde_json::from_slice(request)?;
    // libcontainer turns this off each time, which closes the files in /proc of the launcher's children. No task can see
    // the launcher.
    rustix::process::set_dumpable_behavior(DumpableBehavior::Dumpable)?;
    let user = match namespaces.first() {
        Some(shared) => shared.try_clone()?,
        None => NewUserNamespace::like_own(init.has_many_ids)?,
    };
    let config = spec::runtime_config(&create, &user, namespaces.get(1));
    fs::write(bundle.join("config.json"), config.to_string())?;
    let processors = staging::copy_of_processors()?;
    let container = ContainerBuilder::new("container".to_owned(), SyscallType::Linux)
        .with_root_path(bundle)?
        .with_executor(init.of_a_container(control.as_raw_fd(), processors))
        .as_init(bundle)
        .with_systemd(false)
        .build()?;
    // This is all of `Container::start` that matters when the state is about to be removed.
    Ok(NotifySocket::new(container.root.join(NOTIFY_FILE)).notify_container_start()?)
}

//! PID 1 of a container: it gives up its privileges, starts the task, reaps, enforces the deadline and reports.
//!
//! It is a clone of the launcher that never calls `exec`, and it stays non-dumpable, so a task cannot read its memory or
//! open its descriptors. If it ends for any reason, the kernel ends every process of the task.

#![allow(unsafe_code)]

use std::ffi::CString;
use std::fs::{self, Permissions};
use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::rc::Rc;

use libcontainer::oci_spec::runtime::Spec;
use libcontainer::workload::{Executor, ExecutorError, ExecutorValidationError};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::net::{AddressFamily, RecvFlags, SocketType};
use rustix::process::{DumpableBehavior, Pid, PidfdFlags, Resource, Rlimit, Signal, WaitOptions};
use rustix::thread::{CapabilitySet, CapabilitySets};
use seccompiler::BpfProgram;

use super::supervision::Supervision;
use super::wire::{self, Order, Report, Rlimits, Start};
use super::{BuiltIn, Exit};
use crate::error::Context;

unsafe extern "C" {
    fn tzset();
}

#[derive(Clone)]
pub struct Init {
    pub control: RawFd,
    /// A pidfd. From its own PID namespace, the init has no other sight of its parent.
    pub launcher: Rc<OwnedFd>,
    pub deny_list: Rc<BpfProgram>,
    pub programs: &'static [BuiltIn],
}

impl Executor for Init {
    /// Runs before libcontainer calls the container created, so a failure here is the launcher's to report.
    fn validate(&self, _: &Spec) -> Result<(), ExecutorValidationError> {
        self.confine().map_err(|error| {
            ExecutorValidationError::ArgValidationError(format!("cannot confine the container: {error}"))
        })
    }

    fn exec(&self, _: &Spec) -> Result<(), ExecutorError> {
        let served = keep_only(self.control).and_then(|control| serve(&control, self.programs));
        // SAFETY: `_exit` runs none of the launcher's destructors, whose descriptors are closed by now.
        unsafe { libc::_exit(served.is_err().into()) }
    }
}

impl Init {
    /// Call it in the launcher that will be its parent.
    pub fn new(deny_list: BpfProgram, programs: &'static [BuiltIn]) -> crate::Result<Self> {
        let launcher =
            rustix::process::pidfd_open(rustix::process::getpid(), PidfdFlags::empty()).doing("watch the launcher")?;
        Ok(Self { control: -1, launcher: launcher.into(), deny_list: deny_list.into(), programs })
    }

    fn confine(&self) -> io::Result<()> {
        raise_loopback()?;
        fs::create_dir("/dev/shm")?;
        fs::set_permissions("/dev/shm", Permissions::from_mode(0o1777))?;
        for number in 0..u64::BITS {
            match rustix::thread::remove_capability_from_bounding_set(CapabilitySet::from_bits_retain(1 << number)) {
                Err(Errno::INVAL) => break,
                dropped => dropped?,
            }
        }
        let none = CapabilitySet::empty();
        rustix::thread::set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
        rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
        // Until `exec` below, nothing else would end a container whose launcher died.
        rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
        if rustix::event::poll(&mut [PollFd::new(&self.launcher, PollFlags::IN)], Some(&Timespec::default()))? > 0 {
            return Err(io::Error::other("its launcher has died already"));
        }
        seccompiler::apply_filter(&self.deny_list).map_err(io::Error::other)
    }
}

fn checked(result: libc::c_int) -> io::Result<libc::c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

fn raise_loopback() -> io::Result<()> {
    let socket = rustix::net::socket(AddressFamily::UNIX, SocketType::DGRAM, None)?;
    // SAFETY: zero is valid for every field of `ifreq`, and SIOCSIFFLAGS only reads one.
    unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
        request.ifr_ifru.ifru_flags = libc::IFF_UP as _;
        checked(libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request)).map(drop)
    }
}

/// Closes all that the launcher and libcontainer left open, the launcher's socket on standard input among them.
fn keep_only(control: RawFd) -> io::Result<UnixStream> {
    const KEPT: RawFd = 3;
    let null = fs::OpenOptions::new().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null).and(rustix::stdio::dup2_stdout(&null)).and(rustix::stdio::dup2_stderr(&null))?;
    drop(null);
    // SAFETY: the owners of the closed descriptors never run again, as `exec` does not return; so KEPT has one owner.
    unsafe {
        checked(libc::dup2(control, KEPT))?;
        checked(libc::fcntl(KEPT, libc::F_SETFD, libc::FD_CLOEXEC))?;
        checked(libc::syscall(libc::SYS_close_range, KEPT + 1, u32::MAX, 0) as _)?;
        Ok(UnixStream::from_raw_fd(KEPT))
    }
}

fn serve(mut control: &UnixStream, programs: &[BuiltIn]) -> io::Result<()> {
    rustix::process::set_parent_process_death_signal(None)?;
    control.write_all(&wire::line(&Report::Ready)?)?;
    let (_, descriptors) = wire::receive(control, &mut [0], RecvFlags::empty())?;
    let mut orders = BufReader::new(control);
    let Order::Start(start) = next_order(&mut orders)? else { return Err(io::ErrorKind::InvalidData.into()) };
    let mut supervision = Supervision::new(&start, orders, child_signals()?);
    let run = || match supervision.wait_until_it_may_run()? {
        Some(exit) => Ok((exit, Vec::new())),
        None => match spawn(&start, descriptors, programs) {
            Ok(task) => supervision.until_it_ends(task),
            Err(error) => Ok((Exit::NotStarted(error.raw_os_error().unwrap_or(libc::EINVAL)), Vec::new())),
        },
    };
    let (exit, leftovers) = run().unwrap_or((Exit::Signal(libc::SIGKILL), Vec::new()));
    signal_all(libc::SIGKILL);
    while rustix::process::wait(WaitOptions::empty()).err() != Some(Errno::CHILD) {}
    control.write_all(&wire::line(&Report::Ended(exit, leftovers))?)
}

/// Fails once the sandbox is gone.
pub(super) fn next_order(orders: &mut impl BufRead) -> io::Result<Order> {
    let mut line = String::new();
    orders.read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}

fn child_signals() -> io::Result<OwnedFd> {
    // SAFETY: the set is initialised before it is read, and the new descriptor has no other owner.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigemptyset(&mut set);
        libc::sigaddset(&mut set, libc::SIGCHLD);
        checked(libc::sigprocmask(libc::SIG_BLOCK, &set, std::ptr::null_mut()))?;
        Ok(OwnedFd::from_raw_fd(checked(libc::signalfd(-1, &set, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK))?))
    }
}

pub(super) fn signal_all(signal: libc::c_int) {
    // SAFETY: takes no pointer. From PID 1, -1 means every other process of this PID namespace.
    unsafe { libc::kill(-1, signal) };
}

fn spawn(start: &Start, descriptors: Vec<OwnedFd>, programs: &[BuiltIn]) -> io::Result<Pid> {
    let mut descriptors = descriptors.into_iter();
    if let Some((port, hatch)) = start.listen.and_then(|port| Some((port, descriptors.next_back()?))) {
        wire::send(hatch, &[0], &[TcpListener::bind((Ipv4Addr::LOCALHOST, port))?.as_fd()])?;
    }
    let (Some(stdout), Some(stderr), [program, arguments @ ..]) =
        (descriptors.next(), descriptors.next(), &start.argv[..])
    else {
        return Err(io::ErrorKind::InvalidInput.into());
    };
    let stdin = start.converses.then(|| descriptors.next()).flatten().map_or_else(Stdio::inherit, Stdio::from);
    let (cgroups, rlimits, file_bytes): (Vec<OwnedFd>, _, _) = (descriptors.collect(), start.rlimits, start.file_bytes);
    let built_in = programs.iter().find(|(name, _)| name == program);
    let built_in = built_in.map(|(_, main)| (*main, arguments.to_vec(), start.env.clone()));
    let mut command = Command::new(program);
    command.args(arguments).env_clear().envs(start.env.iter().map(|(name, value)| (name, value)));
    command.current_dir(&start.cwd).stdin(stdin).stdout(stdout).stderr(stderr);
    // SAFETY: the init has one thread, so its forked child may run any code; the signal set is initialised before use.
    // A built-in program never returns to the owners of the descriptors that are closed for it.
    unsafe {
        command.pre_exec(move || {
            // Whatever started the worker may have blocked or ignored signals, and both outlive `exec`.
            let mut none = std::mem::zeroed();
            libc::sigemptyset(&mut none);
            libc::sigprocmask(libc::SIG_SETMASK, &none, std::ptr::null_mut());
            for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM] {
                libc::signal(signal, libc::SIG_DFL);
            }
            limit_self(&cgroups, rlimits, file_bytes)?;
            let Some((main, arguments, env)) = &built_in else { return Ok(()) };
            // As `exec` would. Among them are the line to the sandbox, and the pipe whose end tells `spawn` to return.
            checked(libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) as _)?;
            if let Some((name, zone)) = env.iter().rfind(|(name, _)| name == "TZ") {
                // The C library reads the time zone from the process's own variables.
                libc::setenv(CString::new(&**name)?.as_ptr(), CString::new(&**zone)?.as_ptr(), 1);
                tzset();
            }
            libc::_exit(main(arguments, env))
        });
    }
    Ok(Pid::from_child(&command.spawn()?))
}

/// Only the task joins the cgroup, so the init is never the one killed for its memory.
fn limit_self(cgroups: &[OwnedFd], rlimits: Option<Rlimits>, file_bytes: u64) -> io::Result<()> {
    let set = |resource, limit: u64| {
        let limit = Some(limit.min(rustix::process::getrlimit(resource).maximum.unwrap_or(u64::MAX)));
        rustix::process::setrlimit(resource, Rlimit { current: limit, maximum: limit })
    };
    for cgroup in cgroups {
        rustix::io::write(cgroup, b"0")?;
    }
    set(Resource::Core, 0)?;
    set(Resource::Fsize, file_bytes)?;
    if let Some(rlimits) = rlimits {
        // Not RLIMIT_AS: Go, Java and Node reserve far more address space than they use.
        set(Resource::Data, rlimits.data_bytes)?;
        // The init counts as one.
        set(Resource::Nproc, rlimits.processes.saturating_add(1))?;
        rlimits.cpu_seconds.map(|seconds| set(Resource::Cpu, seconds)).transpose()?;
    }
    Ok(())
}

//! Starts a task's first process, and its probes.

#![allow(unsafe_code)]

use std::convert::Infallible;
use std::fs;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::mount::MountFlags;
use rustix::process::{DumpableBehavior, Pid, Resource, Rlimit};
use rustix::pty::OpenptFlags;
use rustix::thread::UnshareFlags;

use super::serve::{Init, hand_over};
use super::system::{checked, exit, unshare};
use super::{exec, limit_files, privileges};
use crate::container::wire::Start;
use crate::container::{BuiltIn, Exit, Input, Owner};

/// What each thread takes of `RLIMIT_DATA`, though it uses little of it.
const STACK_BYTES: u64 = 8 << 20;
/// Each file in /dev/shm takes some of the kernel's memory, which no poll sees.
const SHM_BYTES_A_FILE: u64 = 16 << 10;

unsafe extern "C" {
    fn tzset();
}

pub struct Spawner {
    init: Init,
    start: Start,
    cgroups: Vec<OwnedFd>,
    /// Stdout, stderr, and the socket for input or for the terminal. The init must not keep them open.
    descriptors: Vec<OwnedFd>,
}

/// Those that are missing are the init's own, which are /dev/null.
#[derive(Default)]
struct Streams {
    stdin: Option<OwnedFd>,
    stdout: Option<OwnedFd>,
    stderr: Option<OwnedFd>,
}

fn errno(error: io::Error) -> i32 {
    error.raw_os_error().unwrap_or(libc::EINVAL)
}

impl Spawner {
    pub fn new(init: &Init, start: Start, mut descriptors: Vec<OwnedFd>) -> Self {
        let hatch = descriptors.pop_if(|_| start.input == Input::Terminal);
        let streams = if start.input == Input::Socket { 3 } else { 2 };
        let cgroups = descriptors.split_off(streams.min(descriptors.len()));
        descriptors.extend(hatch);
        Self { init: init.clone(), start, cgroups, descriptors }
    }

    pub fn start(&self) -> &Start {
        &self.start
    }

    /// The error is how the task has ended.
    pub fn spawn_task(&mut self) -> Result<Pid, Exit> {
        let descriptors = std::mem::take(&mut self.descriptors);
        self.prepare_folders().map_err(|error| Exit::NoFolder(errno(error)))?;
        let spawn = || {
            self.size_shared_memory()?;
            let streams = self.streams_of(descriptors)?;
            let start = || {
                let Err(error) = self.become_the_task(&streams);
                error
            };
            let task = if self.built_in().is_some() { exec::fork(&start) } else { exec::vfork(&start) }?;
            // The child's change of user may have changed this for the memory that the two shared.
            rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
            privileges::drop_those_of_the_init()?;
            Ok(task)
        };
        spawn().map_err(|error| Exit::NotStarted(errno(error)))
    }

    /// It does not wait for the child's `exec`, which the task's processes could put off for ever by stopping it.
    pub fn spawn_probe(&self, argv: &[String]) -> io::Result<Pid> {
        exec::fork(&|| self.enter(&Streams::default(), true).err().unwrap_or_else(|| exec::exec(argv, &self.start.env)))
    }

    /// Who owns the user's files, as the init sees it.
    fn owner(&self) -> Owner {
        if self.init.has_many_ids { self.start.user.owner } else { Owner::default() }
    }

    fn prepare_folders(&self) -> io::Result<()> {
        let owner = self.owner();
        let cwd = Path::new(&self.start.cwd);
        if !cwd.is_dir() {
            fs::create_dir_all(cwd)?;
            give_tree(cwd, owner)?;
        }
        if owner == Owner::default() {
            return Ok(());
        }
        for folder in &self.start.own_folders {
            match fs::create_dir_all(folder).and_then(|()| give_tree(Path::new(folder), owner)) {
                Err(error) if error.kind() == io::ErrorKind::ReadOnlyFilesystem => {}
                given => given?,
            }
        }
        Ok(())
    }

    fn size_shared_memory(&self) -> io::Result<()> {
        let bytes = self.start.limits.memory_bytes;
        let options = format!("size={bytes},nr_inodes={}", (bytes / SHM_BYTES_A_FILE).max(1024));
        Ok(rustix::mount::mount_remount("/dev", MountFlags::NOSUID, options)?)
    }

    fn streams_of(&self, descriptors: Vec<OwnedFd>) -> io::Result<Streams> {
        let mut descriptors = descriptors.into_iter();
        let stdout = descriptors.next();
        let stderr = descriptors.next();
        let socket = descriptors.next();
        if self.start.input != Input::Terminal {
            return Ok(Streams { stdin: socket, stdout, stderr });
        }
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = rustix::pty::openpt(flags)?;
        rustix::pty::unlockpt(&master)?;
        let terminal = rustix::pty::ioctl_tiocgptpeer(&master, flags)?;
        std::os::unix::fs::fchown(&terminal, Some(self.owner().uid), None)?;
        hand_over(socket, &[master], "")?;
        Ok(Streams { stdin: Some(terminal.try_clone()?), stdout: Some(terminal.try_clone()?), stderr: Some(terminal) })
    }

    fn built_in(&self) -> Option<&BuiltIn> {
        self.init.programs.iter().find(|(name, _)| self.start.argv.first().is_some_and(|program| program == name))
    }

    fn become_the_task(&self, streams: &Streams) -> io::Result<Infallible> {
        let Start { argv, env, .. } = &self.start;
        self.enter(streams, false)?;
        let Some((_, main)) = self.built_in() else { return Err(exec::exec(argv, env)) };
        // The C library reads the time zone from the process's own variables.
        exec::adopt_variable("TZ", env);
        // SAFETY: the program never returns to the owners of the closed descriptors, and there is one thread.
        unsafe {
            // As `exec` would. Among them is the line to the sandbox.
            checked(libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) as _)?;
            tzset();
        }
        exit(main(&argv[1..], env))
    }

    /// Runs in a child, up to its `exec`.
    fn enter(&self, streams: &Streams, is_a_probe: bool) -> io::Result<()> {
        let Self { init, start, cgroups, .. } = self;
        streams.stdin.as_ref().map(rustix::stdio::dup2_stdin).transpose()?;
        streams.stdout.as_ref().map(rustix::stdio::dup2_stdout).transpose()?;
        streams.stderr.as_ref().map(rustix::stdio::dup2_stderr).transpose()?;
        rustix::process::chdir(&start.cwd)?;
        reset_signals();
        if is_a_probe || self.built_in().is_none() {
            // The allocator has turned them off for this binary, and that would outlive `exec`.
            rustix::thread::disable_transparent_huge_pages(false)?;
        }
        // Only the task joins the cgroup, so the init is never the one killed for its memory.
        for cgroup in cgroups {
            rustix::io::write(cgroup, b"0")?;
        }
        if !is_a_probe {
            unshare(UnshareFlags::NEWCGROUP)?;
            limit_files::show(&start.limits, start.enforcement.is_v2 && start.enforcement.memory)?;
        }
        if !is_a_probe && start.input == Input::Terminal {
            rustix::process::setsid()?;
            rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?;
        }
        // If the host runs out of memory, a task goes before the worker does.
        privileges::write_own_settings(&[("oom_score_adj", "1000")])?;
        if start.user.owner != self.owner() {
            privileges::rename_the_one_id(start.user.owner)?;
        }
        self.set_rlimits()?;
        privileges::confine(&start.user, init.has_many_ids, is_a_probe, &init.deny_list)
    }

    fn set_rlimits(&self) -> io::Result<()> {
        let Start { limits, enforcement, neighbours_pids, user, .. } = &self.start;
        set_rlimit(Resource::Core, 0)?;
        set_rlimit(Resource::Fsize, limits.file_bytes)?;
        if !enforcement.memory {
            // The init's poll holds the task to its limit. This stops one vast allocation, which a poll would see too
            // late. It stays soft, for programs that reserve far more than they use, such as sanitizers.
            let bytes = limits.memory_bytes.saturating_mul(2).saturating_add(limits.pids.saturating_mul(STACK_BYTES));
            let maximum = rustix::process::getrlimit(Resource::Data).maximum;
            let current = Some(bytes.min(maximum.unwrap_or(u64::MAX)));
            rustix::process::setrlimit(Resource::Data, Rlimit { current, maximum })?;
        }
        if !enforcement.pids {
            // It counts for each user, and the init is one of root's.
            let others = neighbours_pids.saturating_add((user.owner.uid == 0).into());
            set_rlimit(Resource::Nproc, limits.pids.saturating_add(others))?;
        }
        if let Some(millis) = limits.cpu_millis.filter(|_| !enforcement.cpu) {
            set_rlimit(Resource::Cpu, (limits.time.as_secs_f64() * millis as f64 / 1000.0).ceil() as u64)?;
        }
        Ok(())
    }
}

/// It follows no link.
fn give_tree(path: &Path, owner: Owner) -> io::Result<()> {
    std::os::unix::fs::lchown(path, Some(owner.uid), Some(owner.gid))?;
    if path.symlink_metadata()?.is_dir() {
        for entry in fs::read_dir(path)? {
            give_tree(&entry?.path(), owner)?;
        }
    }
    Ok(())
}

/// Whatever started the worker may have blocked or ignored signals, and both outlive `exec`.
fn reset_signals() {
    // SAFETY: the signal set is initialised before it is used.
    unsafe {
        let mut none = std::mem::zeroed();
        libc::sigemptyset(&mut none);
        libc::sigprocmask(libc::SIG_SETMASK, &none, std::ptr::null_mut());
        for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGPIPE, libc::SIGTERM] {
            libc::signal(signal, libc::SIG_DFL);
        }
    }
}

fn set_rlimit(resource: Resource, limit: u64) -> io::Result<()> {
    let limit = Some(limit.min(rustix::process::getrlimit(resource).maximum.unwrap_or(u64::MAX)));
    Ok(rustix::process::setrlimit(resource, Rlimit { current: limit, maximum: limit })?)
}

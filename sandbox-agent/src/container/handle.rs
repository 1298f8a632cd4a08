//! The caller's side of one container.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::fs::{FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::pipe::PipeFlags;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Interest, Lines};
use tokio::net::unix::pipe::Receiver;
use tokio::net::{TcpListener, UnixStream};
use tokio::sync::OwnedRwLockReadGuard;

use super::cgroup::Cgroup;
use super::wire::{self, Order, Report, Rlimits, Start};
use super::{DEFAULT_PATH, Exit, Leftover, Limits, Process, Sandbox, task_owner};
use crate::error::Context;
use crate::files::{disk_use, fingerprint, remove_tree};
use crate::{Error, Result};

/// Makes a file or folder of the host belong to the user that tasks run as.
pub fn give_to_tasks(path: &Path) -> io::Result<()> {
    let Some((user, group)) = task_owner() else { return Ok(()) };
    std::os::unix::fs::lchown(path, Some(user.as_raw()), Some(group.as_raw()))
}

/// The writable layer of a container, removed in the background when dropped.
pub(super) struct Scratch {
    pub upper: PathBuf,
    /// The overlay's own.
    pub work: PathBuf,
    alive: Option<OwnedRwLockReadGuard<()>>,
}

impl Scratch {
    pub fn create(path: PathBuf, alive: OwnedRwLockReadGuard<()>) -> Result<Self> {
        let scratch = Self { work: path.with_extension("work"), upper: path, alive: Some(alive) };
        for folder in [&scratch.upper, &scratch.work] {
            fs::create_dir(folder).and_then(|()| give_to_tasks(folder)).at("create", folder)?;
        }
        Ok(scratch)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let folders = [&mut self.upper, &mut self.work].map(std::mem::take);
        let alive = self.alive.take();
        // Without a runtime, the next start of the sandbox removes it.
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        runtime.spawn_blocking(move || {
            for folder in folders {
                if let Err(cause) = remove_tree(&folder) {
                    tracing::warn!(%cause, "cannot remove {}", folder.display());
                }
            }
            drop(alive);
        });
    }
}

/// A container for one process. Dropping it removes its files.
pub struct Container {
    line: std::sync::Mutex<Option<Line>>,
    image_env: Vec<(String, String)>,
    scratch: Arc<Scratch>,
}

/// A started process. Its pipes must be read, or it will block.
pub struct Running {
    pub stdout: Receiver,
    pub stderr: Receiver,
    pub controls: Controls,
    /// For [`Process::listen`], unless the process could not start.
    pub listener: Option<Arc<TcpListener>>,
    /// For [`Process::converses`].
    pub socket: Option<Arc<UnixStream>>,
}

/// The line to a container's init. Dropping it kills the task.
pub struct Controls {
    line: Option<Line>,
    /// Once the task has ended.
    pub leftovers: Vec<Leftover>,
}

struct Line {
    socket: Lines<BufReader<UnixStream>>,
    cgroup: Option<Cgroup>,
    sandbox: Sandbox,
    /// The files stay for as long as a process may use them.
    _scratch: Arc<Scratch>,
}

impl Container {
    pub(super) async fn once_ready(
        sandbox: Sandbox,
        scratch: Scratch,
        socket: std::os::unix::net::UnixStream,
        image_env: Vec<(String, String)>,
    ) -> Result<Self> {
        let socket =
            socket.set_nonblocking(true).and_then(|()| UnixStream::from_std(socket)).doing("watch a socket")?;
        let scratch = Arc::new(scratch);
        let mut line =
            Line { socket: BufReader::new(socket).lines(), cgroup: None, sandbox, _scratch: Arc::clone(&scratch) };
        line.next_report().await?;
        Ok(Self { line: Some(line).into(), image_env, scratch })
    }

    fn upper(&self, path: &str) -> PathBuf {
        self.scratch.upper.join(path.trim_start_matches('/'))
    }

    /// Before the start: makes a folder in the container, unless this has made it already.
    pub fn add_folder(&self, path: &str) -> Result<()> {
        let path = self.upper(path);
        match fs::create_dir(&path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            made => made.and_then(|()| give_to_tasks(&path)).at("create", &path),
        }
    }

    /// Before the start: makes a file in a folder from [`Container::add_folder`].
    pub fn add_file(&self, path: &str) -> Result<File> {
        let path = self.upper(path);
        File::create_new(&path).and_then(|file| give_to_tasks(&path).map(|()| file)).at("create", &path)
    }

    /// Whether anything at or beneath this path was made, changed or removed.
    pub fn has_changed(&self, path: &str) -> bool {
        !self.upper(path).symlink_metadata().is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
    }

    /// After the end: what the task wrote in a folder. `None` if that is no folder, or lies behind a link.
    pub fn open_folder(&self, path: &str) -> Result<Option<OwnedFd>> {
        self.open(path, FileType::Directory)
    }

    /// After the end: a file that the task wrote. `None` if that is no regular file, or lies behind a link.
    pub fn open_file(&self, path: &str) -> Result<Option<File>> {
        Ok(self.open(path, FileType::RegularFile)?.map(File::from))
    }

    fn open(&self, path: &str, kind: FileType) -> Result<Option<OwnedFd>> {
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
        let upper = rustix::fs::open(&self.scratch.upper, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
        match upper.and_then(|upper| rustix::fs::openat2(upper, format!("./{path}"), flags, Mode::empty(), resolve)) {
            // NXIO and NODEV are sockets, and the overlay's marks for removed files.
            Err(Errno::NOENT | Errno::LOOP | Errno::NOTDIR | Errno::NXIO | Errno::NODEV) => Ok(None),
            Err(Errno::ACCESS) => Err(Error::Invalid(format!("the task left {path} unreadable"))),
            opened => {
                let opened = opened.at("open", Path::new(path))?;
                let found = FileType::from_raw_mode(rustix::fs::fstat(&opened).at("open", Path::new(path))?.st_mode);
                Ok((found == kind).then_some(opened))
            }
        }
    }

    pub async fn start(&self, process: &Process) -> Result<Running> {
        let line = self.line.lock().ok().and_then(|mut line| line.take());
        let mut controls = Controls { line, leftovers: Vec::new() };
        let line = controls.line.as_mut().ok_or_else(|| Error::Isolation("a container runs one process".to_owned()))?;
        let cgroups = line.sandbox.0.cgroups.as_ref();
        line.cgroup =
            cgroups.map(|cgroups| cgroups.take(&process.limits)).transpose().doing("set the task's limits")?;

        let (stdout, stdout_inside) = pipe().doing("make a pipe")?;
        let (stderr, stderr_inside) = pipe().doing("make a pipe")?;
        let conversation = process.converses.then(conversation).transpose().doing("make a socket")?;
        let mut descriptors = vec![stdout_inside.as_fd(), stderr_inside.as_fd()];
        descriptors.extend(conversation.iter().map(|(_, inside)| inside.as_fd()));
        descriptors.extend(line.cgroup.iter().flat_map(Cgroup::join_files));
        let hatch = process.listen.map(|_| UnixStream::pair()).transpose().doing("make a socket")?;
        descriptors.extend(hatch.iter().map(|(_, inside)| inside.as_fd()));
        let socket = line.socket.get_ref().get_ref();
        socket
            .async_io(Interest::WRITABLE, || wire::send(socket, &[0], &descriptors))
            .await
            .doing("reach the container")?;

        let defaults =
            [("PATH", DEFAULT_PATH), ("HOME", "/tmp")].map(|(name, value)| (name.to_owned(), value.to_owned()));
        let inherited = defaults.iter().chain(&self.image_env).filter(|(name, _)| !process.unset.contains(name));
        let start = Start {
            argv: process.argv.clone(),
            env: inherited.chain(&process.env).cloned().collect(),
            cwd: process.cwd.clone(),
            freeze_max: process.freeze_max,
            rlimits: line.cgroup.is_none().then(|| rlimits(&process.limits)),
            file_bytes: process.limits.file_bytes,
            deadline: process.deadline.map(wire::monotonic),
            listen: process.listen,
            converses: process.converses,
        };
        line.send(&Order::Start(start)).await.doing("reach the container")?;
        let listener = match hatch.map(|(ours, _)| ours) {
            Some(hatch) => receive_listener(&hatch).await.doing("listen in the container")?.map(Arc::new),
            None => None,
        };
        Ok(Running { stdout, stderr, controls, listener, socket: conversation.map(|(ours, _)| Arc::new(ours)) })
    }

    /// A digest of all that differs from the image, apart from the times of folders. The result blocks when it is called.
    pub fn changes(&self) -> impl FnOnce() -> Option<u64> + use<> {
        let scratch = Arc::clone(&self.scratch);
        move || File::open(&scratch.upper).and_then(|upper| fingerprint(upper.into())).ok()
    }

    /// Measures what the task has written so far, and stops counting past `limit`. The result blocks when it is called.
    pub fn disk_use(&self, limit: u64) -> impl FnOnce() -> u64 + use<> {
        let scratch = Arc::clone(&self.scratch);
        move || File::open(&scratch.upper).map_or(0, |upper| disk_use(upper.into(), limit))
    }
}

/// A socket stays in the network namespace where it was made.
async fn receive_listener(hatch: &UnixStream) -> io::Result<Option<TcpListener>> {
    let (_, mut descriptors) =
        hatch.async_io(Interest::READABLE, || wire::receive(hatch, &mut [0], rustix::net::RecvFlags::empty())).await?;
    let listener = descriptors.pop().map(std::net::TcpListener::from);
    listener.map(|listener| listener.set_nonblocking(true).and_then(|()| TcpListener::from_std(listener))).transpose()
}

/// The other end blocks, as a program expects of its input.
fn conversation() -> io::Result<(UnixStream, OwnedFd)> {
    let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
    ours.set_nonblocking(true)?;
    Ok((UnixStream::from_std(ours)?, theirs.into()))
}

fn rlimits(limits: &Limits) -> Rlimits {
    let cpu_seconds =
        limits.cpu_millis.map(|millis| (limits.time.as_secs_f64() * millis as f64 / 1000.0).ceil() as u64);
    Rlimits { data_bytes: limits.memory_bytes, processes: limits.pids, cpu_seconds }
}

fn pipe() -> io::Result<(Receiver, OwnedFd)> {
    let (reader, writer) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC)?;
    if let Some((user, group)) = task_owner() {
        // Opening /dev/stdout opens the pipe anew, which only its owner may.
        rustix::fs::fchown(&writer, Some(user), Some(group))?;
    }
    Ok((Receiver::from_owned_fd(reader)?, writer))
}

impl Controls {
    /// Waits until the task has ended and none of its processes is left. It is safe to cancel.
    pub async fn wait(&mut self) -> Result<Exit> {
        let line = self.line.as_mut().ok_or_else(|| Error::Isolation("the task has already ended".to_owned()))?;
        let ended = line.ended().await;
        self.line = None;
        let (exit, leftovers) = ended?;
        self.leftovers = leftovers;
        Ok(exit)
    }

    /// Whether none of its processes is left.
    pub fn has_ended(&self) -> bool {
        self.line.is_none()
    }

    /// Whether any of its processes has been killed for its memory so far. Only cgroups can tell.
    pub fn ran_out_of_memory(&self) -> bool {
        self.line.as_ref().and_then(|line| line.cgroup.as_ref()).is_some_and(Cgroup::ran_out_of_memory)
    }

    pub async fn extend(&mut self, deadline: Instant) {
        self.order(&Order::Extend { deadline: wire::monotonic(deadline) }).await;
    }

    /// Sends SIGTERM to every process of the task, and SIGKILL after `grace`.
    pub async fn stop(&mut self, grace: Duration) {
        self.order(&Order::Stop { grace }).await;
    }

    async fn order(&mut self, order: &Order) {
        if let Some(line) = &mut self.line {
            // An init that no longer listens has ended, as `wait` will tell.
            let _ = line.send(order).await;
        }
    }
}

impl Drop for Controls {
    fn drop(&mut self) {
        let (Some(mut line), Ok(runtime)) = (self.line.take(), tokio::runtime::Handle::try_current()) else { return };
        // The init takes the end of its orders as the word to kill, and still reports when that is done.
        let _ = rustix::net::shutdown(line.socket.get_ref().get_ref(), rustix::net::Shutdown::Write);
        runtime.spawn(async move { line.ended().await });
    }
}

impl Line {
    async fn ended(&mut self) -> Result<(Exit, Vec<Leftover>)> {
        let Report::Ended(exit, leftovers) = self.next_report().await? else {
            return Err(Error::Isolation("the container's init answered out of turn".to_owned()));
        };
        let (Some(cgroup), Some(cgroups)) = (self.cgroup.take(), &self.sandbox.0.cgroups) else {
            return Ok((exit, leftovers));
        };
        // Whichever process was killed, and whatever the first made of that.
        let killed_for_memory = matches!(exit, Exit::Code(_) | Exit::Signal(_)) && cgroup.ran_out_of_memory();
        cgroups.give_back(cgroup);
        Ok((if killed_for_memory { Exit::OutOfMemory } else { exit }, leftovers))
    }

    async fn send(&mut self, order: &Order) -> io::Result<()> {
        self.socket.get_mut().write_all(&wire::line(order)?).await
    }

    async fn next_report(&mut self) -> Result<Report> {
        let line = self.socket.next_line().await.ok().flatten().unwrap_or_default();
        match serde_json::from_str(&line) {
            Ok(Report::Failed(cause)) => Err(Error::Isolation(format!("cannot create a container: {cause}"))),
            Ok(report) => Ok(report),
            Err(_) => Err(Error::Isolation("the container's init was killed".to_owned())),
        }
    }
}

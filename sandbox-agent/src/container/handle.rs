//! The caller's side of one container.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::pipe::PipeFlags;
use tokio::net::unix::pipe::Receiver;
use tokio::net::{TcpListener, UnixStream};
use tokio::sync::{Mutex, watch};

use super::cgroup::Cgroup;
use super::controls::{Controls, Handed, Line};
use super::scratch::{Scratch, give_to_root};
use super::wire::{self, Order, Start};
use super::{DEFAULT_PATH, Input, Owner, Process, Reading, Sandbox, give_to};
use crate::error::Context;
use crate::files::{disk_use, fingerprint};
use crate::{Error, Result, Rootfs};

/// A container for one process. Dropping it removes its files.
pub struct Container {
    /// Until the start.
    line: Mutex<Option<Line>>,
    readings: watch::Receiver<Reading>,
    scratch: Arc<Scratch>,
}

/// A started process. Its pipes must be read, or it will block.
pub struct Running {
    pub stdout: Receiver,
    pub stderr: Receiver,
    pub controls: Controls,
    /// For [`Input::Socket`].
    pub socket: Option<Arc<UnixStream>>,
    /// For [`Input::Terminal`]: its master side, unless the process could not start.
    pub terminal: Option<File>,
}

/// Sockets in a container's network namespace, through which the caller decides what leaves it.
pub struct Network {
    /// On loopback, at [`super::PROXY_PORT`].
    pub proxy: TcpListener,
    /// The error says why this host cannot make one.
    pub link: Result<Link, String>,
}

/// The far end of a container's default route.
pub struct Link {
    /// It reads the Ethernet frame of each IPv4 packet that the container sends. A frame that is written to it, with
    /// the same Ethernet header, arrives in the container. It does not block.
    pub frames: OwnedFd,
    /// On the container's own address, at [`super::RELAY_PORT`].
    pub relay: TcpListener,
}

/// A container's user and network namespaces, for others to join. The default stands for new ones.
#[derive(Default)]
pub struct Namespaces(pub(super) Vec<OwnedFd>);

fn already_started() -> Error {
    Error::Isolation("a container runs one process".to_owned())
}

impl Container {
    pub(super) async fn once_ready(
        sandbox: Sandbox,
        scratch: Scratch,
        socket: std::os::unix::net::UnixStream,
    ) -> Result<Self> {
        let socket =
            socket.set_nonblocking(true).and_then(|()| UnixStream::from_std(socket)).doing("watch a socket")?;
        let scratch = Arc::new(scratch);
        let mut line = Line::new(socket, sandbox, Arc::clone(&scratch));
        line.next_report().await?;
        Ok(Self { readings: line.readings.subscribe(), line: Some(line).into(), scratch })
    }

    pub fn rootfs(&self) -> &Rootfs {
        &self.scratch.rootfs
    }

    /// The last one stays when the container is gone.
    pub fn readings(&self) -> watch::Receiver<Reading> {
        self.readings.clone()
    }

    fn upper(&self, path: &str) -> PathBuf {
        self.scratch.upper.join(path.trim_start_matches('/'))
    }

    /// Before the start: makes a folder in the container, unless this has made it already.
    pub fn add_folder(&self, path: &str) -> Result<()> {
        let path = self.upper(path);
        match fs::create_dir(&path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            made => made.and_then(|()| give_to_root(&path, 0o755)).at("create", &path),
        }
    }

    /// Before the start: makes a file in a folder from [`Container::add_folder`].
    pub fn add_file(&self, path: &str) -> Result<File> {
        let path = self.upper(path);
        File::create_new(&path).and_then(|file| give_to_root(&path, 0o644).map(|()| file)).at("create", &path)
    }

    /// Whether anything at or beneath this path was made, changed or removed.
    pub fn has_changed(&self, path: &str) -> bool {
        !self.upper(path).symlink_metadata().is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
    }

    /// After the end: what the task wrote in a folder. `None` if that is no folder, or lies behind a link.
    pub fn open_folder(&self, path: &str) -> Result<Option<OwnedFd>> {
        self.open(path, FileType::Directory)
    }

    /// After the end: takes a folder that [`Container::open_folder`] has found out of the container. It then has this
    /// owner, and is like any new folder but for what it holds.
    pub fn move_folder(&self, path: &str, target: &Path, owner: Owner) -> io::Result<()> {
        let folder = self.upper(path);
        give_to_root(&folder, 0o755)?;
        give_to(owner, &folder)?;
        // Among them are the overlay's own.
        let mut attributes = [0; 1024];
        let length = rustix::fs::llistxattr(&folder, &mut attributes)?;
        for name in attributes[..length].split(|byte| *byte == 0).filter(|name| !name.is_empty()) {
            rustix::fs::lremovexattr(&folder, name)?;
        }
        fs::rename(folder, target)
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

    async fn ask(&self, order: &Order) -> Result<Handed> {
        let mut line = self.line.lock().await;
        line.as_mut().ok_or_else(already_started)?.ask(order, &[]).await.doing("reach the container")
    }

    /// Before the start. Without this, the container has only its loopback.
    pub async fn open_network(&self) -> Result<Network> {
        let Handed { descriptors, cause } = self.ask(&Order::OpenNetwork).await?;
        let mut descriptors = descriptors.into_iter();
        let Some(proxy) = descriptors.next() else {
            return Err(Error::Isolation(format!("cannot listen in the container: {cause}")));
        };
        let link = match descriptors.next().zip(descriptors.next()) {
            Some((frames, relay)) => Ok(Link { frames, relay: listener(relay)? }),
            None => Err(cause),
        };
        Ok(Network { proxy: listener(proxy)?, link })
    }

    /// Before the start.
    pub async fn namespaces(&self) -> Result<Namespaces> {
        match self.ask(&Order::ShareNamespaces).await? {
            Handed { descriptors, .. } if descriptors.len() == 2 => Ok(Namespaces(descriptors)),
            Handed { cause, .. } => Err(Error::Isolation(format!("cannot share the container's network: {cause}"))),
        }
    }

    pub async fn start(&self, process: &Process) -> Result<Running> {
        let mut controls = Controls { line: self.line.lock().await.take(), leftovers: Vec::new() };
        let line = controls.line.as_mut().ok_or_else(already_started)?;
        let cgroups = line.sandbox.0.cgroups.as_ref();
        let cgroup = cgroups.map(|cgroups| cgroups.take(&process.limits)).transpose().doing("set the task's limits")?;

        let (stdout, stdout_inside) = pipe().doing("make a pipe")?;
        let (stderr, stderr_inside) = pipe().doing("make a pipe")?;
        let input = (process.input == Input::Socket).then(input_socket).transpose().doing("make a socket")?;
        let mut descriptors = vec![stdout_inside.as_fd(), stderr_inside.as_fd()];
        descriptors.extend(input.iter().map(|(_, inside)| inside.as_fd()));
        descriptors.extend(cgroup.iter().flat_map(Cgroup::join_files));
        let order = Order::Start(Box::new(self.order_to_start(process, &line.sandbox)));
        let terminal = match process.input {
            Input::Terminal => line.ask(&order, &descriptors).await.map(|mut handed| handed.descriptors.pop()),
            Input::Nothing | Input::Socket => line.send_with(&order, &descriptors).await.map(|()| None),
        };
        let terminal = terminal.doing("reach the container")?.map(File::from);
        line.cgroup = cgroup;
        Ok(Running { stdout, stderr, controls, socket: input.map(|(ours, _)| Arc::new(ours)), terminal })
    }

    fn order_to_start(&self, process: &Process, sandbox: &Sandbox) -> Start {
        let usual = [("PATH", DEFAULT_PATH), ("HOME", &process.user.home)];
        let usual = usual.map(|(name, value)| (name.to_owned(), value.to_owned()));
        let inherited = usual.iter().chain(&self.rootfs().env).filter(|(name, _)| !process.unset.contains(name));
        Start {
            argv: process.argv.clone(),
            env: inherited.chain(&process.env).cloned().collect(),
            user: process.user.clone(),
            cwd: process.cwd.clone(),
            own_folders: process.own_folders.clone(),
            limits: process.limits,
            neighbours_pids: process.neighbours_pids,
            enforcement: sandbox.enforcement(),
            deadline: process.deadline.map(wire::monotonic),
            freeze_max: process.freeze_max,
            input: process.input,
            probe: process.probe.clone(),
        }
    }

    /// A digest of all that differs from the image, apart from the times of folders. The result blocks when it is called.
    pub fn changes(&self) -> impl FnOnce() -> Option<u64> + use<> {
        let scratch = Arc::clone(&self.scratch);
        move || File::open(&scratch.upper).and_then(|upper| fingerprint(upper.into())).ok()
    }

    /// Measures what the task has written so far, and stops counting past `limit`. The result blocks when it is called.
    pub fn disk_use(&self, limit: u64) -> impl FnOnce() -> u64 + use<> {
        let scratch = Arc::clone(&self.scratch);
        // Read first, so that a file which is deleted meanwhile does not count twice.
        let deleted_bytes = self.readings.borrow().deleted_bytes;
        move || File::open(&scratch.upper).map_or(0, |upper| disk_use(upper.into(), limit)) + deleted_bytes
    }
}

/// A socket stays in the network namespace where it was made.
fn listener(socket: OwnedFd) -> Result<TcpListener> {
    let listener = std::net::TcpListener::from(socket);
    listener.set_nonblocking(true).and_then(|()| TcpListener::from_std(listener)).doing("listen in the container")
}

/// The other end blocks, as a program expects of its input.
fn input_socket() -> io::Result<(UnixStream, OwnedFd)> {
    let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
    ours.set_nonblocking(true)?;
    Ok((UnixStream::from_std(ours)?, theirs.into()))
}

fn pipe() -> io::Result<(Receiver, OwnedFd)> {
    let (reader, writer) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC)?;
    // Opening /dev/stdout opens the pipe anew, and any user of the container may do that.
    rustix::fs::fchmod(&writer, Mode::from_raw_mode(0o622))?;
    Ok((Receiver::from_owned_fd(reader)?, writer))
}

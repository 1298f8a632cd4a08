use std::fs::{self, Permissions};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::fs::{IFlags, MemfdFlags, SealFlags, ioctl_getflags, ioctl_setflags};
use rustix::net::{AddressFamily, RecvFlags, SocketFlags, SocketType};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions};
use tokio::io::Interest;
use tokio::net::UnixDatagram;
use tokio::sync::{Mutex, RwLock, oneshot};

use super::cgroup::Cgroups;
use super::handle::{Container, Scratch};
use super::wire::{self, Create, PACKET_BYTES_MAX, Report, Setup};
use super::{Bind, Enforcement, Exit, Limits, Process, launcher, staging, task_owner};
use crate::error::Context;
use crate::files::remove_tree;
use crate::{Error, ImageStore, Result, Rootfs};

/// Starting a container is mostly kernel work under shared locks, which more launchers than this do not speed up.
const LAUNCHERS_MAX: usize = 8;

/// ext4 seeks each new inode past all that were just freed near it, so containers take turns in folders that lie apart.
const BUCKETS: u64 = 64;

/// Creates containers. Clones share one launcher.
#[derive(Clone)]
pub struct Sandbox(pub(super) Arc<Shared>);

pub(super) struct Shared {
    dir: PathBuf,
    folders: Vec<PathBuf>,
    launcher: Mutex<Option<Launcher>>,
    pub cgroups: Option<Cgroups>,
    created: AtomicU64,
    /// Read-held by each container until its files are gone.
    containers: Arc<RwLock<()>>,
}

impl Sandbox {
    /// Proves that this host can isolate a process, or says what it lacks.
    ///
    /// `dir` becomes the sandbox's alone, and is emptied. Containers can be given binds from `shared` folders only.
    /// Each container begins with the `common` files and their texts; a path that ends with a slash is a folder.
    pub async fn start(dir: &Path, images: &ImageStore, shared: &[PathBuf], common: &[(&str, &str)]) -> Result<Self> {
        remove_tree(dir).at("empty", dir)?;
        lay_out(dir, common).at("create", dir)?;
        let dir = dir.canonicalize().at("open", dir)?;
        let mut folders = vec![dir.clone(), images.unpacked_dir()];
        fs::set_permissions(&folders[1], Permissions::from_mode(0o755)).at("open up", &folders[1])?;
        folders.extend_from_slice(shared);
        let cgroups = Cgroups::delegated().inspect_err(|cause| tracing::debug!(%cause, "no cgroup is delegated")).ok();
        let launcher = Mutex::new(Some(Launcher::start(&folders).await?));
        let nothing = Rootfs { path: dir.join("empty"), env: Vec::new() };
        let mut sandbox = Self(Arc::new(Shared {
            dir,
            folders,
            launcher,
            cgroups,
            created: AtomicU64::new(0),
            containers: Arc::default(),
        }));
        let container = sandbox.create(&nothing, &[]).await.map_err(|error| {
            Error::Isolation(format!(
                "{error}. Containers need Linux 5.14 or later, and {} on a file system that overlayfs can write to, such as ext4 or XFS. \
                 In Docker, make it a volume and pass `--security-opt systempaths=unconfined`",
                sandbox.0.dir.display()
            ))
        })?;
        // Looking for the program is the last step of a start, after the cgroups are joined.
        let trial = async {
            container.start(&Process::new(vec!["/none".to_owned()], Limits::default())).await?.controls.wait().await
        };
        let trial = trial.await;
        if let (false, Some(shared)) =
            (matches!(trial, Ok(Exit::NotStarted(libc::ENOENT))), Arc::get_mut(&mut sandbox.0))
        {
            tracing::warn!(?trial, "a task cannot join its cgroup; using rlimits");
            shared.cgroups = None;
        }
        Ok(sandbox)
    }

    pub fn enforcement(&self) -> Enforcement {
        self.0.cgroups.as_ref().map_or(Enforcement::Rlimits, |cgroups| cgroups.version)
    }

    /// Makes a container that waits for its one process.
    pub async fn create(&self, rootfs: &Rootfs, binds: &[Bind]) -> Result<Container> {
        let number = self.0.created.fetch_add(1, Ordering::Relaxed);
        let bucket = self.0.dir.join(format!("containers/{}", number % BUCKETS));
        if !bucket.exists() {
            place(&bucket, None).at("create", &bucket)?;
        }
        let path = bucket.join(number.to_string());
        let scratch = Scratch::create(path, Arc::clone(&self.0.containers).read_owned().await)?;
        let staged_bind = |bind: &Bind| Ok(Bind { source: self.staged(&bind.source)?, target: bind.target.clone() });
        let create = Create {
            lower: vec![self.staged(&self.0.dir.join("skeleton"))?, self.staged(&rootfs.path)?],
            upper: self.staged(&scratch.upper)?,
            work: self.staged(&scratch.work)?,
            binds: binds.iter().map(staged_bind).collect::<Result<_>>()?,
        };
        let (ours, theirs) = std::os::unix::net::UnixStream::pair().doing("make a socket")?;
        self.request(&wire::line(&create).doing("write a request")?, theirs.into()).await?;
        Container::once_ready(self.clone(), scratch, ours, rootfs.env.clone()).await
    }

    /// Waits until every container is dropped and its files are gone.
    pub async fn idle(&self) {
        drop(self.0.containers.write().await);
    }

    /// Ends the launcher, once the sandbox is idle.
    pub async fn shut_down(self) {
        self.idle().await;
        if let Some(Launcher { socket, ended }) = self.0.launcher.lock().await.take() {
            drop(socket);
            let _ = ended.await;
        }
        if let Err(cause) = remove_tree(&self.0.dir) {
            tracing::warn!(%cause, "cannot remove {}", self.0.dir.display());
        }
    }

    async fn request(&self, packet: &[u8], control: OwnedFd) -> Result<()> {
        let mut launcher = self.0.launcher.lock().await;
        let launcher = launcher.as_mut().ok_or_else(|| Error::Isolation("the sandbox has shut down".to_owned()))?;
        if let Err(cause) = launcher.send(packet, Some(&control)).await {
            tracing::warn!(%cause, "the launcher has gone; starting another");
            *launcher = Launcher::start(&self.0.folders).await?;
            launcher.send(packet, Some(&control)).await.doing("reach the launcher")?;
        }
        Ok(())
    }

    fn staged(&self, path: &Path) -> Result<PathBuf> {
        let within = |(index, folder)| Some(staging::host_folder(index).join(path.strip_prefix(folder).ok()?));
        let staged = self.0.folders.iter().enumerate().find_map(within);
        staged.ok_or_else(|| Error::Isolation(format!("{} is not shared with containers", path.display())))
    }
}

/// The skeleton lies over every image. Making and removing files is the largest cost of a short task that can be
/// avoided, so the skeleton holds all that containers have in common.
fn lay_out(dir: &Path, common: &[(&str, &str)]) -> io::Result<()> {
    ["", "containers", "empty", "skeleton"].into_iter().try_for_each(|name| place(&dir.join(name), None))?;
    // This has ext4 spread the buckets over the disk.
    let containers = fs::File::open(dir.join("containers"))?;
    let _ = ioctl_getflags(&containers).and_then(|flags| ioctl_setflags(&containers, flags | IFlags::TOPDIR));
    let hosts = ("/etc/hosts", "127.0.0.1 localhost droveway\n::1 localhost\n");
    [("/proc/", ""), ("/dev/", ""), ("/tmp/", ""), ("/etc/", ""), hosts].iter().chain(common).try_for_each(
        |(path, text)| {
            place(
                &dir.join("skeleton").join(path.trim_start_matches('/')),
                Some(*text).filter(|_| !path.ends_with('/')),
            )
        },
    )
}

/// Makes a file or a folder that belongs to tasks, whatever the umask.
fn place(path: &Path, text: Option<&str>) -> io::Result<()> {
    text.map_or_else(|| fs::create_dir_all(path), |text| fs::write(path, text))?;
    let folder_mode = if path.ends_with("skeleton/tmp") { 0o1777 } else { 0o755 };
    fs::set_permissions(path, Permissions::from_mode(if text.is_some() { 0o644 } else { folder_mode }))?;
    super::handle::give_to_tasks(path)
}

struct Launcher {
    /// Of type SEQPACKET, which keeps messages apart as datagrams do, and also tells when the peer has gone.
    socket: UnixDatagram,
    ended: oneshot::Receiver<()>,
}

impl Launcher {
    async fn start(folders: &[PathBuf]) -> Result<Self> {
        let (ours, theirs) =
            rustix::net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)
                .doing("make a socket")?;
        rustix::io::ioctl_fionbio(&ours, true).doing("make a socket")?;
        let program = sealed_copy_of_self().doing("copy this program into memory")?;
        let process = Command::new(format!("/proc/self/fd/{}", program.as_raw_fd()))
            .arg0(launcher::NAME)
            .env_clear()
            .stdin(theirs)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .doing("start the launcher")?;
        let pid = Pid::from_child(&process);
        let ended = clean_up_after(process).doing("watch the launcher")?;
        let launcher = Self { socket: UnixDatagram::from_std(ours.into()).doing("watch a socket")?, ended };
        let launchers = std::thread::available_parallelism().map_or(1, |cores| cores.get().min(LAUNCHERS_MAX));
        let set_up = async {
            launcher.ready().await?;
            map_users(pid).doing("map the user namespace")?;
            let setup = wire::line(&Setup { folders: folders.to_vec(), launchers }).doing("write the setup")?;
            launcher.send(&setup, None).await.doing("reach the launcher")?;
            launcher.ready().await
        };
        set_up.await.map_err(|error| {
            Error::Isolation(format!(
                "{error}. Containers need unprivileged user namespaces: check the sysctls user.max_user_namespaces (above 0) and \
                 kernel.apparmor_restrict_unprivileged_userns (0). In Docker, pass `--security-opt seccomp=unconfined`"
            ))
        })?;
        Ok(launcher)
    }

    async fn send(&self, packet: &[u8], descriptor: Option<&OwnedFd>) -> io::Result<()> {
        self.socket
            .async_io(Interest::WRITABLE, || wire::send(&self.socket, packet, descriptor.map(AsFd::as_fd).as_slice()))
            .await
    }

    async fn ready(&self) -> Result<()> {
        let mut packet = vec![0; PACKET_BYTES_MAX];
        let received =
            self.socket.async_io(Interest::READABLE, || wire::receive(&self.socket, &mut packet, RecvFlags::empty()));
        let (length, _) = received.await.doing("hear from the launcher")?;
        match serde_json::from_slice(&packet[..length]) {
            Ok(Report::Ready) => Ok(()),
            Ok(Report::Failed(cause)) => Err(Error::Isolation(cause)),
            _ => Err(Error::Isolation("the launcher ended without a word".to_owned())),
        }
    }
}

/// Kills the launchers' process group when its first process ends. A process that libcontainer has half set up holds
/// both ends of its channel to the launcher, and would wait for a dead one for ever. Ready containers have left the group.
fn clean_up_after(mut process: Child) -> io::Result<oneshot::Receiver<()>> {
    let pid = Pid::from_child(&process);
    let (done, ended) = oneshot::channel();
    let clean_up = move || {
        // Until it is reaped, the id stays its own.
        let wait = || rustix::process::waitid(WaitId::Pid(pid), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT);
        let _ = rustix::io::retry_on_intr(wait).and_then(|_| rustix::process::kill_process_group(pid, Signal::KILL));
        let _ = process.wait();
        let _ = done.send(());
    };
    std::thread::Builder::new().name("launcher".to_owned()).spawn(clean_up).map(|_| ended)
}

/// A task can start its init's program as /proc/self/exe, and so get hold of that file. It must not be the host's.
fn sealed_copy_of_self() -> io::Result<fs::File> {
    let mut copy =
        fs::File::from(rustix::fs::memfd_create(launcher::NAME, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?);
    io::copy(&mut fs::File::open("/proc/self/exe")?, &mut copy)?;
    rustix::fs::fcntl_add_seals(&copy, SealFlags::SEAL | SealFlags::SHRINK | SealFlags::GROW | SealFlags::WRITE)?;
    Ok(copy)
}

fn map_users(pid: Pid) -> io::Result<()> {
    let (user, group) = task_owner().unwrap_or((rustix::process::geteuid(), rustix::process::getegid()));
    fs::write(format!("/proc/{pid}/setgroups"), "deny")?;
    fs::write(format!("/proc/{pid}/uid_map"), format!("0 {} 1", user.as_raw()))?;
    fs::write(format!("/proc/{pid}/gid_map"), format!("0 {} 1", group.as_raw()))
}

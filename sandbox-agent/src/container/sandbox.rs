use std::fs::{self, Permissions};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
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
use super::init::V1_CONTROLLERS;
use super::scratch::{Scratch, give_to_root};
use super::wire::{self, Create, PACKET_BYTES_MAX, Report, Setup};
use super::{
    Bind, Container, Enforcement, Exit, GATEWAY_ADDRESS, IdMap, Limits, Namespaces, Process, diagnosis, launcher,
    staging,
};
use crate::error::Context;
use crate::files::remove_tree;
use crate::{Error, ImageStore, Result, Rootfs};

/// Starting a container is mostly kernel work under shared locks, which more launchers than this do not speed up.
const LAUNCHERS_MAX: usize = 8;

/// ext4 seeks each new inode past all that were just freed near it, so containers take turns in folders that lie apart.
const BUCKETS: u64 = 64;

/// The text of /etc/hosts.
pub const HOSTS: &str = "127.0.0.1 localhost droveway\n::1 localhost\n";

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
        remove_tree(dir).map_err(|cause| diagnosis::of_leftovers(cause, dir))?;
        lay_out(dir, common).at("create", dir)?;
        let dir = dir.canonicalize().at("open", dir)?;
        let mut folders = vec![dir.clone(), images.unpacked_dir()];
        fs::set_permissions(&folders[1], Permissions::from_mode(0o755)).at("open up", &folders[1])?;
        folders.extend_from_slice(shared);
        let cgroups = Cgroups::delegated().inspect_err(|cause| tracing::debug!(%cause, "no cgroup is delegated")).ok();
        let launcher = Mutex::new(Some(Launcher::start(&folders).await?));
        let nothing = Rootfs::of_folder(dir.join("empty"));
        let mut sandbox = Self(Arc::new(Shared {
            dir,
            folders,
            launcher,
            cgroups,
            created: AtomicU64::new(0),
            containers: Arc::default(),
        }));
        let mut trial = sandbox.try_a_container(&nothing).await;
        if let (Err(cause), Some(shared)) = (&trial, Arc::get_mut(&mut sandbox.0))
            && shared.cgroups.take().is_some()
        {
            tracing::warn!(%cause, "a task cannot start in a cgroup; trying without");
            trial = sandbox.try_a_container(&nothing).await;
        }
        trial.map_err(|error| diagnosis::of_container(error, &sandbox.0.dir))?;
        Ok(sandbox)
    }

    async fn try_a_container(&self, nothing: &Rootfs) -> Result<()> {
        let container = self.create(nothing, &[]).await?;
        let mut running = container.start(&Process::new(vec!["/none".to_owned()], Limits::default())).await?;
        match running.controls.wait().await? {
            // Looking for the program is the last step of a start.
            Exit::NotStarted(libc::ENOENT) => Ok(()),
            Exit::NotStarted(errno) => Err(io::Error::from_raw_os_error(errno)).doing("confine a process"),
            exit => Err(Error::Isolation(format!("a trial container has ended as {exit:?}"))),
        }
    }

    pub fn enforcement(&self) -> Enforcement {
        self.0.cgroups.as_ref().map(|cgroups| cgroups.enforcement).unwrap_or_default()
    }

    /// Makes a container that waits for its one process.
    pub async fn create(&self, rootfs: &Rootfs, binds: &[Bind]) -> Result<Container> {
        self.create_in(&Namespaces::default(), rootfs, binds).await
    }

    /// The same, with the network of another container. It shares no files or processes with that.
    pub async fn create_in(&self, namespaces: &Namespaces, rootfs: &Rootfs, binds: &[Bind]) -> Result<Container> {
        let number = self.0.created.fetch_add(1, Ordering::Relaxed);
        let bucket = self.0.dir.join(format!("containers/{}", number % BUCKETS));
        if !bucket.exists() {
            place(&bucket, None).at("create", &bucket)?;
        }
        let path = bucket.join(number.to_string());
        let scratch = Scratch::create(path, rootfs.clone(), Arc::clone(&self.0.containers).read_owned().await)?;
        let staged_bind = |bind: &Bind| Ok(Bind { source: self.staged(&bind.source)?, target: bind.target.clone() });
        let create = Create {
            lower: vec![self.staged(&self.0.dir.join("skeleton"))?, self.staged(&rootfs.path)?],
            upper: self.staged(&scratch.upper)?,
            work: self.staged(&scratch.work)?,
            binds: binds.iter().map(staged_bind).collect::<Result<_>>()?,
        };
        let (ours, theirs) = std::os::unix::net::UnixStream::pair().doing("make a socket")?;
        let descriptors: Vec<_> = [theirs.as_fd()].into_iter().chain(namespaces.0.iter().map(AsFd::as_fd)).collect();
        self.request(&wire::line(&create).doing("write a request")?, &descriptors).await?;
        drop(theirs);
        Container::once_ready(self.clone(), scratch, ours).await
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

    async fn request(&self, packet: &[u8], descriptors: &[BorrowedFd<'_>]) -> Result<()> {
        let mut launcher = self.0.launcher.lock().await;
        let launcher = launcher.as_mut().ok_or_else(|| Error::Isolation("the sandbox has shut down".to_owned()))?;
        if let Err(cause) = launcher.send(packet, descriptors).await {
            tracing::warn!(%cause, "the launcher has gone; starting another");
            *launcher = Launcher::start(&self.0.folders).await?;
            launcher.send(packet, descriptors).await.doing("reach the launcher")?;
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
    // Tasks make set-user-id files, which no other user of the host may reach.
    containers.set_permissions(Permissions::from_mode(0o700))?;
    let resolver = format!("nameserver {GATEWAY_ADDRESS}\n");
    let folders =
        ["/proc/", "/dev/", "/tmp/", "/sys/", "/sys/fs/", "/sys/fs/cgroup/", "/sys/devices/", "/sys/devices/system/"];
    let mut entries = folders.map(|folder| (folder, "")).to_vec();
    let hierarchies = V1_CONTROLLERS.map(|name| format!("/sys/fs/cgroup/{name}/"));
    entries.extend(hierarchies.iter().map(|folder| (folder.as_str(), "")));
    entries.extend([("/etc/", ""), ("/etc/hosts", HOSTS), ("/etc/resolv.conf", &resolver)]);
    if !IdMap::of_this_process().has_many() {
        // apt checks that it has become another user, which it cannot here.
        let setting = ("/etc/apt/apt.conf.d/00droveway", "APT::Sandbox::User \"root\";\n");
        entries.extend([("/etc/apt/", ""), ("/etc/apt/apt.conf.d/", ""), setting]);
    }
    for (path, text) in entries.iter().chain(common) {
        place(&dir.join("skeleton").join(path.trim_start_matches('/')), Some(*text).filter(|_| !path.ends_with('/')))?;
    }
    Ok(())
}

/// Makes a file or a folder that belongs to tasks, whatever the umask.
fn place(path: &Path, text: Option<&str>) -> io::Result<()> {
    text.map_or_else(|| fs::create_dir_all(path), |text| fs::write(path, text))?;
    let folder_mode = if path.ends_with("skeleton/tmp") { 0o1777 } else { 0o755 };
    give_to_root(path, if text.is_some() { 0o644 } else { folder_mode })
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
        let program =
            sealed_copy_of_self().doing("copy this program into memory, for which vm.memfd_noexec must be below 2")?;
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
            let ids = IdMap::of_this_process();
            ids.write_for(pid).doing("map the user namespace")?;
            let setup = Setup { folders: folders.to_vec(), launchers, has_many_ids: ids.has_many() };
            launcher.send(&wire::line(&setup).doing("write the setup")?, &[]).await.doing("reach the launcher")?;
            launcher.ready().await
        };
        set_up.await.map_err(diagnosis::of_launcher)?;
        Ok(launcher)
    }

    async fn send(&self, packet: &[u8], descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
        self.socket.async_io(Interest::WRITABLE, || wire::send(&self.socket, packet, descriptors)).await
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

/// Kills the launchers' process group when its first process ends, which closes their socket. Ready containers have left
/// the group.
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
    let create =
        |flags| rustix::fs::memfd_create(launcher::NAME, flags | MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING);
    let mut copy = fs::File::from(match create(MemfdFlags::EXEC) {
        // Linux before 6.3 lacks the flag, and lets any memfd run.
        Err(rustix::io::Errno::INVAL) => create(MemfdFlags::empty())?,
        created => created?,
    });
    io::copy(&mut fs::File::open("/proc/self/exe")?, &mut copy)?;
    rustix::fs::fcntl_add_seals(&copy, SealFlags::SEAL | SealFlags::SHRINK | SealFlags::GROW | SealFlags::WRITE)?;
    Ok(copy)
}

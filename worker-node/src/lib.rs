//! Pulls tasks, holds their leases, runs them in containers and reports. It shares no folder with the coordinator.

mod attempt;
mod content;
mod debugger;
mod egress;
mod failures;
mod http;
mod images;
mod indexes;
mod lease;
mod linking;
mod live_log;
mod log;
mod metrics;
mod notes;
mod pipes;
mod program;
mod pump;
mod session;
mod shell;
mod spares;
mod tickets;
mod warm_pool;

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use droveway_proto::Client;
use droveway_proto::v1::{Hello, Room};
use droveway_sandbox::{BuiltIn, Enforcement, ImageStore, Sandbox};
use futures_util::future::BoxFuture;
use ipnet::IpNet;

pub use attempt::{DebugContainer, DebugRequest};
pub use debugger::Debugger;
pub use images::ImageCache;
pub use indexes::{IndexChoice, Indexes};
pub use tickets::Transport;

use crate::attempt::resident::{self, PoolKey, Resident};
use crate::content::Content;
use crate::images::Images;
use crate::metrics::Metrics;
use crate::spares::Spares;
use crate::warm_pool::WarmPool;

/// For [`droveway_sandbox::serve_if_launcher`].
pub const BUILT_IN: &[BuiltIn] = &[
    (droveway_script::PROGRAM, droveway_script::main),
    (droveway_agent::PROGRAM, |arguments, env| droveway_agent::main(arguments, env, droveway_script::tool)),
];

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use {path}: {cause}")]
    Data { path: PathBuf, cause: io::Error },
    #[error("another worker is using {0}; give each worker its own data folder")]
    InUse(PathBuf),
    #[error("cannot set up the metrics: {0}")]
    Metrics(String),
    #[error(transparent)]
    Sandbox(#[from] droveway_sandbox::Error),
    #[error(transparent)]
    Coordinator(#[from] droveway_proto::Error),
}

pub struct Settings {
    pub data: PathBuf,
    /// The image store.
    pub images: PathBuf,
    pub image_cache: ImageCache,
    /// For people; the host's name if not given.
    pub name: Option<String>,
    pub slots: u32,
    /// None means all, which only [`Transport::InProcess`] can serve.
    pub queues: Vec<String>,
    /// Host folders that tasks may ask for by name.
    pub volumes: BTreeMap<String, PathBuf>,
    /// What its tasks may reserve in all. If not given, it is what the worker's own cgroup or the host has.
    pub memory_bytes: Option<u64>,
    pub cpu_millis: Option<u64>,
    /// The private and local ranges that tasks may reach.
    pub allow_net: Vec<IpNet>,
    /// Those that set up models and MCP servers count, and no task sees any.
    pub variables: BTreeMap<String, String>,
    /// The namespaces that those serve. `*` is all.
    pub model_namespaces: Vec<String>,
    pub indexes: IndexChoice,
    /// How long its tasks may go on once it is told to shut down.
    pub grace: Duration,
    /// For `/metrics`, `/healthz` and `/readyz`.
    pub http: Option<tokio::net::TcpListener>,
}

/// What every task uses.
struct Shared {
    client: Client,
    sandbox: Sandbox,
    spares: Spares,
    residents: WarmPool<PoolKey, Resident>,
    content: Content,
    images: Images,
    /// By the digest of their image.
    shells: quick_cache::sync::Cache<String, shell::Shell>,
    opened: Arc<[IpNet]>,
    variables: BTreeMap<String, String>,
    model_namespaces: Vec<String>,
    indexes: IndexChoice,
    volumes: BTreeMap<String, PathBuf>,
    metrics: Metrics,
}

pub struct Worker {
    shared: Arc<Shared>,
    hello: Hello,
    transport: Transport,
    grace: Duration,
    http: Option<tokio::net::TcpListener>,
    _lock: File,
}

impl Shared {
    async fn open(settings: &Settings, client: Client) -> Result<Arc<Self>, Error> {
        let Settings { data, volumes, slots, .. } = settings;
        let store = ImageStore::open(&settings.images)?;
        let content =
            Content::open(&data.join("content")).map_err(|cause| Error::Data { path: data.clone(), cause })?;
        let shared: Vec<PathBuf> = [content.folder().to_owned()].into_iter().chain(volumes.values().cloned()).collect();
        let sandbox = Sandbox::start(&data.join("sandbox"), &store, &shared, attempt::COMMON_FILES).await?;
        let images = Images::open(store, settings.image_cache)?;
        images.evict().await;
        Ok(Arc::new(Self {
            client,
            sandbox,
            spares: Spares::new(),
            residents: resident::pool(*slots),
            content,
            images,
            shells: quick_cache::sync::Cache::new(256),
            opened: settings.allow_net.as_slice().into(),
            variables: settings.variables.clone(),
            model_namespaces: settings.model_namespaces.clone(),
            indexes: settings.indexes.clone(),
            volumes: volumes.clone(),
            metrics: Metrics::new(*slots).map_err(|cause| Error::Metrics(cause.to_string()))?,
        }))
    }

    async fn close(&self) {
        self.spares.clear();
        self.residents.clear();
        self.sandbox.clone().shut_down().await;
        self.content.clear();
    }
}

impl Worker {
    /// Clears what an earlier worker left in the data folder, and proves that this host can isolate a task.
    pub fn start(settings: Settings, client: Client, transport: Transport) -> BoxFuture<'static, Result<Self, Error>> {
        // Boxed here, since a future is otherwise compiled in the crate that awaits it.
        Box::pin(Self::open(settings, client, transport))
    }

    async fn open(settings: Settings, client: Client, transport: Transport) -> Result<Self, Error> {
        let _lock = lock_data_folder(&settings.data)?;
        let id = identity(&settings.data).map_err(|cause| Error::Data { path: settings.data.clone(), cause })?;
        let capacity = capacity(&settings);
        let shared = Shared::open(&settings, client).await?;
        let hello = Hello {
            id,
            name: settings.name.unwrap_or_else(|| rustix::system::uname().nodename().to_string_lossy().into_owned()),
            slots: settings.slots,
            queues: settings.queues,
            volumes: settings.volumes.into_keys().collect(),
            capacity: Some(capacity),
            protocol: droveway_proto::WORKER_PROTOCOL,
            version: env!("CARGO_PKG_VERSION").to_owned(),
            ..Hello::default()
        };
        Ok(Self { shared, hello, transport, grace: settings.grace, http: settings.http, _lock })
    }

    pub fn enforcement(&self) -> Enforcement {
        self.shared.sandbox.enforcement()
    }

    /// Works until `shutdown` completes, and lets its tasks finish. It stops and hands back those that outlast the grace.
    ///
    /// It reconnects for as long as it takes, and fails only if the coordinator refuses it.
    pub fn run(self, shutdown: BoxFuture<'static, ()>) -> BoxFuture<'static, Result<(), Error>> {
        Box::pin(async move {
            let served = tokio::select! {
                served = session::serve(&self.shared, self.hello, self.transport, self.grace, shutdown) => served,
                () = self.shared.metrics.clone().serve(self.http) => Ok(()),
            };
            self.shared.close().await;
            drop(self._lock);
            Ok(served?)
        })
    }
}

fn lock_data_folder(data: &Path) -> Result<File, Error> {
    let unusable = |cause| Error::Data { path: data.to_owned(), cause };
    fs::DirBuilder::new().recursive(true).mode(0o700).create(data).map_err(unusable)?;
    let lock = File::open(data).map_err(unusable)?;
    match lock.try_lock() {
        Ok(()) => Ok(lock),
        Err(TryLockError::WouldBlock) => Err(Error::InUse(data.to_owned())),
        Err(TryLockError::Error(cause)) => Err(unusable(cause)),
    }
}

fn capacity(settings: &Settings) -> Room {
    let host = rustix::system::sysinfo();
    let hosts_bytes = host.totalram * u64::from(host.mem_unit);
    let own_bytes = droveway_sandbox::own_memory_limit().unwrap_or(u64::MAX).min(hosts_bytes);
    let cores = rustix::thread::sched_getaffinity(None).map_or(1, |cores| u64::from(cores.count()));
    let own_millis = droveway_sandbox::own_cpu_limit().unwrap_or(u64::MAX).min(cores * 1000);
    Room {
        memory_bytes: settings.memory_bytes.unwrap_or(own_bytes),
        cpu_millis: settings.cpu_millis.unwrap_or(own_millis),
    }
}

/// One id for a data folder on one boot of a host, so that a copied folder makes no twin.
fn identity(data: &Path) -> io::Result<String> {
    use std::os::unix::fs::MetadataExt;
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
    let folder = fs::metadata(data)?;
    let digest = droveway_proto::digest_of(format!("{boot} {} {}", folder.dev(), folder.ino()).as_bytes()).digest;
    Ok(digest[digest.len() - 16..].to_owned())
}

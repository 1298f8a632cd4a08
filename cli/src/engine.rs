//! Finds the coordinator that a command talks to: a server, or an embedded engine with a store in `DROVEWAY_HOME`.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use droveway_coordinator::{
    ADMIN_TOKEN_FILE, Coordinator, IN_PROCESS_TICKETS_MAX, Listener, WORKER_TOKEN_FILE, new_store_tag, store_tag_of,
};
use droveway_proto::Client;
use droveway_proto::v1::{Limits, ListRequest, Status, Ticket};
use droveway_worker::Worker;
use tokio::sync::{Mutex, mpsc};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::args::{EngineArgs, Global};
use crate::{Error, Result};

/// Its containers end with its process, so a short lease would only kill the tasks of a laptop that sleeps.
const EMBEDDED_LEASE: Duration = Duration::from_secs(86_400);
const LOCAL_RETENTION: Duration = Duration::from_secs(30 * 86_400);
const SOCKET: &str = "api.sock";

pub fn home() -> Result<PathBuf> {
    let set = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let data = || set("XDG_DATA_HOME").or_else(|| Some(std::env::home_dir()?.join(".local/share")));
    set("DROVEWAY_HOME")
        .or_else(|| Some(data()?.join("droveway")))
        .ok_or_else(|| Error::input("this user has no home folder; set DROVEWAY_HOME"))
}

pub fn is_model_setting(name: &str) -> bool {
    droveway_agent::SETTINGS.iter().any(|start| name.starts_with(start))
}

/// Those of this process's variables that set up models and MCP servers.
pub fn model_settings() -> BTreeMap<String, String> {
    let variables =
        std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    variables.filter(|(name, _)| is_model_setting(name)).collect()
}

pub fn read_token(file: &Path) -> Result<String> {
    std::fs::read_to_string(file)
        .map_err(|cause| Error::input(format!("cannot read the token in {}: {cause}", file.display())))
}

pub fn random_key() -> String {
    format!("{:016x}{:016x}", fastrand::u64(..), fastrand::u64(..))
}

pub fn random_store_tag() -> String {
    new_store_tag(&fastrand::u64(..).to_be_bytes())
}

impl Global {
    /// `None` if no server is set.
    pub fn remote(&self) -> Result<Option<Client>> {
        let Some(server) = self.server.as_deref().filter(|server| !server.is_empty()) else { return Ok(None) };
        let token = match &self.token_file {
            Some(file) => read_token(file)?,
            None => std::env::var("DROVEWAY_TOKEN").unwrap_or_default(),
        };
        let client = match self.authorities()? {
            Some(authorities) => Client::trusting(server, &token, &authorities)?,
            None => Client::new(server, &token)?,
        };
        // A context that cannot be sent is ignored, as a malformed one is.
        let client = std::env::var("TRACEPARENT").ok().and_then(|trace| client.in_trace(&trace).ok()).unwrap_or(client);
        Ok(Some(self.namespace().map_or(Ok(client.clone()), |namespace| client.in_namespace(namespace))?))
    }

    /// In PEM. With `None`, the system's count.
    pub fn authorities(&self) -> Result<Option<Vec<u8>>> {
        let Some(file) = &self.tls_ca else { return Ok(None) };
        let unreadable = |cause| Error::input(format!("cannot read the authorities in {}: {cause}", file.display()));
        std::fs::read(file).map(Some).map_err(unreadable)
    }

    pub fn namespace(&self) -> Option<&str> {
        self.namespace.as_deref().filter(|namespace| !namespace.is_empty())
    }
}

/// A part that runs in this process until it is stopped.
pub struct Part(CancellationToken, pub JoinHandle<Result<()>>);

impl Part {
    pub fn spawn<F, E>(run: impl FnOnce(futures_util::future::BoxFuture<'static, ()>) -> F) -> Self
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        Error: From<E>,
    {
        let stop = CancellationToken::new();
        let running = run(Box::pin(stop.clone().cancelled_owned()));
        Self(stop, tokio::spawn(async { Ok(running.await?) }))
    }

    /// Stops each in turn, the last first.
    pub async fn stop_all(parts: Vec<Self>) -> Result<()> {
        let mut stopped = Ok(());
        for Self(stop, task) in parts.into_iter().rev() {
            stop.cancel();
            stopped = stopped.and(task.await?);
        }
        stopped
    }
}

type Tickets = mpsc::Receiver<(String, Ticket)>;

pub struct Engine {
    pub client: Client,
    parts: Vec<Part>,
    /// The store of an embedded engine, and the open folder through which its socket is named.
    local: Option<(PathBuf, File)>,
    /// What the worker of an embedded engine needs, until it has one.
    for_a_worker: Mutex<Option<(Client, Tickets)>>,
}

#[derive(Clone)]
pub struct Embedded {
    limits: Limits,
    /// `None` to look at runs without working on them.
    slots: Option<u32>,
    volumes: BTreeMap<String, PathBuf>,
    allow_net: Vec<ipnet::IpNet>,
    variables: BTreeMap<String, String>,
}

impl Embedded {
    pub const LOOK: Self = Self {
        limits: Limits::USUAL,
        slots: None,
        volumes: BTreeMap::new(),
        allow_net: Vec::new(),
        variables: BTreeMap::new(),
    };

    pub fn without_a_worker(&self) -> Self {
        Self { slots: None, ..self.clone() }
    }

    pub fn working(args: &EngineArgs) -> Self {
        Self {
            limits: args.limits.limits(),
            slots: Some(args.slots),
            volumes: args.volumes.iter().cloned().collect(),
            allow_net: args.allow_net.clone(),
            variables: args.variables.clone().into_iter().chain(model_settings()).collect(),
        }
    }
}

impl Engine {
    pub fn remote(client: Client) -> Self {
        Self { client, parts: Vec::new(), local: None, for_a_worker: Mutex::default() }
    }

    /// The server, or else an embedded engine. The same key leads to the same store, and so to the same runs.
    pub async fn for_new_runs(global: &Global, args: &EngineArgs, key: &str) -> Result<Self> {
        if let Some(client) = global.remote()? {
            return Ok(Self::remote(client));
        }
        remove_old_stores().await;
        Self::local(&new_store_tag(key.as_bytes()), &Embedded::working(args)).await
    }

    pub fn is_remote(&self) -> bool {
        self.local.is_none()
    }

    /// Whether runs stop making progress when this process ends.
    pub fn is_in_this_process(&self) -> bool {
        !self.parts.is_empty()
    }

    /// Acts on the server, or else on the local store that holds the run. If the process that had that store open
    /// ends in the meantime, the store is opened here and the action begins again.
    pub async fn with_run<T>(
        global: &Global,
        id: &str,
        embedded: &Embedded,
        mut act: impl AsyncFnMut(&Self) -> Result<T>,
    ) -> Result<T> {
        loop {
            let engine = Self::holding(global, id, embedded).await?;
            let done = act(&engine).await;
            let has_joined = !engine.is_remote() && !engine.is_in_this_process();
            if !(has_joined
                && matches!(done, Err(Error::Unavailable(_)))
                && engine.client.list(Default::default()).await.is_err())
            {
                return engine.close(done).await;
            }
        }
    }

    /// The server, whatever the tag, or else that local store.
    pub async fn of_store(global: &Global, tag: &str, embedded: &Embedded) -> Result<Self> {
        match global.remote()? {
            Some(client) => Ok(Self::remote(client)),
            None => Self::local(tag, embedded).await,
        }
    }

    /// Looks at the server, or else at each local store. Each result comes with its tag for [`Engine::of_store`].
    pub async fn with_each_store<T>(
        global: &Global,
        look: impl AsyncFn(&Self) -> Result<T>,
    ) -> Result<Vec<(String, T)>> {
        let mut results = Vec::new();
        for tag in if global.remote()?.is_some() { vec![String::new()] } else { local_stores()? } {
            let engine = Self::of_store(global, &tag, &Embedded::LOOK).await?;
            let result = look(&engine).await;
            results.push((tag, engine.close(result).await?));
        }
        Ok(results)
    }

    /// Acts on the server, or else on the local store that holds the batch.
    pub async fn with_batch<T>(
        global: &Global,
        id: &str,
        embedded: &Embedded,
        act: impl AsyncFnOnce(&Self) -> Result<T>,
    ) -> Result<T> {
        let tag = if global.remote()?.is_some() { String::new() } else { Self::store_of_batch(id).await? };
        let engine = Self::of_store(global, &tag, embedded).await?;
        let done = act(&engine).await;
        engine.close(done).await
    }

    async fn store_of_batch(id: &str) -> Result<String> {
        for tag in local_stores()? {
            let engine = Self::local(&tag, &Embedded::LOOK).await?;
            let has_it = engine.client.get_batch(id).await.is_ok();
            if engine.close(Ok(has_it)).await? {
                return Ok(tag);
            }
        }
        Err(Error::input(format!("there is no batch {id:?} on this machine, and no server is set")))
    }

    async fn holding(global: &Global, id: &str, embedded: &Embedded) -> Result<Self> {
        if let Some(client) = global.remote()? {
            return Ok(Self::remote(client));
        }
        Self::local(&Self::store_of_run(id)?, embedded).await
    }

    pub fn store_of_run(id: &str) -> Result<String> {
        let runs = home()?.join("runs");
        match store_tag_of(id).filter(|tag| runs.join(tag).is_dir()) {
            Some(tag) => Ok(tag.to_owned()),
            None => Err(Error::input(format!(
                "there is no run {id:?} in {}; for a run on a server, set --server or DROVEWAY_SERVER",
                runs.display()
            ))),
        }
    }

    /// Starts an engine on a local store, or joins the process that has one running there.
    pub async fn local(tag: &str, embedded: &Embedded) -> Result<Self> {
        let data = home()?.join("runs").join(tag);
        let began = Instant::now();
        loop {
            let (tickets, worker_tickets) = mpsc::channel(IN_PROCESS_TICKETS_MAX);
            let settings = droveway_coordinator::Settings {
                data: data.clone(),
                cluster: None,
                blobs: None,
                secrets_key: None,
                lease: EMBEDDED_LEASE,
                freeze: EMBEDDED_LEASE,
                shared_cache: Some(home()?.join("cache")),
                retain: None,
                limits: embedded.limits,
                store_tag: tag.to_owned(),
                otlp: None,
            };
            match Coordinator::start(settings, droveway_coordinator::Transport::InProcess(tickets)).await {
                Err(droveway_coordinator::Error::InUse(_)) => {}
                coordinator => {
                    return Self::embed(data, coordinator?, embedded, worker_tickets).await;
                }
            }
            // The other process may be just starting, just ending, or only looking.
            let joined = async {
                let (socket, folder) = socket_in(&data)?;
                let client = Client::new(&format!("unix:{socket}"), &read_token(&data.join(ADMIN_TOKEN_FILE))?)?;
                if client.describe().await?.workers == 0 {
                    return Err(Error::unavailable(format!("another process is using {}", data.display())));
                }
                Ok(Self { local: Some((data.clone(), folder)), ..Self::remote(client.with_patience(Duration::ZERO)) })
            };
            match joined.await {
                Err(_) if began.elapsed() < Duration::from_secs(15) => {
                    tokio::time::sleep(Duration::from_millis(25)).await
                }
                joined => return joined,
            }
        }
    }

    async fn embed(data: PathBuf, coordinator: Coordinator, embedded: &Embedded, tickets: Tickets) -> Result<Self> {
        let (socket, folder) = socket_in(&data)?;
        // Left by an engine that was killed; the store's lock shows that none runs now.
        let _ = std::fs::remove_file(&socket);
        let listener = tokio::net::UnixListener::bind(&socket)
            .map_err(|cause| Error::unavailable(format!("cannot listen in {}: {cause}", data.display())))?;
        let connect = |file| {
            Ok::<_, Error>(
                Client::new(&format!("unix:{socket}"), &read_token(&data.join(file))?)?.with_patience(Duration::ZERO),
            )
        };
        let mut engine = Self {
            client: connect(ADMIN_TOKEN_FILE)?,
            for_a_worker: Mutex::new(Some((connect(WORKER_TOKEN_FILE)?, tickets))),
            parts: vec![Part::spawn(|stop| coordinator.serve(Listener::Unix(listener), None, stop))],
            local: Some((data, folder)),
        };
        let worker = engine.start_worker(embedded).await?;
        engine.parts.extend(worker);
        Ok(engine)
    }

    /// `None` if it is to have none, or has had one. The caller stops it before it closes the engine.
    pub async fn start_worker(&self, embedded: &Embedded) -> Result<Option<Part>> {
        let (Some(slots), Some((data, _))) = (embedded.slots, &self.local) else { return Ok(None) };
        let Some((client, tickets)) = self.for_a_worker.lock().await.take() else { return Ok(None) };
        crate::descriptors::allow_many_files();
        let settings = droveway_worker::Settings {
            slots,
            volumes: embedded.volumes.clone(),
            allow_net: embedded.allow_net.clone(),
            variables: embedded.variables.clone(),
            ..local_worker(data.join("worker"))?
        };
        let worker = Worker::start(settings, client, droveway_worker::Transport::InProcess(tickets)).await?;
        Ok(Some(Part::spawn(|stop| worker.run(stop))))
    }

    /// Stops what was started in this process, and passes on how the command went.
    pub async fn close<T>(self, done: Result<T>) -> Result<T> {
        // A submission that was refused, or a run that was deleted, leaves no store behind.
        self.close_and_remove_unless_it_has(ListRequest::default(), done).await
    }

    async fn close_and_remove_unless_it_has<T>(self, runs: ListRequest, done: Result<T>) -> Result<T> {
        let owned = self.local.as_ref().filter(|_| self.is_in_this_process()).map(|(data, _)| data);
        let is_unneeded = owned.is_some() && self.client.list(runs).await.is_ok_and(|list| list.runs.is_empty());
        let stopped = Part::stop_all(self.parts).await;
        if let Some(data) = owned {
            let _ = droveway_sandbox::files::remove_tree(&if is_unneeded { data.clone() } else { data.join(SOCKET) });
        }
        // If the engine itself failed, that is the cause of whatever else went wrong.
        stopped.and(done)
    }
}

/// The settings of a worker that uses the user's own image store.
pub fn local_worker(data: PathBuf) -> Result<droveway_worker::Settings> {
    Ok(droveway_worker::Settings {
        data,
        images: home()?.join("images"),
        image_cache: droveway_worker::ImageCache::Unbounded,
        name: None,
        slots: 1,
        queues: Vec::new(),
        volumes: BTreeMap::new(),
        memory_bytes: None,
        cpu_millis: None,
        allow_net: Vec::new(),
        variables: BTreeMap::new(),
        model_namespaces: vec!["*".to_owned()],
        indexes: droveway_worker::IndexChoice::OfThisHost,
        http: None,
        grace: Duration::ZERO,
    })
}

/// A socket's path may have 107 bytes, so it is named through a descriptor of its folder.
fn socket_in(data: &Path) -> Result<(String, File)> {
    let folder =
        File::open(data).map_err(|cause| Error::unavailable(format!("cannot open {}: {cause}", data.display())))?;
    Ok((format!("/proc/self/fd/{}/{SOCKET}", folder.as_raw_fd()), folder))
}

/// The tags of the local stores, newest first.
pub fn local_stores() -> Result<Vec<String>> {
    let entries = std::fs::read_dir(home()?.join("runs")).into_iter().flatten().flatten();
    let mut stores: Vec<_> = entries
        .filter_map(|entry| {
            Some((
                entry.path().join(ADMIN_TOKEN_FILE).metadata().ok()?.modified().ok()?,
                entry.file_name().into_string().ok()?,
            ))
        })
        .collect();
    stores.sort();
    Ok(stores.into_iter().rev().map(|(_, tag)| tag).collect())
}

/// Removes the local stores whose runs have ended, and that no command has written to for a month. What cannot be
/// removed is tried again next time.
pub async fn remove_old_stores() {
    let stores = home().ok().and_then(|home| std::fs::read_dir(home.join("runs")).ok());
    for store in stores.into_iter().flatten().flatten() {
        let written = store.path().join("store/db").metadata().and_then(|file| file.modified());
        let is_old = written.is_ok_and(|at| at.elapsed().is_ok_and(|age| age > LOCAL_RETENTION));
        if is_old && let Ok(engine) = Engine::local(&store.file_name().to_string_lossy(), &Embedded::LOOK).await {
            let unfinished = ListRequest { status: Status::Running.into(), ..ListRequest::default() };
            let _ = engine.close_and_remove_unless_it_has(unfinished, Ok(())).await;
        }
    }
}

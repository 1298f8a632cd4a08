//! Holds runs as actors over a durable store, hands their tasks to workers, and serves the API. It starts no user program.

mod access;
mod api;
mod archives;
mod backup;
mod blobs;
mod clock;
mod convert;
mod dispatch;
mod error;
mod events;
mod http;
mod listener;
mod live_logs;
mod logs;
mod metrics;
mod namespace;
mod retention;
mod run_id;
mod runs;
mod schedules;
mod sessions;
#[cfg(test)]
mod simulation;
mod store;
mod streams;
mod traces;
mod workflows;

use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use droveway_proto::v1::{Limits, Ticket};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

pub use access::{ADMIN_TOKEN_FILE, SECRETS_KEY_FILE, WORKER_TOKEN_FILE};
pub use backup::restore;
pub use convert::workflow_limits;
pub use error::Error;
pub use events::cloud_event;
pub use listener::{Listener, Tls};
pub use retention::Retention;
pub use run_id::{new_store_tag, store_tag_of};

use crate::access::{Secrets, Tokens};
use crate::blobs::BlobStore;
use crate::clock::now_ms;
use crate::dispatch::{Board, Dispatcher, Leasing};
use crate::runs::Registry;
use crate::runs::cache::{Cache, SharedCache};
use crate::store::{Commit, Store};

type Result<T, E = Error> = std::result::Result<T, E>;

const STORE_FOLDER: &str = "store";

pub struct Settings {
    pub data: PathBuf,
    /// An `s3://` URL. With `None`, blobs are in the data folder.
    pub blobs: Option<String>,
    /// With `None`, the key is in the data folder.
    pub secrets_key: Option<PathBuf>,
    pub lease: Duration,
    /// How long a task whose lease has run out stays frozen before it is killed.
    pub freeze: Duration,
    /// A folder through which coordinators that each have their own store share cached results.
    pub shared_cache: Option<PathBuf>,
    /// With `None`, nothing is ever removed by itself.
    pub retain: Option<Retention>,
    pub limits: Limits,
    /// Ends the id of each run. It is read when the store is created.
    pub store_tag: String,
    /// The URL of a receiver of traces over OTLP/HTTP.
    pub otlp: Option<String>,
}

/// How tasks reach workers.
pub enum Transport {
    /// JetStream, which also gets the events. Streams that have to be created get so many replicas.
    Nats { client: async_nats::Client, replicas: usize },
    /// To a worker in this process. It has the submitter's image store, so images are not uploaded.
    InProcess(mpsc::UnboundedSender<(String, Ticket)>),
}

/// The parts that every handler and actor shares.
struct Core {
    data: PathBuf,
    store: Store,
    blobs: Arc<BlobStore>,
    tokens: Tokens,
    secrets: Arc<Secrets>,
    workflows: workflows::Workflows,
    runs: Arc<Registry>,
    supervisor: OnceLock<ractor::ActorCell>,
    schedules: schedules::Schedules,
    key_locks: runs::keys::KeyLocks,
    cache: Cache,
    /// Held while a run that has ended is resumed or deleted.
    rewriting: tokio::sync::Mutex<()>,
    /// Held by a backup, and by a sweep of the blobs.
    copying: Arc<tokio::sync::Mutex<()>>,
    dispatcher: Dispatcher,
    live_logs: live_logs::LiveLogs,
    ids: run_id::Generator,
    limits: Limits,
    lease: Duration,
    freeze: Duration,
    nats: Option<async_nats::Client>,
    metrics: metrics::Metrics,
    /// Takes the runs that end, if their traces are wanted.
    traces: Option<mpsc::Sender<run_id::RunId>>,
}

impl Core {
    fn has_nats(&self) -> bool {
        self.nats.as_ref().is_some_and(|nats| nats.connection_state() == async_nats::connection::State::Connected)
    }
}

pub struct Coordinator {
    core: Arc<Core>,
    background: JoinSet<()>,
    publisher: JoinSet<()>,
}

impl Coordinator {
    /// Opens the data folder, creating it and its tokens if need be, and takes up the runs that were active.
    pub async fn start(settings: Settings, transport: Transport) -> Result<Self> {
        let data = &settings.data;
        create_private(data)?;
        let nats = if let Transport::Nats { client, .. } = &transport { Some(client.clone()) } else { None };
        let over_nats = nats.is_some();
        let store = Store::open(&data.join(STORE_FOLDER), &settings.store_tag, over_nats)?;
        let newest = store.newest_first(None).next().transpose()?.and_then(|run| run.id.parse().ok());
        let blobs = Arc::new(BlobStore::open(data, settings.blobs.as_deref())?);
        if over_nats {
            blobs.claim(store.tag(), newest.is_some()).await?;
        }
        let shared_cache = settings.shared_cache.map(SharedCache::open).transpose()?;
        let mut secrets = Secrets::open(store.clone(), data, settings.secrets_key.as_deref())?;
        if let Some(shared) = &shared_cache {
            secrets.key_digests_with(&shared.key_file())?;
        }
        let secrets = Arc::new(secrets);
        let longest_lease = settings.lease.max(store.longest_lease()?);
        let leasing = Leasing {
            epoch: store.epoch(),
            previous_epoch: store.previous_epoch(),
            lease: settings.lease,
            longest_lease: over_nats.then_some(longest_lease),
        };
        store.commit(Commit::of_longest_lease(longest_lease));
        let (runs, board) = (Arc::new(Registry::default()), Board::new(leasing));
        let (dispatcher, tickets) = Dispatcher::new(board, Arc::clone(&runs), Arc::clone(&secrets));
        let (traces, export) = settings.otlp.map(|url| traces::exporter(store.clone(), &url)).transpose()?.unzip();
        let core = Arc::new(Core {
            metrics: metrics::Metrics::new()?,
            nats,
            traces,
            tokens: Tokens::open(store.clone(), data).await?,
            workflows: workflows::Workflows::new(Arc::clone(&blobs), settings.limits, over_nats),
            live_logs: live_logs::LiveLogs::open(data.join("logs"), &store)?,
            ids: run_id::Generator::new(store.tag(), newest),
            limits: settings.limits,
            lease: settings.lease,
            freeze: settings.freeze,
            cache: Cache::new(shared_cache),
            data: settings.data,
            supervisor: OnceLock::new(),
            schedules: Default::default(),
            key_locks: Default::default(),
            rewriting: Default::default(),
            copying: Default::default(),
            store,
            blobs,
            secrets,
            runs,
            dispatcher,
        });

        let (mut background, mut publisher) = (JoinSet::new(), JoinSet::new());
        export.map(|export| background.spawn(export));
        match transport {
            Transport::Nats { client, replicas } => {
                publisher.spawn(events::publish(core.store.clone(), client.clone(), replicas));
                background.spawn(metrics::sample(Arc::clone(&core)));
                background.spawn(dispatch::carry_over_nats(tickets, client, replicas));
            }
            Transport::InProcess(worker) => drop(background.spawn(dispatch::carry_in_process(tickets, worker))),
        }
        for start in core.store.read(|store| store.rate_starts()).await? {
            core.dispatcher.with(|board, now| board.note_start(start, now_ms(), now));
        }
        runs::restore(&core).await?;
        core.schedules.load(&core).await?;
        background.spawn(schedules::keep(Arc::clone(&core)));
        settings.retain.map(|retain| background.spawn(retention::keep(Arc::clone(&core), retain)));
        background.spawn(sessions::expire(Arc::clone(&core)));
        let store = core.store.clone();
        background.spawn(async move {
            tokio::time::sleep(longest_lease).await;
            store.commit(Commit::of_longest_lease(settings.lease));
        });
        let ticking = Arc::clone(&core);
        background.spawn(async move { ticking.dispatcher.keep_time().await });
        Ok(Self { core, background, publisher })
    }

    /// Serves the API until `shutdown` completes, or until the store cannot be written.
    pub async fn serve(
        mut self,
        listener: Listener,
        http: Option<Listener>,
        shutdown: impl Future<Output = ()>,
    ) -> Result<()> {
        let served = tokio::select! {
            served = api::serve(Arc::clone(&self.core), listener) => served,
            served = http::serve(Arc::clone(&self.core), http) => served,
            error = self.core.store.failure() => Err(error),
            () = shutdown => Ok(()),
        };
        self.background.shutdown().await;
        self.core.supervisor.get().inspect(|supervisor| supervisor.kill());
        self.core.runs.stop();
        if !self.publisher.is_empty() && self.core.store.commit_and_wait(Commit::default()).await.is_ok() {
            events::drain(&self.core.store).await;
        }
        self.publisher.shutdown().await;
        self.core.store.close().await;
        served
    }
}

fn create_private(folder: &Path) -> Result<()> {
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(Error::at("create", folder))
}

/// A panic elsewhere leaves these structures whole between any two statements, so a poisoned lock is still good.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

//! Holds runs as actors over a durable store, hands their tasks to workers, and serves the API. It starts no user program.

mod api;
mod blobs;
mod convert;
mod dispatch;
mod error;
mod events;
mod http;
mod logs;
mod retention;
mod run_id;
mod runs;
mod schedules;
mod store;
mod tokens;
mod workflows;

use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use droveway_proto::v1::{Limits, Ticket};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

pub use api::Listener;
pub use convert::workflow_limits;
pub use error::Error;
pub use events::cloud_event;
pub use run_id::{new_store_tag, store_tag_of};
pub use tokens::{ADMIN_TOKEN_FILE, WORKER_TOKEN_FILE};

use crate::blobs::Blobs;
use crate::dispatch::{Board, Dispatcher};
use crate::runs::Registry;
use crate::store::Store;

type Result<T, E = Error> = std::result::Result<T, E>;

pub struct Settings {
    pub data: PathBuf,
    pub lease: Duration,
    /// How long a run is kept after its end. With `None`, nothing is ever removed by itself.
    pub retain: Option<Duration>,
    pub limits: Limits,
    /// Ends the id of each run. It is read when the store is created.
    pub store_tag: String,
}

/// How tasks reach workers.
pub enum Transport {
    /// JetStream, which also gets the events.
    Nats(async_nats::Client),
    /// To a worker in this process. It has the submitter's image store, so images are not uploaded.
    InProcess(mpsc::UnboundedSender<(String, Ticket)>),
}

/// The parts that every handler and actor shares.
struct Core {
    store: Store,
    blobs: Blobs,
    workflows: workflows::Workflows,
    runs: Arc<Registry>,
    supervisor: OnceLock<ractor::ActorCell>,
    schedules: schedules::Schedules,
    key_locks: runs::submit::KeyLocks,
    /// Held while a run that has ended is resumed or deleted.
    rewriting: tokio::sync::Mutex<()>,
    dispatcher: Dispatcher,
    live_logs: logs::LiveLogs,
    ids: run_id::Generator,
    limits: Limits,
    lease: Duration,
}

pub struct Coordinator {
    core: Arc<Core>,
    tokens: tokens::Tokens,
    background: JoinSet<()>,
}

impl Coordinator {
    /// Opens the data folder, creating it and its tokens if need be, and takes up the runs that were active.
    pub async fn start(settings: Settings, transport: Transport) -> Result<Self> {
        let data = &settings.data;
        std::fs::DirBuilder::new().recursive(true).mode(0o700).create(data).map_err(Error::at("create", data))?;
        let over_nats = matches!(transport, Transport::Nats(_));
        let store = Store::open(&data.join("store"), &settings.store_tag, over_nats)?;
        let tokens = tokens::Tokens::load_or_create(data)?;
        let blobs = Blobs::open(&data.join("blobs"))?;
        let runs = Arc::new(Registry::default());
        let (dispatcher, tickets) =
            Dispatcher::new(Board::new(store.epoch(), settings.lease, over_nats), Arc::clone(&runs));
        let core = Arc::new(Core {
            workflows: workflows::Workflows::new(blobs.clone(), settings.limits, over_nats),
            live_logs: logs::LiveLogs::new(data.join("logs")),
            ids: run_id::Generator::new(
                store.tag(),
                store.newest_first(None).next().transpose()?.and_then(|run| run.id.parse().ok()),
            ),
            limits: settings.limits,
            lease: settings.lease,
            supervisor: OnceLock::new(),
            schedules: Default::default(),
            key_locks: Default::default(),
            rewriting: Default::default(),
            store,
            blobs,
            runs,
            dispatcher,
        });

        let mut background = JoinSet::new();
        match transport {
            Transport::Nats(client) => {
                background.spawn(dispatch::TaskStream::open(client.clone()).await?.carry(tickets));
                background.spawn(events::publish(core.store.clone(), client));
            }
            Transport::InProcess(worker) => drop(background.spawn(dispatch::carry_in_process(tickets, worker))),
        }
        for start in core.store.read(|store| store.rate_starts()).await? {
            core.dispatcher
                .with(|board, now| board.note_start(start.key, now + start.until_ms.saturating_sub(now_ms())));
        }
        runs::restore(&core).await?;
        core.schedules.load(&core).await?;
        background.spawn(schedules::keep(Arc::clone(&core)));
        settings.retain.map(|retain| background.spawn(retention::keep(Arc::clone(&core), retain)));
        let ticking = Arc::clone(&core);
        background.spawn(async move { ticking.dispatcher.keep_time().await });
        Ok(Self { core, tokens, background })
    }

    /// Serves the API until `shutdown` completes, or until the store cannot be written.
    pub async fn serve(
        mut self,
        listener: Listener,
        http: Option<tokio::net::TcpListener>,
        shutdown: impl Future<Output = ()>,
    ) -> Result<()> {
        let served = tokio::select! {
            served = api::serve(Arc::clone(&self.core), self.tokens, listener) => served,
            served = http::serve(http) => served,
            error = self.core.store.failure() => Err(error),
            () = shutdown => Ok(()),
        };
        self.background.shutdown().await;
        self.core.supervisor.get().inspect(|supervisor| supervisor.kill());
        self.core.runs.stop();
        self.core.store.close().await;
        served
    }
}

fn now_ms() -> u64 {
    SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64)
}

/// A panic elsewhere leaves these structures whole between any two statements, so a poisoned lock is still good.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

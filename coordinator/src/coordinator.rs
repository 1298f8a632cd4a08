//! Puts a coordinator together, and takes it apart again.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use droveway_proto::v1::{Limits, Ticket, Welcome};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::Result;
use crate::access::{Secrets, Tokens};
use crate::content::blobs::BlobStore;
use crate::content::live_logs::LiveLogs;
use crate::content::workflows::Workflows;
use crate::dispatch::{Board, Dispatcher, Leasing};
use crate::folders::{LIVE_LOGS_FOLDER, STORE_FOLDER, create_private};
use crate::maintenance::{Backups, Retention, expire_sessions, keep_retention};
use crate::nats::{events, tickets};
use crate::run_id::Generator;
use crate::runs::{Cache, Shared, SharedCache};
use crate::server::{Listener, serve_grpc, serve_http};
use crate::service::{Parts, Service};
use crate::store::sled::Sled;
use crate::store::{Commit, Mutation, Store};
use crate::telemetry::{Metrics, Otlp, traces};
use crate::tenants::Tenants;

/// The capacity for the channel of [`Transport::InProcess`].
pub const IN_PROCESS_TICKETS_MAX: usize = 1 << 16;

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
    /// Where traces go.
    pub otlp: Option<Otlp>,
}

/// How tasks reach workers.
pub enum Transport {
    /// JetStream, which also gets the events. Streams that have to be created get so many replicas, or with
    /// `None` as many as suit the server.
    Nats { client: async_nats::Client, replicas: Option<usize> },
    /// To a worker in this process. It has the submitter's image store, so images are not uploaded.
    InProcess(mpsc::Sender<(String, Ticket)>),
}

pub struct Coordinator {
    shared: Arc<Shared>,
    tenants: Arc<Tenants>,
    service: Arc<Service>,
    background: JoinSet<()>,
    /// It stops last, so that the last events go out.
    publisher: JoinSet<()>,
}

impl Coordinator {
    /// Opens the data folder, creating it and its tokens if need be, and takes up the runs that were active.
    pub async fn start(settings: Settings, transport: Transport) -> Result<Self> {
        let nats = match &transport {
            Transport::Nats { client, .. } => Some(client.clone()),
            Transport::InProcess(_) => None,
        };
        let is_a_cluster = nats.is_some();
        let mut background = JoinSet::new();
        let mut publisher = JoinSet::new();

        create_private(&settings.data)?;
        let storage = Arc::new(Sled::open(&settings.data.join(STORE_FOLDER), &settings.store_tag)?);
        let store = Store::start(storage.clone(), is_a_cluster)?;
        let (shared, outbox) = open_shared(&settings, &store, is_a_cluster, &mut background).await?;
        let tokens = Tokens::open(store.clone(), &settings.data).await?;
        match transport {
            Transport::Nats { client, replicas } => {
                publisher.spawn(events::publish(store.clone(), client.clone(), replicas));
                background.spawn(tickets::carry_over_nats(outbox, client, replicas));
                let sampled = Arc::clone(&shared);
                background.spawn(async move { sampled.metrics.keep_sampling(&sampled.dispatcher).await });
            }
            Transport::InProcess(worker) => drop(background.spawn(tickets::carry_in_process(outbox, worker))),
        }

        let tenants = Tenants::new(Arc::clone(&shared));
        for namespace in store.read().namespaces().await? {
            tenants.get_or_start(&namespace).await?;
        }

        let backups = Backups::new(Arc::clone(&shared), storage, settings.data);
        if let Some(retain) = settings.retain {
            background.spawn(keep_retention(Arc::clone(&shared), Arc::clone(&tenants), Arc::clone(&backups), retain));
        }
        background.spawn(expire_sessions(store, Arc::clone(&tenants)));
        let ticking = Arc::clone(&shared);
        background.spawn(async move { ticking.dispatcher.keep_time().await });

        let welcome = Welcome {
            lease_ms: settings.lease.as_millis() as u64,
            limits: Some(settings.limits),
            freeze_ms: settings.freeze.as_millis() as u64,
        };
        let parts =
            Parts { shared: Arc::clone(&shared), tenants: Arc::clone(&tenants), tokens, backups, nats, welcome };
        Ok(Self { shared, tenants, service: Service::new(parts), background, publisher })
    }

    /// Serves the API until `shutdown` completes, or until the store cannot be written.
    pub async fn serve(self, grpc: Listener, http: Option<Listener>, shutdown: impl Future<Output = ()>) -> Result<()> {
        let served = tokio::select! {
            served = serve_grpc(Arc::clone(&self.service), grpc) => served,
            served = serve_http(Arc::clone(&self.service), http) => served,
            error = self.shared.store.failure() => Err(error),
            () = shutdown => Ok(()),
        };
        self.stop().await;
        served
    }

    async fn stop(mut self) {
        let store = &self.shared.store;
        self.background.shutdown().await;
        self.shared.dispatcher.close();
        self.tenants.stop_all().await;
        if !self.publisher.is_empty() && store.flush().await.is_ok() {
            events::drain(store).await;
        }
        self.publisher.shutdown().await;
        store.close().await;
    }
}

async fn open_shared(
    settings: &Settings,
    store: &Store,
    is_a_cluster: bool,
    background: &mut JoinSet<()>,
) -> Result<(Arc<Shared>, crate::dispatch::Outbox)> {
    let identity = store.identity();
    let newest_run = store.read().newest_run().await?;
    let blobs = Arc::new(BlobStore::open(&settings.data, settings.blobs.as_deref())?);
    if is_a_cluster {
        blobs.claim(&identity.tag, newest_run.is_some()).await?;
    }

    let shared_cache = settings.shared_cache.clone().map(SharedCache::open).transpose()?;
    let mut secrets = Secrets::open(store.clone(), &settings.data, settings.secrets_key.as_deref())?;
    if let Some(shared_cache) = &shared_cache {
        secrets.key_digests_with(&shared_cache.key_file())?;
    }
    let secrets = Arc::new(secrets);

    let longest_lease = settings.lease.max(store.read().longest_lease().await?);
    store.commit(Commit::of([Mutation::PutLongestLease(longest_lease)]));
    background.spawn(forget_longer_leases(store.clone(), settings.lease, longest_lease));
    let board = Board::new(Leasing {
        epoch: identity.epoch,
        previous_epoch: identity.previous_epoch,
        lease: settings.lease,
        longest_lease: is_a_cluster.then_some(longest_lease),
    });
    let (dispatcher, outbox) = Dispatcher::new(board, Arc::clone(&secrets));

    let mut traces = None;
    if let Some(otlp) = &settings.otlp {
        let (ended_runs, export) = traces::exporter(store.clone(), otlp)?;
        background.spawn(export);
        traces = Some(ended_runs);
    }
    let shared = Shared {
        store: store.clone(),
        workflows: Workflows::new(Arc::clone(&blobs), settings.limits, is_a_cluster),
        blobs,
        live_logs: LiveLogs::open(settings.data.join(LIVE_LOGS_FOLDER), store.read()).await?,
        cache: Cache::new(shared_cache),
        secrets,
        dispatcher,
        ids: Generator::new(&identity.tag, newest_run),
        limits: settings.limits,
        metrics: Metrics::new()?,
        traces,
    };
    Ok((Arc::new(shared), outbox))
}

/// Once all leases from before the start have run out, the next start need wait only for those of this one.
async fn forget_longer_leases(store: Store, lease: Duration, longest: Duration) {
    tokio::time::sleep(longest).await;
    store.commit(Commit::of([Mutation::PutLongestLease(lease)]));
}
#[cfg(test)]
mod tests {
    use droveway_proto::v1::{ListRequest, Status, Submission, SubmitRequest, Workflow};

    use super::*;
    use crate::access::{ADMIN_TOKEN_FILE, Credentials};

    #[tokio::test(flavor = "multi_thread")]
    async fn a_namespace_is_stopped_and_started_by_itself() {
        let data = tempfile::tempdir().unwrap();
        let most = 1 << 20;
        let limits = Limits { workflow_bytes: most, nodes: most, depth: most, value_bytes: most, ..Limits::default() };
        let settings = Settings {
            data: data.path().to_owned(),
            blobs: None,
            secrets_key: None,
            lease: Duration::from_secs(10),
            freeze: Duration::ZERO,
            shared_cache: None,
            retain: None,
            limits,
            store_tag: "aaaaaa".to_owned(),
            otlp: None,
        };
        let coordinator = Coordinator::start(settings, Transport::InProcess(mpsc::channel(1).0)).await.unwrap();
        let Coordinator { service, tenants, shared, .. } = &coordinator;
        let header = format!("Bearer {}", std::fs::read_to_string(data.path().join(ADMIN_TOKEN_FILE)).unwrap().trim());
        let [one, other] = ["one", "other"].map(|namespace| {
            let authorization = Some(header.as_bytes());
            let credentials = Credentials { authorization, namespace: Some(namespace.as_bytes()), traceparent: None };
            service.authenticate(credentials).unwrap()
        });
        let workflow = Some(Workflow::from_text("nodes: {a: {echo: 1, concurrency: {key: k}}}"));
        let request = SubmitRequest { submission: Some(Submission { workflow, ..Default::default() }), inputs: None };
        for caller in [&one, &one, &other] {
            service.submit(caller, request.clone()).await.unwrap();
        }
        let backlog = || shared.dispatcher.read(|board| board.queues()["default"].backlog);
        assert_eq!(backlog(), 2);

        let stopped = Arc::downgrade(&tenants.get(&one.namespace).unwrap().runs);
        tenants.stop(&one.namespace).await;
        assert_eq!((backlog(), tenants.all().len()), (1, 1));
        let running = ListRequest { status: Status::Running.into(), ..Default::default() };
        assert_eq!(service.list(&one, running).await.unwrap().runs.len(), 2);

        assert_eq!(tenants.get_or_start(&one.namespace).await.unwrap().runs.registry.count(), 2);
        assert_eq!(backlog(), 2);
        let freed = async {
            while stopped.strong_count() > 0 {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(10), freed).await.expect("the stopped tenant is still in memory");
        coordinator.stop().await;
    }
}

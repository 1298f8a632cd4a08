//! All that a coordinator holds from opening its store to closing it.

use std::sync::Arc;
use std::time::Duration;

use droveway_proto::v1::Welcome;
use futures_util::FutureExt;
use tokio::task::JoinSet;

use crate::Result;
use crate::access::{Secrets, SecretsKey, Tokens};
use crate::cluster::{Cluster, ClusterParts};
use crate::content::blobs::BlobStore;
use crate::content::live_logs::LiveLogs;
use crate::content::workflows::Workflows;
use crate::dispatch::{Board, Dispatcher, Leasing, Outbox, Tenure};
use crate::folders::LIVE_LOGS_FOLDER;
use crate::idle_cache::IdleCache;
use crate::maintenance::{Backups, expire_sessions, keep_retention, sweep_stray_logs};
use crate::nats::{events, tickets};
use crate::opening::{Opened, join, open_alone};
use crate::run_id::{Generator, new_store_tag};
use crate::runs::{Cache, Shared, SharedCache};
use crate::service::{Service, ServiceParts};
use crate::settings::{Settings, Transport};
use crate::store::{Backend, Commit, Membership, Mutation, Sharing, Store};
use crate::telemetry::{Metrics, traces};
use crate::tenants::{Owned, Tenants};

/// How long a member that is stopping waits for its database. After that its peers will evict it.
const LEAVING_PATIENCE: Duration = Duration::from_secs(5);
/// How long a coordinator that is stopping waits for the starts of tasks to reach its store.
const GRANTING_PATIENCE: Duration = Duration::from_secs(5);
const LOOK_AT_GRANTS_EVERY: Duration = Duration::from_millis(5);

pub struct Parts {
    pub shared: Arc<Shared>,
    pub tenants: Arc<Tenants>,
    pub service: Arc<Service>,
    pub cluster: Option<Arc<Cluster>>,
    tokens: Arc<Tokens>,
    background: JoinSet<()>,
    /// It stops last, so that the last events go out.
    publisher: JoinSet<()>,
}

impl Parts {
    /// `up_since_ms` is when the process started.
    pub async fn start(settings: &Settings, transport: Transport, up_since_ms: u64) -> Result<Self> {
        let (sharing, nats) = match (&settings.cluster, &transport) {
            (_, Transport::InProcess(_)) => (Sharing::Embedded, None),
            (None, Transport::Nats { client, .. }) => (Sharing::Alone, Some(client.clone())),
            (Some(_), Transport::Nats { client, .. }) => (Sharing::Member, Some(client.clone())),
        };
        let Opened { backend, store, blobs, key } = match &settings.cluster {
            Some(cluster) => join(settings, cluster).boxed().await?,
            None => open_alone(settings, sharing).await?,
        };
        let mut background = JoinSet::new();
        let mut publisher = JoinSet::new();
        let key_for_members = key.for_members.clone();
        let (shared, outbox) = open_shared(settings, sharing, &store, blobs, key, &mut background).await?;
        let tokens = Arc::new(Tokens::default());
        tokens.load(store.read()).await?;
        match transport {
            Transport::Nats { client, replicas } => {
                publisher.spawn(events::publish(store.clone(), client.clone(), replicas));
                background.spawn(tickets::carry_over_nats(outbox, client, replicas));
                let sampled = Arc::clone(&shared);
                background.spawn(async move { sampled.metrics.keep_sampling(&sampled.dispatcher).await });
            }
            Transport::InProcess(worker) => drop(background.spawn(tickets::carry_in_process(outbox, worker))),
        }

        let (tenants, cluster) = match &backend {
            Backend::Sled(_) => (start_all_tenants(&shared).await?, None),
            Backend::Postgres(database) => {
                let tenants = Tenants::new(Arc::clone(&shared), Owned::Assigned { up_since_ms });
                let cluster = Cluster::new(ClusterParts {
                    shared: Arc::clone(&shared),
                    tenants: Arc::clone(&tenants),
                    tokens: Arc::clone(&tokens),
                    database: Arc::clone(database),
                    key: key_for_members,
                    authorities: settings.cluster.as_ref().and_then(|cluster| cluster.authorities.clone()),
                })?;
                take_part(&cluster, &mut background).await;
                background.spawn(sweep_stray_logs(Arc::clone(&shared), Arc::clone(&tenants)));
                (tenants, Some(cluster))
            }
        };

        let backups = Backups::new(Arc::clone(&shared), backend, settings.data.clone());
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
        let service = Service::new(ServiceParts {
            shared: Arc::clone(&shared),
            tenants: Arc::clone(&tenants),
            tokens: Arc::clone(&tokens),
            cluster: cluster.clone(),
            backups,
            nats,
            welcome,
        });
        Ok(Self { shared, tenants, service, cluster, tokens, background, publisher })
    }

    /// Returns once its peers have its namespaces. It goes on forwarding calls meanwhile.
    pub async fn hand_over(&self) {
        let Some(cluster) = &self.cluster else { return };
        if !matches!(tokio::time::timeout(LEAVING_PATIENCE, cluster.hand_over_all()).await, Ok(Ok(()))) {
            tracing::warn!("cannot hand over all namespaces, so the other coordinators will take them");
        }
    }

    /// For the namespaces that no peer has taken. A task whose start is recorded must still reach its worker, or the next
    /// coordinator takes it for lost, which fails one that is `at_most_once`.
    pub async fn finish_granting(&self) {
        let dispatcher = &self.shared.dispatcher;
        dispatcher.with(|board, _| board.stop_granting());
        let granted = async {
            while dispatcher.read(|board| board.owes_a_grant()) {
                tokio::time::sleep(LOOK_AT_GRANTS_EVERY).await;
            }
        };
        if tokio::time::timeout(GRANTING_PATIENCE, granted).await.is_err() {
            tracing::warn!("the store is slow to record the last starts of tasks, so those tasks may count as lost");
        }
    }

    pub async fn stop(mut self) {
        let Some(cluster) = self.cluster.clone() else { return self.stop_in_order().await };
        let database = &cluster.parts.database;
        let store = self.shared.store.clone();
        let mut stopping = std::pin::pin!(self.stop_in_order());
        let is_in_time = store.has_authority() && tokio::time::timeout(LEAVING_PATIENCE, &mut stopping).await.is_ok();
        if is_in_time {
            let _ = tokio::time::timeout(LEAVING_PATIENCE, database.leave()).await;
        }
        database.abandon();
        if !is_in_time {
            stopping.await;
        }
    }

    async fn stop_in_order(&mut self) {
        let store = &self.shared.store;
        self.background.shutdown().await;
        self.shared.dispatcher.close();
        self.tenants.stop_all().await;
        self.tokens.close();
        if !self.publisher.is_empty() && store.flush().await.is_ok() {
            events::drain(store).await;
        }
        self.publisher.shutdown().await;
        store.close().await;
    }
}

/// Each namespace that has an active run, a schedule or a secret.
async fn start_all_tenants(shared: &Arc<Shared>) -> Result<Arc<Tenants>> {
    let identity = shared.store.identity();
    let tenure = Tenure { epoch: identity.epoch, previous_epoch: identity.previous_epoch, ..Tenure::default() };
    let tenants = Tenants::new(Arc::clone(shared), Owned::All(tenure));
    for namespace in shared.store.read().namespaces().await? {
        tenants.get_or_start(&namespace).await?;
    }
    Ok(tenants)
}

async fn take_part(cluster: &Arc<Cluster>, background: &mut JoinSet<()>) {
    // So that its first calls find it ready. If any of this fails, the watch makes up for it.
    let _ = cluster.parts.shared.store.flush().await;
    let _ = cluster.refresh().await;
    let _ = cluster.assign(None).await;
    tracing::info!(member = cluster.epoch, coordinators = cluster.view().members.len(), "joined the cluster");
    let watching = Arc::clone(cluster);
    background.spawn(async move { tokio::join!(watching.keep_watch(), watching.keep_reporting()).0 });
}

async fn open_shared(
    settings: &Settings,
    sharing: Sharing,
    store: &Store,
    blobs: BlobStore,
    mut key: SecretsKey,
    background: &mut JoinSet<()>,
) -> Result<(Arc<Shared>, Outbox)> {
    let identity = store.identity();
    let blobs = Arc::new(blobs);
    let shared_cache = settings.shared_cache.clone().map(SharedCache::open).transpose()?;
    if let Some(shared_cache) = &shared_cache {
        key.key_digests_with(&shared_cache.key_file())?;
    }
    let secrets = Arc::new(Secrets::new(key));

    let longest_lease = match sharing {
        Sharing::Embedded => None,
        Sharing::Alone => Some(note_longest_lease(store, settings.lease, background).await?),
        // Each namespace remembers those of its earlier owners.
        Sharing::Member => Some(settings.lease),
    };
    let is_alone = sharing != Sharing::Member;
    let board = Board::new(Leasing { epoch: identity.epoch, is_alone, lease: settings.lease, longest_lease });
    let (dispatcher, outbox) = Dispatcher::new(board, Arc::clone(&secrets), store.clone());

    let mut traces = None;
    if let Some(otlp) = &settings.otlp {
        let (ended_runs, export) = traces::exporter(store.clone(), otlp)?;
        background.spawn(export);
        traces = Some(ended_runs);
    }
    // Two members may count to the same number in the same millisecond.
    let tag = if is_alone { identity.tag.clone() } else { new_store_tag(&identity.epoch.to_be_bytes()) };
    let shared = Shared {
        store: store.clone(),
        workflows: Arc::new(Workflows::new(Arc::clone(&blobs), settings.limits, sharing != Sharing::Embedded)),
        blobs,
        live_logs: LiveLogs::open(settings.data.join(LIVE_LOGS_FOLDER), store.read()).await?,
        cache: Cache::new(shared_cache),
        values: IdleCache::new(),
        passed_lists: IdleCache::new(),
        secrets,
        dispatcher,
        ids: Generator::new(&tag, store.read().newest_run().await?),
        limits: settings.limits,
        metrics: Metrics::new()?,
        traces,
    };
    Ok((Arc::new(shared), outbox))
}

/// Returns the longest lease that a worker may hold. Once those from before the start have run out, the next start need
/// wait only for this one's.
async fn note_longest_lease(store: &Store, lease: Duration, background: &mut JoinSet<()>) -> Result<Duration> {
    let longest = lease.max(store.read().longest_lease().await?);
    store.commit(Commit::of([Mutation::PutLongestLease(longest)]));
    let store = store.clone();
    background.spawn(async move {
        tokio::time::sleep(longest).await;
        store.commit(Commit::of([Mutation::PutLongestLease(lease)]));
    });
    Ok(longest)
}

//! Polls the store, and acts on what it sees.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use droveway_proto::v1::{Coordinator, ListCoordinatorsResponse, Members};
use prometheus::IntCounter;
use ring::hmac;
use tokio::sync::watch;
use tokio::time::Instant;

use super::balance::{assignments, surplus};
use super::eviction::Observations;
use super::tenures::Tenures;
use crate::access::Tokens;
use crate::namespace::Namespace;
use crate::runs::Shared;
use crate::store::fence::AUTHORITY;
use crate::store::postgres::Postgres;
use crate::store::{Membership, View};
use crate::telemetry::ClusterReadings;
use crate::tenants::Tenants;
use crate::{Error, Result, lock};

const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// Callers can ask for a poll, as with a token that is not known.
const POLL_INTERVAL_MIN: Duration = Duration::from_millis(10);
const CALL_PATIENCE: Duration = Duration::from_secs(2);
const REPORT_INTERVAL: Duration = Duration::from_secs(2);

pub struct ClusterParts {
    pub shared: Arc<Shared>,
    pub tenants: Arc<Tenants>,
    pub tokens: Arc<Tokens>,
    pub database: Arc<Postgres>,
    /// The members sign with it what they forward.
    pub key: hmac::Key,
    /// In PEM, for the certificates of peers. With `None`, the system's count.
    pub authorities: Option<Vec<u8>>,
}

pub struct Cluster {
    pub epoch: u64,
    pub parts: ClusterParts,
    view: watch::Sender<Arc<View>>,
    /// When the poll of that view began.
    viewed_at: Mutex<Instant>,
    /// Held through a poll.
    polling: tokio::sync::Mutex<()>,
    tenures: Mutex<Tenures>,
    evictions: IntCounter,
}

async fn in_time<T>(call: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(CALL_PATIENCE, call)
        .await
        .unwrap_or_else(|_| Err(Error::DatabaseAway("it does not answer".to_owned())))
}

impl Cluster {
    pub fn new(parts: ClusterParts) -> Result<Arc<Self>> {
        let evictions = IntCounter::new("droveway_evictions_total", "Peers that this coordinator has evicted.")?;
        parts.shared.metrics.register(evictions.clone())?;
        parts.shared.metrics.register(parts.database.commit_seconds.clone())?;
        Ok(Arc::new(Self {
            epoch: parts.shared.store.identity().epoch,
            view: watch::Sender::default(),
            viewed_at: Mutex::new(Instant::now() - AUTHORITY),
            polling: Default::default(),
            tenures: Mutex::new(Tenures::new(Arc::clone(&parts.tenants), parts.shared.store.clone())),
            evictions,
            parts,
        }))
    }

    pub fn view(&self) -> Arc<View> {
        Arc::clone(&self.view.borrow())
    }

    /// Whether what it has in memory can be trusted: its namespaces, the tokens and the view.
    pub fn is_current(&self) -> bool {
        self.parts.shared.store.has_authority() && lock(&self.viewed_at).elapsed() < AUTHORITY
    }

    /// Completes when the view no longer has this member.
    pub async fn until_gone(&self, member: u64) {
        let _ = self.view.subscribe().wait_for(|view| !view.members.contains_key(&member)).await;
    }

    /// Returns a view that was read after this call. Callers that wait together share one poll.
    pub async fn refresh(&self) -> Result<Arc<View>> {
        let asked_at = Instant::now();
        in_time(async {
            let _alone = self.polling.lock().await;
            let viewed_at = *lock(&self.viewed_at);
            if viewed_at < asked_at {
                tokio::time::sleep_until(viewed_at + POLL_INTERVAL_MIN).await;
                self.poll().await?;
            }
            Ok(self.view())
        })
        .await
    }

    async fn poll(&self) -> Result<()> {
        let ClusterParts { shared, tokens, database, .. } = &self.parts;
        let began = Instant::now();
        let known = self.view();
        let view = database.view(&known).await?;
        if view.tokens_version != known.tokens_version {
            tokens.load(shared.store.read()).await?;
        }
        let addresses = view.members.iter().map(|(epoch, member)| (*epoch, member.address.clone())).collect();
        shared.dispatcher.set_members(Members { addresses, newest: view.newest_member });
        lock(&self.tenures).follow(&view);
        self.view.send_replace(Arc::new(view));
        *lock(&self.viewed_at) = began;
        Ok(())
    }

    /// Finds owners for the namespaces that have none, and for this one if it is new.
    pub async fn assign(&self, new: Option<&Namespace>) -> Result<()> {
        let owners = assignments(&self.view(), new);
        if !owners.is_empty() {
            in_time(self.parts.database.assign(&owners)).await?;
            self.refresh().await?;
        }
        Ok(())
    }

    pub async fn keep_watch(&self) {
        let began = Instant::now();
        let mut observations = Observations::default();
        loop {
            if let Err(error) = self.watch_once(&mut observations, began).await {
                tracing::debug!(%error, "cannot look after the cluster");
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    async fn watch_once(&self, observations: &mut Observations, began: Instant) -> Result<()> {
        let view = self.refresh().await?;
        let has_authority = self.parts.shared.store.has_authority();
        observations.add(&view, has_authority, began.elapsed().as_millis() as u64);
        if !has_authority {
            return Ok(());
        }
        for (member, beat) in observations.overdue() {
            if in_time(self.parts.database.evict(member, beat)).await.unwrap_or(false) {
                let address = view.members.get(&member).map(|member| member.address.as_str());
                tracing::warn!(member, address, "evicted a coordinator that has gone silent");
                self.evictions.inc();
                self.refresh().await?;
            }
        }
        self.assign(None).await?;
        if let Some(namespace) = surplus(&self.view(), self.epoch, |member| observations.is_ready(member)) {
            lock(&self.tenures).hand_over(namespace);
        }
        Ok(())
    }

    pub async fn keep_reporting(&self) {
        let ClusterParts { shared, database, .. } = &self.parts;
        loop {
            tokio::time::sleep(REPORT_INTERVAL).await;
            let own = serde_json::to_vec(&shared.metrics.own_report()).unwrap_or_default();
            let others = database.exchange_reports(&own).await.unwrap_or_default();
            shared
                .metrics
                .set_reports_of_peers(others.iter().flat_map(|report| serde_json::from_slice(report)).collect());
        }
    }

    /// Returns once other members own all that this one had, or at once if none stays.
    pub async fn hand_over_all(&self) -> Result<()> {
        in_time(self.parts.database.announce_leaving()).await?;
        loop {
            let view = self.refresh().await?;
            if view.members.values().all(|member| member.is_leaving) {
                return Ok(());
            }
            lock(&self.tenures).hand_over_all();
            self.assign(None).await?;
            if view.owned_by(self.epoch).next().is_none() {
                return Ok(());
            }
        }
    }

    pub async fn describe(&self) -> Result<ListCoordinatorsResponse> {
        self.refresh().await?;
        Ok(ListCoordinatorsResponse {
            coordinators: self.coordinators(),
            database: Some(self.parts.database.inspect().await?),
        })
    }

    pub fn coordinators(&self) -> Vec<Coordinator> {
        let view = self.view();
        let coordinators = view.members.iter().map(|(epoch, member)| Coordinator {
            id: *epoch,
            address: member.address.clone(),
            version: member.version.clone(),
            is_leaving: member.is_leaving,
            namespaces: view.owned_by(*epoch).map(|(namespace, _)| namespace.to_string()).collect(),
        });
        coordinators.collect()
    }

    pub fn readings(&self) -> ClusterReadings {
        let view = self.view();
        ClusterReadings {
            coordinators: view.members.len(),
            owned: self.parts.tenants.all().len(),
            unowned: view.namespaces.values().filter(|ownership| ownership.owner.is_none()).count(),
            has_database: self.is_current(),
        }
    }
}

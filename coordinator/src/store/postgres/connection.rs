//! Connections, alone and in pools.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use deadpool_postgres::{Connect, Hook, HookError, Manager, ManagerConfig, Object};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, poll_fn};
use tokio::task::JoinHandle;
use tokio_postgres::types::ToSql;
use tokio_postgres::{AsyncMessage, Client, Config, Row};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::failures::{describe, may_pass};
use super::primary::Hosts;
use super::url::DatabaseUrl;
use crate::{Error, Result};

pub const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// For a server that takes the connection and then says nothing.
const CONNECT_PATIENCE: Duration = Duration::from_secs(10);

/// A plan that is made while a table is empty would scan it for ever, and a commit must not be cancelled or weakened.
const SESSION: &str = "
    SET search_path = droveway; SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_hashjoin = off;
    SET enable_mergejoin = off; SET jit = off; SET plan_cache_mode = force_generic_plan;
    SET statement_timeout = 0; SET lock_timeout = 0; SET client_min_messages = warning;
    SET default_transaction_isolation = 'read committed';
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') <> 'remote_apply'";
/// The server's own source file that warns of a cancelled wait for a standby. Its words depend on its language.
const SYNCHRONOUS_REPLICATION: &str = "syncrep.c";

pub type Parameters<'a> = &'a [&'a (dyn ToSql + Sync)];

pub fn moved() -> Error {
    Error::DatabaseAway("another host has become the primary".to_owned())
}

/// One that is not pooled. It ends when it is dropped.
pub struct Connection {
    pub client: Client,
    pub opened_at: Instant,
    was_cut_short: Arc<AtomicBool>,
    _io: AbortOnDropHandle<()>,
}

impl Connection {
    /// It fails with [`Error::DatabaseAway`] if another try may succeed.
    pub async fn open(url: &DatabaseUrl) -> Result<Self> {
        match tokio::time::timeout(CONNECT_PATIENCE, Self::connect(&url.hosts)).await {
            Ok(Ok(connection)) => Ok(connection),
            Ok(Err(error)) if may_pass(&error) => Err(Error::DatabaseAway(format!("{url}: {}", describe(&error)))),
            Ok(Err(error)) => Err(Error::Store(format!("cannot use the database at {url}: {}", describe(&error)))),
            Err(_) => Err(Error::DatabaseAway(format!("{url} does not answer"))),
        }
    }

    async fn connect(hosts: &Hosts) -> Result<Self, tokio_postgres::Error> {
        let (client, mut io) = hosts.connect().await?;
        let opened_at = Instant::now();
        let was_cut_short = Arc::new(AtomicBool::new(false));
        let flag = Arc::clone(&was_cut_short);
        let _io = AbortOnDropHandle::new(tokio::spawn(async move {
            while let Some(Ok(message)) = poll_fn(|context| io.poll_message(context)).await {
                if let AsyncMessage::Notice(warning) = message {
                    tracing::warn!("the database warns: {}", warning.message());
                    flag.fetch_or(warning.file() == Some(SYNCHRONOUS_REPLICATION), Ordering::SeqCst);
                }
            }
        }));
        client.batch_execute(SESSION).await?;
        Ok(Self { client, opened_at, was_cut_short, _io })
    }

    /// Call it after a commit. One that was cancelled while it waited for its standby succeeds, with nothing but a warning.
    pub fn check_replicated(&self) -> Result<()> {
        match self.was_cut_short.swap(false, Ordering::SeqCst) {
            true => Err(Error::DatabaseAway("a commit may not have reached the standby".to_owned())),
            false => Ok(()),
        }
    }
}

impl Connect for Hosts {
    fn connect(&self, _: &Config) -> BoxFuture<'_, Result<(Client, JoinHandle<()>), tokio_postgres::Error>> {
        let connect = async {
            let (client, io) = Hosts::connect(self).await?;
            let io = tokio::spawn(io.map(drop));
            client.batch_execute(SESSION).await?;
            Ok((client, io))
        };
        connect.boxed()
    }
}

/// A pooled connection with a query under way. If that is given up, the connection goes too, as it may be stuck.
struct Busy(Option<Object>);

impl Drop for Busy {
    fn drop(&mut self) {
        drop(self.0.take().map(Object::take));
    }
}

#[derive(Clone)]
pub struct Pool {
    pool: deadpool_postgres::Pool,
    hosts: Hosts,
    /// It ends every wait for the database.
    pub abandoned: CancellationToken,
}

impl Pool {
    pub fn new(url: &DatabaseUrl, size: usize, abandoned: CancellationToken) -> Result<Self> {
        let hosts = url.hosts.clone();
        let check = Hook::sync_fn(move |_, metrics| match hosts.has_moved_since(metrics.created) {
            true => Err(HookError::message("it is of an earlier primary")),
            false => Ok(()),
        });
        let manager = Manager::from_connect(Config::new(), url.hosts.clone(), ManagerConfig::default());
        let pool = deadpool_postgres::Pool::builder(manager)
            .max_size(size)
            .runtime(deadpool_postgres::Runtime::Tokio1)
            .create_timeout(Some(CONNECT_PATIENCE))
            .pre_recycle(check)
            .build();
        Ok(Self { pool: pool.map_err(|cause| Error::Store(cause.to_string()))?, hosts: url.hosts.clone(), abandoned })
    }

    pub async fn query_once(&self, sql: &str, parameters: Parameters<'_>) -> Result<Vec<Row>> {
        let client = self.pool.get().await.map_err(|cause| Error::DatabaseAway(cause.to_string()))?;
        let opened_at = Object::metrics(&client).created;
        let mut busy = Busy(None);
        let client = busy.0.insert(client);
        let rows = tokio::select! {
            biased;
            rows = async { client.query(&client.prepare_cached(sql).await?, parameters).await } => rows?,
            () = self.hosts.until_moved_since(opened_at) => return Err(moved()),
        };
        drop(busy.0.take());
        Ok(rows)
    }

    /// It waits out any outage, so that no run fails for one.
    pub async fn query(&self, sql: &str, parameters: Parameters<'_>) -> Result<Vec<Row>> {
        let persist = async {
            loop {
                match self.query_once(sql, parameters).await {
                    Err(Error::DatabaseAway(_)) => tokio::time::sleep(RETRY_PAUSE).await,
                    rows => return rows,
                }
            }
        };
        self.abandoned.run_until_cancelled(persist).await.unwrap_or(Err(Error::Stopping))
    }

    /// The column `record` of each row.
    pub async fn records<T: prost::Message + Default>(&self, sql: &str, parameters: Parameters<'_>) -> Result<Vec<T>> {
        self.query(sql, parameters).await?.iter().map(|row| decode(row, "record")).collect()
    }
}

pub fn decode<T: prost::Message + Default>(row: &Row, column: &str) -> Result<T> {
    Ok(T::decode(row.try_get::<_, &[u8]>(column)?)?)
}

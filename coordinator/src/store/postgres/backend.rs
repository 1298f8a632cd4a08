//! [`Storage`] on PostgreSQL.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use droveway_proto::v1::{AuditEntry, Entry, Lease, Log, Quota, RunSummary, Session, Value};
use prometheus::{Histogram, HistogramOpts};
use prost::Message;
use tokio_postgres::Row;
use tokio_util::sync::CancellationToken;

use super::committing::Committer;
use super::connection::{Pool, decode};
use super::last_commit::LastCommit;
use super::numbers::{of_position, position_of, signed, unsigned};
use super::reading::Reads;
use super::recent::{Recent, RecentRun};
use super::url::DatabaseUrl;
use super::writes::{may_be_a_digest, name_digest, writes_of};
use crate::namespace::Namespace;
use crate::run_id::RunId;
use crate::store::facets;
use crate::store::mutation::{CommitId, Mutation};
use crate::store::records::*;
use crate::store::storage::*;
use crate::{Error, Result, lock};

const READERS: usize = 8;
/// Polls and evictions do not wait behind reads.
const CONNECTIONS_FOR_MEMBERSHIP: usize = 3;
const COMMIT_SECONDS: [f64; 10] = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 3.0, 30.0];
/// Every id sorts between these.
const BEFORE_ALL_IDS: &str = "";
const AFTER_ALL_IDS: &str = "~";

/// The store as one member has it.
pub struct Postgres {
    identity: Identity,
    pub(super) url: DatabaseUrl,
    pub(super) pool: Pool,
    pub(super) membership: Pool,
    reads: Reads,
    recent: Mutex<Recent>,
    committer: tokio::sync::Mutex<Committer>,
    pub commit_seconds: Histogram,
}

impl Postgres {
    pub(super) fn of_member(url: &DatabaseUrl, identity: Identity, note: LastCommit) -> Result<Self> {
        let url = url.of_member(identity.epoch);
        let abandoned = CancellationToken::new();
        let pool = Pool::new(&url, READERS, abandoned.clone())?;
        let histogram =
            HistogramOpts::new("droveway_database_commit_seconds", "From sending a commit to its confirmation.");
        Ok(Self {
            membership: Pool::new(&url, CONNECTIONS_FOR_MEMBERSHIP, abandoned)?,
            reads: Reads::new(&pool),
            recent: Mutex::default(),
            committer: Committer::new(url.clone(), identity.epoch, note).into(),
            commit_seconds: Histogram::with_opts(histogram.buckets(COMMIT_SECONDS.into()))?,
            identity,
            url,
            pool,
        })
    }

    /// Ends every read and commit that waits for the database, and all later ones.
    pub fn abandon(&self) {
        self.pool.abandoned.cancel();
    }

    /// By digest. Those that are 0 are left out.
    pub async fn blob_generations(&self, namespace: &Namespace) -> Result<BTreeMap<String, u64>> {
        let sql = "SELECT digest, generation FROM blob_generation WHERE namespace = $1";
        let rows = self.pool.query(sql, &[&&**namespace]).await?;
        rows.iter().map(|row| Ok((row.try_get("digest")?, unsigned(row, "generation")?))).collect()
    }

    pub(super) fn epoch(&self) -> i64 {
        signed(self.identity.epoch)
    }

    fn if_recent<T>(&self, run: &RunId, read: impl FnOnce(&RecentRun) -> T) -> Option<T> {
        lock(&self.recent).get(run).map(read)
    }

    async fn number(&self, sql: &str, parameters: super::connection::Parameters<'_>) -> Result<u64> {
        self.pool.query(sql, parameters).await?.first().map_or(Ok(0), |row| unsigned(row, "number"))
    }
}

pub(super) fn commit_in(row: &Row) -> Result<CommitId> {
    Ok(CommitId { epoch: unsigned(row, "epoch")?, number: unsigned(row, "number")? })
}

pub(super) fn lease_in(row: &Row) -> Result<Lease> {
    commit_in(row).map(|CommitId { epoch, number }| Lease { epoch, number })
}

pub(super) fn namespace_in(row: &Row) -> Result<Namespace> {
    Ok(Namespace::stored(row.try_get("namespace")?))
}

pub(super) fn tally_in(row: &Row) -> Result<Tally> {
    Ok(Tally { runs: row.try_get("runs")?, last_at_ms: unsigned(row, "last_at_ms")?, ..decode(row, "record")? })
}

pub(super) fn run_in(row: &Row) -> Result<RunId> {
    row.try_get::<_, &str>("run")?.parse()
}

#[async_trait]
impl Storage for Postgres {
    fn identity(&self) -> &Identity {
        &self.identity
    }

    async fn apply(&self, commit: CommitId, mutations: Vec<Mutation>) -> Result<()> {
        let mut committer = self.committer.lock().await;
        let writes = writes_of(self.identity.epoch, &mutations);
        lock(&self.recent).drop_released(&mutations);
        let began = Instant::now();
        let committed = self.pool.abandoned.run_until_cancelled(committer.commit(commit, &writes)).await;
        committed.unwrap_or(Err(Error::Stopping))?;
        self.commit_seconds.observe(began.elapsed().as_secs_f64());
        lock(&self.recent).apply(mutations, began);
        Ok(())
    }

    /// Every commit is durable already.
    async fn close(&self) -> Result<()> {
        Ok(())
    }

    async fn longest_lease(&self) -> Result<Duration> {
        Ok(Duration::from_millis(self.number("SELECT longest_lease_ms AS number FROM cluster", &[]).await?))
    }

    async fn tokens(&self) -> Result<Vec<StoredToken>> {
        self.pool.records("SELECT record FROM token", &[]).await
    }

    async fn namespaces(&self) -> Result<BTreeSet<Namespace>> {
        let sql = r#"SELECT namespace COLLATE "default" FROM run WHERE status = 3
                     UNION SELECT namespace FROM schedule UNION SELECT namespace FROM secret"#;
        self.pool.query(sql, &[]).await?.iter().map(namespace_in).collect()
    }

    async fn secrets(&self, namespace: &Namespace) -> Result<Vec<StoredSecret>> {
        self.pool.records("SELECT record FROM secret WHERE namespace = $1", &[&&**namespace]).await
    }

    async fn schedules(&self, namespace: &Namespace) -> Result<Vec<ScheduleState>> {
        self.pool.records("SELECT record FROM schedule WHERE namespace = $1", &[&&**namespace]).await
    }

    async fn schedule(&self, namespace: &Namespace, name: &str) -> Result<Option<ScheduleState>> {
        let sql = "SELECT record FROM schedule WHERE namespace = $1 AND name_digest = $2";
        Ok(self.pool.records(sql, &[&&**namespace, &name_digest(name)]).await?.pop())
    }

    async fn versions(&self, namespace: &Namespace, name: &str, numbers: RangeInclusive<u32>) -> Result<Vec<Version>> {
        let sql = "SELECT record FROM workflow_version
                   WHERE namespace = $1 AND name_digest = $2 AND number BETWEEN $3 AND $4 ORDER BY number";
        let [first, last] = [numbers.start(), numbers.end()].map(|number| i64::from(*number));
        self.pool.records(sql, &[&&**namespace, &name_digest(name), &first, &last]).await
    }

    async fn quotas(&self, only: Option<&Namespace>) -> Result<Vec<Quota>> {
        match only {
            Some(namespace) => {
                self.pool.records("SELECT record FROM quota WHERE namespace = $1", &[&&**namespace]).await
            }
            None => self.pool.records("SELECT record FROM quota", &[]).await,
        }
    }

    async fn tallies(&self, namespace: &Namespace, only: Option<&str>) -> Result<Vec<Tally>> {
        let namespace = &&**namespace;
        let rows = match only {
            Some(batch) if !may_be_a_digest(batch) => Vec::new(),
            Some(batch) => {
                self.pool.query("SELECT * FROM tally WHERE namespace = $1 AND batch = $2", &[namespace, &batch]).await?
            }
            None => self.pool.query("SELECT * FROM tally WHERE namespace = $1", &[namespace]).await?,
        };
        rows.iter().map(tally_in).collect()
    }

    async fn rate_starts(&self, namespace: &Namespace) -> Result<Vec<RateStart>> {
        self.pool.records("SELECT record FROM rate_start WHERE namespace = $1", &[&&**namespace]).await
    }

    async fn active_runs(&self, namespace: &Namespace) -> Result<Vec<ActiveRun>> {
        let sql = r#"SELECT id AS run, batch, is_admitted, dormancy FROM run
                     WHERE namespace COLLATE "POSIX" = $1 AND status = 3 ORDER BY id COLLATE "POSIX""#;
        let mut runs = Vec::new();
        // The runs of a batch share its name in memory.
        let mut batch = Arc::<str>::default();
        for row in self.pool.query(sql, &[&&**namespace]).await? {
            let name: &str = row.try_get("batch")?;
            if *batch != *name {
                batch = name.into();
            }
            runs.push(ActiveRun {
                id: run_in(&row)?,
                batch: Arc::clone(&batch),
                is_admitted: row.try_get("is_admitted")?,
                dormancy: row.try_get::<_, Option<&[u8]>>("dormancy")?.map(Dormancy::decode).transpose()?,
            });
        }
        Ok(runs)
    }

    async fn newest_run(&self) -> Result<Option<RunId>> {
        self.pool
            .query("SELECT id AS run FROM run ORDER BY id DESC LIMIT 1", &[])
            .await?
            .first()
            .map(run_in)
            .transpose()
    }

    async fn runs(&self, filter: &RunFilter, before: Option<&RunId>, limit: usize) -> Result<Vec<RunSummary>> {
        let facets = facets::of_filter(filter);
        let facets: Vec<&[u8]> = facets.iter().map(|facet| &facet[..]).collect();
        let status = filter.status.map_or(0, |status| status as i64);
        let before = before.map_or(AFTER_ALL_IDS, RunId::as_str);
        let sql = "SELECT list_runs($1, $2, $3, $4, $5) AS record";
        self.pool.records(sql, &[&&*filter.namespace, &status, &facets, &before, &signed(limit as u64)]).await
    }

    async fn header(&self, run: &RunId) -> Result<Header> {
        match self.if_recent(run, |run| Header::clone(&run.header)) {
            Some(header) => Ok(header),
            None => self.reads.headers.record(run.as_str()).await?.ok_or_else(|| run.unknown()),
        }
    }

    async fn summary(&self, run: &RunId) -> Result<RunSummary> {
        match self.if_recent(run, |run| run.summary.clone()) {
            Some(summary) => Ok(summary),
            None => self.reads.summaries.record(run.as_str()).await?.ok_or_else(|| run.unknown()),
        }
    }

    async fn last_sequence(&self, run: &RunId) -> Result<u64> {
        let sql = "SELECT last AS number FROM change WHERE run = $1 ORDER BY last DESC LIMIT 1";
        match self.if_recent(run, RecentRun::last_sequence) {
            Some(last) => Ok(last),
            None => self.number(sql, &[&run.as_str()]).await,
        }
    }

    async fn changes(&self, run: &RunId, sequences: RangeInclusive<u64>) -> Result<Page<(u64, Change)>> {
        // A caller may read thousands of recent runs in a row.
        tokio::task::coop::consume_budget().await;
        match self.if_recent(run, |run| run.changes(&sequences)) {
            Some(page) => Ok(page),
            None => self.reads.changes(run, sequences).await,
        }
    }

    async fn log(&self, run: &RunId, name: &str) -> Result<Option<Log>> {
        Ok(self
            .pool
            .records("SELECT record FROM log WHERE run = $1 AND name = $2", &[&run.as_str(), &name])
            .await?
            .pop())
    }

    async fn checkpoints(&self, run: &RunId, task: &str) -> Result<Vec<Value>> {
        let sql = "SELECT record FROM checkpoint WHERE run = $1 AND task = $2 ORDER BY index";
        self.pool.records(sql, &[&run.as_str(), &task]).await
    }

    async fn entries(&self, run: &RunId, path: &str, after: u64) -> Result<Page<Entry>> {
        let sql = "SELECT record, has_next FROM (
                       SELECT id, record, lead(id) OVER onwards IS NOT NULL AS has_next,
                           sum(octet_length(record)) OVER onwards - octet_length(record) AS bytes_before
                       FROM entry WHERE run = $1 AND conversation = $2 AND id > $3
                       WINDOW onwards AS (ORDER BY id ROWS UNBOUNDED PRECEDING)
                       ORDER BY id LIMIT 5000
                   ) page WHERE bytes_before < $4::int8 ORDER BY id";
        let name = conversation_name(path);
        let rows = self.pool.query(sql, &[&run.as_str(), &name, &signed(after), &(PAGE_BYTES as i64)]).await?;
        let has_more = rows.last().map_or(Ok(false), |row| row.try_get("has_next"))?;
        Ok(Page { items: rows.iter().map(|row| decode(row, "record")).collect::<Result<_>>()?, has_more })
    }

    async fn entries_name(&self, run: &RunId, digest: &str) -> Result<bool> {
        let sql = "SELECT FROM run_blob WHERE run = $1 AND digest = $2 AND role = 'entry'";
        Ok(may_be_a_digest(digest) && !self.pool.query(sql, &[&run.as_str(), &digest]).await?.is_empty())
    }

    async fn deleted_run(&self, run: &RunId) -> Result<Option<RunSummary>> {
        Ok(self.pool.records("SELECT record FROM deleted_run WHERE run = $1", &[&run.as_str()]).await?.pop())
    }

    async fn session(&self, run: &RunId) -> Result<Option<Session>> {
        Ok(self.pool.records("SELECT record FROM session WHERE run = $1", &[&run.as_str()]).await?.pop())
    }

    async fn sessions(&self) -> Result<Vec<Session>> {
        self.pool.records("SELECT record FROM session", &[]).await
    }

    async fn key_uses(&self, key: &str, first_position: u64, limit: usize) -> Result<BTreeMap<u64, KeyUse>> {
        let sql = "SELECT position, record FROM key_use WHERE key = $1 AND position >= $2 ORDER BY position LIMIT $3";
        let rows = self.pool.query(sql, &[&key, &of_position(first_position), &signed(limit as u64)]).await?;
        rows.iter().map(|row| Ok((position_of(row.try_get("position")?), decode(row, "record")?))).collect()
    }

    async fn first_key_use(&self, key: &str) -> Result<Option<KeyUse>> {
        self.reads.first_key_uses.record(key).await
    }

    async fn cached(&self, key: &str) -> Result<Option<CachedResult>> {
        self.reads.newest_cached.record(key).await
    }

    async fn journal(&self, last: CommitId, weight_max: u64) -> Result<Vec<(CommitId, Vec<Span>)>> {
        let sql = "SELECT epoch, number, record FROM (
                       SELECT position, epoch, number, record,
                           sum(weight) OVER (ORDER BY position ROWS UNBOUNDED PRECEDING) - weight AS weight_before
                       FROM journal
                       WHERE namespace = ANY(ARRAY(SELECT name FROM namespace WHERE owner = $1))
                           AND NOT (epoch = $2 AND number > $3)
                       ORDER BY position LIMIT 5000
                   ) oldest WHERE weight_before < $4::int8 ORDER BY position";
        let rows = self
            .pool
            .query(sql, &[&self.epoch(), &signed(last.epoch), &signed(last.number), &signed(weight_max)])
            .await?;
        rows.iter().map(|row| Ok((commit_in(row)?, decode::<JournalEntry>(row, "record")?.spans))).collect()
    }

    async fn audit(
        &self,
        namespace: &Namespace,
        before: Option<CommitId>,
        limit: usize,
    ) -> Result<Vec<(CommitId, Vec<AuditEntry>)>> {
        let sql = "SELECT epoch, number, record FROM audit
                   WHERE namespace COLLATE \"POSIX\" = $1 AND position < CASE WHEN $2::int8 IS NULL THEN 9223372036854775807
                       ELSE (SELECT position FROM audit WHERE namespace = $1 AND epoch = $2 AND number = $3) END
                   ORDER BY position DESC LIMIT $4";
        let epoch = before.map(|commit| signed(commit.epoch));
        let number = before.map(|commit| signed(commit.number));
        let rows = self.pool.query(sql, &[&&**namespace, &epoch, &number, &signed(limit as u64)]).await?;
        rows.iter().map(|row| Ok((commit_in(row)?, decode::<AuditEntries>(row, "record")?.entries))).collect()
    }

    async fn ended_before(&self, time_ms: u64, after: Option<&RunId>, limit: usize) -> Result<Vec<RunSummary>> {
        let sql =
            "SELECT summary AS record FROM run WHERE id > $1 AND status <> 3 AND ended_at_ms < $2 ORDER BY id LIMIT $3";
        let after = after.map_or(BEFORE_ALL_IDS, RunId::as_str);
        self.pool.records(sql, &[&after, &signed(time_ms), &signed(limit as u64)]).await
    }

    async fn expired(&self, time_ms: u64, audit_time_ms: u64, limit: usize) -> Result<Vec<Mutation>> {
        let below = async |sql, time_ms| self.pool.query(sql, &[&signed(time_ms), &signed(limit as u64)]).await;
        let mut removals = Vec::new();
        for row in below("SELECT key, at_ms FROM cached WHERE until_ms < $1 LIMIT $2", time_ms).await? {
            removals.push(Mutation::RemoveCached { key: row.try_get("key")?, at_ms: unsigned(&row, "at_ms")? });
        }
        for row in below("SELECT epoch, number FROM rate_start WHERE until_ms < $1 LIMIT $2", time_ms).await? {
            removals.push(Mutation::RemoveRateStart { lease: lease_in(&row)? });
        }
        for row in
            below("SELECT namespace, epoch, number FROM audit WHERE last_at_ms < $1 LIMIT $2", audit_time_ms).await?
        {
            removals.push(Mutation::RemoveAudit { namespace: namespace_in(&row)?, commit: commit_in(&row)? });
        }
        removals.truncate(limit);
        Ok(removals)
    }

    async fn named_blobs(&self) -> Result<NamedBlobs> {
        let of_runs = "SELECT DISTINCT namespace, digest, role = 'file_list' AS is_file_list FROM run_blob,
                       LATERAL (SELECT namespace FROM run WHERE id = run_blob.run LIMIT 1) found";
        let workflows = "SELECT DISTINCT namespace, unnest(ARRAY[workflow, first_workflow]) AS digest FROM run";
        let mut named = NamedBlobs::default();
        for row in self.pool.query(of_runs, &[]).await? {
            let blob = (namespace_in(&row)?, row.try_get::<_, String>("digest")?);
            if row.try_get("is_file_list")? {
                named.file_lists.insert(blob.clone());
            }
            named.blobs.insert(blob);
        }
        for row in self.pool.query(workflows, &[]).await? {
            named.workflows.insert((namespace_in(&row)?, row.try_get("digest")?));
        }
        let schedules: Vec<ScheduleState> = self.pool.records("SELECT record FROM schedule", &[]).await?;
        let earlier = self.pool.records("SELECT record FROM workflow_version", &[]).await?;
        for version in schedules.iter().map(ScheduleState::newest).chain(earlier) {
            named.add_version(version);
        }
        for result in self.pool.records::<CachedResult>("SELECT record FROM cached", &[]).await? {
            named.add(&result.namespace, result.blobs());
        }
        Ok(named)
    }
}

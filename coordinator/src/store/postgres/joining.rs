//! Makes or checks the schema, and adds a member. It is one transaction, and only one is under way at a time.

use std::path::Path;
use std::time::Duration;

use tokio_postgres::Client;

use super::backend::Postgres;
use super::committing::Prepared;
use super::connection::{Connection, decode};
use super::last_commit::{LastCommit, name_of};
use super::numbers::{signed, unsigned};
use super::url::DatabaseUrl;
use super::writes::writes_of;
use crate::store::mutation::{CommitId, Mutation};
use crate::store::records::{StoredSecret, StoredToken};
use crate::store::storage::Identity;
use crate::{Error, Result};

const SCHEMA: &str = include_str!("schema.sql");
const SCHEMA_VERSION: i64 = 1;
/// The lock's number spells "droveway". One that freezes while it holds the lock is cut off.
const BEGIN: &str = "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '20s';
                     SELECT pg_advisory_xact_lock(x'64726f7665776179'::bigint)";

/// Returns whether the database has the schema.
pub(super) async fn begin_alone(client: &Client) -> Result<bool> {
    client.batch_execute(BEGIN).await?;
    // Not `to_regclass`, whose cache may be from before the lock.
    let sql = "SELECT FROM pg_tables WHERE schemaname = 'droveway' AND tablename = 'cluster'";
    Ok(!client.query(sql, &[]).await?.is_empty())
}

pub(super) async fn create_schema(client: &Client, tag: &str) -> Result<()> {
    // An operator may have made the schema for a user who cannot.
    if client.query("SELECT FROM pg_namespace WHERE nspname = 'droveway'", &[]).await?.is_empty() {
        client.batch_execute("CREATE SCHEMA droveway").await?;
    }
    client.batch_execute(SCHEMA).await?;
    client.execute("INSERT INTO cluster (version, tag) VALUES ($1, $2)", &[&SCHEMA_VERSION, &tag]).await?;
    Ok(client.batch_execute("INSERT INTO namespace (name) VALUES ('default')").await?)
}

/// Within the caller's transaction, and under no fence.
pub(super) async fn write(client: &Client, prepared: &mut Prepared, mutations: &[Mutation]) -> Result<()> {
    let writes = writes_of(0, mutations);
    prepared.prepare(client, &writes).await?;
    for write in &writes {
        prepared.execute(client, write).await?;
    }
    Ok(())
}

/// What the others learn of a new member.
pub struct Applicant<'a> {
    pub address: &'a str,
    pub lease: Duration,
    pub key_fingerprint: &'a str,
}

/// Nothing is changed unless it is finished.
pub struct Joining {
    url: DatabaseUrl,
    connection: Connection,
    note: LastCommit,
    pub tag: String,
    /// `None` until a coordinator has joined.
    pub key_fingerprint: Option<String>,
}

impl Joining {
    /// `accepted_loss` names a commit that it may lack.
    pub async fn begin(url: &DatabaseUrl, data: &Path, tag_if_new: &str, accepted_loss: Option<&str>) -> Result<Self> {
        let note = LastCommit::open(data)?;
        let connection = Connection::open(url).await?;
        let client = &connection.client;
        if !begin_alone(client).await? {
            note.read().map_or(Ok(()), |last| accept_loss(&note, last, accepted_loss))?;
            create_schema(client, tag_if_new).await?;
            // The blobs are about to get this tag, so it must stay even if the rest fails.
            client.batch_execute("COMMIT").await?;
            begin_alone(client).await?;
        }
        let found: i64 = client.query_one("SELECT version FROM cluster", &[]).await?.try_get(0)?;
        if found > SCHEMA_VERSION {
            return Err(Error::NewerSchema { found, known: SCHEMA_VERSION });
        }
        check_for_loss(client, &note, accepted_loss).await?;
        let cluster = client.query_one("SELECT tag, key_fingerprint FROM cluster", &[]).await?;
        let tag = cluster.try_get("tag")?;
        Ok(Self { url: url.clone(), connection, note, tag, key_fingerprint: cluster.try_get("key_fingerprint")? })
    }

    pub async fn tokens(&self) -> Result<Vec<StoredToken>> {
        self.records("SELECT record FROM token").await
    }

    pub async fn secrets(&self) -> Result<Vec<StoredSecret>> {
        self.records("SELECT record FROM secret").await
    }

    /// Whether a coordinator or a restore has chosen the place of the blobs.
    pub async fn has_blobs(&self) -> Result<bool> {
        let runs = self.records::<()>("SELECT ''::bytea AS record FROM run LIMIT 1").await?;
        Ok(self.key_fingerprint.is_some() || !runs.is_empty())
    }

    async fn records<T: prost::Message + Default>(&self, sql: &str) -> Result<Vec<T>> {
        self.connection.client.query(sql, &[]).await?.iter().map(|row| decode(row, "record")).collect()
    }

    /// These tokens replace those of the same names.
    pub async fn finish(self, applicant: Applicant<'_>, tokens: Vec<StoredToken>) -> Result<Postgres> {
        let client = &self.connection.client;
        let Applicant { address, lease, key_fingerprint } = applicant;
        let add_member = "WITH new AS (
                              INSERT INTO member SELECT new_epoch(coalesce(max(member), 0)), $1, $2, $3 FROM beat RETURNING epoch)
                          INSERT INTO beat SELECT epoch, 0 FROM new RETURNING member";
        let tokens: Vec<_> = tokens.into_iter().map(Mutation::PutToken).collect();
        write(client, &mut Prepared::default(), &tokens).await?;
        client.execute("UPDATE cluster SET key_fingerprint = $1", &[&key_fingerprint]).await?;
        let lease_ms = signed(lease.as_millis() as u64);
        let member = client.query_one(add_member, &[&address, &env!("CARGO_PKG_VERSION"), &lease_ms]).await?;
        client.batch_execute("COMMIT").await?;
        let epoch = unsigned(&member, "member")?;
        Postgres::of_member(&self.url, Identity { tag: self.tag, epoch, previous_epoch: 0 }, self.note)
    }
}

async fn check_for_loss(client: &Client, note: &LastCommit, accepted_loss: Option<&str>) -> Result<()> {
    let Some(last) = note.read() else { return Ok(()) };
    let sql = "SELECT FROM beat WHERE member = $1 AND number >= $2";
    if !client.query(sql, &[&signed(last.epoch), &signed(last.number)]).await?.is_empty() {
        return Ok(());
    }
    accept_loss(note, last, accepted_loss)
}

fn accept_loss(note: &LastCommit, last: CommitId, accepted_loss: Option<&str>) -> Result<()> {
    if accepted_loss != Some(&name_of(last)) {
        return Err(note.report_loss(last));
    }
    tracing::warn!("going on without the commits that the database has lost");
    note.forget()
}

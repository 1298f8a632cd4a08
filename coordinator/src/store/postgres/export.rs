//! Reads the whole store, as of one moment, back into the mutations that would fill another.

use std::time::Duration;

use droveway_proto::v1::RunSummary;
use futures_util::TryStreamExt;
use tokio_postgres::Row;

use super::backend::{Postgres, commit_in, lease_in, namespace_in, run_in, tally_in};
use super::connection::{Connection, decode};
use super::numbers::{position_of, unsigned};
use crate::Result;
use crate::store::mutation::Mutation::{self, *};
use crate::store::records::{AuditEntries, Changes, JournalEntry};

type Read = fn(&Row) -> Result<Mutation>;

/// Other stores order the journal and the audit record by commit, so their positions become the numbers of commits.
const TABLES: [(&str, Read); 18] = [
    ("SELECT run, last, record FROM change", |row| {
        let Changes { changes } = decode(row, "record")?;
        let after = unsigned(row, "last")?.saturating_sub(changes.len() as u64);
        Ok(AddChanges { run: run_in(row)?, after, changes })
    }),
    ("SELECT id AS run, is_admitted, header, summary FROM run", |row| {
        let header = Box::new(decode(row, "header")?);
        Ok(AddRun {
            run: run_in(row)?,
            header,
            summary: decode(row, "summary")?,
            is_admitted: row.try_get("is_admitted")?,
        })
    }),
    ("SELECT * FROM deleted_run", |row| Ok(AddDeletedRun { run: run_in(row)?, summary: decode(row, "record")? })),
    ("SELECT * FROM log", |row| {
        Ok(PutLog { run: run_in(row)?, name: row.try_get("name")?, log: decode(row, "record")? })
    }),
    ("SELECT * FROM checkpoint", |row| {
        let index = unsigned(row, "index")?;
        Ok(PutCheckpoint { run: run_in(row)?, task: row.try_get("task")?, index, value: decode(row, "record")? })
    }),
    ("SELECT * FROM entry", |row| {
        Ok(AddEntry { run: run_in(row)?, conversation: row.try_get("conversation")?, entry: decode(row, "record")? })
    }),
    ("SELECT * FROM session", |row| Ok(PutSession { run: run_in(row)?, session: decode(row, "record")? })),
    ("SELECT * FROM key_use", |row| {
        let position = position_of(row.try_get("position")?);
        Ok(AddKeyUse { key: row.try_get("key")?, position, used: decode(row, "record")? })
    }),
    ("SELECT * FROM cached", |row| Ok(PutCached { key: row.try_get("key")?, result: decode(row, "record")? })),
    ("SELECT * FROM rate_start", |row| Ok(PutRateStart { lease: lease_in(row)?, start: decode(row, "record")? })),
    ("SELECT record FROM schedule", |row| Ok(PutSchedule(decode(row, "record")?))),
    ("SELECT record FROM workflow_version", |row| Ok(AddVersion(decode(row, "record")?))),
    ("SELECT record FROM quota", |row| Ok(PutQuota(decode(row, "record")?))),
    ("SELECT * FROM tally", |row| Ok(AddToTally(tally_in(row)?))),
    ("SELECT record FROM secret", |row| Ok(PutSecret(decode(row, "record")?))),
    ("SELECT record FROM token", |row| Ok(PutToken(decode(row, "record")?))),
    ("SELECT 0::int8 AS epoch, position AS number, record FROM journal", |row| {
        Ok(AddToJournal { commit: commit_in(row)?, spans: decode::<JournalEntry>(row, "record")?.spans })
    }),
    ("SELECT namespace, 0::int8 AS epoch, position AS number, record FROM audit", |row| {
        let AuditEntries { entries } = decode(row, "record")?;
        Ok(AddAudit { namespace: namespace_in(row)?, commit: commit_in(row)?, entries })
    }),
];

impl Postgres {
    /// Each call of `give` gets the mutations of one record.
    pub async fn export(&self, mut give: impl FnMut(Vec<Mutation>) -> Result<()>) -> Result<()> {
        let connection = Connection::open(&self.url).await?;
        let client = &connection.client;
        client.batch_execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY").await?;
        for (sql, read) in TABLES {
            let mut rows = std::pin::pin!(client.query_raw(sql, [0; 0]).await?);
            while let Some(row) = rows.try_next().await? {
                give(with_its_end(read(&row)?))?;
            }
        }
        let longest = client.query_one("SELECT coalesce(max(lease_ms), 0) AS lease_ms FROM namespace", &[]).await?;
        give(vec![PutLongestLease(Duration::from_millis(unsigned(&longest, "lease_ms")?))])
    }
}

fn with_its_end(mutation: Mutation) -> Vec<Mutation> {
    let has_ended = |summary: &RunSummary| summary.status().has_ended();
    let end = match &mutation {
        AddRun { run, summary, .. } if has_ended(summary) => {
            Some(EndRun { run: run.clone(), summary: summary.clone() })
        }
        _ => None,
    };
    [mutation].into_iter().chain(end).collect()
}

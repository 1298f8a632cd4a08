//! Finds the settings of a database under which it can lose a commit that it has acknowledged.

use droveway_proto::v1::Database;
use tokio_postgres::Row;

use super::backend::Postgres;
use super::connection::Connection;
use super::numbers::unsigned;
use super::url::DatabaseUrl;
use crate::{Error, Result};

/// A user without pg_monitor sees a row for each standby, and nothing in it. `synchronous_commit` does not count, since
/// each connection sets it for itself.
const SETTINGS: &str = "
    SELECT current_setting('server_version') AS version, current_setting('fsync')::bool AS syncs,
        current_setting('full_page_writes')::bool AS writes_full_pages,
        current_setting('synchronous_standby_names') <> '' AS waits_for_a_standby,
        (SELECT count(*) FROM pg_stat_replication) AS standbys";

pub async fn inspect(url: &DatabaseUrl) -> Result<Database> {
    judge(&Connection::open(url).await?.client.query_one(SETTINGS, &[]).await?)
}

fn judge(row: &Row) -> Result<Database> {
    let waits_for_a_standby: bool = row.try_get("waits_for_a_standby")?;
    let standbys = unsigned(row, "standbys")? as u32;
    let risks = [
        (!row.try_get::<_, bool>("syncs")?, "fsync is off, so a power cut loses commits and can damage the database"),
        (
            !row.try_get::<_, bool>("writes_full_pages")?,
            "full_page_writes is off, so a power cut can damage the database",
        ),
        (
            standbys > 0 && !waits_for_a_standby,
            "synchronous_standby_names is empty, so promoting a standby loses the commits that it has not received",
        ),
        (
            standbys == 0 && waits_for_a_standby,
            "synchronous_standby_names is set and no standby is attached, so every commit waits",
        ),
    ];
    Ok(Database {
        version: row.try_get("version")?,
        risks: risks.into_iter().filter(|(holds, _)| *holds).map(|(_, risk)| risk.to_owned()).collect(),
        standbys,
    })
}

impl Postgres {
    pub async fn inspect(&self) -> Result<Database> {
        judge(self.pool.query_once(SETTINGS, &[]).await?.first().ok_or(Error::Stopping)?)
    }
}

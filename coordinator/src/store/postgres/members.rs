//! [`Membership`] on PostgreSQL, and what else the members tell each other.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::backend::{Postgres, namespace_in};
use super::numbers::{signed, unsigned};
use super::url::application_name;
use crate::namespace::Namespace;
use crate::store::membership::{Member, Membership, Ownership, View};
use crate::{Error, Result};

/// It has a row even if no member is left. Sums of numbers that only grow serve as versions, so no row is written by all.
const POLL: &str = "
    SELECT epoch, address, version, is_leaving, (SELECT max(number) FROM beat WHERE member = epoch) AS beat, versions.*
    FROM (
        SELECT (SELECT coalesce(max(member), 0) FROM beat) AS newest_member,
            (SELECT concat_ws(' ', count(*), count(owner), sum(epoch)) FROM namespace) AS namespaces,
            (SELECT concat(sum(revision)) FROM token) AS tokens
    ) versions LEFT JOIN member ON true";

const ASSIGN: &str = "
    INSERT INTO namespace AS old (name, owner, epoch, lease_ms)
    SELECT name, member.epoch, new_epoch(0), lease_ms
    FROM unnest($1::text[], $2::int8[]) new (name, owner) JOIN member ON member.epoch = new.owner
    ORDER BY name FOR KEY SHARE OF member
    ON CONFLICT (name) DO UPDATE SET
        owner = excluded.owner, epoch = new_epoch(old.epoch), previous_epoch = old.epoch, lease_ms = excluded.lease_ms,
        earlier_leases_ms = greatest(
            old.lease_ms, old.earlier_leases_ms - greatest(0, extract(epoch FROM now() - old.assigned_at) * 1000)),
        assigned_at = now()
    WHERE old.owner IS NULL";

/// It ends only one that the server has long been waiting for. One that is at work is left alone, however large its commit.
const END_STUCK: &str = "
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE application_name = $1 AND backend_xid IS NOT NULL AND wait_event_type = 'Client' AND state_change < now() - interval '2 s'";

impl Postgres {
    async fn ownerships(&self) -> Result<BTreeMap<Namespace, Ownership>> {
        let sql = "SELECT name AS namespace, owner, epoch, previous_epoch, earlier_leases_ms FROM namespace";
        let mut namespaces = BTreeMap::new();
        for row in self.membership.query_once(sql, &[]).await? {
            let ownership = Ownership {
                owner: row.try_get::<_, Option<i64>>("owner")?.map(i64::unsigned_abs),
                epoch: unsigned(&row, "epoch")?,
                previous_epoch: unsigned(&row, "previous_epoch")?,
                earlier_leases: Duration::from_millis(unsigned(&row, "earlier_leases_ms")?),
            };
            namespaces.insert(namespace_in(&row)?, ownership);
        }
        Ok(namespaces)
    }

    async fn try_to_evict(&self, member: u64, beat: u64) -> Result<bool> {
        let rows = self.membership.query_once("SELECT evict($1, $2)", &[&signed(member), &signed(beat)]).await?;
        Ok(rows.first().map_or(Ok(false), |row| row.try_get(0))?)
    }

    /// While any member says so, no member removes a blob.
    pub async fn set_copying(&self, is_copying: bool) -> Result<()> {
        let sql = "UPDATE member SET is_copying = $2 WHERE epoch = $1 RETURNING epoch";
        let rows = self.pool.query(sql, &[&self.epoch(), &is_copying]).await?;
        if rows.is_empty() { Err(Error::Evicted) } else { Ok(()) }
    }

    pub async fn is_anyone_copying(&self) -> Result<bool> {
        Ok(!self.pool.query("SELECT FROM member WHERE is_copying", &[]).await?.is_empty())
    }

    /// Leaves this member's report, and returns the latest of each other.
    pub async fn exchange_reports(&self, own: &[u8]) -> Result<Vec<Vec<u8>>> {
        let sql = "WITH own AS (INSERT INTO report VALUES ($1, $2) ON CONFLICT (member) DO UPDATE SET record = $2)
                   SELECT record FROM report WHERE member <> $1";
        let rows = self.pool.query_once(sql, &[&self.epoch(), &own]).await?;
        rows.iter().map(|row| Ok(row.try_get("record")?)).collect()
    }
}

#[async_trait]
impl Membership for Postgres {
    async fn view(&self, known: &View) -> Result<View> {
        let mut view = View { namespaces: Arc::clone(&known.namespaces), ..View::default() };
        for row in self.membership.query_once(POLL, &[]).await? {
            view.newest_member = unsigned(&row, "newest_member")?;
            view.namespaces_version = row.try_get("namespaces")?;
            view.tokens_version = row.try_get("tokens")?;
            let Some(epoch) = row.try_get::<_, Option<i64>>("epoch")? else { continue };
            let member = Member {
                address: row.try_get("address")?,
                version: row.try_get("version")?,
                beat: unsigned(&row, "beat")?,
                is_leaving: row.try_get("is_leaving")?,
            };
            view.members.insert(epoch.unsigned_abs(), member);
        }
        if view.namespaces_version != known.namespaces_version {
            view.namespaces = Arc::new(self.ownerships().await?);
        }
        Ok(view)
    }

    async fn evict(&self, member: u64, beat: u64) -> Result<bool> {
        match self.try_to_evict(member, beat).await {
            // It may have frozen in the middle of a commit, which holds its row.
            Err(Error::DatabaseAway(_)) => {
                self.membership.query_once(END_STUCK, &[&application_name(member)]).await?;
                self.try_to_evict(member, beat).await
            }
            evicted => evicted,
        }
    }

    async fn assign(&self, owners: &[(Namespace, u64)]) -> Result<()> {
        let names: Vec<&str> = owners.iter().map(|(namespace, _)| &**namespace).collect();
        let members: Vec<i64> = owners.iter().map(|(_, member)| signed(*member)).collect();
        self.pool.query_once(ASSIGN, &[&names, &members]).await.map(drop)
    }

    async fn announce_leaving(&self) -> Result<()> {
        self.pool.query_once("UPDATE member SET is_leaving = true WHERE epoch = $1", &[&self.epoch()]).await.map(drop)
    }

    async fn leave(&self) -> Result<()> {
        self.pool.query_once("DELETE FROM member WHERE epoch = $1", &[&self.epoch()]).await.map(drop)
    }
}

//! Applies a group of commits as one transaction, whose statements are all sent before any answer is awaited.

use std::collections::BTreeMap;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryFutureExt};
use tokio_postgres::Client;
use tokio_postgres::error::SqlState;

use super::connection::{Connection, RETRY_PAUSE, moved};
use super::last_commit::LastCommit;
use super::numbers::{signed, unsigned};
use super::statements::Statement;
use super::url::DatabaseUrl;
use super::writes::Write;
use crate::store::fence::{Standing, Verdict, verdict};
use crate::store::mutation::CommitId;
use crate::store::storage::check_fence;
use crate::{Error, Result};

/// What `fence` in the schema fails with.
const REFUSED: &str = "DW001";

/// A connection that broke on the way may still be open at the server, in the middle of its transaction.
const END_EARLIER_TRIES: &str = "
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE application_name = current_setting('application_name') AND pid <> pg_backend_pid() AND backend_xid IS NOT NULL";

type Answer = Result<(), tokio_postgres::Error>;

/// The statements of one connection.
#[derive(Default)]
pub struct Prepared(BTreeMap<Statement, tokio_postgres::Statement>);

impl Prepared {
    pub async fn prepare(&mut self, client: &Client, writes: &[Write]) -> Answer {
        for Write { statement, .. } in writes {
            if !self.0.contains_key(statement) {
                self.0.insert(*statement, client.prepare(statement.sql()).await?);
            }
        }
        Ok(())
    }

    /// The statement is sent when the future is first polled.
    pub async fn execute(&self, client: &Client, write: &Write) -> Answer {
        client.execute_raw(&self.0[&write.statement], &write.columns).await.map(drop)
    }
}

struct Session {
    connection: Connection,
    fence: Option<tokio_postgres::Statement>,
    prepared: Prepared,
}

pub struct Committer {
    url: DatabaseUrl,
    session: Option<Session>,
    last: CommitId,
    last_with_data: u64,
    note: LastCommit,
}

impl Committer {
    pub fn new(url: DatabaseUrl, epoch: u64, note: LastCommit) -> Self {
        Self { url, session: None, last: CommitId { epoch, number: 0 }, last_with_data: 0, note }
    }

    /// It waits out any outage. It is never cancelled for being slow, since that could pass for success.
    pub async fn commit(&mut self, commit: CommitId, writes: &[Write]) -> Result<()> {
        check_fence(self.last, commit)?;
        loop {
            match self.at_the_primary(|session| session.send(commit, writes).boxed()).await {
                Ok(()) => break,
                Err(Error::DatabaseAway(cause)) => {
                    tracing::warn!("a commit has failed, and waits for the database: {cause}")
                }
                Err(error) => return Err(error),
            }
            match verdict(self.standing().await, commit.number, self.last_with_data) {
                Verdict::Applied => break,
                Verdict::SendAgain => {}
                Verdict::Evicted => return Err(Error::Evicted),
                Verdict::GoneBack => {
                    return Err(self.note.report_loss(CommitId { number: self.last_with_data, ..commit }));
                }
            }
        }
        self.last = commit;
        if !writes.is_empty() {
            self.last_with_data = commit.number;
            self.note.note(commit);
        }
        Ok(())
    }

    /// Asks on a new connection, until it gets an answer.
    async fn standing(&mut self) -> Standing {
        let epoch = signed(self.last.epoch);
        loop {
            tokio::time::sleep(RETRY_PAUSE).await;
            match self.at_the_primary(|session| session.standing(epoch).boxed()).await {
                Ok(standing) => {
                    tracing::info!("the database answers");
                    return standing;
                }
                Err(error) => tracing::debug!(%error, "the database does not answer"),
            }
        }
    }

    /// `work` hands its session back if it succeeds.
    async fn at_the_primary<'a, T>(
        &mut self,
        work: impl FnOnce(Session) -> BoxFuture<'a, Result<(T, Session)>>,
    ) -> Result<T> {
        let session = match self.session.take() {
            Some(session) => session,
            None => {
                Session { connection: Connection::open(&self.url).await?, fence: None, prepared: Prepared::default() }
            }
        };
        let opened_at = session.connection.opened_at;
        let (answer, session) = tokio::select! {
            biased;
            done = work(session) => done?,
            () = self.url.hosts.until_moved_since(opened_at) => return Err(moved()),
        };
        session.connection.check_replicated()?;
        self.session = Some(session);
        Ok(answer)
    }
}

impl Session {
    async fn send(mut self, commit: CommitId, writes: &[Write]) -> Result<((), Self)> {
        match self.try_to_send(commit, writes).await {
            Ok(()) => Ok(((), self)),
            // The member's standing will tell why.
            Err(error) if error.code().is_some_and(|state| state.code() == REFUSED) || lacks_the_schema(&error) => {
                Err(Error::DatabaseAway("it has refused the commit".to_owned()))
            }
            Err(error) => Err(error.into()),
        }
    }

    async fn try_to_send(&mut self, commit: CommitId, writes: &[Write]) -> Answer {
        let client = &self.connection.client;
        let fence = match &self.fence {
            Some(fence) => fence,
            None => self.fence.insert(client.prepare("SELECT fence($1, $2)").await?),
        };
        self.prepared.prepare(client, writes).await?;
        let fenced = client.execute_raw(fence, [signed(commit.epoch), signed(commit.number)]);
        let mut statements = vec![client.batch_execute("BEGIN").boxed(), fenced.map_ok(drop).boxed()];
        statements.extend(writes.iter().map(|write| self.prepared.execute(client, write).boxed()));
        // After a failure, this rolls back.
        statements.push(client.batch_execute("COMMIT").boxed());
        pipeline(statements).await
    }

    /// The lock waits for an earlier try to end. It is also a write, so this commit waits until the standby has that try.
    async fn standing(self, epoch: i64) -> Result<(Standing, Self)> {
        let client = &self.connection.client;
        client.batch_execute(END_EARLIER_TRIES).await?;
        client.batch_execute("BEGIN").await?;
        let locked = match client.query("SELECT FROM member WHERE epoch = $1 FOR NO KEY UPDATE", &[&epoch]).await {
            Err(error) if lacks_the_schema(&error) => {
                return Ok((Standing { is_a_member: false, last_number: 0 }, self));
            }
            locked => locked?,
        };
        let last = client
            .query_one("SELECT coalesce(max(number), 0) AS number FROM beat WHERE member = $1", &[&epoch])
            .await?;
        client.batch_execute("COMMIT").await?;
        Ok((Standing { is_a_member: !locked.is_empty(), last_number: unsigned(&last, "number")? }, self))
    }
}

/// As when an empty database has taken the place of the real one.
fn lacks_the_schema(error: &tokio_postgres::Error) -> bool {
    error.code().is_some_and(|state| [SqlState::UNDEFINED_FUNCTION, SqlState::UNDEFINED_TABLE].contains(state))
}

/// The client sends a statement when its future is first polled. So each is polled once, in order, before any is awaited.
async fn pipeline(statements: Vec<BoxFuture<'_, Answer>>) -> Answer {
    let mut unanswered = Vec::new();
    for mut statement in statements {
        match (&mut statement).now_or_never() {
            Some(answer) => answer?,
            None => unanswered.push(statement),
        }
    }
    for statement in unanswered {
        statement.await?;
    }
    Ok(())
}

//! Fills an empty database, in one transaction.

use super::committing::Prepared;
use super::connection::Connection;
use super::joining::{begin_alone, create_schema, write};
use super::url::DatabaseUrl;
use crate::store::mutation::Mutation;
use crate::{Error, Result};

const MUTATIONS_AT_ONCE: usize = 512;

const ADD_NAMESPACES: &str = r#"
    INSERT INTO namespace (name)
    SELECT namespace COLLATE "default" FROM run UNION SELECT namespace FROM schedule UNION SELECT namespace FROM secret
    UNION SELECT namespace FROM journal ON CONFLICT DO NOTHING;
    UPDATE namespace SET lease_ms = (SELECT longest_lease_ms FROM cluster)"#;

/// No coordinator can join meanwhile, and nothing is left of it unless it is finished.
pub struct Restoring(Connection);

impl Restoring {
    pub async fn begin(url: &DatabaseUrl) -> Result<Self> {
        let connection = Connection::open(url).await?;
        if begin_alone(&connection.client).await? {
            return Err(Error::Invalid(format!("the database at {url} holds a store; restore into a new database")));
        }
        // It waits while the blobs are read.
        connection.client.batch_execute("SET LOCAL idle_in_transaction_session_timeout = 0").await?;
        Ok(Self(connection))
    }

    pub async fn finish(self, tag: &str, mut mutations: impl Iterator<Item = Result<Mutation>>) -> Result<()> {
        let client = &self.0.client;
        create_schema(client, tag).await?;
        let mut prepared = Prepared::default();
        loop {
            let some = mutations.by_ref().take(MUTATIONS_AT_ONCE).collect::<Result<Vec<_>>>()?;
            if some.is_empty() {
                break;
            }
            write(client, &mut prepared, &some).await?;
        }
        client.batch_execute(ADD_NAMESPACES).await?;
        Ok(client.batch_execute("COMMIT").await?)
    }
}

//! Batches, and acts on many runs at once.

use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};

use super::{Client, Connection, Result};
use crate::v1::batches_client::BatchesClient;
use crate::v1::{Batch, BatchRow, ExportBatchRequest, GetBatchRequest, ListBatchesRequest, ManyProgress, ManyRequest};

/// What is done to many runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Cancel,
    Resume,
    Delete,
}

impl Client {
    fn batches(&self) -> BatchesClient<Connection> {
        BatchesClient::new(self.connection()).max_decoding_message_size(usize::MAX)
    }

    /// The newest ones.
    pub async fn list_batches(&self, limit: usize) -> Result<Vec<Batch>> {
        self.items(self.answer(self.batches().list(ListBatchesRequest {}).await)?).take(limit).try_collect().await
    }

    /// By its id, or by the key that it was submitted under.
    pub async fn get_batch(&self, id: &str) -> Result<Batch> {
        self.unless_stuck(|| async { self.answer(self.batches().get(GetBatchRequest { id: id.to_owned() }).await) })
            .await
    }

    /// The batch as it changes, until it has ended. It goes on through outages.
    pub fn watch_batch(&self, id: &str) -> BoxStream<'static, Result<Batch>> {
        let request = GetBatchRequest { id: id.to_owned() };
        let open = move |client: Client, ()| {
            let request = request.clone();
            async move { client.answer(client.batches().watch(request).await) }
        };
        self.resuming((), None, open, |_| ())
    }

    /// Each row once, in order. It goes on through outages.
    pub fn export_batch(&self, id: &str) -> BoxStream<'static, Result<BatchRow>> {
        let id = id.to_owned();
        let open = move |client: Client, first_position| {
            let request = ExportBatchRequest { id: id.clone(), first_position };
            async move { client.answer(client.batches().export(request).await) }
        };
        self.resuming(0, None, open, |row| row.position.saturating_add(1))
    }

    /// The first item says how many runs it will touch. Dropping the stream leaves the rest as they are.
    pub async fn act_on_many(
        &self,
        action: Action,
        request: ManyRequest,
    ) -> Result<BoxStream<'static, Result<ManyProgress>>> {
        let answer = match action {
            Action::Cancel => self.runs().cancel_many(request).await,
            Action::Resume => self.runs().resume_many(request).await,
            Action::Delete => self.runs().delete_many(request).await,
        };
        Ok(self.items(self.answer(answer)?))
    }
}

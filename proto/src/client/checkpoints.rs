use futures_util::TryStreamExt;

use super::{Client, Result};
use crate::v1::{
    ExchangeRequest, ExchangeResponse, Lease, RecallSessionsRequest, RecallSessionsResponse, RecordRequest, Value,
};

#[doc(hidden)]
impl Client {
    pub async fn record(&self, lease: Lease, index: u64, entry: Value) -> Result<()> {
        let request = RecordRequest { lease: Some(lease), index, entry: Some(entry) };
        self.persist(|| async { self.answer(self.workers().record(request.clone()).await).map(drop) }).await
    }

    pub async fn exchange(&self, request: ExchangeRequest) -> Result<ExchangeResponse> {
        self.persist(|| async { self.answer(self.workers().exchange(request.clone()).await) }).await
    }

    pub async fn recall_sessions(&self, request: RecallSessionsRequest) -> Result<RecallSessionsResponse> {
        self.persist(|| async { self.answer(self.workers().recall_sessions(request.clone()).await) }).await
    }

    pub async fn recall(&self, lease: Lease) -> Result<Vec<Value>> {
        self.persist(|| async { self.items(self.answer(self.workers().recall(lease).await)?).try_collect().await })
            .await
    }
}

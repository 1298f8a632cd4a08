use droveway_proto::v1::batches_server::Batches;
use droveway_proto::v1::{Batch, BatchRow, ExportBatchRequest, GetBatchRequest, ListBatchesRequest};
use tonic::Request;

use super::call::{Api, Outgoing, Reply, open, reply, reply_with_all};

#[tonic::async_trait]
impl Batches for Api {
    type ListStream = Outgoing<Batch>;

    async fn list(&self, request: Request<ListBatchesRequest>) -> Reply<Self::ListStream> {
        let (caller, _) = open(request)?;
        reply_with_all(self.0.list_batches(&caller).await?)
    }

    async fn get(&self, request: Request<GetBatchRequest>) -> Reply<Batch> {
        let (caller, request) = open(request)?;
        reply(self.0.get_batch(&caller, &request.id).await?)
    }

    type WatchStream = Outgoing<Batch>;

    async fn watch(&self, request: Request<GetBatchRequest>) -> Reply<Self::WatchStream> {
        let (caller, request) = open(request)?;
        reply_with_all(self.0.watch_batch(&caller, &request.id).await?)
    }

    type ExportStream = Outgoing<BatchRow>;

    async fn export(&self, request: Request<ExportBatchRequest>) -> Reply<Self::ExportStream> {
        let (caller, request) = open(request)?;
        reply_with_all(self.0.export_batch(&caller, request).await?)
    }
}

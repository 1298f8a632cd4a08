use droveway_proto::v1::workers_server::Workers;
use droveway_proto::v1::*;
use tonic::{Request, Streaming};

use super::call::{Api, Outgoing, Reply, incoming, open, reply, reply_with_all};
use crate::Error;

#[tonic::async_trait]
impl Workers for Api {
    type SessionStream = Outgoing<CoordinatorMessage>;

    async fn session(&self, request: Request<Streaming<WorkerMessage>>) -> Reply<Self::SessionStream> {
        let (caller, request) = open(request)?;
        reply_with_all(self.0.connect_worker(&caller, incoming("the session", request)).await?)
    }

    async fn record(&self, request: Request<RecordRequest>) -> Reply<RecordResponse> {
        let (caller, request) = open(request)?;
        self.0.record(&caller, request).await?;
        reply(RecordResponse {})
    }

    type RecallStream = Outgoing<Value>;

    async fn recall(&self, request: Request<Lease>) -> Reply<Self::RecallStream> {
        let (caller, request) = open(request)?;
        reply_with_all(self.0.recall(&caller, request).await?)
    }

    async fn exchange(&self, request: Request<ExchangeRequest>) -> Reply<ExchangeResponse> {
        let (caller, request) = open(request)?;
        reply(self.0.exchange(&caller, request).await?)
    }

    async fn recall_sessions(&self, request: Request<RecallSessionsRequest>) -> Reply<RecallSessionsResponse> {
        let (caller, request) = open(request)?;
        reply(RecallSessionsResponse { sessions: self.0.recall_sessions(&caller, request).await? })
    }

    async fn append_log(&self, request: Request<AppendLogRequest>) -> Reply<AppendLogResponse> {
        let (caller, request) = open(request)?;
        match self.0.append_log(&caller, request).await {
            // The whole log comes with the result, so this call is not worth another try.
            Err(error @ Error::LeaseNotCurrent) => Err(tonic::Status::failed_precondition(error.to_string())),
            length => reply(AppendLogResponse { length: length? }),
        }
    }
}

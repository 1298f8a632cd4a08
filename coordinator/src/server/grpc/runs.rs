use droveway_proto::Action;
use droveway_proto::v1::runs_server::Runs;
use droveway_proto::v1::*;
use tonic::{Request, Streaming};

use super::call::{Api, Outgoing, Reply, incoming, open, reply, reply_with_all};

#[tonic::async_trait]
impl Runs for Api {
    async fn describe(&self, request: Request<DescribeRequest>) -> Reply<DescribeResponse> {
        let (caller, _) = open(request)?;
        reply(self.0.describe(&caller)?)
    }

    async fn submit(&self, request: Request<SubmitRequest>) -> Reply<SubmitResponse> {
        let (caller, request) = open(request)?;
        reply(SubmitResponse { id: self.0.submit(&caller, request).await?.to_string() })
    }

    async fn execute(&self, request: Request<SubmitRequest>) -> Reply<Run> {
        let (caller, request) = open(request)?;
        reply(self.0.execute(&caller, request).await?)
    }

    type SubmitBatchStream = Outgoing<BatchResponse>;

    async fn submit_batch(&self, request: Request<Streaming<BatchRequest>>) -> Reply<Self::SubmitBatchStream> {
        let (caller, request) = open(request)?;
        reply_with_all(self.0.submit_batch(&caller, incoming("the batch", request)).await?)
    }

    async fn get(&self, request: Request<GetRequest>) -> Reply<Run> {
        let (caller, request) = open(request)?;
        reply(self.0.get(&caller, &request.id).await?)
    }

    async fn wait(&self, request: Request<GetRequest>) -> Reply<Run> {
        let (caller, request) = open(request)?;
        reply(self.0.wait(&caller, &request.id).await?)
    }

    type WatchStream = Outgoing<Event>;

    async fn watch(&self, request: Request<WatchRequest>) -> Reply<Self::WatchStream> {
        let (caller, request) = open(request)?;
        reply_with_all(self.0.watch(&caller, request).await?)
    }

    async fn list(&self, request: Request<ListRequest>) -> Reply<ListResponse> {
        let (caller, request) = open(request)?;
        reply(self.0.list(&caller, request).await?)
    }

    async fn cancel(&self, request: Request<CancelRequest>) -> Reply<CancelResponse> {
        let (caller, request) = open(request)?;
        self.0.cancel(&caller, request).await?;
        reply(CancelResponse {})
    }

    async fn resume(&self, request: Request<ResumeRequest>) -> Reply<ResumeResponse> {
        let (caller, request) = open(request)?;
        reply(ResumeResponse { after: self.0.resume(&caller, request).await? })
    }

    async fn decide(&self, request: Request<DecideRequest>) -> Reply<DecideResponse> {
        let (caller, request) = open(request)?;
        self.0.decide(&caller, request).await?;
        reply(DecideResponse {})
    }

    async fn delete(&self, request: Request<GetRequest>) -> Reply<DeleteResponse> {
        let (caller, request) = open(request)?;
        self.0.delete_run(&caller, &request.id).await?;
        reply(DeleteResponse {})
    }

    type CancelManyStream = Outgoing<ManyProgress>;

    async fn cancel_many(&self, request: Request<ManyRequest>) -> Reply<Self::CancelManyStream> {
        let (caller, request) = open(request)?;
        reply_with_all(self.0.act_on_many(&caller, Action::Cancel, request).await?)
    }

    type ResumeManyStream = Outgoing<ManyProgress>;

    async fn resume_many(&self, request: Request<ManyRequest>) -> Reply<Self::ResumeManyStream> {
        let (caller, request) = open(request)?;
        reply_with_all(self.0.act_on_many(&caller, Action::Resume, request).await?)
    }

    type DeleteManyStream = Outgoing<ManyProgress>;

    async fn delete_many(&self, request: Request<ManyRequest>) -> Reply<Self::DeleteManyStream> {
        let (caller, request) = open(request)?;
        reply_with_all(self.0.act_on_many(&caller, Action::Delete, request).await?)
    }

    type LogsStream = Outgoing<LogChunk>;

    async fn logs(&self, request: Request<LogsRequest>) -> Reply<Self::LogsStream> {
        let (caller, request) = open(request)?;
        reply_with_all(self.0.logs(&caller, request).await?)
    }

    async fn get_task(&self, request: Request<GetTaskRequest>) -> Reply<Task> {
        let (caller, request) = open(request)?;
        reply(self.0.task(&caller, &request.id, &request.path).await?)
    }

    type ListArtifactsStream = Outgoing<Artifact>;

    async fn list_artifacts(&self, request: Request<ListArtifactsRequest>) -> Reply<Self::ListArtifactsStream> {
        let (caller, request) = open(request)?;
        reply_with_all(self.0.artifacts(&caller, &request.id).await?)
    }
}

use droveway_proto::v1::sessions_server::Sessions;
use droveway_proto::v1::*;
use tonic::Request;

use super::call::{Api, Outgoing, Reply, open, reply, reply_with_all};

#[tonic::async_trait]
impl Sessions for Api {
    async fn create(&self, request: Request<CreateSessionRequest>) -> Reply<Session> {
        let (caller, request) = open(request)?;
        reply(self.0.create_session(&caller, request).await?)
    }

    async fn list(&self, request: Request<ListSessionsRequest>) -> Reply<ListSessionsResponse> {
        let (caller, request) = open(request)?;
        reply(ListSessionsResponse { sessions: self.0.list_sessions(&caller, request).await? })
    }

    async fn get(&self, request: Request<Target>) -> Reply<Conversation> {
        let (caller, request) = open(request)?;
        reply(self.0.conversation(&caller, request).await?)
    }

    async fn send(&self, request: Request<SendRequest>) -> Reply<Accepted> {
        let (caller, request) = open(request)?;
        self.0.send_message(&caller, request).await?;
        reply(Accepted {})
    }

    async fn change_queue(&self, request: Request<ChangeQueueRequest>) -> Reply<Accepted> {
        let (caller, request) = open(request)?;
        self.0.change_queue(&caller, request).await?;
        reply(Accepted {})
    }

    async fn answer(&self, request: Request<AnswerRequest>) -> Reply<Accepted> {
        let (caller, request) = open(request)?;
        self.0.answer(&caller, request).await?;
        reply(Accepted {})
    }

    async fn stop(&self, request: Request<StopRequest>) -> Reply<Accepted> {
        let (caller, request) = open(request)?;
        self.0.stop_agent(&caller, request).await?;
        reply(Accepted {})
    }

    type WatchStream = Outgoing<AgentEvent>;

    async fn watch(&self, request: Request<WatchSessionRequest>) -> Reply<Self::WatchStream> {
        let (caller, request) = open(request)?;
        reply_with_all(self.0.watch_agent(&caller, request).await?)
    }

    async fn fork(&self, request: Request<GetRequest>) -> Reply<Session> {
        let (caller, request) = open(request)?;
        reply(self.0.fork_session(&caller, &request.id).await?)
    }

    async fn delete(&self, request: Request<GetRequest>) -> Reply<DeleteResponse> {
        let (caller, request) = open(request)?;
        self.0.delete_session(&caller, &request.id).await?;
        reply(DeleteResponse {})
    }
}

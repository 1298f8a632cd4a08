use futures_util::stream::BoxStream;

use super::{Client, Connection, Result};
use crate::v1::sessions_client::SessionsClient;
use crate::v1::*;

impl Client {
    fn sessions(&self) -> SessionsClient<Connection> {
        SessionsClient::new(self.connection()).max_decoding_message_size(usize::MAX)
    }

    pub async fn create_session(&self, request: CreateSessionRequest) -> Result<Session> {
        self.answer(self.sessions().create(request).await)
    }

    pub async fn list_sessions(&self, request: ListSessionsRequest) -> Result<Vec<Session>> {
        Ok(self.answer(self.sessions().list(request).await)?.sessions)
    }

    pub async fn fork_session(&self, id: &str) -> Result<Session> {
        self.answer(self.sessions().fork(GetRequest { id: id.to_owned() }).await)
    }

    pub async fn delete_session(&self, id: &str) -> Result<()> {
        self.answer(self.sessions().delete(GetRequest { id: id.to_owned() }).await).map(drop)
    }

    pub async fn conversation(&self, target: &Target) -> Result<Conversation> {
        self.persist(|| async { self.answer(self.sessions().get(target.clone()).await) }).await
    }

    pub async fn send(&self, request: SendRequest) -> Result<()> {
        self.answer(self.sessions().send(request).await).map(drop)
    }

    pub async fn change_queue(&self, request: ChangeQueueRequest) -> Result<()> {
        self.answer(self.sessions().change_queue(request).await).map(drop)
    }

    pub async fn answer_agent(&self, request: AnswerRequest) -> Result<()> {
        self.answer(self.sessions().answer(request).await).map(drop)
    }

    pub async fn stop_agent(&self, request: StopRequest) -> Result<()> {
        self.answer(self.sessions().stop(request).await).map(drop)
    }

    /// Each event after the id `after`, once and in order, through outages.
    pub fn watch_agent(&self, request: WatchSessionRequest) -> BoxStream<'static, Result<AgentEvent>> {
        let first = request.after;
        let open = move |client: Client, after| {
            let request = WatchSessionRequest { after, ..request.clone() };
            async move { client.answer(client.sessions().watch(request).await) }
        };
        self.resuming(first, None, open, |event| event.id)
    }
}

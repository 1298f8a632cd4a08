use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};

use super::submit::or_random;
use super::{Client, Connection, Result};
use crate::v1::operations_client::OperationsClient;
use crate::v1::*;

impl Client {
    fn operations(&self) -> OperationsClient<Connection> {
        OperationsClient::new(self.connection())
    }

    pub async fn list_coordinators(&self) -> Result<ListCoordinatorsResponse> {
        self.answer(self.operations().list_coordinators(ListCoordinatorsRequest {}).await)
    }

    pub async fn list_workers(&self) -> Result<Vec<Worker>> {
        Ok(self.answer(self.operations().list_workers(ListWorkersRequest {}).await)?.workers)
    }

    /// Returns the workers that the request names.
    pub async fn drain_worker(&self, request: DrainWorkerRequest) -> Result<Vec<Worker>> {
        Ok(self.answer(self.operations().drain_worker(request).await)?.workers)
    }

    pub async fn apply_schedule(&self, workflow: Workflow) -> Result<Schedule> {
        self.answer(self.operations().apply_schedule(workflow).await)
    }

    /// Stores the workflow's next version, which `Submission::stored`, a `call` and `POST /hooks/NAME` can start.
    pub async fn register(&self, workflow: Workflow) -> Result<Schedule> {
        self.answer(self.operations().register(workflow).await)
    }

    /// The newest version of each; or, unless `name` is empty, all versions of that one.
    pub async fn list_workflows(&self, name: &str) -> Result<Vec<StoredWorkflow>> {
        let request = ListWorkflowsRequest { name: name.to_owned() };
        self.items(self.answer(self.operations().list_workflows(request).await)?).try_collect().await
    }

    /// `name` is `NAME` or `NAME:VERSION`.
    pub async fn get_workflow(&self, name: &str) -> Result<StoredWorkflow> {
        let mut operations = self.operations().max_decoding_message_size(usize::MAX);
        self.answer(operations.get_workflow(GetWorkflowRequest { name: name.to_owned() }).await)
    }

    /// Returns the run's id.
    pub async fn run_schedule(&self, name: &str) -> Result<String> {
        let request = RunScheduleRequest { name: name.to_owned(), key: or_random(String::new())? };
        Ok(self.persist(|| async { self.answer(self.operations().run_schedule(request.clone()).await) }).await?.id)
    }

    pub async fn backfill_schedule(&self, request: BackfillRequest) -> Result<BackfillResponse> {
        let request = BackfillRequest { key: or_random(request.key)?, ..request };
        self.persist(|| async { self.answer(self.operations().backfill_schedule(request.clone()).await) }).await
    }

    pub async fn set_quota(&self, request: SetQuotaRequest) -> Result<Quota> {
        self.answer(self.operations().set_quota(request).await)
    }

    pub async fn list_quotas(&self) -> Result<Vec<Quota>> {
        Ok(self.answer(self.operations().list_quotas(ListQuotasRequest {}).await)?.quotas)
    }

    pub async fn list_schedules(&self) -> Result<Vec<Schedule>> {
        Ok(self.answer(self.operations().list_schedules(ListSchedulesRequest {}).await)?.schedules)
    }

    pub async fn pause_schedule(&self, request: PauseScheduleRequest) -> Result<Schedule> {
        self.answer(self.operations().pause_schedule(request).await)
    }

    pub async fn delete_schedule(&self, name: &str) -> Result<Schedule> {
        self.answer(self.operations().delete_schedule(DeleteScheduleRequest { name: name.to_owned() }).await)
    }

    pub async fn set_secret(&self, name: &str, value: &str) -> Result<Secret> {
        self.answer(
            self.operations().set_secret(SetSecretRequest { name: name.to_owned(), value: value.to_owned() }).await,
        )
    }

    pub async fn list_secrets(&self) -> Result<Vec<Secret>> {
        Ok(self.answer(self.operations().list_secrets(ListSecretsRequest {}).await)?.secrets)
    }

    pub async fn delete_secret(&self, name: &str) -> Result<Secret> {
        self.answer(self.operations().delete_secret(DeleteSecretRequest { name: name.to_owned() }).await)
    }

    pub async fn create_token(&self, request: CreateTokenRequest) -> Result<CreateTokenResponse> {
        self.answer(self.operations().create_token(request).await)
    }

    pub async fn list_tokens(&self) -> Result<Vec<Token>> {
        Ok(self.answer(self.operations().list_tokens(ListTokensRequest {}).await)?.tokens)
    }

    pub async fn reinstate_tokens(&self, request: ReinstateTokensRequest) -> Result<Vec<Token>> {
        Ok(self.answer(self.operations().reinstate_tokens(request).await)?.tokens)
    }

    pub async fn revoke_token(&self, name: &str) -> Result<Token> {
        self.answer(self.operations().revoke_token(RevokeTokenRequest { name: name.to_owned() }).await)
    }

    pub async fn audit(&self, request: ListAuditRequest) -> Result<BoxStream<'static, Result<AuditEntry>>> {
        Ok(self.items(self.answer(self.operations().list_audit(request).await)?))
    }

    /// The bytes of a backup file.
    pub async fn backup(&self) -> Result<BoxStream<'static, Result<Bytes>>> {
        Ok(self.items(self.answer(self.operations().backup(BackupRequest {}).await)?).map_ok(|part| part.data).boxed())
    }
}

use droveway_proto::v1::operations_server::Operations;
use droveway_proto::v1::*;
use tonic::Request;

use super::call::{Api, Outgoing, Reply, open, reply, reply_with_all};
use crate::schedules::Registration;

#[tonic::async_trait]
impl Operations for Api {
    async fn list_coordinators(&self, request: Request<ListCoordinatorsRequest>) -> Reply<ListCoordinatorsResponse> {
        let (caller, _) = open(request)?;
        reply(self.0.list_coordinators(&caller).await?)
    }

    async fn list_workers(&self, request: Request<ListWorkersRequest>) -> Reply<ListWorkersResponse> {
        let (caller, _) = open(request)?;
        reply(ListWorkersResponse { workers: self.0.list_workers(&caller)? })
    }

    async fn drain_worker(&self, request: Request<DrainWorkerRequest>) -> Reply<ListWorkersResponse> {
        let (caller, request) = open(request)?;
        reply(ListWorkersResponse { workers: self.0.drain_worker(&caller, request).await? })
    }

    async fn apply_schedule(&self, request: Request<Workflow>) -> Reply<Schedule> {
        let (caller, request) = open(request)?;
        reply(self.0.register(caller, request, Registration::Schedule).await?)
    }

    async fn register(&self, request: Request<Workflow>) -> Reply<Schedule> {
        let (caller, request) = open(request)?;
        reply(self.0.register(caller, request, Registration::Workflow).await?)
    }

    type ListWorkflowsStream = Outgoing<StoredWorkflow>;

    async fn list_workflows(&self, request: Request<ListWorkflowsRequest>) -> Reply<Self::ListWorkflowsStream> {
        let (caller, request) = open(request)?;
        reply_with_all(self.0.list_workflows(&caller, &request.name).await?)
    }

    async fn get_workflow(&self, request: Request<GetWorkflowRequest>) -> Reply<StoredWorkflow> {
        let (caller, request) = open(request)?;
        reply(self.0.get_workflow(&caller, &request.name).await?)
    }

    async fn run_schedule(&self, request: Request<RunScheduleRequest>) -> Reply<SubmitResponse> {
        let (caller, request) = open(request)?;
        reply(SubmitResponse { id: self.0.run_schedule(caller, request).await?.to_string() })
    }

    async fn backfill_schedule(&self, request: Request<BackfillRequest>) -> Reply<BackfillResponse> {
        let (caller, request) = open(request)?;
        reply(self.0.backfill_schedule(caller, request).await?)
    }

    async fn set_quota(&self, request: Request<SetQuotaRequest>) -> Reply<Quota> {
        let (caller, request) = open(request)?;
        reply(self.0.set_quota(&caller, request).await?)
    }

    async fn list_quotas(&self, request: Request<ListQuotasRequest>) -> Reply<ListQuotasResponse> {
        let (caller, _) = open(request)?;
        reply(ListQuotasResponse { quotas: self.0.list_quotas(&caller).await? })
    }

    async fn list_schedules(&self, request: Request<ListSchedulesRequest>) -> Reply<ListSchedulesResponse> {
        let (caller, _) = open(request)?;
        reply(ListSchedulesResponse { schedules: self.0.list_schedules(&caller).await? })
    }

    async fn pause_schedule(&self, request: Request<PauseScheduleRequest>) -> Reply<Schedule> {
        let (caller, request) = open(request)?;
        reply(self.0.pause_schedule(caller, request).await?)
    }

    async fn delete_schedule(&self, request: Request<DeleteScheduleRequest>) -> Reply<Schedule> {
        let (caller, request) = open(request)?;
        reply(self.0.delete_schedule(caller, request.name).await?)
    }

    async fn set_secret(&self, request: Request<SetSecretRequest>) -> Reply<Secret> {
        let (caller, request) = open(request)?;
        reply(self.0.set_secret(caller, request).await?)
    }

    async fn list_secrets(&self, request: Request<ListSecretsRequest>) -> Reply<ListSecretsResponse> {
        let (caller, _) = open(request)?;
        reply(ListSecretsResponse { secrets: self.0.list_secrets(&caller).await? })
    }

    async fn delete_secret(&self, request: Request<DeleteSecretRequest>) -> Reply<Secret> {
        let (caller, request) = open(request)?;
        reply(self.0.delete_secret(caller, request.name).await?)
    }

    async fn create_token(&self, request: Request<CreateTokenRequest>) -> Reply<CreateTokenResponse> {
        let (caller, request) = open(request)?;
        reply(self.0.create_token(caller, request).await?)
    }

    async fn list_tokens(&self, request: Request<ListTokensRequest>) -> Reply<ListTokensResponse> {
        let (caller, _) = open(request)?;
        reply(ListTokensResponse { tokens: self.0.list_tokens(&caller)? })
    }

    async fn revoke_token(&self, request: Request<RevokeTokenRequest>) -> Reply<Token> {
        let (caller, request) = open(request)?;
        reply(self.0.revoke_token(caller, request.name).await?)
    }

    async fn reinstate_tokens(&self, request: Request<ReinstateTokensRequest>) -> Reply<ListTokensResponse> {
        let (caller, request) = open(request)?;
        reply(ListTokensResponse { tokens: self.0.reinstate_tokens(caller, request).await? })
    }

    type ListAuditStream = Outgoing<AuditEntry>;

    async fn list_audit(&self, request: Request<ListAuditRequest>) -> Reply<Self::ListAuditStream> {
        let (caller, request) = open(request)?;
        reply_with_all(self.0.list_audit(&caller, request.run)?)
    }

    type BackupStream = Outgoing<BackupResponse>;

    async fn backup(&self, request: Request<BackupRequest>) -> Reply<Self::BackupStream> {
        let (caller, _) = open(request)?;
        reply_with_all(self.0.backup(&caller).await?)
    }
}

use droveway_proto::v1::operations_server::Operations;
use droveway_proto::v1::*;
use tonic::{Request, Response};

use super::{Api, Items, Reply, allowed, produced, to_the_end};
use crate::access::Right;
use crate::store::{Commit, Store};
use crate::{Error, backup};

#[tonic::async_trait]
impl Operations for Api {
    async fn list_workers(&self, request: Request<ListWorkersRequest>) -> Reply<ListWorkersResponse> {
        allowed(request, Right::SeeWorkers)?;
        Ok(Response::new(ListWorkersResponse { workers: self.core.dispatcher.with(|board, _| board.workers()) }))
    }

    async fn drain_worker(&self, request: Request<DrainWorkerRequest>) -> Reply<ListWorkersResponse> {
        let (caller, DrainWorkerRequest { worker, undo }) = allowed(request, Right::Operate)?;
        let workers = self.core.dispatcher.with(|board, now| board.drain(&worker, !undo, now));
        if workers.is_empty() {
            return Err(Error::NotFound(format!("no connected worker has the name or id {worker:?}")).into());
        }
        let act = caller.act_on_the_cluster(if undo { "worker.undrain" } else { "worker.drain" }, &worker);
        self.core.store.commit_and_wait(Commit::noting(act)).await?;
        Ok(Response::new(ListWorkersResponse { workers }))
    }

    async fn apply_schedule(&self, request: Request<Workflow>) -> Reply<Schedule> {
        let (caller, workflow) = allowed(request, Right::Submit)?;
        Ok(Response::new(self.core.schedules.apply(&self.core, &caller, workflow, true).await?))
    }

    async fn register(&self, request: Request<Workflow>) -> Reply<Schedule> {
        let (caller, workflow) = allowed(request, Right::Submit)?;
        Ok(Response::new(self.core.schedules.apply(&self.core, &caller, workflow, false).await?))
    }

    async fn list_schedules(&self, request: Request<ListSchedulesRequest>) -> Reply<ListSchedulesResponse> {
        let (caller, _) = allowed(request, Right::Read)?;
        Ok(Response::new(ListSchedulesResponse { schedules: self.core.schedules.list(&caller.namespace).await? }))
    }

    async fn pause_schedule(&self, request: Request<PauseScheduleRequest>) -> Reply<Schedule> {
        let (caller, PauseScheduleRequest { name, undo }) = allowed(request, Right::Submit)?;
        Ok(Response::new(self.core.schedules.pause(&self.core, &caller, &name, !undo).await?))
    }

    async fn delete_schedule(&self, request: Request<DeleteScheduleRequest>) -> Reply<Schedule> {
        let (caller, request) = allowed(request, Right::Submit)?;
        Ok(Response::new(self.core.schedules.delete(&self.core, &caller, &request.name).await?))
    }

    async fn set_secret(&self, request: Request<SetSecretRequest>) -> Reply<Secret> {
        let (core, (caller, SetSecretRequest { name, value })) = (self.core(), allowed(request, Right::Administer)?);
        Ok(Response::new(to_the_end(async move { core.secrets.set(&caller, &name, &value).await }).await?))
    }

    async fn list_secrets(&self, request: Request<ListSecretsRequest>) -> Reply<ListSecretsResponse> {
        let (caller, _) = allowed(request, Right::Submit)?;
        Ok(Response::new(ListSecretsResponse { secrets: self.core.secrets.list(&caller.namespace) }))
    }

    async fn delete_secret(&self, request: Request<DeleteSecretRequest>) -> Reply<Secret> {
        let (core, (caller, request)) = (self.core(), allowed(request, Right::Administer)?);
        Ok(Response::new(to_the_end(async move { core.secrets.delete(&caller, &request.name).await }).await?))
    }

    async fn create_token(&self, request: Request<CreateTokenRequest>) -> Reply<CreateTokenResponse> {
        let (core, (caller, request)) = (self.core(), allowed(request, Right::Administer)?);
        Ok(Response::new(to_the_end(async move { core.tokens.create(&caller, request).await }).await?))
    }

    async fn list_tokens(&self, request: Request<ListTokensRequest>) -> Reply<ListTokensResponse> {
        let (caller, _) = allowed(request, Right::Administer)?;
        Ok(Response::new(ListTokensResponse { tokens: self.core.tokens.list(&caller) }))
    }

    async fn revoke_token(&self, request: Request<RevokeTokenRequest>) -> Reply<Token> {
        let (core, (caller, request)) = (self.core(), allowed(request, Right::Administer)?);
        Ok(Response::new(to_the_end(async move { core.tokens.revoke(&caller, &request.name).await }).await?))
    }

    async fn reinstate_tokens(&self, request: Request<ReinstateTokensRequest>) -> Reply<ListTokensResponse> {
        let (core, (caller, request)) = (self.core(), allowed(request, Right::Administer)?);
        let tokens = to_the_end(async move { core.tokens.reinstate(&caller, request).await }).await?;
        Ok(Response::new(ListTokensResponse { tokens }))
    }

    type ListAuditStream = Items<AuditEntry>;

    async fn list_audit(&self, request: Request<ListAuditRequest>) -> Reply<Self::ListAuditStream> {
        let (core, (caller, ListAuditRequest { run })) = (self.core(), allowed(request, Right::Administer)?);
        let namespace = caller.namespace.clone();
        produced(caller, 64, |entries| async move {
            let mut before = None;
            loop {
                let namespace = namespace.clone();
                let (page, next) = core.store.read(move |store: &Store| store.audit_page(&namespace, before)).await?;
                core.store.settle().await?;
                for mut entry in page {
                    entry.runs.retain(|id| run.is_empty() || *id == run);
                    if run.is_empty() || !entry.runs.is_empty() {
                        entries.send(Ok(entry)).await.map_err(|_| Error::Stopping)?;
                    }
                }
                let Some(next) = next else { return Ok(()) };
                before = Some(next);
            }
        })
    }

    type BackupStream = Items<BackupResponse>;

    async fn backup(&self, request: Request<BackupRequest>) -> Reply<Self::BackupStream> {
        let (caller, _) = allowed(request, Right::Operate)?;
        self.core.store.commit_and_wait(Commit::noting(caller.act_on_the_cluster("backup", ""))).await?;
        produced(caller, 8, |output| backup::send(self.core(), output))
    }
}

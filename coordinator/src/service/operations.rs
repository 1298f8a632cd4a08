//! Workers, schedules, secrets, tokens, the audit record and backups.

use std::sync::Arc;

use droveway_proto::v1::{
    AuditEntry, BackupResponse, CreateTokenRequest, CreateTokenResponse, DrainWorkerRequest, PauseScheduleRequest,
    ReinstateTokensRequest, Schedule, Secret, SetSecretRequest, Token, Worker, Workflow,
};

use super::context::Service;
use super::streams::{Items, Output, produced, send};
use crate::access::{Caller, Right};
use crate::namespace::Namespace;
use crate::schedules::Registration;
use crate::store::{Commit, Store};
use crate::sync::uncancellable;
use crate::{Error, Result};

const AUDIT_COMMITS_A_PAGE: usize = 64;

impl Service {
    pub fn list_workers(&self, caller: &Caller) -> Result<Vec<Worker>> {
        caller.check(Right::SeeWorkers)?;
        Ok(self.shared.dispatcher.read(|board| board.workers()))
    }

    pub async fn drain_worker(&self, caller: &Caller, request: DrainWorkerRequest) -> Result<Vec<Worker>> {
        caller.check(Right::Operate)?;
        let DrainWorkerRequest { worker, undo } = request;
        let workers = self.shared.dispatcher.with(|board, now| board.drain(&worker, !undo, now));
        if workers.is_empty() {
            return Err(Error::NotFound(format!("no connected worker has the name or id {worker:?}")));
        }
        let act = caller.act_on_the_cluster(if undo { "worker.undrain" } else { "worker.drain" }, &worker);
        self.shared.store.commit_and_wait(Commit::noting(act)).await?;
        Ok(workers)
    }

    pub async fn register(&self, caller: Caller, workflow: Workflow, purpose: Registration) -> Result<Schedule> {
        let scheduler = self.tenant(&caller, Right::Submit).await?.scheduler;
        uncancellable(async move { scheduler.apply(&caller, workflow, purpose).await }).await
    }

    pub async fn list_schedules(&self, caller: &Caller) -> Result<Vec<Schedule>> {
        caller.check(Right::Read)?;
        match self.tenants.get(&caller.namespace) {
            Some(tenant) => tenant.scheduler.list().await,
            None => self.shared.dispatcher.check_open().map(|()| Vec::new()),
        }
    }

    pub async fn pause_schedule(&self, caller: Caller, request: PauseScheduleRequest) -> Result<Schedule> {
        let scheduler = self.tenant(&caller, Right::Submit).await?.scheduler;
        uncancellable(async move { scheduler.pause(&caller, &request.name, !request.undo).await }).await
    }

    pub async fn delete_schedule(&self, caller: Caller, name: String) -> Result<Schedule> {
        let scheduler = self.tenant(&caller, Right::Submit).await?.scheduler;
        uncancellable(async move { scheduler.delete(&caller, &name).await }).await
    }

    pub async fn set_secret(&self, caller: Caller, request: SetSecretRequest) -> Result<Secret> {
        self.tenant(&caller, Right::Administer).await?;
        let secrets = Arc::clone(&self.shared.secrets);
        uncancellable(async move { secrets.set(&caller, &request.name, &request.value).await }).await
    }

    pub async fn list_secrets(&self, caller: &Caller) -> Result<Vec<Secret>> {
        self.tenant(caller, Right::Submit).await?;
        Ok(self.shared.secrets.list(&caller.namespace))
    }

    pub async fn delete_secret(&self, caller: Caller, name: String) -> Result<Secret> {
        self.tenant(&caller, Right::Administer).await?;
        let secrets = Arc::clone(&self.shared.secrets);
        uncancellable(async move { secrets.delete(&caller, &name).await }).await
    }

    pub async fn create_token(&self, caller: Caller, request: CreateTokenRequest) -> Result<CreateTokenResponse> {
        caller.check(Right::Administer)?;
        let tokens = Arc::clone(&self.tokens);
        uncancellable(async move { tokens.create(&caller, request).await }).await
    }

    pub fn list_tokens(&self, caller: &Caller) -> Result<Vec<Token>> {
        caller.check(Right::Administer)?;
        Ok(self.tokens.list(caller))
    }

    pub async fn revoke_token(&self, caller: Caller, name: String) -> Result<Token> {
        caller.check(Right::Administer)?;
        let tokens = Arc::clone(&self.tokens);
        uncancellable(async move { tokens.revoke(&caller, &name).await }).await
    }

    pub async fn reinstate_tokens(&self, caller: Caller, request: ReinstateTokensRequest) -> Result<Vec<Token>> {
        caller.check(Right::Administer)?;
        let tokens = Arc::clone(&self.tokens);
        uncancellable(async move { tokens.reinstate(&caller, request).await }).await
    }

    /// Newest first. Unless `run` is empty, only what concerns that run.
    pub fn list_audit(&self, caller: &Caller, run: String) -> Result<Items<AuditEntry>> {
        caller.check(Right::Administer)?;
        let store = self.shared.store.clone();
        Ok(produced(caller, 64, |entries| send_audit(store, caller.namespace.clone(), run, entries)))
    }

    pub async fn backup(&self, caller: &Caller) -> Result<Items<BackupResponse>> {
        caller.check(Right::Operate)?;
        self.shared.store.commit_and_wait(Commit::noting(caller.act_on_the_cluster("backup", ""))).await?;
        Ok(produced(caller, 8, |output| Arc::clone(&self.backups).send(output)))
    }
}

async fn send_audit(store: Store, namespace: Namespace, run: String, output: Output<AuditEntry>) -> Result<()> {
    let mut before = None;
    loop {
        let page = store.read().audit(&namespace, before, AUDIT_COMMITS_A_PAGE).await?;
        store.settle().await?;
        let Some((oldest, _)) = page.last() else { return Ok(()) };
        before = Some(*oldest);
        for mut entry in page.into_iter().flat_map(|(_, entries)| entries.into_iter().rev()) {
            entry.runs.retain(|id| run.is_empty() || *id == run);
            if run.is_empty() || !entry.runs.is_empty() {
                send(&output, entry).await?;
            }
        }
    }
}

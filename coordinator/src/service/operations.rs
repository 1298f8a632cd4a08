//! Coordinators, workers, secrets, tokens, the audit record and backups.

use std::sync::Arc;
use std::time::Duration;

use droveway_proto::v1::{
    AuditEntry, BackupResponse, Coordinator, CreateTokenRequest, CreateTokenResponse, DrainWorkerRequest,
    ListCoordinatorsResponse, ReinstateTokensRequest, Secret, SetSecretRequest, Token, Worker,
};

use super::context::Service;
use super::streams::{Items, Output, produced, send};
use crate::access::{Caller, Right};
use crate::namespace::Namespace;
use crate::store::{Commit, Store};
use crate::sync::uncancellable;
use crate::{Error, Result};

const AUDIT_COMMITS_A_PAGE: usize = 64;

/// For a drained worker to tell the other coordinators, and to say what it has of theirs.
const DRAIN_SPREADS: Duration = Duration::from_millis(400);

impl Service {
    pub async fn list_coordinators(&self, caller: &Caller) -> Result<ListCoordinatorsResponse> {
        caller.check(Right::SeeWorkers)?;
        match &self.cluster {
            Some(cluster) => cluster.describe().await,
            None => Ok(ListCoordinatorsResponse { coordinators: self.coordinators(), database: None }),
        }
    }

    /// As this coordinator knows them, without a question to the database.
    pub(super) fn coordinators(&self) -> Vec<Coordinator> {
        if let Some(cluster) = &self.cluster {
            return cluster.coordinators();
        }
        let alone = Coordinator {
            id: self.shared.store.identity().epoch,
            version: env!("CARGO_PKG_VERSION").to_owned(),
            namespaces: self.tenants.all().iter().map(|tenant| tenant.runs.namespace.to_string()).collect(),
            ..Coordinator::default()
        };
        vec![alone]
    }

    pub fn list_workers(&self, caller: &Caller) -> Result<Vec<Worker>> {
        caller.check(Right::SeeWorkers)?;
        Ok(self.shared.dispatcher.read(|board| board.workers()))
    }

    pub async fn drain_worker(&self, caller: &Caller, request: DrainWorkerRequest) -> Result<Vec<Worker>> {
        caller.check(Right::Operate)?;
        let DrainWorkerRequest { worker, undo } = request;
        let mut workers = self.shared.dispatcher.with(|board, now| board.drain(&worker, !undo, now));
        if workers.is_empty() {
            return Err(Error::NotFound(format!("no connected worker has the name or id {worker:?}")));
        }
        let act = caller.act_on_the_cluster(if undo { "worker.undrain" } else { "worker.drain" }, &worker);
        self.shared.store.commit_and_wait(Commit::noting(act)).await?;
        if self.cluster.is_some() {
            tokio::time::sleep(DRAIN_SPREADS).await;
            let named = std::mem::replace(&mut workers, self.list_workers(caller)?);
            workers.retain(|worker| named.iter().any(|one| one.id == worker.id));
        }
        Ok(workers)
    }

    pub async fn set_secret(&self, caller: Caller, request: SetSecretRequest) -> Result<Secret> {
        let runs = self.tenant(&caller, Right::Administer).await?.runs;
        uncancellable(async move { runs.shared.secrets.set(&runs.store, &caller, &request.name, &request.value).await })
            .await
    }

    pub async fn list_secrets(&self, caller: &Caller) -> Result<Vec<Secret>> {
        self.tenant(caller, Right::Submit).await?;
        self.shared.secrets.list(&caller.namespace)
    }

    pub async fn delete_secret(&self, caller: Caller, name: String) -> Result<Secret> {
        let runs = self.tenant(&caller, Right::Administer).await?.runs;
        uncancellable(async move { runs.shared.secrets.delete(&runs.store, &caller, &name).await }).await
    }

    /// Of several coordinators, the owner of the default namespace changes the tokens, so that their names stay unique.
    async fn store_for_tokens(&self, caller: &Caller) -> Result<Store> {
        caller.check(Right::Administer)?;
        if self.cluster.is_none() {
            return Ok(self.shared.store.clone());
        }
        let store = self.tenants.get_or_start(&Namespace::default()).await?.runs.store.clone();
        self.tokens.load(self.storage()).await?;
        Ok(store)
    }

    pub async fn create_token(&self, caller: Caller, request: CreateTokenRequest) -> Result<CreateTokenResponse> {
        let store = self.store_for_tokens(&caller).await?;
        let tokens = Arc::clone(&self.tokens);
        uncancellable(async move { tokens.create(&store, &caller, request).await }).await
    }

    pub fn list_tokens(&self, caller: &Caller) -> Result<Vec<Token>> {
        caller.check(Right::Administer)?;
        Ok(self.tokens.list(caller))
    }

    pub async fn revoke_token(&self, caller: Caller, name: String) -> Result<Token> {
        let store = self.store_for_tokens(&caller).await?;
        let tokens = Arc::clone(&self.tokens);
        uncancellable(async move { tokens.revoke(&store, &caller, &name).await }).await
    }

    pub async fn reinstate_tokens(&self, caller: Caller, request: ReinstateTokensRequest) -> Result<Vec<Token>> {
        let store = self.store_for_tokens(&caller).await?;
        let tokens = Arc::clone(&self.tokens);
        uncancellable(async move { tokens.reinstate(&store, &caller, request).await }).await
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

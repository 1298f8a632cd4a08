//! Starts the namespaces that the store gives this member, and hands them over.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::dispatch::Tenure;
use crate::namespace::Namespace;
use crate::store::{Commit, Mutation, Ownership, Store, View};
use crate::tenants::Tenants;
use crate::{Error, Result};

const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// A task has each, so that a slow one holds up no other.
struct Kept {
    epoch: u64,
    hand_over: CancellationToken,
    task: JoinHandle<Result<()>>,
}

pub struct Tenures {
    tenants: Arc<Tenants>,
    store: Store,
    /// One that has ended stays until a view no longer shows it.
    kept: BTreeMap<Namespace, Kept>,
    is_leaving: bool,
}

impl Tenures {
    pub fn new(tenants: Arc<Tenants>, store: Store) -> Self {
        Self { tenants, store, kept: BTreeMap::new(), is_leaving: false }
    }

    pub fn follow(&mut self, view: &View) {
        let own = self.store.identity().epoch;
        self.kept.retain(|namespace, kept| {
            let is_current =
                view.namespaces.get(namespace).is_some_and(|now| now.owner == Some(own) && now.epoch == kept.epoch);
            if !is_current {
                kept.hand_over.cancel();
            }
            is_current || !kept.task.is_finished()
        });
        for (namespace, ownership) in view.owned_by(own) {
            if !self.kept.contains_key(namespace) {
                let hand_over = CancellationToken::new();
                if self.is_leaving {
                    hand_over.cancel();
                }
                let keeping = keep(
                    Arc::clone(&self.tenants),
                    self.store.clone(),
                    namespace.clone(),
                    *ownership,
                    hand_over.clone(),
                );
                self.kept
                    .insert(namespace.clone(), Kept { epoch: ownership.epoch, hand_over, task: tokio::spawn(keeping) });
            }
        }
    }

    /// One at a time, so it does nothing while another is on its way.
    pub fn hand_over(&mut self, namespace: &Namespace) {
        if self.kept.values().all(|kept| !kept.hand_over.is_cancelled())
            && let Some(kept) = self.kept.get(namespace)
        {
            kept.hand_over.cancel();
        }
    }

    /// With any that this member is given later.
    pub fn hand_over_all(&mut self) {
        self.is_leaving = true;
        for kept in self.kept.values() {
            kept.hand_over.cancel();
        }
    }
}

/// The release follows all of the namespace's commits through the writer, so the next owner finds every one.
async fn keep(
    tenants: Arc<Tenants>,
    store: Store,
    namespace: Namespace,
    Ownership { epoch, previous_epoch, earlier_leases, .. }: Ownership,
    hand_over: CancellationToken,
) -> Result<()> {
    while !hand_over.is_cancelled() {
        match tenants.take_over(&namespace, Tenure { epoch, previous_epoch, earlier_leases }).await {
            Ok(()) => {
                tracing::info!(%namespace, "took over a namespace");
                tokio::select! {
                    () = hand_over.cancelled() => tenants.stop(&namespace).await,
                    error = store.failure() => return Err(error),
                }
            }
            Err(Error::Stopping) => return Err(Error::Stopping),
            Err(error) => {
                // Leases may have been granted under this epoch, so the next try must have another.
                tracing::error!(%namespace, %error, "cannot take over a namespace");
                tokio::time::sleep(RETRY_PAUSE).await;
                break;
            }
        }
    }
    store.commit_and_wait(Commit::of([Mutation::ReleaseNamespace(namespace.clone())])).await?;
    tracing::info!(%namespace, "handed over a namespace");
    Ok(())
}

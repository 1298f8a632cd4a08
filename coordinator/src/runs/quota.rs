//! A namespace's quota: how it is changed, and what it refuses at submission. The board holds tasks to the rest.

use std::sync::Arc;

use droveway_proto::v1::{Quota, SetQuotaRequest};
use droveway_workflow::Workflow;

use super::context::Runs;
use super::registry::Places;
use crate::dispatch::objection;
use crate::store::{Act, Commit, Mutation};
use crate::{Error, Result, lock};

const WEIGHT_MAX: u64 = 1000;
const NAMES_MAX: usize = 256;
/// Beside one for each run that the quota allows.
const SPARE_CHILDREN: u64 = 1000;

fn changed(old: &Quota, SetQuotaRequest { quota, mut lifted }: SetQuotaRequest) -> Result<Quota> {
    let given = quota.unwrap_or_default();
    macro_rules! merged {
        ($($field:ident),*) => {
            Quota {
                namespace: old.namespace.clone(),
                $($field: match lifted.extract_if(.., |name| name == stringify!($field)).count() {
                    0 => given.$field.or(old.$field.clone()),
                    _ => None,
                },)*
            }
        };
    }
    let new = merged!(
        weight,
        running_tasks,
        memory_bytes,
        cpu_millis,
        task_memory_bytes,
        task_cpu_millis,
        active_runs,
        stored_bytes,
        queues,
        volumes
    );
    if let Some(unknown) = lifted.first() {
        return Err(Error::Invalid(format!("a quota has no field {unknown:?}")));
    }
    if let Some(weight) = new.weight.filter(|weight| !(1..=WEIGHT_MAX).contains(weight)) {
        return Err(Error::Invalid(format!("the weight is {weight}; it must be from 1 to {WEIGHT_MAX}")));
    }
    for list in new.queues.iter().chain(&new.volumes) {
        if list.names.len() > NAMES_MAX {
            return Err(Error::Invalid(format!("a quota lists {} names; the limit is {NAMES_MAX}", list.names.len())));
        }
        if let Some(name) = list.names.iter().find(|name| !Workflow::is_name(name)) {
            return Err(Error::Invalid(format!("{name:?} cannot be the name of a queue or a volume")));
        }
    }
    Ok(new)
}

impl Runs {
    pub fn quota(&self) -> Arc<Quota> {
        Arc::clone(&lock(&self.quota))
    }

    pub(super) async fn load_quota(&self) -> Result<()> {
        let stored = self.shared.store.read().quotas(Some(&self.namespace)).await?.pop();
        self.enforce(Quota { namespace: self.namespace.to_string(), ..stored.unwrap_or_default() });
        Ok(())
    }

    fn enforce(&self, quota: Quota) {
        self.shared.blobs.set_quota(&self.namespace, quota.stored_bytes);
        self.shared.dispatcher.with(|board, now| board.set_quota(&self.namespace, quota.clone(), now));
        *lock(&self.quota) = Arc::new(quota);
    }

    /// It must not be dropped halfway.
    pub async fn set_quota(self: Arc<Self>, request: SetQuotaRequest, act: Act) -> Result<Quota> {
        let _alone = self.key_locks.lock("quota").await;
        let quota = changed(&self.quota(), request)?;
        let mut commit = Commit::noting(act);
        commit.add(Mutation::PutQuota(quota.clone()));
        self.store.commit_and_wait(commit).await?;
        self.enforce(quota.clone());
        Ok(quota)
    }

    /// As far as its tasks are known before the run.
    pub fn check_demands(&self, workflow: &Workflow) -> Result<()> {
        let quota = self.quota();
        let Quota { queues, volumes, .. } = &*quota;
        let of_tasks = quota.task_memory_bytes.or(quota.task_cpu_millis).or(quota.memory_bytes).or(quota.cpu_millis);
        if queues.is_none() && volumes.is_none() && of_tasks.is_none() {
            return Ok(());
        }
        let refusal = workflow.demands().find_map(|(node, demand)| {
            Some(format!("`{}`: {}", node.id(), objection(&quota, &demand, &node.placement().volumes)?))
        });
        refusal.map_or(Ok(()), |refusal| Err(Error::OverQuota(refusal)))
    }

    /// A namespace at its quota must still be able to end its runs, so their children have room beyond it.
    pub(super) fn place_for_a_child(&self) -> Result<Places> {
        let most = self.quota().active_runs.map(|runs| runs.saturating_mul(2).saturating_add(SPARE_CHILDREN));
        self.registry.places_for(1, most).map_err(|error| match (error, most) {
            (Error::OverQuota(_), Some(most)) => Error::OverQuota(format!(
                "the namespace has {most} runs that have not ended, the most that its quota `active-runs` allows with \
             children; put `parallel` on a map of calls"
            )),
            (error, _) => error,
        })
    }

    /// Hold them until the runs are in the registry.
    pub fn places_for(&self, new_runs: usize) -> Result<Places> {
        self.registry.places_for(new_runs, self.quota().active_runs)
    }
}

//! The members of a shared store, by the rules of `fence` and `evict` in PostgreSQL's schema, and of its `ASSIGN`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::namespace::Namespace;
use crate::store::{CommitId, Ownership};
use crate::{Error, Result};

#[derive(Clone)]
pub struct Joined {
    lease: Duration,
    pub is_leaving: bool,
}

#[derive(Clone, Default)]
struct Assigned {
    /// Its owner's.
    lease: Duration,
    at_ms: u64,
}

#[derive(Clone, Default)]
pub struct Roll {
    pub now_ms: u64,
    last_epoch: u64,
    pub members: BTreeMap<u64, Joined>,
    /// The number of each member's last commit. It stays when the member goes.
    pub beats: BTreeMap<u64, u64>,
    pub namespaces: Arc<BTreeMap<Namespace, Ownership>>,
    assigned: BTreeMap<Namespace, Assigned>,
}

impl Roll {
    pub fn join(&mut self, lease: Duration) -> u64 {
        self.last_epoch += 1;
        self.members.insert(self.last_epoch, Joined { lease, is_leaving: false });
        self.beats.insert(self.last_epoch, 0);
        self.last_epoch
    }

    pub fn fence(&mut self, CommitId { epoch, number }: CommitId) -> Result<()> {
        let is_a_member = self.members.contains_key(&epoch);
        let is_next = self.beats.get(&epoch) == Some(&(number - 1));
        if !(is_a_member && is_next) {
            return Err(Error::Store(format!("commit {number} of member {epoch} is refused")));
        }
        self.beats.insert(epoch, number);
        Ok(())
    }

    pub fn owner_of(&self, namespace: &str) -> Option<u64> {
        self.namespaces.iter().find(|(name, _)| ***name == *namespace)?.1.owner
    }

    pub fn release(&mut self, namespace: &Namespace, member: u64) {
        if let Some(ownership) = Arc::make_mut(&mut self.namespaces).get_mut(namespace) {
            ownership.owner.take_if(|owner| *owner == member);
        }
    }

    /// Returns whether it was there.
    pub fn remove(&mut self, member: u64) -> bool {
        for ownership in Arc::make_mut(&mut self.namespaces).values_mut() {
            ownership.owner.take_if(|owner| *owner == member);
        }
        self.members.remove(&member).is_some()
    }

    pub fn assign(&mut self, namespace: &Namespace, member: u64) {
        let old = self.namespaces.get(namespace).copied().unwrap_or_default();
        let Some(&Joined { lease, .. }) = self.members.get(&member).filter(|_| old.owner.is_none()) else { return };
        let before =
            self.assigned.insert(namespace.clone(), Assigned { lease, at_ms: self.now_ms }).unwrap_or_default();
        let still_left = old.earlier_leases.saturating_sub(Duration::from_millis(self.now_ms - before.at_ms));
        self.last_epoch += 1;
        let new = Ownership {
            owner: Some(member),
            epoch: self.last_epoch,
            previous_epoch: old.epoch,
            earlier_leases: before.lease.max(still_left),
        };
        Arc::make_mut(&mut self.namespaces).insert(namespace.clone(), new);
    }
}

//! What a store offers beside [`Storage`](super::Storage) if several coordinators share it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use crate::Result;
use crate::namespace::Namespace;

/// One start of a coordinator. It goes by its epoch.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Member {
    pub address: String,
    pub version: String,
    /// The number of its last commit.
    pub beat: u64,
    /// It is given no namespace.
    pub is_leaving: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Ownership {
    pub owner: Option<u64>,
    /// It is new with each owner, and no other namespace has it. Leases carry it.
    pub epoch: u64,
    pub previous_epoch: u64,
    /// How long a lease from an earlier owner may have lasted beyond this one's start.
    pub earlier_leases: Duration,
}

/// Who is there and who owns what, as of one poll.
#[derive(Clone, Debug, Default)]
pub struct View {
    pub members: BTreeMap<u64, Member>,
    /// The epoch of the last that has joined, which may have gone since.
    pub newest_member: u64,
    pub namespaces: Arc<BTreeMap<Namespace, Ownership>>,
    /// Each differs once any namespace, or any token, has changed.
    pub namespaces_version: String,
    pub tokens_version: String,
}

impl View {
    pub fn owner_of(&self, namespace: &Namespace) -> Option<u64> {
        self.namespaces.get(namespace)?.owner
    }

    pub fn owned_by(&self, member: u64) -> impl Iterator<Item = (&Namespace, &Ownership)> {
        self.namespaces.iter().filter(move |(_, ownership)| ownership.owner == Some(member))
    }
}

/// No call waits out an outage. One that fails may have taken effect, which the next view shows.
#[async_trait]
pub trait Membership: Send + Sync {
    /// What has not changed since `known` is taken from there.
    async fn view(&self, known: &View) -> Result<View>;

    /// Frees its namespaces and refuses its commits, unless it has made one since `beat`. Returns whether it did.
    async fn evict(&self, member: u64, beat: u64) -> Result<bool>;

    /// Gives each namespace to its member under a new epoch, unless it has an owner or that member has gone.
    async fn assign(&self, owners: &[(Namespace, u64)]) -> Result<()>;

    async fn announce_leaving(&self) -> Result<()>;

    /// Frees this member's namespaces.
    async fn leave(&self) -> Result<()>;
}

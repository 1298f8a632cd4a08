//! Holds a namespace to its quota of stored bytes. Only a namespace that has one is counted.

use std::sync::Arc;

use bytesize::ByteSize;
use futures_util::TryStreamExt;

use super::blob_store::{Allowance, BlobStore};
use crate::namespace::Namespace;
use crate::{Error, Result, lock};

impl BlobStore {
    pub fn set_quota(&self, namespace: &Namespace, bytes_max: Option<u64>) {
        let mut allowances = lock(&self.allowances);
        match bytes_max {
            Some(bytes_max) => {
                allowances.insert(namespace.clone(), Arc::new(Allowance { bytes_max, used: None.into() }))
            }
            None => allowances.remove(namespace),
        };
    }

    /// After each pass of retention, as it removes blobs and two uploads of one blob may both have counted. Each is counted again when it is next needed.
    pub async fn forget_counts(&self) {
        let allowances: Vec<_> = lock(&self.allowances).values().cloned().collect();
        for allowance in allowances {
            *allowance.used.lock().await = None;
        }
    }

    pub(super) fn has_a_quota(&self, namespace: &Namespace) -> bool {
        lock(&self.allowances).contains_key(namespace)
    }

    /// `None` for a namespace with no quota, and until it has been counted.
    pub fn stored_bytes(&self, namespace: &Namespace) -> Option<u64> {
        *lock(&self.allowances).get(namespace)?.used.try_lock().ok()?
    }

    /// `change` gets what is stored and the quota, and gives what is stored from now on.
    async fn account(&self, namespace: &Namespace, change: impl FnOnce(u64, u64) -> Result<u64>) -> Result<()> {
        let Some(allowance) = lock(&self.allowances).get(namespace).cloned() else { return Ok(()) };
        let mut used = allowance.used.lock().await;
        let before = match *used {
            Some(used) => used,
            None => self.list(Some(namespace)).try_fold(0, async |sum, listed| Ok(sum + listed.blob.size)).await?,
        };
        *used = Some(before);
        *used = Some(change(before, allowance.bytes_max)?);
        Ok(())
    }

    /// Refuses a namespace that is past it.
    pub async fn check_quota(&self, namespace: &Namespace) -> Result<()> {
        self.take_room(namespace, 0).await
    }

    /// Refuses them if they would pass the quota.
    pub(super) async fn take_room(&self, namespace: &Namespace, bytes: u64) -> Result<()> {
        let take = |used: u64, bytes_max| match used.saturating_add(bytes) {
            sum if sum <= bytes_max => Ok(sum),
            sum => Err(Error::OverQuota(format!(
                "the namespace {namespace} would store {}, and its quota `stored-bytes` is {}",
                ByteSize(sum),
                ByteSize(bytes_max)
            ))),
        };
        self.account(namespace, take).await
    }

    /// For what the coordinator stores itself, which is never refused; and for room that an upload has not used.
    pub(super) async fn add_to_count(&self, namespace: &Namespace, bytes: i64) -> Result<()> {
        self.account(namespace, |used, _| Ok(used.saturating_add_signed(bytes))).await
    }
}

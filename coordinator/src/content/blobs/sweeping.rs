//! Removes the blobs that nothing names.
//!
//! A coordinator that freezes before a removal may wake after its successor has stored the same blob again. So one of
//! several first commits a new generation for the blob, under which later uploads get another object, and takes that
//! back once the old object is gone.

use futures_util::{StreamExt, TryStreamExt};
use object_store::ObjectStoreExt;

use super::blob_store::{BlobStore, Listed, key_of};
use super::checking::Name;
use crate::namespace::Namespace;
use crate::store::{Commit, Mutation, Named, Store};
use crate::{Error, Result, lock};

const BLOBS_A_COMMIT: usize = 100;

pub struct Sweep<'a> {
    pub blobs: &'a BlobStore,
    pub named: &'a Named,
    /// One that was stored or wanted since then stays, as someone may be about to name it.
    pub unwanted_since_ms: u64,
    /// It is called before any blob goes.
    pub forget: &'a (dyn Fn() + Sync),
}

impl Sweep<'_> {
    /// For a coordinator that is alone. Returns how many it removed.
    pub async fn all(&self) -> Result<usize> {
        self.forget_old_wishes();
        let mut objects = self.blobs.list(None);
        let mut removed = 0;
        while let Some(listed) = objects.try_next().await? {
            let Some(name) = self.if_unnamed(&listed) else { continue };
            let _alone = self.blobs.sweeping.write().await;
            if self.is_unwanted(&name) {
                (self.forget)();
                self.delete(&name, listed.generation).await?;
                removed += 1;
            }
        }
        Ok(removed)
    }

    /// For one of several. `store` is the namespace's own handle.
    pub async fn under_the_fence(&self, namespace: &Namespace, store: &Store) -> Result<usize> {
        self.forget_old_wishes();
        let mut objects = self.blobs.list(Some(namespace)).chunks(BLOBS_A_COMMIT);
        let mut removed = 0;
        while let Some(some) = objects.next().await {
            let mut unnamed = Vec::new();
            for listed in some {
                let listed = listed?;
                let name = (listed.namespace.clone(), listed.blob.digest.clone());
                let generation = self.blobs.generation(&name);
                if listed.generation < generation {
                    // An earlier sweep was cut short, and nobody will write to this object again.
                    self.delete(&name, listed.generation).await?;
                } else if listed.generation == generation && self.if_unnamed(&listed).is_some() {
                    unnamed.push((name, generation + 1));
                }
            }
            let retired = self.set_generations(store, unnamed).await?;
            for (name, next) in &retired {
                self.delete(name, next - 1).await?;
            }
            removed += retired.len();
            self.set_generations(store, retired.into_iter().map(|(name, next)| (name, next - 1)).collect()).await?;
        }
        Ok(removed)
    }

    /// Returns those that were still unwanted, and so were changed. No upload begins until the change is durable.
    async fn set_generations(&self, store: &Store, mut blobs: Vec<(Name, u64)>) -> Result<Vec<(Name, u64)>> {
        if blobs.is_empty() {
            return Ok(blobs);
        }
        if !store.has_authority() {
            return Err(Error::Stopping);
        }
        let _alone = self.blobs.sweeping.write().await;
        blobs.retain(|(name, _)| self.is_unwanted(name));
        (self.forget)();
        let mutations = blobs.iter().cloned().map(|((namespace, digest), generation)| Mutation::PutBlobGeneration {
            namespace,
            digest,
            generation,
        });
        store.commit_and_wait(Commit::of(mutations)).await?;
        let mut generations = lock(&self.blobs.generations);
        for (name, generation) in &blobs {
            match generation {
                0 => generations.remove(name),
                _ => generations.insert(name.clone(), *generation),
            };
        }
        Ok(blobs)
    }

    fn forget_old_wishes(&self) {
        lock(&self.blobs.wanted_at).retain(|_, at| *at >= self.unwanted_since_ms);
    }

    fn if_unnamed(&self, Listed { namespace, blob, modified_ms, .. }: &Listed) -> Option<Name> {
        let name = (namespace.clone(), blob.digest.clone());
        (!self.named.contains(&name) && *modified_ms < self.unwanted_since_ms as i64).then_some(name)
    }

    /// Ask under the lock `sweeping`.
    fn is_unwanted(&self, name: &Name) -> bool {
        !lock(&self.blobs.pinned).contains_key(name) && !lock(&self.blobs.wanted_at).contains_key(name)
    }

    async fn delete(&self, name: &Name, generation: u64) -> Result<()> {
        self.blobs.findings.forget(name);
        match self.blobs.objects.delete(&key_of(&name.0, &name.1, generation)?).await {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}

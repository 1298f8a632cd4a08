//! Finds what the cache has for a task.

use std::sync::Arc;

use droveway_workflow::machine::CachedTask;
use droveway_workflow::path;

use super::keys::Cache;
use crate::Result;
use crate::access::{Sealed, Secrets, TaskSecrets};
use crate::content::blobs::Blobs;
use crate::content::workflows::Compiled;
use crate::digest::digest_of_parts;
use crate::store::{CachedResult, Store};

/// It changes whenever a key comes to cover more, so that no older result is found.
const RULES: &str = "cache 2";

pub struct CacheLookUp<'a> {
    pub cache: &'a Cache,
    pub store: &'a Store,
    pub blobs: Blobs<'a>,
    pub secrets: &'a Secrets,
    pub workflow: &'a Compiled,
    pub own_secrets: &'a Arc<Sealed>,
}

impl CacheLookUp<'_> {
    /// Fills in the task's key, and returns the newest result under it, expired or not.
    pub async fn find(&self, CachedTask { path, node, plan }: CachedTask<'_>) -> Result<Option<CachedResult>> {
        let Self { blobs, workflow, .. } = *self;
        let [image, source] = workflow.content_of(node, plan).unwrap_or_default();
        let source = self.cache.of_archive(blobs, source, workflow.selection_for(node)).await?;
        let files = match &plan.files {
            Some(list) => self.cache.of_input_files(blobs, list).await?,
            None => String::new(),
        };
        // A container can read its whole path. For other tasks, the items of one map must still not share a result.
        let position =
            if image.is_empty() { path::indices(path).collect::<Vec<_>>().join(" ") } else { path.to_owned() };
        let Some(cache) = &mut plan.cache else { return Ok(None) };
        cache.secrets = self.secrets.digest(&TaskSecrets::of(node, &workflow.namespace, self.own_secrets));
        let parts = [RULES, &workflow.namespace, &cache.task, plan.input.identity(), image, &source, &files];
        let of_services = workflow.service_images(node).map(|(_, image)| image);
        cache.key = digest_of_parts(parts.into_iter().chain([&*position, &cache.secrets]).chain(of_services));
        if !cache.may_hit {
            return Ok(None);
        }
        if let Some(shared) = &self.cache.shared {
            shared.import(self.store, blobs, &cache.key).await?;
        }
        // A cache that cannot be read is one that misses.
        let found = self.store.read().cached(&cache.key).await.ok().flatten();
        Ok(found.filter(|found| !found.blobs().any(|digest| blobs.is_damaged(&digest))))
    }
}

//! The keys of tasks with `cache`: a digest of all that the task can see.

mod shared;

use std::sync::Arc;

use droveway_proto::Hasher;
use droveway_proto::v1::SourceSelection;
use droveway_workflow::machine::CachedTask;
use droveway_workflow::task::InputFiles;
use droveway_workflow::{Data, Form, Selection};

pub use self::shared::SharedCache;
use crate::access::{Sealed, Wanted};
use crate::archives::content_digest;
use crate::blobs::Blobs;
use crate::namespace::Namespace;
use crate::workflows::Compiled;
use crate::{Core, Error, Result};

/// It changes whenever a key comes to cover more, so that no older result is found.
const RULES: &str = "cache 2";

pub struct Cache {
    /// The digests of what archives and lists of input files hold, since a map asks for the same ones again and again.
    contents: quick_cache::sync::Cache<(Namespace, String), String>,
    pub shared: Option<SharedCache>,
}

pub fn digest_of_parts<'a>(parts: impl IntoIterator<Item = &'a str>) -> String {
    let mut hasher = Hasher::default();
    for part in parts {
        hasher.update(&part.len().to_le_bytes());
        hasher.update(part.as_bytes());
    }
    hasher.finish().digest
}

impl Cache {
    pub fn new(shared: Option<SharedCache>) -> Self {
        Self { contents: quick_cache::sync::Cache::new(1 << 14), shared }
    }

    async fn of_archive(&self, blobs: Blobs<'_>, digest: &str, selection: Option<SourceSelection>) -> Result<String> {
        let name = (blobs.namespace().clone(), format!("{digest} {selection:?}"));
        let read = async {
            let selection = selection.as_ref().map(selection_of).transpose()?;
            content_digest(blobs, digest, selection).await
        };
        self.contents.get_or_insert_async(&name, read).await
    }

    async fn of_input_files(&self, blobs: Blobs<'_>, list: &Data) -> Result<String> {
        let read = async {
            let json = match list.form() {
                Form::Inline(json) => bytes::Bytes::copy_from_slice(json.as_bytes()),
                Form::Stored { digest, size } => blobs.read_named(digest, "the list of input files", *size).await?,
            };
            let files: Vec<InputFiles> =
                serde_json::from_slice(&json).map_err(|cause| Error::Invalid(cause.to_string()))?;
            let mut parts = Vec::new();
            for InputFiles { path, archive, within } in files {
                parts.extend([path, self.of_archive(blobs, &archive.unwrap_or_default(), None).await?, within]);
            }
            Ok(digest_of_parts(parts.iter().map(String::as_str)))
        };
        match list.form() {
            Form::Inline(_) => read.await,
            Form::Stored { digest, .. } => {
                self.contents.get_or_insert_async(&(blobs.namespace().clone(), format!("list {digest}")), read).await
            }
        }
    }
}

pub fn selection_of(selection: &SourceSelection) -> Result<Selection> {
    let patterns = selection.is_narrowed.then_some(&selection.patterns[..]);
    Selection::new(patterns, &selection.hidden).map_err(|cause| Error::Invalid(cause.to_string()))
}

/// Fills in the task's key. A result that another embedded engine has under it is brought into this store.
pub async fn prepare(core: &Core, workflow: &Compiled, own_secrets: &Arc<Sealed>, task: CachedTask<'_>) -> Result<()> {
    let CachedTask { path, node, plan } = task;
    let blobs = core.blobs.of(&workflow.namespace);
    let [image, source] = workflow.content_of(node).unwrap_or_default();
    let source = core.cache.of_archive(blobs, source, workflow.selection_for(node)).await?;
    let files = match &plan.files {
        Some(list) => core.cache.of_input_files(blobs, list).await?,
        None => String::new(),
    };
    // A container can read its whole path. For other tasks, the items of one map must still not share a result.
    let indices = || path.split('[').skip(1).filter_map(|rest| rest.split(']').next()).collect::<Vec<_>>().join(" ");
    let position = if image.is_empty() { indices() } else { path.to_owned() };
    let Some(cache) = &mut plan.cache else { return Ok(()) };
    cache.secrets = core.secrets.digest(&Wanted::by(node, &workflow.namespace, own_secrets));
    let parts = [RULES, &workflow.namespace, &cache.task, plan.input.identity(), image, &source, &files];
    cache.key = digest_of_parts(parts.into_iter().chain([&*position, &cache.secrets]));
    if let Ok(Some(found)) = core.store.cached(&cache.key) {
        cache.may_hit &= !found.blobs().any(|digest| blobs.is_damaged(&digest));
    }
    match &core.cache.shared {
        Some(shared) if cache.may_hit => shared.import(core, blobs, &cache.key).await,
        _ => Ok(()),
    }
}

//! The keys of tasks with `cache`: a digest of all that the task can see.

use droveway_proto::v1::SourceSelection;
use droveway_workflow::task::InputFiles;
use droveway_workflow::{Data, Form, Selection};

use futures_util::future::BoxFuture;

use super::shared::SharedCache;
use crate::content::archives::content_digest;
use crate::content::blobs::Blobs;
use crate::digest::digest_of_parts;
use crate::namespace::Namespace;
use crate::{Error, Result};

pub struct Cache {
    /// The digests of what archives and lists of input files hold, since a map asks for the same ones again and again.
    contents: quick_cache::sync::Cache<(Namespace, String), String>,
    pub shared: Option<SharedCache>,
}

impl Cache {
    pub fn new(shared: Option<SharedCache>) -> Self {
        Self { contents: quick_cache::sync::Cache::new(1 << 14), shared }
    }

    pub(super) async fn of_archive(
        &self,
        blobs: Blobs<'_>,
        digest: &str,
        selection: Option<SourceSelection>,
    ) -> Result<String> {
        let name = (blobs.namespace().clone(), format!("{digest} {selection:?}"));
        let read = async {
            let selection = selection.as_ref().map(selection_of).transpose()?;
            content_digest(blobs, digest, selection).await
        };
        self.contents.get_or_insert_async(&name, read).await
    }

    /// Boxed, since it calls itself.
    pub(super) fn of_input_files<'a>(&'a self, blobs: Blobs<'a>, list: &'a Data) -> BoxFuture<'a, Result<String>> {
        let read = async move {
            let json = match list.form() {
                Form::Inline(json) => bytes::Bytes::copy_from_slice(json.as_bytes()),
                Form::Stored { digest, size } => blobs.read_named(digest, "the list of input files", *size).await?,
            };
            let files: Vec<InputFiles> =
                serde_json::from_slice(&json).map_err(|cause| Error::Invalid(cause.to_string()))?;
            let mut parts = Vec::new();
            for InputFiles { path, archive, within, list } in files {
                let content = match list {
                    Some(list) => self.of_input_files(blobs, &list.into()).await?,
                    None => self.of_archive(blobs, &archive.unwrap_or_default(), None).await?,
                };
                parts.extend([path, content, within]);
            }
            Ok(digest_of_parts(parts.iter().map(String::as_str)))
        };
        match list.form() {
            Form::Inline(_) => Box::pin(read),
            Form::Stored { digest, .. } => {
                let name = (blobs.namespace().clone(), format!("list {digest}"));
                Box::pin(async move { self.contents.get_or_insert_async(&name, read).await })
            }
        }
    }
}

pub fn selection_of(selection: &SourceSelection) -> Result<Selection> {
    let patterns = selection.is_narrowed.then_some(&selection.patterns[..]);
    Selection::new(patterns, &selection.hidden).map_err(|cause| Error::Invalid(cause.to_string()))
}

//! Looks into the archives that tasks have left.

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;

use super::context::Service;
use super::streams::{Items, produced};
use crate::access::{Caller, Right};
use crate::content::archive_files::{Kind, Tree, send_file};
use crate::{Error, Result};

impl Service {
    pub async fn archive_tree(&self, caller: &Caller, digest: &str) -> Result<Arc<Tree>> {
        caller.check(Right::Read)?;
        let blobs = self.shared.blobs.of(&caller.namespace);
        blobs.size(digest).await?.ok_or_else(|| Error::NotFound(format!("there is no blob {digest}")))?;
        let read = async { Tree::read(blobs, digest).await.map(|tree| (tree.bytes, tree)) };
        self.viewed.archives.get(&(caller.namespace.clone(), digest.to_owned()), read).await
    }

    pub async fn archived_file(&self, caller: &Caller, digest: String, path: &str) -> Result<Items<Bytes>> {
        let Some(&Kind::File { entry, .. }) = self.archive_tree(caller, &digest).await?.get(Path::new(path)) else {
            return Err(Error::NotFound(format!("the archive has no file {path:?}")));
        };
        let blobs = Arc::clone(&self.shared.blobs);
        let namespace = caller.namespace.clone();
        Ok(produced(caller, 4, |output| async move { send_file(blobs.of(&namespace), &digest, entry, output).await }))
    }
}

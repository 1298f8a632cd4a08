//! What an attempt leaves in /out, and its warnings.

use std::io::{BufWriter, Seek};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, PoisonError};

use droveway_proto::v1::Blob;
use droveway_proto::{Client, HashingWriter};
use droveway_sandbox::files::{Origin, Packer};
use droveway_sandbox::{Bind, Owner};
use droveway_workflow::{Failure, code};

use super::Attempt;
use crate::Shared;
use crate::failures::{of_disk, of_sandbox, of_transfer, off_runtime};
use droveway_runtime_api::Host;
use droveway_workflow::mask::Mask;

const WARNINGS_MAX: usize = 10;

/// They go into the attempt's log, and to its run. Clones share them.
#[derive(Clone, Default)]
pub struct Warnings(Arc<Mutex<(Vec<String>, usize)>>);

impl Warnings {
    pub fn add(&self, warning: String) {
        let (kept, more) = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if kept.len() < WARNINGS_MAX { kept.push(warning) } else { *more += 1 }
    }

    pub fn take(&self) -> Vec<String> {
        let (mut kept, more) = std::mem::take(&mut *self.0.lock().unwrap_or_else(PoisonError::into_inner));
        kept.extend((more > 0).then(|| format!("and {more} more warnings")));
        kept
    }
}

/// All that packing and uploading a folder needs of its attempt.
#[derive(Clone)]
pub struct Collector {
    shared: Arc<Shared>,
    client: Client,
    limit: u64,
    /// /src and /in. A volume may hold files that the worker can read and the task cannot.
    mounts: Vec<Bind>,
    mask: Arc<Mask>,
    warnings: Warnings,
}

impl Attempt {
    pub(super) fn collector(&self) -> Collector {
        let mounts = self.any_mounts();
        let binds = mounts.iter().flat_map(|mounts| &mounts.binds);
        Collector {
            shared: Arc::clone(&self.shared),
            client: self.client.clone(),
            limit: self.limits.artifact_bytes,
            mounts: binds.filter(|bind| bind.target == *"/src" || bind.target.starts_with("/in")).cloned().collect(),
            mask: self.mask(),
            warnings: self.warnings.clone(),
        }
    }
}

/// The archive of a folder.
pub struct Uploaded {
    pub blob: Blob,
    /// For this owner, the folder is just what unpacking the archive would give.
    pub owner_if_exact: Option<Owner>,
}

impl Collector {
    /// Returns the digest of the folder's archive, or nothing if it is empty.
    pub async fn upload(self, folder: OwnedFd) -> Result<String, Failure> {
        Ok(self.upload_unless_empty(folder).await?.map(|uploaded| uploaded.blob.digest).unwrap_or_default())
    }

    pub async fn upload_unless_empty(self, folder: OwnedFd) -> Result<Option<Uploaded>, Failure> {
        // Beside `.` and `..`.
        if rustix::fs::Dir::read_from(&folder).map_err(|cause| of_disk(cause.into()))?.nth(2).is_none() {
            return Ok(None);
        }
        let Self { shared, client, limit, mounts, mask, warnings } = self;
        let mut archive = shared.content.scratch_file().map_err(of_disk)?;
        let pack = move || {
            let mut hashing = HashingWriter::new(archive.as_file());
            let output = BufWriter::with_capacity(256 << 10, &mut hashing);
            let origin = Origin { root: "/out".into(), mounts, ..Origin::default() };
            let mut packer = Packer::bundle(output, "the content of /out", origin, limit);
            packer.add_tree(folder).map_err(of_sandbox(code::OUTPUT))?;
            let owner_if_exact = packer.owner_if_exact();
            let omissions = packer.finish().map_err(of_sandbox(code::OUTPUT))?;
            let uploaded = Uploaded { blob: hashing.finish(), owner_if_exact };
            omissions.iter().for_each(|omission| warnings.add(format!("/out/{omission}")));
            if !mask.is_empty()
                && let Some(name) =
                    archive.rewind().and_then(|()| mask.secret_in_file(&mut archive)).map_err(of_disk)?
            {
                warnings.add(format!("a file in /out holds the secret {name}, which whoever may read the run can see"));
            }
            Ok((archive, uploaded))
        };
        let (archive, uploaded) = off_runtime(pack).await?;
        client.upload_hashed_file(archive.path(), &uploaded.blob).await.map_err(of_transfer)?;
        // Freeing a large file takes a while.
        tokio::task::spawn_blocking(move || drop(archive));
        Ok(Some(uploaded))
    }
}

//! The folders that all containers of an attempt see: /src, /in and volumes.

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use droveway_proto::v1::Value;
use droveway_sandbox::{Bind, Owner};
use droveway_workflow::Failure;

use super::{Attempt, lock};
use crate::content::{Inputs, Mounts};
use crate::failures::{abandoned, of_disk};

fn without_parents(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for step in path.components() {
        match step {
            Component::ParentDir => drop(plain.pop()),
            step => plain.push(step),
        }
    }
    plain
}

impl Attempt {
    /// Those of the task's own containers.
    pub(super) async fn mounts(&self) -> Result<Arc<Mounts>, Failure> {
        self.mounts_for(self.image().await?.user.owner).await
    }

    /// The same files, whoever owns them.
    pub(super) fn any_mounts(&self) -> Option<Arc<Mounts>> {
        lock(&self.mounts).first().map(|(_, mounts)| Arc::clone(mounts))
    }

    /// /src and /in belong to the user, who could not read private files otherwise, and whom git would not trust.
    pub(super) async fn mounts_for(&self, owner: Owner) -> Result<Arc<Mounts>, Failure> {
        let known = lock(&self.mounts).iter().find(|(other, _)| *other == owner).map(|(_, mounts)| Arc::clone(mounts));
        if let Some(mounts) = known {
            return Ok(mounts);
        }
        let mounts = Arc::new(self.fetch_mounts(owner).await?);
        lock(&self.mounts).push((owner, Arc::clone(&mounts)));
        Ok(mounts)
    }

    async fn fetch_mounts(&self, owner: Owner) -> Result<Mounts, Failure> {
        let content = self.shared.content.for_owner(&self.client, owner);
        let mut mounts = Mounts::default();
        if !self.task.source.is_empty() {
            let source = content.source(&self.task.source, self.task.selection.as_ref(), &self.limits);
            mounts.add("/src", source.await?);
        }
        let files = self.task.files.clone().unwrap_or_else(|| Value::json("[]"));
        match content.input_files(&files, &self.limits).await? {
            Inputs::EmptyFolders(names) if names.is_empty() => {}
            Inputs::EmptyFolders(names) => {
                let names = [String::new()].into_iter().chain(names);
                mounts.empty_folders = names.map(|name| format!("/in/{name}")).collect();
            }
            Inputs::Folder(folder) => mounts.add("/in", folder),
        }
        for (name, target) in &self.volumes {
            let source = self.shared.volumes.get(name);
            let source = source.ok_or_else(|| abandoned(format!("this worker has no volume {name}")))?;
            mounts.binds.push(Bind { source: source.clone(), target: target.into() });
        }
        Ok(mounts)
    }

    /// Where this host has the regular file that a container sees at `path`. No link may lead out of its mount.
    pub(super) async fn host_file(&self, path: &Path) -> Result<Option<PathBuf>, Failure> {
        let within = |path: &Path, Bind { source, target }: &Bind| {
            let found = source.join(path.strip_prefix(target).ok()?).canonicalize().ok()?;
            (found.starts_with(source) && found.is_file()).then_some(found)
        };
        let mounts = match self.any_mounts() {
            Some(mounts) => mounts,
            None => self.unless_stopped(self.mounts_for(Owner::default())).await?,
        };
        let find = |path: &Path| mounts.binds.iter().find_map(|bind| within(path, bind));
        // A `..` may lead from one mount beneath /in to another.
        Ok(find(path).or_else(|| find(&without_parents(path))))
    }

    pub(super) async fn read_host_file(&self, path: &Path) -> Result<Option<Vec<u8>>, Failure> {
        let Some(file) = self.host_file(path).await? else { return Ok(None) };
        match file.metadata().map_err(of_disk)?.len() {
            size if size > self.limits.workflow_bytes => {
                Err(Failure::too_large(&path.display().to_string(), size, self.limits.workflow_bytes))
            }
            _ => tokio::fs::read(file).await.map(Some).map_err(of_disk),
        }
    }
}

//! The folders that all containers of an attempt see: /src, /in and volumes.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use droveway_proto::v1::Value;
use droveway_sandbox::Bind;
use droveway_workflow::Failure;

use super::Attempt;
use crate::content::{Folder, Inputs};
use crate::failures::{abandoned, of_disk};

#[derive(Clone, Default)]
pub struct Mounts {
    pub binds: Vec<Bind>,
    pub held: Vec<Arc<Folder>>,
    /// Under /in, when no need has made a file.
    pub empty_folders: Vec<String>,
}

impl Mounts {
    pub fn add(&mut self, target: &str, folder: Arc<Folder>) {
        self.binds.push(Bind { source: folder.path.clone(), target: target.into() });
        self.held.push(folder);
    }
}

impl Attempt {
    pub(super) async fn mounts(&self) -> Result<&Mounts, Failure> {
        let fetch = || async {
            let content = &self.shared.content;
            let client = &self.client;
            let mut mounts = Mounts::default();
            if !self.task.source.is_empty() {
                let source = content.source(client, &self.task.source, self.task.selection.as_ref(), &self.limits);
                mounts.add("/src", source.await?);
            }
            let files = self.task.files.clone().unwrap_or_else(|| Value::json("[]"));
            match content.input_files(client, &files, &self.limits).await? {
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
        };
        self.mounts.get_or_try_init(fetch).await
    }

    /// Where this host has the regular file that a container sees at `path`. No link may lead out of its mount.
    pub(super) async fn host_file(&self, path: &Path) -> Result<Option<PathBuf>, Failure> {
        let within = |Bind { source, target }: &Bind| {
            let found = source.join(path.strip_prefix(target).ok()?).canonicalize().ok()?;
            (found.starts_with(source) && found.is_file()).then_some(found)
        };
        Ok(self.unless_stopped(self.mounts()).await?.binds.iter().find_map(within))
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

//! Saves the files of a run.

use std::io::Seek;
use std::path::{Component, Path, PathBuf};

use droveway_proto::v1::Artifact;
use droveway_sandbox::files::unpack_bundle;

use crate::args::Global;
use crate::engine::{Embedded, Engine};
use crate::output::{plain, print, tell};
use crate::{Error, Result};

pub async fn artifacts(global: &Global, id: &str, to: &Path) -> Result<()> {
    Engine::with_run(global, id, &Embedded::LOOK, async |Engine { client, .. }| {
        let artifacts = client.artifacts(id).await?;
        if artifacts.is_empty() {
            tell!("the run has no artifacts: no task left a file in /out");
        }
        for artifact in artifacts {
            if artifact.of_failure {
                tell!("note: the task that left {} has failed, so its files may not be whole", plain(&artifact.folder));
            }
            print(save(client, &artifact, to).await?.display())?;
        }
        Ok(())
    })
    .await
}

/// Returns its own folder beneath `to`.
pub async fn save(client: &droveway_proto::Client, artifact: &Artifact, to: &Path) -> Result<PathBuf> {
    let Artifact { folder, digest, .. } = artifact;
    if !Path::new(folder).components().all(|step| matches!(step, Component::Normal(_))) {
        return Err(Error::unavailable(format!("the coordinator named the folder {folder:?}, which leads outside")));
    }
    let target = to.join(folder);
    unpack_artifact(client, digest, &target).await.map(|()| target)
}

pub async fn unpack_artifact(client: &droveway_proto::Client, digest: &str, target: &Path) -> Result<()> {
    let unwritable = |cause| Error::input(format!("cannot write in {}: {cause}", target.display()));
    let archive = std::fs::create_dir_all(target).and_then(|()| tempfile::tempfile_in(target)).map_err(unwritable)?;
    let mut archive = tokio::fs::File::from_std(archive);
    client.download(digest, &mut archive).await.map_err(droveway_proto::Error::of_named_blob)?;
    let mut archive = archive.into_std().await;
    archive.rewind().map_err(unwritable)?;
    let size = archive.metadata().map_err(unwritable)?.len();
    Ok(unpack_bundle(archive, target, "the archive", size)?)
}

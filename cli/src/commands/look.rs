//! Commands that read runs.

use std::io::Seek;
use std::path::{Component, Path};

use droveway_proto::Client;
use droveway_proto::v1::{Artifact, ListRequest, RunSummary, Status};
use droveway_sandbox::files::unpack_bundle;

use crate::args::{Global, ListArgs};
use crate::engine::{Embedded, Engine, local_stores};
use crate::output::{local_time, plain, print, print_list, tell};
use crate::report::{elapsed, print_details};
use crate::run_json::{print_json, summary_json};
use crate::{Error, Result};

pub async fn get(global: &Global, id: &str) -> Result<()> {
    Engine::with_run(global, id, &Embedded::LOOK, async |Engine { client, .. }| {
        let run = client.get(id).await?;
        if global.json { print_json(client, &run).await } else { print_details(client, &run).await }
    })
    .await
}

pub async fn list(global: &Global, args: ListArgs) -> Result<()> {
    let ListArgs { status, name, batch, labels, limit, before } = args;
    let status =
        status.and_then(|name| Status::from_str_name(&format!("STATUS_{}", name.to_uppercase()))).unwrap_or_default();
    // One more than is shown tells whether there is another page.
    let request = ListRequest {
        limit: limit.saturating_add(1),
        status: status.into(),
        labels: labels.into_iter().collect(),
        before: before.unwrap_or_default(),
        name: name.unwrap_or_default(),
        batch: batch.unwrap_or_default(),
    };
    let mut runs = match global.remote()? {
        Some(client) => pages(&client, request).await?,
        None => local_runs(request).await?,
    };
    let has_more = runs.len() > limit as usize;
    runs.truncate(limit as usize);
    let row = |run: &RunSummary| {
        let labels: Vec<String> = run.labels.iter().map(|(name, value)| plain(&format!("{name}={value}"))).collect();
        vec![
            run.id.clone(),
            plain(&run.name),
            run.status().name(),
            local_time(run.created_at_ms),
            elapsed(run.created_at_ms, run.ended_at_ms),
            labels.join(" "),
        ]
    };
    print_list(global.json, &runs, summary_json, "ID NAME STATUS CREATED TIME LABELS", row, "no runs")?;
    runs.last().filter(|_| has_more).inspect(|last| tell!("there are more: add --before {}", last.id));
    Ok(())
}

async fn pages(client: &Client, mut request: ListRequest) -> Result<Vec<RunSummary>> {
    let mut runs = Vec::new();
    loop {
        let page = client.list(request.clone()).await?;
        (request.limit, request.before) = (request.limit.saturating_sub(page.runs.len() as u32), page.next);
        runs.extend(page.runs);
        if request.limit == 0 || request.before.is_empty() {
            return Ok(runs);
        }
    }
}

async fn local_runs(request: ListRequest) -> Result<Vec<RunSummary>> {
    let mut runs = Vec::new();
    for tag in local_stores()? {
        if runs.len() >= request.limit as usize {
            break;
        }
        let engine = Engine::local(&tag, &Embedded::LOOK).await?;
        let listed = pages(&engine.client, request.clone()).await;
        runs.extend(engine.close(listed).await?);
    }
    runs.sort_by(|a, b| b.id.cmp(&a.id));
    Ok(runs)
}

pub async fn artifacts(global: &Global, id: &str, to: &Path) -> Result<()> {
    Engine::with_run(global, id, &Embedded::LOOK, async |Engine { client, .. }| {
        let artifacts = client.artifacts(id).await?;
        if artifacts.is_empty() {
            tell!("the run has no artifacts: no task left a file in /out");
        }
        for Artifact { folder, digest, of_failure } in artifacts {
            if !Path::new(&folder).components().all(|step| matches!(step, Component::Normal(_))) {
                return Err(Error::unavailable(format!(
                    "the coordinator named the folder {folder:?}, which leads outside"
                )));
            }
            if of_failure {
                tell!("note: the task that left {} has failed, so its files may not be whole", plain(&folder));
            }
            let target = to.join(folder);
            unpack_artifact(client, &digest, &target).await?;
            print(target.display())?;
        }
        Ok(())
    })
    .await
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

//! Commands that read runs.

use std::io::{self, Seek, Write};
use std::path::{Component, Path};

use droveway_proto::v1::log_chunk::Stream;
use droveway_proto::v1::{Artifact, ListRequest, LogsRequest, RunSummary};
use droveway_sandbox::files::unpack_bundle;
use futures_util::TryStreamExt;

use crate::args::Global;
use crate::engine::{Embedded, Engine, local_stores};
use crate::output::{local_time, plain, print, table, tell, written};
use crate::report::{elapsed, print_details, print_json, summary_json};
use crate::{Error, Result};

pub async fn get(global: &Global, id: &str) -> Result<()> {
    Engine::with_run(global, id, Embedded::LOOK, async |Engine { client, .. }| {
        let run = client.get(id).await?;
        if global.json { print_json(client, &run).await } else { print_details(client, &run).await }
    })
    .await
}

pub async fn list(global: &Global, limit: u32) -> Result<()> {
    let request = ListRequest { limit };
    let runs = match global.remote()? {
        Some(client) => client.list(request).await?.runs,
        None => local_runs(request).await?,
    };
    if global.json {
        return runs.iter().try_for_each(|run| print(summary_json(run)));
    }
    if runs.is_empty() {
        tell!("no runs");
        return Ok(());
    }
    let row = |run: &RunSummary| {
        vec![
            run.id.clone(),
            plain(&run.name),
            run.status().name(),
            local_time(run.created_at_ms),
            elapsed(run.created_at_ms, run.ended_at_ms),
        ]
    };
    print(table(
        [["ID", "NAME", "STATUS", "CREATED", "TIME"].map(String::from).into()].into_iter().chain(runs.iter().map(row)),
    ))
}

async fn local_runs(request: ListRequest) -> Result<Vec<RunSummary>> {
    let mut runs = Vec::new();
    for tag in local_stores()? {
        if runs.len() >= request.limit as usize {
            break;
        }
        let engine = Engine::local(&tag, Embedded::LOOK).await?;
        let listed = engine.client.list(request).await.map_err(Error::from);
        runs.extend(engine.close(listed).await?.runs);
    }
    runs.sort_by(|a, b| b.id.cmp(&a.id));
    runs.truncate(request.limit as usize);
    Ok(runs)
}

pub async fn logs(global: &Global, id: String, path: String, follow: bool, attempt: Option<u32>) -> Result<()> {
    let mut request = LogsRequest { id: id.clone(), path, attempt: attempt.unwrap_or(0), follow };
    let mut printed = 0;
    Engine::with_run(global, &id, Embedded::LOOK, async |engine| {
        if follow && request.attempt == 0 {
            // Settled now, so that the same bytes come first if the log has to be opened again.
            let run = engine.client.get(&id).await?;
            request.attempt = run
                .nodes
                .iter()
                .chain(&run.nested)
                .find(|node| node.path == request.path)
                .map_or(0, |node| node.attempts.max(1));
        }
        // A local store that no other process is working on does not change.
        let mut chunks = engine
            .client
            .logs(LogsRequest { follow: follow && !engine.is_in_this_process(), ..request.clone() })
            .await?;
        let mut seen = 0;
        while let Some(chunk) = chunks.try_next().await? {
            let new = &chunk.data[usize::saturating_sub(printed, seen).min(chunk.data.len())..];
            (seen, printed) = (seen + chunk.data.len(), printed + new.len());
            written(match chunk.stream() {
                Stream::Stderr => io::stderr().write_all(new),
                _ => io::stdout().write_all(new).and_then(|()| io::stdout().flush()),
            })?;
        }
        Ok(())
    })
    .await
}

pub async fn artifacts(global: &Global, id: &str, to: &Path) -> Result<()> {
    Engine::with_run(global, id, Embedded::LOOK, async |Engine { client, .. }| {
        let artifacts = client.artifacts(id).await?;
        if artifacts.is_empty() {
            tell!("the run has no artifacts: no task that succeeded left a file in /out");
        }
        for Artifact { folder, digest } in artifacts {
            if !Path::new(&folder).components().all(|step| matches!(step, Component::Normal(_))) {
                return Err(Error::unavailable(format!(
                    "the coordinator named the folder {folder:?}, which leads outside"
                )));
            }
            let target = to.join(folder);
            let unwritable = |cause| Error::input(format!("cannot write in {}: {cause}", target.display()));
            let archive =
                std::fs::create_dir_all(&target).and_then(|()| tempfile::tempfile_in(&target)).map_err(unwritable)?;
            let mut archive = tokio::fs::File::from_std(archive);
            client.download(&digest, &mut archive).await?;
            let mut archive = archive.into_std().await;
            archive.rewind().map_err(unwritable)?;
            let size = archive.metadata().map_err(unwritable)?.len();
            unpack_bundle(archive, &target, "the archive", size)?;
            print(target.display())?;
        }
        Ok(())
    })
    .await
}

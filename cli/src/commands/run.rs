//! Commands that start, await and stop runs.

use std::path::PathBuf;

use droveway_proto::v1::{Limits, Status};

use crate::args::{Global, RunArgs};
use crate::engine::{Embedded, Engine, random_store_tag};
use crate::output::{plain, print, tell};
use crate::progress::Progress;
use crate::report::{print_ending, print_json, verdict};
use crate::submission::WorkflowFile;
use crate::{Error, Result, interruptible, interruption};

pub fn check(files: &[PathBuf]) -> Result<()> {
    let mut last_error: Option<Error> = None;
    for path in files {
        match WorkflowFile::read(path, &Limits::USUAL) {
            Ok(file) => print(
                format!("{}: ok, {} nodes", path.display(), file.workflow.nodes().count())
                    .replace(", 1 nodes", ", 1 node"),
            )?,
            Err(error) => last_error.replace(error).iter().for_each(Error::print),
        }
    }
    last_error.map_or(Ok(()), Err)
}

/// Refuses bad input before any engine starts, then submits. On success the caller must close the engine.
async fn start(global: &Global, args: &RunArgs) -> Result<(Engine, WorkflowFile, String)> {
    let remote = global.remote()?;
    let limits = match &remote {
        Some(_) if args.limits.are_given() => {
            return Err(Error::input(
                "--limit is for the embedded engine; a server's limits are set where it is started",
            ));
        }
        Some(client) => match client.describe().await {
            Ok(server) => server.limits.unwrap_or(Limits::USUAL),
            // A fault in the file is worth more to the user than the news that the server is down.
            Err(error) => return WorkflowFile::read(&args.workflow, &Limits::USUAL).and(Err(error.into())),
        },
        None => args.limits.limits(),
    };
    let file = WorkflowFile::read(&args.workflow, &limits)?;
    let inputs = file.inputs(args, &limits)?;
    let engine = match remote {
        Some(client) => Engine::remote(client),
        None => Engine::local(&random_store_tag(), Embedded { limits, slots: Some(args.slots) }).await?,
    };
    let submitted = match interruptible(file.upload(&engine, &limits, &args.platform)).await {
        Ok(workflow) => engine.client.submit(&workflow, &inputs).await.map_err(Error::from),
        Err(error) => Err(error),
    };
    match submitted {
        Ok(id) => Ok((engine, file, id)),
        Err(error) => engine.close(Err(error)).await,
    }
}

pub async fn run(global: &Global, args: &RunArgs) -> Result<()> {
    let (engine, file, id) = start(global, args).await?;
    let done = async {
        let title = format!("{} (run {id})", plain(file.workflow.name()));
        if !console::Term::stderr().is_term() {
            tell!("{title}");
        }
        let mut progress = Progress::new(title, file.workflow.nodes().map(|node| node.id()));
        cancelling_on_interruption(&engine, &id, progress.follow(&engine.client, &id)).await?;
        drop(progress);
        let run = engine.client.wait(&id).await?;
        print_ending(&engine.client, &run, global.json).await.and(verdict(run.status()))
    };
    let done = done.await;
    engine.close(done).await
}

/// The first Ctrl-C cancels the run and goes on waiting; the second gives up.
async fn cancelling_on_interruption<T>(
    engine: &Engine,
    id: &str,
    waiting: impl Future<Output = Result<T>>,
) -> Result<T> {
    let first = interruption()?;
    let cancel = async {
        first.await;
        interruptible(async {
            engine.client.cancel(id).await?;
            std::future::pending().await
        })
        .await
    };
    tokio::select! {
        done = waiting => done,
        gave_up = cancel => gave_up,
    }
}

pub async fn submit(global: &Global, args: &RunArgs, wait: bool) -> Result<()> {
    let (engine, _, id) = start(global, args).await?;
    let done = async {
        if !(wait && global.json) {
            print(if global.json { serde_json::json!({"id": id}).to_string() } else { id.clone() })?;
        }
        let run = match (engine.is_in_this_process(), wait) {
            (false, false) => return Ok(()),
            (false, true) => interruptible(async { Ok(engine.client.wait(&id).await?) }).await?,
            (true, _) => {
                if !wait {
                    tell!("no server is set, so this process stays until the run has ended");
                }
                cancelling_on_interruption(&engine, &id, async { Ok(engine.client.wait(&id).await?) }).await?
            }
        };
        match (wait, global.json) {
            (false, _) => return Ok(()),
            (true, true) => print_json(&engine.client, &run).await?,
            (true, false) => tell!(
                "{id} {}{}",
                run.status().name(),
                run.error.as_ref().map(|error| format!(": {}", plain(&error.message))).unwrap_or_default()
            ),
        }
        verdict(run.status())
    };
    let done = done.await;
    engine.close(done).await
}

pub async fn wait(global: &Global, ids: &[String]) -> Result<()> {
    let mut all = Ok(());
    for id in ids {
        // A local run whose process was killed goes on in this one.
        let status = Engine::with_run(global, id, Embedded::working(), async |Engine { client, .. }| {
            // Asked first, so that a server that is not there is reported at once and not waited for.
            client.describe().await?;
            let run = interruptible(async { Ok(client.wait(id).await?) }).await?;
            print_ending(client, &run, global.json).await.map(|()| run.status())
        });
        all = all.and(verdict(status.await?));
    }
    all
}

pub async fn cancel(global: &Global, id: &str) -> Result<()> {
    Engine::with_run(global, id, Embedded::LOOK, async |engine| {
        match engine.client.get(id).await?.status() {
            Status::Running => {
                engine.client.cancel(id).await?;
                tell!("cancelling {id}");
                if engine.is_in_this_process() {
                    engine.client.wait(id).await?;
                }
            }
            status => tell!("{id} has already ended ({})", status.name()),
        }
        Ok(())
    })
    .await
}

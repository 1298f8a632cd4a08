//! Commands that start runs and see them to their end.

use std::path::Path;
use std::sync::Arc;

use droveway_proto::v1::{Limits, Submission};

use super::submit_batch::Batch;
use crate::args::{EngineArgs, Global, ResumeArgs, RunArgs, SubmitArgs};
use crate::batch::BatchFile;
use crate::engine::{Embedded, Engine, random_key};
use crate::output::{plain, print, tell, warn};
use crate::progress::Progress;
use crate::report::{print_ending, verdict};
use crate::run_json::print_json;
use crate::submission::{WorkflowFile, stored_name};
use crate::{Error, Result, interruptible, interruption};

/// The limits that the run will be under.
pub async fn limits(global: &Global, args: &EngineArgs, file: Option<&Path>) -> Result<Limits> {
    let Some(client) = global.remote()? else { return Ok(args.limits.limits()) };
    if args.limits.are_given() || !args.volumes.is_empty() || !args.allow_net.is_empty() {
        return Err(Error::input(
            "--limit, --volume and --allow-net are for the embedded engine; a cluster has them where its parts are started",
        ));
    }
    match (client.describe().await, file.filter(|file| stored_name(file).is_none())) {
        (Ok(server), _) => Ok(server.limits.unwrap_or(Limits::USUAL)),
        // A fault in the file is worth more to the user than the news that the server is down.
        (Err(error), Some(file)) => WorkflowFile::read(file, &Limits::USUAL).and(Err(error.into())),
        (Err(error), None) => Err(error.into()),
    }
}

/// Starts or finds the engine, acts, and stops what it started.
pub async fn with_engine<T>(
    global: &Global,
    args: &EngineArgs,
    act: impl AsyncFnOnce(&Engine, Limits) -> Result<T>,
) -> Result<T> {
    let limits = limits(global, args, None).await?;
    let engine = Engine::for_new_runs(global, args, &fastrand::u64(..).to_string()).await?;
    let done = act(&engine, limits).await;
    engine.close(done).await
}

/// Starts or finds the engine, uploads what the runs need, acts, and stops what it started.
async fn with_submission(
    global: &Global,
    args: &RunArgs,
    (file, limits): (&WorkflowFile, Limits),
    key: Option<&str>,
    act: impl AsyncFnOnce(&Engine, &Submission) -> Result<()>,
) -> Result<()> {
    let key = key.map_or_else(random_key, str::to_owned);
    let secrets = file.secrets(&args.given)?;
    if global.remote()?.is_none() {
        file.check_without_a_server(&args.engine)?;
        if let Some(name) = file.workflow.secrets().into_iter().find(|name| !secrets.contains_key(*name)) {
            return Err(Error::input(format!(
                "the workflow needs the secret {name}; set that variable, and give --secret {name}"
            )));
        }
    }
    let engine = Engine::for_new_runs(global, &args.engine, &key).await?;
    let done = async {
        let submission = interruptible(file.submission(&engine, &args.given, &limits, &args.engine.platform)).await?;
        act(&engine, &Submission { key, secrets, ..submission }).await
    };
    let done = done.await;
    engine.close(done).await
}

async fn open(global: &Global, path: &Path, limits: &Limits) -> Result<WorkflowFile> {
    match stored_name(path) {
        Some(name) => WorkflowFile::of_stored(super::remote::server(global)?.get_workflow(name).await?, limits),
        None => WorkflowFile::read(path, limits),
    }
}

pub async fn run(global: &Global, args: &RunArgs) -> Result<()> {
    let limits = limits(global, &args.engine, Some(&args.workflow)).await?;
    let file = open(global, &args.workflow, &limits).await?;
    let inputs = file.checked_inputs(&args.given, &limits)?;
    with_submission(global, args, (&file, limits), None, async |engine, submission| {
        follow(global, engine, &engine.client.submit(submission, &inputs).await?, 0).await
    })
    .await
}

/// Shows the run's progress from the event after `after`, and then how it ended.
async fn follow(global: &Global, engine: &Engine, id: &str, after: u64) -> Result<()> {
    let watch = async {
        let run = engine.client.get(id).await?;
        Progress::new(&run).follow(&engine.client, after).await
    };
    cancelling_on_interruption(engine, id, watch).await?;
    let run = engine.client.wait(id).await?;
    print_ending(&engine.client, &run, global.json).await.and_then(|()| verdict(&run))
}

/// The first Ctrl-C cancels the run and goes on waiting; the second gives up.
pub async fn cancelling_on_interruption<T>(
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

pub fn print_id(global: &Global, id: &str) -> Result<()> {
    if global.json { print(serde_json::json!({"id": id})) } else { print(id) }
}

/// Warns of what the runs will lack, as nobody may look at them.
fn as_submitted(submission: &Submission, args: &SubmitArgs) -> Submission {
    warn(&submission.warnings);
    submission.workflow.iter().for_each(|workflow| warn(&workflow.warnings));
    Submission { keep_source: args.keep_source, ..submission.clone() }
}

pub async fn submit(global: &Global, submit: &SubmitArgs) -> Result<()> {
    let args = &submit.run;
    let key = submit.key.as_deref();
    let wait = submit.wait;
    let limits = limits(global, &args.engine, Some(&args.workflow)).await?;
    let file = Arc::new(open(global, &args.workflow, &limits).await?);
    if let Some(path) = &submit.batch {
        let rows = BatchFile::open(path, &submit.ignored_columns)?;
        let batch = Batch::check(rows, Arc::clone(&file), file.given_inputs(&args.given, &limits)?)?;
        return with_submission(global, args, (&file, limits), key, async |engine, submission| {
            // Rows are compared one by one, so that more can be added.
            let uncompared = file.path_in_source(path).into_iter().collect();
            batch.submit(global, engine, &Submission { uncompared, ..as_submitted(submission, submit) }, wait).await
        })
        .await;
    }
    let inputs = file.checked_inputs(&args.given, &limits)?;
    with_submission(global, args, (&file, limits), key, async |engine, submission| {
        let id = engine.client.submit(&as_submitted(submission, submit), &inputs).await?;
        if !(wait && global.json) {
            print_id(global, &id)?;
        }
        let ended = async { Ok(engine.client.wait(&id).await?) };
        let run = match (engine.is_in_this_process(), wait) {
            (false, false) => return Ok(()),
            (false, true) => interruptible(ended).await?,
            (true, true) => cancelling_on_interruption(engine, &id, ended).await?,
            (true, false) => {
                tell!("no server is set, so this process stays until the run has ended");
                return cancelling_on_interruption(engine, &id, ended).await.map(drop);
            }
        };
        if global.json {
            print_json(&engine.client, &run).await?;
        } else {
            tell!(
                "{id} {}{}",
                run.status().name(),
                run.error.as_ref().map(|error| format!(": {}", plain(&error.message))).unwrap_or_default()
            );
        }
        verdict(&run)
    })
    .await
}

pub async fn resume(
    global: &Global,
    id: &str,
    ResumeArgs { with, from, detach, engine: args, .. }: &ResumeArgs,
) -> Result<()> {
    let limits = limits(global, args, with.as_deref()).await?;
    let file = with.as_deref().map(|path| WorkflowFile::read(path, &limits)).transpose()?;
    Engine::with_run(global, id, &Embedded::working(args), async |engine| {
        let corrected = match &file {
            Some(file) => Some(interruptible(file.upload(engine, &limits, &args.platform)).await?),
            None => None,
        };
        let after = engine.client.resume_from(id, corrected, from.clone()).await?;
        if *detach && !engine.is_in_this_process() {
            print_id(global, id)
        } else {
            follow(global, engine, id, after).await
        }
    })
    .await
}

pub async fn wait(global: &Global, ids: &[String], args: &EngineArgs) -> Result<()> {
    // A server that is not there is reported at once, and not waited for.
    limits(global, args, None).await?;
    let mut all = Ok(());
    for id in ids {
        // A local run whose process was killed goes on in this one.
        let run = Engine::with_run(global, id, &Embedded::working(args), async |Engine { client, .. }| {
            let run = interruptible(async { Ok(client.wait(id).await?) }).await?;
            print_ending(client, &run, global.json).await.map(|()| run)
        })
        .await?;
        all = all.and(verdict(&run));
    }
    all
}

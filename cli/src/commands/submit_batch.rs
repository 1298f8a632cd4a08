//! `submit --batch`. The whole file is checked first, so a file with a bad line starts no run.

use std::io::{BufWriter, Write};
use std::sync::Arc;

use droveway_proto::v1::{Status, Submission};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::{Map, Value};
use tokio::sync::mpsc;

use crate::args::Global;
use crate::batch::BatchFile;
use crate::engine::Engine;
use crate::output::{bar, duration, now_ms, plain, tell, written};
use crate::report::verdict;
use crate::run_json::print_json;
use crate::submission::WorkflowFile;
use crate::{Error, Result};

const BAD_LINES_SHOWN: u64 = 20;
const FAILED_RUNS_SHOWN: usize = 10;
const WAITS_AT_ONCE: usize = 64;

pub struct Batch {
    file: BatchFile,
    workflow: Arc<WorkflowFile>,
    /// From the command line; a row's own override them.
    common: Map<String, Value>,
    /// The line of each row.
    lines: Vec<u64>,
}

impl Batch {
    pub fn check(file: BatchFile, workflow: Arc<WorkflowFile>, common: Map<String, Value>) -> Result<Self> {
        let mut lines = Vec::new();
        let mut bad = 0;
        for (line, row) in file.rows(&workflow.workflow)? {
            lines.push(line);
            let bound = row.and_then(|row| {
                workflow
                    .workflow
                    .bind_inputs(common.clone().into_iter().chain(row).collect())
                    .map_err(|error| error.to_string())
            });
            bad += u64::from(bound.is_err());
            if let Some(cause) = bound.err().filter(|_| bad <= BAD_LINES_SHOWN) {
                tell!("{}:{line}: {}", file.name, plain(&cause));
            }
        }
        match (lines.len(), bad) {
            (0, _) => Err(Error::input(format!("{} has no rows", file.name))),
            (_, 0) => Ok(Self { file, workflow, common, lines }),
            (rows, bad) => {
                Err(Error::input(format!("bad rows: {bad} of {rows}. No line was accepted, and no run was started.")))
            }
        }
    }

    pub async fn submit(self, global: &Global, engine: &Engine, submission: &Submission, wait: bool) -> Result<()> {
        let Self { file, workflow, common, lines } = self;
        let began = now_ms();
        let name = file.name.clone();
        let (sender, mut receiver) = mpsc::channel(256);
        tokio::task::spawn_blocking(move || {
            let rows = file.rows(&workflow.workflow).into_iter().flatten().map_while(|(_, row)| row.ok());
            rows.map(|row| Value::Object(common.clone().into_iter().chain(row).collect()))
                .try_for_each(|inputs| sender.blocking_send(inputs).ok())
        });
        let mut ids = Vec::new();
        let mut batch = String::new();
        let mut existed = 0;
        let sent = crate::interruptible(async {
            let mut answers = engine
                .client
                .batch(submission, stream::poll_fn(move |context| receiver.poll_recv(context)).take(lines.len()))
                .ready_chunks(1024);
            let progress = bar("submitting", lines.len() as u64);
            while let Some(some) = answers.next().await {
                let mut out = Vec::new();
                let taken = some.into_iter().try_for_each(|answer| {
                    let answer = answer.map_err(Error::from).and_then(|answer| {
                        if answer.id.is_empty() { Err(Error::Input(answer.refusal)) } else { Ok(answer) }
                    })?;
                    existed += usize::from(answer.existed);
                    out.push(if global.json {
                        serde_json::json!({"id": answer.id, "batch": answer.batch}).to_string()
                    } else {
                        answer.id.clone()
                    });
                    ids.push(answer.id);
                    batch = answer.batch;
                    Ok::<_, Error>(())
                });
                if !(wait && global.json) {
                    let mut stdout = BufWriter::new(std::io::stdout());
                    let printed = progress.suspend(|| {
                        out.iter().try_for_each(|line| writeln!(stdout, "{line}")).and_then(|()| stdout.flush())
                    });
                    // `| head` must not cut the batch short.
                    written(printed)
                        .or_else(|error| if matches!(error, Error::OutputClosed) { Ok(()) } else { Err(error) })?;
                }
                progress.set_position(ids.len() as u64);
                taken?;
            }
            if ids.len() == lines.len() {
                Ok(())
            } else {
                Err(Error::input("the file changed while it was being sent"))
            }
        });
        if let Err(error) = sent.await {
            let line = lines.get(ids.len()).copied().unwrap_or_default();
            tell!("{} of {} rows were accepted: those before line {line} of {name}.", ids.len(), lines.len());
            tell!(
                "Later ones may have been. To finish with no run made twice, send it again with --key {}",
                submission.key
            );
            return Err(error.within(&format!("{name}:{line}")));
        }
        tell!(
            "all {} rows were accepted{}",
            ids.len(),
            if existed > 0 { format!("; {existed} had their runs already") } else { String::new() }
        );
        tell!("the batch is {batch}");
        if !wait && !engine.is_in_this_process() {
            return Ok(());
        }
        match crate::interruptible(summarise(global.json && wait, engine, &ids, &lines, began)).await {
            Err(Error::Failed) if !wait => Ok(()),
            ended => ended,
        }
    }
}

/// It is an error unless every run succeeds.
async fn summarise(as_json: bool, engine: &Engine, ids: &[String], lines: &[u64], began_ms: u64) -> Result<()> {
    let mut worst = Ok(());
    let progress = bar("running", ids.len() as u64);
    let mut others = Vec::new();
    let mut cancelled = 0;
    let mut runs = stream::iter(ids.iter().zip(lines))
        .map(|(id, line)| async move { engine.client.wait(id).await.map(|run| (run, line)) })
        .buffered(WAITS_AT_ONCE);
    while let Some((run, line)) = runs.try_next().await? {
        if as_json {
            print_json(&engine.client, &run).await?;
        }
        if run.status() != Status::Succeeded {
            if !matches!(worst, Err(Error::Unavailable(_) | Error::Denied(_))) {
                worst = verdict(&run);
            }
            cancelled += usize::from(run.status() == Status::Cancelled);
            others.push(format!(
                "line {line}, run {}: {}",
                run.id(),
                run.error.as_ref().map_or("", |error| &error.message)
            ));
            progress.set_message(format!("{} did not succeed", others.len()));
        }
        progress.inc(1);
    }
    drop(progress);
    others.iter().take(FAILED_RUNS_SHOWN).for_each(|failure| tell!("  {}", plain(failure)));
    let succeeded = ids.len() - others.len();
    let failed = others.len() - cancelled;
    tell!(
        "{} runs in {}: {succeeded} succeeded, {failed} failed, {cancelled} cancelled",
        ids.len(),
        duration(now_ms().saturating_sub(began_ms))
    );
    worst
}

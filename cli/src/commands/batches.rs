//! `batch`: lists batches, shows them and waits for them.

use droveway_proto::v1::batch::{Counts, Failures};
use droveway_proto::v1::{Batch, Cause, Status};
use droveway_proto::{Action, Client};
use futures_util::TryStreamExt;
use serde_json::{Value, json};

use super::export::export;
use super::many::{Order, act_on_many};
use crate::args::{BatchCommand, EngineArgs, Filter, Global, NamedBatch};
use crate::engine::{Embedded, Engine};
use crate::output::{bar, local_time, plain, print, print_list, table, tell, utc_time};
use crate::report::{elapsed, mark};
use crate::{Error, Result, interruptible};

const CAUSES_SHOWN: usize = 20;
const EXAMPLE_CHARS_MAX: usize = 120;

pub async fn batch(global: &Global, command: BatchCommand) -> Result<()> {
    let on_all = async |named: NamedBatch, action, force, engine: Option<&EngineArgs>| {
        let filter = Filter { batch: Some(named.id), ..Filter::default() };
        act_on_many(global, Order { action, filter: &filter, dry_run: false, force, engine }).await
    };
    match command {
        BatchCommand::List { limit } => list(global, limit as usize).await,
        BatchCommand::Get(named) => show(global, &get(global, &named).await?),
        BatchCommand::Wait { named, engine } => wait(global, &named, &engine).await,
        BatchCommand::Export(args) => export(global, &args).await,
        BatchCommand::Cancel { named, force, engine } => on_all(named, Action::Cancel, force, Some(&engine)).await,
        BatchCommand::Resume { named, engine } => on_all(named, Action::Resume, false, Some(&engine)).await,
        BatchCommand::Delete(named) => match counts_of(&get(global, &named).await?).running {
            0 => on_all(named, Action::Delete, false, None).await,
            running => Err(Error::input(format!("{running} runs of the batch have not ended; cancel it first"))),
        },
    }
}

async fn get(global: &Global, NamedBatch { id }: &NamedBatch) -> Result<Batch> {
    Engine::with_batch(global, id, &Embedded::LOOK, async |engine| Ok(engine.client.get_batch(id).await?)).await
}

fn counts_of(batch: &Batch) -> Counts {
    batch.counts.unwrap_or_default()
}

pub fn as_json(batch: &Batch) -> Value {
    let Counts { total, running, succeeded, failed, cancelled } = counts_of(batch);
    let group = |Failures { cause, runs, example }: &Failures| {
        let Cause { node, code, exit_code } = cause.clone().unwrap_or_default();
        json!({"node": Some(node).filter(|node| !node.is_empty()), "code": code, "exit_code": exit_code, "runs": runs, "example": example})
    };
    json!({
        "id": batch.id,
        "name": batch.name,
        "status": batch.status().name(),
        "created_at": utc_time(batch.created_at_ms),
        "ended_at": utc_time(batch.ended_at_ms),
        "counts": {"total": total, "running": running, "succeeded": succeeded, "failed": failed, "cancelled": cancelled},
        "failures": batch.failures.iter().map(group).collect::<Value>(),
    })
}

async fn list(global: &Global, limit: usize) -> Result<()> {
    let of_each = Engine::with_each_store(global, async |engine| Ok(engine.client.list_batches(limit).await?)).await?;
    let mut batches: Vec<Batch> = of_each.into_iter().flat_map(|(_, batches)| batches).collect();
    batches.sort_by_key(|batch| std::cmp::Reverse(batch.created_at_ms));
    batches.truncate(limit);
    let row = |batch: &Batch| {
        let Counts { total, running, succeeded, failed, cancelled } = counts_of(batch);
        let head = [batch.id.clone(), plain(&batch.name), batch.status().name(), local_time(batch.created_at_ms)];
        head.into_iter().chain([total, running, succeeded, failed, cancelled].map(|count| count.to_string())).collect()
    };
    let heading = "ID NAME STATUS CREATED RUNS RUNNING SUCCEEDED FAILED CANCELLED";
    print_list(global.json, &batches, as_json, heading, row, "no batches")
}

fn show(global: &Global, batch: &Batch) -> Result<()> {
    if global.json {
        return print(as_json(batch));
    }
    let Counts { total, running, succeeded, failed, cancelled } = counts_of(batch);
    let time = elapsed(batch.created_at_ms, batch.ended_at_ms);
    let status = batch.status();
    let created = local_time(batch.created_at_ms);
    print(format!(
        "{} {}  {}  {}  {time}, from {created}\n",
        mark(status),
        plain(&batch.name),
        batch.id,
        status.name()
    ))?;
    print(format!("{total} runs: {running} running, {succeeded} succeeded, {failed} failed, {cancelled} cancelled"))?;
    if batch.failures.is_empty() {
        return Ok(());
    }
    let row = |Failures { cause, runs, example }: &Failures| {
        let Cause { node, code, exit_code } = cause.clone().unwrap_or_default();
        let code = exit_code.map_or(code.clone(), |exit_code| format!("{code} {exit_code}"));
        let example = plain(example).lines().next().unwrap_or_default().chars().take(EXAMPLE_CHARS_MAX).collect();
        vec![runs.to_string(), node, plain(&code), example]
    };
    let heading = ["FAILED", "NODE", "CAUSE", "FOR EXAMPLE"].map(String::from).into();
    print(format!("\n{}", table([heading].into_iter().chain(batch.failures.iter().take(CAUSES_SHOWN).map(row)))))?;
    if batch.failures.len() > CAUSES_SHOWN {
        print(format!("and {} more causes, which --json shows", batch.failures.len() - CAUSES_SHOWN))?;
    }
    tell!("\nthe runs: droveway list --batch {} --status failed", batch.id);
    Ok(())
}

async fn wait(global: &Global, NamedBatch { id }: &NamedBatch, args: &EngineArgs) -> Result<()> {
    let embedded = Embedded::working(args);
    let ended =
        Engine::with_batch(global, id, &embedded, async |engine| interruptible(follow(&engine.client, id)).await)
            .await?;
    show(global, &ended)?;
    if ended.status() == Status::Succeeded { Ok(()) } else { Err(Error::Failed) }
}

pub async fn follow(client: &Client, id: &str) -> Result<Batch> {
    // A server that is not there is reported at once, and not waited for.
    let mut latest = client.get_batch(id).await?;
    let ended = |counts: Counts| counts.total - counts.running;
    let progress = bar("running", counts_of(&latest).total).with_position(ended(counts_of(&latest)));
    // What had ended before says nothing of the pace.
    progress.reset_eta();
    let mut changes = client.watch_batch(id);
    while let Some(batch) = changes.try_next().await? {
        let counts = counts_of(&batch);
        progress.set_length(counts.total);
        progress.set_position(ended(counts));
        progress.set_message(if counts.failed > 0 { format!("{} failed", counts.failed) } else { String::new() });
        latest = batch;
    }
    Ok(latest)
}

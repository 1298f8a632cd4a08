//! Shows runs, and acts on them.

use droveway_proto::Client;
use droveway_proto::v1::{DecideRequest, ListRequest, RunSummary};

use crate::args::{DecisionArgs, EngineArgs, Global, ListArgs};
use crate::engine::{Embedded, Engine, local_stores};
use crate::output::{duration, local_time, now_ms, plain, print_list, tell};
use crate::report::print_details;
use crate::run_json::{print_json, summary_json};
use crate::{Result, interruptible};

pub async fn get(global: &Global, id: &str) -> Result<()> {
    Engine::with_run(global, id, &Embedded::LOOK, async |Engine { client, .. }| {
        let run = client.get(id).await?;
        if global.json { print_json(client, &run).await } else { print_details(client, &run).await }
    })
    .await
}

pub async fn list(global: &Global, args: ListArgs) -> Result<()> {
    let ListArgs { filter, limit, before } = args;
    // One more than is shown tells whether there is another page.
    let request =
        ListRequest { limit: limit.saturating_add(1), before: before.unwrap_or_default(), ..filter.request() };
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
            run.state(),
            local_time(run.created_at_ms),
            duration(run.elapsed_ms(now_ms())),
            labels.join(" "),
        ]
    };
    print_list(global.json, &runs, summary_json, "ID NAME STATUS CREATED TIME LABELS", row, "no runs")?;
    runs.last().filter(|_| has_more).inspect(|last| tell!("there are more: add --before {}", last.id));
    Ok(())
}

pub async fn pages(client: &Client, mut request: ListRequest) -> Result<Vec<RunSummary>> {
    let mut runs = Vec::new();
    loop {
        let page = client.list(request.clone()).await?;
        request.limit = request.limit.saturating_sub(page.runs.len() as u32);
        request.before = page.next;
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

pub async fn cancel(global: &Global, id: &str, force: bool, args: &EngineArgs) -> Result<()> {
    // With no worker yet, so that no task of an unattended local run starts before it is cancelled.
    let is_unattended = Engine::with_run(global, id, &Embedded::LOOK, async |engine| {
        let (client, status) = (&engine.client, engine.client.get(id).await?.status());
        if status.has_ended() {
            tell!("{id} has already ended ({})", status.name());
            return Ok(false);
        }
        if force { client.force_cancel(id).await } else { client.cancel(id).await }?;
        tell!("cancelling {id}");
        Ok(engine.is_in_this_process())
    })
    .await?;
    if !is_unattended {
        return Ok(());
    }
    // Nobody else would run its `finally`.
    let embedded = if force { Embedded::LOOK } else { Embedded::working(args) };
    Engine::with_run(global, id, &embedded, async |engine| {
        interruptible(async { Ok(engine.client.wait(id).await.map(drop)?) }).await
    })
    .await
}

pub async fn delete(global: &Global, ids: &[String]) -> Result<()> {
    for id in ids {
        Engine::with_run(global, id, &Embedded::LOOK, async |engine| Ok(engine.client.delete(id).await?)).await?;
        tell!("deleted {id}");
    }
    Ok(())
}

pub async fn decide(
    global: &Global,
    args: DecisionArgs,
    approve: bool,
    value: Option<String>,
    comment: Option<String>,
) -> Result<()> {
    let DecisionArgs { id, node, digest } = args;
    let request = DecideRequest {
        id: id.clone(),
        path: node.clone(),
        approve,
        digest: digest.unwrap_or_default(),
        comment: comment.unwrap_or_default(),
        value,
    };
    Engine::with_run(global, &id, &Embedded::LOOK, async |engine| {
        engine.client.decide(request.clone()).await?;
        tell!("{} {node}", if approve { "approved" } else { "rejected" });
        if engine.is_in_this_process() {
            tell!("no process is working on this run; `droveway wait {id}` goes on with it");
        }
        Ok(())
    })
    .await
}

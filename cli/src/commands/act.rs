//! Commands that change a run.

use droveway_proto::v1::DecideRequest;

use crate::args::{DecisionArgs, EngineArgs, Global};
use crate::engine::{Embedded, Engine};
use crate::output::tell;
use crate::{Result, interruptible};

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

pub async fn decide(global: &Global, args: DecisionArgs, approve: bool, comment: Option<String>) -> Result<()> {
    let DecisionArgs { id, node, digest } = args;
    let request = DecideRequest {
        id: id.clone(),
        path: node.clone(),
        approve,
        digest: digest.unwrap_or_default(),
        comment: comment.unwrap_or_default(),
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

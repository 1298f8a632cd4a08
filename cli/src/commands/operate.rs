//! Commands about a cluster's workers and schedules.

use std::path::Path;
use std::time::Duration;

use bytesize::ByteSize;
use droveway_proto::Client;
use droveway_proto::v1::{DrainWorkerRequest, Limits, PauseScheduleRequest, Schedule, Worker, Workflow};
use droveway_sandbox::Platform;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC};
use serde_json::{Value, json};

use crate::args::{Global, ScheduleCommand, WorkersCommand};
use crate::engine::Engine;
use crate::output::{local_time, plain, print, print_list, tell, utc_time, warn};
use crate::submission::WorkflowFile;
use crate::{Error, Result};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

pub fn server(global: &Global) -> Result<Client> {
    global.remote()?.ok_or_else(|| {
        Error::input("this command needs a coordinator: set --server or DROVEWAY_SERVER. `droveway dev` starts one.")
    })
}

pub async fn workers(global: &Global, command: WorkersCommand) -> Result<()> {
    let client = server(global)?;
    let workers = match command {
        WorkersCommand::List => client.list_workers().await?,
        WorkersCommand::Drain { worker, wait, undo } => {
            let mut named = client.drain_worker(DrainWorkerRequest { worker, undo }).await?;
            while wait && named.iter().any(|worker| worker.running > 0) {
                tokio::time::sleep(Duration::from_millis(200)).await;
                named = client
                    .list_workers()
                    .await?
                    .into_iter()
                    .filter(|worker| named.iter().any(|one| one.id == worker.id))
                    .collect();
            }
            named
        }
    };
    let state = |worker: &Worker| match (worker.draining, worker.running) {
        (false, _) => "active",
        (true, 0) => "drained",
        (true, _) => "draining",
    };
    let as_json = |worker: &Worker| -> Value {
        let (capacity, reserved) = (worker.capacity.unwrap_or_default(), worker.reserved.unwrap_or_default());
        json!({
            "id": worker.id, "name": worker.name, "state": state(worker), "slots": worker.slots, "running": worker.running,
            "queues": worker.queues, "volumes": worker.volumes,
            "memory": {"reserved": reserved.memory_bytes, "total": capacity.memory_bytes},
            "cpu": {"reserved": reserved.cpu_millis as f64 / 1000.0, "total": capacity.cpu_millis as f64 / 1000.0},
        })
    };
    let row = |worker: &Worker| {
        let (capacity, reserved) = (worker.capacity.unwrap_or_default(), worker.reserved.unwrap_or_default());
        vec![
            plain(&worker.name),
            worker.id.clone(),
            state(worker).to_owned(),
            format!("{}/{}", worker.running, worker.slots),
            format!("{}/{}", ByteSize(reserved.memory_bytes), ByteSize(capacity.memory_bytes)),
            format!("{}/{}", reserved.cpu_millis as f64 / 1000.0, capacity.cpu_millis as f64 / 1000.0),
            worker.queues.join(","),
            plain(&worker.volumes.join(",")),
        ]
    };
    print_list(
        global.json,
        &workers,
        as_json,
        "NAME ID STATE TASKS MEMORY CPU QUEUES VOLUMES",
        row,
        "no worker is connected",
    )
}

async fn upload(global: &Global, file: &Path, platform: &Platform) -> Result<(Client, Workflow)> {
    let file = WorkflowFile::read(file, &Limits::USUAL)?;
    let engine = Engine::remote(server(global)?);
    let limits = engine.client.describe().await?.limits.unwrap_or(Limits::USUAL);
    let workflow = file.upload(&engine, &limits, platform).await?;
    warn(&workflow.warnings);
    Ok((engine.client, workflow))
}

fn tell_what_became_of(schedule: &Schedule, kind: &str) {
    tell!("{} the {kind} {}", if schedule.replaced { "replaced" } else { "created" }, plain(&schedule.name));
}

pub async fn register(global: &Global, file: &Path, platform: &Platform) -> Result<()> {
    let (client, workflow) = upload(global, file, platform).await?;
    let registered = client.register(workflow).await?;
    tell_what_became_of(&registered, "registration");
    let name = registered.name;
    let route = format!("/hooks/{}", percent_encoding::utf8_percent_encode(&name, ESCAPED));
    print(if global.json { json!({"name": name, "route": route}).to_string() } else { format!("POST {route}") })
}

pub async fn schedule(global: &Global, command: ScheduleCommand) -> Result<()> {
    let schedules = match command {
        ScheduleCommand::Apply { file, platform } => {
            let (client, workflow) = upload(global, &file, &platform).await?;
            let applied = client.apply_schedule(workflow).await?;
            tell_what_became_of(&applied, "schedule");
            vec![applied]
        }
        ScheduleCommand::List => server(global)?.list_schedules().await?,
        ScheduleCommand::Pause { name, undo } => {
            vec![server(global)?.pause_schedule(PauseScheduleRequest { name, undo }).await?]
        }
        ScheduleCommand::Rm { name } => {
            server(global)?.delete_schedule(&name).await?;
            tell!("removed the schedule {name}; its runs stay");
            return Ok(());
        }
    };
    let as_json = |schedule: &Schedule| {
        let Schedule { name, cron, timezone, paused, next_at_ms, last_run, .. } = schedule;
        json!({"name": name, "cron": cron, "timezone": timezone, "paused": paused, "next_at": utc_time(*next_at_ms), "last_run": Some(last_run).filter(|id| !id.is_empty())})
    };
    let row = |schedule: &Schedule| {
        let next = match schedule.next_at_ms {
            _ if schedule.paused => "paused".to_owned(),
            0 => "-".to_owned(),
            at => local_time(at),
        };
        vec![plain(&schedule.name), schedule.cron.clone(), schedule.timezone.clone(), next, schedule.last_run.clone()]
    };
    print_list(global.json, &schedules, as_json, "NAME CRON ZONE NEXT LAST-RUN", row, "no schedules")
}

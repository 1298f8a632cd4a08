//! Schedules, and the storing of workflows.

use std::path::Path;

use droveway_proto::Client;
use droveway_proto::v1::{BackfillRequest, Limits, PauseScheduleRequest, RunSummary, Schedule, Status, Workflow};
use droveway_sandbox::Platform;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC};
use serde_json::json;

use super::remote::server;
use super::run::print_id;
use crate::Result;
use crate::args::{Global, ScheduleCommand};
use crate::engine::Engine;
use crate::output::{plain, print, print_list, tell, time_in, utc_time, warn};
use crate::run_json::summary_json;
use crate::submission::WorkflowFile;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

async fn upload(global: &Global, file: &Path, platform: &Platform) -> Result<(Client, Workflow)> {
    let file = WorkflowFile::read(file, &Limits::USUAL)?;
    let engine = Engine::remote(server(global)?);
    let limits = engine.client.describe().await?.limits.unwrap_or(Limits::USUAL);
    let workflow = file.upload(&engine, &limits, platform).await?;
    warn(&workflow.warnings);
    Ok((engine.client, workflow))
}

fn tell_what_became_of(schedule: &Schedule, kind: &str) {
    let verb = if schedule.replaced { "replaced" } else { "created" };
    tell!("{verb} the {kind} {}, as version {}", plain(&schedule.name), schedule.version);
}

/// `recent` has the newest first.
fn results(recent: &[RunSummary]) -> String {
    let Some(newest) = recent.first() else { return String::new() };
    match recent.iter().filter(|run| run.status() == Status::Failed).count() {
        0 => newest.state(),
        failed => format!("{}; {failed} of the last {} failed", newest.state(), recent.len()),
    }
}

pub async fn register(global: &Global, file: &Path, platform: &Platform) -> Result<()> {
    let (client, workflow) = upload(global, file, platform).await?;
    let registered = client.register(workflow).await?;
    tell_what_became_of(&registered, "registration");
    let name = registered.name;
    let route = format!("/hooks/{}", percent_encoding::utf8_percent_encode(&name, ESCAPED));
    print(if global.json {
        json!({"name": name, "version": registered.version, "route": route}).to_string()
    } else {
        format!("POST {route}")
    })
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
        ScheduleCommand::Run { name } => return print_id(global, &server(global)?.run_schedule(&name).await?),
        ScheduleCommand::Backfill { name, from, to, parallel, key } => {
            let request =
                BackfillRequest { name, from, to, parallel: parallel.unwrap_or(0), key: key.unwrap_or_default() };
            let started = server(global)?.backfill_schedule(request).await?;
            tell!("the batch has {} runs; `droveway batch wait {}` follows it", started.runs, started.batch);
            return print(if global.json {
                json!({"batch": started.batch, "runs": started.runs}).to_string()
            } else {
                started.batch
            });
        }
        ScheduleCommand::Pause { name, undo } => {
            vec![server(global)?.pause_schedule(PauseScheduleRequest { name, undo }).await?]
        }
        ScheduleCommand::Rm { name } => return super::workflows::remove(&server(global)?, &name).await,
    };
    for schedule in schedules.iter().filter(|schedule| !schedule.error.is_empty()) {
        tell!("{} is due, and cannot start: {}", plain(&schedule.name), plain(&schedule.error));
    }
    let as_json = |schedule: &Schedule| {
        let Schedule { name, cron, timezone, paused, next_at_ms, last_run, error, .. } = schedule;
        let [last_run, error] = [last_run, error].map(|text| Some(text).filter(|text| !text.is_empty()));
        let recent_runs: Vec<_> = schedule.recent_runs.iter().map(summary_json).collect();
        json!({"name": name, "cron": cron, "timezone": timezone, "paused": paused, "next_at": utc_time(*next_at_ms), "last_run": last_run, "error": error, "recent_runs": recent_runs})
    };
    let row = |schedule: &Schedule| {
        let next = match schedule.next_at_ms {
            _ if schedule.paused => "paused".to_owned(),
            0 => "-".to_owned(),
            at => time_in(at, &schedule.timezone),
        };
        vec![
            plain(&schedule.name),
            schedule.cron.clone(),
            schedule.timezone.clone(),
            next,
            schedule.last_run.clone(),
            results(&schedule.recent_runs),
        ]
    };
    print_list(global.json, &schedules, as_json, "NAME CRON ZONE NEXT LAST-RUN RESULTS", row, "no schedules")
}

//! Runs of a schedule that someone asks for: one now, or one for each of its times in a period.

use std::sync::Arc;

use droveway_proto::v1::{self, BackfillRequest, BackfillResponse, RunScheduleRequest, Submission};
use droveway_workflow::Schedule;
use jiff::civil::{Date, DateTime};
use jiff::{Timestamp, ToSpan};

use super::scheduler::{LABEL, Scheduler, inputs_of};
use crate::access::Caller;
use crate::content::workflows::Compiled;
use crate::run_id::RunId;
use crate::runs::{Batch, CheckedSubmission, ROWS_A_COMMIT, Row};
use crate::{Error, Result, now_ms};

const TIMES_MAX: usize = 10_000;

#[derive(Clone, Copy, PartialEq)]
enum End {
    From,
    To,
}

/// A date stands for its beginning or its end, and a time with no offset is in the schedule's zone.
fn time_of(text: &str, end: End, schedule: &Schedule) -> Result<u64> {
    let in_the_zone = |time: DateTime| schedule.zone().to_timestamp(time);
    let has_a_time_of_day = text.contains(['T', 't', ' ']);
    let time = text.parse::<Timestamp>().or_else(|_| match end {
        End::To if !has_a_time_of_day => {
            in_the_zone(text.parse::<Date>()?.tomorrow()?.into())?.checked_sub(1.millisecond())
        }
        _ => in_the_zone(text.parse()?),
    });
    let unreadable = |_| {
        let name = if end == End::From { "from" } else { "to" };
        Error::Invalid(format!(
            "`{name}` is {text:?}; write a date such as 2026-03-01, or a time such as 2026-03-01T02:30Z"
        ))
    };
    Ok(time.map_err(unreadable)?.as_millisecond().max(0) as u64)
}

fn times_of(schedule: &Schedule, from: &str, to: &str) -> Result<Vec<u64>> {
    let first = time_of(from, End::From, schedule)?;
    let last = time_of(to, End::To, schedule)?;
    if last < first {
        return Err(Error::Invalid(format!("the period ends at {to}, before it begins at {from}")));
    }
    let times: Vec<u64> = schedule.times_between(first, last).take(TIMES_MAX + 1).collect();
    match times.len() {
        0 => Err(Error::Invalid(format!("the schedule `{}` has no time from {from} to {to}", schedule.cron_text))),
        1..=TIMES_MAX => Ok(times),
        _ => Err(Error::Invalid(format!(
            "the schedule has over {TIMES_MAX} times from {from} to {to}, which is the limit; backfill a shorter period"
        ))),
    }
}

fn schedule_of(workflow: &Compiled) -> Result<&Schedule> {
    let name = workflow.workflow.name();
    workflow.workflow.schedule().ok_or_else(|| {
        Error::Invalid(format!("the workflow {name} has no `schedule`; `droveway submit @{name}` starts it"))
    })
}

impl Scheduler {
    async fn submission(&self, caller: &Caller, name: &str, key: String) -> Result<CheckedSubmission> {
        let (workflow, version) = self.timetable.lock().await.newest(name)?;
        let submission =
            Submission { key, labels: [(LABEL.to_owned(), name.to_owned())].into(), ..Submission::default() };
        CheckedSubmission::check_for(&self.runs, caller, workflow, version, submission).await
    }

    /// It must not be dropped halfway.
    pub async fn run_now(&self, caller: Caller, RunScheduleRequest { name, key }: RunScheduleRequest) -> Result<RunId> {
        let mut checked = self.submission(&caller, &name, key).await?;
        checked.scheduled_at_ms = Some(now_ms() / 1000 * 1000);
        let inputs = inputs_of(schedule_of(&checked.workflow)?);
        let run = Arc::clone(&self.runs).submit(caller, checked, Some(inputs)).await?;
        let mut timetable = self.timetable.lock().await;
        if let Some(commit) = timetable.note_run(&name, &run, |last| self.runs.registry.is_active(last)) {
            self.runs.store.commit_and_wait(commit).await?;
        }
        Ok(run)
    }

    /// It must not be dropped halfway.
    pub async fn backfill(&self, caller: Caller, request: BackfillRequest) -> Result<BackfillResponse> {
        let BackfillRequest { name, from, to, parallel, key } = request;
        let checked = self.submission(&caller, &name, key).await?;
        let workflow = Arc::clone(&checked.workflow);
        let schedule = schedule_of(&workflow)?;
        let inputs: v1::Value = inputs_of(schedule);
        let runs_max = Some(parallel as usize).filter(|most| *most > 0).or((!schedule.allows_overlap()).then_some(1));
        let times = tokio::task::spawn_blocking(move || times_of(schedule_of(&workflow)?, &from, &to)).await??;

        let mut batch = Batch::new(Arc::clone(&self.runs), caller, checked, 0, runs_max);
        batch.check_room_for(times.len()).await?;
        for some in times.chunks(ROWS_A_COMMIT) {
            let rows = some.iter().map(|time| Row { inputs: inputs.clone(), scheduled_at_ms: Some(*time) });
            let submitted = batch.submit(rows.collect()).await?;
            let refusal = submitted.answers.into_iter().find(|answer| answer.id.is_empty());
            submitted.refusal.or(refusal.map(|answer| Error::Invalid(answer.refusal))).map_or(Ok(()), Err)?;
        }
        Ok(BackfillResponse { batch: batch.id().to_owned(), runs: times.len() as u64 })
    }
}

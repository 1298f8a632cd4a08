//! Who is signed in, and the lists of runs and of approvals.

use axum::Json;
use axum::extract::{Query, State};
use droveway_proto::v1::{ListRequest, RunSummary};
use serde::{Deserialize, Serialize};

use super::call::{Api, Call, Reply};
use super::json::{Step, Summary, status_named};
use super::paging::{PageQuery, Paged, ROWS, rows_of};
use crate::Result;
use crate::access::Right;
use crate::history::index::Part;
use crate::service::{COUNTED_RUNS_MAX, RunPage, runs_of_schedule};

#[derive(Serialize)]
pub struct Me {
    name: String,
    namespace: String,
    submits: bool,
    approves: bool,
    operates: bool,
    sees_cluster: bool,
    has_nats: bool,
}

pub async fn me(State(service): State<Api>, Call(caller): Call) -> Reply<Json<Me>> {
    caller.check(Right::Read)?;
    let may = |right| caller.check(right).is_ok();
    Ok(Json(Me {
        name: caller.name().to_owned(),
        namespace: caller.namespace.to_string(),
        submits: may(Right::Submit),
        approves: may(Right::Approve),
        operates: may(Right::Operate),
        sees_cluster: may(Right::SeeWorkers),
        has_nats: service.has_nats(),
    }))
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Filter {
    /// A part of the name, or the start of the id.
    name: String,
    /// These two are whole names.
    workflow: String,
    schedule: String,
    status: String,
    /// `name=value`, or a name alone.
    label: String,
    before: String,
}

impl Filter {
    /// The part that the store's indexes answer.
    fn request(&self) -> Result<ListRequest> {
        let mut request = match self.schedule.as_str() {
            "" => ListRequest { name: self.workflow.clone(), ..ListRequest::default() },
            schedule => runs_of_schedule(schedule),
        };
        request.labels.extend(self.label.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned())));
        request.set_status(status_named(&self.status)?.unwrap_or_default());
        Ok(ListRequest { limit: ROWS as u32, before: self.before.clone(), ..request })
    }

    fn takes(&self, run: &RunSummary) -> bool {
        let has_name = run.name.contains(&self.name) || run.id.starts_with(&self.name);
        has_name && (self.label.is_empty() || self.label.contains('=') || run.labels.contains_key(&self.label))
    }
}

#[derive(Serialize)]
pub struct Runs {
    runs: Vec<Summary>,
    next: String,
}

pub async fn runs(State(service): State<Api>, Call(caller): Call, Query(filter): Query<Filter>) -> Reply<Json<Runs>> {
    let RunPage { runs: found, next } = service.list_where(&caller, filter.request()?, |run| filter.takes(run)).await?;
    let mut runs = Vec::new();
    for run in found {
        let reason = service.why_it_waits(&run).await;
        runs.push_mut(Summary::from(run)).reason = reason;
    }
    Ok(Json(Runs { runs, next }))
}

#[derive(Serialize)]
pub struct Count {
    count: usize,
    has_more: bool,
}

pub async fn count(State(service): State<Api>, Call(caller): Call, Query(filter): Query<Filter>) -> Reply<Json<Count>> {
    let count = service.count_where(&caller, filter.request()?, |run| filter.takes(run)).await?;
    Ok(Json(Count { count: count.unwrap_or(COUNTED_RUNS_MAX), has_more: count.is_none() }))
}

#[derive(Serialize)]
pub struct Approval {
    run: Summary,
    step: Step,
    is_of_an_agent: bool,
}

pub async fn approvals(
    State(service): State<Api>,
    Call(caller): Call,
    Query(PageQuery { page }): Query<PageQuery>,
) -> Reply<Json<Paged<Approval>>> {
    let Part { total, items: found } = service.approvals(&caller, rows_of(page, ROWS)).await?;
    let mut items = Vec::new();
    for approval in found {
        let step = Step::with_its_payload(&service, &caller, approval.step).await?;
        items.push(Approval { run: approval.run.into(), step, is_of_an_agent: approval.is_of_an_agent });
    }
    Ok(Json(Paged::new(Part { total, items }, page, ROWS)))
}

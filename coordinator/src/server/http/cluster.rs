//! Coordinators, workers, queues, and what each namespace uses.

use std::collections::{BTreeSet, VecDeque};

use axum::Json;
use axum::extract::{Query, State};
use droveway_proto::v1::{self, DrainWorkerRequest};
use serde::{Deserialize, Serialize};

use super::call::{Api, Call, Reply};
use super::paging::{FEW_ROWS, Paged, ROWS};
use crate::dispatch::Load;
use crate::service::{ClusterLoad, NamespaceUsage};
use crate::telemetry::Sample;

/// The page of each list.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Asked {
    coordinators: usize,
    queues: usize,
    workers: usize,
    namespaces: usize,
}

#[derive(Serialize)]
pub struct Page {
    samples: VecDeque<Sample>,
    coordinators: Paged<Coordinator>,
    queues: Paged<Queue>,
    workers: Paged<Worker>,
    /// Those that have an owner or a quota. Only its owner knows what each uses.
    namespaces: Paged<String>,
}

#[derive(Serialize)]
struct Coordinator {
    id: u64,
    address: String,
    version: String,
    is_leaving: bool,
    namespaces: Vec<String>,
}

impl From<v1::Coordinator> for Coordinator {
    fn from(v1::Coordinator { id, address, version, is_leaving, namespaces }: v1::Coordinator) -> Self {
        Self { id, address, version, is_leaving, namespaces }
    }
}

#[derive(Serialize)]
struct Queue {
    name: String,
    backlog: usize,
    slots: u32,
}

impl From<(String, Load)> for Queue {
    fn from((name, load): (String, Load)) -> Self {
        Self { name, backlog: load.backlog, slots: load.slots }
    }
}

#[derive(Serialize)]
struct Share {
    used: Option<u64>,
    limit: Option<u64>,
}

#[derive(Serialize)]
struct Worker {
    id: String,
    name: String,
    draining: bool,
    queues: Vec<String>,
    tasks: Share,
    memory: Share,
    cpu: Share,
}

impl From<v1::Worker> for Worker {
    fn from(worker: v1::Worker) -> Self {
        let share = |used, limit| Share { used: Some(used), limit: Some(limit) };
        let reserved = worker.reserved.unwrap_or_default();
        let capacity = worker.capacity.unwrap_or_default();
        Self {
            id: worker.id,
            name: worker.name,
            draining: worker.draining,
            queues: worker.queues,
            tasks: share(worker.running.into(), worker.slots.into()),
            memory: share(reserved.memory_bytes, capacity.memory_bytes),
            cpu: share(reserved.cpu_millis, capacity.cpu_millis),
        }
    }
}

pub async fn show(State(service): State<Api>, Call(caller): Call, Query(asked): Query<Asked>) -> Reply<Json<Page>> {
    let ClusterLoad { coordinators, workers, queues, samples } = service.load(&caller)?;
    let owned = coordinators.iter().flat_map(|coordinator| coordinator.namespaces.clone());
    let with_a_quota = service.list_quotas(&caller).await?.into_iter().map(|quota| quota.namespace);
    let namespaces: BTreeSet<String> = owned.chain(with_a_quota).collect();
    Ok(Json(Page {
        samples,
        coordinators: Paged::of_all(coordinators, asked.coordinators, FEW_ROWS),
        queues: Paged::of_all(Vec::from_iter(queues), asked.queues, FEW_ROWS),
        workers: Paged::of_all(workers, asked.workers, ROWS),
        namespaces: Paged::of_all(Vec::from_iter(namespaces), asked.namespaces, FEW_ROWS),
    }))
}

#[derive(Deserialize)]
pub struct Drain {
    worker: String,
    undo: bool,
}

pub async fn drain(
    State(service): State<Api>,
    Call(caller): Call,
    Json(Drain { worker, undo }): Json<Drain>,
) -> Reply<()> {
    service.drain_worker(&caller, DrainWorkerRequest { worker, undo }).await?;
    Ok(())
}

#[derive(Serialize)]
pub struct Usage {
    namespace: String,
    weight: u64,
    backlog: usize,
    runs: Share,
    tasks: Share,
    memory: Share,
    cpu: Share,
    stored: Share,
}

pub async fn usage(State(service): State<Api>, Call(caller): Call) -> Reply<Json<Usage>> {
    let NamespaceUsage { quota, tasks, active_runs, stored_bytes } = service.usage(&caller).await?;
    let share = |used, limit| Share { used: Some(used), limit };
    Ok(Json(Usage {
        namespace: caller.namespace.to_string(),
        weight: quota.weight.unwrap_or(1),
        backlog: tasks.backlog,
        runs: share(active_runs as u64, quota.active_runs),
        tasks: share(tasks.running as u64, quota.running_tasks),
        memory: share(tasks.reserved.memory_bytes, quota.memory_bytes),
        cpu: share(tasks.reserved.cpu_millis, quota.cpu_millis),
        stored: Share { used: stored_bytes, limit: quota.stored_bytes },
    }))
}

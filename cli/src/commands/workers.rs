//! Lists and drains a cluster's workers.

use std::time::Duration;

use bytesize::ByteSize;
use droveway_proto::v1::{DrainWorkerRequest, Worker};
use serde_json::{Value, json};

use super::remote::server;
use crate::Result;
use crate::args::{Global, WorkersCommand};
use crate::output::{plain, print_list};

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
        let capacity = worker.capacity.unwrap_or_default();
        let reserved = worker.reserved.unwrap_or_default();
        json!({
            "id": worker.id, "name": worker.name, "state": state(worker), "slots": worker.slots, "running": worker.running,
            "queues": worker.queues, "volumes": worker.volumes,
            "memory": {"reserved": reserved.memory_bytes, "total": capacity.memory_bytes},
            "cpu": {"reserved": reserved.cpu_millis as f64 / 1000.0, "total": capacity.cpu_millis as f64 / 1000.0},
        })
    };
    let row = |worker: &Worker| {
        let capacity = worker.capacity.unwrap_or_default();
        let reserved = worker.reserved.unwrap_or_default();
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

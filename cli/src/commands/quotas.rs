//! `quota`: what each namespace may use.

use bytesize::ByteSize;
use droveway_proto::cores;
use droveway_proto::v1::quota::Names;
use droveway_proto::v1::{Quota, SetQuotaRequest};
use serde_json::json;

use super::remote::server;
use crate::Result;
use crate::args::{Global, Limit, QuotaArgs, QuotaCommand};
use crate::output::print_list;

const HEADING: &str =
    "NAMESPACE WEIGHT RUNNING-TASKS MEMORY CPU TASK-MEMORY TASK-CPU ACTIVE-RUNS STORED-BYTES QUEUES VOLUMES";

pub async fn quota(global: &Global, command: QuotaCommand) -> Result<()> {
    let client = server(global)?;
    let quotas = match command {
        QuotaCommand::List => client.list_quotas().await?,
        QuotaCommand::Set(args) => {
            let client = args.name.as_ref().map_or(Ok(client.clone()), |name| client.in_namespace(name))?;
            vec![client.set_quota(request_of(*args)).await?]
        }
    };
    print_list(global.json, &quotas, as_json, HEADING, row, "no namespace has a quota")
}

/// Notes the field among those that are lifted, if it is.
fn given<T>(limit: Option<Limit<T>>, field: &str, lifted: &mut Vec<String>) -> Option<T> {
    let Limit(value) = limit?;
    lifted.extend(value.is_none().then(|| field.to_owned()));
    value
}

fn request_of(args: QuotaArgs) -> SetQuotaRequest {
    let mut lifted = Vec::new();
    let quota = Quota {
        namespace: String::new(),
        weight: args.weight,
        running_tasks: given(args.running_tasks, "running_tasks", &mut lifted),
        memory_bytes: given(args.memory, "memory_bytes", &mut lifted),
        cpu_millis: given(args.cpu, "cpu_millis", &mut lifted),
        task_memory_bytes: given(args.task_memory, "task_memory_bytes", &mut lifted),
        task_cpu_millis: given(args.task_cpu, "task_cpu_millis", &mut lifted),
        active_runs: given(args.active_runs, "active_runs", &mut lifted),
        stored_bytes: given(args.stored_bytes, "stored_bytes", &mut lifted),
        queues: given(args.queues, "queues", &mut lifted),
        volumes: given(args.volumes, "volumes", &mut lifted),
    };
    SetQuotaRequest { quota: Some(quota), lifted }
}

fn as_json(quota: &Quota) -> serde_json::Value {
    json!({
        "namespace": quota.namespace,
        "weight": quota.weight.unwrap_or(1),
        "running_tasks": quota.running_tasks,
        "memory": quota.memory_bytes,
        "cpu": quota.cpu_millis.map(cores),
        "task_memory": quota.task_memory_bytes,
        "task_cpu": quota.task_cpu_millis.map(cores),
        "active_runs": quota.active_runs,
        "stored_bytes": quota.stored_bytes,
        "queues": quota.queues.as_ref().map(|list| &list.names),
        "volumes": quota.volumes.as_ref().map(|list| &list.names),
    })
}

fn row(quota: &Quota) -> Vec<String> {
    let count = |count: Option<u64>| count.map(|count| count.to_string());
    let size = |bytes: Option<u64>| bytes.map(|bytes| ByteSize(bytes).to_string());
    let cpu = |millis: Option<u64>| millis.map(|millis| cores(millis).to_string());
    let names = |list: &Names| if list.names.is_empty() { "(none)".to_owned() } else { list.names.join(",") };
    let cells = [
        Some(quota.namespace.clone()),
        count(quota.weight.or(Some(1))),
        count(quota.running_tasks),
        size(quota.memory_bytes),
        cpu(quota.cpu_millis),
        size(quota.task_memory_bytes),
        cpu(quota.task_cpu_millis),
        count(quota.active_runs),
        size(quota.stored_bytes),
        quota.queues.as_ref().map(names),
        quota.volumes.as_ref().map(names),
    ];
    cells.into_iter().map(|cell| cell.unwrap_or_else(|| "-".to_owned())).collect()
}

//! A run as `--json` prints it. Users' values pass through as text, so their numbers keep every digit.

use droveway_coordinator::export::FailureJson;
use droveway_proto::Client;
use droveway_proto::v1::{self, Node, Run, RunSummary};
use indexmap::IndexMap;
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::output::{print, utc_time};
use crate::{Error, Result};

#[derive(Serialize)]
struct RunJson<'a> {
    #[serde(flatten)]
    summary: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    inputs: Option<Box<RawValue>>,
    outputs: Box<RawValue>,
    error: Option<FailureJson<'a>>,
    nodes: IndexMap<&'a str, NodeJson<'a>>,
    #[serde(skip_serializing_if = "str::is_empty")]
    reason: &'a str,
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    nested: IndexMap<&'a str, NodeJson<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    nested_total: Option<u64>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    warnings: &'a [String],
}

#[derive(Serialize)]
struct NodeJson<'a> {
    status: String,
    attempts: u32,
    output: Box<RawValue>,
    error: Option<FailureJson<'a>>,
    #[serde(skip_serializing_if = "str::is_empty")]
    reason: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    worker: &'a str,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    cached: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    approval: Option<ApprovalJson<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    items: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    usage: Option<Value>,
    #[serde(skip_serializing_if = "str::is_empty")]
    child: &'a str,
}

#[derive(Serialize)]
struct ApprovalJson<'a> {
    payload: Box<RawValue>,
    digest: &'a str,
    actor: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    schema: Option<Box<RawValue>>,
}

pub fn summary_json(summary: &RunSummary) -> Value {
    let mut line = json!({
        "id": summary.id,
        "name": summary.name,
        "status": summary.status().name(),
        "created_at": utc_time(summary.created_at_ms),
        "ended_at": utc_time(summary.ended_at_ms),
        "labels": summary.labels,
    });
    for (key, id) in [("batch", &summary.batch), ("parent", &summary.parent)] {
        if !id.is_empty() {
            line[key] = id.as_str().into();
        }
    }
    if let Some(why) = summary.stopping().name() {
        line["stopping"] = why.into();
    }
    if summary.version > 0 {
        line["version"] = summary.version.into();
    }
    line
}

pub async fn raw(client: &Client, value: Option<&v1::Value>) -> Result<Box<RawValue>> {
    RawValue::from_string(client.json_text(value).await?).map_err(Error::unavailable)
}

async fn node_json<'a>(client: &Client, node: &'a Node) -> Result<NodeJson<'a>> {
    let approval = match &node.approval {
        Some(approval) => Some(ApprovalJson {
            payload: raw(client, approval.payload.as_ref()).await?,
            digest: &approval.digest,
            actor: Some(approval.actor.as_str()).filter(|actor| !actor.is_empty()),
            schema: approval.schema.clone().and_then(|schema| RawValue::from_string(schema).ok()),
        }),
        None => None,
    };
    Ok(NodeJson {
        status: node.status().name(),
        attempts: node.attempts,
        output: raw(client, node.output.as_ref()).await?,
        error: node.error.as_ref().map(FailureJson::from),
        reason: &node.reason,
        worker: &node.worker,
        cached: node.cached,
        child: &node.child,
        approval,
        usage: node.usage.map(|usage| json!({"cpu_ms": usage.cpu_ms, "peak_memory": usage.peak_memory})),
        items: node
            .items
            .map(|total| json!({"total": total, "succeeded": node.items_succeeded, "failed": node.items_failed})),
    })
}

async fn nodes_json<'a>(client: &Client, nodes: &'a [Node]) -> Result<IndexMap<&'a str, NodeJson<'a>>> {
    let mut all = IndexMap::new();
    for node in nodes {
        all.insert(node.path.as_str(), node_json(client, node).await?);
    }
    Ok(all)
}

/// The text of a JSON object.
pub async fn outputs(client: &Client, run: &Run) -> Result<String> {
    Ok(if run.outputs.is_some() { client.json_text(run.outputs.as_ref()).await? } else { "{}".to_owned() })
}

pub async fn print_json(client: &Client, run: &Run) -> Result<()> {
    print(run_json(client, run).await?)
}

pub async fn run_json(client: &Client, run: &Run) -> Result<String> {
    let inputs = if run.inputs.is_some() { Some(raw(client, run.inputs.as_ref()).await?) } else { None };
    let line = RunJson {
        inputs,
        summary: summary_json(&run.summary.clone().unwrap_or_default()),
        outputs: RawValue::from_string(outputs(client, run).await?).map_err(Error::unavailable)?,
        error: run.error.as_ref().map(FailureJson::from),
        nodes: nodes_json(client, &run.nodes).await?,
        reason: &run.reason,
        nested: nodes_json(client, &run.nested).await?,
        nested_total: Some(run.nested_total).filter(|total| *total > run.nested.len() as u64),
        warnings: &run.warnings,
    };
    serde_json::to_string(&line).map_err(Error::unavailable)
}

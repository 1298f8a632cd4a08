//! The event that each change is.

use droveway_proto::v1::{Approval, Event, Node, RunSummary, Status};
use serde_json::json;

use super::view;
use crate::store::Change;

pub fn event(run: &RunSummary, sequence: u64, change: &Change) -> Event {
    let happening = match change.status() {
        Status::Running if change.stopping != 0 => "stopping".to_owned(),
        Status::Running if change.approval.is_some() => "approved".to_owned(),
        Status::Pending if change.path.is_empty() => "resumed".to_owned(),
        Status::Running => "started".to_owned(),
        status => status.name(),
    };
    let r#type = format!("droveway.{}.{happening}", if change.path.is_empty() { "run" } else { "node" });
    Event {
        run: run.id.clone(),
        sequence,
        at_ms: change.at_ms,
        r#type,
        node: Some(view::node(change)),
        namespace: run.namespace.clone(),
        name: run.name.clone(),
        labels: run.labels.clone(),
        batch: run.batch.clone(),
        parent: run.parent.clone(),
    }
}

/// An event in the JSON format of CloudEvents 1.0. It is written as text, as a tree would cost more than the step did.
pub fn cloud_event(event: &Event) -> String {
    let Event { run, sequence, namespace, r#type, .. } = event;
    let no_node = Node::default();
    let node = event.node.as_ref().unwrap_or(&no_node);
    let time = jiff::Timestamp::from_millisecond(event.at_ms as i64).unwrap_or_default();
    let status = node.status().name();
    let mut subject = String::new();
    let labels = serde_json::to_string(&event.labels).unwrap_or_default();
    let mut details = format!(r#","name":{},"labels":{labels}"#, json!(event.name));
    for (key, id) in [("batch", &event.batch), ("parent", &event.parent), ("child", &node.child)] {
        if !id.is_empty() {
            details += &format!(r#","{key}":"{id}""#);
        }
    }
    if !node.path.is_empty() {
        let path = json!(node.path);
        subject = format!(r#""subject":{path},"#);
        details += &format!(r#","node":{path},"attempts":{}"#, node.attempts);
    }
    if let Some(Approval { digest, actor, .. }) = &node.approval {
        let actor = Some(actor).filter(|actor| !actor.is_empty());
        details += &format!(r#","approval":{}"#, json!({"digest": digest, "actor": actor}));
    }
    if let Some(error) = &node.error {
        details += &format!(r#","error":{}"#, json!({"code": error.code, "message": error.message}));
    }
    // Ids, namespaces and types hold nothing that JSON escapes. The sequence extension is a string that sorts.
    format!(
        r#"{{"specversion":"1.0","id":"{run}-{sequence}","source":"/droveway/{namespace}/{run}","type":"{type}","time":"{time}","sequence":"{sequence:010}",{subject}"data":{{"run":"{run}","sequence":{sequence},"status":"{status}"{details}}}}}"#
    )
}

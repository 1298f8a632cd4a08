//! `workflow`: the stored workflows and their versions.

use droveway_proto::Client;
use droveway_proto::v1::StoredWorkflow;
use serde_json::json;

use super::remote::server;
use crate::Result;
use crate::args::{Global, WorkflowCommand};
use crate::output::{local_time, plain, print, print_list, tell, utc_time};

fn as_json(stored: &StoredWorkflow) -> serde_json::Value {
    json!({
        "name": stored.name,
        "version": stored.version,
        "registered_at": utc_time(stored.registered_at_ms),
        "registered_by": Some(&stored.registered_by).filter(|name| !name.is_empty()),
    })
}

fn row(stored: &StoredWorkflow) -> Vec<String> {
    let at = if stored.registered_at_ms == 0 { "-".to_owned() } else { local_time(stored.registered_at_ms) };
    vec![plain(&stored.name), stored.version.to_string(), at, plain(&stored.registered_by)]
}

fn without_at(name: &str) -> &str {
    name.strip_prefix('@').unwrap_or(name)
}

pub async fn remove(client: &Client, name: &str) -> Result<()> {
    let is_whole = client.delete_schedule(name).await?.name == name;
    let extent = if is_whole { ", with all its versions and any schedule" } else { "" };
    tell!("removed {}{extent}; its runs stay", plain(name));
    Ok(())
}

pub async fn workflow(global: &Global, command: WorkflowCommand) -> Result<()> {
    let client = server(global)?;
    match command {
        WorkflowCommand::List { name } => {
            let all = client.list_workflows(without_at(&name.unwrap_or_default())).await?;
            print_list(global.json, &all, as_json, "NAME VERSION REGISTERED BY", row, "no workflow is registered")
        }
        WorkflowCommand::Show { name } => {
            let stored = client.get_workflow(without_at(&name)).await?;
            let workflow = stored.workflow.clone().unwrap_or_default();
            if global.json {
                let mut line = as_json(&stored);
                line["text"] = workflow.text.into();
                line["graphs"] = json!(workflow.graphs);
                return print(line);
            }
            tell!("version {} of {}", stored.version, plain(&stored.name));
            print(plain(&workflow.text).trim_end_matches('\n'))
        }
        WorkflowCommand::Rm { name } => remove(&client, without_at(&name)).await,
    }
}

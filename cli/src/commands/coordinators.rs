//! Lists a cluster's coordinators.

use droveway_proto::v1::Coordinator;
use serde_json::json;

use super::remote::server;
use crate::Result;
use crate::args::Global;
use crate::output::{plain, print_list};

fn state(coordinator: &Coordinator) -> &'static str {
    if coordinator.is_leaving { "leaving" } else { "active" }
}

pub async fn list(global: &Global) -> Result<()> {
    let coordinators = server(global)?.list_coordinators().await?.coordinators;
    let as_json = |coordinator: &Coordinator| {
        let Coordinator { id, address, version, namespaces, .. } = coordinator;
        json!({"id": id, "address": address, "version": version, "state": state(coordinator), "namespaces": namespaces})
    };
    let row = |coordinator: &Coordinator| {
        let Coordinator { id, address, version, namespaces, .. } = coordinator;
        let address = if address.is_empty() { "-".to_owned() } else { plain(address) };
        vec![id.to_string(), address, plain(version), state(coordinator).to_owned(), namespaces.join(",")]
    };
    print_list(
        global.json,
        &coordinators,
        as_json,
        "ID ADDRESS VERSION STATE NAMESPACES",
        row,
        "no coordinator is a member",
    )
}

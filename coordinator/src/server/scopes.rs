//! What each call is about, as far as its method and path tell.

use axum::http::request::Parts;
use axum::http::{Method, Version};
use droveway_proto::{LEASE_KEY, MEMBER_KEY};

use crate::service::Scope;

const GRPC: &str = "/droveway.v1.";

pub fn is_grpc(request: &Parts) -> bool {
    request.version == Version::HTTP_2 && request.uri.path().starts_with(GRPC)
}

fn name(request: &Parts) -> &str {
    let path = request.uri.path();
    path.strip_prefix(GRPC).filter(|_| is_grpc(request)).unwrap_or(path)
}

/// `None` for what needs no token. A call that is not listed goes to the owner, which is always right.
pub fn scope_of(request: &Parts) -> Option<Scope> {
    let member = || request.headers.get(MEMBER_KEY)?.to_str().ok()?.parse().ok();
    Some(match name(request) {
        "Runs/Describe" | "Runs/List" | "Operations/ListAudit" | "Operations/Backup" => Scope::Anywhere,
        "Operations/ListCoordinators" | "Operations/ListWorkers" | "Operations/DrainWorker" => Scope::Anywhere,
        "Batches/List" | "Batches/Get" | "Batches/Export" | "Operations/ListQuotas" => Scope::Anywhere,
        "Operations/ListWorkflows" | "Operations/GetWorkflow" => Scope::Anywhere,
        "Blobs/Download" if !request.headers.contains_key(LEASE_KEY) => Scope::Anywhere,
        "/api/me" | "/api/run-count" | "/api/cluster" | "/api/cluster/drain" => Scope::Anywhere,
        path if path.starts_with("/api/blobs/") => Scope::Anywhere,
        "Operations/CreateToken" | "Operations/ListTokens" | "Operations/RevokeToken" => Scope::Tokens,
        "Operations/ReinstateTokens" => Scope::Tokens,
        "Workers/Session" => member().map_or(Scope::Anywhere, Scope::Member),
        "Runs/Get" | "Runs/Wait" | "Runs/Watch" | "Runs/Logs" | "Runs/ListArtifacts" | "Runs/GetTask" => Scope::Runs,
        "Runs/Cancel" | "Runs/Resume" | "Runs/Decide" | "Runs/Delete" => Scope::Runs,
        "Runs/CancelMany" | "Runs/ResumeMany" | "Runs/DeleteMany" | "Batches/Watch" => Scope::Runs,
        // Their titles are masked with the secrets of the namespace, which only its owner has loaded.
        "Sessions/List" | "/api/sessions" => Scope::Runs,
        path if path.starts_with("/api/runs") || path == "/api/usage" => Scope::Runs,
        path if is_grpc(request) || path.starts_with("/api/") || path.starts_with("/hooks/") => Scope::Namespace,
        _ => return None,
    })
}

/// Clients look for a coordinator that works with these, so they must fail at once.
pub fn is_a_probe(request: &Parts) -> bool {
    matches!(name(request), "Runs/Describe" | "Workers/Session")
}

/// Its caller may wait for an answer before it sends more.
pub fn has_a_stream_for_a_body(request: &Parts) -> bool {
    matches!(name(request), "Runs/SubmitBatch" | "Workers/Session")
}

/// Whether it may be sent again though it may have arrived.
pub fn only_reads(request: &Parts) -> bool {
    let method = name(request).rsplit('/').next().unwrap_or_default();
    let reads = ["Get", "List", "Wait", "Watch", "Logs", "FindMissing", "Download", "Recall"];
    request.method == Method::GET || (is_grpc(request) && reads.iter().any(|start| method.starts_with(start)))
}

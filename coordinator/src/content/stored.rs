//! Finds stored workflows by name and version, and fixes the versions that a workflow calls.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use droveway_proto::v1::{self, Callee};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::workflows::{Compiled, Workflows};
use crate::namespace::Namespace;
use crate::store::{Storage, Version};
use crate::{Error, Result};

/// The name and the version, if it is `NAME:VERSION`. A workflow's own name may look like that too.
pub fn split(reference: &str) -> Option<(&str, u32)> {
    let (name, number) = reference.rsplit_once(':')?;
    Some((name, number.parse().ok()?))
}

pub fn not_registered(name: &str) -> Error {
    Error::NotFound(format!("no workflow {name:?} is registered; `droveway register FILE` adds one"))
}

/// `reference` is `NAME` for the newest, or `NAME:VERSION`.
pub async fn find_version(storage: &dyn Storage, namespace: &Namespace, reference: &str) -> Result<Version> {
    if let Some(state) = storage.schedule(namespace, reference).await? {
        return Ok(state.newest());
    }
    let (name, number) = split(reference).ok_or_else(|| not_registered(reference))?;
    let newest = storage.schedule(namespace, name).await?.ok_or_else(|| not_registered(name))?.newest();
    if number == newest.number {
        return Ok(newest);
    }
    storage.versions(namespace, name, number..=number).await?.pop().ok_or_else(|| {
        Error::NotFound(format!("the workflow {name} has no version {number}; its newest is {}", newest.number))
    })
}

fn describe(called: &Compiled, version: u32) -> Callee {
    let inner_keys = called.calls.values().flat_map(|callee| callee.concurrency_keys.clone());
    let keys: BTreeSet<_> = inner_keys.chain(called.workflow.fixed_concurrency_key()).collect();
    Callee {
        digest: called.digest.clone(),
        version,
        secrets: called.secrets.clone(),
        concurrency_keys: keys.into_iter().collect(),
        has_at_most_once: called.workflow.has_at_most_once(),
    }
}

/// Makes a copy of a workflow that names the version of each workflow that it calls, and so on down. A run keeps that
/// copy, so no later registration changes what it does.
pub struct Linker<'a> {
    workflows: &'a Arc<Workflows>,
    storage: &'a dyn Storage,
    /// The calls that lead to the workflow at hand.
    callers: Vec<String>,
    /// By the text of their calls.
    linked: HashMap<String, (Arc<Compiled>, u32)>,
}

impl<'a> Linker<'a> {
    pub fn new(workflows: &'a Arc<Workflows>, storage: &'a dyn Storage) -> Self {
        Self { workflows, storage, callers: Vec::new(), linked: HashMap::new() }
    }

    /// For a workflow that is about to become the newest of this name.
    pub fn for_the_next_version_of(self, name: &str) -> Self {
        Self { callers: vec![name.to_owned()], ..self }
    }

    pub async fn link(mut self, workflow: Arc<Compiled>) -> Result<Arc<Compiled>> {
        self.link_keeping(workflow, &BTreeMap::new()).await
    }

    /// The calls that are among `chosen` keep those versions.
    pub fn link_keeping<'b>(
        &'b mut self,
        workflow: Arc<Compiled>,
        chosen: &'b BTreeMap<String, Callee>,
    ) -> BoxFuture<'b, Result<Arc<Compiled>>> {
        let link = async move {
            let namespace = &workflow.namespace;
            let mut calls = BTreeMap::new();
            for (node, call) in workflow.workflow.calls().collect::<Vec<_>>() {
                let found = match chosen.get(&call.workflow) {
                    Some(callee) => self.workflows.load(namespace, &callee.digest).await.map(|it| (it, callee.version)),
                    None => self.callee(namespace, &call.workflow).await,
                };
                let refusal = |cause: &dyn std::fmt::Display| {
                    Error::Invalid(format!("`{}` calls {}: {cause}", node.id(), call.workflow))
                };
                let (called, version) = match found {
                    Err(Error::NotFound(cause) | Error::Invalid(cause)) => return Err(refusal(&cause)),
                    found => found?,
                };
                call.check_inputs(&called.workflow).map_err(|cause| refusal(&format!("in `with`, {cause}")))?;
                let callee = describe(&called, version);
                if let Some(key) =
                    workflow.workflow.fixed_concurrency_key().filter(|key| callee.concurrency_keys.contains(key))
                {
                    return Err(refusal(&format!(
                        "it would wait for the concurrency key {key}, which its caller holds"
                    )));
                }
                calls.insert(call.workflow.clone(), callee);
            }
            if calls.is_empty() {
                return Ok(workflow);
            }
            let unlinked = self.workflows.read(namespace, &workflow.digest).await?;
            self.workflows.check_and_store(namespace, v1::Workflow { calls, ..unlinked }).await
        };
        link.boxed()
    }

    async fn callee(&mut self, namespace: &Namespace, reference: &str) -> Result<(Arc<Compiled>, u32)> {
        if let Some(linked) = self.linked.get(reference) {
            return Ok(linked.clone());
        }
        if let Some(first) = self.callers.iter().position(|caller| caller == reference) {
            let circle = self.callers[first..].join(" → ");
            return Err(Error::Invalid(format!("the calls go in a circle: {circle} → {reference}")));
        }
        let limit = self.workflows.depth_max();
        if self.callers.len() as u64 >= limit {
            return Err(Error::Invalid(format!("calls are nested more than {limit} deep, which is the limit")));
        }
        let version = find_version(self.storage, namespace, reference).await?;
        let stored = self.workflows.load(namespace, &version.workflow).await?;
        self.callers.push(reference.to_owned());
        let linked = (self.link_keeping(stored, &BTreeMap::new()).await?, version.number);
        self.callers.pop();
        self.linked.insert(reference.to_owned(), linked.clone());
        Ok(linked)
    }
}

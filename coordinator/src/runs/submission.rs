//! Checks a submission, and makes runs of it.

use std::collections::BTreeMap;
use std::sync::Arc;

use droveway_proto::v1::{RunSummary, Status, Submission};
use droveway_workflow::{Data, Workflow};
use prost::Message;

use super::context::{Runs, Shared};
use super::lines;
use super::new_run::NewRun;
use crate::access::{Caller, Sealed};
use crate::content::stored::find_version;
use crate::content::workflows::Compiled;
use crate::convert::{few_and_short, to_value};
use crate::digest::{digest_of_key, short_digest};
use crate::store::Header;
use crate::trace_context::TraceContext;
use crate::{Error, Result, now_ms};

const LABELS_MAX: usize = 64;

/// A checked submission, from which any number of runs can be made.
pub struct CheckedSubmission {
    pub workflow: Arc<Compiled>,
    /// Of a stored workflow; otherwise 0.
    pub version: u32,
    pub scheduled_at_ms: Option<u64>,
    pub(super) files: BTreeMap<String, String>,
    pub(super) labels: BTreeMap<String, String>,
    pub(super) secrets: Sealed,
    pub(super) warnings: Vec<String>,
    /// Short and of one length, whatever the caller's key; empty if there is none.
    pub(super) key: String,
    /// These two say how it is compared with the first submission under that key.
    pub(super) uncompared: Vec<String>,
    pub(super) keeps_source: bool,
    /// That comparison reads whole archives, so a batch makes it once.
    pub(super) has_agreed: bool,
    /// These two are for a session: whose it is, and how long it may be idle.
    pub owner: String,
    pub ttl_ms: u64,
    pub(super) trace: Option<TraceContext>,
}

impl CheckedSubmission {
    pub async fn check(runs: &Runs, caller: &Caller, mut submission: Submission) -> Result<Self> {
        let Shared { workflows, store, .. } = &*runs.shared;
        let (workflow, version) = match (submission.workflow.take(), submission.stored.as_str()) {
            (submitted, "") => (workflows.register(&runs.namespace, submitted.unwrap_or_default()).await?, 0),
            (None, reference) => {
                let version = find_version(store.read(), &runs.namespace, reference).await?;
                (workflows.load(&runs.namespace, &version.workflow).await?, version.number)
            }
            (Some(_), _) => {
                return Err(Error::invalid("a submission has either `workflow` or `stored`, and this has both"));
            }
        };
        Self::check_for(runs, caller, workflow, version, submission).await
    }

    pub async fn check_for(
        runs: &Runs,
        caller: &Caller,
        workflow: Arc<Compiled>,
        version: u32,
        rest: Submission,
    ) -> Result<Self> {
        let shared = &*runs.shared;
        runs.check_demands(&workflow.workflow)?;
        let workflow = shared.linker().link(workflow).await?;
        let Submission { key, files, labels, secrets, warnings, uncompared, keep_source, .. } = rest;
        let namespace = &caller.namespace;
        let used = secrets.into_iter().filter(|(name, _)| workflow.secrets.contains(name));
        let secrets = used
            .map(|(name, value)| Ok((name.clone(), shared.secrets.seal(namespace, &name, &value)?)))
            .collect::<Result<_>>()?;
        shared.secrets.check(namespace, &workflow.secrets, &secrets)?;
        for (name, digest) in &files {
            if matches!(name.as_str(), "" | "." | "..") || name.len() > 255 || name.contains(['/', '\0']) {
                return Err(Error::Invalid(format!("{name:?} cannot be the name of a file under /in")));
            }
            if workflow.workflow.nodes().any(|node| node.id() == name) {
                return Err(Error::Invalid(format!(
                    "the file `{name}` has the name of a node, and both would be /in/{name}"
                )));
            }
            let what = format!("the archive of the file `{name}`");
            shared.blobs.of(namespace).check_uploaded(digest, &what, shared.limits.artifact_bytes).await?;
        }
        Ok(Self {
            files,
            secrets,
            warnings: few_and_short(warnings),
            key: if key.is_empty() { key } else { digest_of_key(namespace, &key) },
            uncompared,
            keeps_source: keep_source,
            has_agreed: false,
            trace: caller.trace,
            version,
            ..Self::of(workflow, labels)?
        })
    }

    /// All that its runs will name, but for their inputs.
    pub fn blobs(&self) -> impl Iterator<Item = String> {
        self.workflow.blobs().chain(self.files.values().cloned())
    }

    /// What a run under the same key and position must agree in.
    fn content(&self, inputs: &Data) -> String {
        let compared = Submission {
            key: self.workflow.text_digest.clone(),
            files: self.files.clone(),
            labels: self.labels.clone(),
            ..Submission::default()
        };
        short_digest(&[&compared.encode_to_vec(), inputs.identity().as_bytes(), self.owner.as_bytes()].concat())
    }

    pub fn of(workflow: Arc<Compiled>, labels: BTreeMap<String, String>) -> Result<Self> {
        let labels: BTreeMap<_, _> = workflow.workflow.labels().clone().into_iter().chain(labels).collect();
        if let Some((name, _)) = labels.iter().find(|(name, value)| !Workflow::is_label(name, value)) {
            return Err(Error::Invalid(format!(
                "the label {name:?} is not allowed: its name and value are one line each, of at most 200 characters"
            )));
        }
        if labels.len() > LABELS_MAX {
            return Err(Error::Invalid(format!("the run has {} labels; the limit is {LABELS_MAX}", labels.len())));
        }
        Ok(Self {
            workflow,
            version: 0,
            scheduled_at_ms: None,
            files: BTreeMap::new(),
            labels,
            secrets: Sealed::new(),
            key: String::new(),
            warnings: Vec::new(),
            uncompared: Vec::new(),
            keeps_source: false,
            has_agreed: false,
            owner: String::new(),
            ttl_ms: 0,
            trace: None,
        })
    }

    pub fn new_run(&self, shared: &Shared, inputs: &Data, line: &str, position: u64) -> NewRun {
        let now = now_ms();
        let id = shared.ids.next(now);
        let trace = self.trace.or_else(|| shared.traces.as_ref().map(|_| TraceContext::beginning_with(&id)));
        NewRun {
            header: Header {
                workflow: self.workflow.digest.clone(),
                inputs: Some(to_value(inputs)),
                map_items: shared.limits.map_items,
                value_bytes: shared.limits.value_bytes,
                files: self.files.clone(),
                scheduled_at_ms: self.scheduled_at_ms,
                batch: line.to_owned(),
                key: self.key.clone(),
                position,
                namespace: self.workflow.namespace.to_string(),
                secrets: self.secrets.clone(),
                ttl_ms: self.ttl_ms,
                traceparent: trace.map(TraceContext::traceparent).unwrap_or_default(),
                warnings: self.warnings.clone(),
                first_workflow: None,
                mounts: Vec::new(),
            },
            summary: RunSummary {
                id: id.to_string(),
                name: self.workflow.workflow.name().to_owned(),
                status: Status::Running.into(),
                created_at_ms: now,

                labels: self.labels.clone(),
                owner: self.owner.clone(),
                batch: lines::batch_of(line).to_owned(),
                version: self.version,
                namespace: self.workflow.namespace.to_string(),
                ..RunSummary::default()
            },
            act: None,
            content: self.content(inputs),
            workflow: Arc::clone(&self.workflow),
            id,
        }
    }
}

//! New runs, one by one or in batches, and their idempotency keys.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use droveway_proto::v1::{self, BatchResponse, RunSummary, Status, Submission, value};
use droveway_proto::{INLINE_BYTES_MAX, digest_of};
use droveway_workflow::{Data, Workflow, json};
use prost::Message;
use tokio::sync::Semaphore;

use super::actor::Begin;
use super::keys::{agree_with_first_use, existing};
use crate::access::{Caller, Sealed};
use crate::convert::{few_and_short, to_value};
use crate::dispatch::Group;
use crate::run_id::RunId;
use crate::store::{Act, Commit, Header, KeyUse};
use crate::traces::Context;
use crate::workflows::Compiled;
use crate::{Core, Error, Result, now_ms};

const LABELS_MAX: usize = 64;
/// Bounds the memory that large inputs take while they are checked.
static LARGE_INPUTS_AT_ONCE: Semaphore = Semaphore::const_new(2);

/// A checked submission, from which any number of runs can be made.
#[derive(Clone)]
pub struct Template {
    pub workflow: Arc<Compiled>,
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
    /// For a session: its owner, and how long it may be idle.
    pub session: (String, u64),
    pub(super) trace: Option<Context>,
}

pub struct NewRun {
    pub id: RunId,
    pub workflow: Arc<Compiled>,
    pub header: Header,
    pub summary: RunSummary,
    pub content: String,
    pub act: Option<Act>,
}

impl NewRun {
    pub fn store(&self, commit: &mut Commit, is_admitted: bool) {
        commit.note(self.act.clone());
        commit.put_run(&self.id, &self.header, &self.summary);
        commit.mark_active(&self.id, &self.header.batch, is_admitted);
        if !self.summary.owner.is_empty() {
            commit.put_session(&self.id, &crate::sessions::new_session(&self.summary, self.header.ttl_ms));
        }
        if !self.header.key.is_empty() {
            commit.add_key_use(
                &self.header,
                &KeyUse { run: self.id.to_string(), content: self.content.clone(), covers_content: true },
            );
        }
    }
}

pub fn short_digest(bytes: &[u8]) -> String {
    digest_of(bytes).digest["sha256:".len()..][..32].to_owned()
}

impl Template {
    pub async fn check(core: &Core, caller: &Caller, mut submission: Submission) -> Result<Self> {
        let workflow =
            core.workflows.register(&caller.namespace, submission.workflow.take().unwrap_or_default()).await?;
        Self::check_for(core, caller, workflow, submission).await
    }

    pub async fn check_for(core: &Core, caller: &Caller, workflow: Arc<Compiled>, rest: Submission) -> Result<Self> {
        let (Submission { key, files, labels, secrets, warnings, uncompared, keep_source, .. }, namespace) =
            (rest, &caller.namespace);
        let used = secrets.into_iter().filter(|(name, _)| workflow.secrets.contains(name));
        let secrets = used
            .map(|(name, value)| Ok((name.clone(), core.secrets.seal(namespace, &name, &value)?)))
            .collect::<Result<_>>()?;
        core.secrets.check(namespace, &workflow.secrets, &secrets)?;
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
            core.blobs.of(namespace).check_uploaded(digest, &what, core.limits.artifact_bytes).await?;
        }
        Ok(Self {
            files,
            secrets,
            warnings: few_and_short(warnings),
            key: if key.is_empty() { key } else { short_digest(format!("{namespace}/{key}").as_bytes()) },
            uncompared,
            keeps_source: keep_source,
            has_agreed: false,
            trace: caller.trace,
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
        short_digest(&[&compared.encode_to_vec(), inputs.identity().as_bytes(), self.session.0.as_bytes()].concat())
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
            files: BTreeMap::new(),
            labels,
            secrets: Sealed::new(),
            key: String::new(),
            warnings: Vec::new(),
            uncompared: Vec::new(),
            keeps_source: false,
            has_agreed: false,
            session: Default::default(),
            trace: None,
        })
    }

    /// The batch of these runs. A batch that is sent again is the same one.
    pub fn batch(&self, core: &Core) -> Group {
        if self.key.is_empty() { core.ids.next(now_ms()).as_str().into() } else { self.key.as_str().into() }
    }

    pub fn new_run(&self, core: &Core, inputs: &Data, batch: &str, position: u64) -> NewRun {
        let now = now_ms();
        let id = core.ids.next(now);
        let trace = self.trace.or_else(|| core.traces.as_ref().map(|_| Context::beginning_with(&id)));
        NewRun {
            header: Header {
                workflow: self.workflow.digest.clone(),
                inputs: Some(to_value(inputs)),
                map_items: core.limits.map_items,
                value_bytes: core.limits.value_bytes,
                files: self.files.clone(),
                scheduled_at_ms: None,
                batch: batch.to_owned(),
                key: self.key.clone(),
                position,
                namespace: self.workflow.namespace.to_string(),
                secrets: self.secrets.clone(),
                ttl_ms: self.session.1,
                traceparent: trace.map(Context::traceparent).unwrap_or_default(),
                warnings: self.warnings.clone(),
                first_workflow: None,
            },
            summary: RunSummary {
                id: id.to_string(),
                name: self.workflow.workflow.name().to_owned(),
                status: Status::Running.into(),
                created_at_ms: now,
                ended_at_ms: 0,
                labels: self.labels.clone(),
                owner: self.session.0.clone(),
                namespace: self.workflow.namespace.to_string(),
            },
            act: None,
            content: self.content(inputs),
            workflow: Arc::clone(&self.workflow),
            id,
        }
    }
}

/// Checks inputs and adds the defaults. With `lenient`, inputs that the workflow does not have are dropped.
pub async fn bind_inputs(
    core: &Core,
    workflow: &Arc<Compiled>,
    inputs: Option<v1::Value>,
    lenient: bool,
) -> Result<Data> {
    let blobs = core.blobs.of(&workflow.namespace);
    let mut turn = None;
    let json = match inputs.and_then(|inputs| inputs.form) {
        None => Bytes::from_static(b"{}"),
        Some(value::Form::Json(json)) => json.into(),
        Some(value::Form::Blob(blob)) => {
            turn = Some(LARGE_INPUTS_AT_ONCE.acquire().await);
            let read = blobs.read(&blob.digest, "the run's input", core.limits.value_bytes).await;
            // Only a resume is lenient, and its inputs are those of a record.
            read.map_err(|error| if lenient { blobs.if_named(&blob.digest, error) } else { error })?
        }
    };
    let (is_small, compiled) = (json.len() <= INLINE_BYTES_MAX, Arc::clone(workflow));
    if !is_small && turn.is_none() {
        turn = Some(LARGE_INPUTS_AT_ONCE.acquire().await);
    }
    let bind = move || {
        let mut given: serde_json::Map<_, _> = serde_json::from_slice(&json)
            .map_err(|cause| Error::Invalid(format!("the inputs must be a JSON object: {cause}")))?;
        json::check_digits(&String::from_utf8_lossy(&json))
            .map_err(|lost| Error::Invalid(format!("in the inputs, {lost}")))?;
        given.retain(|name, _| !lenient || compiled.workflow.check_input_name(name).is_ok());
        compiled.workflow.bind_inputs(given).map_err(|error| Error::Invalid(error.to_string()))
    };
    let mut bound = if is_small { bind() } else { tokio::task::spawn_blocking(bind).await? }?;
    blobs.spill(&mut bound).await?;
    drop(turn);
    Ok(bound)
}

/// Stores runs that then wait for their turn, together with whatever `commit` holds.
pub async fn store_waiting(core: &Arc<Core>, batch: &Group, runs: Vec<NewRun>, mut commit: Commit) -> Result<()> {
    runs.iter().for_each(|run| run.store(&mut commit, false));
    core.store.commit_and_wait(commit).await?;
    core.runs.add_waiting(batch, runs.into_iter().map(|run| run.id));
    super::admit(core, batch)
}

/// Returns the run's id once it is on disk. It must not be dropped halfway, or the key would be free too soon.
pub async fn one(core: Arc<Core>, caller: Caller, template: Template, inputs: Option<v1::Value>) -> Result<String> {
    let inputs = bind_inputs(&core, &template.workflow, inputs, false).await?;
    let _alone = if template.key.is_empty() { None } else { Some(core.key_locks.lock(&template.key).await) };
    let template = agree_with_first_use(&core, &template).await?.unwrap_or(template);
    let (mut new, singles) = (template.new_run(&core, &inputs, "", 0), Group::default());
    let id = new.id.clone();
    new.act = Some(caller.act("submit", vec![id.to_string()], &new.summary.name));
    if let Some(run) = existing(&core, &new)? {
        return Ok(run);
    }
    if core.runs.has_room_for_a_single() {
        super::spawn(&core, &id, &singles, Begin::New(Box::new(new)))?.await.map_err(|_| Error::Stopping)??;
    } else {
        store_waiting(&core, &singles, vec![new], Commit::default()).await?;
    }
    Ok(id.to_string())
}

/// Stores a stretch of a batch in one commit, and answers each of its inputs; or those before a conflict, which it
/// returns too, with the template for the next stretch. It must not be dropped halfway either.
pub async fn several(
    core: Arc<Core>,
    caller: Caller,
    template: Arc<Template>,
    batch: Group,
    first: u64,
    inputs: Vec<v1::Value>,
) -> Result<(Vec<BatchResponse>, Result<()>, Arc<Template>)> {
    let _alone = core.key_locks.lock(&batch).await;
    let template = agree_with_first_use(&core, &template).await?.map_or(template, Arc::new);
    let (mut answers, mut runs, mut conflict) = (Vec::new(), Vec::new(), Ok(()));
    for (position, inputs) in (first..=u64::MAX).zip(inputs) {
        let answer = BatchResponse { position, ..BatchResponse::default() };
        let new = match bind_inputs(&core, &template.workflow, Some(inputs), false).await {
            Err(Error::Invalid(refusal) | Error::NotFound(refusal)) => {
                answers.push(BatchResponse { refusal, ..answer });
                continue;
            }
            bound => template.new_run(&core, &bound?, &batch, position),
        };
        match existing(&core, &new) {
            Ok(Some(id)) => answers.push(BatchResponse { id, existed: true, ..answer }),
            Ok(None) => {
                answers.push(BatchResponse { id: new.id.to_string(), ..answer });
                runs.push(new);
            }
            Err(error) => {
                conflict = Err(error);
                break;
            }
        }
    }
    let (mut commit, ids) = (Commit::default(), runs.iter().map(|run| run.id.to_string()).collect());
    commit.note((!runs.is_empty()).then(|| caller.act("submit", ids, template.workflow.workflow.name())));
    store_waiting(&core, &batch, runs, commit).await?;
    Ok((answers, conflict, template))
}

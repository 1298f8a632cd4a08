//! Submitted workflows: stored once by digest, and compiled once for all their runs.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::{Arc, OnceLock};

use droveway_proto::{digest_of, v1};
use droveway_workflow::machine::{Assignment, Plan};
use droveway_workflow::{Limits, Node, Workflow};
use futures_util::TryFutureExt;
use prost::Message;
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use tokio::sync::Semaphore;

use crate::allocator::release_freed_memory;
use crate::content::blobs::{BlobStore, Blobs};
use crate::convert::{to_value, workflow_limits};
use crate::namespace::Namespace;
use crate::single_flight::SingleFlight;
use crate::sync::uncancellable;
use crate::{Error, Result};

/// Of source text. A compiled workflow takes some tens of times as much.
const CACHE_BYTES: u64 = 16 << 20;
const MANIFEST_BYTES_MAX: u64 = 4 << 20;
/// Bounds the memory that large files take while they are read. Small ones do not wait behind them.
static LARGE_AT_ONCE: Semaphore = Semaphore::const_new(1);
static SMALL_AT_ONCE: Semaphore = Semaphore::const_new(4);
const SMALL_BYTES_MAX: usize = 256 << 10;

pub struct Compiled {
    pub namespace: Namespace,
    pub digest: String,
    pub workflow: Workflow,
    /// The digests of the archives and images that it was submitted with.
    pub source: String,
    pub packages: BTreeMap<String, String>,
    pub images: BTreeMap<String, String>,
    /// By the text of each `call`. It is empty until a [`Linker`](super::stored::Linker) has chosen them.
    pub calls: BTreeMap<String, v1::Callee>,
    /// The paths in its source of its own file, and of those that it includes.
    pub own_files: Vec<String>,
    pub warnings: Vec<String>,
    /// Of its text and the files that it includes.
    pub text_digest: String,
    /// The names of all that its nodes use, and the workflows that it calls.
    pub secrets: Vec<String>,
    text_bytes: u64,
    is_stored: bool,
    /// All that it needs in the blob store, once that has been checked.
    blobs: OnceLock<Vec<String>>,
    /// Of the submissions that bring it at the same time, only one stores it.
    storing: Arc<tokio::sync::Mutex<()>>,
}

#[derive(Clone)]
struct ByText;

impl Weighter<(Namespace, String), Arc<Compiled>> for ByText {
    fn weight(&self, _: &(Namespace, String), compiled: &Arc<Compiled>) -> u64 {
        compiled.text_bytes.clamp(4 << 10, CACHE_BYTES / 4)
    }
}

pub struct Workflows {
    cache: Cache<(Namespace, String), Arc<Compiled>, ByText>,
    compiling: SingleFlight<(Namespace, String), Result<Arc<Compiled>, Arc<Error>>>,
    blobs: Arc<BlobStore>,
    limits: v1::Limits,
    images_are_uploaded: bool,
}

impl Workflows {
    pub fn new(blobs: Arc<BlobStore>, limits: v1::Limits, images_are_uploaded: bool) -> Self {
        // Few enough items for one shard, which then has the whole capacity.
        let cache = Cache::with_weighter(32, CACHE_BYTES, ByText);
        Self { cache, compiling: SingleFlight::new(), blobs, limits, images_are_uploaded }
    }

    /// Checks a submitted workflow and all that it names, and stores it.
    pub async fn register(&self, namespace: &Namespace, submitted: v1::Workflow) -> Result<Arc<Compiled>> {
        self.check_and_store(namespace, v1::Workflow { calls: BTreeMap::new(), ..submitted }).await
    }

    pub(super) async fn check_and_store(
        &self,
        namespace: &Namespace,
        submitted: v1::Workflow,
    ) -> Result<Arc<Compiled>> {
        let encoded = submitted.encode_to_vec();
        let name = (namespace.clone(), digest_of(&encoded).digest);
        match self.known(&name).await {
            Some(compiled) => Ok(compiled),
            // Boxed, since every submission would otherwise carry its size.
            None => Box::pin(self.check_and_store_anew(name, submitted, encoded)).await,
        }
    }

    /// One that has been checked and stored, and whose blobs are all still there.
    async fn known(&self, name: &(Namespace, String)) -> Option<Arc<Compiled>> {
        let blobs = self.blobs.of(&name.0);
        let known = blobs.want(|want| {
            let compiled = self.cache.get(name)?;
            compiled.blobs.get()?.iter().for_each(|blob| want(blob));
            Some(compiled).filter(|compiled| !compiled.blobs().any(|blob| blobs.is_damaged(&blob)))
        });
        known.await
    }

    /// A client sends a slow submission again, and hangs up on its earlier tries.
    async fn compile_once(&self, name: &(Namespace, String), submitted: v1::Workflow) -> Result<Arc<Compiled>> {
        if let Some(compiled) = self.cache.get(name) {
            return Ok(compiled);
        }
        let compiling = compile(name.clone(), submitted, workflow_limits(&self.limits), false).map_err(Arc::new);
        let compiled = self.compiling.join(name.clone(), compiling).await.map_err(|error| match &*error {
            Error::Invalid(cause) => Error::Invalid(cause.clone()),
            Error::Stopping => Error::Stopping,
            other => Error::Io { action: "check the workflow".to_owned(), cause: io::Error::other(other.to_string()) },
        })?;
        self.cache.insert(name.clone(), Arc::clone(&compiled));
        Ok(compiled)
    }

    async fn check_and_store_anew(
        &self,
        name: (Namespace, String),
        submitted: v1::Workflow,
        encoded: Vec<u8>,
    ) -> Result<Arc<Compiled>> {
        let namespace = &name.0;
        let blobs = self.blobs.of(namespace);
        self.blobs.check_quota(namespace).await?;
        // One that was only loaded has not been held to today's rules.
        self.cache.remove_if(&name, |compiled| compiled.is_stored);
        let compiled = self.compile_once(&name, submitted).await?;
        let _alone = Arc::clone(&compiled.storing).lock_owned().await;
        if let Some(stored_meanwhile) = self.known(&name).await {
            return Ok(stored_meanwhile);
        }
        if !compiled.source.is_empty() {
            blobs.check_uploaded(&compiled.source, "the source archive", self.limits.source_bytes).await?;
        }
        for path in compiled.workflow.packages() {
            let missing = || Error::Invalid(format!("the package `{path}` is not among the workflow's `packages`"));
            let archive = compiled.packages.get(path).ok_or_else(missing)?;
            blobs.check_uploaded(archive, &format!("the package `{path}`"), self.limits.source_bytes).await?;
        }
        for name in compiled.workflow.images() {
            let manifest = compiled.images.get(name).ok_or_else(|| {
                Error::Invalid(format!("the image `{name}` is not pinned to a digest: put the one that `droveway image push` prints in `Workflow.images`"))
            })?;
            self.check_image(blobs, name, manifest).await?;
        }
        blobs.put(encoded.into()).await?;
        let needed = self.blobs_of(namespace, &name.1).await?;
        compiled.blobs.get_or_init(|| needed);
        Ok(compiled)
    }

    /// A stored workflow and all that it names or calls, as far as they are here.
    pub async fn blobs_of(&self, namespace: &Namespace, digest: &str) -> Result<Vec<String>> {
        let mut blobs = Vec::new();
        let mut seen = BTreeSet::new();
        let mut unseen = vec![digest.to_owned()];
        while let Some(digest) = unseen.pop() {
            let stored = v1::Workflow::decode(self.blobs.of(namespace).read_or_nothing(&digest, u64::MAX).await?)?;
            blobs.extend([digest, stored.source]);
            blobs.extend(stored.packages.into_values());
            for manifest in stored.images.into_values() {
                blobs.extend(self.parts_of_image(namespace, &manifest).await?.into_iter().chain([manifest]));
            }
            let called = stored.calls.into_values().map(|callee| callee.digest);
            unseen.extend(called.filter(|digest| seen.insert(digest.clone())));
        }
        Ok(blobs)
    }

    /// A stored one as it was submitted.
    pub async fn read(&self, namespace: &Namespace, digest: &str) -> Result<v1::Workflow> {
        Ok(v1::Workflow::decode(self.blobs.of(namespace).read_named(digest, "the workflow", u64::MAX).await?)?)
    }

    pub(super) fn depth_max(&self) -> u64 {
        self.limits.depth
    }

    pub async fn parts_of_image(&self, namespace: &Namespace, manifest: &str) -> Result<Vec<String>> {
        let manifest = self.blobs.of(namespace).read_or_nothing(manifest, MANIFEST_BYTES_MAX).await?;
        Ok(image_parts(&manifest).unwrap_or_default())
    }

    /// After a blob is removed, every workflow has to be checked again before it is taken.
    pub fn forget_all(&self) {
        self.cache.clear();
    }

    /// The workflow of a stored run.
    pub async fn load(self: &Arc<Self>, namespace: &str, digest: &str) -> Result<Arc<Compiled>> {
        let name = (Namespace::stored(namespace), digest.to_owned());
        if let Some(compiled) = self.cache.get(&name) {
            return Ok(compiled);
        }
        // Otherwise a slow compilation would begin anew each time that a caller hangs up.
        Box::pin(uncancellable(Arc::clone(self).compile_stored(name))).await
    }

    async fn compile_stored(self: Arc<Self>, name: (Namespace, String)) -> Result<Arc<Compiled>> {
        let compiling = async {
            let stored = self.read(&name.0, &name.1).await?;
            compile(name.clone(), stored, workflow_limits(&self.limits), true).await
        };
        self.cache.get_or_insert_async(&name, compiling).await
    }

    /// What its layers unpack to is checked by the worker that unpacks them.
    async fn check_image(&self, blobs: Blobs<'_>, name: &str, manifest: &str) -> Result<()> {
        if !self.images_are_uploaded {
            return Ok(());
        }
        let what = format!("a part of the image `{name}`");
        let limit = self.limits.image_bytes;
        let mut size = 0;
        blobs.check_uploaded(manifest, &what, MANIFEST_BYTES_MAX).await?;
        for digest in image_parts(&blobs.read(manifest, "the image's manifest", MANIFEST_BYTES_MAX).await?)? {
            size += blobs.check_uploaded(&digest, &what, u64::MAX).await?;
        }
        if size > limit { Err(Error::too_large(&format!("the image `{name}`"), size, limit)) } else { Ok(()) }
    }
}

/// The digests of the configuration and layers in an OCI manifest.
fn image_parts(manifest: &[u8]) -> Result<Vec<String>> {
    let manifest: serde_json::Value = serde_json::from_slice(manifest).unwrap_or_default();
    let parts = manifest["layers"].as_array().into_iter().flatten().chain([&manifest["config"]]);
    let digests: Option<_> = parts.map(|part| part["digest"].as_str().map(str::to_owned)).collect();
    digests.ok_or_else(|| Error::Invalid("an image's digest must name the OCI manifest of one platform".to_owned()))
}

async fn compile(
    name: (Namespace, String),
    submitted: v1::Workflow,
    limits: Limits,
    is_stored: bool,
) -> Result<Arc<Compiled>> {
    let is_large = submitted.encoded_len() > SMALL_BYTES_MAX;
    let turn = if is_large { &LARGE_AT_ONCE } else { &SMALL_AT_ONCE }.acquire().await;
    let compile = move || {
        let compiled = Compiled::new(name, submitted, &limits, is_stored);
        if is_large {
            release_freed_memory();
        }
        drop(turn);
        compiled.map(Arc::new)
    };
    tokio::task::spawn_blocking(compile).await?
}

impl Compiled {
    /// The digests of an attempt's image and of its /src, if it runs in a container.
    pub fn content_of(&self, node: &Node, plan: &Plan) -> Option<[&str; 2]> {
        let source = node.package().and_then(|path| self.packages.get(path)).unwrap_or(&self.source);
        Some([self.images.get(plan.image.as_ref()?)?, source])
    }

    /// The name of each of a node's services, and the digest of its image.
    pub fn service_images<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = (&'a str, &'a str)> {
        node.service_images().filter_map(|(name, image)| Some((name, self.images.get(image)?.as_str())))
    }

    /// What a worker is given for an attempt, as far as that is the same under every lease.
    pub fn task_of(&self, run: &str, Assignment { attempt, node, plan, .. }: &Assignment) -> v1::Task {
        let [image, source] = self.content_of(node, plan).unwrap_or_default().map(str::to_owned);
        let held = v1::Held {
            lease: None,
            run: run.to_owned(),
            path: attempt.path.to_string(),
            attempt: attempt.number,
            namespace: self.namespace.to_string(),
        };
        v1::Task {
            held: Some(held),
            task: Some(to_value(&plan.task)),
            input: Some(to_value(&plan.input)),
            files: plan.files.as_ref().map(to_value),
            image,
            source,
            namespace: self.namespace.to_string(),
            selection: self.selection_for(node),
            service_images: self
                .service_images(node)
                .map(|(name, image)| (name.to_owned(), image.to_owned()))
                .collect(),
            ..v1::Task::default()
        }
    }

    /// The part of its source that a node sees, unless that is all of it.
    pub fn selection_for(&self, node: &Node) -> Option<v1::SourceSelection> {
        (node.has_cache() && node.has_container()).then(|| v1::SourceSelection {
            is_narrowed: node.cache_files().is_some(),
            patterns: node.cache_files().unwrap_or_default().to_vec(),
            hidden: if node.package().is_some() { Vec::new() } else { self.own_files.clone() },
        })
    }

    /// All that it needs in the blob store, once it has been registered.
    pub fn blobs(&self) -> impl Iterator<Item = String> {
        self.blobs.get().into_iter().flatten().cloned()
    }

    pub fn new(
        (namespace, digest): (Namespace, String),
        submitted: v1::Workflow,
        limits: &Limits,
        is_stored: bool,
    ) -> Result<Self> {
        let v1::Workflow { text, file_name, source, mut images, graphs, packages, warnings, calls } = submitted;
        let read = &mut |path: &str| {
            graphs.get(path).cloned().ok_or_else(|| "it is not among the workflow's `graphs`".to_owned())
        };
        let parse = if is_stored { Workflow::parse_stored } else { Workflow::parse };
        let workflow = parse(&text, &file_name, limits, read).map_err(|invalid| Error::Invalid(invalid.to_string()))?;
        for (_, call) in workflow.calls() {
            if calls.get(&call.workflow).is_some_and(|callee| callee.has_at_most_once) {
                call.note_at_most_once();
            }
        }
        let used = workflow.images();
        images.retain(|name, _| used.contains(name.as_str()));
        let own_files = file_name.rsplit('/').take(1).map(str::to_owned).chain(graphs.keys().cloned()).collect();
        let texts = digest_of(&v1::Workflow { text, graphs, ..v1::Workflow::default() }.encode_to_vec());
        let mut secrets = workflow.secrets();
        secrets.extend(calls.values().flat_map(|callee| &callee.secrets).map(String::as_str));
        Ok(Self {
            namespace,
            digest,
            secrets: secrets.into_iter().map(str::to_owned).collect(),
            calls,
            workflow,
            source,
            packages,
            images,
            text_digest: texts.digest,
            text_bytes: texts.size,
            own_files,
            warnings: crate::convert::few_and_short(warnings),
            is_stored,
            blobs: OnceLock::new(),
            storing: Arc::default(),
        })
    }
}

//! Submitted workflows: stored once by digest, and compiled once for all their runs.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use droveway_proto::{digest_of, v1};
use droveway_workflow::{Limits, Workflow};
use prost::Message;
use quick_cache::Weighter;
use quick_cache::sync::Cache;

use crate::blobs::Blobs;
use crate::{Error, Result, workflow_limits};

/// Of source text. A compiled workflow takes some tens of times as much.
const CACHE_BYTES: u64 = 16 << 20;
const MANIFEST_BYTES_MAX: u64 = 4 << 20;

pub struct Compiled {
    pub digest: String,
    pub workflow: Workflow,
    pub source: String,
    pub images: BTreeMap<String, String>,
    /// Of its text and the files that it includes.
    pub text_digest: String,
    text_bytes: u64,
    /// All that it needs in the blob store, once that has been checked.
    blobs: OnceLock<Vec<String>>,
}

#[derive(Clone)]
struct ByText;

impl Weighter<String, Arc<Compiled>> for ByText {
    fn weight(&self, _: &String, compiled: &Arc<Compiled>) -> u64 {
        compiled.text_bytes.clamp(4 << 10, CACHE_BYTES / 4)
    }
}

pub struct Workflows {
    cache: Cache<String, Arc<Compiled>, ByText>,
    blobs: Blobs,
    limits: v1::Limits,
    images_are_uploaded: bool,
}

impl Workflows {
    pub fn new(blobs: Blobs, limits: v1::Limits, images_are_uploaded: bool) -> Self {
        // Few enough items for one shard, which then has the whole capacity.
        Self { cache: Cache::with_weighter(32, CACHE_BYTES, ByText), blobs, limits, images_are_uploaded }
    }

    /// Checks a submitted workflow and all that it names, and stores it.
    pub async fn register(&self, submitted: v1::Workflow) -> Result<Arc<Compiled>> {
        let encoded = submitted.encode_to_vec();
        let digest = digest_of(&encoded).digest;
        let known = self.blobs.want(|want| {
            let compiled = self.cache.get(&digest)?;
            compiled.blobs.get()?.iter().for_each(|blob| want(blob));
            Some(compiled)
        });
        if let Some(compiled) = known.await {
            return Ok(compiled);
        }
        let compiled = self
            .cache
            .get_or_insert_async(&digest, compile(digest.clone(), submitted, workflow_limits(&self.limits)))
            .await?;
        self.check_source(&compiled.source).await?;
        for name in compiled.workflow.images() {
            let manifest = compiled.images.get(name);
            self.check_image(
                name,
                manifest.ok_or_else(|| Error::Invalid(format!("the image `{name}` is not pinned to a digest: put the one that `droveway image push` prints in `Workflow.images`")))?,
            )
            .await?;
        }
        self.blobs.put(encoded.into()).await?;
        let blobs = self.blobs_of(&digest).await?;
        compiled.blobs.get_or_init(|| blobs);
        Ok(compiled)
    }

    /// A stored workflow and all that it names, as far as they are here.
    pub async fn blobs_of(&self, digest: &str) -> Result<Vec<String>> {
        let or_nothing =
            |read| if let Err(Error::NotFound(_) | Error::Invalid(_)) = read { Ok(bytes::Bytes::new()) } else { read };
        let stored = v1::Workflow::decode(or_nothing(self.blobs.read(digest, "the workflow", u64::MAX).await)?)?;
        let mut blobs = vec![digest.to_owned(), stored.source];
        for manifest in stored.images.into_values() {
            blobs.extend(
                image_parts(&or_nothing(self.blobs.read(&manifest, "the manifest", MANIFEST_BYTES_MAX).await)?)
                    .unwrap_or_default()
                    .into_iter()
                    .chain([manifest]),
            );
        }
        Ok(blobs)
    }

    /// After a blob is removed, every workflow has to be checked again before it is taken.
    pub fn forget_all(&self) {
        self.cache.clear();
    }

    /// The workflow of a stored run. What was accepted once is not refused under limits lowered since.
    pub async fn load(&self, digest: &str) -> Result<Arc<Compiled>> {
        let read = async {
            let stored = v1::Workflow::decode(self.blobs.read(digest, "the workflow", u64::MAX).await?)?;
            compile(
                digest.to_owned(),
                stored,
                Limits { file_bytes: u64::MAX, nodes: u64::MAX, depth: u64::MAX, ..workflow_limits(&self.limits) },
            )
            .await
        };
        self.cache.get_or_insert_async(digest, read).await
    }

    async fn check_source(&self, digest: &str) -> Result<()> {
        if digest.is_empty() {
            return Ok(());
        }
        match self.blobs.size(digest).await? {
            None => Err(Error::Invalid(format!("the source archive {digest} was not uploaded"))),
            Some(size) if size > self.limits.source_bytes => {
                Err(Error::too_large("the source archive", size, self.limits.source_bytes))
            }
            Some(_) => Ok(()),
        }
    }

    async fn check_image(&self, name: &str, manifest: &str) -> Result<()> {
        if !self.images_are_uploaded {
            return Ok(());
        }
        let not_uploaded =
            |digest: &str| Error::Invalid(format!("the blob {digest} of the image `{name}` was not uploaded"));
        self.blobs.size(manifest).await?.ok_or_else(|| not_uploaded(manifest))?;
        for digest in image_parts(&self.blobs.read(manifest, "the image's manifest", MANIFEST_BYTES_MAX).await?)? {
            self.blobs.size(&digest).await?.ok_or_else(|| not_uploaded(&digest))?;
        }
        Ok(())
    }
}

/// The digests of the configuration and layers in an OCI manifest.
fn image_parts(manifest: &[u8]) -> Result<Vec<String>> {
    let manifest: serde_json::Value = serde_json::from_slice(manifest).unwrap_or_default();
    let parts = manifest["layers"].as_array().into_iter().flatten().chain([&manifest["config"]]);
    let digests: Option<_> = parts.map(|part| part["digest"].as_str().map(str::to_owned)).collect();
    digests.ok_or_else(|| Error::Invalid("an image's digest must name the OCI manifest of one platform".to_owned()))
}

async fn compile(digest: String, submitted: v1::Workflow, limits: Limits) -> Result<Arc<Compiled>> {
    tokio::task::spawn_blocking(move || {
        let v1::Workflow { text, file_name, source, mut images, graphs } = submitted;
        let read = &mut |path: &str| {
            graphs.get(path).cloned().ok_or_else(|| "it is not among the workflow's `graphs`".to_owned())
        };
        let workflow =
            Workflow::parse(&text, &file_name, &limits, read).map_err(|invalid| Error::Invalid(invalid.to_string()))?;
        let used = workflow.images();
        images.retain(|name, _| used.contains(name.as_str()));
        let texts = digest_of(&v1::Workflow { text, graphs, ..v1::Workflow::default() }.encode_to_vec());
        Ok(Arc::new(Compiled {
            digest,
            workflow,
            source,
            images,
            text_digest: texts.digest,
            text_bytes: texts.size,
            blobs: OnceLock::new(),
        }))
    })
    .await?
}

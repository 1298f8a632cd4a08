//! Images as code. Each layer is built by a run of its own, whose key is made of its content, and so only once.

use std::path::Path;

use droveway_proto::v1::{self, Blob, Run, Status, Submission};
use droveway_proto::{Client, digest_of};
use droveway_sandbox::{Image, ImageStore, Platform};
use droveway_workflow::recipe::{Recipe, Steps};
use serde_json::json;

use crate::engine::Engine;
use crate::output::{spinner, tell};
use crate::report::log_tail;
use crate::submission::upload_image;
use crate::{Error, Result, images, recipes};

const NODE: &str = "build";
const HEX_DIGITS_KEPT: usize = 24;

pub struct Builder<'a> {
    pub engine: &'a Engine,
    pub store: ImageStore,
    /// Of the node that wants the image, since no other may have a worker.
    pub queue: String,
}

impl Builder<'_> {
    /// The engine's workers can get the image that this returns.
    pub async fn build(&self, recipe: &Recipe, folder: &Path, platform: &Platform) -> Result<Image> {
        let from = recipes::to_build_on(&recipe.from);
        let mut image = images::resolve(&self.store, &from, folder, platform).await?;
        self.upload(&from, &image).await?;
        for steps in &recipe.layers {
            image = if self.engine.is_remote() {
                self.on_a_cluster(&image, steps).await
            } else {
                self.here(&image, steps).await
            }?;
        }
        Ok(image)
    }

    async fn upload(&self, name: &str, image: &Image) -> Result<()> {
        if self.engine.is_remote() { upload_image(self.engine, &self.store, name, image).await } else { Ok(()) }
    }

    /// The layer never leaves the cluster.
    async fn on_a_cluster(&self, base: &Image, steps: &Steps) -> Result<Image> {
        let submission = submission(base, steps, &self.queue);
        let layer = run(&self.engine.client, &submission).await?;
        let image = self.store.with_layer(base, layer.digest.parse()?, layer.size)?;
        self.upload(&submission.key, &image).await.map(|()| image)
    }

    /// Each local run has a store of its own, so the image is kept in the image store, under the build's key.
    async fn here(&self, base: &Image, steps: &Steps) -> Result<Image> {
        let submission = submission(base, steps, "default");
        let name = &submission.key;
        let (store, purpose) = (self.store.clone(), name.clone());
        let _alone = tokio::task::spawn_blocking(move || store.lock(&purpose)).await??;
        if let Some(image) = images::whole(&self.store, name)? {
            return Ok(image);
        }
        let layer = run(&self.engine.client, &submission).await?;
        let file = self.store.scratch_file()?;
        let mut content = tokio::fs::File::from_std(file.reopen().map_err(Error::unavailable)?);
        self.engine.client.download(&layer.digest, &mut content).await?;
        let store = self.store.clone();
        let digest = tokio::task::spawn_blocking(move || store.add_file(file, None)).await??;
        let image = self.store.with_layer(base, digest, layer.size)?;
        self.store.set_name(name, &image)?;
        Ok(image)
    }
}

fn submission(base: &Image, steps: &Steps, queue: &str) -> Submission {
    let node = json!({"build": steps.written(), "image": "from", "queue": queue});
    let text = json!({"name": "image build", "nodes": {NODE: node}}).to_string();
    let content = digest_of(format!("{} {text}", base.digest).as_bytes()).digest;
    let key = format!("built-{}", &content[content.len() - HEX_DIGITS_KEPT..]);
    let images = [("from".to_owned(), base.digest.to_string())].into();
    Submission {
        key,
        workflow: Some(v1::Workflow { images, ..v1::Workflow::from_text(text) }),
        ..Submission::default()
    }
}

/// Returns the layer. A build that has failed before is tried again, as its cause may have passed.
async fn run(client: &Client, submission: &Submission) -> Result<Blob> {
    let id = client.submit(submission, &json!({})).await?;
    let mut run = client.get(&id).await?;
    if run.status() != Status::Succeeded {
        if run.status().has_ended() {
            match client.resume(&id, None).await {
                // Another caller has resumed it first.
                Ok(_) | Err(droveway_proto::Error::Invalid(_)) => {}
                Err(error) => return Err(error.into()),
            }
        }
        let progress = spinner(format!("building an image; its log: droveway logs {id} -f"));
        run = tokio::select! {
            ended = client.wait(&id) => ended?,
            () = tell_why_it_waits(client, &id, &progress) => run,
        };
    }
    layer_of(client, &run).await
}

/// It never completes.
async fn tell_why_it_waits(client: &Client, id: &str, progress: &indicatif::ProgressBar) {
    let mut told = String::new();
    loop {
        tokio::time::sleep(std::time::Duration::from_secs(2)).await;
        let Ok(run) = client.get(id).await else { continue };
        let reason = run.nodes.into_iter().map(|node| node.reason).collect();
        if told != reason {
            told = reason;
            progress.set_message(told.clone());
            if progress.is_hidden() && !told.is_empty() {
                tell!("the build waits: {told}");
            }
        }
    }
}

async fn layer_of(client: &Client, run: &Run) -> Result<Blob> {
    let node = run.nodes.first().cloned().unwrap_or_default();
    if run.status() != Status::Succeeded {
        let cause = node.error.as_ref().map_or("it was cancelled", |error| &error.message);
        let tail = log_tail(client, run, &node).await.unwrap_or_default();
        return Err(Error::input(format!(
            "its build has failed: {cause}\n{tail}\nMend that step of the image, and run again. The whole log: droveway logs {}",
            run.id()
        )));
    }
    let output = client.json(node.output.as_ref()).await?;
    let layer = output["digest"].as_str().zip(output["size"].as_u64());
    let layer = layer.ok_or_else(|| Error::unavailable(format!("the run {} has built no layer", run.id())))?;
    Ok(Blob { digest: layer.0.to_owned(), size: layer.1 })
}

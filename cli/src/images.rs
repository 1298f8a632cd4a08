//! From what a workflow calls an image to an image in the local store.

use std::path::Path;

use droveway_sandbox::{Image, ImageStore, Platform};

use crate::engine::home;
use crate::output::spinner;
use crate::recipes::{self, Extras, built_in_names};
use crate::{Error, Result};

/// What marks an image as a path, in skopeo's words.
const TRANSPORTS: [&str; 3] = ["oci:", "oci-archive:", "docker-archive:"];

pub fn store() -> Result<ImageStore> {
    Ok(ImageStore::open(&home()?.join("images"))?)
}

/// `None` unless the store has all of it.
pub fn whole(store: &ImageStore, name: &str) -> Result<Option<Image>> {
    Ok(store.named(name)?.filter(|image| store.missing(&image.digest).is_ok_and(|missing| missing.is_empty())))
}

/// Paths are relative to `folder`. A built-in image is built, and a registry's is pulled, unless the store has it.
pub async fn resolve(store: &ImageStore, name: &str, folder: &Path, platform: &Platform) -> Result<Image> {
    if without_transport(name).is_some() {
        return import(store, name, folder, platform).await;
    }
    let is_reference = name.contains(['/', ':', '@']);
    let image = match whole(store, name)? {
        Some(image) if image.platform == *platform || !is_reference => image,
        _ if is_reference => pull(store, name, name, platform).await?,
        _ if recipes::is_built_in(name) => build(store, name, false, &Extras::default()).await?,
        // Taking any word for a name on Docker Hub would run a stranger's image after a slip of the finger.
        _ => {
            let mut known: Vec<String> = store.names()?.into_keys().chain(built_in_names().map(String::from)).collect();
            known.sort();
            known.dedup();
            return Err(Error::input(format!(
                "it is not in the image store, which offers: {}. Add it with `droveway image import` or `droveway image pull`, \
                 or write a registry reference with a tag, such as `{name}:latest`",
                known.join(", ")
            )));
        }
    };
    if !platform.runs(&image.platform) {
        return Err(Error::input(format!(
            "it is built for {}, not {platform}; --platform says what the workers run",
            image.platform
        )));
    }
    Ok(image)
}

/// Unless `anew`, an image that another process built in the meantime is good enough.
pub async fn build(store: &ImageStore, name: &str, anew: bool, extras: &Extras) -> Result<Image> {
    let progress = spinner(format!("building the image {name}"));
    let before = store.names()?.remove(name);
    let locking = store.clone();
    let purpose = format!("build-{name}");
    let _alone = tokio::task::spawn_blocking(move || locking.lock(&purpose)).await??;
    if let Some(image) = store.named(name)?.filter(|image| !anew && Some(&image.digest) != before.as_ref()) {
        return Ok(image);
    }
    let image = recipes::build(store, name, extras, |step| progress.set_message(step.to_owned())).await?;
    store.set_name(name, &image)?;
    Ok(image)
}

pub async fn pull(store: &ImageStore, reference: &str, name: &str, platform: &Platform) -> Result<Image> {
    let _progress = spinner(format!("pulling {reference}"));
    let image = store.pull(reference, platform).await?;
    store.set_name(name, &image)?;
    Ok(image)
}

fn without_transport(source: &str) -> Option<&str> {
    TRANSPORTS.iter().find_map(|transport| source.strip_prefix(transport))
}

/// Splits a source into its path and what picks an image there. As in skopeo, the path ends at the first colon.
fn path_and_tag(source: &str) -> (&str, Option<&str>) {
    match without_transport(source) {
        Some(rest) => rest.split_once(':').map_or((rest, None), |(path, tag)| (path, Some(tag))),
        None => (source, None),
    }
}

/// The name of the source's file without its extension, of which `api.tar.gz` has two.
pub fn default_name(source: &str) -> Option<String> {
    let (path, _) = path_and_tag(source);
    let stem = Path::new(path).file_stem()?.to_string_lossy();
    Some(stem.strip_suffix(".tar").unwrap_or(&stem).to_owned())
}

pub async fn import(store: &ImageStore, source: &str, folder: &Path, platform: &Platform) -> Result<Image> {
    let (path, tag) = path_and_tag(source);
    let store = store.clone();
    let path = folder.join(path);
    let tag = tag.map(str::to_owned);
    let platform = platform.clone();
    let import = if path.is_dir() { ImageStore::import_layout } else { ImageStore::import_archive };
    Ok(tokio::task::spawn_blocking(move || import(&store, &path, tag.as_deref(), &platform)).await??)
}

//! From what a workflow calls an image to an image in the local store.

use std::path::Path;

use droveway_sandbox::{Image, ImageStore, Platform};

use crate::engine::home;
use crate::output::spinner;
use crate::recipes::{self, Extras, built_in_names};
use crate::{Error, Result};

pub fn store() -> Result<ImageStore> {
    Ok(ImageStore::open(&home()?.join("images"))?)
}

/// Paths are relative to `folder`. A built-in image is built, and a registry's is pulled, unless the store has it.
pub async fn resolve(store: &ImageStore, name: &str, folder: &Path, platform: &Platform) -> Result<Image> {
    if name.starts_with("oci:") || name.starts_with("oci-archive:") {
        return import(store, name, folder, platform).await;
    }
    let is_reference = name.contains(['/', ':', '@']);
    let image = match store
        .named(name)?
        .filter(|image| store.missing(&image.digest).is_ok_and(|missing| missing.is_empty()))
    {
        Some(image) if image.platform == *platform || !is_reference => image,
        _ if is_reference => pull(store, name, name, platform).await?,
        _ if built_in_names().contains(&name) => build(store, name, false, &Extras::default()).await?,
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
    if image.platform != *platform {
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

/// Splits `oci:PATH[:TAG]`, `oci-archive:PATH[:TAG]` or a plain path. As in skopeo, the path ends at the first colon.
pub fn path_and_tag(source: &str) -> (&str, Option<&str>) {
    match source.strip_prefix("oci:").or_else(|| source.strip_prefix("oci-archive:")) {
        Some(rest) => rest.split_once(':').map_or((rest, None), |(path, tag)| (path, Some(tag))),
        None => (source, None),
    }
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

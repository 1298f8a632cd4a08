use std::path::Path;

use bytesize::ByteSize;
use droveway_sandbox::Image;
use serde_json::json;

use crate::args::{Global, ImageCommand};
use crate::engine::Engine;
use crate::output::{print, print_list};
use crate::submission::upload_image;
use crate::{Error, Result, images};

pub async fn image(global: &Global, command: ImageCommand) -> Result<()> {
    let store = images::store()?;
    let shown = match command {
        ImageCommand::Build { name, extras } => vec![(images::build(&store, &name, true, &extras).await?, name)],
        ImageCommand::Pull { reference, name, platform } => {
            let name = name.unwrap_or_else(|| reference.clone());
            vec![(images::pull(&store, &reference, &name, &platform).await?, name)]
        }
        ImageCommand::Import { source, name, platform } => {
            let name = name.or_else(|| images::default_name(&source));
            let name = name.ok_or_else(|| Error::input("give the image a name with --name"))?;
            let image = images::import(&store, &source, Path::new(""), &platform).await?;
            store.set_name(&name, &image)?;
            vec![(image, name)]
        }
        ImageCommand::Push { name } => {
            let engine = Engine::remote(super::remote::server(global)?);
            let image = match store.named(&name)? {
                Some(image) => image,
                None => images::resolve(&store, &name, Path::new(""), &droveway_sandbox::Platform::host()).await?,
            };
            upload_image(&engine, &store, &name, &image).await?;
            vec![(image, name)]
        }
        ImageCommand::List => {
            store.names()?.into_iter().map(|(name, digest)| Ok((store.image(&digest)?, name))).collect::<Result<_>>()?
        }
        ImageCommand::Prune { names, all } => {
            let pruned = store.prune(&if all { store.names()?.into_keys().collect() } else { names })?;
            return print(match global.json {
                true => json!({"blobs": pruned.blobs, "bytes": pruned.bytes, "unpacked": pruned.unpacked}).to_string(),
                false => format!(
                    "removed {} blobs ({}) and {} unpacked images",
                    pruned.blobs,
                    ByteSize(pruned.bytes),
                    pruned.unpacked
                ),
            });
        }
    };
    let as_json = |(image, name): &(Image, String)| json!({"name": name, "digest": image.digest, "platform": image.platform.to_string(), "size": image.size()});
    let row = |(image, name): &(Image, String)| {
        vec![name.clone(), image.digest.to_string(), image.platform.to_string(), ByteSize(image.size()).to_string()]
    };
    let if_none = format!(
        "no images yet; a built-in one ({}) is built on first use",
        crate::recipes::built_in_names().join(", ")
    );
    print_list(global.json, &shown, as_json, "NAME DIGEST PLATFORM SIZE", row, &if_none)
}

use std::io::Write;
use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use droveway_coordinator::{ADMIN_TOKEN_FILE, Destination, SECRETS_KEY_FILE};
use futures_util::TryStreamExt;

use super::remote::server;
use super::serve::needed_with_a_database;
use crate::args::{Global, StoreArgs};
use crate::engine::home;
use crate::output::{spinner, tell};
use crate::{Error, Result};

/// The file takes its name only once it is whole and on disk, so a failure leaves an older one as it was.
pub async fn backup(global: &Global, path: &Path) -> Result<()> {
    let client = server(global)?;
    let unwritable = |cause| Error::unavailable(format!("cannot write {}: {cause}", path.display()));
    if path.exists() && !path.is_file() {
        return Err(Error::input(format!("{} is not a file; name the file to write, or - for stdout", path.display())));
    }
    let folder = path.with_file_name(".");
    let mut file = (path != "-").then(|| tempfile::NamedTempFile::new_in(&folder)).transpose().map_err(unwritable)?;
    let mut parts = client.backup().await?;
    let progress = spinner("copying the coordinator's state".to_owned());
    let mut size = 0;
    while let Some(part) = parts.try_next().await? {
        file.as_mut()
            .map_or_else(|| std::io::stdout().write_all(&part), |file| file.write_all(&part))
            .map_err(unwritable)?;
        size += part.len() as u64;
        progress.set_message(ByteSize(size).to_string());
    }
    let finish = |file: tempfile::NamedTempFile| {
        file.as_file().sync_all()?;
        file.persist(path)?;
        std::fs::File::open(&folder)?.sync_all()
    };
    file.map_or_else(|| std::io::stdout().flush(), finish).map_err(unwritable)?;
    drop(progress);
    tell!("wrote {}. It lacks the key of the secrets: keep a copy of {SECRETS_KEY_FILE} apart from it", ByteSize(size));
    Ok(())
}

pub async fn restore(path: &Path, data: Option<PathBuf>, store: &StoreArgs, blobs: Option<&str>) -> Result<()> {
    let database = store.database()?;
    if database.is_some() && blobs.is_none() {
        return Err(needed_with_a_database("--blobs"));
    }
    let data = data.map_or_else(|| home().map(|home| home.join("coordinator")), Ok)?;
    let file = tokio::fs::File::open(if path == "-" { Path::new("/dev/stdin") } else { path }).await;
    let file = file.map_err(|cause| Error::input(format!("cannot read {}: {cause}", path.display())))?;
    let place = database.as_ref().map_or_else(|| data.display().to_string(), |url| format!("the database at {url}"));
    let progress = spinner(format!("restoring into {place}"));
    let restored =
        droveway_coordinator::restore(file, Destination { data: &data, database: database.as_ref(), blobs }).await;
    restored.map_err(|error| Error::from(error).within(&format!("cannot restore {}", path.display())))?;
    drop(progress);
    let key = match database {
        Some(_) => format!("Give each coordinator the old {SECRETS_KEY_FILE} with --secrets-key"),
        None => format!("Copy {SECRETS_KEY_FILE} there before you start the coordinator"),
    };
    let token_file = data.join(ADMIN_TOKEN_FILE);
    let token_file = token_file.display();
    tell!(
        "restored. {key}. {token_file} holds a new token for `admin`. \
         All other tokens are suspended, as some may have been revoked since the backup: see `droveway token list`, \
         and then `droveway token reinstate NAME...` or `--all`"
    );
    Ok(())
}

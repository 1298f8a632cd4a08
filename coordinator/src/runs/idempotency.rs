//! Idempotency keys: a submission under a key that has runs must be the same as the first, but for the times of files.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::context::Shared;
use super::new_run::NewRun;
use super::submission::CheckedSubmission;
use crate::content::archives::{Modes, differences};
use crate::content::workflows::Compiled;
use crate::run_id::RunId;
use crate::store::KeyUse;
use crate::{Error, Result};

const NAMED_FILES_MAX: usize = 5;

fn conflict(run: &str, difference: &str) -> Error {
    Error::Conflict(format!("this key was used for the run {run} with {difference}; use a new key"))
}

/// That run would stand for the batch's first row, and be in none of its counts.
pub async fn refuse_the_key_of_a_single(shared: &Shared, checked: &CheckedSubmission) -> Result<()> {
    let storage = shared.store.read();
    if !checked.has_agreed
        && let Some(used) = storage.first_key_use(&checked.key).await?
        && storage.summary(&used.run.parse()?).await?.batch.is_empty()
    {
        return Err(conflict(&used.run, "no batch"));
    }
    Ok(())
}

/// Gives the submission what it has in common with the first run under its key, which further runs are then made from.
pub async fn agree_with_first_use(shared: &Shared, checked: &mut CheckedSubmission) -> Result<()> {
    if checked.key.is_empty() || checked.has_agreed {
        return Ok(());
    }
    let storage = shared.store.read();
    let Some(used) = storage.first_key_use(&checked.key).await? else { return Ok(()) };
    let run: RunId = used.run.parse()?;
    let header = storage.header(&run).await?;
    let summary = storage.summary(&run).await?;
    let first = shared.workflows.load(&header.namespace, header.submitted_workflow()).await?;
    let refuse = |difference: &str| Err(conflict(&used.run, difference));
    if first.text_digest != checked.workflow.text_digest {
        return refuse("another workflow");
    }
    if summary.labels != checked.labels {
        return refuse("other labels");
    }
    if !header.files.keys().eq(checked.files.keys()) {
        return refuse("other files under /in");
    }
    let blobs = shared.blobs.of(&first.namespace);
    let modes = if used.covers_content { Modes::All } else { Modes::OnlyExecutable };
    for (old, new) in header.files.values().zip(checked.files.values()) {
        if let Some(paths) = named("/in", differences(blobs, [old, new], modes).await?) {
            return refuse(&format!("another {paths}"));
        }
    }
    if used.covers_content {
        if let Some(name) = shared.secrets.first_difference(&first.namespace, [&header.secrets, &checked.secrets]) {
            return refuse(&format!("another value of the secret {name}"));
        }
        if !checked.keeps_source
            && let Some(difference) = other_content(shared, &first, checked).await?
        {
            return Err(Error::Conflict(format!(
                "this key was used for the run {} with {difference}; use a new key, or add --keep-source to go on with \
                 the source and images that it began with",
                used.run
            )));
        }
    }
    if checked.keeps_source || first.calls != checked.workflow.calls {
        checked.workflow = first;
    }
    checked.files = header.files;
    checked.has_agreed = true;
    Ok(())
}

async fn other_content(shared: &Shared, first: &Compiled, checked: &CheckedSubmission) -> Result<Option<String>> {
    let blobs = shared.blobs.of(&first.namespace);
    let new = &checked.workflow;
    if let Some((name, _)) = first.images.iter().find(|(name, digest)| new.images.get(*name) != Some(digest)) {
        return Ok(Some(format!("another build of the image `{name}`")));
    }
    for ((path, old), new) in first.packages.iter().zip(new.packages.values()) {
        if let Some(paths) = named(path, differences(blobs, [old, new], Modes::All).await?) {
            return Ok(Some(format!("another {paths}")));
        }
    }
    let mut paths = differences(blobs, [&first.source, &new.source], Modes::All).await?;
    paths.retain(|path| checked.uncompared.iter().all(|uncompared| path != uncompared));
    Ok(named("/src", paths).map(|paths| format!("another {paths}")))
}

/// `None` if there are none.
fn named(folder: &str, paths: BTreeSet<PathBuf>) -> Option<String> {
    let shown = paths.iter().take(NAMED_FILES_MAX).map(|path| Path::new(folder).join(path).display().to_string());
    let more = (paths.len() > NAMED_FILES_MAX).then(|| format!("and {} more", paths.len() - NAMED_FILES_MAX));
    (!paths.is_empty()).then(|| shown.chain(more).collect::<Vec<_>>().join(", "))
}

/// By position. Call it after [`agree_with_first_use`], under the same lock, which has found whether there are any.
pub async fn earlier_uses(
    shared: &Shared,
    checked: &CheckedSubmission,
    first_position: u64,
    count: usize,
) -> Result<BTreeMap<u64, KeyUse>> {
    if !checked.has_agreed {
        return Ok(BTreeMap::new());
    }
    shared.store.read().key_uses(&checked.key, first_position, count).await
}

/// The run that this one's key and position already have.
pub fn existing_run(uses: &BTreeMap<u64, KeyUse>, new: &NewRun) -> Result<Option<String>> {
    match uses.get(&new.header.position) {
        Some(used) if used.content != new.content => Err(conflict(&used.run, "other inputs")),
        used => Ok(used.map(|used| used.run.clone())),
    }
}

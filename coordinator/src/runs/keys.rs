//! Idempotency keys: a submission under a key that has runs must be the same as the first, but for the times of files.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

use super::submit::{NewRun, Template};
use crate::archives::{Modes, differences};
use crate::run_id::RunId;
use crate::workflows::Compiled;
use crate::{Core, Error, Result, lock};

const NAMED_FILES_MAX: usize = 5;

/// Two submissions under one key take turns, from looking the key up to the commit.
#[derive(Default)]
pub struct KeyLocks(Mutex<HashMap<String, Weak<tokio::sync::Mutex<()>>>>);

impl KeyLocks {
    pub async fn lock(&self, key: &str) -> tokio::sync::OwnedMutexGuard<()> {
        let of_key = {
            let mut locks = lock(&self.0);
            if locks.len() == locks.capacity() {
                locks.retain(|_, of_key| of_key.strong_count() > 0);
            }
            let of_key = locks.get(key).and_then(Weak::upgrade).unwrap_or_default();
            locks.insert(key.to_owned(), Arc::downgrade(&of_key));
            of_key
        };
        of_key.lock_owned().await
    }
}

fn conflict(run: &str, difference: &str) -> Error {
    Error::Conflict(format!("this key was used for the run {run} with {difference}; use a new key"))
}

/// The template that further runs under its key are made from: this one, with what the first run has in common with it.
pub async fn agree_with_first_use(core: &Core, template: &Template) -> Result<Option<Template>> {
    let Some(used) = core.store.first_key_use(&template.key)?.filter(|_| !template.has_agreed) else { return Ok(None) };
    let run: RunId = used.run.parse()?;
    let (header, summary) = (core.store.header(&run)?, core.store.summary(&run)?);
    let first = core.workflows.load(&header.namespace, header.submitted_workflow()).await?;
    let refuse = |difference: &str| Err(conflict(&used.run, difference));
    if first.text_digest != template.workflow.text_digest {
        return refuse("another workflow");
    }
    if summary.labels != template.labels {
        return refuse("other labels");
    }
    if !header.files.keys().eq(template.files.keys()) {
        return refuse("other files under /in");
    }
    let blobs = core.blobs.of(&first.namespace);
    let modes = if used.covers_content { Modes::All } else { Modes::OnlyExecutable };
    for (old, new) in header.files.values().zip(template.files.values()) {
        if let Some(paths) = named("/in", differences(blobs, [old, new], modes).await?) {
            return refuse(&format!("another {paths}"));
        }
    }
    if used.covers_content {
        if let Some(name) = core.secrets.first_difference(&first.namespace, [&header.secrets, &template.secrets]) {
            return refuse(&format!("another value of the secret {name}"));
        }
        if !template.keeps_source
            && let Some(difference) = other_content(core, &first, template).await?
        {
            return Err(Error::Conflict(format!(
                "this key was used for the run {} with {difference}; use a new key, or add --keep-source to go on with \
                 the source and images that it began with",
                used.run
            )));
        }
    }
    let workflow = if template.keeps_source { first } else { Arc::clone(&template.workflow) };
    Ok(Some(Template { workflow, files: header.files, has_agreed: true, ..template.clone() }))
}

async fn other_content(core: &Core, first: &Compiled, template: &Template) -> Result<Option<String>> {
    let (blobs, new) = (core.blobs.of(&first.namespace), &template.workflow);
    if let Some((name, _)) = first.images.iter().find(|(name, digest)| new.images.get(*name) != Some(digest)) {
        return Ok(Some(format!("another build of the image `{name}`")));
    }
    for ((path, old), new) in first.packages.iter().zip(new.packages.values()) {
        if let Some(paths) = named(path, differences(blobs, [old, new], Modes::All).await?) {
            return Ok(Some(format!("another {paths}")));
        }
    }
    let mut paths = differences(blobs, [&first.source, &new.source], Modes::All).await?;
    paths.retain(|path| template.uncompared.iter().all(|uncompared| path != uncompared));
    Ok(named("/src", paths).map(|paths| format!("another {paths}")))
}

/// `None` if there are none.
fn named(folder: &str, paths: BTreeSet<PathBuf>) -> Option<String> {
    let shown = paths.iter().take(NAMED_FILES_MAX).map(|path| Path::new(folder).join(path).display().to_string());
    let more = (paths.len() > NAMED_FILES_MAX).then(|| format!("and {} more", paths.len() - NAMED_FILES_MAX));
    (!paths.is_empty()).then(|| shown.chain(more).collect::<Vec<_>>().join(", "))
}

/// The run that this one's key and position already have.
pub fn existing(core: &Core, new: &NewRun) -> Result<Option<String>> {
    if new.header.key.is_empty() {
        return Ok(None);
    }
    match core.store.key_use(&new.header)? {
        Some(used) if used.content != new.content => Err(conflict(&used.run, "other inputs")),
        used => Ok(used.map(|used| used.run)),
    }
}

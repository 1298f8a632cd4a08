//! Every read of a blob is checked against its digest. One that is found damaged counts as missing, so that it is
//! uploaded again.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use bytes::Bytes;
use droveway_proto::{HOW_TO_MEND_A_BLOB, Hasher};
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use quick_cache::sync::Cache;

use crate::namespace::Namespace;
use crate::{Error, Result, lock};

/// A blob's namespace and digest.
pub type Name = (Namespace, String);

pub type Content = BoxStream<'static, Result<Bytes>>;

/// What is known of the blobs that were read or written since the start.
pub struct Findings {
    sound_at: Cache<Name, SystemTime>,
    damaged: Mutex<HashSet<Name>>,
}

impl Default for Findings {
    fn default() -> Self {
        Self { sound_at: Cache::new(1 << 14), damaged: Mutex::default() }
    }
}

impl Findings {
    pub fn note_sound(&self, name: Name, at: SystemTime) {
        lock(&self.damaged).remove(&name);
        self.sound_at.insert(name, at);
    }

    pub fn note_missing(&self, name: Name) -> Error {
        self.note_loss(name, "is missing")
    }

    fn note_loss(&self, name: Name, how: &str) -> Error {
        let (namespace, digest) = &name;
        let message = format!("the blob {digest} of the namespace {namespace} {how}. {HOW_TO_MEND_A_BLOB}");
        lock(&self.damaged).insert(name);
        Error::Damaged(message)
    }

    pub fn forget(&self, name: &Name) {
        lock(&self.damaged).remove(name);
    }

    pub fn is_damaged(&self, name: &Name) -> bool {
        lock(&self.damaged).contains(name)
    }

    pub fn was_sound_since(&self, name: &Name, time: SystemTime) -> bool {
        self.sound_at.get(name).is_some_and(|at| at >= time)
    }

    /// The last chunk comes only once the whole is found right, so a damaged blob never looks complete.
    pub fn check(self: Arc<Self>, name: Name, content: Content) -> Content {
        let reading = Reading { findings: self, name, content, hasher: Hasher::default(), began: SystemTime::now() };
        let step = |state: Option<(Reading, Option<Bytes>)>| async {
            let Some((mut reading, held)) = state else { return Ok(None) };
            match reading.content.try_next().await? {
                Some(chunk) => {
                    reading.hasher.update(&chunk);
                    Ok(Some((held, Some((reading, Some(chunk))))))
                }
                None => reading.finish().map(|()| Some((held, None))),
            }
        };
        stream::try_unfold(Some((reading, None)), step).try_filter_map(|chunk| std::future::ready(Ok(chunk))).boxed()
    }
}

struct Reading {
    findings: Arc<Findings>,
    name: Name,
    content: Content,
    hasher: Hasher,
    began: SystemTime,
}

impl Reading {
    fn finish(self) -> Result<()> {
        if self.hasher.finish().digest != self.name.1 {
            return Err(self.findings.note_loss(self.name, "is damaged: its content has another digest"));
        }
        self.findings.note_sound(self.name, self.began);
        Ok(())
    }
}

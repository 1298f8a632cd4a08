//! Digests that name records. They are stored, so they must never change.

use droveway_proto::{Hasher, digest_of};

pub fn digest_of_parts<'a>(parts: impl IntoIterator<Item = &'a str>) -> String {
    let mut hasher = Hasher::default();
    for part in parts {
        hasher.update(&part.len().to_le_bytes());
        hasher.update(part.as_bytes());
    }
    hasher.finish().digest
}

pub fn short_digest(bytes: &[u8]) -> String {
    digest_of(bytes).digest["sha256:".len()..][..32].to_owned()
}

/// How an idempotency key is stored. It also names the batch that was submitted under that key.
pub fn digest_of_key(namespace: &str, key: &str) -> String {
    short_digest(format!("{namespace}/{key}").as_bytes())
}

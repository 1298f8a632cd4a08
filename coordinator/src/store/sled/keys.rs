//! One sled tree holds everything, so that one batch is atomic. A key's first byte says what it is.

use std::ops::Range;

use droveway_proto::digest_of;
use droveway_proto::v1::Lease;

use crate::run_id::RunId;
use crate::store::mutation::CommitId;

/// The version of this layout, and of the records in it.
pub const CURRENT_FORMAT: u64 = 2;

pub const FORMAT: &[u8] = b"!format";
pub const EPOCH: &[u8] = b"!epoch";
pub const TAG: &[u8] = b"!tag";
/// Of all other keys; see `integrity`.
pub const CHECKSUM: &[u8] = b"!checksum";
/// The longest lease that a worker may still hold, in milliseconds.
pub const LEASE: &[u8] = b"!lease";

/// While a migration is under way: the last run that it has done, if any.
pub const MIGRATED: &[u8] = b"!migrated";

/// Namespace, 0, run → 1 if it has been admitted and 0 if not, and then its batch; while it has not ended.
pub const ACTIVE: u8 = b'b';
/// The same by the run alone, in format 1.
pub const ACTIVE_IN_FORMAT_1: u8 = b'a';
/// Digest of a namespace and a facet, run → nothing; see `index`.
pub const INDEX: u8 = b'n';
/// Run, last sequence number → `Changes`, in parts.
pub const CHANGES: u8 = b'c';
/// Run → `droveway.v1.RunSummary`, in parts; from the run's deletion until its changes go.
pub const DELETED_RUN: u8 = b'd';
/// Run, digest of the path, id → `droveway.v1.Entry`, in parts.
pub const ENTRY: u8 = b'e';
/// Run, digest → `droveway.v1.Blob`, for each that an entry names.
pub const ENTRY_BLOB: u8 = b'f';
/// Run → `droveway.v1.Session`, in one part.
pub const SESSION: u8 = b'o';
/// Run → `Header`, in parts.
pub const HEADER: u8 = b'h';
/// Digest of the idempotency key, position → `KeyUse`, in parts.
pub const KEY_USE: u8 = b'i';
/// Digest of the task, time → `CachedResult`, in parts.
pub const CACHED: u8 = b'k';
/// Lease → `RateStart`, in parts.
pub const RATE_START: u8 = b'r';
/// Digest of the namespace and name → `ScheduleState`, in parts.
pub const SCHEDULE: u8 = b'z';
/// Digest of the namespace and name, number → `Version`, in parts.
pub const VERSION: u8 = b'v';
/// Namespace, 0 → `droveway.v1.Quota`, in parts.
pub const QUOTA: u8 = b'q';
/// Namespace, 0, batch, 0, digest of the ending → `Tally`, in parts.
pub const TALLY: u8 = b'g';
/// Epoch, commit number → `JournalEntry`, in parts.
pub const JOURNAL: u8 = b'j';
/// Run, digest of the path, attempt → `droveway.v1.Log`, in parts.
pub const LOG: u8 = b'l';
/// Run, digest of the task, index → `droveway.v1.Value`, in parts.
pub const CHECKPOINT: u8 = b'p';
/// Run → `droveway.v1.RunSummary`, in parts.
pub const SUMMARY: u8 = b's';
/// Digest of the namespace and name → `StoredToken`, in parts.
pub const TOKEN: u8 = b't';
/// Namespace, 0, epoch, commit number → `AuditEntries`, in parts.
pub const AUDIT: u8 = b'u';
/// Digest of the namespace and name → `StoredSecret`, in parts.
pub const SECRET: u8 = b'x';

/// sled never syncs a page above about 128 KiB, and a page holds 16 or 17 values. So values are cut into parts of this
/// size, each under the key and its number.
pub const PART_BYTES: usize = 3 << 10;
pub const PART_NUMBER_BYTES: usize = size_of::<u32>();

/// A key, and its new value if it is to have one.
pub type Write = (Vec<u8>, Option<Vec<u8>>);

pub fn of_run(kind: u8, run: &RunId) -> Vec<u8> {
    [&[kind], run.as_str().as_bytes()].concat()
}

/// The run whose id ends a key.
pub fn run_in(key: &[u8]) -> Option<RunId> {
    std::str::from_utf8(key.last_chunk::<{ RunId::BYTES }>()?).ok()?.parse().ok()
}

/// All keys of a namespace's active runs start with this.
pub fn active_in(namespace: &str) -> Vec<u8> {
    [&[ACTIVE], namespace.as_bytes(), &[0]].concat()
}

pub fn active(namespace: &str, run: &RunId) -> Vec<u8> {
    [&active_in(namespace), run.as_str().as_bytes()].concat()
}

/// The namespace in the key of an active run or of audit entries.
pub fn namespace_in(key: &[u8]) -> String {
    String::from_utf8_lossy(key.get(1..).unwrap_or_default().split(|byte| *byte == 0).next().unwrap_or_default()).into()
}

pub fn changes(run: &RunId, last: u64) -> Vec<u8> {
    [&of_run(CHANGES, run)[..], &last.to_be_bytes()].concat()
}

/// The number that ends a key.
pub fn number_in(key: &[u8]) -> u64 {
    key.last_chunk().copied().map_or(0, u64::from_be_bytes)
}

/// The two numbers that end a key.
pub fn commit_in(key: &[u8]) -> CommitId {
    let before_the_last = &key[..key.len().saturating_sub(size_of::<u64>())];
    CommitId { epoch: number_in(before_the_last), number: number_in(key) }
}

pub fn journal(commit: CommitId) -> Vec<u8> {
    [&[JOURNAL][..], &commit.epoch.to_be_bytes(), &commit.number.to_be_bytes()].concat()
}

pub fn rate_start(lease: Lease) -> Vec<u8> {
    [&[RATE_START][..], &lease.epoch.to_be_bytes(), &lease.number.to_be_bytes()].concat()
}

pub fn log(run: &RunId, name: &str) -> Vec<u8> {
    [&of_run(LOG, run)[..], name.as_bytes()].concat()
}

pub fn checkpoints(run: &RunId, task: &str) -> Vec<u8> {
    [&of_run(CHECKPOINT, run)[..], task.as_bytes()].concat()
}

pub fn entry(run: &RunId, name: &str, id: u64) -> Vec<u8> {
    [conversation(run, name), id.to_be_bytes().into()].concat()
}

pub fn conversation(run: &RunId, name: &str) -> Vec<u8> {
    [&of_run(ENTRY, run)[..], name.as_bytes()].concat()
}

pub fn entry_blob(run: &RunId, digest: &str) -> Vec<u8> {
    [&of_run(ENTRY_BLOB, run)[..], digest.as_bytes(), &[0]].concat()
}

pub fn key_use(key: &str, position: u64) -> Vec<u8> {
    [key_uses(key), position.to_be_bytes().into()].concat()
}

pub fn key_uses(key: &str) -> Vec<u8> {
    [&[KEY_USE], key.as_bytes()].concat()
}

pub fn cached(digest: &str) -> Vec<u8> {
    [&[CACHED], digest.as_bytes()].concat()
}

/// A length follows this, which tells apart two results of the same instant.
pub fn cached_at(digest: &str, at_ms: u64) -> Vec<u8> {
    [cached(digest), at_ms.to_be_bytes().into()].concat()
}

pub fn digest_in_cached(key: &[u8]) -> String {
    String::from_utf8_lossy(key.get(1..key.len().saturating_sub(2 * size_of::<u64>())).unwrap_or_default()).into()
}

pub fn named(kind: u8, namespace: &str, name: &str) -> Vec<u8> {
    [&[kind], digest_of(format!("{namespace}/{name}").as_bytes()).digest.as_bytes()].concat()
}

pub fn version(namespace: &str, name: &str, number: u32) -> Vec<u8> {
    [named(VERSION, namespace, name), number.to_be_bytes().into()].concat()
}

/// Its kind, and then each text with a 0 after it.
pub fn of_texts<'a>(kind: u8, texts: impl IntoIterator<Item = &'a str>) -> Vec<u8> {
    [kind].into_iter().chain(texts.into_iter().flat_map(|text| text.bytes().chain([0]))).collect()
}

pub fn audit_of(namespace: &str) -> Vec<u8> {
    [&[AUDIT], namespace.as_bytes(), &[0]].concat()
}

pub fn audit(namespace: &str, commit: CommitId) -> Vec<u8> {
    [&audit_of(namespace)[..], &commit.epoch.to_be_bytes(), &commit.number.to_be_bytes()].concat()
}

/// The keys that start with this.
pub fn under(prefix: impl Into<Vec<u8>>) -> Range<Vec<u8>> {
    let start = prefix.into();
    let mut end = start.clone();
    while end.pop_if(|byte| *byte == u8::MAX).is_some() {}
    if let Some(byte) = end.last_mut() {
        *byte += 1;
    }
    start..end
}

pub fn part(key: &[u8], number: usize) -> Vec<u8> {
    [key, &(number as u32).to_be_bytes()].concat()
}

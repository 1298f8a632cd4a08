//! Holds a container to its disk limit.

use std::time::{Duration, Instant};

use bytesize::ByteSize;
use droveway_sandbox::Container;
use droveway_workflow::{Failure, code};

use crate::failures::off_runtime;

const DISK_INTERVAL: Duration = Duration::from_millis(250);
/// No task writes this much between two looks, so under a larger limit none is needed at its end.
const DISK_BYTES_AN_INTERVAL: u64 = 4 << 30;

/// A rootless worker can set no quota, so it looks. Counting many files takes a fifth of the time at most.
pub async fn watch_disk(container: &Container, limit: u64) -> Failure {
    let mut took = Duration::ZERO;
    loop {
        tokio::time::sleep(DISK_INTERVAL.max(took * 4)).await;
        let began = Instant::now();
        if let Err(failure) = check_disk(container, limit).await {
            return failure;
        }
        took = began.elapsed();
    }
}

pub async fn check_disk_at_the_end(container: &Container, limit: u64, has_succeeded: bool) -> Result<(), Failure> {
    if limit < DISK_BYTES_AN_INTERVAL || !has_succeeded { check_disk(container, limit).await } else { Ok(()) }
}

async fn check_disk(container: &Container, limit: u64) -> Result<(), Failure> {
    let is_past_limit = || {
        let measure = container.disk_use(limit);
        off_runtime(move || Ok(measure() > limit))
    };
    let has_deleted_files = container.readings().borrow().deleted_bytes > 0;
    let mut is_past = is_past_limit().await?;
    // What the init knows of deleted files is a moment old, and they may have been closed or given a name since.
    if is_past && has_deleted_files {
        tokio::time::sleep(DISK_INTERVAL).await;
        is_past = is_past_limit().await?;
    }
    if is_past { Err(out_of_disk(limit)) } else { Ok(()) }
}

pub fn out_of_disk(limit: u64) -> Failure {
    Failure::new(code::OUT_OF_DISK, format!("wrote more than its {} of disk; raise `resources.disk`", ByteSize(limit)))
}

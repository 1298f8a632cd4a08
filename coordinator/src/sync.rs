//! Locks and tasks.

use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::Result;

/// A panic elsewhere leaves these structures whole between any two statements, so a poisoned lock is still good.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Goes on when the caller hangs up, which drops a handler wherever it is.
pub async fn uncancellable<T: Send + 'static>(work: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
    tokio::spawn(work).await?
}

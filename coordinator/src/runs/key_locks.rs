use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use crate::lock;

/// Two submissions under one key take turns, from looking the key up to the commit. So do two resumes of one run, and two
/// changes of the quota.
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

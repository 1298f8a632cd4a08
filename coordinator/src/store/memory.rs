//! The simulation's disk: the real commits and records, over a map.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use sled::IVec;

use super::reads::{Ordered, Parts};
use super::{Commit, Records};
use crate::lock;

#[derive(Clone, Default)]
pub struct Memory(Arc<Mutex<BTreeMap<Vec<u8>, IVec>>>);

impl Ordered for Memory {
    fn range(&self, keys: Range<Vec<u8>>) -> Parts {
        let found: Vec<_> = lock(&self.0).range(keys).map(|(key, value)| Ok((key[..].into(), value.clone()))).collect();
        Box::new(found.into_iter())
    }
}

impl Memory {
    pub fn records(&self) -> Records {
        Records(Arc::new(self.clone()))
    }

    /// Makes the commits durable as one, and returns what was to follow them.
    pub fn write(&self, commits: Vec<Commit>, epoch: u64, number: u64) -> Vec<Box<dyn FnOnce() + Send>> {
        let (mut group, mut map) = (Commit::default(), lock(&self.0));
        commits.into_iter().for_each(|commit| group.join(commit));
        for (key, value) in group.seal(epoch, number, true) {
            match value {
                Some(value) => map.insert(key, value.into()),
                None => map.remove(&key),
            };
        }
        group.then
    }
}

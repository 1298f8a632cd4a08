//! Concurrency keys and rate limits. Both hand out a limited number of places; a place under a rate limit stays taken
//! for one period after its task has started.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, HashMap, HashSet};

use super::fair::{FairLine, Group};
use super::time::Now;
use crate::namespace::Namespace;
use crate::run_id::RunId;

/// The keys of runs and of tasks are apart, or a run could wait for itself.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    Runs(Namespace, String),
    Tasks(Namespace, String),
    Rate(Namespace, String),
}

impl Key {
    pub fn namespace(&self) -> &Namespace {
        let (Self::Runs(namespace, _) | Self::Tasks(namespace, _) | Self::Rate(namespace, _)) = self;
        namespace
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Party {
    Run(RunId),
    Task(u64),
}

#[derive(Default)]
struct Gate {
    holders: HashSet<Party>,
    cooling_until: BinaryHeap<Reverse<Now>>,
    line: FairLine<Party>,
    /// Each of those in line brings its own.
    limits: HashMap<Party, u64>,
}

#[derive(Default)]
pub struct Gates(BTreeMap<Key, Gate>);

impl Gates {
    pub fn line_up(&mut self, key: &Key, party: Party, limit: u64, priority: i32, group: &Group) {
        let gate = self.0.entry(key.clone()).or_default();
        gate.limits.insert(party.clone(), limit);
        gate.line.push(party, priority, group);
    }

    /// For one that had its place before a restart.
    pub fn hold(&mut self, key: &Key, party: Party) {
        self.leave(key, &party);
        self.0.entry(key.clone()).or_default().holders.insert(party);
    }

    pub fn holds(&self, key: &Key, party: &Party) -> bool {
        self.0.get(key).is_some_and(|gate| gate.holders.contains(party))
    }

    /// Gives up a place, or a place in line.
    pub fn leave(&mut self, key: &Key, party: &Party) {
        if let Some(gate) = self.0.get_mut(key) {
            gate.holders.remove(party);
            gate.limits.remove(party);
            gate.line.remove(party);
        }
    }

    pub fn cool(&mut self, key: &Key, until: Now) {
        self.0.entry(key.clone()).or_default().cooling_until.push(Reverse(until));
    }

    /// Gives the first in line a place, if one is free.
    pub fn admit(&mut self, key: &Key, now: Now) -> Option<Party> {
        let gate = self.0.get_mut(key)?;
        while gate.cooling_until.peek().is_some_and(|until| until.0 <= now) {
            gate.cooling_until.pop();
        }
        let taken = (gate.holders.len() + gate.cooling_until.len()) as u64;
        let Some((_, first)) = gate.line.first() else {
            if taken == 0 {
                self.0.remove(key);
            }
            return None;
        };
        if taken >= *gate.limits.get(first)? {
            return None;
        }
        let party = gate.line.pop()?;
        gate.limits.remove(&party);
        gate.holders.insert(party.clone());
        Some(party)
    }

    pub fn keys_of(&self, namespace: &Namespace) -> Vec<Key> {
        self.0.keys().filter(|key| key.namespace() == namespace).cloned().collect()
    }

    pub fn drop_namespace(&mut self, namespace: &Namespace) {
        self.0.retain(|key, _| key.namespace() != namespace);
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn cooled(&self, now: Now) -> Vec<Key> {
        self.0
            .iter()
            .filter(|(_, gate)| gate.cooling_until.peek().is_some_and(|until| until.0 <= now))
            .map(|(key, _)| key.clone())
            .collect()
    }

    /// `None` unless the party is in this gate's line.
    pub fn reason(&self, key: &Key, party: &Party) -> Option<String> {
        let gate = self.0.get(key)?;
        let limit = gate.limits.get(party)?;
        Some(match key {
            Key::Rate(_, name) => format!("waiting for the rate limit {name}"),
            Key::Runs(_, name) | Key::Tasks(_, name) => {
                format!("waiting for the concurrency key {name} ({} of {limit} in use)", gate.holders.len())
            }
        })
    }
}

//! A line in which higher priority goes first, and groups of one priority take turns.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::Hash;
use std::sync::Arc;

/// A batch, or a run that belongs to none.
pub type Group = Arc<str>;

pub struct FairLine<T> {
    levels: BTreeMap<Reverse<i32>, Level<T>>,
    places: HashMap<T, (i32, u64, Group)>,
}

/// A group's items get successive turns, and a newcomer's first item gets the next turn to be served. So it waits for
/// one item of each other group, however many they have.
struct Level<T> {
    serving: u64,
    /// Each group's last turn, and how many items it has here.
    groups: HashMap<Group, (u64, usize)>,
    items: BTreeSet<(u64, T)>,
}

impl<T> Default for FairLine<T> {
    fn default() -> Self {
        Self { levels: BTreeMap::new(), places: HashMap::new() }
    }
}

impl<T: Clone + Ord + Hash> FairLine<T> {
    pub fn len(&self) -> usize {
        self.places.len()
    }

    pub fn push(&mut self, item: T, priority: i32, group: &Group) {
        if self.places.contains_key(&item) {
            return;
        }
        let level = self.levels.entry(Reverse(priority)).or_insert_with(|| Level {
            serving: 0,
            groups: HashMap::new(),
            items: BTreeSet::new(),
        });
        let (turn, count) = level.groups.entry(group.clone()).or_default();
        *turn = level.serving.max(*turn) + 1;
        *count += 1;
        level.items.insert((*turn, item.clone()));
        self.places.insert(item, (priority, *turn, group.clone()));
    }

    /// The first item, with its priority.
    pub fn first(&self) -> Option<(i32, &T)> {
        self.levels.first_key_value().and_then(|(priority, level)| Some((priority.0, &level.items.first()?.1)))
    }

    pub fn pop(&mut self) -> Option<T> {
        let level = self.levels.values_mut().next()?;
        let (turn, item) = level.items.first()?.clone();
        level.serving = turn;
        self.remove(&item);
        Some(item)
    }

    pub fn remove(&mut self, item: &T) {
        let Some((item, (priority, turn, group))) = self.places.remove_entry(item) else { return };
        let Some(level) = self.levels.get_mut(&Reverse(priority)) else { return };
        level.items.remove(&(turn, item));
        match level.groups.get_mut(&group) {
            Some((_, count @ 2..)) => *count -= 1,
            _ => drop(level.groups.remove_entry(&group)),
        }
        if level.items.is_empty() {
            self.levels.remove(&Reverse(priority));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newcomer_waits_for_one_turn_and_priority_for_none() {
        let mut line = FairLine::default();
        (0..1000).for_each(|item| line.push(item, 0, &"batch".into()));
        assert_eq!([line.pop(), line.pop()], [Some(0), Some(1)]);
        (2000..2002).for_each(|item| line.push(item, 0, &"small".into()));
        line.push(3000, 5, &"batch".into());
        line.push(4000, -1, &"idle".into());
        line.remove(&3);
        let order: Vec<_> = std::iter::from_fn(|| line.pop()).collect();
        assert_eq!((&order[..5], order.last()), (&[3000, 2, 2000, 2001, 4][..], Some(&4000)));
        assert!(line.levels.is_empty());
    }
}

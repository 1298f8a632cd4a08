//! Shares slots by weight: a coordinator those of a queue among its namespaces, and a worker its own among coordinators.
//!
//! A free slot goes to the party that is furthest below its share. Shares are seldom whole slots, so each party also
//! carries a debt for the time that it has had more than its share. That is bounded, so the past never starves anyone.

use std::collections::BTreeMap;

/// In slots.
const DEBT_MAX: f64 = 2.0;
/// The debt for having one slot too many from one grant to the next.
const DEBT_A_GRANT: f64 = 0.05;
/// How much the latest pause between grants counts in their mean.
const SMOOTHING: f64 = 0.02;

/// A party that has work waiting.
pub struct Waiting<K> {
    pub key: K,
    pub weight: u64,
    /// The slots that it holds.
    pub running: usize,
}

#[derive(Default)]
struct Account {
    debt: f64,
    /// The slots that it has had beyond its share since the last grant.
    excess: f64,
    has_had_a_turn: bool,
}

pub struct Shares<K> {
    /// Of those that were waiting at the last grant.
    accounts: BTreeMap<K, Account>,
    granted_at_ms: u64,
    mean_pause_ms: f64,
}

impl<K> Default for Shares<K> {
    fn default() -> Self {
        Self { accounts: BTreeMap::new(), granted_at_ms: 0, mean_pause_ms: 0.0 }
    }
}

impl<K: Clone + Ord> Shares<K> {
    /// Gives one slot to one of them. One that holds none, and has had no turn since it began to wait, goes first.
    pub fn grant(&mut self, waiting: &[Waiting<K>], now_ms: u64) -> Option<K> {
        self.charge(now_ms);
        let mut before = std::mem::take(&mut self.accounts);
        let mut accounts: Vec<_> = waiting.iter().map(|party| before.remove(&party.key).unwrap_or_default()).collect();
        let weights: u64 = waiting.iter().map(|party| party.weight).sum();
        let slots = waiting.iter().map(|party| party.running).sum::<usize>() + 1;
        for (party, account) in waiting.iter().zip(&mut accounts) {
            account.excess = party.running as f64 - slots as f64 * party.weight as f64 / weights as f64;
        }
        let rank = |index: &usize| {
            let account = &accounts[*index];
            let is_new = waiting[*index].running == 0 && !account.has_had_a_turn;
            if is_new { f64::MIN } else { account.excess + account.debt }
        };
        let chosen = (0..waiting.len()).min_by(|one, other| rank(one).total_cmp(&rank(other)))?;
        accounts[chosen].excess += 1.0;
        accounts[chosen].has_had_a_turn = true;
        self.accounts = waiting.iter().map(|party| party.key.clone()).zip(accounts).collect();
        Some(waiting[chosen].key.clone())
    }

    /// Time is counted in mean pauses between grants, so that tasks of seconds and of hours are shared alike.
    fn charge(&mut self, now_ms: u64) {
        // Grants within one millisecond count too.
        let pause_ms = now_ms.saturating_sub(std::mem::replace(&mut self.granted_at_ms, now_ms)) as f64 + 0.1;
        if self.accounts.len() < 2 {
            self.mean_pause_ms = 0.0;
            return self.accounts.values_mut().for_each(|account| account.debt = 0.0);
        }
        let weight = if self.mean_pause_ms == 0.0 { 1.0 } else { SMOOTHING };
        self.mean_pause_ms += weight * (pause_ms - self.mean_pause_ms);
        for account in self.accounts.values_mut() {
            let more = DEBT_A_GRANT * account.excess * pause_ms / self.mean_pause_ms;
            account.debt = (account.debt + more).clamp(-DEBT_MAX, DEBT_MAX);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of all slots' time that the first of two parties gets. Each has a weight and a length of its tasks.
    fn share_of_the_first(slots: usize, parties: [(u64, u64); 2]) -> f64 {
        let mut shares = Shares::default();
        let mut ends = Vec::<(u64, usize)>::new();
        let (mut now, mut used) = (0, [0, 0]);
        for grant in 0..4000 {
            if ends.len() == slots {
                ends.sort_by_key(|end| std::cmp::Reverse(*end));
                now = ends.pop().unwrap().0;
            }
            let running = |key| ends.iter().filter(|(_, own)| *own == key).count();
            let waiting = [0, 1].map(|key| Waiting { key, weight: parties[key].0, running: running(key) });
            let key = shares.grant(&waiting, now).unwrap();
            let length = parties[key].1 + grant % 7;
            ends.push((now + length, key));
            used[key] += length;
        }
        for (end, key) in ends {
            used[key] -= end - now;
        }
        used[0] as f64 / (used[0] + used[1]) as f64
    }

    #[test]
    fn slots_are_shared_by_weight_however_many_they_are_and_however_long_the_tasks() {
        for slots in [1, 2, 3, 8, 50] {
            for (first, second) in [(100, 100), (100, 1000), (1000, 100), (3_600_000, 1_800_000)] {
                let share = share_of_the_first(slots, [(3, first), (1, second)]);
                assert!((share - 0.75).abs() < 0.015, "{slots} slots, tasks of {first} and {second} ms: {share}");
            }
        }
    }

    #[test]
    fn a_newcomer_gets_the_next_slot_whatever_the_weights() {
        let mut shares = Shares::default();
        let heavy = || Waiting { key: "heavy", weight: 1000, running: 7 };
        assert_eq!(shares.grant(&[heavy()], 0), Some("heavy"));
        let light = || Waiting { key: "light", weight: 1, running: 0 };
        assert_eq!(shares.grant(&[heavy(), light()], 10), Some("light"));
        assert_eq!(shares.grant(&[heavy(), light()], 20), Some("heavy"));
    }
}

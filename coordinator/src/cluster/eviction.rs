//! Whose beat has stood still for too long, by this member's own clock.

use std::collections::BTreeMap;

use crate::store::View;
use crate::store::fence::{BEAT, EVICTION};

/// After a longer gap between two views, this member itself or the store was away, and that is nobody else's fault.
const GAP_MS_MAX: u64 = 1000;
/// By then the workers have connected to a new member.
const SETTLING_MS: u64 = 1000;

struct Seen {
    beat: u64,
    since_ms: u64,
    first_at_ms: u64,
}

/// Times are milliseconds of a clock that never goes back.
#[derive(Default)]
pub struct Observations {
    by_member: BTreeMap<u64, Seen>,
    last_at_ms: u64,
}

impl Observations {
    /// Takes a view that has just arrived. `has_authority` says whether this member's own commits get through.
    pub fn add(&mut self, view: &View, has_authority: bool, now_ms: u64) {
        let was_away = now_ms - std::mem::replace(&mut self.last_at_ms, now_ms) > GAP_MS_MAX;
        self.by_member.retain(|epoch, _| view.members.contains_key(epoch));
        for (epoch, member) in &view.members {
            let seen = self.by_member.entry(*epoch).or_insert(Seen {
                beat: member.beat,
                since_ms: now_ms,
                first_at_ms: now_ms,
            });
            if seen.beat != member.beat || was_away || !has_authority {
                seen.beat = member.beat;
                seen.since_ms = now_ms;
            }
        }
    }

    /// The members to evict, each with its beat.
    pub fn overdue(&self) -> Vec<(u64, u64)> {
        let is_overdue = |seen: &Seen| self.last_at_ms - seen.since_ms >= EVICTION.as_millis() as u64;
        self.by_member.iter().filter(|(_, seen)| is_overdue(seen)).map(|(epoch, seen)| (*epoch, seen.beat)).collect()
    }

    /// Whether a namespace may be taken from a sound member for this one's sake.
    pub fn is_ready(&self, member: u64) -> bool {
        self.by_member.get(&member).is_some_and(|seen| {
            let beats = self.last_at_ms - seen.since_ms < 2 * BEAT.as_millis() as u64;
            beats && self.last_at_ms - seen.first_at_ms >= SETTLING_MS
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Member;

    #[test]
    fn only_a_silence_that_was_watched_from_start_to_end_counts() {
        let view = View { members: [(7, Member { beat: 4, ..Member::default() })].into(), ..View::default() };
        let mut observations = Observations::default();
        let mut watch = |times: std::ops::RangeInclusive<u64>, has_authority| {
            times.step_by(100).for_each(|now_ms| observations.add(&view, has_authority, now_ms));
            observations.overdue()
        };
        assert_eq!(watch(0..=2900, true), []);
        assert_eq!(watch(4000..=6900, true), [], "this member was away");
        assert_eq!(watch(7000..=9000, false), [], "its own commits did not get through");
        assert_eq!(watch(9100..=11_900, true), []);
        assert_eq!(watch(12_000..=12_000, true), [(7, 4)]);
    }
}

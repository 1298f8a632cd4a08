//! What a member asks of the store about its peers and itself.

use std::sync::Arc;

use async_trait::async_trait;

use super::backend::Memory;
use super::roll::Joined;
use crate::Result;
use crate::namespace::Namespace;
use crate::store::fence::Standing;
use crate::store::{Member, Membership, Storage, View};

impl Memory {
    pub fn set_time(&self, now_ms: u64) {
        self.tables().roll.now_ms = now_ms;
    }

    pub fn owner_of(&self, namespace: &str) -> Option<u64> {
        self.tables().roll.owner_of(namespace)
    }

    pub fn standing(&self) -> Standing {
        let roll = &self.tables().roll;
        let epoch = self.identity().epoch;
        let last_number = roll.beats.get(&epoch).copied().unwrap_or(0);
        Standing { is_a_member: roll.members.contains_key(&epoch), last_number }
    }
}

#[async_trait]
impl Membership for Memory {
    async fn view(&self, _: &View) -> Result<View> {
        let roll = &self.tables().roll;
        let describe = |(epoch, joined): (&u64, &Joined)| {
            (*epoch, Member { beat: roll.beats[epoch], is_leaving: joined.is_leaving, ..Member::default() })
        };
        Ok(View {
            members: roll.members.iter().map(describe).collect(),
            newest_member: roll.beats.keys().next_back().copied().unwrap_or(0),
            namespaces: Arc::clone(&roll.namespaces),
            ..View::default()
        })
    }

    async fn evict(&self, member: u64, beat: u64) -> Result<bool> {
        let roll = &mut self.tables().roll;
        let has_stood_still = roll.beats.get(&member) == Some(&beat);
        Ok(has_stood_still && roll.remove(member))
    }

    async fn assign(&self, owners: &[(Namespace, u64)]) -> Result<()> {
        for (namespace, member) in owners {
            self.tables().roll.assign(namespace, *member);
        }
        Ok(())
    }

    async fn announce_leaving(&self) -> Result<()> {
        self.tables().roll.members.entry(self.identity().epoch).and_modify(|joined| joined.is_leaving = true);
        Ok(())
    }

    async fn leave(&self) -> Result<()> {
        self.tables().roll.remove(self.identity().epoch);
        Ok(())
    }
}

//! The rules that keep a member of a shared store from acting after its namespaces were given away.
//!
//! Its commits are numbered, and each is a beat. The store applies one only if its member is still there, and if it
//! follows the last. Peers evict a member whose number has stood still for [`EVICTION`]. The member itself promises
//! nothing from memory once its last confirmed commit is [`AUTHORITY`] old, which comes sooner.

use std::time::Duration;

/// An idle member makes an empty commit so often.
pub const BEAT: Duration = Duration::from_millis(500);
/// It counts from when the commit was sent, and [`EVICTION`] from when a peer first saw it.
pub const AUTHORITY: Duration = Duration::from_secs(2);
pub const EVICTION: Duration = Duration::from_secs(3);

/// What the store knows of a member.
#[derive(Clone, Copy)]
pub struct Standing {
    pub is_a_member: bool,
    /// That of its last commit, which is remembered after it has gone.
    pub last_number: u64,
}

/// What is to become of a commit that was refused, or whose outcome is not known.
#[derive(Debug, PartialEq)]
pub enum Verdict {
    Applied,
    SendAgain,
    /// The member must drop all its state, and join anew.
    Evicted,
    /// The store lacks a commit that it has acknowledged.
    GoneBack,
}

/// `last_with_data` is the number of the member's last acknowledged commit that was more than a beat.
pub fn verdict(standing: Standing, number: u64, last_with_data: u64) -> Verdict {
    if standing.last_number < last_with_data {
        Verdict::GoneBack
    } else if !standing.is_a_member {
        Verdict::Evicted
    } else if standing.last_number == number {
        Verdict::Applied
    } else if standing.last_number + 1 == number {
        Verdict::SendAgain
    } else {
        // Only beats are missing, but so may be changes of ownership.
        Verdict::Evicted
    }
}

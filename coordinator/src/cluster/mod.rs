//! One coordinator's part among several that share a store. Each namespace has one owner at a time.
//!
//! There is no leader. Each member polls the store and follows the same rules, and the store settles every race.

mod balance;
mod eviction;
mod member;
mod tenures;

pub use member::{Cluster, ClusterParts};
#[cfg(test)]
pub use {
    balance::{assignments, surplus},
    eviction::Observations,
};

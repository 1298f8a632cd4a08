//! The truth about every run.
//!
//! Callers gather [`Mutation`]s in a [`Commit`] and hand it to the [`Store`]. Its [`Writer`] joins the commits that are
//! waiting into one group, and applies that to a [`Storage`], which is the only part that knows a database.

mod backend;
mod commit;
mod conversation;
mod facets;
pub mod fence;
mod handle;
mod membership;
#[cfg(test)]
pub mod memory;
mod mutation;
pub mod postgres;
mod reading;
mod records;
pub mod sled;
mod storage;
mod tallies;
#[cfg(test)]
pub mod tests;
mod writer;

pub use backend::Backend;
pub use commit::{Act, Commit};
pub use conversation::{Folded, inline_event};
pub use handle::{Sharing, Store};
#[cfg(test)]
pub use membership::Member;
pub use membership::{Membership, Ownership, View};
pub use mutation::{CommitId, Mutation};
pub use records::{
    CachedResult, Change, Dormancy, Header, KeyUse, PassedMount, RateStart, ScheduleState, Span, StoredSecret,
    StoredToken, Tally, Version, conversation_name, log_name,
};
pub use storage::{ActiveRun, Named, RunFilter, Storage};
#[cfg(test)]
pub use writer::{CommitGroup, Writer};

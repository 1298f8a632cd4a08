//! Hands tasks to workers. It knows nothing of runs but their ids: what it has to tell one is a [`Notice`].

mod account;
mod board;
mod dispatcher;
mod fair;
mod gates;
mod job;
mod lane;
mod notice;
mod roster;
mod shape;
mod time;

pub use account::objection;
pub use board::{Board, Leasing, Load, Tenure, Usage};
pub use dispatcher::{Command, Connection, Dispatcher, Outbox, Outgoing, Recipient};
pub use fair::Group;
pub use job::{Holder, Job, Origin, RunPermit};
pub use notice::{Finished, Notice, Started};
pub use roster::worker_id;
#[cfg(test)]
pub use {board::Action, board::first_job, roster::WorkerId, time::Now, time::TICK};

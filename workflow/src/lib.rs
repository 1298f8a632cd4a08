//! Workflow definitions, their validation and expressions, and the state machine of a run.
//!
//! Nothing here performs I/O, reads a clock or is asynchronous.

pub mod agent;
mod choice;
mod comparison;
pub mod conversation;
mod data;
mod definition;
mod expression;
mod failure;
mod inputs;
pub mod json;
mod kinds;
mod limits;
pub mod machine;
pub mod mask;
pub mod network;
mod outline;
mod parse;
pub mod path;
pub mod recipe;
mod retry;
mod schedule;
mod selection;
pub mod stages;
pub mod task;
mod units;

pub use data::{Data, Form, read_stored};
pub use definition::{Demand, Node, Placement, Workflow};
pub use failure::{Failure, code};
pub use inputs::{InputError, InputType};
pub use kinds::Call;
pub use limits::Limits;
pub use outline::Outline;
pub use parse::{Invalid, Problem, json_schema};
pub use schedule::{Due, Schedule};
pub use selection::Selection;

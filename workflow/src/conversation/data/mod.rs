//! What events carry. It is stored and clients read it, so the order of fields and the choice between a null and an
//! absent key must not change.

mod count;
mod images;
mod json;
mod messages;
mod requests;
mod stages;
mod subagents;
mod task;
mod turns;

pub use count::Count;
pub use images::*;
pub(super) use json::joined;
pub use json::{Key, Verbatim, lenient};
pub use messages::*;
pub use requests::*;
pub use stages::*;
pub use subagents::*;
pub use task::*;
pub use turns::*;

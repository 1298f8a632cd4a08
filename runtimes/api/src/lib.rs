//! What a worker offers to the runtime of a node kind. A runtime reaches the world through its [`Host`] alone.

pub mod fake;
mod folder;
mod host;

pub use folder::{Entry, Folder, Refusal};
pub use host::{
    Artifact, Call, Called, Command, Completed, Draft, EarlierSession, Ending, Host, NewEvents, Origin, Request,
    Response, ServiceContainer, ServiceSpec, StartedService,
};

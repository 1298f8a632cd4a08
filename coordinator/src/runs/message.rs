//! What a run's actor is sent.

use std::sync::Arc;

use droveway_proto::v1::{ExchangeRequest, Value};
use droveway_workflow::conversation::Instruction;
use droveway_workflow::machine::{Attempt, ChildEnding, Decision};
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::new_run::NewRun;
use crate::Result;
use crate::dispatch::Notice;
use crate::run_id::RunId;
use crate::store::Act;

#[expect(clippy::large_enum_variant, reason = "the large one is the usual one")]
pub enum Message {
    Notice(Notice),
    Request(Box<Request>, Reply),
    /// The run of a `call` may have ended. Whoever gives this to the driver first reads from the store how it has.
    ChildEnded(RunId, Option<Box<ChildEnding>>),
    /// The run's timer has gone off.
    Wake,
    /// Go on with the evaluations that are waiting.
    Continue,
    /// The run has only waited for some time, and may become dormant.
    Idle,
}

impl Message {
    /// The others are from the actor to itself, and do not pass through the registry.
    pub fn is_from_others(&self) -> bool {
        matches!(self, Self::Notice(_) | Self::Request(..) | Self::ChildEnded(..))
    }
}

pub enum Request {
    Cancel(Cancel),
    Decide {
        decision: Decision,
        act: Act,
    },
    /// From a person, to the agent at this path.
    Instruct {
        path: Arc<str>,
        instruction: Instruction,
        /// The data of the event that holds a message's images.
        images: Option<Value>,
        act: Act,
    },
    /// From an agent's task.
    Exchange {
        attempt: Attempt,
        request: ExchangeRequest,
    },
    /// Ends a session if it has been idle for its whole time to live, and is refused otherwise.
    Expire,
}

#[derive(Clone)]
pub struct Cancel {
    /// The nodes of `finally` too.
    pub force: bool,
    /// `None` unless a caller asks for it.
    pub act: Option<Act>,
}

/// Sent once what was asked is on disk, or at once if it is refused. It is dropped if the actor ends or fails first.
pub struct Reply {
    sender: oneshot::Sender<Result<()>>,
    _place: Option<OwnedSemaphorePermit>,
}

pub type PendingReply = oneshot::Receiver<Result<()>>;

impl Reply {
    /// `place` is held until the reply is sent.
    pub fn channel(place: Option<OwnedSemaphorePermit>) -> (Self, PendingReply) {
        let (sender, receiver) = oneshot::channel();
        (Self { sender, _place: place }, receiver)
    }

    pub fn send(self, result: Result<()>) {
        // The caller may have hung up.
        let _ = self.sender.send(result);
    }
}

/// What a run's actor starts from.
pub enum Begin {
    New(Box<NewRun>),
    FromStore,
    /// For a run that is admitted only to be cancelled.
    ToCancel(Box<Cancel>),
}

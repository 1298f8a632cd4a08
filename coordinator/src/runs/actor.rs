use std::sync::Arc;

use ractor::{Actor, ActorProcessingErr, ActorRef};

use super::driver::Driver;
use super::submit::NewRun;
use super::{Answer, Message};
use crate::Core;
use crate::run_id::RunId;

pub struct RunActor {
    pub core: Arc<Core>,
    pub id: RunId,
}

pub enum Begin {
    New(Box<NewRun>),
    /// `cancel` is for a run that is admitted only to be cancelled, and says whether by force.
    FromStore {
        cancel: Option<bool>,
    },
}

pub enum State {
    /// Work is left to `post_start`, as only a failure from there on reaches the supervisor.
    Starting(Option<(Begin, Answer)>),
    Driving(Box<Driver>),
}

impl Actor for RunActor {
    type Msg = Message;
    type State = State;
    type Arguments = (Begin, Answer);

    async fn pre_start(&self, _: ActorRef<Message>, arguments: Self::Arguments) -> Result<State, ActorProcessingErr> {
        Ok(State::Starting(Some(arguments)))
    }

    // The futures are boxed so that an actor at rest does not hold the room that a turn needs.
    async fn post_start(&self, myself: ActorRef<Message>, state: &mut State) -> Result<(), ActorProcessingErr> {
        let State::Starting(arguments) = state else { return Ok(()) };
        let Some((begin, answer)) = arguments.take() else { return Ok(()) };
        let mut driver = Box::pin(Driver::begin(Arc::clone(&self.core), self.id.clone(), begin, answer)).await?;
        Box::pin(driver.finish_turn(&myself)).await?;
        *state = State::Driving(driver);
        Ok(())
    }

    async fn handle(
        &self,
        myself: ActorRef<Message>,
        message: Message,
        state: &mut State,
    ) -> Result<(), ActorProcessingErr> {
        if let State::Driving(driver) = state {
            driver.take(message);
            Box::pin(driver.finish_turn(&myself)).await?;
        }
        Ok(())
    }
}

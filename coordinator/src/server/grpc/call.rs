//! Between tonic's types and the service's.

use std::sync::Arc;

use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use tonic::{Request, Response, Status, Streaming};

use crate::Error;
use crate::access::Caller;
use crate::service::{Items, Service};

#[derive(Clone)]
pub struct Api(pub Arc<Service>);

pub type Reply<T> = Result<Response<T>, Status>;
pub type Outgoing<T> = BoxStream<'static, Result<T, Status>>;

pub fn open<T>(request: Request<T>) -> Result<(Caller, T), Status> {
    let (_, mut extensions, message) = request.into_parts();
    let caller = extensions.remove::<Caller>().ok_or_else(|| Status::unauthenticated("the call carries no token"))?;
    Ok((caller, message))
}

pub fn reply<T>(message: T) -> Reply<T> {
    Ok(Response::new(message))
}

pub fn reply_with_all<T: 'static>(items: Items<T>) -> Reply<Outgoing<T>> {
    reply(items.map_err(Status::from).boxed())
}

/// `what` names the stream in an error.
pub fn incoming<T: Send + 'static>(what: &'static str, messages: Streaming<T>) -> Items<T> {
    let of_message = move |(index, message): (usize, Result<T, Status>)| {
        message.map_err(|status| match index {
            0 => Error::Unreadable(Box::new(status)),
            _ => Error::Invalid(format!("{what} broke off: {}", status.message())),
        })
    };
    messages.enumerate().map(of_message).boxed()
}

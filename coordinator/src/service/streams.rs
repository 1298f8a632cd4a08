//! Answers that go on. Each ends when its caller hangs up, or its token lapses.

use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use crate::access::Caller;
use crate::{Error, Result};

pub type Items<T> = BoxStream<'static, Result<T>>;

pub type Output<T> = mpsc::Sender<Result<T>>;

pub async fn send<T>(output: &Output<T>, item: T) -> Result<()> {
    output.send(Ok(item)).await.map_err(|_| Error::Stopping)
}

/// A stream of what `produce` sends, which ends with its error if it fails.
pub fn produced<T, F>(caller: &Caller, capacity: usize, produce: impl FnOnce(Output<T>) -> F) -> Items<T>
where
    T: Send + 'static,
    F: Future<Output = Result<()>> + Send + 'static,
{
    let (sender, receiver) = mpsc::channel(capacity);
    let producing = produce(sender.clone());
    let lapsed = caller.clone().lapsed();
    tokio::spawn(async move {
        tokio::select! {
            () = sender.closed() => {}
            _ = lapsed => {}
            produced = producing => {
                if let Err(error) = produced {
                    let _ = sender.send(Err(error)).await;
                }
            }
        }
    });
    while_valid(caller, ReceiverStream::new(receiver))
}

/// Ends the stream with an error once the caller's token is revoked or expires.
pub fn while_valid<T: Send + 'static>(
    caller: &Caller,
    items: impl Stream<Item = Result<T>> + Send + 'static,
) -> Items<T> {
    let start = Some((Box::pin(caller.clone().lapsed()), items.boxed()));
    let guarded = stream::unfold(start, |open| async {
        let (mut lapsed, mut items) = open?;
        tokio::select! {
            biased;
            error = &mut lapsed => Some((Err(error), None)),
            item = items.next() => Some((item?, Some((lapsed, items)))),
        }
    });
    guarded.boxed()
}

pub fn listed<T: Send + 'static>(caller: &Caller, items: Vec<T>) -> Items<T> {
    while_valid(caller, stream::iter(items).map(Ok))
}

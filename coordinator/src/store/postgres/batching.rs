//! Joins the reads that are waiting into one query. A query costs several times as much as a further row.

use futures_util::future::BoxFuture;
use tokio::sync::{mpsc, oneshot};

use super::connection::Pool;
use crate::{Error, Result};

const WAITING_MAX: usize = 4096;

/// Gives one value for each key, in their order.
pub type Fetch<K, V> = for<'a> fn(&'a Pool, Vec<K>) -> BoxFuture<'a, Result<Vec<V>>>;

pub struct Batched<K, V>(mpsc::Sender<(K, oneshot::Sender<Result<V>>)>);

impl<K: Send + 'static, V: Send + 'static> Batched<K, V> {
    /// A read that is alone goes at once. Those that come meanwhile share the next query.
    pub fn new(pool: Pool, keys_max: usize, fetch: Fetch<K, V>) -> Self {
        let (sender, mut reads) = mpsc::channel::<(K, oneshot::Sender<Result<V>>)>(WAITING_MAX);
        tokio::spawn(async move {
            let mut waiting = Vec::new();
            while reads.recv_many(&mut waiting, keys_max).await > 0 {
                let (keys, replies): (Vec<_>, Vec<_>) = waiting.drain(..).unzip();
                match fetch(&pool, keys).await {
                    Ok(values) => {
                        replies.into_iter().zip(values).for_each(|(reply, value)| drop(reply.send(Ok(value))))
                    }
                    // Its callers take the missing reply for that.
                    Err(Error::Stopping) => {}
                    Err(error) => {
                        replies.into_iter().for_each(|reply| drop(reply.send(Err(Error::Store(error.to_string())))))
                    }
                }
            }
        });
        Self(sender)
    }

    pub async fn read(&self, key: K) -> Result<V> {
        let (reply, value) = oneshot::channel();
        self.0.send((key, reply)).await.map_err(|_| Error::Stopping)?;
        value.await.map_err(|_| Error::Stopping)?
    }
}

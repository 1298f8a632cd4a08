//! Finds the primary among the hosts of a URL.
//!
//! A host that has frozen still takes connections, and never answers. So the hosts are raced, and once another has
//! become the primary, all that waits for the old one is given up.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::watch;
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::{Client, Config, Socket};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::failures::may_pass;

/// The next host is tried too when one has not answered for so long.
const STAGGER: Duration = Duration::from_millis(100);

pub type Io = tokio_postgres::Connection<Socket, <MakeRustlsConnect as MakeTlsConnect<Socket>>::Stream>;

#[derive(Clone, Copy)]
struct Primary {
    index: usize,
    since: Instant,
}

/// Clones share what they find.
#[derive(Clone)]
pub struct Hosts {
    /// One for each, and at least one.
    pub configs: Vec<Config>,
    tls: MakeRustlsConnect,
    primary: Arc<watch::Sender<Primary>>,
}

impl Hosts {
    pub fn new(configs: Vec<Config>, tls: MakeRustlsConnect) -> Self {
        Self { configs, tls, primary: Arc::new(watch::Sender::new(Primary { index: 0, since: Instant::now() })) }
    }

    pub async fn connect(&self) -> Result<(Client, Io), tokio_postgres::Error> {
        let first = self.primary.borrow().index;
        let connect = async |turn: usize| {
            let index = (first + turn) % self.configs.len();
            tokio::time::sleep(STAGGER * turn as u32).await;
            self.configs[index].connect(self.tls.clone()).await.map(|connected| (index, connected))
        };
        let mut tries: FuturesUnordered<_> = (0..self.configs.len()).map(connect).collect();
        let mut failure: Option<tokio_postgres::Error> = None;
        loop {
            match (tries.next().await, failure) {
                (Some(Ok((index, connected))), _) => {
                    self.found(index);
                    return Ok(connected);
                }
                // A refusal says more than a host that is away.
                (Some(Err(error)), earlier) => {
                    failure = earlier.filter(|it| !may_pass(it) || may_pass(&error)).or(Some(error))
                }
                (None, Some(error)) => return Err(error),
                (None, None) => unreachable!("a URL with no host is refused"),
            }
        }
    }

    fn found(&self, index: usize) {
        self.primary.send_if_modified(|primary| {
            let has_moved = primary.index != index;
            if has_moved {
                *primary = Primary { index, since: Instant::now() };
            }
            has_moved
        });
    }

    pub fn has_moved_since(&self, time: Instant) -> bool {
        self.primary.borrow().since > time
    }

    /// Completes when a connection from that time is no longer one to the primary.
    pub async fn until_moved_since(&self, time: Instant) {
        let _ = self.primary.subscribe().wait_for(|primary| primary.since > time).await;
    }
}

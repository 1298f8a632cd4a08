//! Serves a container's ways out.

use std::sync::Arc;

use droveway_sandbox::Network;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::dialer::Dialer;
use super::{Guard, gateway, proxy};
use crate::notes::Note;

/// Dropping it closes every connection.
pub struct Egress {
    dialer: Arc<Dialer>,
    _serving: AbortOnDropHandle<()>,
}

impl Egress {
    /// Why a connection could not be made goes to `notes`.
    pub fn serve(network: Arc<Network>, guard: Guard, notes: mpsc::Sender<Note>) -> Self {
        let dialer = Arc::new(Dialer::new(guard, notes));
        let serving = tokio::spawn(serve(network, Arc::clone(&dialer)));
        Self { dialer, _serving: AbortOnDropHandle::new(serving) }
    }

    /// A process can end while what it has sent is still in its container's buffers. Call this once none is left, and it
    /// returns when all that has reached the worker's own sockets.
    pub async fn flush(&self) {
        self.dialer.until_nothing_is_being_sent().await;
    }
}

async fn serve(network: Arc<Network>, dialer: Arc<Dialer>) {
    let plain = async {
        let cause = match &network.link {
            Ok(link) => gateway::serve(link, &dialer).await.to_string(),
            Err(cause) => cause.clone(),
        };
        dialer.note(format!("on this worker, only programs that use the proxy reach the network: {cause}"));
    };
    tokio::join!(plain, proxy::serve(&network.proxy, &dialer));
}

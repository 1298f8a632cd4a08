//! Starts a coordinator, serves it and stops it. One that is evicted drops all that it holds, and joins anew.

use std::fs::{File, TryLockError};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio_util::sync::CancellationToken;

use crate::folders::create_private;
use crate::parts::Parts;
use crate::server::{Listener, serve};
use crate::settings::{Settings, Transport};
use crate::{Error, Result, now_ms};

/// For the calls that a member has in hand as it leaves. Those that wait for something are cut off, and go on elsewhere.
const LAST_CALLS: Duration = Duration::from_millis(200);

pub struct Coordinator {
    settings: Settings,
    transport: Transport,
    started_at_ms: u64,
    parts: Parts,
    /// sled has its own lock.
    _lock: Option<File>,
}

fn lock_folder(data: &Path) -> Result<File> {
    let folder = File::open(data).map_err(Error::at("open", data))?;
    match folder.try_lock() {
        Ok(()) => Ok(folder),
        Err(TryLockError::WouldBlock) => Err(Error::InUse(data.to_owned())),
        Err(TryLockError::Error(cause)) => Err(Error::at("lock", data)(cause)),
    }
}

impl Coordinator {
    /// Opens the store, creating it and its tokens if need be, and takes up the runs that were active.
    pub fn start(settings: Settings, transport: Transport) -> BoxFuture<'static, Result<Self>> {
        // Boxed here, since a future is otherwise compiled in the crate that awaits it.
        Self::open(settings, transport).boxed()
    }

    async fn open(settings: Settings, transport: Transport) -> Result<Self> {
        create_private(&settings.data)?;
        let _lock = settings.cluster.as_ref().map(|_| lock_folder(&settings.data)).transpose()?;
        let started_at_ms = now_ms();
        let parts = Box::pin(Parts::start(&settings, transport.clone(), started_at_ms)).await?;
        Ok(Self { settings, transport, started_at_ms, parts, _lock })
    }

    /// Serves the API until `shutdown` completes, or until the store cannot be written.
    pub fn serve(
        self,
        grpc: Listener,
        http: Option<Listener>,
        shutdown: BoxFuture<'static, ()>,
    ) -> BoxFuture<'static, Result<()>> {
        self.serve_through_evictions(grpc, http, shutdown).boxed()
    }

    async fn serve_through_evictions(
        mut self,
        grpc: Listener,
        http: Option<Listener>,
        shutdown: BoxFuture<'static, ()>,
    ) -> Result<()> {
        let mut shutdown = std::pin::pin!(shutdown.fuse());
        loop {
            let own_http = http.as_ref().map(Listener::duplicate).transpose()?;
            let served = serve_once(&self.parts, grpc.duplicate()?, own_http, &mut shutdown).await;
            if !matches!(served, Err(Error::Evicted)) {
                drop((grpc, http));
                self.parts.stop().await;
                return served;
            }
            tracing::warn!("this coordinator was evicted, and joins anew");
            self.parts.stop().await;
            self.parts = tokio::select! {
                parts = Box::pin(join_anew(&self.settings, &self.transport, self.started_at_ms)) => parts?,
                () = &mut shutdown => return Ok(()),
            };
        }
    }
}

/// The blob store has worked before, so a failure of it is an outage now, and no wrong setting.
async fn join_anew(settings: &Settings, transport: &Transport, started_at_ms: u64) -> Result<Parts> {
    loop {
        match Parts::start(settings, transport.clone(), started_at_ms).await {
            Err(error @ Error::Blobs(_)) => tracing::warn!(%error, "cannot join yet"),
            joined => return joined,
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

async fn serve_once(
    parts: &Parts,
    grpc: Listener,
    http: Option<Listener>,
    shutdown: impl Future<Output = ()>,
) -> Result<()> {
    let closing = CancellationToken::new();
    let mut serving = Box::pin(serve(Arc::clone(&parts.service), grpc, http, closing.clone()));
    let stopped = async {
        tokio::select! {
            error = parts.shared.store.failure() => Err(error),
            () = shutdown => {
                parts.hand_over().await;
                parts.finish_granting().await;
                Ok(())
            }
        }
    };
    tokio::select! {
        served = &mut serving => served,
        stopped = stopped => {
            if parts.cluster.is_some() {
                closing.cancel();
                let _ = tokio::time::timeout(LAST_CALLS, &mut serving).await;
            }
            stopped
        }
    }
}

#[cfg(test)]
mod tests {
    use droveway_proto::v1::{Limits, ListRequest, Status, Submission, SubmitRequest, Workflow};
    use tokio::sync::mpsc;

    use super::*;
    use crate::access::{ADMIN_TOKEN_FILE, Credentials};

    #[tokio::test(flavor = "multi_thread")]
    async fn a_namespace_is_stopped_and_started_by_itself() {
        let data = tempfile::tempdir().unwrap();
        let most = 1 << 20;
        let limits = Limits { workflow_bytes: most, nodes: most, depth: most, value_bytes: most, ..Limits::default() };
        let settings = Settings {
            data: data.path().to_owned(),
            cluster: None,
            blobs: None,
            secrets_key: None,
            lease: Duration::from_secs(10),
            freeze: Duration::ZERO,
            shared_cache: None,
            retain: None,
            limits,
            store_tag: "aaaaaa".to_owned(),
            otlp: None,
        };
        let coordinator = Coordinator::start(settings, Transport::InProcess(mpsc::channel(1).0)).await.unwrap();
        let Parts { service, tenants, shared, .. } = &coordinator.parts;
        let header = format!("Bearer {}", std::fs::read_to_string(data.path().join(ADMIN_TOKEN_FILE)).unwrap().trim());
        let [one, other] = ["one", "other"].map(|namespace| {
            let authorization = Some(header.as_bytes());
            let credentials = Credentials { authorization, namespace: Some(namespace.as_bytes()), traceparent: None };
            service.authenticate(credentials).unwrap()
        });
        let workflow = Some(Workflow::from_text("nodes: {a: {echo: 1, concurrency: {key: k}}}"));
        let request = SubmitRequest { submission: Some(Submission { workflow, ..Default::default() }), inputs: None };
        for caller in [&one, &one, &other] {
            service.submit(caller, request.clone()).await.unwrap();
        }
        let backlog = || shared.dispatcher.read(|board| board.queues()["default"].backlog);
        assert_eq!(backlog(), 2);

        let stopped = Arc::downgrade(&tenants.get(&one.namespace).unwrap().runs);
        tenants.stop(&one.namespace).await;
        assert_eq!((backlog(), tenants.all().len()), (1, 1));
        let running = ListRequest { status: Status::Running.into(), ..Default::default() };
        assert_eq!(service.list(&one, running).await.unwrap().runs.len(), 2);

        assert_eq!(tenants.get_or_start(&one.namespace).await.unwrap().runs.registry.count(), 2);
        assert_eq!(backlog(), 2);
        let freed = async {
            while stopped.strong_count() > 0 {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(10), freed).await.expect("the stopped tenant is still in memory");
        coordinator.parts.stop().await;
    }
}

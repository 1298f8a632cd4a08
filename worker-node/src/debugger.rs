//! What `droveway debug` needs of a worker: its sandbox, with no session and no lease.

use std::fs::File;
use std::sync::Arc;
use std::time::{Duration, Instant};

use droveway_proto::Client;
use droveway_proto::v1::{Limits, Task};
use droveway_workflow::Failure;
use tokio::sync::watch;

use crate::attempt::Attempt;
use crate::lease::LeaseState;
use crate::{DebugContainer, DebugRequest, Error, Settings, Shared};

pub struct Debugger {
    shared: Arc<Shared>,
    _lock: File,
}

impl Debugger {
    /// The client fetches the task's files with its own rights.
    pub async fn start(settings: &Settings, client: Client) -> Result<Self, Error> {
        let _lock = crate::lock_data_folder(&settings.data)?;
        Ok(Self { shared: Shared::open(settings, client).await?, _lock })
    }

    pub async fn enter(&self, task: Task, limits: Limits, request: DebugRequest) -> Result<DebugContainer, Failure> {
        let unused = LeaseState { deadline: Instant::now(), freeze_max: Duration::ZERO, stop: None, adoptions: 0 };
        Attempt::new(Arc::clone(&self.shared), limits, task, watch::channel(unused).1).debug(request).await
    }

    /// Drop its containers first.
    pub async fn stop(self) {
        self.shared.close().await;
    }
}

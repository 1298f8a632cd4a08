//! Containers that are created while the task before is running. Each is used once.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use droveway_sandbox::{Bind, Container, Error, Namespaces, Rootfs, Sandbox};
use futures_util::FutureExt;

use crate::content::{Folder, Mounts};
use crate::warm_pool::WarmPool;

/// Long enough for the next step of a quick chain. A longer task has little to gain.
const LIFE: Duration = Duration::from_secs(1);
const SPARES_MAX: usize = 16;

/// The image, and what is mounted.
pub type Shape = (PathBuf, Vec<Bind>);

/// A container, and the folders that must outlast it.
pub struct Mounted {
    pub container: Container,
    _folders: Vec<Arc<Folder>>,
}

impl Mounted {
    pub fn create(
        sandbox: &Sandbox,
        rootfs: &Rootfs,
        mounts: &Mounts,
        namespaces: Arc<Namespaces>,
    ) -> impl Future<Output = droveway_sandbox::Result<Self>> + use<> {
        let sandbox = sandbox.clone();
        let rootfs = rootfs.clone();
        let Mounts { binds, held, .. } = mounts.clone();
        let creating = async move {
            let container = sandbox.create_in(&namespaces, &rootfs, &binds).await?;
            Ok(Self { container, _folders: held })
        };
        // In a task of its own, so that its files are not removed while the launcher is mounting them.
        async { tokio::spawn(creating).await.unwrap_or_else(|ended| Err(Error::Isolation(ended.to_string()))) }
    }
}

pub struct Spares {
    containers: WarmPool<Shape, Mounted>,
    /// A spare is made only for a shape that has been wanted twice, since many are wanted once.
    wanted: WarmPool<Shape, ()>,
}

impl Spares {
    pub fn new() -> Self {
        Self { containers: WarmPool::new(SPARES_MAX, LIFE), wanted: WarmPool::new(SPARES_MAX, LIFE) }
    }

    pub async fn container(
        &self,
        sandbox: &Sandbox,
        rootfs: &Rootfs,
        mounts: &Mounts,
    ) -> droveway_sandbox::Result<Mounted> {
        let shape = (rootfs.path.clone(), mounts.binds.clone());
        let create = || Mounted::create(sandbox, rootfs, mounts, Arc::default());
        let spare = self.containers.take(&shape);
        if self.wanted.take(&shape).await.is_some() {
            self.containers.put(shape.clone(), create().map(Result::ok));
        }
        self.wanted.put(shape, async { Some(()) });
        match spare.await {
            Some(spare) => Ok(spare),
            None => create().await,
        }
    }

    pub fn clear(&self) {
        self.containers.clear();
    }
}

//! Hides a run's secrets in what the coordinator itself shows of it.

use std::sync::Arc;

use droveway_workflow::mask::Mask;

use super::context::Runs;
use crate::access::TaskSecrets;
use crate::run_id::RunId;
use crate::{Error, Result};

impl Runs {
    /// Of all secrets that the run's workflow names, with their present values.
    pub async fn mask(&self, run: &RunId) -> Result<Mask> {
        let shared = &self.shared;
        let header = shared.store.read().header(run).await?;
        let names = shared.workflows.load(&header.namespace, &header.workflow).await?.secrets.clone();
        let secrets = TaskSecrets { namespace: self.namespace.clone(), names, own: Arc::new(header.secrets) };
        let values = shared.secrets.reveal(secrets);
        // The secrets go when the namespace moves, and a mask made then would hide nothing.
        self.registry.check_running()?;
        Mask::new(&values).map_err(|cause| Error::Invalid(format!("the run's secrets cannot be masked: {cause}")))
    }
}

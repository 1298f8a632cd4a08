//! Reads batches.

use std::sync::Arc;
use std::time::Duration;

use droveway_proto::v1::{Batch, BatchRow, ExportBatchRequest, ListRequest, ListResponse};
use futures_util::{StreamExt, TryStreamExt, stream};

use super::context::Service;
use super::streams::{Items, Output, listed, produced, send};
use crate::access::{Caller, Right};
use crate::digest::digest_of_key;
use crate::history::batches::{batch_of, batches_of};
use crate::history::export::{Format, Row};
use crate::run_id::RunId;
use crate::runs::Runs;
use crate::store::{Header, Storage};
use crate::{Error, Result};

const WATCH_INTERVAL: Duration = Duration::from_millis(100);
/// An export holds no more of them at a time.
const ROWS_A_PAGE: usize = 128;
const ROWS_AT_ONCE: usize = 32;

impl Service {
    pub async fn list_batches(&self, caller: &Caller) -> Result<Items<Batch>> {
        caller.check(Right::Read)?;
        let tallies = self.storage().tallies(&caller.namespace, None).await?;
        self.shared.store.settle().await?;
        Ok(listed(caller, batches_of(tallies)))
    }

    /// `named` is its id, or the key that it was submitted under.
    pub async fn get_batch(&self, caller: &Caller, named: &str) -> Result<Batch> {
        caller.check(Right::Read)?;
        for id in [named, &digest_of_key(&caller.namespace, named)] {
            if let Some(batch) = batch_of(&self.storage().tallies(&caller.namespace, Some(id)).await?) {
                return self.shared.store.settle().await.map(|()| batch);
            }
        }
        Err(Error::NotFound(format!("there is no batch {named:?}")))
    }

    pub async fn watch_batch(self: &Arc<Self>, caller: &Caller, named: &str) -> Result<Items<Batch>> {
        let id = self.get_batch(caller, named).await?.id;
        let runs = self.tenant(caller, Right::Read).await?.runs;
        Ok(produced(caller, 1, |output| Arc::clone(self).send_progress(caller.clone(), runs, id, output)))
    }

    async fn send_progress(
        self: Arc<Self>,
        caller: Caller,
        runs: Arc<Runs>,
        id: String,
        output: Output<Batch>,
    ) -> Result<()> {
        let mut sent = None;
        loop {
            let is_open = runs.is_being_submitted(&id);
            let batch = self.get_batch(&caller, &id).await?;
            runs.registry.check_running()?;
            let is_over = batch.status().has_ended() && !is_open;
            if sent.replace(batch.clone()) != sent {
                send(&output, batch).await?;
            }
            if is_over {
                return Ok(());
            }
            tokio::time::sleep(WATCH_INTERVAL).await;
        }
    }

    pub async fn export_batch(
        self: &Arc<Self>,
        caller: &Caller,
        request: ExportBatchRequest,
    ) -> Result<Items<BatchRow>> {
        let id = self.get_batch(caller, &request.id).await?.id;
        Ok(produced(caller, ROWS_A_PAGE, |output| Arc::clone(self).send_rows(id, request.first_position, output)))
    }

    /// The rows of the runs that a list finds, newest first, and the `before` of the next page.
    pub async fn batch_rows_where(&self, caller: &Caller, request: ListRequest) -> Result<(Vec<BatchRow>, String)> {
        let ListResponse { runs, next } = self.list(caller, request).await?;
        let mut rows = Vec::new();
        for run in runs {
            rows.extend(read_row(self.storage(), run.id).await?);
        }
        self.shared.store.settle().await?;
        Ok((rows, next))
    }

    /// The heading, and then a line for each row.
    pub async fn export_batch_as(
        self: &Arc<Self>,
        caller: &Caller,
        id: String,
        format: Format,
    ) -> Result<Items<Vec<u8>>> {
        let mut rows = self.export_batch(caller, ExportBatchRequest { id, first_position: 0 }).await?;
        let (service, reader) = (Arc::clone(self), caller.clone());
        Ok(produced(caller, ROWS_AT_ONCE, |lines| async move {
            send(&lines, format.heading().map_err(Error::invalid)?).await?;
            while let Some(row) = rows.try_next().await? {
                let inputs = service.read_json(&reader, row.inputs.clone()).await?;
                let outputs = service.read_json(&reader, row.outputs.clone()).await?;
                send(&lines, format.line(&Row::new(&row, inputs, outputs)).map_err(Error::invalid)?).await?;
            }
            Ok(())
        }))
    }

    /// A batch's id is the stored form of its key, under which its runs are noted by position.
    async fn send_rows(self: Arc<Self>, id: String, first_position: u64, output: Output<BatchRow>) -> Result<()> {
        let mut next = Some(first_position);
        while let Some(first) = next {
            let uses = self.storage().key_uses(&id, first, ROWS_A_PAGE).await?;
            next = uses.last_key_value().and_then(|(last, _)| last.checked_add(1));
            let reads = uses.into_values().map(|used| read_row(self.storage(), used.run));
            let rows: Vec<_> = stream::iter(reads.collect::<Vec<_>>()).buffered(ROWS_AT_ONCE).try_collect().await?;
            self.shared.store.settle().await?;
            for row in rows.into_iter().flatten() {
                send(&output, row).await?;
            }
        }
        Ok(())
    }
}

/// `None` if the run has just been deleted.
async fn read_row(storage: &(dyn Storage + 'static), id: String) -> Result<Option<BatchRow>> {
    let run: RunId = id.parse()?;
    let last = storage.last_change(&run).await?;
    let Header { position, inputs, .. } = match storage.header(&run).await {
        Err(Error::NotFound(_)) => return Ok(None),
        header => header?,
    };
    let row =
        BatchRow { position, id, inputs, status: droveway_proto::v1::Status::Running.into(), ..BatchRow::default() };
    Ok(Some(match last.filter(|last| last.path.is_empty() && last.status().has_ended()) {
        Some(ending) => BatchRow { status: ending.status, outputs: ending.output, error: ending.error, ..row },
        None => row,
    }))
}

//! `batch export`. Rows pass through one at a time.

use std::io::{self, BufWriter, Write};

use droveway_coordinator::export::{Format, Row};
use droveway_proto::Client;
use droveway_proto::v1::BatchRow;
use futures_util::TryStreamExt;
use indexmap::IndexSet;

use crate::args::{ExportArgs, ExportFormat, Global};
use crate::engine::{Embedded, Engine};
use crate::output::written;
use crate::run_json::raw;
use crate::{Error, Result, interruptible};

pub async fn export(global: &Global, ExportArgs { named, format, flatten }: &ExportArgs) -> Result<()> {
    if *flatten && *format != ExportFormat::Csv {
        return Err(Error::input("--flatten is for --format csv"));
    }
    Engine::with_batch(global, &named.id, &Embedded::LOOK, async |Engine { client, .. }| {
        let id = client.get_batch(&named.id).await?.id;
        interruptible(async {
            let format = match format {
                ExportFormat::Jsonl => Format::JsonLines,
                ExportFormat::Csv if *flatten => Format::FlatCsv(columns_of(client, &id).await?),
                ExportFormat::Csv => Format::Csv,
            };
            print_rows(client, &id, format).await
        })
        .await
    })
    .await
}

pub async fn whole_row<'a>(client: &Client, row: &'a BatchRow) -> Result<Row<'a>> {
    Ok(Row::new(row, raw(client, row.inputs.as_ref()).await?, raw(client, row.outputs.as_ref()).await?))
}

/// Only the rows tell, since a resume may have given some another workflow.
async fn columns_of(client: &Client, batch: &str) -> Result<IndexSet<String>> {
    let mut columns = IndexSet::new();
    let mut rows = client.export_batch(batch);
    while let Some(row) = rows.try_next().await? {
        columns.extend(whole_row(client, &row).await?.values().into_keys());
    }
    columns.sort_by_key(|name| name.starts_with("outputs."));
    Ok(columns)
}

async fn print_rows(client: &Client, batch: &str, format: Format) -> Result<()> {
    let mut stdout = BufWriter::new(io::stdout());
    written(format.heading().and_then(|heading| stdout.write_all(&heading)))?;
    let mut rows = client.export_batch(batch);
    while let Some(row) = rows.try_next().await? {
        let line = format.line(&whole_row(client, &row).await?);
        written(line.and_then(|line| stdout.write_all(&line)))?;
    }
    written(stdout.flush())
}

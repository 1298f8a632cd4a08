//! `batch export`. Rows pass through one at a time, and users' values as text, so their numbers keep every digit.

use std::io::{self, BufWriter, Write};

use droveway_proto::Client;
use droveway_proto::v1::BatchRow;
use futures_util::TryStreamExt;
use indexmap::{IndexMap, IndexSet};
use serde::Serialize;
use serde_json::value::RawValue;

use crate::args::{ExportArgs, ExportFormat, Global};
use crate::engine::{Embedded, Engine};
use crate::output::written;
use crate::run_json::{ErrorJson, error_json, raw};
use crate::{Error, Result, interruptible};

/// What spreadsheets take for the start of a formula, once they have passed over any white space.
const FORMULA_STARTS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];

#[derive(Serialize)]
pub struct Row<'a> {
    position: u64,
    id: &'a str,
    status: String,
    inputs: Box<RawValue>,
    outputs: Box<RawValue>,
    error: Option<ErrorJson<'a>>,
}

pub async fn export(global: &Global, ExportArgs { named, format, flatten }: &ExportArgs) -> Result<()> {
    if *flatten && *format != ExportFormat::Csv {
        return Err(Error::input("--flatten is for --format csv"));
    }
    Engine::with_batch(global, &named.id, &Embedded::LOOK, async |Engine { client, .. }| {
        let id = client.get_batch(&named.id).await?.id;
        match format {
            ExportFormat::Jsonl => interruptible(as_json_lines(client, &id)).await,
            ExportFormat::Csv => interruptible(as_csv(client, &id, *flatten)).await,
        }
    })
    .await
}

impl<'a> Row<'a> {
    pub async fn of(client: &Client, row: &'a BatchRow) -> Result<Self> {
        Ok(Self {
            position: row.position,
            id: &row.id,
            status: row.status().name(),
            inputs: raw(client, row.inputs.as_ref()).await?,
            outputs: raw(client, row.outputs.as_ref()).await?,
            error: row.error.as_ref().map(error_json),
        })
    }
}

async fn for_each_row(client: &Client, batch: &str, mut take: impl FnMut(Row) -> io::Result<()>) -> Result<()> {
    let mut rows = client.export_batch(batch);
    while let Some(row) = rows.try_next().await? {
        written(take(Row::of(client, &row).await?))?;
    }
    Ok(())
}

async fn as_json_lines(client: &Client, batch: &str) -> Result<()> {
    let mut stdout = BufWriter::new(io::stdout());
    for_each_row(client, batch, |row| writeln!(stdout, "{}", serde_json::to_string(&row)?)).await?;
    written(stdout.flush())
}

/// A user's text, as a cell that a spreadsheet shows and does not compute.
fn as_text(text: &str) -> String {
    let is_a_formula = text.trim_start().starts_with(FORMULA_STARTS) || text.starts_with(['\t', '\r']);
    if is_a_formula { format!("'{text}") } else { text.to_owned() }
}

fn cell_of(value: &RawValue) -> String {
    match serde_json::from_str::<Option<String>>(value.get()) {
        Ok(text) => as_text(&text.unwrap_or_default()),
        Err(_) => value.get().to_owned(),
    }
}

/// By the names of their columns.
fn values_of<'a>(row: &'a Row) -> IndexMap<String, &'a RawValue> {
    let entries = |(prefix, object): (&'static str, &'a RawValue)| {
        let entries: IndexMap<String, &RawValue> = serde_json::from_str(object.get()).unwrap_or_default();
        entries.into_iter().map(move |(name, value)| (format!("{prefix}.{name}"), value))
    };
    [("inputs", &*row.inputs), ("outputs", &*row.outputs)].into_iter().flat_map(entries).collect()
}

async fn as_csv(client: &Client, batch: &str, flatten: bool) -> Result<()> {
    let mut columns = IndexSet::new();
    if flatten {
        // Only the rows tell, since a resume may have given some another workflow.
        let note = |row: Row| {
            columns.extend(values_of(&row).into_keys());
            Ok(())
        };
        for_each_row(client, batch, note).await?;
        columns.sort_by_key(|name| name.starts_with("outputs."));
    } else {
        columns.extend(["inputs", "outputs"].map(String::from));
    }
    // A spreadsheet may split at `;` and tabs as well as at commas, unless they are quoted.
    let mut csv = csv::WriterBuilder::new().quote_style(csv::QuoteStyle::NonNumeric).from_writer(io::stdout());
    let heading = ["position", "id", "status"].into_iter().chain(columns.iter().map(String::as_str)).chain(["error"]);
    written(csv.write_record(heading).map_err(of_csv))?;
    let write = |row: Row| {
        let cells: Vec<String> = match flatten.then(|| values_of(&row)) {
            Some(values) => {
                columns.iter().map(|name| values.get(name).copied().map(cell_of).unwrap_or_default()).collect()
            }
            None => vec![cell_of(&row.inputs), cell_of(&row.outputs)],
        };
        let error = row.error.as_ref().map(|error| as_text(error.message)).unwrap_or_default();
        let head = [row.position.to_string(), row.id.to_owned(), row.status.clone()];
        csv.write_record(head.into_iter().chain(cells).chain([error])).map_err(of_csv)
    };
    for_each_row(client, batch, write).await?;
    written(csv.flush())
}

/// It keeps the kind, by which a closed pipe is known.
fn of_csv(error: csv::Error) -> io::Error {
    match error.into_kind() {
        csv::ErrorKind::Io(cause) => cause,
        other => io::Error::other(format!("{other:?}")),
    }
}

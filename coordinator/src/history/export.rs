//! The rows of a batch as JSON Lines and as CSV. Users' values pass through as text, so their numbers keep every digit.

use droveway_proto::v1::{BatchRow, Failure};
use indexmap::{IndexMap, IndexSet};
use serde::Serialize;
use serde_json::value::RawValue;

/// What spreadsheets take for the start of a formula, once they have passed over any white space.
const FORMULA_STARTS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];

#[derive(Serialize)]
pub struct FailureJson<'a> {
    code: &'a str,
    message: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    exit_code: Option<i32>,
}

impl<'a> From<&'a Failure> for FailureJson<'a> {
    fn from(Failure { code, message, exit_code }: &'a Failure) -> Self {
        Self { code, message, exit_code: *exit_code }
    }
}

#[derive(Serialize)]
pub struct Row<'a> {
    position: u64,
    id: &'a str,
    status: String,
    inputs: Box<RawValue>,
    outputs: Box<RawValue>,
    error: Option<FailureJson<'a>>,
}

impl<'a> Row<'a> {
    /// The row's own values may be in blobs, so the caller reads them.
    pub fn new(row: &'a BatchRow, inputs: Box<RawValue>, outputs: Box<RawValue>) -> Self {
        let error = row.error.as_ref().map(FailureJson::from);
        Self { position: row.position, id: &row.id, status: row.status().name(), inputs, outputs, error }
    }

    /// Each input and each output, by the name of its column.
    pub fn values(&self) -> IndexMap<String, &RawValue> {
        let mut values = IndexMap::new();
        for (prefix, object) in [("inputs", &self.inputs), ("outputs", &self.outputs)] {
            let entries: IndexMap<String, &RawValue> = serde_json::from_str(object.get()).unwrap_or_default();
            values.extend(entries.into_iter().map(|(name, value)| (format!("{prefix}.{name}"), value)));
        }
        values
    }
}

pub enum Format {
    JsonLines,
    Csv,
    /// With a column for each of these [`Row::values`].
    FlatCsv(IndexSet<String>),
}

impl Format {
    pub fn heading(&self) -> std::io::Result<Vec<u8>> {
        let of_values = match self {
            Self::JsonLines => return Ok(Vec::new()),
            Self::Csv => vec!["inputs", "outputs"],
            Self::FlatCsv(columns) => columns.iter().map(String::as_str).collect(),
        };
        csv_line(["position", "id", "status"].into_iter().chain(of_values).chain(["error"]))
    }

    pub fn line(&self, row: &Row) -> std::io::Result<Vec<u8>> {
        let of_values = match self {
            Self::JsonLines => return Ok((serde_json::to_string(row)? + "\n").into()),
            Self::Csv => vec![cell_of(&row.inputs), cell_of(&row.outputs)],
            Self::FlatCsv(columns) => {
                let values = row.values();
                columns.iter().map(|name| values.get(name).copied().map(cell_of).unwrap_or_default()).collect()
            }
        };
        let error = row.error.as_ref().map(|error| as_text(error.message)).unwrap_or_default();
        let head = [row.position.to_string(), row.id.to_owned(), row.status.clone()];
        csv_line(head.into_iter().chain(of_values).chain([error]))
    }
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

fn csv_line(cells: impl Iterator<Item = impl AsRef<[u8]>>) -> std::io::Result<Vec<u8>> {
    // A spreadsheet may split at `;` and tabs as well as at commas, unless they are quoted.
    let mut writer = csv::WriterBuilder::new().quote_style(csv::QuoteStyle::NonNumeric).from_writer(Vec::new());
    writer.write_record(cells)?;
    writer.into_inner().map_err(|error| error.into_error())
}

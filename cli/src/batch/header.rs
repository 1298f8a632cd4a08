//! Finds a table's separator and its header, which may follow a `sep=` line and a title.

use std::cmp::Reverse;

use droveway_workflow::Workflow;

use super::BatchFile;
use super::records::Records;
use crate::{Error, Result};

const SEPARATORS: [u8; 4] = *b",;\t|";
/// How many rows from the top may be the header.
const CANDIDATES_MAX: usize = 10;

pub struct Header {
    pub separator: u8,
    pub line: u64,
    /// As they are written.
    pub cells: Vec<String>,
}

pub enum Column<'a> {
    Input(&'a str),
    Ignored,
    Unnamed,
}

/// The input of this name; or else the only one that differs from it in case alone.
fn input_named<'a>(workflow: &'a Workflow, cell: &str) -> Option<&'a str> {
    let name = cell.trim();
    let mut alike = workflow.input_names().filter(|input| input.to_lowercase() == name.to_lowercase());
    let only_alike = alike.next().filter(|_| alike.next().is_none());
    workflow.input_names().find(|input| *input == name).or(only_alike)
}

fn width(cells: &[String]) -> usize {
    cells.iter().filter(|cell| !cell.trim().is_empty()).count()
}

impl Header {
    /// The row and the separator that name the most inputs. `None` for a file with no rows.
    pub fn find(file: &BatchFile, workflow: &Workflow) -> Result<Option<Self>> {
        let declared = declared_separator(file)?;
        let mut candidates = Vec::new();
        for separator in declared.map_or(SEPARATORS.to_vec(), |separator| vec![separator]) {
            let records = Records::of(file, separator)?.skip(usize::from(declared.is_some()));
            let mut widest_above = 0;
            for (position, (line, cells)) in records.take(CANDIDATES_MAX).enumerate() {
                let cells = match cells {
                    Ok(cells) => cells,
                    Err(cause) if position == 0 => return Err(Error::input(format!("{}:{line}: {cause}", file.name))),
                    Err(_) => break,
                };
                // A row as wide as the header is data, and no title.
                let may_follow_a_title = widest_above < width(&cells);
                widest_above = widest_above.max(width(&cells));
                if may_follow_a_title {
                    candidates.push(Self { separator, line, cells });
                }
            }
        }
        let known = |header: &Self| {
            let is_known = |cell: &&String| input_named(workflow, cell).is_some() || file.ignores(cell.trim());
            header.cells.iter().filter(is_known).count()
        };
        Ok(candidates
            .into_iter()
            .min_by_key(|header| (Reverse(known(header)), header.line, Reverse(header.cells.len()))))
    }

    /// Whether a space follows each separator.
    pub fn is_padded(&self) -> bool {
        let mut later = self.cells.iter().skip(1).filter(|cell| !cell.is_empty()).peekable();
        later.peek().is_some() && later.all(|cell| cell.starts_with(' '))
    }

    pub fn columns<'a>(&self, file: &BatchFile, workflow: &'a Workflow) -> Result<Vec<Column<'a>>> {
        let refuse = |cause: String| Err(Error::input(format!("{}:{}: {cause}", file.name, self.line)));
        let mut columns = Vec::new();
        for name in self.cells.iter().map(|cell| cell.trim()) {
            if name.contains('\r') {
                return refuse("its lines end in CR alone; save it with LF or CRLF".to_owned());
            }
            columns.push(match input_named(workflow, name) {
                _ if name.is_empty() => Column::Unnamed,
                _ if file.ignores(name) => Column::Ignored,
                Some(input)
                    if columns.iter().any(|column| matches!(column, Column::Input(other) if *other == input)) =>
                {
                    return refuse(format!("the column `{name}` comes twice"));
                }
                Some(input) => Column::Input(input),
                None => {
                    let unknown = workflow.check_input_name(name).err().map(|error| error.to_string());
                    return refuse(format!(
                        "{}\nThe first row must be the header, which names an input for each column. \
                         `--ignore-column '{name}'` leaves this one out.",
                        unknown.unwrap_or_default()
                    ));
                }
            });
        }
        Ok(columns)
    }
}

/// What a first line such as `sep=;` tells a spreadsheet.
fn declared_separator(file: &BatchFile) -> Result<Option<u8>> {
    let first = Records::of(file, 0)?.next().and_then(|(_, cells)| cells.ok()).unwrap_or_default().concat();
    Ok(match first.to_ascii_lowercase().as_bytes() {
        [b's', b'e', b'p', b'=', separator] => Some(*separator),
        _ => None,
    })
}

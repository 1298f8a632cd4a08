//! Rows as the cells of a table, under a header.

use std::io::Cursor;

use droveway_workflow::{InputType, Workflow};
use serde_json::{Map, Value};

use super::decimals::DecimalMarks;
use super::header::{Column, Header};
use super::records::{Records, without_padding};
use super::{BatchFile, Rows};
use crate::Result;

struct Table<'a> {
    workflow: &'a Workflow,
    header: Header,
    columns: Vec<Column<'a>>,
    marks: DecimalMarks,
}

pub fn rows<'a>(file: &'a BatchFile, workflow: &'a Workflow) -> Result<Rows<'a>> {
    let Some(mut header) = Header::find(file, workflow)? else { return Ok(Box::new(std::iter::empty())) };
    let separator = header.separator;
    let header_line = header.line;
    let is_padded = header.is_padded();
    let from_the_header = || -> Result<_> {
        let records = if is_padded { unpadded(file, separator)? } else { Records::of(file, separator)? };
        Ok(records.skip_while(move |(line, _)| *line < header_line))
    };
    let mut records = from_the_header()?;
    header.cells = records.next().and_then(|(_, cells)| cells.ok()).unwrap_or_default();
    let mut table =
        Table { workflow, columns: header.columns(file, workflow)?, header, marks: DecimalMarks::default() };
    let numeric: Vec<usize> = (0..table.columns.len()).filter(|index| table.is_numeric(*index)).collect();
    if !numeric.is_empty() {
        for cells in from_the_header()?.filter_map(|(_, cells)| cells.ok()) {
            numeric.iter().filter_map(|index| cells.get(*index)).for_each(|cell| table.marks.note(cell));
        }
    }
    Ok(Box::new(records.map(move |(line, cells)| (line, cells.and_then(|cells| table.inputs(&cells))))))
}

fn unpadded(file: &BatchFile, separator: u8) -> Result<Records> {
    let text = without_padding(&std::fs::read(&file.path).map_err(|cause| file.unreadable(cause))?, separator);
    let size = text.len() as u64;
    Ok(Records::new(Box::new(Cursor::new(text)), size, separator))
}

impl Table<'_> {
    fn is_numeric(&self, index: usize) -> bool {
        let Some(Column::Input(name)) = self.columns.get(index) else { return false };
        matches!(self.workflow.input_type(name), Ok(InputType::Integer | InputType::Number))
    }

    fn check_shape(&self, cells: &[String]) -> Result<(), String> {
        let needed =
            self.columns.iter().rposition(|column| matches!(column, Column::Input(_))).map_or(0, |last| last + 1);
        if cells.len() < needed {
            return Err(format!("it ends after cell {}, and the header has {needed}", cells.len()));
        }
        let is_stray = |(index, cell): (usize, &String)| {
            !cell.trim().is_empty() && matches!(self.columns.get(index), None | Some(Column::Unnamed))
        };
        if let Some(index) = cells.iter().enumerate().position(is_stray) {
            return Err(format!(
                "its cell {} has no column in the header; a cell that holds the separator needs quotes",
                index + 1
            ));
        }
        if cells.iter().map(|cell| cell.trim_start_matches('\u{feff}')).eq(&self.header.cells) {
            return Err("it repeats the header; take it out, or use JSON Lines if these are its values".to_owned());
        }
        Ok(())
    }

    fn inputs(&self, cells: &[String]) -> Result<Map<String, Value>, String> {
        self.check_shape(cells)?;
        let mut inputs = Map::new();
        for (column, cell) in self.columns.iter().zip(cells) {
            let Column::Input(name) = *column else { continue };
            let cell = match self.workflow.input_type(name) {
                Ok(InputType::Integer) => self.marks.of_integer(cell, self.header.separator),
                Ok(InputType::Number) => self.marks.with_point(cell, self.header.separator),
                _ => Ok(cell.into()),
            };
            let cell = cell.map_err(|cause| format!("the input `{name}` is unclear: {cause}"))?;
            let value = self.workflow.input_from_cell(name, &cell).map_err(|error| error.to_string())?;
            inputs.extend(value.map(|value| (name.to_owned(), value)));
        }
        Ok(inputs)
    }
}

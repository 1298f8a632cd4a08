//! Rows as JSON objects: one a line, or in an array.

use std::io::{self, BufRead, BufReader};

use droveway_workflow::{InputError, Workflow};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::{BatchFile, Row, Rows};
use crate::{Error, Result};

pub fn lines<'a>(file: &'a BatchFile, workflow: &'a Workflow) -> Result<Rows<'a>> {
    let row = |(number, line): (u64, io::Result<String>)| -> Option<Row> {
        let line = match line {
            Ok(line) => line,
            Err(cause) => return Some((number, Err(cause.to_string()))),
        };
        let json = line.trim_start_matches('\u{feff}');
        (!json.trim().is_empty()).then(|| (number, inputs(file, workflow, json)))
    };
    Ok(Box::new((1..).zip(BufReader::new(file.file()?).lines()).filter_map(row)))
}

pub fn array<'a>(file: &'a BatchFile, workflow: &'a Workflow) -> Result<Rows<'a>> {
    let text = io::read_to_string(file.file()?).map_err(|cause| file.unreadable(cause))?;
    let items: Vec<&RawValue> = serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|cause| Error::input(format!("{} is not a JSON array: {cause}", file.name)))?;
    let mut line = 1;
    let mut counted_to = 0;
    let mut places = Vec::new();
    for item in items {
        let start = item.get().as_ptr().addr() - text.as_ptr().addr();
        line += text[counted_to..start].matches('\n').count() as u64;
        counted_to = start;
        places.push((line, start..start + item.get().len()));
    }
    Ok(Box::new(places.into_iter().map(move |(line, place)| (line, inputs(file, workflow, &text[place])))))
}

fn inputs(file: &BatchFile, workflow: &Workflow, json: &str) -> Result<Map<String, Value>, String> {
    let read = workflow.inputs_from_json(json, |name| file.ignores(name));
    read.map_err(|error| match &error {
        InputError::Unknown { name, .. } => format!("{error}; `--ignore-column '{name}'` leaves it out"),
        InputError::NotAnObject(_) if json.trim().contains('\r') && !json.contains('\n') => {
            "its lines end in CR alone; save it with LF or CRLF".to_owned()
        }
        _ => error.to_string().replace(" at line 1 column ", " at column "),
    })
}

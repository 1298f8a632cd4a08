//! Reads the inputs of a batch from JSON Lines or CSV, a row at a time.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use droveway_workflow::Workflow;
use serde_json::{Map, Value};

use crate::{Error, Result};

const SEPARATORS: [u8; 4] = *b",;\t|";

/// The line that a row starts on, and its inputs or what is wrong with them.
pub type Row = (u64, Result<Map<String, Value>, String>);

pub struct BatchFile {
    pub name: String,
    path: PathBuf,
    is_csv: bool,
    /// Holds what came from a pipe, as the file is read twice.
    _copy: Option<tempfile::NamedTempFile>,
}

impl BatchFile {
    /// `-` is JSON Lines on stdin.
    pub fn open(path: &Path) -> Result<Self> {
        let name = if path == "-" { "stdin".to_owned() } else { path.display().to_string() };
        let is_csv = path
            .extension()
            .is_some_and(|ending| ending.eq_ignore_ascii_case("csv") || ending.eq_ignore_ascii_case("tsv"));
        if path.is_file() {
            return Ok(Self { name, path: path.to_owned(), is_csv, _copy: None });
        }
        let copy = tempfile::NamedTempFile::new().and_then(|mut copy| {
            if path == "-" {
                io::copy(&mut io::stdin(), &mut copy)
            } else {
                io::copy(&mut File::open(path)?, &mut copy)
            }
            .map(|_| copy)
        });
        let copy = copy.map_err(|cause| Error::input(format!("cannot read {name}: {cause}")))?;
        Ok(Self { name, path: copy.path().to_owned(), is_csv, _copy: Some(copy) })
    }

    /// Empty rows are passed over. A fault that concerns the whole file is an error.
    pub fn rows<'a>(&self, workflow: &'a Workflow) -> Result<Box<dyn Iterator<Item = Row> + 'a>> {
        if !self.is_csv {
            return Ok(Box::new(json_lines(self.file()?)));
        }
        // The separator is the one under which the header names the most inputs.
        let mut readings = Vec::new();
        for separator in SEPARATORS {
            let mut records = Records::new(self.file()?, separator);
            let Some((line, header)) = records.next() else { return Ok(Box::new(std::iter::empty())) };
            let header = header.map_err(|cause| Error::input(format!("{}:{line}: {cause}", self.name)))?;
            let header: Vec<String> = header.iter().map(|name| name.trim().to_owned()).collect();
            let known = header.iter().filter(|name| workflow.check_input_name(name).is_ok()).count();
            readings.push(((known, header.len()), line, header, records));
        }
        let Some((_, line, header, records)) = readings.into_iter().rev().max_by_key(|reading| reading.0) else {
            return Ok(Box::new(std::iter::empty()));
        };
        for (index, name) in header.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
            if name.contains('\r') {
                return Err(Error::input(format!("{}: its lines end in CR alone; save it with LF or CRLF", self.name)));
            }
            let twice = header[..index].contains(name).then(|| format!("the column `{name}` comes twice"));
            if let Some(cause) = workflow.check_input_name(name).err().map(|error| error.to_string()).or(twice) {
                return Err(Error::input(format!(
                    "{}:{line}: {cause}\nThe first row must be the header, which names an input for each column.",
                    self.name
                )));
            }
        }
        Ok(Box::new(records.map(move |(line, cells)| (line, cells.and_then(|cells| typed(workflow, &header, &cells))))))
    }

    fn file(&self) -> Result<File> {
        File::open(&self.path).map_err(|cause| Error::input(format!("cannot read {}: {cause}", self.name)))
    }
}

fn json_lines(file: File) -> impl Iterator<Item = Row> {
    (1..).zip(BufReader::new(file).lines()).filter_map(|(number, line)| {
        let line = match line {
            Ok(line) => line,
            Err(cause) => return Some((number, Err(cause.to_string()))),
        };
        let json = Some(line.trim_start_matches('\u{feff}')).filter(|json| !json.trim().is_empty())?;
        let not_an_object = |cause: serde_json::Error| {
            format!("it is not a JSON object: {}", cause.to_string().replace(" at line 1 column ", " at column "))
        };
        Some((number, serde_json::from_str(json).map_err(not_an_object)))
    })
}

fn typed(workflow: &Workflow, header: &[String], cells: &[String]) -> Result<Map<String, Value>, String> {
    let named = header.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
    let is_stray =
        |(index, cell): (usize, &String)| !cell.trim().is_empty() && header.get(index).is_none_or(String::is_empty);
    if cells.len() < named {
        return Err(format!("it ends after cell {}, and the header has {named}", cells.len()));
    }
    if let Some(index) = cells.iter().enumerate().position(is_stray) {
        return Err(format!(
            "its cell {} has no column in the header; a cell that holds the separator needs quotes",
            index + 1
        ));
    }
    let mut inputs = Map::new();
    for (name, cell) in header.iter().zip(cells).filter(|(name, _)| !name.is_empty()) {
        inputs.extend(
            workflow.input_from_cell(name, cell).map_err(|error| error.to_string())?.map(|value| (name.clone(), value)),
        );
    }
    Ok(inputs)
}

/// The rows of a CSV file that are not empty, each with the line that it starts on.
struct Records(csv::Reader<io::Chain<File, &'static [u8]>>, u64);

impl Records {
    fn new(file: File, separator: u8) -> Self {
        // When every record ends in `\n`, the reader's position tells the true line; by default, CRLF puts it one off.
        let terminator = csv::Terminator::Any(b'\n');
        let end = file.metadata().map_or(u64::MAX, |file| file.len() + 2);
        Self(
            csv::ReaderBuilder::new()
                .delimiter(separator)
                .has_headers(false)
                .flexible(true)
                .terminator(terminator)
                .from_reader(file.chain(&b"\n\n"[..])),
            end,
        )
    }
}

impl Iterator for Records {
    type Item = (u64, Result<Vec<String>, String>);

    fn next(&mut self) -> Option<Self::Item> {
        let mut record = csv::ByteRecord::new();
        loop {
            let read = self.0.read_byte_record(&mut record);
            let newlines = record.as_slice().iter().filter(|byte| **byte == b'\n').count() as u64;
            // Only a quote that is never closed takes in both the newlines that were added to the end.
            let is_unclosed = self.0.position().byte() == self.1 && !record.is_empty();
            let line = self.0.position().line().saturating_sub(newlines + u64::from(!is_unclosed));
            match read {
                Err(cause) => return Some((line, Err(cause.to_string()))),
                Ok(false) => return None,
                Ok(true) if is_unclosed => {
                    return Some((line, Err("a quote opens here and is never closed".to_owned())));
                }
                Ok(true) if record.as_slice().trim_ascii().is_empty() => {}
                Ok(true) => {
                    let last = record.len() - 1;
                    let cells = record.iter().enumerate().map(|(index, cell)| {
                        if index == last { cell.strip_suffix(b"\r").unwrap_or(cell) } else { cell }
                    });
                    let cells = cells.map(|cell| String::from_utf8(cell.to_vec())).collect::<Result<_, _>>();
                    return Some((
                        line,
                        cells.map_err(|_| "it is not UTF-8 text; save the file as \"CSV UTF-8\"".to_owned()),
                    ));
                }
            }
        }
    }
}

//! Splits a table's text into rows of cells.

use std::io::{self, Read};

use super::BatchFile;
use crate::Result;

/// The rows that are not empty, each with the line that it starts on.
pub struct Records {
    reader: csv::Reader<io::Chain<Box<dyn Read>, &'static [u8]>>,
    /// The position after the two newlines that are added to the text.
    end: u64,
}

impl Records {
    pub fn of(file: &BatchFile, separator: u8) -> Result<Self> {
        let opened = file.file()?;
        let size = opened.metadata().map_err(|cause| file.unreadable(cause))?.len();
        Ok(Self::new(Box::new(opened), size, separator))
    }

    pub fn new(text: Box<dyn Read>, size: u64, separator: u8) -> Self {
        let reader = csv::ReaderBuilder::new()
            .delimiter(separator)
            .has_headers(false)
            .flexible(true)
            // When every record ends in `\n`, the reader's position tells the true line; by default, CRLF puts it one off.
            .terminator(csv::Terminator::Any(b'\n'))
            .from_reader(text.chain(&b"\n\n"[..]));
        Self { reader, end: size + 2 }
    }
}

impl Iterator for Records {
    type Item = (u64, Result<Vec<String>, String>);

    fn next(&mut self) -> Option<Self::Item> {
        let mut record = csv::ByteRecord::new();
        loop {
            let read = self.reader.read_byte_record(&mut record);
            let newlines = record.as_slice().iter().filter(|byte| **byte == b'\n').count() as u64;
            // Only a quote that is never closed takes in both the newlines that were added to the end.
            let is_unclosed = self.reader.position().byte() == self.end && !record.is_empty();
            let line = self.reader.position().line().saturating_sub(newlines + u64::from(!is_unclosed));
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

/// Takes out the spaces around each cell. The CSV reader would keep them, and miss a quote that follows one.
pub fn without_padding(text: &[u8], separator: u8) -> Vec<u8> {
    let mut kept = Vec::with_capacity(text.len());
    let mut cell_start = 0;
    let mut is_quoted = false;
    for &byte in text {
        if byte == b'"' && kept.get(cell_start).is_none_or(|first| *first == b'"') {
            is_quoted = !is_quoted;
        }
        let ends_the_cell = !is_quoted && [separator, b'\r', b'\n'].contains(&byte);
        if ends_the_cell {
            let padding = kept[cell_start..].iter().rev().take_while(|byte| **byte == b' ').count();
            kept.truncate(kept.len() - padding);
            cell_start = kept.len() + 1;
        }
        if byte != b' ' || kept.len() > cell_start {
            kept.push(byte);
        }
    }
    kept
}

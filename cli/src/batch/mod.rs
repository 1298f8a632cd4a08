//! Reads the inputs of a batch from JSON or a table, a row at a time.

mod decimals;
mod header;
mod json;
mod records;
mod table;

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

use droveway_workflow::Workflow;
use serde_json::{Map, Value};

use crate::{Error, Result};

/// The line that a row starts on, and its inputs or what is wrong with them.
pub type Row = (u64, Result<Map<String, Value>, String>);
type Rows<'a> = Box<dyn Iterator<Item = Row> + 'a>;

pub struct BatchFile {
    pub name: String,
    pub path: PathBuf,
    /// In lower case.
    extension: String,
    ignored_columns: Vec<String>,
    /// Holds what came from a pipe, as the file is read more than once.
    _copy: Option<tempfile::NamedTempFile>,
}

impl BatchFile {
    /// `-` is stdin.
    pub fn open(path: &Path, ignored_columns: &[String]) -> Result<Self> {
        let file = Self {
            name: if path == "-" { "stdin".to_owned() } else { path.display().to_string() },
            path: path.to_owned(),
            extension: path.extension().unwrap_or_default().to_string_lossy().to_lowercase(),
            ignored_columns: ignored_columns.iter().map(|name| name.to_lowercase()).collect(),
            _copy: None,
        };
        if path.is_file() {
            return Ok(file);
        }
        let copy = copy_of(path).map_err(|cause| file.unreadable(cause))?;
        Ok(Self { path: copy.path().to_owned(), _copy: Some(copy), ..file })
    }

    /// Empty rows are passed over. A fault that concerns the whole file is an error.
    pub fn rows<'a>(&'a self, workflow: &'a Workflow) -> Result<Rows<'a>> {
        match (self.extension.as_str(), self.first_mark()?) {
            ("csv" | "tsv", _) => table::rows(self, workflow),
            (_, Some(b'[')) => json::array(self, workflow),
            (_, Some(b'{')) | ("json" | "jsonl" | "ndjson", _) => json::lines(self, workflow),
            _ => table::rows(self, workflow),
        }
    }

    /// The first byte that is neither white space nor part of a byte order mark.
    fn first_mark(&self) -> Result<Option<u8>> {
        let is_blank = |byte: &u8| byte.is_ascii_whitespace() || "\u{feff}".as_bytes().contains(byte);
        let mut bytes = BufReader::new(self.file()?).bytes();
        bytes.find(|byte| !byte.as_ref().is_ok_and(is_blank)).transpose().map_err(|cause| self.unreadable(cause))
    }

    fn ignores(&self, column: &str) -> bool {
        !self.ignored_columns.is_empty() && self.ignored_columns.contains(&column.to_lowercase())
    }

    fn file(&self) -> Result<File> {
        File::open(&self.path).map_err(|cause| self.unreadable(cause))
    }

    fn unreadable(&self, cause: io::Error) -> Error {
        Error::input(format!("cannot read {}: {cause}", self.name))
    }
}

fn copy_of(pipe: &Path) -> io::Result<tempfile::NamedTempFile> {
    let mut copy = tempfile::NamedTempFile::new()?;
    if pipe == "-" { io::copy(&mut io::stdin(), &mut copy) } else { io::copy(&mut File::open(pipe)?, &mut copy) }?;
    Ok(copy)
}

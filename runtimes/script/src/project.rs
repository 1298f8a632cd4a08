//! The files that a script sees, and the record of what it has changed.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use droveway_runtime_api::{Folder, Refusal};
use serde_json::{Map, Value, json};

use crate::office;

#[derive(Default)]
pub struct Changes {
    /// By a script's own calls.
    pub written: BTreeSet<PathBuf>,
    /// The folders that `ooxml_unpack` has emptied and filled.
    pub unpacked: BTreeSet<PathBuf>,
}

pub struct Project {
    pub folder: Folder,
    /// Other folders, which absolute paths may read.
    readable: Vec<Folder>,
    /// Where Office files are unpacked unless the caller says.
    pub unpack_root: PathBuf,
    pub changes: RefCell<Changes>,
    /// The Office files that the script has read. What it makes of them may keep their faults.
    templates: RefCell<BTreeSet<String>>,
}

impl Project {
    pub fn new(folder: Folder, readable: Vec<Folder>, unpack_root: PathBuf) -> Self {
        Self { folder, readable, unpack_root, changes: RefCell::default(), templates: RefCell::default() }
    }

    fn holding(&self, path: &str) -> &Folder {
        let holds = |folder: &&Folder| Path::new(path).is_absolute() && folder.relative(path).is_ok();
        self.readable.iter().find(holds).unwrap_or(&self.folder)
    }

    pub fn read(&self, path: &str) -> Result<Vec<u8>, Refusal> {
        let content = self.holding(path).read(path)?;
        if office::has_extension(path, &office::EXTENSIONS) {
            self.templates.borrow_mut().insert(path.to_owned());
        }
        Ok(content)
    }

    pub fn stat(&self, path: &str) -> Result<Value, Refusal> {
        let folder = self.holding(path);
        let found = folder.dir().metadata(folder.relative(path)?).map_err(Refusal::of_io("look at", path))?;
        let modified = found.modified().ok().and_then(|time| time.into_std().duration_since(UNIX_EPOCH).ok());
        Ok(
            json!({"size": found.len(), "isDir": found.is_dir(), "mtimeMs": modified.unwrap_or_default().as_millis() as u64}),
        )
    }

    pub fn exists(&self, path: &str) -> bool {
        self.holding(path).exists(path)
    }

    pub fn list(&self, path: &str) -> Result<Value, Refusal> {
        let is_hidden =
            |name: &str| ["node_modules", "target"].contains(&name) || name.starts_with('.') || name.starts_with("~$");
        let shown = self.holding(path).list(path)?.into_iter().filter(|entry| !is_hidden(&entry.name));
        Ok(shown.map(|entry| json!({"name": entry.name, "is_dir": entry.is_dir})).collect())
    }

    pub fn make_folder(&self, path: &str) -> Result<(), Refusal> {
        self.folder.dir().create_dir_all(self.folder.relative(path)?).map_err(Refusal::of_io("make", path))
    }

    /// An Office file is refused if Office would not open it.
    pub fn write(&self, path: &str, content: &[u8]) -> Result<(), Refusal> {
        if office::has_extension(path, &office::EXTENSIONS) {
            let of_template = |path: &String| Some(office::faults_of(path, &self.holding(path).read(path).ok()?));
            let earlier = || self.templates.borrow().iter().filter_map(of_template).flatten().collect();
            office::check(path, content, earlier)?;
        }
        self.write_unchecked(path, content)
    }

    pub fn write_unchecked(&self, path: &str, content: &[u8]) -> Result<(), Refusal> {
        let written = self.folder.write(path, content)?;
        self.changes.borrow_mut().written.insert(written);
        Ok(())
    }

    /// The findings on each Word file that was written.
    pub fn style_warnings(&self) -> Map<String, Value> {
        let check = |path: &PathBuf| {
            let findings = office::style_findings(&self.folder.read(path).ok()?)?;
            (!findings.is_empty()).then(|| (path.display().to_string(), json!(findings)))
        };
        let changes = self.changes.borrow();
        changes.written.iter().filter(|path| office::has_extension(path, &["docx"])).filter_map(check).collect()
    }

    /// The answer of `skill_run` for a script that gave this result.
    pub fn reply(&self, result: &str) -> Result<Value, Refusal> {
        droveway_workflow::json::check_digits(result).map_err(Refusal::new)?;
        let result: Value = serde_json::from_str(result).map_err(Refusal::new)?;
        let mut reply = json!({"result": result});
        let written = &self.changes.borrow().written;
        if !written.is_empty() {
            reply["written_paths"] = written.iter().map(|path| path.display().to_string()).collect();
        }
        if let Some(warnings) = Some(self.style_warnings()).filter(|warnings| !warnings.is_empty()) {
            reply["style_warnings"] = warnings.into();
            reply["style_hint"] =
                json!("The files were written. To mend these points, patch the script and run it again.");
        }
        Ok(reply)
    }
}

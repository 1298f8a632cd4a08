//! `fs_patch`: exact replacements in a text file, all or none.

use droveway_runtime_api::Refusal;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::project::Project;

#[derive(Deserialize)]
pub struct Patch {
    path: String,
    edits: Vec<Edit>,
}

#[derive(Deserialize)]
struct Edit {
    old: String,
    new: String,
    #[serde(default)]
    replace_all: bool,
}

pub fn apply(project: &Project, Patch { path, edits }: Patch) -> Result<Value, Refusal> {
    if edits.is_empty() {
        return Err(Refusal::new("`edits` is empty"));
    }
    let mut text = project.folder.read_text(&path)?;
    let mut missed = Vec::new();
    for (index, Edit { old, new, replace_all }) in edits.iter().enumerate() {
        if old.is_empty() || old == new {
            return Err(Refusal(format!("edits[{index}]: `old` must not be empty, and must differ from `new`")));
        }
        // Two matches may overlap, as `aa` does in `aaa`.
        match (text.find(old), text.rfind(old)) {
            (None, _) => missed.push(json!({"index": index, "old": old, "reason": "not found"})),
            (first, last) if first == last || *replace_all => text = text.replace(old, new),
            _ => missed.push(json!({"index": index, "old": old, "reason": "multiple matches"})),
        }
    }
    if !missed.is_empty() {
        return Ok(json!({"path": path, "applied": 0, "missed": missed}));
    }
    project.write(&path, text.as_bytes())?;
    Ok(json!({"path": path, "applied": edits.len()}))
}

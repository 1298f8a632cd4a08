//! Existing Office files: unpacking, checking and packing.

mod package;
pub mod plain;
mod rules;
mod style;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Cursor;
use std::path::{Path, PathBuf};

use calamine::{Reader, Xlsx};
use droveway_runtime_api::Refusal;
use serde::Deserialize;
use serde_json::{Value, json};

pub use package::Package;
pub use style::style_findings;

use crate::project::Project;

pub fn has_extension(path: impl AsRef<Path>, extensions: &[&str]) -> bool {
    path.as_ref().extension().is_some_and(|own| extensions.iter().any(|extension| own.eq_ignore_ascii_case(extension)))
}

#[derive(Deserialize)]
pub struct Unpack {
    path: String,
    out_dir: Option<PathBuf>,
    merge_runs: Option<bool>,
}

#[derive(Deserialize)]
pub struct Pack {
    dir: String,
    out_path: String,
}

pub fn unpack(project: &Project, Unpack { path, out_dir, merge_runs }: Unpack) -> Result<Value, Refusal> {
    if has_extension(&path, &["doc", "ppt", "xls"]) {
        return Err(Refusal(format!("{path} has an old binary format; save it as .docx, .pptx or .xlsx first")));
    }
    let package = Package::read(&path, &project.read(&path)?)?;
    let folder = &project.folder;
    let source = folder.resolved(&path).unwrap_or(path.clone().into());
    let mut key = DefaultHasher::new();
    source.hash(&mut key);
    let own = project.unpack_root.join(format!("{:08x}", key.finish() as u32));
    let target = folder.resolved(out_dir.as_ref().unwrap_or(&own))?;
    match (folder.exists(&target), out_dir.is_some()) {
        (false, _) => {}
        (true, false) => {
            return Err(Refusal(format!("{path} is already unpacked in {}; go on editing it there", own.display())));
        }
        _ if source.starts_with(&target) || !folder.dir().is_dir(&target) => {
            return Err(Refusal(format!("`out_dir` is emptied, so it must be a folder that does not hold {path}")));
        }
        _ => folder.remove(&target)?,
    }
    for (name, content) in &package.parts {
        match str::from_utf8(content) {
            // As entities they can be told from straight quotes, and survive any editor.
            Ok(text) if name.ends_with("/document.xml") && merge_runs != Some(false) => {
                let escape = |text: String, quote: char| text.replace(quote, &format!("&#x{:X};", quote as u32));
                folder
                    .write(target.join(name), ['“', '”', '‘', '’'].into_iter().fold(text.to_owned(), escape).as_bytes())
            }
            _ => folder.write(target.join(name), content),
        }?;
    }
    let answer = json!({"out_dir": target, "parts": package.entries});
    project.changes.borrow_mut().unpacked.insert(target);
    Ok(answer)
}

pub fn pack(project: &Project, Pack { dir, out_path }: Pack) -> Result<Value, Refusal> {
    let read = |name: PathBuf| Ok((name.display().to_string(), project.folder.read(Path::new(&dir).join(name))?));
    let parts = project.folder.files_beneath(&dir)?.into_iter().map(read).collect::<Result<_, Refusal>>()?;
    let package = Package { parts, entries: 0 };
    if let Some(violations) = Some(rules::violations(&package)).filter(|found| !found.is_empty()) {
        return Err(Refusal(format!("{out_path} was not written, as {dir} is not valid:\n{}", violations.join("\n"))));
    }
    let bytes = package.zip().map_err(|cause| Refusal(format!("cannot pack {out_path}: {cause}")))?;
    Package::read(&out_path, &bytes)?;
    if has_extension(&out_path, &["xlsx", "xlsm"]) {
        Xlsx::new(Cursor::new(&bytes)).map_err(|cause| Refusal(format!("{out_path} would not open: {cause}")))?;
    }
    project.write(&out_path, &bytes)?;
    Ok(json!({"path": out_path}))
}

#[cfg(test)]
mod tests;

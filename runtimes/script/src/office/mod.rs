//! Existing Office files: unpacking, checking and packing.

mod package;
pub mod plain;
mod rules;
mod runs;
mod style;

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Cursor;
use std::path::{Path, PathBuf};

use calamine::{Reader, Xlsx};
use droveway_runtime_api::Refusal;
use serde::Deserialize;
use serde_json::{Value, json};

pub use package::Package;
pub use style::style_findings;

use self::rules::Fault;
use crate::project::Project;

pub const EXTENSIONS: [&str; 9] = ["docx", "docm", "dotx", "xlsx", "xlsm", "xltx", "pptx", "pptm", "potx"];
/// In an unpacked folder, it lists what was wrong with the file before. It is not packed.
const EARLIER_FAULTS: &str = ".faults.json";
const REPORTED_MAX: usize = 20;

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
    /// The file that the folder came from.
    original: Option<String>,
}

fn faults_in(name: &str, package: &Package, bytes: &[u8]) -> Vec<Fault> {
    let mut faults = rules::faults(package);
    if has_extension(name, &["xlsx", "xlsm"])
        && let Err(cause) = Xlsx::new(Cursor::new(bytes))
    {
        faults.push(Fault::of_part("xl/workbook.xml", "sml.open.01", format!("the workbook would not open: {cause}")));
    }
    faults
}

/// The keys of an Office file's faults.
pub fn faults_of(name: &str, bytes: &[u8]) -> Vec<String> {
    match Package::read(name, bytes) {
        Ok(package) => faults_in(name, &package, bytes).iter().map(Fault::key).collect(),
        // Such as one with a password. Only a copy is excused.
        Err(_) => vec![key_of_content(bytes)],
    }
}

fn key_of_content(bytes: &[u8]) -> String {
    let mut key = DefaultHasher::new();
    bytes.hash(&mut key);
    key.finish().to_string()
}

/// `earlier` gives the keys of the faults that it may have, each as often as it may.
pub fn check(name: &str, bytes: &[u8], earlier: impl FnOnce() -> Vec<String>) -> Result<(), Refusal> {
    match Package::read(name, bytes) {
        Ok(package) => refuse_new_faults(name, &package, bytes, earlier),
        Err(_) if earlier().contains(&key_of_content(bytes)) => Ok(()),
        Err(cause) => Err(Refusal(format!("{cause}; it was not written"))),
    }
}

fn refuse_new_faults(
    name: &str,
    package: &Package,
    bytes: &[u8],
    earlier: impl FnOnce() -> Vec<String>,
) -> Result<(), Refusal> {
    let mut faults = faults_in(name, package, bytes);
    if !faults.is_empty() {
        let mut excused = HashMap::<String, usize>::new();
        for key in earlier() {
            *excused.entry(key).or_default() += 1;
        }
        faults.retain(|fault| excused.get_mut(&fault.key()).filter(|left| **left > 0).map(|left| *left -= 1).is_none());
    }
    if faults.is_empty() {
        return Ok(());
    }
    let lines: Vec<_> = faults.iter().take(REPORTED_MAX).map(|fault| fault.described(package)).collect();
    Err(Refusal(format!("{name} was not written, as it is not valid:\n{}", lines.join("\n"))))
}

/// In the form in which text can be found and patched.
fn editable(name: &str, xml: &str) -> String {
    let merged = runs::merged(xml);
    if !name.ends_with("/document.xml") {
        return merged;
    }
    // As entities they can be told from straight quotes, and survive any editor.
    let escape = |text: String, quote: char| text.replace(quote, &format!("&#x{:X};", quote as u32));
    ['“', '”', '‘', '’'].into_iter().fold(merged, escape)
}

pub fn unpack(project: &Project, Unpack { path, out_dir, merge_runs }: Unpack) -> Result<Value, Refusal> {
    if has_extension(&path, &["doc", "ppt", "xls"]) {
        return Err(Refusal(format!("{path} has an old binary format; save it as .docx, .pptx or .xlsx first")));
    }
    let bytes = project.read(&path)?;
    let package = Package::read(&path, &bytes)?;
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
        let holds_runs = has_extension(name, &["xml"]) && ["word/", "ppt/"].iter().any(|start| name.starts_with(start));
        match str::from_utf8(content) {
            Ok(xml) if holds_runs && merge_runs != Some(false) => {
                folder.write(target.join(name), editable(name, xml).as_bytes())
            }
            _ => folder.write(target.join(name), content),
        }?;
    }
    let faults: Vec<_> = faults_in(&path, &package, &bytes).iter().map(Fault::key).collect();
    if !faults.is_empty() {
        folder.write(target.join(EARLIER_FAULTS), json!(faults).to_string().as_bytes())?;
    }
    let answer = json!({"out_dir": target, "parts": package.entries});
    project.changes.borrow_mut().unpacked.insert(target);
    Ok(answer)
}

pub fn pack(project: &Project, Pack { dir, out_path, original }: Pack) -> Result<Value, Refusal> {
    let read = |name: PathBuf| Ok((name.display().to_string(), project.folder.read(Path::new(&dir).join(name))?));
    let parts = project.folder.files_beneath(&dir)?.into_iter().map(read).collect::<Result<_, Refusal>>()?;
    let mut package = Package { parts, entries: 0 };
    let listed = package.parts.remove(EARLIER_FAULTS).and_then(|listed| serde_json::from_slice(&listed).ok());
    let earlier = match (listed, original) {
        (None, Some(original)) => project.read(&original).map(|bytes| faults_of(&original, &bytes)).unwrap_or_default(),
        (listed, _) => listed.unwrap_or_default(),
    };
    let bytes = package.zip().map_err(|cause| Refusal(format!("cannot pack {out_path}: {cause}")))?;
    refuse_new_faults(&out_path, &package, &bytes, || earlier)?;
    Package::read(&out_path, &bytes)?;
    project.write_unchecked(&out_path, &bytes)?;
    Ok(json!({"path": out_path}))
}

#[cfg(test)]
mod tests;

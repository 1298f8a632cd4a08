//! The tools that read, list, search and delete.

use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use droveway_runtime_api::{Folder, Refusal};
use droveway_workflow::conversation::data::Image;
use droveway_workflow::conversation::text;
use droveway_workflow::mask::Mask;
use globset::GlobBuilder;
use regex_lite::Regex;
use serde_json::{Value, json};

use super::Result;
use crate::{cut, shortened};

const READ_BYTES_MAX: usize = 256 << 10;
const AGENTS_MD_BYTES_MAX: usize = 32 << 10;
const LISTED_MAX: usize = 500;
const SEARCHED_BYTES_MAX: u64 = 2 << 20;

fn count(arguments: &Value, key: &str, usual: usize) -> usize {
    arguments[key].as_f64().map_or(usual, |count| count as usize).max(1)
}

/// Of a file: the lines from `first` on as `show` makes them, as many as fit; how many those are; and how many it has.
fn window(
    folder: &Folder,
    path: &Path,
    (first, limit, bytes): (usize, usize, usize),
    show: impl Fn(usize, &str) -> String,
) -> Result<(String, usize, usize)> {
    let unreadable = Refusal::of_io("read", path);
    let file = folder.dir().open(folder.relative(path)?).map_err(&unreadable)?;
    let mut shown = String::new();
    let mut taken = 0;
    let mut total = 0;
    for line in BufReader::new(file).split(b'\n') {
        let line = line.map_err(&unreadable)?;
        if line.contains(&0) {
            return Err(Refusal(format!("{} is not a text file", path.display())));
        }
        total += 1;
        if total == first + taken && taken < limit {
            let line = show(total, String::from_utf8_lossy(&line).trim_end_matches('\r'));
            if taken == 0 || shown.len() + line.len() <= bytes {
                shown += &line[..line.floor_char_boundary(bytes)];
                taken += 1;
            }
        }
    }
    if first > total.max(1) {
        return Err(Refusal(format!(
            "the offset {first} is past the end of {}, which has {total} lines",
            path.display()
        )));
    }
    Ok((shown, taken, total))
}

/// The start of a file.
fn head(folder: &Folder, path: &str, bytes: usize) -> Result<Vec<u8>> {
    let mut head = Vec::new();
    let file = folder.dir().open(folder.relative(path)?);
    file.and_then(|file| file.take(bytes as u64).read_to_end(&mut head)).map_err(Refusal::of_io("read", path))?;
    Ok(head)
}

/// Empty if there is none.
pub fn agents_md(folder: &Folder, mask: &Mask) -> Result {
    if !folder.dir().is_file("AGENTS.md") {
        return Ok(json!(""));
    }
    let head = head(folder, "AGENTS.md", 2 * AGENTS_MD_BYTES_MAX)?;
    let text = mask.text(String::from_utf8_lossy(&head).trim_start_matches('\u{feff}').trim());
    let shown = &text[..text.floor_char_boundary(AGENTS_MD_BYTES_MAX)];
    Ok(json!(if shown == text {
        text.clone()
    } else {
        format!("{shown}\n[It goes on. Read the rest with read_file.]")
    }))
}

/// `None` unless the file is an image that a model can be shown.
fn read_image(folder: &Folder, path: &str) -> Result<Option<Value>> {
    // A text may well begin with GIF, but holds no NUL.
    let start = head(folder, path, 64)?;
    if Image::media_type_of(&start).is_none() || !start.contains(&0) {
        return Ok(None);
    }
    let content = head(folder, path, Image::BYTES_MAX + 1)?;
    let too_large =
        |_| Refusal(format!("{path} is over {} bytes, the limit for an image; scale it down", Image::BYTES_MAX));
    let image = Image::new(&content).map_err(too_large)?;
    Ok(Some(json!({"image": image.media_type, ".images": [image]})))
}

pub fn read(folder: &Folder, mask: &Mask, arguments: &Value) -> Result {
    if let Some(image) = read_image(folder, text(arguments, "path"))? {
        return Ok(image);
    }
    let first = count(arguments, "offset", 1);
    let width = count(arguments, "line_width", 2000);
    let show = |number, line: &str| format!("{number}\t{}\n", shortened(&mask.text(line), width));
    let (content, taken, total) = window(
        folder,
        text(arguments, "path").as_ref(),
        (first, count(arguments, "limit", 2000), READ_BYTES_MAX),
        show,
    )?;
    Ok(
        json!({"content": content, "total_lines": total, "next_offset": Some(first + taken).filter(|next| *next <= total)}),
    )
}

/// `read` and `write` of a staged workflow, which reach the stage's own folder and the shared one.
pub fn of_a_stage(folder: &Folder, mask: &Mask, writes: bool, arguments: &Value) -> Result {
    let given = text(arguments, "path");
    let own = Path::new(text(arguments, ".stage"));
    let path = folder
        .resolved(own.join(given))
        .ok()
        .filter(|path| path.starts_with(own) || path.starts_with("workspace/shared"));
    let path = path.ok_or_else(|| Refusal(format!("{given} is outside the stage's folder and the shared folder")))?;
    if writes {
        let content = text(arguments, "content");
        return folder
            .write(path, content.as_bytes())
            .map(|_| json!(format!("Wrote {} bytes to {given}", content.len())));
    }
    let first = count(arguments, "offset", 1);
    let limit = count(arguments, "limit", 200).min(200);
    let (content, taken, total) = window(folder, &path, (first, limit, 16 << 10), |_, line| mask.text(line) + "\n")?;
    Ok(json!(match first + taken {
        next if next <= total =>
            format!("{content}\n[Lines {first}-{} of {total}. Use offset={next} to continue.]", next - 1),
        _ => content.strip_suffix('\n').unwrap_or(&content).to_owned(),
    }))
}

pub fn list(folder: &Folder, path: &str) -> Result {
    let entries = folder.list(path)?;
    let describe = |entry: &droveway_runtime_api::Entry| json!({"name": entry.name, "path": folder.relative(Path::new(path).join(&entry.name)).ok(), "dir": entry.is_dir, "size": entry.size});
    Ok(
        json!({"entries": entries.iter().take(LISTED_MAX).map(describe).collect::<Value>(), "truncated": entries.len() > LISTED_MAX}),
    )
}

pub fn search(folder: &Folder, mask: &Mask, arguments: &Value) -> Result {
    let given = |key| Some(text(arguments, key)).filter(|text| !text.is_empty());
    // A pattern with no slash is for names, at any depth.
    let glob = given("pattern")
        .map(|glob| if glob.contains('/') { glob.trim_start_matches("./").to_owned() } else { format!("**/{glob}") });
    let glob =
        glob.map(|glob| GlobBuilder::new(&glob).literal_separator(true).build().map(|glob| glob.compile_matcher()));
    let glob = glob.transpose().map_err(Refusal::new)?;
    let query = given("query").map(Regex::new).transpose().map_err(Refusal::new)?;
    let is_wanted = |path: &PathBuf| {
        !path.iter().any(|step| step == ".git") && glob.as_ref().is_none_or(|glob| glob.is_match(path))
    };
    let paths = folder.files_beneath(".")?.into_iter().filter(is_wanted);
    let (key, limit, mut found): (_, _, Vec<Value>) = match &query {
        None if glob.is_none() => return Err(Refusal::new("give `pattern`, `query` or both")),
        None => ("paths", 200, paths.take(201).map(|path| json!(path.to_string_lossy())).collect()),
        Some(query) => {
            let matches = |path: PathBuf| {
                let is_small = folder.dir().metadata(&path).is_ok_and(|found| found.len() <= SEARCHED_BYTES_MAX);
                let content = is_small
                    .then(|| folder.read_text(&path).ok())
                    .flatten()
                    .filter(|text| !text.contains('\0'))
                    .unwrap_or_default();
                let lines = content.lines().zip(1..).filter(|(line, _)| query.is_match(line)).take(101);
                lines.map(|(line, number)| json!({"path": path.to_string_lossy(), "line": number, "text": cut(&mask.text(line), 200)})).collect::<Vec<_>>()
            };
            ("matches", 100, paths.flat_map(matches).take(101).collect())
        }
    };
    let truncated = found.len() > limit;
    found.truncate(limit);
    Ok(json!({key: found, "truncated": truncated}))
}

pub fn delete(folder: &Folder, path: &str, recursive: bool) -> Result {
    if !recursive && folder.dir().symlink_metadata(folder.relative(path)?).is_ok_and(|found| found.is_dir()) {
        return Err(Refusal(format!("{path} is a folder; set `recursive` to delete it")));
    }
    folder.remove(path).map(|()| json!({"deleted": path}))
}

/// Whether it is one of the long texts that Droveway keeps in the workspace, and no file of the user's own.
pub fn is_spilled(path: &Path) -> bool {
    let name = path.strip_prefix("spill").ok().and_then(|inner| inner.iter().next()?.to_str());
    name.is_some_and(|name| ["spawn", "trunc", "clear", ".keep"].contains(&name) || name.starts_with("transcript-"))
}

pub fn remove_spilled(folder: &Folder) -> Result<()> {
    let paths = folder.list("spill").into_iter().flatten().map(|entry| Path::new("spill").join(entry.name));
    paths.filter(|path| is_spilled(path)).try_for_each(|path| folder.remove(path))?;
    // It stays if it holds anything else.
    let _ = folder.dir().remove_dir("spill");
    Ok(())
}

pub fn wipe(folder: &Folder, within: &Path, keep: &[PathBuf]) -> Result<()> {
    for entry in folder.list(within)? {
        match within.join(entry.name) {
            path if keep.contains(&path) => {}
            path if entry.is_dir && keep.iter().any(|kept| kept.starts_with(&path)) => wipe(folder, &path, keep)?,
            path => folder.remove(path)?,
        }
    }
    Ok(())
}

/// Each folder is a skill, or holds skills.
pub fn skills(arguments: &Value) -> Result {
    let mut skills = Vec::new();
    for folder in crate::history::strings(&arguments["folders"]).map(|folder| Path::new("/src").join(folder)) {
        let inner = Folder::open(&folder)?.list(".")?.into_iter().map(|entry| folder.join(entry.name));
        for file in [folder.clone()]
            .into_iter()
            .chain(inner)
            .map(|folder| folder.join("SKILL.md"))
            .filter(|file| file.is_file())
        {
            let whole = std::fs::read_to_string(&file).map_err(Refusal::of_io("read", &file))?.replace("\r\n", "\n");
            let parts =
                whole.trim_start_matches('\u{feff}').strip_prefix("---\n").and_then(|rest| rest.split_once("\n---"));
            let (head, body) = parts.unwrap_or_default();
            let head: Value = serde_saphyr::from_str(head).unwrap_or_default();
            if text(&head, "name").is_empty() || text(&head, "description").is_empty() {
                return Err(Refusal(format!(
                    "{} needs `name` and `description` in its YAML front matter",
                    file.display()
                )));
            }
            skills.push(json!({"name": head["name"], "description": head["description"], "body": body.trim(), "folder": file.parent()}));
        }
    }
    Ok(skills.into())
}

//! Checkpoints of the workspace. A layer is a tar archive of what has changed, after a list of what is gone.
//!
//! Layers are made and applied in the container, so what they hold can harm nothing else.

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata};
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use ignore::WalkBuilder;
use serde_json::{Value, json};
use tar::{Archive, Builder, Header};

use super::{ROOT, Setup};

pub const LAYER_FILE: &str = "/droveway/layer";
const INDEX_FILE: &str = "/droveway/index";
const GONE: &str = "gone";
const NAMED_MAX: usize = 100;

/// By each path's bytes, what tells that it has changed.
type Index = BTreeMap<Vec<u8>, [i64; 4]>;

fn walk(root: &Path) -> impl Iterator<Item = (PathBuf, Metadata)> {
    let entries = WalkBuilder::new(root).standard_filters(false).sort_by_file_name(Ord::cmp).build().skip(1).flatten();
    entries.filter_map(move |entry| Some((entry.path().strip_prefix(root).ok()?.to_owned(), entry.metadata().ok()?)))
}

fn mark(path: &Path, found: &Metadata) -> (Vec<u8>, [i64; 4]) {
    let mark = if found.is_dir() {
        [found.mode().into(), 0, 0, 0]
    } else {
        [found.ino() as i64, found.size() as i64, found.ctime(), found.ctime_nsec()]
    };
    (path.as_os_str().as_encoded_bytes().to_vec(), mark)
}

fn save(index: &Index) -> io::Result<()> {
    fs::write(INDEX_FILE, serde_json::to_vec(&Vec::from_iter(index))?)
}

fn remove(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(_) => Ok(()),
    }
}

fn path_of(bytes: &[u8]) -> &Path {
    Path::new(<std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(bytes))
}

fn copy_entry(from: &Path, to: &Path, found: &Metadata) -> io::Result<()> {
    match found.file_type() {
        kind if kind.is_dir() => fs::create_dir(to),
        kind if kind.is_symlink() => std::os::unix::fs::symlink(from.read_link()?, to),
        _ => fs::copy(from, to).and_then(|_| File::open(to)?.set_modified(found.modified()?)),
    }
}

fn copy_beneath(from: &Path, to: &Path) -> io::Result<()> {
    walk(from).try_for_each(|(path, found)| copy_entry(&from.join(&path), &to.join(&path), &found))
}

/// Puts a protected path back as it began. Commands can tamper with a layer as it is made, so none is trusted with it.
fn reset(protected: &Path, seed: Option<&Path>) -> io::Result<()> {
    let root = Path::new(ROOT);
    let mut above: Vec<_> = protected.ancestors().skip(1).collect();
    above.reverse();
    let is_link = |folder: &Path, step: &Path| folder.join(step).is_symlink();
    if seed.is_some_and(|seed| above.iter().skip(1).any(|step| is_link(seed, step))) {
        // Its files lie elsewhere, under a name that is not protected.
        return Ok(());
    }
    above.iter().filter(|step| is_link(root, step)).try_for_each(|step| remove(&root.join(step)))?;
    let to = root.join(protected);
    remove(&to)?;
    let Some(from) = seed.map(|seed| seed.join(protected)) else { return Ok(()) };
    let Ok(found) = from.symlink_metadata() else { return Ok(()) };
    fs::create_dir_all(to.parent().unwrap_or(root))?;
    copy_entry(&from, &to, &found)?;
    if found.is_dir() { copy_beneath(&from, &to) } else { Ok(()) }
}

pub fn restore(setup: &Setup, arguments: &Value) -> io::Result<Value> {
    let root = Path::new(ROOT);
    let seed = setup.seed.as_ref().map(|seed| Path::new("/src").join(seed));
    if let Some(seed) = &seed {
        if !seed.is_dir() {
            return Err(io::Error::other(format!("`workspace` names {}, which is no folder", seed.display())));
        }
        copy_beneath(seed, root)?;
    }
    for name in (0..arguments["layers"].as_u64().unwrap_or(0)).map(|index| format!("/droveway/layer-{index}")) {
        for entry in Archive::new(BufReader::new(File::open(&name)?)).entries()? {
            let mut entry = entry?;
            let path = Path::new("/").join(entry.path()?);
            if path == Path::new("/").join(GONE) {
                match serde_json::from_reader::<_, Option<Vec<Vec<u8>>>>(entry)? {
                    Some(gone) => gone.iter().try_for_each(|path| remove(&root.join(path_of(path))))?,
                    None => fs::read_dir(root)?.try_for_each(|entry| remove(&entry?.path()))?,
                }
            } else if !(entry.header().entry_type().is_dir()
                && path.symlink_metadata().is_ok_and(|found| found.is_dir()))
            {
                remove(&path).and_then(|()| fs::create_dir_all(path.parent().unwrap_or(root)))?;
                entry.unpack(&path)?;
            }
        }
        fs::remove_file(name)?;
    }
    let is_of_a_repository = |path: &Path| {
        let mut repositories = setup.repos.keys().map(|name| Path::new("repos").join(name));
        repositories.any(|repository| repository.starts_with(path) || path.starts_with(repository))
    };
    for protected in setup.protected.iter().map(Path::new).filter(|path| !is_of_a_repository(path)) {
        reset(protected, seed.as_deref())?;
    }
    save(&walk(root).map(|(path, found)| mark(&path, &found)).collect()).map(|()| json!({}))
}

/// The first path that is protected, or is in the way of one, and has changed since `before`.
fn touched(setup: &Setup, before: &Index, exempt: Option<&Path>) -> Option<PathBuf> {
    if setup.protected.is_empty() {
        return None;
    }
    let now: Index = walk(ROOT.as_ref()).map(|(path, found)| mark(&path, &found)).collect();
    let changed = now.keys().chain(before.keys()).filter(|key| now.get(*key) != before.get(*key));
    let is_protected = |path: &Path| {
        let is_no_folder = || Path::new(ROOT).join(path).symlink_metadata().is_ok_and(|found| !found.is_dir());
        let mut protected = setup.protected.iter().map(Path::new);
        protected.any(|protected| path.starts_with(protected) || (protected.starts_with(path) && is_no_folder()))
    };
    // A repository is cloned only once. After that, only its `.git` is Droveway's to change.
    let exempt =
        exempt.filter(|exempt| exempt.ends_with(".git") || !before.contains_key(exempt.as_os_str().as_encoded_bytes()));
    let is_exempt = |path: &Path| exempt.is_some_and(|exempt| path.starts_with(exempt) || exempt.starts_with(path));
    changed.map(|key| path_of(key)).find(|path| is_protected(path) && !is_exempt(path)).map(Path::to_owned)
}

pub fn snapshot(setup: &Setup, is_whole: bool, exempt: Option<&Path>) -> io::Result<Value> {
    let before: Index = serde_json::from_slice::<Vec<_>>(&fs::read(INDEX_FILE)?)?.into_iter().collect();
    let entries: Vec<_> = walk(ROOT.as_ref()).collect();
    let now: Index = entries.iter().map(|(path, found)| mark(path, found)).collect();
    let gone: Vec<_> = before.keys().filter(|path| !now.contains_key(*path)).collect();
    let is_new = |(path, mark): (&Vec<u8>, &[i64; 4])| before.get(path) != Some(mark);
    let changed: Vec<_> = now
        .iter()
        .filter(|entry| is_new(*entry))
        .map(|(path, _)| path)
        .chain(gone.iter().copied())
        .map(|path| path_of(path))
        .collect();
    if changed.is_empty() {
        return Ok(json!({"has_changed": false}));
    }
    let mut layer = Builder::new(BufWriter::new(File::create(LAYER_FILE)?));
    let list = serde_json::to_vec(&(!is_whole).then_some(&gone))?;
    let mut header = Header::new_gnu();
    header.set_size(list.len() as u64);
    layer.append_data(&mut header, GONE, &list[..])?;
    for (path, found) in &entries {
        let (key, own) = mark(path, found);
        let source = Path::new(ROOT).join(path);
        let mut header = Header::new_gnu();
        if !is_whole && !is_new((&key, &own)) {
            continue;
        }
        // With its real time, or Python would take a stale compiled file for current.
        header.set_metadata(found);
        header.set_mode(found.mode() & 0o777 | if found.is_dir() { 0o700 } else { 0o400 });
        let name = source.strip_prefix("/").unwrap_or(&source);
        if found.is_dir() {
            layer.append_data(&mut header, name, io::empty())?;
        } else if let Ok(target) = source.read_link() {
            layer.append_link(&mut header, name, target)?;
        } else if let Some(Ok(file)) = found.is_file().then(|| File::open(&source)) {
            // A command in the background may be shortening it.
            layer.append_data(&mut header, name, file.chain(io::repeat(0)).take(found.len()))?;
        }
    }
    layer.into_inner()?.flush().and_then(|()| save(&now))?;
    // Only now, since a command in the background may have written while the layer was made.
    let protected = touched(setup, &before, exempt);
    let is_shown = |path: &&&Path| {
        !super::files::is_spilled(path)
            && !path.iter().any(|step| step == ".git")
            && !Path::new(ROOT).join(path).is_dir()
    };
    let named: Vec<_> = changed.iter().filter(is_shown).take(NAMED_MAX).map(|path| path.to_string_lossy()).collect();
    Ok(json!({"has_changed": true, "changed": named, "protected": protected.as_deref().map(Path::to_string_lossy)}))
}

//! `apply_patch`. All of a patch is worked out before anything is written.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::path::{Path, PathBuf};

use droveway_runtime_api::{Folder, Refusal};
use serde_json::json;

use super::Result;

const MOVE_TO: &str = "*** Move to: ";
const END_OF_FILE: &str = "*** End of File";
/// From the strictest to the loosest way of comparing lines.
const FOLDS: [fn(&str) -> String; 4] = [str::to_owned, |line| line.trim_end().into(), |line| line.trim().into(), plain];

fn plain(line: &str) -> String {
    let fold = |c: char| match c {
        '‘'..='‛' => '\'',
        '“'..='‟' => '"',
        '‐'..='―' | '−' => '-',
        c if c.is_whitespace() => ' ',
        c => c,
    };
    line.trim().chars().map(fold).collect()
}

fn find(lines: &[String], wanted: &[&str], from: usize, at_the_end: bool) -> Option<usize> {
    let last = lines.len().checked_sub(wanted.len())?;
    let places = || if at_the_end { last.max(from) } else { from }..=last;
    FOLDS.iter().find_map(|fold| {
        places().find(|at| wanted.iter().zip(&lines[*at..]).all(|(wanted, line)| fold(wanted) == fold(line)))
    })
}

/// The lines up to the next section.
fn body<'a>(lines: &mut Peekable<impl Iterator<Item = &'a str>>) -> Vec<&'a str> {
    std::iter::from_fn(|| lines.next_if(|line| !line.starts_with("*** ") || line.trim_end() == END_OF_FILE)).collect()
}

fn updated(text: &str, body: &[&str]) -> std::result::Result<String, String> {
    let (mut lines, mut from): (Vec<String>, _) =
        (text.trim_start_matches('\u{feff}').lines().map(str::to_owned).collect(), 0);
    for hunk in body.chunk_by(|_, next| !next.starts_with("@@")) {
        let (anchor, hunk) = hunk[0].strip_prefix("@@").map_or(("", hunk), |anchor| (anchor.trim(), &hunk[1..]));
        if !anchor.is_empty() {
            from = find(&lines, &[anchor], from, false).ok_or_else(|| format!("the anchor {anchor:?} is not found"))?;
        }
        let (hunk, at_the_end) = hunk
            .split_last()
            .filter(|(last, _)| last.trim_end() == END_OF_FILE)
            .map_or((hunk, false), |(_, hunk)| (hunk, true));
        let hunk: Vec<_> = hunk
            .iter()
            .map(|line| line.split_at_checked(1).unwrap_or(if line.is_empty() { (" ", "") } else { ("?", line) }))
            .collect();
        if let Some((sign, rest)) = hunk.iter().find(|(sign, _)| !" +-".contains(sign)) {
            return Err(format!("the line \"{sign}{rest}\" starts with none of space, + and -"));
        }
        let old: Vec<_> = hunk.iter().filter(|(sign, _)| *sign != "+").map(|(_, line)| *line).collect();
        let after_anchor = from + usize::from(!anchor.is_empty());
        let found = match old[..] {
            [] if hunk.is_empty() => continue,
            [] if anchor.is_empty() || at_the_end => Some(lines.len()),
            [] => Some(after_anchor),
            _ => find(&lines, &old, after_anchor, at_the_end).or_else(|| find(&lines, &old, from, at_the_end)),
        };
        let at = found.ok_or_else(|| format!("these lines are not found:\n{}", old.join("\n")))?;
        // Lines of context stay as the file has them.
        let mut own = lines[at..at + old.len()].iter();
        let kept = |(sign, line): &(&str, &str)| {
            if *sign == "+" { Some((*line).to_owned()) } else { own.next().filter(|_| *sign == " ").cloned() }
        };
        let new: Vec<_> = hunk.iter().filter_map(kept).collect();
        from = if old.is_empty() { from } else { at + new.len() };
        lines.splice(at..at + old.len(), new);
    }
    let ending = if text.contains("\r\n") { "\r\n" } else { "\n" };
    let mark = if text.starts_with('\u{feff}') { "\u{feff}" } else { "" };
    let last = if lines.is_empty() || !(text.is_empty() || text.ends_with('\n')) { "" } else { ending };
    Ok(format!("{mark}{}{last}", lines.join(ending)))
}

/// What a path is to become.
#[derive(Clone)]
enum Planned {
    Text(String),
    Link(PathBuf),
    Gone,
}

/// One file's part of a patch.
struct Section<'a> {
    action: &'a str,
    name: &'a str,
    moved: Option<&'a str>,
    body: Vec<&'a str>,
}

struct Plan<'a> {
    folder: &'a Folder,
    paths: BTreeMap<PathBuf, Planned>,
    /// Of the files that are moved, by their new paths.
    modes: Vec<(PathBuf, PathBuf)>,
}

impl Plan<'_> {
    /// The entry itself, even if it is a link.
    fn entry(&self, name: &str) -> Result<PathBuf> {
        let path = self.folder.relative(name)?;
        let (Some(parent), Some(last)) = (path.parent(), path.file_name()) else { return Ok(path) };
        if parent.ancestors().any(|above| self.paths.contains_key(above)) {
            return Err(Refusal::new("the same patch changes what is in the place of its folder"));
        }
        self.folder.relative(self.folder.resolved(parent)?.join(last))
    }

    fn exists(&self, path: &Path) -> bool {
        match self.paths.get(path) {
            Some(planned) => !matches!(planned, Planned::Gone),
            None => self.folder.dir().symlink_metadata(path).is_ok(),
        }
    }

    fn link(&self, path: &Path) -> Option<PathBuf> {
        match self.paths.get(path) {
            Some(Planned::Link(target)) => Some(target.clone()),
            Some(_) => None,
            None => self.folder.dir().read_link_contents(path).ok(),
        }
    }

    fn text(&self, path: &Path) -> Result<String> {
        match self.paths.get(path) {
            Some(Planned::Text(text)) => Ok(text.clone()),
            Some(_) => Err(Refusal::new("this patch has deleted or moved it")),
            None => self.folder.read_text(path),
        }
    }

    fn create(&mut self, path: PathBuf, content: Planned) -> Result<()> {
        let is_no_folder = |above: &Path| match self.paths.get(above) {
            Some(planned) => !matches!(planned, Planned::Gone) || self.folder.dir().is_file(above),
            None => self.folder.dir().is_file(above),
        };
        if self.exists(&path) {
            return Err(Refusal(format!("{} exists already", path.display())));
        }
        if path.ancestors().skip(1).any(is_no_folder) {
            return Err(Refusal::new("a file is in the place of its folder"));
        }
        self.paths.insert(path, content);
        Ok(())
    }

    fn update(&mut self, path: PathBuf, Section { moved, body, .. }: &Section) -> Result<()> {
        let link = self.link(&path);
        if link.is_none() || !body.is_empty() {
            // An edit goes through a link, as in an editor.
            let file = if self.paths.contains_key(&path) { path.clone() } else { self.folder.resolved(&path)? };
            let text = updated(&self.text(&file)?, body).map_err(Refusal)?;
            self.paths.insert(file, Planned::Text(text));
        }
        let Some(target) = moved.map(|moved| self.entry(moved)).transpose()?.filter(|target| *target != path) else {
            return Ok(());
        };
        let content = match link {
            Some(link) => Planned::Link(link),
            None => {
                self.modes.push((target.clone(), path.clone()));
                Planned::Text(self.text(&path)?)
            }
        };
        self.create(target, content)?;
        self.paths.insert(path, Planned::Gone);
        Ok(())
    }

    /// Returns the word for what it does.
    fn add(&mut self, section: &Section) -> Result<&'static str> {
        let path = self.entry(section.name)?;
        match section.action {
            "*** Add File" => {
                let lines = section.body.iter().map(|line| line.strip_prefix('+').map(|line| format!("{line}\n")));
                let text = lines.collect::<Option<_>>().ok_or(Refusal::new("each line of a new file starts with +"))?;
                self.create(path, Planned::Text(text)).map(|()| "added")
            }
            "*** Delete File" => {
                let is_folder = self.folder.dir().symlink_metadata(&path).is_ok_and(|found| found.is_dir());
                if !self.exists(&path) || is_folder {
                    return Err(Refusal::new("there is no such file"));
                }
                self.paths.insert(path, Planned::Gone);
                Ok("deleted")
            }
            "*** Update File" => self.update(path, section).map(|()| section.moved.map_or("updated", |_| "renamed")),
            other => {
                Err(Refusal(format!("{other:?} is none of `*** Add File`, `*** Update File` and `*** Delete File`")))
            }
        }
    }

    fn carry_out(self) -> Result<()> {
        let folder = self.folder;
        let dir = folder.dir();
        let mode_of = |(to, from): (PathBuf, PathBuf)| Some((to, dir.metadata(from).ok()?.permissions()));
        let modes: Vec<_> = self.modes.into_iter().filter_map(mode_of).collect();
        for (path, planned) in &self.paths {
            // Only a file that stays one is replaced in place, and so keeps its mode.
            let stays = matches!(planned, Planned::Text(_)) && dir.read_link_contents(path).is_err();
            if dir.symlink_metadata(path).is_ok() && !stays {
                folder.remove(path)?;
            }
            match planned {
                Planned::Text(text) => drop(folder.write(path, text.as_bytes())?),
                Planned::Link(target) => {
                    let made = dir.create_dir_all(Path::new(".").join(path.parent().unwrap_or(path)));
                    made.and_then(|()| dir.symlink_contents(target, path)).map_err(Refusal::of_io("make", path))?;
                }
                Planned::Gone => {}
            }
        }
        for (path, mode) in modes.into_iter().filter(|(path, _)| folder.exists(path)) {
            dir.set_permissions(&path, mode).map_err(Refusal::of_io("keep the mode of", &path))?;
        }
        Ok(())
    }
}

pub fn apply(folder: &Folder, patch: &str) -> Result {
    let inside = patch.trim().strip_prefix("*** Begin Patch").and_then(|rest| rest.strip_suffix("*** End Patch"));
    let inside = inside.ok_or_else(|| Refusal::new("a patch lies between `*** Begin Patch` and `*** End Patch`"))?;
    let mut lines = inside.trim_matches(['\r', '\n']).lines().peekable();
    let mut plan = Plan { folder, paths: BTreeMap::new(), modes: Vec::new() };
    let mut report = Vec::new();
    while let Some(head) = lines.next() {
        let (action, name) = head.split_once(": ").map_or((head, ""), |(action, name)| (action, name.trim()));
        let moved = lines.next_if(|line| line.starts_with(MOVE_TO)).map(|line| line[MOVE_TO.len()..].trim());
        let section = Section { action, name, moved, body: body(&mut lines) };
        let action = plan.add(&section).map_err(|cause| Refusal(format!("{name}: {cause}; nothing was written")))?;
        let count = |sign| section.body.iter().filter(|line| line.starts_with(sign)).count();
        report
            .push(json!({"path": moved.unwrap_or(name), "action": action, "added": count('+'), "removed": count('-')}));
    }
    if report.is_empty() {
        return Err(Refusal::new("the patch is empty"));
    }
    plan.carry_out().map(|()| json!({"files": report}))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hunks_match_ever_more_loosely_and_keep_the_files_own_form() {
        let cases = [
            ("a\nb\na\nb\n", "@@\n-b\n+1\n@@\n-b\n+2", "a\n1\na\n2\n"),
            ("f:\n x\ng:\n x\n", "@@ g:\n- x\n+ y", "f:\n x\ng:\n y\n"),
            ("x\ny\nx\n", "@@\n-x\n+z\n*** End of File", "x\ny\nz\n"),
            ("\u{feff}  “a” – b \r\nc", " \"a\" - b\n-c\n+d", "\u{feff}  “a” – b \r\nd"),
            ("a \na\n", "-a\n+b", "a \nb\n"),
            ("a\n", "@@\n+b", "a\nb\n"),
            ("a\nc\n", "@@ a\n+b", "a\nb\nc\n"),
        ];
        for (text, body, expected) in cases {
            assert_eq!(updated(text, &body.lines().collect::<Vec<_>>()).unwrap(), expected);
        }
    }

    #[test]
    fn a_patch_applies_whole_or_not_at_all() {
        let place = tempfile::tempdir().unwrap();
        let folder = Folder::open(place.path()).unwrap();
        let patch =
            |body: &str| apply(&folder, &format!("*** Begin Patch\n*** Add File: d/new\n+1\n{body}\n*** End Patch"));
        folder.write("a", b"x\n").and(folder.write("b", b"")).unwrap();
        for bad in [
            "*** Update File: a\n-y",
            "*** Add File: a\n+1",
            "*** Delete File: c",
            "*** Add File: ../c",
            "*** Add File: a/c",
            "*** Update File: a\n*** Move to: b",
        ] {
            assert!(patch(bad).is_err() && !folder.exists("d"), "{bad}");
        }
        let report = patch("*** Update File: a\n*** Move to: c\n-x\n+y\n*** Delete File: b").unwrap();
        assert_eq!(report["files"][1], json!({"path": "c", "action": "renamed", "added": 1, "removed": 1}));
        assert_eq!(folder.files_beneath(".").unwrap(), ["c", "d/new"].map(PathBuf::from));
    }

    #[test]
    fn a_link_is_deleted_or_moved_and_its_target_stays() {
        let place = tempfile::tempdir().unwrap();
        let folder = Folder::open(place.path()).unwrap();
        folder.write("d/real", b"x\n").unwrap();
        let links = [("gone", "d/real"), ("moved", "d/real"), ("edited", "d/real"), ("dir", "d"), ("dangling", "/no")];
        for (name, target) in links {
            std::os::unix::fs::symlink(target, place.path().join(name)).unwrap();
        }
        let patch = "*** Begin Patch\n*** Delete File: gone\n*** Delete File: dir\n*** Delete File: dangling\n\
            *** Update File: moved\n*** Move to: there\n*** Update File: edited\n-x\n+y\n*** End Patch";
        apply(&folder, patch).unwrap();
        let names: Vec<_> = folder.list(".").unwrap().into_iter().map(|entry| entry.name).collect();
        assert_eq!(names, ["d", "edited", "there"]);
        assert_eq!(folder.read_text("d/real").unwrap(), "y\n");
        for link in ["edited", "there"] {
            assert_eq!(place.path().join(link).read_link().unwrap(), Path::new("d/real"));
        }
    }
}

//! `apply_patch`. All of a patch is worked out before anything is written.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::path::PathBuf;

use droveway_runtime_api::{Folder, Refusal};
use serde_json::json;

use super::Result;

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

pub fn apply(folder: &Folder, patch: &str) -> Result {
    let inside = patch.trim().strip_prefix("*** Begin Patch").and_then(|rest| rest.strip_suffix("*** End Patch"));
    let inside = inside.ok_or_else(|| Refusal::new("a patch lies between `*** Begin Patch` and `*** End Patch`"))?;
    let mut lines = inside.trim_matches(['\r', '\n']).lines().peekable();
    let mut report = Vec::new();
    let mut planned: BTreeMap<PathBuf, Option<String>> = BTreeMap::new();
    let mut modes = Vec::new();
    while let Some(head) = lines.next() {
        let (action, name) = head.split_once(": ").map_or((head, ""), |(action, name)| (action, name.trim()));
        let moved =
            lines.next_if(|line| line.starts_with("*** Move to: ")).map(|line| line["*** Move to: ".len()..].trim());
        let path = folder.resolved(name)?;
        let body = body(&mut lines);
        let wrong = |what: &str| Refusal(format!("{name}: {what}; nothing was written"));
        let exists = |path: &PathBuf| planned.get(path).map_or_else(|| folder.exists(path), Option::is_some);
        let current = || {
            planned
                .get(&path)
                .cloned()
                .map_or_else(|| folder.read_text(&path), |text| text.ok_or_else(|| wrong("it is deleted")))
        };
        let target = moved.map_or(Ok(path.clone()), |moved| folder.resolved(moved))?;
        let (action, text) = match action {
            _ if target != path && exists(&target) => return Err(wrong("the file to move it to exists")),
            "*** Add File" if exists(&path) => return Err(wrong("it exists already")),
            "*** Add File" => {
                let lines = body.iter().map(|line| line.strip_prefix('+').map(|line| format!("{line}\n")));
                (
                    "added",
                    Some(
                        lines
                            .collect::<Option<String>>()
                            .ok_or_else(|| wrong("each line of a new file starts with +"))?,
                    ),
                )
            }
            "*** Delete File" if !exists(&path) || folder.dir().is_dir(&path) => {
                return Err(wrong("there is no such file"));
            }
            "*** Delete File" => ("deleted", None),
            "*** Update File" => (
                if moved.is_some() { "renamed" } else { "updated" },
                Some(updated(&current()?, &body).map_err(|cause| wrong(&cause))?),
            ),
            _ => {
                return Err(Refusal(format!(
                    "{head:?} is none of `*** Add File:`, `*** Update File:` and `*** Delete File:`"
                )));
            }
        };
        if target
            .ancestors()
            .skip(1)
            .any(|above| folder.dir().is_file(above) || planned.get(above).is_some_and(Option::is_some))
        {
            return Err(wrong("a file is in the place of its folder"));
        }
        let count = |sign| body.iter().filter(|line| line.starts_with(sign)).count();
        report
            .push(json!({"path": moved.unwrap_or(name), "action": action, "added": count('+'), "removed": count('-')}));
        modes.extend(moved.and_then(|_| Some((target.clone(), folder.dir().metadata(&path).ok()?.permissions()))));
        planned.extend([(path, None), (target, text)]);
    }
    if report.is_empty() {
        return Err(Refusal::new("the patch is empty"));
    }
    for (path, text) in planned {
        match text {
            Some(text) => drop(folder.write(path, text.as_bytes())?),
            None if folder.exists(&path) => folder.remove(path)?,
            None => {}
        }
    }
    for (path, mode) in modes.into_iter().filter(|(path, _)| folder.exists(path)) {
        folder.dir().set_permissions(&path, mode).map_err(Refusal::of_io("keep the mode of", &path))?;
    }
    Ok(json!({"files": report}))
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
}

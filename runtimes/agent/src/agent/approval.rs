//! Which calls wait for a person, and what that person is shown.

use droveway_workflow::agent::Mode;
use droveway_workflow::conversation::data::AskedItem;
use droveway_workflow::conversation::text;
use droveway_workflow::mask::Mask;
use serde_json::Value;

use crate::built_in::BuiltIn;
use crate::cut;
use crate::model::Call;

const SHOWN_CHARS: usize = 8000;
#[rustfmt::skip]
const READERS: [&str; 14] = ["ls", "cat", "head", "tail", "wc", "grep", "du", "stat", "echo", "which", "pwd", "date", "whoami", "diff"];
const GIT_READERS: [&str; 6] = ["status", "diff", "log", "show", "blame", "rev-parse"];
const GIT_LISTING: [&str; 8] = ["-a", "--all", "-r", "-v", "-vv", "-l", "--list", "--show-current"];

/// Whether an ordinary write must be approved.
pub fn must_ask(mode: Mode, has_grant: bool) -> bool {
    mode == Mode::Manual || (mode == Mode::Plan && !has_grant)
}

/// Such a command need not be approved. This is a guess, so it then runs where it cannot write.
pub fn looks_read_only(tool: Option<BuiltIn>, arguments: &Value) -> bool {
    let command = text(arguments, "command");
    // Variables can hide a flag, and can make git or a pager start any program.
    tool == Some(BuiltIn::RunCommand)
        && arguments["env"].is_null()
        && arguments["background"] != true
        && !command.contains([';', '&', '<', '>', '(', ')', '`', '$', '\n', '\r', '\\', '{'])
        && command.split('|').all(part_only_reads)
}

fn part_only_reads(part: &str) -> bool {
    let part = part.replace(['"', '\''], "");
    let words: Vec<_> = part.split_whitespace().collect();
    let has = |starts: &[&str]| words.iter().any(|word| starts.iter().any(|start| word.starts_with(start)));
    let has_letter =
        |letter| words.iter().any(|word| word.starts_with('-') && !word.starts_with("--") && word.contains(letter));
    match words[..] {
        ["find", ..] => !has(&["-delete", "-exec", "-ok", "-fprint", "-fls"]),
        ["rg", ..] => !has(&["--pre", "--hostname-bin"]),
        ["file", ..] => !has_letter('C') && !has(&["--c"]),
        ["sort", ..] => !has_letter('o') && !has(&["--o", "--co"]),
        // Its second operand is a file that it writes.
        ["uniq", ref rest @ ..] => {
            rest.iter().filter(|word| !word.starts_with('-') || **word == "-").count() < 2
                && !part.contains(['*', '?', '['])
        }
        ["git", "branch" | "tag" | "remote", ref flags @ ..] => flags.iter().all(|flag| GIT_LISTING.contains(flag)),
        ["git", action, ..] => GIT_READERS.contains(&action) && !has(&["--ou", "--ext"]),
        [program, ..] => READERS.contains(&program),
        [] => false,
    }
}

/// One item of a request. `diff` is given where only the workspace can tell it.
pub fn item(call: &Call, arguments: &Value, is_forced: bool, diff: Option<&str>, mask: &Mask) -> AskedItem {
    // Before it is cut, or half of a secret would be left.
    let arguments = &mask.value(arguments.clone());
    let marked = |sign, text: &str| text.lines().map(|line| format!("{sign}{line}\n")).collect::<String>();
    let edits = arguments["edits"].as_array().into_iter().flatten();
    let diff = match BuiltIn::of(&call.name) {
        Some(BuiltIn::ApplyPatch) => Some(text(arguments, "patch").to_owned()),
        Some(BuiltIn::FsPatch) => {
            Some(edits.map(|edit| marked('-', text(edit, "old")) + &marked('+', text(edit, "new"))).collect())
        }
        _ => diff.map(str::to_owned),
    };
    let whole = match (BuiltIn::of(&call.name), arguments.as_object().map_or(0, |fields| fields.len())) {
        (Some(BuiltIn::RunCommand), 1) => text(arguments, "command").to_owned(),
        (Some(BuiltIn::ApplyPatch), _) => text(arguments, "patch")
            .lines()
            .filter_map(|line| line.strip_prefix("*** "))
            .filter(|line| line.contains(": "))
            .collect::<Vec<_>>()
            .join(", "),
        _ => arguments.to_string(),
    };
    let is_cut = [Some(&whole), diff.as_ref()].into_iter().flatten().any(|text| cut(text, SHOWN_CHARS) != text);
    AskedItem {
        item_id: call.id.clone(),
        tool: call.name.clone(),
        action: call.name.replace('_', " "),
        summary: cut(&whole, SHOWN_CHARS).to_owned(),
        diff: diff.as_deref().map(|diff| cut(diff, SHOWN_CHARS).to_owned()),
        forced: is_forced,
        note: is_cut.then(|| format!("Only the first {SHOWN_CHARS} characters are shown.")),
    }
}

#[test]
fn only_commands_that_cannot_write_skip_approval() {
    let reads = |command: &str| looks_read_only(Some(BuiltIn::RunCommand), &serde_json::json!({"command": command}));
    for command in
        ["ls -la", "cat a | grep 'b c' | sort -r | uniq -c", "git diff HEAD", "git branch -a", "find . -name '*.py'"]
    {
        assert!(reads(command), "{command}");
    }
    let writers = "rm a,ls; rm a,ls > a,ls\nrm a,echo `rm a`,ls | sh,ls || ls,find . -de'lete',sort -ro a,uniq a b,git branch -D a,\
        git tag v1,git -c a=b status,git diff --output=a,rg --pre sh a,A=b ls";
    writers.split(',').for_each(|command| assert!(!reads(command), "{command}"));
}

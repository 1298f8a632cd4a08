//! How the script of a `shell` node is started, so that a failure anywhere in a pipe fails it.

use droveway_workflow::{Failure, code};

pub const SCRIPT_FILE: &str = "/droveway/script";
const SH: &str = "/bin/sh";
const BASHES: [&str; 3] = ["/bin/bash", "/usr/bin/bash", "/usr/local/bin/bash"];
/// [`probe`] exits with this plus the index of the bash that it has found.
const FOUND_BASH: i32 = 10;

/// The shell that an image offers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shell {
    WithPipefail,
    /// Its `/bin/sh` has no pipefail, as dash has not, but it has this bash.
    Bash(&'static str),
    WithoutPipefail,
}

pub fn probe() -> Vec<String> {
    let bashes = (FOUND_BASH..).zip(BASHES).map(|(status, bash)| format!("[ -x {bash} ] && exit {status}; "));
    let script = format!("(set -o pipefail) 2>/dev/null && exit 0; {}exit 1", bashes.collect::<String>());
    [SH, "-c", &script].map(str::to_owned).into()
}

impl Shell {
    pub fn of_probe(status: i32) -> Self {
        match usize::try_from(status - FOUND_BASH).ok().and_then(|index| BASHES.get(index)) {
            Some(bash) => Self::Bash(bash),
            None if status == 0 => Self::WithPipefail,
            None => Self::WithoutPipefail,
        }
    }

    pub fn argv(self, script: &str, options: &[&str]) -> Result<Vec<String>, Failure> {
        let shell: &[&str] = match self {
            Self::WithPipefail => &[SH, "-o", "pipefail"],
            // With these it behaves as dash would.
            Self::Bash(bash) => &[bash, "--posix", "-O", "xpg_echo", "-o", "pipefail"],
            Self::WithoutPipefail if !has_a_pipe(script) => &[SH],
            Self::WithoutPipefail => {
                let message = "the script has a pipe, and a failure in it would go unseen: the image's /bin/sh has no \
                               pipefail, and it has no bash. Use another image, or files in place of the pipe";
                return Err(Failure::new(code::START, message));
            }
        };
        Ok([shell, options, &["-ec", script, SH]].concat().into_iter().map(str::to_owned).collect())
    }
}

#[derive(Debug, PartialEq)]
pub enum Interpreter<'a> {
    /// The image's [`Shell`], with these options.
    Usual(Vec<&'a str>),
    /// A command that runs [`SCRIPT_FILE`].
    Named(Vec<&'a str>),
}

/// By the script's first line, if that starts with `#!`.
pub fn interpreter(script: &str) -> Interpreter<'_> {
    let line = script.trim_start().lines().next().and_then(|line| line.strip_prefix("#!"));
    let mut words: Vec<&str> = line.unwrap_or_default().split_whitespace().collect();
    let name_of = |word: &str| word.rsplit('/').next().unwrap_or_default().to_owned();
    if words.first().is_some_and(|first| name_of(first) == "env") {
        // The words are split already, and the container's PATH is searched in any case.
        let settings = words.iter().skip(1).take_while(|word| **word == "-S").count();
        if words.get(settings + 1).is_some_and(|program| !program.contains('=') && !program.starts_with('-')) {
            words.drain(..=settings);
        }
    }
    match words.first().map(|program| name_of(program)).as_deref() {
        None => Interpreter::Usual(Vec::new()),
        Some("sh" | "dash" | "ash") => {
            Interpreter::Usual(words.into_iter().skip(1).filter(|option| !["-", "--"].contains(option)).collect())
        }
        Some("bash" | "zsh" | "ksh" | "mksh") => {
            Interpreter::Named([&words, &["-e", "-o", "pipefail", SCRIPT_FILE][..]].concat())
        }
        Some(_) => Interpreter::Named([&words, &[SCRIPT_FILE][..]].concat()),
    }
}

/// It errs on the side of finding one, as in a here-document.
fn has_a_pipe(script: &str) -> bool {
    let mut open: Vec<char> = Vec::new();
    let mut previous = '\n';
    let mut rest = script.chars();
    while let Some(c) = rest.next() {
        let is_quoted = open.last() == Some(&'"');
        match c {
            '\\' => drop(rest.next()),
            '"' | '`' if open.last() == Some(&c) => drop(open.pop()),
            '"' | '`' => open.push(c),
            '(' if !is_quoted || previous == '$' => open.push(c),
            ')' if open.last() == Some(&'(') => drop(open.pop()),
            _ if is_quoted => {}
            '\'' => drop(rest.find(|c| *c == '\'')),
            '#' if previous.is_whitespace() => drop(rest.find(|c| *c == '\n')),
            '|' if rest.as_str().starts_with('|') => drop(rest.next()),
            '|' if previous == '>' || (open.is_empty() && is_in_a_case_pattern(rest.as_str())) => {}
            '|' => return true,
            _ => {}
        }
        previous = if c == '#' && !is_quoted && previous.is_whitespace() { '\n' } else { c };
    }
    false
}

/// `rest` follows a bar outside any parentheses. In a pattern, a closing one comes before anything opens or ends.
fn is_in_a_case_pattern(rest: &str) -> bool {
    rest.chars().find(|c| "()\n;&'\"`#".contains(*c)) == Some(')')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bar_is_a_pipe_only_where_the_shell_takes_it_for_one() {
        let pipes =
            ["a | b", "a|b", "x=\"$(a | b)\"", "echo `a|b`", "(a | b)", "# it's\na | b", "case $x in a) b | c;; esac"];
        let others =
            ["a || b", "echo 'a|b' \"c|d\" e\\|f", "a >| f", "a # b | c", "case $x in a|b) c;; esac", "echo $#"];
        pipes.into_iter().for_each(|script| assert!(has_a_pipe(script), "{script}"));
        others.into_iter().for_each(|script| assert!(!has_a_pipe(script), "{script}"));
    }

    #[test]
    fn the_first_line_names_the_interpreter() {
        assert_eq!(interpreter("echo '#!/bin/x'"), Interpreter::Usual(vec![]));
        assert_eq!(interpreter("#!/bin/sh -\nls"), Interpreter::Usual(vec![]));
        assert_eq!(interpreter("#!/bin/sh -x\nls"), Interpreter::Usual(vec!["-x"]));
        assert_eq!(
            interpreter("#!/usr/bin/env -S python3 -u\n"),
            Interpreter::Named(vec!["python3", "-u", SCRIPT_FILE])
        );
        let bash = vec!["bash", "-e", "-o", "pipefail", SCRIPT_FILE];
        assert_eq!(interpreter("#!/usr/bin/env bash\r\nls"), Interpreter::Named(bash));
    }
}

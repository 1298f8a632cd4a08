//! The program in an agent's container. Each line of its input is a call, which a process of its own answers.

#![allow(unsafe_code)]

mod commands;
mod files;
mod layers;
mod pages;
mod patch;
mod repos;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, Write};
use std::path::{Path, PathBuf};

use droveway_runtime_api::{Folder, Refusal};
use droveway_workflow::conversation::text;
use droveway_workflow::mask::Mask;
use rustix::process::{Pid, WaitOptions, WaitStatus};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use layers::LAYER_FILE;

use crate::built_in::BuiltIn;

const ROOT: &str = "/out";
const LOCK_FILE: &str = "/droveway/lock";

type Result<T = Value> = std::result::Result<T, Refusal>;
/// The tools of another runtime. It is given the workspace, the tool's name and its arguments.
pub type MoreTools = fn(Folder, &str, Value) -> Result;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Setup {
    /// A folder whose content the workspace starts with.
    pub seed: Option<PathBuf>,
    pub protected: Vec<String>,
    pub repos: BTreeMap<String, String>,
    pub session: String,
    /// The folders of the skills, which may be read.
    pub skills: Vec<PathBuf>,
    /// The names of the variables that are secrets.
    pub secrets: Vec<String>,
    /// The path by which the model knows the workspace, if that is not its own.
    pub alias: Option<PathBuf>,
}

struct ToolServer<'a> {
    setup: Setup,
    /// A text is masked before it is shortened, or half of a secret would be left.
    mask: &'a Mask,
    folder: Folder,
    env: &'a [(String, String)],
}

/// Returns the id of a new process that does this and ends.
fn fork(work: impl FnOnce()) -> Option<Pid> {
    // SAFETY: a process forks before it has started any thread, so its child may do all that it can.
    match unsafe { libc::fork() } {
        0 => {
            // SAFETY: neither takes a pointer. The child is to wait for its own children, and to run nothing of its parent's.
            unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
            work();
            // SAFETY: as above.
            unsafe { libc::_exit(0) }
        }
        pid => Pid::from_raw(pid.max(0)),
    }
}

fn answer(id: u64, answer: Result) {
    let line = format!("{}\n", json!([id, answer.map_err(|refusal| refusal.0)]));
    // A long line takes several writes. If the worker is gone, so is this container in a moment.
    let _alone = File::create(LOCK_FILE).inspect(|file| drop(file.lock()));
    let _ = std::io::stdout().write_all(line.as_bytes());
}

/// Its one argument is a [`Setup`].
pub fn main(arguments: &[String], env: &[(String, String)], more: MoreTools) -> i32 {
    let Ok(setup) = serde_json::from_str::<Setup>(arguments.first().map_or("", String::as_str)) else { return 2 };
    let secrets = env.iter().filter(|(name, _)| setup.secrets.contains(name)).cloned().collect();
    let Ok(mask) = Mask::new(&secrets) else { return 2 };
    // SAFETY: takes no pointer. Children that have answered then need no reaping.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_IGN) };
    // SAFETY: takes no pointer. A tool need not read its input. `Command` restores the signal for what it starts.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) };
    for line in std::io::stdin().lock().lines().map_while(|line| line.ok()) {
        let Ok((id, tool, arguments)) = serde_json::from_str::<(u64, String, Value)>(&line) else { return 2 };
        let perform = |arguments| {
            let folder = Folder::open(ROOT.as_ref())?.known_as(setup.alias.as_deref().unwrap_or(Path::new(ROOT)));
            ToolServer { setup: setup.clone(), mask: &mask, folder, env }.perform(&tool, arguments, more)
        };
        let watch = || {
            let doer = fork(|| {
                // SAFETY: takes no pointer. The signal ends the process, and nothing in it can catch that.
                arguments[".seconds"].as_u64().map(|seconds| unsafe { libc::alarm(seconds as _) });
                answer(id, perform(arguments.clone()));
            });
            let ended = doer
                .and_then(|doer| rustix::process::waitpid(Some(doer), WaitOptions::empty()).ok()?)
                .map(|(_, status)| status);
            if ended.and_then(WaitStatus::exit_status) != Some(0) {
                let mut told = arguments.clone();
                told[".ended"] = json!({"signal": ended.and_then(WaitStatus::terminating_signal), "status": ended.and_then(WaitStatus::exit_status)});
                answer(
                    id,
                    if BuiltIn::of(&tool) == Some(BuiltIn::SkillRun) {
                        perform(told)
                    } else {
                        Err(Refusal::new("the tool was killed, as for want of memory or time"))
                    },
                );
            }
        };
        if fork(watch).is_none() {
            answer(id, Err(Refusal::new("the container has reached its limit of processes")));
        }
    }
    0
}

impl ToolServer<'_> {
    /// A skill's folder, if the path lies in one.
    fn skill_folder(&self, path: &str) -> Result<Option<Folder>> {
        let mut folders = self.setup.skills.iter().map(|folder| Path::new("/src").join(folder));
        folders.find(|folder| Path::new(path).starts_with(folder)).map(|folder| Folder::open(&folder)).transpose()
    }
    fn perform(self, name: &str, arguments: Value, more: MoreTools) -> Result {
        let Some(tool) = BuiltIn::of(name) else { return more(self.folder, name, arguments) };
        let folder = &self.folder;
        let path = text(&arguments, "path");
        match tool {
            BuiltIn::Restore => layers::restore(&self.setup, &arguments).map_err(Refusal::new),
            BuiltIn::Snapshot => {
                let exempt = arguments["exempt"].as_str().map(Path::new);
                layers::snapshot(&self.setup, arguments["whole"] == true, exempt).map_err(Refusal::new)
            }
            BuiltIn::Put => {
                let mut files = arguments.as_object().into_iter().flatten();
                files
                    .try_for_each(|(path, text)| {
                        folder.write(path, text.as_str().unwrap_or_default().as_bytes()).map(drop)
                    })
                    .map(|()| json!({}))
            }
            BuiltIn::Mkdir => {
                folder.dir().create_dir_all(path).map(|()| json!({})).map_err(Refusal::of_io("make", path))
            }
            BuiltIn::Unspill => files::remove_spilled(folder).map(|()| json!({})),
            BuiltIn::Wipe => {
                files::wipe(folder, Path::new(""), &serde_json::from_value::<Vec<PathBuf>>(arguments["keep"].clone())?)
                    .map(|()| json!({}))
            }
            BuiltIn::ListSkills => files::skills(&arguments),
            BuiltIn::StageRead | BuiltIn::StageWrite => {
                files::of_a_stage(folder, self.mask, tool == BuiltIn::StageWrite, &arguments)
            }
            BuiltIn::RunCustom => self.run_custom(&arguments),
            BuiltIn::ReadAgentsMd => files::agents_md(folder, self.mask),
            BuiltIn::ConvertPage => pages::convert(text(&arguments, "page")),
            BuiltIn::ReadFile => {
                files::read(self.skill_folder(path)?.as_ref().unwrap_or(folder), self.mask, &arguments)
            }
            BuiltIn::ListDir => files::list(self.skill_folder(path)?.as_ref().unwrap_or(folder), path),
            BuiltIn::SearchFiles => files::search(folder, self.mask, &arguments),
            BuiltIn::DeleteFile => files::delete(folder, path, arguments["recursive"] == true),
            BuiltIn::ApplyPatch => patch::apply(folder, text(&arguments, "patch")),
            BuiltIn::RunCommand => self.run_command(&arguments),
            BuiltIn::TaskOutput | BuiltIn::TaskStop => {
                commands::look(text(&arguments, "task_id"), tool == BuiltIn::TaskStop)
            }
            BuiltIn::OpenRepo
            | BuiltIn::RepoStatus
            | BuiltIn::RepoDiff
            | BuiltIn::RepoCommit
            | BuiltIn::ExportPatch => self.on_a_repo(tool, &arguments),
            _ => more(self.folder, name, arguments),
        }
    }
}

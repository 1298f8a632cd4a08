//! The repository tools, through the image's git.

use std::path::Path;

use droveway_runtime_api::Refusal;
use droveway_workflow::conversation::text;
use serde_json::{Value, json};

use super::{Result, ToolServer};
use crate::built_in::BuiltIn;
use crate::cut;

const CONFIG_FILE: &str = "/droveway/gitconfig";
/// /in belongs to another user.
const CONFIG: &str = "[safe]\ndirectory = *\n[user]\nname = Droveway agent\nemail = agent@droveway.invalid\n";
/// Where the agent's branch began.
const BASE: &str = "refs/agent/base";

impl ToolServer<'_> {
    fn git(&self, folder: &str, arguments: &[&str]) -> Result<String> {
        let output =
            self.command("git").env("GIT_CONFIG_GLOBAL", CONFIG_FILE).args(["-C", folder]).args(arguments).output();
        let output =
            output.map_err(|cause| Refusal(format!("cannot start git, which the image `agent` has: {cause}")))?;
        match output.status.success() {
            true => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
            false => Err(Refusal(format!(
                "git {}: {}",
                arguments[0],
                cut(self.mask.text(&String::from_utf8_lossy(&output.stderr)).trim(), 2000)
            ))),
        }
    }

    pub fn on_a_repo(&self, tool: BuiltIn, arguments: &Value) -> Result {
        let name = text(arguments, "name");
        let unknown = || {
            Refusal(format!("no repository is named {name}; there are: {:?}", Vec::from_iter(self.setup.repos.keys())))
        };
        let source = self.setup.repos.get(name).ok_or_else(unknown)?;
        let folder = format!("repos/{name}");
        if !Path::new(CONFIG_FILE).exists() {
            std::fs::write(CONFIG_FILE, CONFIG).map_err(Refusal::of_io("write", CONFIG_FILE))?;
        }
        match (self.folder.exists(&folder), tool) {
            (false, BuiltIn::OpenRepo) => self
                .clone_repo(source, &folder, text(arguments, "ref"))
                .inspect_err(|_| drop(self.folder.remove(&folder)))?,
            (false, _) => return Err(Refusal(format!("{name} is not open; call open_repo first"))),
            _ => {}
        }
        let git = |arguments: &[&str]| self.git(&folder, arguments);
        let range = format!("{BASE}..HEAD");
        let changes = git(&["--no-optional-locks", "status", "--porcelain"])?;
        let count =
            |range: &str| git(&["rev-list", "--count", range]).map(|count| count.trim().parse::<u64>().unwrap_or(0));
        Ok(match tool {
            BuiltIn::RepoDiff => {
                // In an index of its own, so that new files show and nothing changes.
                let script = r#"export GIT_INDEX_FILE="/tmp/index.$$"; git read-tree HEAD && git add -N . && git diff "$(git merge-base "$0" HEAD)" -- "$1""#;
                let path = Some(text(arguments, "path")).filter(|path| !path.is_empty()).unwrap_or(".");
                let output = self
                    .command("/bin/sh")
                    .current_dir(Path::new(super::ROOT).join(&folder))
                    .args(["-c", script, BASE, path])
                    .output()
                    .map_err(Refusal::new)?;
                let said = if output.status.success() { &output.stdout } else { &output.stderr };
                let diff = self.mask.text(&String::from_utf8_lossy(said));
                json!({"diff": cut(&diff, 8000), "truncated": cut(&diff, 8000) != diff})
            }
            BuiltIn::RepoCommit if changes.is_empty() => return Err(Refusal::new("there is nothing to commit")),
            BuiltIn::RepoCommit => {
                git(&["add", "--all"])
                    .and_then(|_| git(&["commit", "--quiet", "--message", text(arguments, "message")]))?;
                json!({"commit": git(&["rev-parse", "HEAD"])?.trim()})
            }
            BuiltIn::ExportPatch if count(&range)? == 0 => return Err(Refusal::new("there is no commit to export")),
            BuiltIn::ExportPatch => {
                let path = format!("patches/{name}.patch");
                self.folder
                    .write(&path, b"")
                    .and_then(|_| git(&["format-patch", &format!("--output=../../{path}"), &range]))?;
                json!({"path": path, "commits": count(&range)?})
            }
            _ => json!({
                "path": folder,
                "branch": git(&["branch", "--show-current"])?.trim(),
                "ahead": count(&range)?,
                "behind": count(&format!("HEAD..{BASE}"))?,
                "changes": changes.lines().take(500).collect::<Vec<_>>(),
            }),
        })
    }

    fn clone_repo(&self, source: &str, folder: &str, reference: &str) -> Result<()> {
        let source = if source.contains("://") {
            source.to_owned()
        } else {
            Path::new("/src").join(source).display().to_string()
        };
        let number = self.folder.list("repos").map_or(0, |open| open.len()) + 1;
        self.git(".", &["clone", "--quiet", "--no-hardlinks", "--", &source, folder])?;
        let find = |name: &str| {
            self.git(folder, &["rev-parse", "--verify", "--end-of-options", &format!("{name}^{{commit}}")])
        };
        let start = if reference.is_empty() {
            find("HEAD")
        } else {
            find(reference).or_else(|_| find(&format!("origin/{reference}")))
        }?;
        self.git(
            folder,
            &["checkout", "--quiet", "-b", &format!("agent/{}-{number}", self.setup.session), start.trim()],
        )?;
        self.git(folder, &["update-ref", BASE, "HEAD"])?;
        self.git(folder, &["remote", "set-url", "--push", "origin", "pushing-is-disabled"]).map(drop)
    }
}

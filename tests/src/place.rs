use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{LazyLock, Mutex, Once};

use serde_json::Value;
use tempfile::TempDir;

use crate::{Daemon, PATIENCE, words};

pub const USER: u32 = 65534;
const FOR_FETCHING: [&str; 4] = ["pip_cert", "pip_index_url", "node_extra_ca_certs", "npm_config_registry"];

/// Holds the binary and the images where any user reaches them. The next test process removes it.
pub fn shared_folder() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        assert!(rustix::process::geteuid().is_root(), "these tests need root; `make test` uses sudo");
        let all = std::env::temp_dir().join("droveway-tests");
        for old in fs::read_dir(&all).into_iter().flatten().flatten() {
            if !Path::new("/proc").join(old.file_name()).exists() {
                let _ = droveway_sandbox::files::remove_tree(&old.path());
            }
        }
        let folder = all.join(std::process::id().to_string());
        fs::create_dir_all(folder.join("home")).unwrap();
        chown(folder.join("home"), Some(USER), Some(USER)).unwrap();
        // Building the images takes longer than most tests, so this folder keeps them from one process to the next.
        if let Some(kept) = std::env::var_os("IMAGES") {
            fs::create_dir_all(&kept).and_then(|()| chown(&kept, Some(USER), Some(USER))).unwrap();
            symlink(kept, folder.join("home/images")).unwrap();
            // A benchmark leaves root's locks there.
            tool(&folder, &["find", "home/images/", "-maxdepth", "2", "-name", "*.lock", "-uid", "0", "-delete"]);
        }
        let built = std::env::current_exe().unwrap().parent().unwrap().with_file_name("droveway");
        // Benchmarks compare two builds like this.
        let chosen = std::env::var_os("BINARY").map_or(built, PathBuf::from);
        fs::copy(chosen, folder.join("droveway")).unwrap();
        // Each worker copies the binary, and a third of a debug build is its symbols.
        if cfg!(debug_assertions) {
            tool(&folder, &["strip", "droveway"]);
        }
        folder
    });
    &FOLDER
}

pub fn binary() -> String {
    shared_folder().join("droveway").display().to_string()
}

/// The words that run a command as this user.
pub fn as_user(user: u32) -> Vec<String> {
    words(&["setpriv", &format!("--reuid={user}"), &format!("--regid={user}"), "--clear-groups", "--pdeathsig=KILL"])
}

/// Runs another program as root, and returns its stdout.
#[track_caller]
pub fn tool(folder: &Path, argv: &[&str]) -> String {
    let output = Command::new(argv[0])
        .args(&argv[1..])
        .current_dir(folder)
        .output()
        .unwrap_or_else(|cause| panic!("{argv:?}: {cause}"));
    assert!(output.status.success(), "{argv:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// A user with a project folder and a `DROVEWAY_HOME`.
pub struct Place {
    root: TempDir,
    /// Goes before the binary in each command.
    pub prefix: Vec<String>,
    pub env: Vec<(String, String)>,
}

impl Place {
    /// With the built-in images, which all such places share.
    pub fn new() -> Self {
        static BUILT: Once = Once::new();
        let mut place = Self::empty();
        BUILT.call_once(|| {
            place.env.push(("DROVEWAY_HOME".to_owned(), shared_folder().join("home").display().to_string()));
            place.build_image("base");
            place.build_image("python");
            place.env.pop();
        });
        symlink(shared_folder().join("home/images"), place.path("home/images")).unwrap();
        place
    }

    /// Makes sure of one more built-in image.
    pub fn build_image(&self, name: &str) {
        static BUILT: Mutex<Vec<String>> = Mutex::new(Vec::new());
        let mut built = BUILT.lock().unwrap();
        let is_kept =
            || self.cli(&["image", "list"]).ok().stdout.lines().any(|line| line.starts_with(&format!("{name} ")));
        if !built.iter().any(|known| known == name) && (std::env::var_os("IMAGES").is_none() || !is_kept()) {
            self.cli(&["image", "build", name]).ok();
            built.push(name.to_owned());
        }
    }

    /// With no images.
    pub fn empty() -> Self {
        let root = tempfile::tempdir_in(shared_folder()).unwrap();
        fs::set_permissions(&root, Permissions::from_mode(0o1777)).unwrap();
        for folder in ["home", "project"].map(|name| root.path().join(name)) {
            fs::create_dir(&folder).and_then(|()| chown(&folder, Some(USER), Some(USER))).unwrap();
        }
        let env = [("DROVEWAY_HOME", root.path().join("home")), ("HOME", root.path().to_owned())];
        Self {
            env: env.map(|(name, path)| (name.to_owned(), path.display().to_string())).into(),
            root,
            prefix: as_user(USER),
        }
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.root.path().join(relative)
    }

    /// A file in the project folder, where commands start.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.path("project").join(name);
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, content)).unwrap();
    }

    /// Lets the user write in the folders that [`Place::write`] has made.
    pub fn hand_over(&self) {
        tool(&self.path("project"), &["chown", "-R", &format!("{USER}:{USER}"), "."]);
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path("project").join(name)).unwrap_or_else(|cause| panic!("{name}: {cause}"))
    }

    /// Copies the folder of examples into the project.
    pub fn add_examples(&self) {
        tool(&self.path("project"), &["cp", "-r", concat!(env!("CARGO_MANIFEST_DIR"), "/../examples"), "."]);
    }

    pub fn command(&self, argv: &[String]) -> Command {
        let mut command = Command::new(&argv[0]);
        command.args(&argv[1..]).current_dir(self.path("project")).stdin(Stdio::null());
        // apt, pip and npm may need these; the rest of the caller's environment must not matter.
        let is_for_fetching = |name: &str| name.ends_with("_proxy") || FOR_FETCHING.contains(&name);
        let inherited = std::env::vars().filter(|(name, _)| is_for_fetching(&name.to_lowercase()));
        command
            .env_clear()
            .envs(inherited)
            .env("no_proxy", "127.0.0.1")
            .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")
            .envs(self.env.iter().cloned());
        command
    }

    pub fn argv(&self, args: &[&str]) -> Vec<String> {
        [self.prefix.clone(), vec![binary()], words(args)].concat()
    }

    pub fn set(&mut self, variable: &str, value: impl Into<String>) {
        self.env.push((variable.to_owned(), value.into()));
    }

    pub fn cli(&self, args: &[&str]) -> Ran {
        self.cli_with(&[], "", args)
    }

    /// With more variables, and a short text on stdin.
    pub fn cli_with(&self, env: &[(&str, &str)], stdin: &str, args: &[&str]) -> Ran {
        self.run_to_its_end(env, stdin, self.argv(args))
    }

    /// Any other program, as the same user.
    pub fn program(&self, argv: &[&str]) -> Ran {
        self.run_to_its_end(&[], "", [self.prefix.clone(), words(argv)].concat())
    }

    fn run_to_its_end(&self, env: &[(&str, &str)], stdin: &str, argv: Vec<String>) -> Ran {
        let (reader, mut writer) = std::io::pipe().unwrap();
        writer.write_all(stdin.as_bytes()).map(|()| drop(writer)).unwrap();
        let argv = [words(&["timeout", "--signal=KILL", &(2 * PATIENCE.as_secs()).to_string()]), argv].concat();
        let output = self.command(&argv).envs(env.iter().copied()).stdin(reader).output().unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Ran { code: output.status.code().unwrap_or(-1), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    /// Starts a command that goes on in the background.
    pub fn start(&self, args: &[&str]) -> Daemon {
        self.daemon(args[0], &self.argv(args))
    }

    pub fn daemon(&self, name: &str, argv: &[String]) -> Daemon {
        Daemon::start(self.command(argv), self.path(&format!("{name}-{:08x}.log", fastrand::u32(..))))
    }

    /// `droveway run --json` on this workflow.
    pub fn run(&self, workflow: &str, args: &[&str]) -> Ran {
        self.write("workflow.yaml", workflow);
        self.cli(&[&["run", "workflow.yaml", "--json"], args].concat())
    }

    #[track_caller]
    pub fn submit(&self, workflow: &str) -> String {
        self.write("workflow.yaml", workflow);
        self.cli(&["submit", "workflow.yaml"]).ok().stdout.trim().to_owned()
    }

    #[track_caller]
    pub fn get(&self, id: &str) -> Value {
        self.cli(&["get", id, "--json"]).ok().json()
    }

    #[track_caller]
    pub fn wait(&self, id: &str) -> Value {
        self.cli(&["wait", id, "--json"]).json()
    }

    /// Returns the node or the nested work at this path, once it has this status.
    #[track_caller]
    pub fn until(&self, id: &str, path: &str, status: &str) -> Value {
        let mut node = Value::Null;
        crate::eventually(&format!("{path} is {status}"), || {
            node = self.get(id)[if path.contains(['[', '.']) { "nested" } else { "nodes" }][path].take();
            node["status"] == status
        });
        node
    }

    #[track_caller]
    pub fn until_logged(&self, id: &str, node: &str, text: &str) {
        crate::eventually(&format!("{node} logs {text:?}"), || self.cli(&["logs", id, node]).stdout.contains(text));
    }
}

impl Default for Place {
    fn default() -> Self {
        Self::new()
    }
}

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0, &[])
    }

    /// Checks the exit status, and that stderr holds each of the texts.
    #[track_caller]
    pub fn exits(self, code: i32, said: &[&str]) -> Self {
        let shown = |text: &str| text.chars().take(3000).collect::<String>();
        let is_right = self.code == code && said.iter().all(|text| self.stderr.contains(text));
        assert!(
            is_right,
            "wanted {code} and {said:?}, got {}:\n{}\n{}",
            self.code,
            shown(&self.stdout),
            shown(&self.stderr)
        );
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|cause| panic!("{cause}: {self:?}"))
    }

    #[track_caller]
    pub fn json_lines(&self) -> Vec<Value> {
        self.stdout
            .lines()
            .map(|line| serde_json::from_str(line).unwrap_or_else(|cause| panic!("{cause}: {line}")))
            .collect()
    }
}

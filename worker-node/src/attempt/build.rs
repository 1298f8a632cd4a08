//! The attempt of a `build` node: its steps as one script, and what they changed as a layer.

use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use droveway_proto::v1::Blob;
use droveway_sandbox::Container;
use droveway_sandbox::files::write_snapshot;
use droveway_workflow::mask::Mask;
use droveway_workflow::recipe::Steps;
use droveway_workflow::task::{Build, Program};
use droveway_workflow::{Failure, code};

use super::Attempt;
use crate::failures::{abandoned, of_disk, of_sandbox, of_transfer, off_runtime};
use crate::indexes::{FOLDER, Indexes, Setup};
use crate::program;
use crate::shell::Shell;

/// Every container has its own.
const NOT_OF_THE_IMAGE: [&str; 7] = ["src", "in", "out", "droveway", "proc", "dev", "sys"];
const HOSTS_AUTHORITIES: [&str; 2] = ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"];

fn quoted(words: &[String]) -> Result<String, Failure> {
    let unusable = |_| Failure::new(code::START, "a step of the build holds a NUL");
    shlex::try_join(words.iter().map(String::as_str)).map_err(unusable)
}

/// Each step is named in the log before it runs.
fn script_of(steps: &Steps, shell: Shell) -> Result<String, Failure> {
    let heading = |kind: &str, text: &str| quoted(&["printf".into(), "%s\\n".into(), format!("+ {kind}: {text}")]);
    let lacks =
        |tool: &str| format!("{{ echo 'the image has no {tool}; install it in an earlier step' >&2; exit 127; }}");
    let mut lines = Vec::new();
    if !steps.apt.is_empty() {
        lines.push(heading("apt", &steps.apt.join(" "))?);
        lines.push(format!("command -v apt-get > /dev/null || {}", lacks("apt-get")));
        lines.push("apt-get update".to_owned());
        lines.push(format!("apt-get install --yes --no-install-recommends -- {}", quoted(&steps.apt)?));
    }
    if !steps.pip.is_empty() {
        lines.push(heading("pip", &steps.pip.join(" "))?);
        lines.push(format!("python3 -c 'import pip' 2> /dev/null || {}", lacks("python3 with pip")));
        lines.push(format!("python3 -m pip install -- {}", quoted(&steps.pip)?));
    }
    for command in &steps.run {
        lines.push(heading("run", command)?);
        lines.push(quoted(&shell.argv(command, &[])?)?);
    }
    Ok(lines.join("\n"))
}

fn authorities(indexes: &Indexes) -> Vec<u8> {
    let of_the_host = std::env::var_os("SSL_CERT_FILE").map(PathBuf::from).into_iter();
    let of_the_host = of_the_host.chain(HOSTS_AUTHORITIES.map(PathBuf::from)).find(|path| path.is_file());
    let files = of_the_host.iter().chain(&indexes.authorities);
    files.filter_map(|path| std::fs::read(path).ok()).collect::<Vec<_>>().join(&b'\n')
}

/// Links are followed, as pip would follow them.
fn copy_into(container: &Container, from: &Path, to: &str) -> Result<(), Failure> {
    let unreadable = |cause| Failure::new(code::START, format!("cannot read pip's {}: {cause}", from.display()));
    if from.is_file() {
        let mut copy = container.add_file(to).map_err(of_sandbox(code::START))?;
        return io::copy(&mut std::fs::File::open(from).map_err(unreadable)?, &mut copy).map(drop).map_err(of_disk);
    }
    container.add_folder(to).map_err(of_sandbox(code::START))?;
    for entry in from.read_dir().into_iter().flatten() {
        let name = entry.map_err(unreadable)?.file_name();
        copy_into(container, &from.join(&name), &format!("{to}/{}", name.to_string_lossy()))?;
    }
    Ok(())
}

impl Attempt {
    pub(super) async fn run_build(&mut self, build: Build) -> Result<String, Failure> {
        let Build { steps, mut container } = build;
        self.user.get_or_insert_with(|| "0:0".to_owned());
        let indexes = self.shared.indexes.find().await;
        let mut hidden = indexes.credentials();
        hidden.extend(self.task.secrets.clone());
        self.log().mask = Arc::new(Mask::new(&hidden).map_err(abandoned)?);

        let setup = Setup::new(&indexes, authorities(&indexes));
        let shell = self.unless_stopped(self.shell_of_image()).await?;
        let path = format!("{FOLDER}/steps.sh");
        self.files.extend(setup.files);
        self.files.push((path.clone(), (setup.script + &script_of(&steps, shell)?).into()));
        container.env.splice(..0, setup.env);
        container.unset.extend(setup.unset);
        container.network = "*".parse().into_iter().collect();
        container.workdir = Some(self.image().await?.workdir(None, "/"));
        self.indexes = Some(indexes);
        let argv = ["/bin/sh", "-e", &path].map(str::to_owned).into();
        program::run(Program { argv, capture: None, container }, self).await
    }

    pub(super) fn is_a_build(&self) -> bool {
        self.indexes.is_some()
    }

    /// It does nothing unless the task is a build.
    pub(super) fn add_local_indexes(&self, container: &Container) -> Result<(), Failure> {
        let mut paths: Vec<PathBuf> = self.indexes.iter().flat_map(|indexes| indexes.local_paths()).collect();
        paths.sort();
        paths.dedup_by(|inner, outer| inner.starts_with(outer));
        for path in paths {
            let inside = format!("{FOLDER}/host{}", path.display());
            let mut above: Vec<&str> = Path::new(&inside).ancestors().skip(1).filter_map(Path::to_str).collect();
            above.reverse();
            above.into_iter().try_for_each(|folder| container.add_folder(folder)).map_err(of_sandbox(code::START))?;
            tokio::task::block_in_place(|| copy_into(container, &path, &inside))?;
        }
        Ok(())
    }

    pub(super) async fn upload_layer(&self, container: &Container) -> Result<Blob, Failure> {
        let changes = container.open_folder("/").map_err(of_sandbox(code::OUTPUT))?;
        let changes = changes.ok_or_else(|| abandoned("the container's files are gone"))?;
        let layer = self.shared.content.scratch_file().map_err(of_disk)?;
        let limit = self.limits.artifact_bytes;
        let pack = move || {
            let written = write_snapshot(changes, &NOT_OF_THE_IMAGE, BufWriter::new(layer.as_file()), limit);
            written.map(|()| layer).map_err(of_sandbox(code::OUTPUT))
        };
        let layer = off_runtime(pack).await?;
        self.client.upload_file(layer.path()).await.map_err(of_transfer)
    }
}

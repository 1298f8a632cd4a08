//! The program in a `script` task's container.

use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::{fs, io};

use droveway_runtime_api::{Folder, Refusal};
use droveway_workflow::task::{Code, Script};
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::{RawValue, to_raw_value};

use crate::engine::{self, Call};
use crate::project::Project;
use crate::report::Report;

/// Where a project is copied, as /src cannot be written.
const COPY: &str = "/droveway/work";

/// What it writes to `$DROVEWAY_OUTPUT`.
#[derive(Serialize, Deserialize)]
pub enum Ending {
    Output(Box<RawValue>),
    Failed(Box<Report>),
}

/// Its one argument is the task.
pub fn main(arguments: &[String], env: &[(String, String)]) -> i32 {
    let variable = |name: &str| env.iter().rfind(|(own, _)| own == name).map_or("", |(_, value)| value);
    let refused = |refusal: Refusal| Ending::Failed(Report::new(false, &refusal.0, None).into());
    let script = serde_json::from_str(arguments.first().map_or("", String::as_str)).map_err(Refusal::from);
    let ending = script.and_then(|script| perform(&script, &variable)).unwrap_or_else(refused);
    let json = serde_json::to_vec(&ending).map_err(io::Error::from);
    json.and_then(|json| fs::write(variable("DROVEWAY_OUTPUT"), json)).is_err().into()
}

fn perform<'a>(script: &Script, variable: &impl Fn(&str) -> &'a str) -> Result<Ending, Refusal> {
    let read = |path: &Path| fs::read_to_string(path).map_err(Refusal::of_io("read", path));
    let source = match &script.code {
        Code::Text(text) => text.clone(),
        Code::Path(path) => read(&Path::new("/src").join(path))?,
    };
    let declared = script.container.env.iter().map(|(name, _)| name).chain(&script.container.secrets);
    let call = Call {
        source: &source,
        input: &read(variable("DROVEWAY_INPUT").as_ref())?,
        env: declared.map(|name| (name.clone(), variable(name).to_owned())).collect(),
    };
    let project = Rc::new(open_project(script)?);
    let result = match engine::run(&call, &project) {
        Ok(result) => result,
        Err(report) => return Ok(Ending::Failed(report)),
    };
    if script.project.is_some() {
        let mut reply = project.reply(&result)?;
        let unpacked = keep_changes(&project).map_err(Refusal::of_io("keep", "the written files"))?;
        if !unpacked.is_empty() {
            reply["unpacked_dirs"] = json!(unpacked);
        }
        return Ok(Ending::Output(to_raw_value(&reply)?));
    }
    for (path, findings) in project.style_warnings() {
        eprintln!("style warnings for {path}: {findings}");
    }
    if project.folder.exists(&project.unpack_root) {
        project.folder.remove(&project.unpack_root)?;
        // They stay if the script has put something else there.
        project.unpack_root.ancestors().for_each(|folder| drop(project.folder.dir().remove_dir(folder)));
    }
    Ok(Ending::Output(RawValue::from_string(result)?))
}

fn open_project(script: &Script) -> Result<Project, Refusal> {
    let unpack_root = format!(".cache/ooxml/{:08x}", fastrand::u32(..)).into();
    let Some(project) = &script.project else {
        let volumes = script.container.volumes.iter().map(|(_, target)| target.as_str());
        let readable = ["/src", "/in"].into_iter().chain(volumes).map(|path| Folder::open(path.as_ref()));
        return Ok(Project::new(Folder::open("/out".as_ref())?, readable.collect::<Result<_, _>>()?, unpack_root));
    };
    copy_tree("/src".as_ref(), COPY.as_ref()).map_err(Refusal::of_io("copy", "the project"))?;
    let folder = Folder::open(COPY.as_ref())?.known_as(project.name.as_ref());
    for path in &project.closed {
        // A link that leads outside is refused, as the one that it stands for would be.
        folder.dir().symlink_contents("/", folder.relative(path)?).map_err(Refusal::of_io("close", path))?;
    }
    Ok(Project::new(folder, Vec::new(), unpack_root))
}

fn copy_tree(from: &Path, to: &Path) -> io::Result<()> {
    for entry in fs::read_dir(from)? {
        let (source, target, kind) =
            entry.and_then(|entry| Ok((entry.path(), to.join(entry.file_name()), entry.file_type()?)))?;
        if kind.is_dir() {
            fs::create_dir(&target).and_then(|()| copy_tree(&source, &target))?;
        } else if kind.is_symlink() {
            std::os::unix::fs::symlink(source.read_link()?, target)?;
        } else {
            io::copy(&mut fs::File::open(source)?, &mut fs::File::create(target)?)?;
        }
    }
    Ok(())
}

/// Moves what was changed to /out, and returns the folders that were replaced whole.
fn keep_changes(project: &Project) -> io::Result<Vec<PathBuf>> {
    let changes = project.changes.borrow();
    // A path that is gone lay in a folder that went before it.
    for path in changes.unpacked.iter().chain(&changes.written).filter(|path| project.folder.exists(path)) {
        let target = Path::new("/out").join(path);
        fs::create_dir_all(target.parent().unwrap_or(&target))?;
        fs::rename(Path::new(COPY).join(path), target)?;
    }
    Ok(changes.unpacked.iter().cloned().collect())
}

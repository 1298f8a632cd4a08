//! The tools of agents that work on scripts and Office files. They run in the agent's container.

use std::rc::Rc;

use droveway_runtime_api::{Folder, Refusal};
use droveway_workflow::conversation::text;
use droveway_workflow::{Failure, code};
use serde_json::{Value, json};

use crate::engine::{self, Call};
use crate::office::{has_extension, plain};
use crate::project::Project;
use crate::report::Report;
use crate::{heap, natives};

/// Each conversation has a workspace of its own, so one name serves.
const SCRATCH: &str = ".cache/skill-run/session";
/// What a model reads. It is apart from the manual, so that editing that changes no prompt.
const GUIDE: &str = include_str!("../guide.txt");

/// Beside the model's arguments comes `.turn`, the number of the turn.
pub fn tool(folder: Folder, name: &str, arguments: Value) -> Result<Value, Refusal> {
    let unpack_root = format!(".cache/ooxml/{}", arguments[".turn"]);
    let project = Rc::new(Project::new(folder, Vec::new(), unpack_root.into()));
    let path = text(&arguments, "path");
    match name {
        "skill_run" => skill_run(&project, &arguments),
        "skill_read" => Ok(json!({"content": GUIDE})),
        "write_docx" => project.write(path, &plain::docx(&arguments["blocks"])?).map(|()| json!({"path": path})),
        "write_xlsx" => project.write(path, &plain::xlsx(&arguments["sheets"])?).map(|()| json!({"path": path})),
        "read_docx" => plain::read_docx(path, &project.read(path)?),
        "read_xlsx" => plain::read_xlsx(path, &project.read(path)?, arguments["sheet"].as_str()),
        "read_pptx" => plain::read_pptx(path, &project.read(path)?),
        _ => {
            let mut answer = natives::call(&project, name, arguments)?;
            answer["ok"] = json!(answer["missed"].is_null());
            Ok(answer)
        }
    }
}

/// It is called again with `.ended` if the process of the first call was killed.
fn skill_run(project: &Rc<Project>, arguments: &Value) -> Result<Value, Refusal> {
    let scratch = SCRATCH;
    let folder = &project.folder;
    let saved = format!("{scratch}/script.js");
    let error_file = format!("{scratch}/error.json");
    let ended = &arguments[".ended"];
    let path = match (arguments["code"].as_str(), arguments["path"].as_str()) {
        (Some(code), None) => folder.write(&saved, code.as_bytes()).map(|_| saved.as_str())?,
        (None, Some(path)) => path,
        _ => return Err(Refusal::new("give exactly one of `code` and `path`")),
    };
    let stopped = |code, message| Err(Report::of_limit(&Failure::new(code, message)).into());
    let result = match ended {
        Value::Null => engine::run(&Call { source: &folder.read_text(path)?, input: "{}", env: Vec::new() }, project),
        _ if ended["signal"] == libc::SIGALRM => stopped(code::TIMEOUT, ""),
        _ if ended["signal"] == libc::SIGKILL || ended["status"] == heap::EXHAUSTED => {
            stopped(code::OUT_OF_MEMORY, "ran out of memory")
        }
        _ => stopped(code::SCRIPT, "the engine crashed; the script or its data may nest too deep"),
    };
    let mut reply = match result {
        Ok(result) => project.reply(&result)?,
        Err(report) => {
            let mut report = json!(Report { script_path: Some(path.to_owned()), ..*report });
            folder.write(&error_file, format!("{report:#}").as_bytes())?;
            report["ok"] = json!(false);
            return Ok(report);
        }
    };
    folder.exists(&error_file).then(|| folder.remove(&error_file)).transpose()?;
    let has_delivered =
        project.changes.borrow().written.iter().any(|path| has_extension(path, &["docx", "pptx", "xlsx", "xlsm"]));
    if has_delivered && folder.exists(scratch) {
        let reason = if reply["style_warnings"].is_null() { "deliverable_pending_review" } else { "style_warnings" };
        reply["script_path"] = json!(path);
        reply["script_retain_reason"] = json!(reason);
        reply["repair_hint"] =
            json!("To change the file, edit script_path with fs_patch, and call skill_run with that path.");
    }
    Ok(reply)
}

//! One call on a protocol package.

use std::collections::BTreeMap;
use std::path::Path;

use droveway_runtime_api::{Artifact, Called, Host};
use droveway_workflow::task::{Airalogy, Container};
use droveway_workflow::{Failure, code};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::{Refused, arguments, runner};

#[derive(Deserialize, Serialize)]
struct Arguments {
    call: String,
    #[serde(default)]
    var: String,
    #[serde(default = "no_data")]
    data: Value,
    #[serde(default)]
    manifest: Value,
    #[serde(default)]
    options: Map<String, Value>,
    file_bridge: Option<FileBridge>,
    #[serde(default)]
    debug: bool,
}

fn no_data() -> Value {
    json!({})
}

#[derive(Deserialize, Serialize)]
struct FileBridge {
    #[serde(default)]
    inputs: Vec<BridgedFile>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct BridgedFile {
    id: String,
    path: String,
    file_name: Option<String>,
    content_type: Option<String>,
}

/// Returns the result object.
pub async fn run(mut task: Airalogy, input: &str, host: &mut impl Host) -> Result<String, Failure> {
    let mut arguments: Arguments = arguments(input, "protocol")?;
    let folder = if task.path.starts_with('/') { task.path.as_str() } else { "/src" };
    if !host.has_file(&Path::new(folder).join("protocol.aimd")).await? {
        return Err(Refused(format!("protocol.aimd not found in protocol_path: {}", task.path)).into());
    }
    if let Some(FileBridge { inputs }) = &mut arguments.file_bridge {
        inputs.retain(|file| !file.id.is_empty() && !file.path.is_empty());
        for file in inputs {
            if !host.has_file(&Path::new(folder).join(&file.path)).await? {
                return Err(Refused(format!("fileBridge input must be a file: {}", file.path)).into());
            }
        }
    }
    if arguments.call == "migrate" {
        // A transform depends on its data alone.
        task.container = Container { env: Vec::new(), secrets: Vec::new(), network: Vec::new(), ..task.container };
    }
    let (result, failure) = match runner::call(host, ("protocol", folder), task.container, &json!(arguments)).await? {
        Err(failure) => broken(failure, ""),
        Ok(called) => {
            let (mut result, failure) = judged(&called);
            let files = uploaded(&called.artifacts);
            if arguments.file_bridge.is_some() && !files.is_empty() {
                result["files"] = files.into();
            }
            (result, failure)
        }
    };
    failure.filter(|_| !task.lenient).map_or_else(|| Ok(result.to_string()), Err)
}

fn broken(failure: Failure, output: &str) -> (Value, Option<Failure>) {
    (json!({"success": false, "message": failure.message, "output": output.trim()}), Some(failure))
}

fn judged(called: &Called) -> (Value, Option<Failure>) {
    if called.status != 0 {
        let message = format!("Protocol exec failed with return code {}", called.status);
        return broken(runner::exited(called, message), &called.stderr);
    }
    let text = called.output_file.as_deref().unwrap_or_default();
    let Ok(mut result) = serde_json::from_slice::<Map<String, Value>>(text) else {
        let failure = Failure::new(code::OUTPUT, "Invalid JSON output from protocol executor");
        return broken(failure, &String::from_utf8_lossy(text));
    };
    if let Err(lost) = droveway_workflow::json::check_digits(&String::from_utf8_lossy(text)) {
        return broken(Failure::new(code::OUTPUT, format!("In the protocol's result, {lost}")), "");
    }
    // The package can write the result itself, and callers take `files` for paths that were checked.
    result.shift_remove("files");
    let result = Value::from(result);
    let failure = Failure::new(code::AIRALOGY, result["message"].as_str().unwrap_or_default());
    (result.clone(), (result["success"] != true).then_some(failure))
}

/// The metadata is the package's own word. An id counts only if it names a file that is there.
fn uploaded(artifacts: &BTreeMap<String, Artifact>) -> Vec<Value> {
    let described = |(name, artifact): (&String, &Artifact)| {
        let details: Value = serde_json::from_slice(artifact.content.as_ref()?).ok()?;
        let id = details["id"].as_str().or(name.strip_suffix(".json"))?;
        let path = format!("{id}.bin");
        let mut file = json!({"id": id, "size": artifacts.get(&path)?.size, "path": path});
        for key in ["file_name", "name"] {
            let base_name = details[key].as_str().and_then(|name| Path::new(name).file_name()?.to_str());
            base_name.into_iter().for_each(|name| file[key] = name.into());
        }
        details["content_type"].as_str().into_iter().for_each(|kind| file["content_type"] = kind.into());
        Some(file)
    };
    artifacts.iter().filter_map(described).collect()
}

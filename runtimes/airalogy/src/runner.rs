//! Calls the Python runner.

use std::time::Duration;

use droveway_runtime_api::{Call, Called, Host};
use droveway_workflow::task::Container;
use droveway_workflow::{Failure, code};
use serde_json::Value;

pub const USUAL_TIMEOUT: Duration = Duration::from_secs(300);
/// The runner copies each package to a folder in here, as airalogy-engine does.
const PACKAGES_FOLDER: &str = "/home/airalogy";
const START: &str = "import sys; sys.path[0] = '/droveway'; from droveway_runner import resident; \
                     del sys.path[0]; resident.serve(*sys.argv[1:])";

macro_rules! files {
    ($($name:literal),*) => {
        &[$((concat!("droveway_runner/", $name), include_str!(concat!("../droveway_runner/", $name)))),*]
    };
}
const FILES: &[(&str, &str)] =
    files!("__init__.py", "resident.py", "call.py", "package.py", "protocol.py", "workflow.py");

/// `kind` is `protocol` or `workflow`: the runner's module, and the name of each call's copy of `folder`.
pub async fn call(
    host: &mut impl Host,
    (kind, folder): (&str, &str),
    mut container: Container,
    request: &Value,
) -> Result<Result<Called, Failure>, Failure> {
    let timeout = *container.timeout.get_or_insert(USUAL_TIMEOUT);
    let argv = ["python3", "-c", START, folder, kind].map(String::from).into();
    let request = request.to_string();
    let artifacts = (kind == "protocol").then_some(".json");
    let call = Call { argv, files: FILES, own_folder: PACKAGES_FOLDER, container, request, artifacts };
    let restated = |failure: Failure, message| Ok(Err(Failure { message, ..failure }));
    match host.call(call).await {
        Ok(called) => Ok(Ok(called)),
        Err(failure) => match failure.code.as_str() {
            code::TIMEOUT => restated(failure, format!("Execution timed out after {} seconds", timeout.as_secs_f64())),
            code::CANCELLED | code::WORKER_LOST => Err(failure),
            _ => restated(failure.clone(), format!("Sandbox error: {failure}")),
        },
    }
}

/// How a node fails when the call's process did.
pub fn exited(called: &Called, message: String) -> Failure {
    let code = if called.ran_out_of_memory { code::OUT_OF_MEMORY } else { code::EXIT };
    Failure { code: code.to_owned(), message, exit_code: Some(called.status) }
}

//! The runtime of `run` and `shell`.

use droveway_runtime_api::{Command, Host};
use droveway_workflow::task::{Capture, Program};
use droveway_workflow::{Failure, code};
use serde_json::Value;

/// Returns the output as JSON.
pub async fn run(program: Program, host: &mut impl Host) -> Result<String, Failure> {
    let Program { argv, env, capture, files, resources, timeout } = program;
    let completed = host.run(Command { argv, env, files, resources, timeout, keep_stdout: capture.is_some() }).await?;
    if capture.is_some() && completed.output_file.is_some() {
        host.note("$DROVEWAY_OUTPUT is ignored, because `capture` makes stdout the output");
    }
    let output = match (capture, completed.output_file) {
        (Some(Capture::Json), _) => json(&completed.stdout, "stdout")?,
        (Some(Capture::Text), _) => text(&completed.stdout).map(|text| text.strip_suffix('\n').unwrap_or(text))?.into(),
        (Some(Capture::Lines), _) => text(&completed.stdout)?.lines().collect(),
        (None, Some(written)) => json(&written, "the file $DROVEWAY_OUTPUT")?,
        (None, None) => Value::Null,
    };
    Ok(output.to_string())
}

fn json(bytes: &[u8], what: &str) -> Result<Value, Failure> {
    serde_json::from_slice(bytes).map_err(|cause| Failure::new(code::OUTPUT, format!("{what} is not JSON: {cause}")))
}

fn text(stdout: &[u8]) -> Result<&str, Failure> {
    str::from_utf8(stdout).map_err(|cause| {
        Failure::new(code::OUTPUT, format!("stdout is not UTF-8 text ({cause}); write other data to /out"))
    })
}

//! The runtime of `run` and `shell`.

use droveway_runtime_api::{Command, Host};
use droveway_workflow::task::{Capture, Program};
use droveway_workflow::{Failure, code, json};
use serde::{Serialize, Serializer};

use crate::failures::off_runtime;

/// Returns the output as JSON.
pub async fn run(program: Program, host: &mut impl Host) -> Result<String, Failure> {
    let Program { argv, capture, container } = program;
    let completed = host.run(Command { argv, container, keep_stdout: capture.is_some() }).await?;
    if capture.is_some() && completed.output_file.is_some() {
        host.note("$DROVEWAY_OUTPUT is ignored, because `capture` makes stdout the output");
    }
    if capture.is_none() && completed.output_file.is_none() {
        return Ok("null".to_owned());
    }
    // No tree of values is built: one can take a hundred times the room of its text.
    off_runtime(move || match (capture, completed.output_file) {
        (Some(Capture::Json), _) => compact(&completed.stdout, "stdout"),
        (Some(Capture::Text), _) => {
            let text = text(&completed.stdout)?;
            written(|output| text.strip_suffix('\n').unwrap_or(text).serialize(output)).map_err(not_json("stdout"))
        }
        (Some(Capture::Lines), _) => {
            let lines = text(&completed.stdout)?.lines();
            written(|output| output.collect_seq(lines)).map_err(not_json("stdout"))
        }
        (None, file) => compact(&file.unwrap_or_default(), "the file $DROVEWAY_OUTPUT"),
    })
    .await
}

fn written(
    write: impl FnOnce(&mut serde_json::Serializer<Vec<u8>>) -> serde_json::Result<()>,
) -> serde_json::Result<String> {
    let mut output = serde_json::Serializer::new(Vec::new());
    write(&mut output)?;
    String::from_utf8(output.into_inner()).map_err(serde::ser::Error::custom)
}

pub fn compact(json: &[u8], what: &str) -> Result<String, Failure> {
    let text =
        str::from_utf8(json).map_err(|cause| Failure::new(code::OUTPUT, format!("{what} is not JSON: {cause}")))?;
    json::minify(text.trim_start_matches('\u{feff}')).map_err(not_json(what))
}

fn not_json(what: &str) -> impl FnOnce(serde_json::Error) -> Failure {
    move |cause| Failure::new(code::OUTPUT, format!("{what} is not JSON: {cause}"))
}

fn text(stdout: &[u8]) -> Result<&str, Failure> {
    str::from_utf8(stdout).map_err(|cause| {
        Failure::new(code::OUTPUT, format!("stdout is not UTF-8 text ({cause}); write other data to /out"))
    })
}

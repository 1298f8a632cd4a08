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

#[cfg(test)]
mod tests {
    use droveway_runtime_api::Completed;
    use droveway_runtime_api::fake::FakeHost;
    use droveway_workflow::code;
    use droveway_workflow::task::{Capture, Container, Program};

    use super::run;

    fn program(capture: Option<Capture>) -> Program {
        Program { argv: vec!["report".to_owned()], capture, container: Container::default() }
    }

    fn host_with(stdout: &[u8], output_file: Option<&str>) -> FakeHost {
        let completed = Completed { stdout: stdout.to_vec(), output_file: output_file.map(Vec::from) };
        let mut host = FakeHost::default();
        host.runs.answers.push_back(Ok(completed));
        host
    }

    #[tokio::test]
    async fn capture_decides_how_stdout_becomes_the_output() {
        for (capture, expected) in [
            (None, "null"),
            (Some(Capture::Json), "[1,2]"),
            (Some(Capture::Text), r#""[1,\n2]""#),
            (Some(Capture::Lines), r#"["[1,","2]"]"#),
        ] {
            let mut host = host_with(b"[1,\n2]\n", None);
            assert_eq!(run(program(capture), &mut host).await.unwrap(), expected);
            assert_eq!(host.runs.asked[0].argv, ["report"]);
            assert_eq!(host.runs.asked[0].keep_stdout, capture.is_some());
            assert!(host.notes().is_empty());
        }
    }

    #[tokio::test]
    async fn the_output_file_counts_only_without_capture() {
        let mut host = host_with(b"1", Some("2"));
        assert_eq!(run(program(None), &mut host).await.unwrap(), "2");

        let mut host = host_with(b"1", Some("2"));
        assert_eq!(run(program(Some(Capture::Json)), &mut host).await.unwrap(), "1");
        assert!(host.notes()[0].starts_with("$DROVEWAY_OUTPUT is ignored"));
    }

    #[tokio::test]
    async fn stdout_that_is_not_text_cannot_be_captured() {
        for capture in [Capture::Json, Capture::Text, Capture::Lines] {
            let mut host = host_with(b"\xff", None);
            let failure = run(program(Some(capture)), &mut host).await.unwrap_err();
            assert_eq!(failure.code, code::OUTPUT);
        }
    }
}

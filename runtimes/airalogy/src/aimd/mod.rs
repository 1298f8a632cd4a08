//! AIMD workflows. Transitions run on the worker, and their assigners in containers.

mod definition;
mod fields;
mod javascript;
mod run;
mod state;

use std::path::Path;
use std::time::{Duration, Instant};

use droveway_runtime_api::Host;
use droveway_workflow::task::{Airalogy, Container};
use droveway_workflow::{Failure, code};
use serde::Deserialize;
use serde_json::{Map, Value, json};

pub use definition::Definition;
pub use state::is_reference;

use self::definition::Assigner;
use self::run::{AimdRun, Next, Options};
use crate::{Refused, arguments, runner};

/// The file that a folder stands for.
pub const USUAL_FILE: &str = "workflow.aimd";

#[derive(Deserialize)]
struct Arguments {
    #[serde(default)]
    records: Map<String, Value>,
    transition: Option<String>,
    #[serde(default)]
    options: Options,
}

fn positive_integer(value: &Value) -> Option<u64> {
    value.as_f64().filter(|number| *number >= 1.0 && number.fract() == 0.0).map(|number| number as u64)
}

/// Returns the result object.
pub async fn run(task: Airalogy, input: &str, host: &mut impl Host) -> Result<String, Failure> {
    let Arguments { records, transition, options } = arguments(input, "aimd")?;
    let (root, text) = find(&task.path, host).await?;
    let definition = Definition::read(&text, options.workflow_id.as_deref())?;
    let timeout = options.timeout.map(|seconds| {
        let timeout = Duration::try_from_secs_f64(seconds).ok().filter(|timeout| !timeout.is_zero());
        timeout.ok_or_else(|| Refused(format!("timeout must be a positive number of seconds, not {seconds}")))
    });
    let whole = task.container.timeout.unwrap_or(host.usual_timeout());
    let container = Container { timeout: timeout.transpose()?, ..task.container };
    let (result, failure) = match AimdRun::new(&definition, (records, transition, options), host.value_bytes()) {
        Err(message) => (json!({"success": false, "message": message}), Some(failed(message))),
        Ok(mut aimd_run) => {
            let failure = follow(&mut aimd_run, &root, (container, whole), host).await?.err();
            (aimd_run.finish(failure.as_ref().map(|failure| &*failure.message)), failure)
        }
    };
    failure.filter(|_| !task.lenient).map_or_else(|| Ok(result.to_string()), Err)
}

/// With its whole message, which the result object holds.
fn failed(message: String) -> Failure {
    Failure { code: code::AIRALOGY.to_owned(), message, exit_code: None }
}

/// The workflow's root in a container, and its text. Of a relative path, only the root was uploaded.
async fn find(path: &str, host: &mut impl Host) -> Result<(String, String), Failure> {
    let given = match Path::new(path) {
        given if given.is_absolute() => given.to_owned(),
        given => Path::new("/src").join(given.file_name().unwrap_or_default()),
    };
    let folder = if path.starts_with('/') { path } else { "/src" };
    for file in [given, Path::new(folder).join(USUAL_FILE)] {
        if let Some(bytes) = host.read_file(&file).await? {
            let text = String::from_utf8(bytes).map_err(|cause| Refused(format!("{path} is not UTF-8 text: {cause}")));
            return Ok((file.parent().unwrap_or(&file).display().to_string(), text?));
        }
    }
    Err(Refused(format!("workflow_path must be a workflow file: {path}")).into())
}

/// Nothing but assigners is left to chance, so their recorded outputs bring a later attempt to the same place.
async fn follow(
    aimd_run: &mut AimdRun<'_>,
    root: &str,
    (container, timeout): (Container, Duration),
    host: &mut impl Host,
) -> Result<Result<(), Failure>, Failure> {
    let began = Instant::now();
    let mut recorded = host.recorded().await?.into_iter();
    if recorded.len() > 0 {
        host.note(&format!("going on after the {} assigners that have already answered", recorded.len()));
    }
    loop {
        host.yield_now().await?;
        let (assigner, inputs) = match aimd_run.advance() {
            Ok(Next::Going) => continue,
            Ok(Next::Done) => return Ok(Ok(())),
            Ok(Next::Ask { assigner, inputs }) => (assigner, inputs),
            Err(message) => return Ok(Err(failed(message))),
        };
        let answer = match recorded.next() {
            Some(entry) => serde_json::from_str(&entry).map_err(|cause| failed(cause.to_string())),
            None => {
                let inputs = javascript::with_whole_numbers(inputs.into());
                let request = json!({"entrypoint": assigner.texts.get("entrypoint"), "inputs": inputs});
                let mut container = narrowed(&container, assigner);
                let left = timeout.saturating_sub(began.elapsed());
                let own = container.timeout.unwrap_or(runner::USUAL_TIMEOUT);
                container.timeout = Some(own.min(left));
                let answer = ask(host, root, container, &request).await?;
                if answer.as_ref().is_err_and(|failure| failure.code == code::TIMEOUT && left < own) {
                    let message = format!("ran past its timeout of {} seconds", timeout.as_secs_f64());
                    return Err(Failure::new(code::TIMEOUT, message));
                }
                if let Ok(outputs) = &answer {
                    host.record(outputs.to_string()).await?;
                }
                answer
            }
        };
        let failure = answer.as_ref().err().cloned();
        if let Err(message) = aimd_run.answer(answer.map_err(|failure| failure.message)) {
            return Ok(Err(failure.unwrap_or_else(|| failed(message))));
        }
    }
}

/// An assigner that declares `permissions` gets no host and no secret that it does not list.
fn narrowed(container: &Container, Assigner { permissions, .. }: &Assigner) -> Container {
    let mut container = container.clone();
    let listed = |key| permissions.get(key).into_iter().flatten();
    if !permissions.is_empty() {
        container.secrets.retain(|name| listed("secrets").any(|wanted| wanted == name));
        container.network = listed("network")
            .filter_map(|entry| droveway_workflow::network::Rule::of_host_or_url(entry))
            .flat_map(|wanted| container.network.iter().filter_map(move |allowed| allowed.within(&wanted)))
            .collect();
    }
    container
}

async fn ask(
    host: &mut impl Host,
    root: &str,
    container: Container,
    request: &Value,
) -> Result<Result<Value, Failure>, Failure> {
    Ok(runner::call(host, ("workflow", root), container, request).await?.and_then(|called| {
        if called.status != 0 {
            let message =
                format!("Workflow assigner failed with return code {}: {}", called.status, called.stderr.trim());
            return Err(runner::exited(&called, message));
        }
        let text = called.output_file.unwrap_or_default();
        droveway_workflow::json::check_digits(&String::from_utf8_lossy(&text))
            .map_err(|lost| failed(format!("In the assigner's result, {lost}")))?;
        let mut answer: Map<String, Value> = serde_json::from_slice(&text).unwrap_or_default();
        let outputs = answer.get_mut("data").and_then(|data| data.get_mut("outputs")).map(Value::take);
        match (outputs, answer.remove("message")) {
            (Some(outputs @ Value::Object(_)), _) => Ok(outputs),
            (_, Some(Value::String(message))) => Err(failed(message)),
            _ => Err(failed(format!("Invalid JSON output from workflow executor: {}", String::from_utf8_lossy(&text)))),
        }
    }))
}

#[cfg(test)]
mod tests;

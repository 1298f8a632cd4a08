//! Model calls, MCP calls, agents and staged workflows. [`run`] is the worker's side, which holds the keys, and
//! [`main`] the program that carries out tools in the container.

mod agent;
mod ask;
mod built_in;
mod history;
mod journal;
mod mcp;
mod model;
mod overlaps;
pub mod stages;
mod tool_server;
mod workspace;

use std::path::Path;

use droveway_runtime_api::{Ending, Host};
use droveway_workflow::agent::Family;
use droveway_workflow::conversation::data::Image;
use droveway_workflow::{Failure, code};

pub use tool_server::main;

/// The name of [`main`] among the programs that are built into containers.
pub const PROGRAM: &str = "droveway:tools";
/// The beginnings of the names of the variables that set up models and MCP servers.
pub const SETTINGS: [&str; 8] = [
    "OPENAI_",
    "ANTHROPIC_",
    "AETHER_",
    "SERPAPI_",
    "GITHUB_MCP_",
    "GITHUB_PERSONAL_",
    "DROVEWAY_MODEL_",
    "DROVEWAY_PROVIDER_",
];

type Result<T, E = Failure> = std::result::Result<T, E>;

/// `input` is the node's value.
pub async fn run(family: Family, input: &str, host: &dyn Host) -> Result<Ending> {
    let wrong = |cause: serde_json::Error| {
        let cause = cause.to_string();
        misconfigured(format!("`{}`: {}", family.name(), cause.split(" at line ").next().unwrap_or_default()))
    };
    let output = match family {
        Family::Model => ask::run(serde_json::from_str(input).map_err(wrong)?, host).await?,
        Family::Mcp => mcp::run(serde_json::from_str(input).map_err(wrong)?, host).await?,
        Family::Agent => return agent::run(serde_json::from_str(input).map_err(wrong)?, host).await,
        Family::Stages => return stages::run(serde_json::from_str(input).map_err(wrong)?, host).await,
    };
    Ok(Ending::Done(output.to_string(), String::new()))
}

fn misconfigured(message: impl Into<String>) -> Failure {
    Failure::new(code::CONFIG, message)
}

/// Its first characters.
fn cut(text: &str, chars: usize) -> &str {
    text.char_indices().nth(chars).map_or(text, |(end, _)| &text[..end])
}

/// The same, up to a space, so that no half of a key is left for masking to miss.
fn first_words(text: &str, chars: usize) -> &str {
    match cut(text, chars) {
        whole if whole == text => whole,
        start => start.rsplit_once(char::is_whitespace).map_or(start, |(words, _)| words),
    }
}

/// Its first characters, with a mark if it has more.
fn shortened(text: &str, chars: usize) -> String {
    let start = cut(text, chars);
    if start == text { text.to_owned() } else { format!("{start}…") }
}

/// Those at these paths, in /src or /in.
async fn read_images(host: &dyn Host, paths: &[String]) -> Result<Vec<Image>> {
    let mut images = Vec::new();
    for path in paths {
        let file = host.read_file(&Path::new("/src").join(path)).await?;
        let file = file.ok_or_else(|| misconfigured(format!("`images`: there is no file {path}")))?;
        images.push(Image::new(&file).map_err(|cause| misconfigured(format!("`images`: {path} {cause}")))?);
    }
    Ok(images)
}

/// The innermost cause, without the URL, which may hold a key.
fn root_cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    std::iter::successors(Some(&error as &dyn std::error::Error), |cause| cause.source())
        .last()
        .unwrap_or(&error)
        .to_string()
}

/// Names the first place where a value breaks a JSON Schema.
fn violation(schema: &jsonschema::Validator, value: &serde_json::Value) -> Option<String> {
    let error = schema.validate(value).err()?;
    let place = error.instance_path().to_string();
    let what = error.to_string();
    Some(if place.is_empty() {
        cut(&what, 500).to_owned()
    } else {
        format!("at `{}`: {}", &place[1..], cut(&what, 500))
    })
}

//! JavaScript with the Office libraries. [`run`] is the worker's side, and [`main`] the program in the container.

mod compression;
mod engine;
mod heap;
pub mod libraries;
mod natives;
mod office;
mod patch;
mod program;
mod project;
mod report;
mod rewrite;
mod tools;

use droveway_runtime_api::{Command, Host};
use droveway_workflow::task::Script;
use droveway_workflow::{Failure, code};
use serde_json::json;

use program::Ending;
pub use program::main;
use report::Report;
pub use tools::tool;

/// The name of [`main`] among the programs that are built into containers.
pub const PROGRAM: &str = "droveway:script";

/// Returns the output as JSON.
pub async fn run(script: Script, host: &mut impl Host) -> Result<String, Failure> {
    let argv = vec![PROGRAM.to_owned(), json!(script).to_string()];
    let completed = host.run(Command { argv, container: script.container, keep_stdout: false }).await;
    let ending = completed.map_err(explained).and_then(|completed| {
        serde_json::from_slice(&completed.output_file.unwrap_or_default())
            .map_err(|cause| Failure::new(code::OUTPUT, format!("the script's result cannot be read: {cause}")))
    });
    let report = match (ending, script.project.is_some()) {
        (Ok(Ending::Output(output)), _) => return Ok(output.get().to_owned()),
        (Ok(Ending::Failed(report)), false) => {
            host.note(&format!("{:#}", json!(report)));
            return Err(Failure::new(code::SCRIPT, report.summary()));
        }
        (Ok(Ending::Failed(report)), true) => *report,
        (Err(failure), true) if [code::TIMEOUT, code::OUT_OF_MEMORY, code::SCRIPT].contains(&&*failure.code) => {
            Report::of_limit(&failure)
        }
        (Err(failure), _) => return Err(failure),
    };
    Ok(json!(report).to_string())
}

fn explained(failure: Failure) -> Failure {
    match failure.exit_code.filter(|_| failure.code == code::EXIT) {
        Some(heap::EXHAUSTED) => Failure::new(code::OUT_OF_MEMORY, "ran out of memory; raise `resources.memory`"),
        Some(_) => {
            Failure::new(code::SCRIPT, format!("the engine {failure}; the script or its data may nest too deep"))
        }
        None => failure,
    }
}

//! The attempt of a `python` node. The worker brings the package `droveway`, so that the image needs only Python.

use droveway_workflow::task::{Program, Python};
use droveway_workflow::{Failure, code};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::Attempt;
use crate::program;

macro_rules! module {
    ($name:literal) => {
        include_str!(concat!("../../../sdk/python/droveway/", $name))
    };
}

const RUNNER: &str = "/droveway/python/_droveway_task.py";
const FILES: [(&str, &str); 5] = [
    (RUNNER, module!("_runner.py")),
    ("/droveway/python/droveway/__init__.py", module!("_stand_in.py")),
    ("/droveway/python/droveway/_values.py", module!("_values.py")),
    ("/droveway/python/droveway/_classes.py", module!("_classes.py")),
    ("/droveway/python/droveway/_reports.py", module!("_reports.py")),
];

/// What the runner leaves as its output.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Ending {
    Returned(Box<RawValue>),
    Raised(String),
    NotStarted(String),
    BadResult(String),
}

impl Attempt {
    /// Returns the command that calls the function.
    pub(super) fn add_python_runner(&mut self, function: &str) -> Vec<String> {
        self.files.extend(FILES.map(|(path, text)| (path.to_owned(), text.into())));
        ["python3", "-B", "-u", RUNNER, function].map(str::to_owned).into()
    }

    pub(super) async fn run_python(&mut self, Python { function, container }: Python) -> Result<String, Failure> {
        let argv = self.add_python_runner(&function);
        let ending = program::run(Program { argv, capture: None, container }, self).await?;
        let (code, message) = match serde_json::from_str(&ending) {
            Ok(Ending::Returned(value)) => return Ok(Box::<str>::from(value).into()),
            Ok(Ending::Raised(message)) => (code::EXCEPTION, message),
            Ok(Ending::NotStarted(message)) => (code::START, message),
            Ok(Ending::BadResult(message)) => (code::OUTPUT, message),
            Err(_) => (code::OUTPUT, format!("{function} has ended its process, and returned nothing")),
        };
        Err(Failure::new(code, message))
    }
}

//! What a worker is asked to do, with every expression evaluated. It travels as JSON, beside the task's input
//! and its list of [`InputFiles`].

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::network::Rule;
use crate::recipe::Steps;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Task {
    /// The output is the input.
    Echo,
    Program(Program),
    /// Its `argv` follows the image's ENTRYPOINT.
    Args(Program),
    Shell(Shell),
    /// The input holds the function's arguments.
    Python(Python),
    Script(Script),
    /// Its archive is a layer.
    Build(Build),
    /// The input is the body.
    Http(Http),
    /// For these two, the input holds the node's arguments.
    Protocol(Airalogy),
    Aimd(Airalogy),
    /// The input is the node's value.
    Agentic(Agentic),
}

impl Task {
    pub fn container(&self) -> Option<&Container> {
        match self {
            Self::Program(Program { container, .. })
            | Self::Args(Program { container, .. })
            | Self::Shell(Shell { container, .. })
            | Self::Script(Script { container, .. })
            | Self::Agentic(Agentic { container, .. })
            | Self::Protocol(Airalogy { container, .. })
            | Self::Python(Python { container, .. })
            | Self::Build(Build { container, .. })
            | Self::Aimd(Airalogy { container, .. }) => Some(container),
            Self::Echo | Self::Http(_) => None,
        }
    }

    /// Limits decide whether a task succeeds, and not what it gives.
    pub(crate) fn without_limits(mut self) -> Self {
        match &mut self {
            Self::Program(Program { container, .. })
            | Self::Args(Program { container, .. })
            | Self::Shell(Shell { container, .. })
            | Self::Script(Script { container, .. })
            | Self::Agentic(Agentic { container, .. })
            | Self::Protocol(Airalogy { container, .. })
            | Self::Python(Python { container, .. })
            | Self::Build(Build { container, .. })
            | Self::Aimd(Airalogy { container, .. }) => {
                container.resources = Resources::default();
                container.timeout = None;
                for service in &mut container.services {
                    service.container.resources = Resources::default();
                    service.ready_timeout = None;
                }
            }
            Self::Http(request) => request.timeout = None,
            Self::Echo => {}
        }
        self
    }
}

/// What a container is given, whatever runs in it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Container {
    pub env: Vec<(String, String)>,
    /// Variables that it does not have, even if its image sets them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unset: Vec<String>,
    /// The names of those that become variables. Their values come with the claim.
    pub secrets: Vec<String>,
    /// What it may reach. With none, it has only its loopback.
    pub network: Vec<Rule>,
    /// The name of each volume, and where it is mounted.
    pub volumes: Vec<(String, String)>,
    pub resources: Resources,
    pub timeout: Option<Duration>,
    /// These two go before the image's own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workdir: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub services: Vec<Service>,
}

impl Container {
    /// What it and its services declare of one resource.
    pub(crate) fn reserved(&self, part: fn(&Resources) -> Option<u64>) -> u64 {
        let of_services = self.services.iter().map(|service| &service.container.resources);
        [&self.resources].into_iter().chain(of_services).filter_map(part).fold(0, u64::saturating_add)
    }

    /// The value of its variable `TZ`.
    pub fn zone(&self) -> Option<&str> {
        self.env.iter().rfind(|(name, _)| name == "TZ").map(|(_, zone)| zone.as_str())
    }
}

/// A container beside a task's own. The digest of its image comes with the claim.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Service {
    pub name: String,
    pub args: Vec<String>,
    /// Its own variables, secrets, resources and user. The rest is the task's.
    pub container: Container,
    pub ready: Option<Ready>,
    pub ready_timeout: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ready {
    Port(u16),
    Run(Vec<String>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Program {
    pub argv: Vec<String>,
    pub capture: Option<Capture>,
    pub container: Container,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shell {
    pub script: String,
    pub capture: Option<Capture>,
    pub container: Container,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Python {
    /// `[FOLDER/]MODULE:FUNCTION`.
    pub function: String,
    pub container: Container,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Build {
    pub steps: Steps,
    pub container: Container,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Agentic {
    pub family: crate::agent::Family,
    /// The node has `network`, which then holds for the worker's own requests too.
    pub is_narrowed: bool,
    pub container: Container,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Script {
    pub code: Code,
    /// With one, it works on a copy of /src, and its output is the reply or the error object of `skill_run`.
    pub project: Option<Project>,
    pub container: Container,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    Text(String),
    /// From /src, unless it is absolute.
    Path(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Project {
    /// The folder's path on its owner's host.
    pub name: String,
    /// What that folder holds and the script may not use: links that lead outside, and special files.
    #[serde(default)]
    pub closed: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Airalogy {
    /// As the node has it. Unless it is absolute, the package is the task's source.
    pub path: String,
    /// The result object is the output even if its `success` is false.
    pub lenient: bool,
    pub container: Container,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Http {
    pub method: String,
    pub url: String,
    pub headers: Vec<Header>,
    /// The name of the artifact that takes the body of the answer.
    pub save: Option<String>,
    /// `None` leaves it to the operator's policy alone.
    pub network: Option<Vec<Rule>>,
    pub timeout: Option<Duration>,
}

/// The error says what is wrong with it.
pub fn http_url(text: &str) -> Result<url::Url, String> {
    let url = url::Url::parse(text)
        .map_err(|cause| format!("this is not a URL such as https://example.com/data: {cause}"))?;
    if matches!(url.scheme(), "http" | "https") {
        Ok(url)
    } else {
        Err(format!("the scheme `{}` is neither http nor https", url.scheme()))
    }
}

/// Its value is the text, and then that of the secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Header {
    pub name: String,
    pub text: String,
    pub secret: Option<String>,
}

/// How stdout becomes the output.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Capture {
    Text,
    Json,
    Lines,
}

/// An archive in the blob store, to appear at `/in/<path>`. With no archive, an empty folder appears.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct InputFiles {
    pub path: String,
    pub archive: Option<String>,
    /// The file or folder of the archive that appears; empty for all of it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub within: String,
    /// In place of an archive: further entries, whose paths lie under this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub list: Option<StoredList>,
}

/// A long list of [`InputFiles`] in the blob store, which many tasks share. It names no other list.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredList {
    pub digest: String,
    pub size: u64,
}

impl From<StoredList> for crate::Data {
    fn from(list: StoredList) -> Self {
        Self::stored(list.digest, list.size)
    }
}

/// What is not set here takes the coordinator's default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Resources {
    pub memory_bytes: Option<u64>,
    /// Thousandths of a core.
    pub cpu_millis: Option<u64>,
    pub pids: Option<u64>,
    pub disk_bytes: Option<u64>,
}

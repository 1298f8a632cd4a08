//! Every way a command ends badly, and its exit status.

use std::fmt::Display;
use std::process::ExitCode;

use console::style;
use droveway_workflow::Invalid;
use miette::{GraphicalReportHandler, GraphicalTheme, LabeledSpan, MietteDiagnostic, NamedSource, Report};

use crate::output::{plain, tell};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A file on one line, as JSON often is, would fill the screen.
const SNIPPET_LINE_BYTES_MAX: usize = 400;

#[derive(Debug)]
pub enum Error {
    /// The work failed or was cancelled, as has been reported.
    Failed,
    /// The exit status of a program that the command has run for the user.
    Exited(u8),
    Interrupted,
    Input(String),
    OverQuota(String),
    Denied(String),
    Workflow(Invalid),
    /// An image as code cannot be built.
    Build {
        node: String,
        cause: String,
    },
    Unavailable(String),
    /// Whoever read stdout has had enough.
    OutputClosed,
}

impl Error {
    pub fn input(message: impl Display) -> Self {
        Self::Input(message.to_string())
    }

    pub fn unavailable(message: impl Display) -> Self {
        Self::Unavailable(message.to_string())
    }

    pub fn needs_a_server() -> Self {
        Self::input("this command needs a coordinator: set --server or DROVEWAY_SERVER. `droveway dev` starts one.")
    }

    pub fn within(self, place: &str) -> Self {
        match self {
            Self::Input(message) => Self::Input(format!("{place}: {message}")),
            Self::Unavailable(message) => Self::Unavailable(format!("{place}: {message}")),
            Self::OverQuota(message) => Self::OverQuota(format!("{place}: {message}")),
            Self::Denied(message) => Self::Denied(format!("{place}: {message}")),
            other => other,
        }
    }

    pub fn report(self) -> ExitCode {
        self.print();
        ExitCode::from(match self {
            Self::OutputClosed => 0,
            Self::Exited(status) => status,
            Self::Failed | Self::Interrupted => 1,
            Self::Input(_) | Self::OverQuota(_) | Self::Workflow(_) | Self::Build { .. } => 2,
            Self::Unavailable(_) | Self::Denied(_) => 3,
        })
    }

    pub fn print(&self) {
        let error = style("error:").for_stderr().red().bold();
        match self {
            Self::Failed | Self::Exited(_) | Self::OutputClosed => {}
            Self::Interrupted => tell!("interrupted"),
            Self::Input(_) | Self::OverQuota(_) | Self::Denied(_) | Self::Unavailable(_) | Self::Build { .. } => {
                tell!("{error} {}", plain(&self.to_string()))
            }
            Self::Workflow(invalid) => {
                for problem in &invalid.problems {
                    let (line, column) = invalid.position(problem);
                    tell!("{error} {}:{line}:{column}: {}", invalid.file, plain(&problem.message));
                    tell!("{}", snippet(invalid, problem));
                }
            }
        }
    }
}

fn snippet(invalid: &Invalid, problem: &droveway_workflow::Problem) -> String {
    let (source, start) = (&invalid.source, problem.span.start.min(invalid.source.len()));
    let mut diagnostic = MietteDiagnostic::new("");
    diagnostic.help = problem.help.as_deref().map(plain);
    let line_start = source.get(..start).and_then(|before| before.rfind('\n')).map_or(0, |newline| newline + 1);
    let line = source[line_start..].lines().next().unwrap_or_default();
    let length = problem.span.len().min((line_start + line.len()).saturating_sub(start));
    let (shown, at) = if line.len() > SNIPPET_LINE_BYTES_MAX {
        let from = source.floor_char_boundary(start.saturating_sub(40).max(line_start));
        (&source[from..source.floor_char_boundary(start + 60)], start - from..start - from + length.min(40))
    } else {
        (source.as_str(), start..start + length)
    };
    diagnostic.labels = (!shown.is_empty()).then(|| vec![LabeledSpan::at(at, "here")]);
    // One byte for one, so that the offsets hold.
    let shown = shown.replace(|c: char| c.is_ascii_control() && !c.is_ascii_whitespace(), "?");
    let report = Report::new(diagnostic).with_source_code(NamedSource::new(&invalid.file, shown));
    let theme =
        if console::colors_enabled_stderr() { GraphicalTheme::unicode() } else { GraphicalTheme::unicode_nocolor() };
    let mut text = String::new();
    let _ = GraphicalReportHandler::new_themed(theme)
        .with_context_lines(usize::from(line.len() <= SNIPPET_LINE_BYTES_MAX))
        .with_width(200)
        .render_report(&mut text, report.as_ref());
    // miette's own headline and place would repeat ours.
    text.lines().filter(|line| !line.contains("╭─[")).skip(1).map(|line| format!("{line}\n")).collect()
}

impl Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Input(message) | Self::OverQuota(message) | Self::Denied(message) | Self::Unavailable(message) => {
                f.write_str(message)
            }
            Self::Workflow(invalid) => invalid.fmt(f),
            Self::Build { node, cause } => write!(f, "the image of `{node}`: {cause}"),
            Self::Failed | Self::Exited(_) | Self::Interrupted | Self::OutputClosed => write!(f, "{self:?}"),
        }
    }
}

impl From<Invalid> for Error {
    fn from(invalid: Invalid) -> Self {
        Self::Workflow(invalid)
    }
}

impl From<droveway_proto::Error> for Error {
    fn from(error: droveway_proto::Error) -> Self {
        use droveway_proto::Error::*;
        match error {
            Invalid(message) | NotFound(message) => Self::Input(message),
            OverQuota(message) => Self::OverQuota(message),
            Denied(message) => Self::Denied(format!("{message}; --token-file or DROVEWAY_TOKEN gives the token")),
            Unreachable { ref cause, .. } if cause.contains("certificate") => Self::Unavailable(format!(
                "{error}\n--tls-ca or DROVEWAY_TLS_CA names the authority to trust, and the certificate must name the server's host."
            )),
            Unreachable { .. } => Self::Unavailable(format!(
                "{error}\nCheck that it runs and that --server or DROVEWAY_SERVER is right, with https:// if it has TLS. `droveway dev` starts a local cluster."
            )),
            _ => Self::unavailable(error),
        }
    }
}

impl From<droveway_sandbox::Error> for Error {
    fn from(error: droveway_sandbox::Error) -> Self {
        use droveway_sandbox::Error::*;
        match error {
            Invalid(_) | NotFound(_) | TooLarge { .. } => Self::input(error),
            Io { .. } | Unavailable(_) | Isolation(_) => Self::unavailable(error),
        }
    }
}

impl From<droveway_coordinator::Error> for Error {
    fn from(error: droveway_coordinator::Error) -> Self {
        if let droveway_coordinator::Error::Invalid(message) = error {
            Self::Input(message)
        } else {
            Self::unavailable(error)
        }
    }
}

impl From<droveway_worker::Error> for Error {
    fn from(error: droveway_worker::Error) -> Self {
        match error {
            droveway_worker::Error::Coordinator(error) => error.into(),
            error => Self::unavailable(error),
        }
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::unavailable(error)
    }
}

//! Why a request to a registry failed, and whether and when to repeat it.

use std::error::Error as _;
use std::io::{self, ErrorKind};
use std::time::{Duration, SystemTime};

use reqwest::header::RETRY_AFTER;
use reqwest::{Response, StatusCode};
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::Error;
use crate::error::with_causes;
use crate::image::manifest::DOCUMENT_BYTES_MAX;

/// A registry that asks for a longer pause has a quota that is used up, and the user should hear so at once.
const RETRY_AFTER_MAX: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{}{}", with_causes(.0), advice(.0))]
    Network(reqwest::Error),
    #[error("{host} answered {status}{message}{}", asked_pause(*.retry_after))]
    Status { host: String, status: StatusCode, message: String, retry_after: Option<Duration> },
    #[error("its token service gave no token: {0}")]
    LoginRejected(Box<Self>),
    #[error("the answer broke off after {0} bytes")]
    Cut(u64),
    #[error("{0}")]
    Protocol(String),
    #[error(transparent)]
    Local(#[from] Error),
}

impl From<reqwest::Error> for Failure {
    fn from(mut error: reqwest::Error) -> Self {
        // A layer's URL is often signed, and then is as good as a password.
        if let Some(url) = error.url_mut() {
            url.set_query(None);
        }
        Self::Network(error)
    }
}

impl Failure {
    pub async fn of_response(response: Response) -> Self {
        let host = response.url().authority().to_owned();
        let status = response.status();
        let retry_after = response.headers().get(RETRY_AFTER).and_then(|value| parse_pause(value.to_str().ok()?));
        let body = read_json(response).await.unwrap_or_default();
        let body: Value = serde_json::from_slice(&body).unwrap_or_default();
        let message = body["errors"][0]["message"]
            .as_str()
            .map(|text| format!(" ({:.300})", text.replace(char::is_control, " ")));
        Self::Status { host, status, message: message.unwrap_or_default(), retry_after }
    }

    /// A host that cannot be reached is likely to be mistyped, unless it `has_answered` before.
    pub fn may_pass(&self, has_answered: bool) -> bool {
        match self {
            Self::Network(error) if error.is_builder() => false,
            Self::Network(error) => match io_kind(error) {
                // TLS reports its refusals so.
                Some(ErrorKind::InvalidData) => false,
                Some(ErrorKind::ConnectionReset | ErrorKind::UnexpectedEof) => true,
                _ => has_answered || error.is_timeout() || !error.is_connect(),
            },
            Self::Status { retry_after: Some(pause), .. } if *pause > RETRY_AFTER_MAX => false,
            Self::Status { status, .. } => matches!(status.as_u16(), 408 | 429 | 500 | 502..=504 | 506..=599),
            Self::Cut(_) => true,
            Self::LoginRejected(_) | Self::Protocol(_) | Self::Local(_) => false,
        }
    }

    pub fn retry_after(&self) -> Duration {
        match self {
            Self::Status { retry_after: Some(pause), .. } => *pause,
            _ => Duration::ZERO,
        }
    }

    pub fn status(&self) -> Option<StatusCode> {
        match self {
            Self::Status { status, .. } => Some(*status),
            _ => None,
        }
    }
}

/// Reads a body of bounded size that should be JSON.
pub async fn read_json(mut response: Response) -> Result<Vec<u8>, Failure> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        body.extend_from_slice(&chunk);
        let size = body.len() as u64;
        if size > DOCUMENT_BYTES_MAX {
            let what = format!("the answer of {}", response.url().authority());
            return Err(Error::TooLarge { what, size, limit: DOCUMENT_BYTES_MAX }.into());
        }
    }
    // Where no length was announced, only the content shows a cut.
    match serde_json::from_slice::<IgnoredAny>(&body) {
        Err(error) if error.is_eof() => Err(Failure::Cut(body.len() as u64)),
        _ => Ok(body),
    }
}

/// `Retry-After` is a number of seconds or a date.
fn parse_pause(text: &str) -> Option<Duration> {
    let until_date = || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
    text.parse().ok().map(Duration::from_secs).or_else(until_date)
}

fn asked_pause(pause: Option<Duration>) -> String {
    pause.map(|pause| format!(", and asks to wait {} seconds", pause.as_secs())).unwrap_or_default()
}

fn advice(error: &reqwest::Error) -> &'static str {
    match with_causes(error) {
        text if text.contains("UnknownIssuer") => "; put its authority in /etc/docker/certs.d/HOST[:PORT]/ca.crt",
        text if text.contains("CaUsedAsEndEntity") => "; the registry's own certificate must not be marked CA:TRUE",
        _ => "",
    }
}

/// The kind of the innermost I/O error. One that wraps another does not name it as its source.
fn io_kind(error: &reqwest::Error) -> Option<ErrorKind> {
    let outer: &io::Error =
        std::iter::successors(error.source(), |cause| (*cause).source()).find_map(|cause| cause.downcast_ref())?;
    std::iter::successors(Some(outer), |error| error.get_ref()?.downcast_ref()).last().map(io::Error::kind)
}

use std::time::Duration;

use droveway_workflow::{Failure, code};
use reqwest::header::HeaderMap;

const UNPAID: [&str; 6] = ["insufficient_quota", "billing", "balance", "arrear", "unpaid", "expired"];
const TOO_LONG: [&str; 6] =
    ["context_length", "context length", "context size", "context window", "prompt is too long", "too many tokens"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Class {
    Transport,
    RateLimit,
    Server,
    Auth,
    Overflow,
}

impl Class {
    pub fn name(self) -> &'static str {
        match self {
            Self::Transport => "TRANSPORT",
            Self::RateLimit => "RATE_LIMIT",
            Self::Server => "SERVER",
            Self::Auth => "AUTH",
            Self::Overflow => "OVERFLOW",
        }
    }
}

#[derive(Debug)]
pub struct Fault {
    pub class: Class,
    pub message: String,
    pub is_retried: bool,
    pub retry_after: Option<Duration>,
}

impl Fault {
    pub fn transport(message: impl Into<String>) -> Self {
        Self { class: Class::Transport, message: message.into(), is_retried: true, retry_after: None }
    }

    pub fn fatal(message: impl Into<String>) -> Self {
        Self { class: Class::Server, is_retried: false, ..Self::transport(message) }
    }

    pub fn of_answer(status: u16, headers: &HeaderMap, body: &str) -> Self {
        let says = |words: &[&str]| words.iter().any(|word| body.to_lowercase().contains(word));
        let (class, is_retried) = match status {
            401 | 403 => (Class::Auth, false),
            429 => (Class::RateLimit, !says(&UNPAID)),
            _ if says(&TOO_LONG) => (Class::Overflow, false),
            408 => (Class::Transport, true),
            _ => (Class::Server, status >= 500),
        };
        let json: serde_json::Value = serde_json::from_str(body).unwrap_or_default();
        let message = format!(
            "the provider answered {status}: {}",
            crate::cut(json["error"]["message"].as_str().unwrap_or(body), 500)
        );
        Self {
            class,
            message,
            is_retried,
            retry_after: headers.get("retry-after").and_then(|value| wait(value.to_str().ok()?)),
        }
    }

    /// An error that comes in the middle of a stream.
    pub fn of_event(event: &serde_json::Value) -> Self {
        let body = event.to_string();
        let error = &event["error"];
        let kinds = [
            ("rate_limit", 429),
            ("overloaded", 529),
            ("api_error", 500),
            ("server_error", 500),
            ("authentication", 401),
        ];
        let named = kinds.into_iter().find(|(kind, _)| body.to_lowercase().contains(kind)).map(|(_, status)| status);
        Self::of_answer(
            error["code"].as_u64().map(|status| status as u16).or(named).unwrap_or(400),
            &HeaderMap::new(),
            &body,
        )
    }
}

/// `Retry-After` holds seconds or a date.
fn wait(value: &str) -> Option<Duration> {
    let date = || jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(value).ok();
    let seconds = value.parse().ok().or_else(|| Some(date()?.duration_since(jiff::Timestamp::now()).as_secs_f64()))?;
    Duration::try_from_secs_f64(f64::max(seconds, 0.0)).ok()
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        Failure::new(code::MODEL, format!("{}: {}", fault.class.name(), fault.message))
    }
}

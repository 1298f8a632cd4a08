use std::time::Duration;

use droveway_workflow::{Failure, code};
use reqwest::header::HeaderMap;
use serde_json::Value;

/// Gemini and Groq mention billing in refusals that pass, so that word alone tells nothing.
const UNPAID: [&str; 11] = [
    "insufficient_quota",
    "exceeded_current_quota",
    "billing_not_active",
    "billing_hard_limit",
    "insufficient balance",
    "insufficient_balance",
    "account balance",
    "credit balance",
    "arrear",
    "unpaid",
    "expired",
];
const TOO_LONG: [&str; 13] = [
    "context_length",
    "context length",
    "context size",
    "context window",
    "too many tokens",
    // Anthropic, and Bedrock.
    "prompt is too long",
    "request_too_large",
    "input is too long",
    // Gemini, xAI, Groq, Kimi and Qwen.
    "exceeds the maximum number of tokens",
    "maximum prompt length",
    "reduce the length of the messages",
    "exceeded model token limit",
    "range of input length",
];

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

    pub fn passing(message: impl Into<String>) -> Self {
        Self { class: Class::Server, ..Self::transport(message) }
    }

    pub fn fatal(message: impl Into<String>) -> Self {
        Self { class: Class::Server, is_retried: false, ..Self::transport(message) }
    }

    pub fn of_answer(status: u16, headers: &HeaderMap, body: &str) -> Self {
        let says = |words: &[&str]| words.iter().any(|word| body.to_lowercase().contains(word));
        let json: Value = serde_json::from_str(body).unwrap_or_default();
        // Gemini's is in a list.
        let error = &json.get(0).unwrap_or(&json)["error"];
        let in_header = headers.get("retry-after").and_then(|value| wait(value.to_str().ok()?));
        let details = error["details"].as_array().into_iter().flatten();
        let in_body = details.filter_map(|detail| wait(detail["retryDelay"].as_str()?.strip_suffix('s')?)).next();
        let (class, is_retried) = match status {
            401 | 403 => (Class::Auth, false),
            429 => (Class::RateLimit, !says(&UNPAID)),
            _ if status == 413 || says(&TOO_LONG) => (Class::Overflow, false),
            408 => (Class::Transport, true),
            _ => (Class::Server, status >= 500),
        };
        let said = crate::first_words(error["message"].as_str().unwrap_or(body), 500);
        let message = format!("the provider answered {status}: {said}");
        Self { class, message, is_retried, retry_after: in_header.or(in_body) }
    }

    /// An error that comes in the middle of a stream.
    pub fn of_event(event: &Value) -> Self {
        let body = event.to_string();
        let error = &event["error"];
        let kinds = [
            ("rate_limit", 429),
            ("overloaded", 529),
            ("timeout_error", 504),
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

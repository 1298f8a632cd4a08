//! From a model's name and the settings to an endpoint.

use std::str::FromStr;
use std::sync::Mutex;
use std::time::Duration;

use droveway_runtime_api::{Host, Origin};
use droveway_workflow::task::http_url;
use reqwest::{Client, Url};

use super::dialect::{Adjustment, Dialect};
use crate::{Result, misconfigured};

/// A model that reasons may send nothing for several minutes.
const IDLE_SECONDS: f64 = 600.0;
const OPENAI_HOST: &str = "api.openai.com";
const AETHER: [&str; 3] = ["AETHER_LLM_API_KEY", "AETHER_LLM_BASE_URL", "AETHER_LLM_MODEL"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Api {
    Chat,
    Responses,
    /// Anthropic's.
    Messages,
}

pub struct Provider {
    pub model: String,
    pub(super) api: Api,
    pub(super) url: Url,
    pub(super) key: String,
    pub(super) client: Client,
    /// The longest that it may be silent.
    pub(super) idle: Duration,
    /// It grows with what the provider's refusals ask for.
    pub(super) dialect: Mutex<Dialect>,
}

fn variable<'a>(host: &'a dyn Host, origin: Origin, name: &str) -> Option<&'a str> {
    host.variables(origin).get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
}

/// A namespace that may not use the worker's settings brings its own.
fn origin_of_settings(host: &dyn Host) -> Origin {
    if host.withheld_from().is_some() { Origin::Task } else { Origin::Operator }
}

/// Where the settings are to be made, for a message.
fn place_of_settings(host: &dyn Host) -> String {
    match host.withheld_from() {
        None => "on the worker".to_owned(),
        Some(namespace) => format!(
            "in the node's `env` or `secrets`. The worker's own settings serve the namespace {namespace} only if the \
            worker has `--model-namespace {namespace}`"
        ),
    }
}

/// A number among the settings.
pub fn setting<T: FromStr>(host: &dyn Host, name: &str) -> Result<Option<T>> {
    let parsed = variable(host, origin_of_settings(host), name).map(str::parse).transpose();
    parsed.map_err(|_| misconfigured(format!("the setting {name} is not a number")))
}

fn seconds(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds).unwrap_or_default()
}

/// OpenAI's newest models take tools only through the Responses API, which few other servers have.
fn endpoint(base: &str, kind: Option<&str>) -> Result<(Api, Url), String> {
    let base = base.trim_end_matches('/');
    let api = match kind.map(str::to_lowercase).as_deref() {
        Some("anthropic") => Api::Messages,
        Some("responses") => Api::Responses,
        None if http_url(base)?.host_str() == Some(OPENAI_HOST) => Api::Responses,
        None | Some("chat" | "openai") => Api::Chat,
        Some(other) => return Err(format!("the kind {other:?} is none of chat, responses and anthropic")),
    };
    let url = match api {
        Api::Chat => format!("{base}/chat/completions"),
        Api::Responses => format!("{base}/responses"),
        Api::Messages => format!("{}/v1/messages", base.trim_end_matches("/v1")),
    };
    Ok((api, http_url(&url)?))
}

impl Provider {
    pub(super) fn new(model: &str, api: Api, url: Url, key: &str, client: Client, idle: Duration) -> Self {
        let author = format!("{api:?} {} {model}", url.origin().ascii_serialization());
        let adjustments =
            Vec::from_iter((url.host_str() == Some(OPENAI_HOST)).then_some(Adjustment::MaxCompletionTokens));
        let dialect = Mutex::new(Dialect { model: model.to_owned(), author, adjustments });
        Self { model: model.to_owned(), api, url, key: key.to_owned(), client, idle, dialect }
    }

    /// A name that starts with no provider's is, as a whole, a model of the default one.
    pub async fn find(host: &dyn Host, name: Option<&str>) -> Result<Self> {
        let origin = origin_of_settings(host);
        let place = place_of_settings(host);
        let own = |name: &str| variable(host, origin, name);
        let unnamed = || misconfigured(format!("no model is named: set `model`, or OPENAI_MODEL {place}"));
        let name = name.or(own("OPENAI_MODEL")).ok_or_else(unnamed)?;
        let (first, rest) = name.split_once('/').unwrap_or(("", name));
        let added = format!("DROVEWAY_PROVIDER_{}", first.to_uppercase().replace('-', "_"));
        let (prefix, model, usual) = match first {
            _ if own(&format!("{added}_BASE_URL")).is_some() => (added.as_str(), rest, ""),
            "anthropic" => ("ANTHROPIC", rest, "https://api.anthropic.com"),
            _ => ("OPENAI", if first == "openai" { rest } else { name }, "https://api.openai.com/v1"),
        };
        let [base, key, kind] = ["BASE_URL", "API_KEY", "KIND"].map(|ending| own(&format!("{prefix}_{ending}")));
        if base.is_none() && key.is_none() {
            return Err(misconfigured(format!("the model {name} needs {prefix}_API_KEY or {prefix}_BASE_URL {place}")));
        }
        let kind = if prefix == "ANTHROPIC" { Some("anthropic") } else { kind };
        let (api, url) = endpoint(base.unwrap_or(usual), kind)
            .map_err(|cause| misconfigured(format!("{prefix}_BASE_URL or {prefix}_KIND: {cause}")))?;
        let idle = seconds(setting(host, "DROVEWAY_MODEL_IDLE_SECONDS")?.unwrap_or(IDLE_SECONDS));
        let client = host.client(&url, origin).await?;
        Ok(Self::new(model, api, url, key.unwrap_or_default(), client, idle))
    }

    /// All of Aether's settings come from the task, or all from the worker.
    pub async fn of_aether(host: &dyn Host) -> Result<Self> {
        let has_own = AETHER.iter().any(|name| variable(host, Origin::Task, name).is_some());
        let origin = if has_own { Origin::Task } else { origin_of_settings(host) };
        let [Some(key), Some(base), Some(model)] = AETHER.map(|name| variable(host, origin, name)) else {
            let missing: Vec<_> = AETHER.into_iter().filter(|name| variable(host, origin, name).is_none()).collect();
            let place = host.withheld_from().map(|_| format!(" {}", place_of_settings(host))).unwrap_or_default();
            return Err(misconfigured(format!("the model's settings are missing: set {}{place}", missing.join(", "))));
        };
        let base = format!("{}/v1", base.trim_end_matches('/').trim_end_matches("/v1"));
        let (api, url) =
            endpoint(&base, None).map_err(|cause| misconfigured(format!("AETHER_LLM_BASE_URL: {cause}")))?;
        let idle = variable(host, origin, "AETHER_LLM_TIMEOUT_SECONDS").and_then(|text| text.parse().ok());
        let idle = seconds(idle.filter(|idle| *idle > 0.0).unwrap_or(IDLE_SECONDS));
        let client = host.client(&url, origin).await?;
        Ok(Self::new(model, api, url, key, client, idle))
    }
}

#[test]
fn only_openai_itself_gets_the_responses_api_unasked() {
    let path = |base, kind| endpoint(base, kind).map(|(_, url)| url.path().to_owned());
    assert_eq!(path("https://api.openai.com/v1/", None).unwrap(), "/v1/responses");
    assert_eq!(path("https://api.openai.com/v1", Some("chat")).unwrap(), "/v1/chat/completions");
    assert_eq!(path("https://models.test/v1", None).unwrap(), "/v1/chat/completions");
    assert_eq!(path("https://models.test/v1", Some("Responses")).unwrap(), "/v1/responses");
    assert!(path("https://models.test", Some("antropic")).unwrap_err().contains("none of"));
}

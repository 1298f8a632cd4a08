//! From a model's name and the settings to an endpoint.

use std::str::FromStr;
use std::time::Duration;

use droveway_runtime_api::{Host, Origin};
use droveway_workflow::task::http_url;
use reqwest::{Client, Url};

use crate::{Result, misconfigured};

const IDLE_SECONDS: f64 = 120.0;
const AETHER: [&str; 3] = ["AETHER_LLM_API_KEY", "AETHER_LLM_BASE_URL", "AETHER_LLM_MODEL"];

pub struct Provider {
    pub model: String,
    pub(super) is_anthropic: bool,
    pub(super) url: Url,
    pub(super) key: String,
    pub(super) client: Client,
    /// The longest that it may be silent.
    pub(super) idle: Duration,
}

fn variable<'a>(host: &'a dyn Host, origin: Origin, name: &str) -> Option<&'a str> {
    host.variables(origin).get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
}

/// A number among the worker's settings.
pub fn setting<T: FromStr>(host: &dyn Host, name: &str) -> Result<Option<T>> {
    let parsed = variable(host, Origin::Operator, name).map(str::parse).transpose();
    parsed.map_err(|_| misconfigured(format!("the worker's {name} is not a number")))
}

fn seconds(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds).unwrap_or_default()
}

impl Provider {
    /// A name that starts with no provider's is, as a whole, a model of the default one.
    pub async fn find(host: &dyn Host, name: Option<&str>) -> Result<Self> {
        let own = |name: &str| variable(host, Origin::Operator, name);
        let unnamed = || misconfigured("no model is named: set `model`, or OPENAI_MODEL on the worker");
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
            return Err(misconfigured(format!(
                "the model {name} needs {prefix}_API_KEY or {prefix}_BASE_URL on the worker"
            )));
        }
        let is_anthropic = prefix == "ANTHROPIC" || kind == Some("anthropic");
        let base = base.unwrap_or(usual).trim_end_matches('/');
        let url = match is_anthropic {
            true => format!("{}/v1/messages", base.trim_end_matches("/v1")),
            false => format!("{base}/chat/completions"),
        };
        let url = http_url(&url).map_err(|cause| misconfigured(format!("{prefix}_BASE_URL: {cause}")))?;
        let idle = seconds(setting(host, "DROVEWAY_MODEL_IDLE_SECONDS")?.unwrap_or(IDLE_SECONDS));
        let client = host.client(&url, Origin::Operator).await?;
        Ok(Self { model: model.to_owned(), is_anthropic, url, key: key.unwrap_or_default().to_owned(), client, idle })
    }

    /// All of Aether's settings come from the task, or all from the worker.
    pub async fn of_aether(host: &dyn Host) -> Result<Self> {
        let has_any = |origin: &Origin| AETHER.iter().any(|name| variable(host, *origin, name).is_some());
        let origin = match [Origin::Task, Origin::Operator].into_iter().find(has_any) {
            None if variable(host, Origin::Operator, "OPENAI_MODEL").is_some() => return Self::find(host, None).await,
            found => found.unwrap_or(Origin::Operator),
        };
        let [Some(key), Some(base), Some(model)] = AETHER.map(|name| variable(host, origin, name)) else {
            let missing: Vec<_> = AETHER.into_iter().filter(|name| variable(host, origin, name).is_none()).collect();
            return Err(misconfigured(format!("the model's settings are missing: set {}", missing.join(", "))));
        };
        let url = http_url(&format!("{}/v1/chat/completions", base.trim_end_matches('/').trim_end_matches("/v1")));
        let url = url.map_err(|cause| misconfigured(format!("AETHER_LLM_BASE_URL: {cause}")))?;
        let idle = variable(host, origin, "AETHER_LLM_TIMEOUT_SECONDS").and_then(|text| text.parse().ok());
        let idle = seconds(idle.filter(|idle| *idle > 0.0).unwrap_or(IDLE_SECONDS));
        let client = host.client(&url, origin).await?;
        Ok(Self { model: model.to_owned(), is_anthropic: false, url, key: key.to_owned(), client, idle })
    }
}

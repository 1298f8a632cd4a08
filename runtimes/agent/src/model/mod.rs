//! Streamed calls to models, with retries and fallbacks.

mod anthropic;
mod fault;
mod openai;
mod provider;
mod stream;

use std::time::Duration;

use droveway_runtime_api::Host;
use droveway_workflow::agent::Effort;
use droveway_workflow::conversation::{Event, EventName, event};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use fault::{Class, Fault};
pub use provider::{Provider, setting};

use crate::Result;
use crate::history::Item;

const RETRIES: u32 = 3;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
/// A provider that asks for a longer one is given up.
const PAUSE_MAX: Duration = Duration::from_secs(300);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Call {
    pub id: String,
    pub name: String,
    /// JSON, unless the model has erred.
    pub arguments: String,
}

impl Call {
    pub fn parsed(&self) -> Result<Value, String> {
        droveway_workflow::json::check_digits(&self.arguments).map_err(|lost| lost.to_string())?;
        match serde_json::from_str(if self.arguments.trim().is_empty() { "{}" } else { &self.arguments }) {
            Ok(object @ Value::Object(_)) => Ok(object),
            Ok(_) => Err("the arguments must be a JSON object".to_owned()),
            Err(cause) => Err(format!("the arguments are not valid JSON: {cause}")),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reply {
    pub text: String,
    pub calls: Vec<Call>,
    /// Anthropic's signed blocks, which must be sent back with the results of the calls.
    pub thinking: Vec<Value>,
    /// Why it ended before the model meant it to.
    pub cut_off: Option<String>,
    pub input_tokens: u64,
    pub output_tokens: u64,
}

#[derive(Clone)]
pub struct Offer {
    pub name: String,
    pub description: String,
    pub schema: Value,
}

#[derive(Clone, Copy, Default)]
pub struct Request<'a> {
    pub system: &'a str,
    pub items: &'a [Item],
    pub tools: &'a [Offer],
    pub schema: Option<&'a Value>,
    pub effort: Option<Effort>,
    pub max_tokens: Option<u64>,
    pub temperature: Option<f64>,
}

/// Takes `text_delta`, `thinking_delta`, `transport_retry` and `model_change` as they happen.
pub type Tell<'a> = &'a (dyn Fn(Event) + Sync);

/// A model, and those to fall back on.
pub struct Models {
    pub providers: Vec<Provider>,
    pub retries: u32,
}

impl Models {
    pub async fn find(host: &dyn Host, first: Option<&str>, fallback: &[String]) -> Result<Self> {
        let mut providers = vec![Provider::find(host, first).await?];
        for name in fallback {
            providers.push(Provider::find(host, Some(name)).await?);
        }
        Ok(Self { providers, retries: setting(host, "DROVEWAY_MODEL_RETRIES")?.unwrap_or(RETRIES) })
    }

    pub fn name(&self) -> &str {
        self.providers.first().map_or("", |provider| &provider.model)
    }

    pub async fn call(&self, request: Request<'_>, tell: Tell<'_>) -> Result<Reply, Fault> {
        let mut last = Fault::fatal("there is no model");
        for (index, provider) in self.providers.iter().enumerate() {
            if index > 0 {
                tell(event(EventName::ModelChange, json!({"model": provider.model, "cause": last.message})));
            }
            for attempt in 1..=self.retries + 1 {
                last = match provider.call(request, tell).await {
                    Err(fault) if fault.is_retried => fault,
                    done => return done,
                };
                let backoff = (FIRST_PAUSE * 2_u32.pow(attempt.min(6) - 1)).mul_f64(0.75 + fastrand::f64() / 2.0);
                let pause = last.retry_after.unwrap_or(backoff);
                if attempt > self.retries || pause > PAUSE_MAX {
                    break;
                }
                let told = json!({"attempt": attempt, "max": self.retries, "code": last.class.name(), "message": last.message});
                tell(event(EventName::TransportRetry, told));
                tokio::time::sleep(pause).await;
            }
        }
        Err(last)
    }
}

#[cfg(test)]
mod tests;

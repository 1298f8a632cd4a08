//! Streamed calls to models, with retries and fallbacks.

mod anthropic;
mod chat;
mod dialect;
mod fault;
mod provider;
mod responses;
mod schema;
mod stream;

use std::time::Duration;

use droveway_runtime_api::Host;
use droveway_workflow::agent::Effort;
use droveway_workflow::conversation::Event;
use droveway_workflow::conversation::data::{ModelChange, TransportRetry};
use serde_json::Value;

pub use dialect::ID_CHARS;
pub use droveway_workflow::conversation::data::{Call, Reply};
pub use fault::{Class, Fault};
pub use provider::{Provider, setting};

use crate::Result;
use crate::history::Item;

const RETRIES: u32 = 3;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
/// A provider that asks for a longer one is given up.
const PAUSE_MAX: Duration = Duration::from_secs(300);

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
    /// Further calls will follow with the same history, and a person or the model itself can make up for a lack.
    pub is_conversation: bool,
}

fn openai_effort(effort: Effort) -> &'static str {
    match effort {
        Effort::Off => "none",
        Effort::Low => "low",
        Effort::High | Effort::Max => "high",
    }
}

/// Whether a reply ended for want of room, and not because the provider would not give it.
pub fn ran_out_of_tokens(reply: &Reply) -> bool {
    let reasons = ["length", "model_length", "max_tokens", "max_output_tokens", "model_context_window_exceeded"];
    reply.cut_off.as_deref().is_some_and(|reason| reasons.contains(&reason))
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
                tell(Event::ModelChange(ModelChange { model: provider.model.clone(), cause: last.message.clone() }));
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
                let code = last.class.name().to_owned();
                tell(Event::TransportRetry(TransportRetry {
                    attempt: attempt.into(),
                    max: self.retries.into(),
                    code,
                    message: last.message.clone(),
                }));
                tokio::time::sleep(pause).await;
            }
        }
        Err(last)
    }
}

#[cfg(test)]
mod tests;

//! Prints events: one run's from its coordinator, or every run's from NATS.

use async_nats::jetstream::consumer::DeliverPolicy;
use async_nats::jetstream::consumer::pull::OrderedConfig;
use droveway_coordinator::cloud_event;
use droveway_proto::subjects::{self, EVENT_STREAM};
use futures_util::TryStreamExt;
use serde_json::Value;

use crate::args::{Global, NatsArgs};
use crate::engine::{Embedded, Engine};
use crate::output::{plain, print};
use crate::{Error, Result};

fn show(global: &Global, event: &Value) -> Result<()> {
    if global.json {
        return print(event);
    }
    let text = |pointer| event.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
    let at =
        text("/time").parse::<jiff::Timestamp>().unwrap_or_default().to_zoned_datetime(jiff::tz::TimeZone::system());
    let kind = text("/type").trim_start_matches("droveway.");
    let sequence = event["data"]["sequence"].as_u64().unwrap_or_default();
    let line = format!(
        "{}  {} {sequence:>4}  {kind:14}  {}  {}",
        at.strftime("%H:%M:%S%.3f"),
        text("/data/run"),
        text("/subject"),
        text("/data/error/message")
    );
    print(plain(line.trim_end()))
}

pub async fn of_run(global: &Global, id: &str, follow: bool) -> Result<()> {
    let mut shown = 0;
    Engine::with_run(global, id, &Embedded::LOOK, async |engine| {
        let mut events = if follow && !engine.is_in_this_process() {
            engine.client.watch(id, shown)
        } else {
            engine.client.events(id).await?
        };
        while let Some(event) = events.try_next().await? {
            if event.sequence > shown {
                show(global, &serde_json::from_str(&cloud_event(&event)).map_err(Error::unavailable)?)?;
                shown = event.sequence;
            }
        }
        Ok(())
    })
    .await
}

/// Those that NATS still holds; or, with `follow`, those that come from now on.
pub async fn of_all(global: &Global, nats: &NatsArgs, follow: bool) -> Result<()> {
    nats.urls
        .as_ref()
        .ok_or_else(|| Error::input("name a run, or set --nats or DROVEWAY_NATS for the events of all runs"))?;
    if let Some(name) = global.namespace().filter(|name| !subjects::is_name(name)) {
        return Err(Error::input(format!("{name:?} cannot be the name of a namespace")));
    }
    let failed =
        |cause: &dyn std::fmt::Display| Error::unavailable(format!("cannot read the stream {EVENT_STREAM}: {cause}"));
    let config = OrderedConfig {
        deliver_policy: if follow { DeliverPolicy::New } else { DeliverPolicy::All },
        filter_subject: subjects::events(global.namespace().unwrap_or("*"), "*"),
        ..OrderedConfig::default()
    };
    let consumer = async_nats::jetstream::new(nats.connect().await?)
        .create_consumer_on_stream(config, EVENT_STREAM)
        .await
        .map_err(|cause| failed(&cause))?;
    let mut left = if follow { u64::MAX } else { consumer.cached_info().num_pending };
    let mut messages = consumer.messages().await.map_err(|cause| failed(&cause))?;
    while left > 0 {
        let Some(message) = messages.try_next().await.map_err(|cause| failed(&cause))? else { break };
        serde_json::from_slice::<Vec<Value>>(&message.payload)
            .iter()
            .flatten()
            .try_for_each(|event| show(global, event))?;
        left -= 1;
    }
    Ok(())
}

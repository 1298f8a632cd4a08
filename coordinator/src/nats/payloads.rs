//! Fits lists of events to the server's `max_payload`. A message that it refused would hold up all later ones for ever.

use async_nats::HeaderMap;
use serde_json::Value;
use serde_json::value::RawValue;

const CONTENT_TYPE: &str = "application/cloudevents-batch+json";
/// Headers count as payload, and servers add some of their own on the way.
const HEADER_BYTES: usize = 256;

pub fn headers() -> HeaderMap {
    let mut headers = HeaderMap::new();
    headers.insert("Content-Type", CONTENT_TYPE);
    headers
}

/// Splits a JSON list of events into lists that the server takes, in the same order.
pub fn fit(list: String, max_payload: usize) -> Vec<String> {
    let bytes_max = max_payload.saturating_sub(HEADER_BYTES);
    if list.len() <= bytes_max {
        return vec![list];
    }
    let event_bytes_max = bytes_max.saturating_sub("[]".len());
    let mut lists = Vec::<String>::new();
    for event in serde_json::from_str::<Vec<&RawValue>>(&list).unwrap_or_default() {
        let Some(event) = shorten(event.get(), event_bytes_max) else {
            tracing::warn!(max_payload, "an event is dropped, as the max_payload of NATS has no room for it");
            continue;
        };
        match lists.last_mut().filter(|last| last.len() + ",".len() + event.len() <= bytes_max) {
            Some(last) => last.insert_str(last.len() - "]".len(), &format!(",{event}")),
            None => lists.push(format!("[{event}]")),
        }
    }
    lists
}

/// Gives up the end of the error's message first, and then all that a user can make long.
fn shorten(text: &str, bytes_max: usize) -> Option<String> {
    if text.len() <= bytes_max {
        return Some(text.to_owned());
    }
    let if_it_fits = |event: &Value| Some(event.to_string()).filter(|text| text.len() <= bytes_max);
    let mut event: Value = serde_json::from_str(text).ok()?;
    event.get_mut("data")?.as_object_mut()?.insert("truncated".to_owned(), true.into());
    while let Some(Value::String(message)) = event.pointer_mut("/data/error/message")
        && !message.is_empty()
    {
        message.truncate(message.floor_char_boundary(message.len() / 2));
        if let Some(text) = if_it_fits(&event) {
            return Some(text);
        }
    }
    event.as_object_mut()?.shift_remove("subject");
    let data = event.get_mut("data")?.as_object_mut()?;
    data.retain(|key, _| !["name", "labels", "node", "approval", "error"].contains(&key.as_str()));
    if_it_fits(&event)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn event(id: usize, path: &str, message: &str) -> Value {
        json!({"id": id, "subject": path, "data": {"node": path, "error": {"code": "exit", "message": message}}})
    }

    fn fitted(events: &[Value], max_payload: usize) -> Vec<Value> {
        let lists = fit(json!(events).to_string(), max_payload);
        assert!(lists.iter().all(|list| list.len() + HEADER_BYTES <= max_payload));
        lists.iter().flat_map(|list| serde_json::from_str::<Vec<Value>>(list).unwrap()).collect()
    }

    #[test]
    fn a_long_list_is_split_and_keeps_its_events_in_order() {
        let events: Vec<_> = (0..30).map(|id| event(id, "a", &"x".repeat(id))).collect();
        for max_payload in 400..700 {
            assert_eq!(fitted(&events, max_payload), events);
        }
    }

    #[test]
    fn a_large_event_loses_the_end_of_its_message_and_then_its_details() {
        let events = [event(1, "a", &"é\u{1}".repeat(5000)), event(2, &"b".repeat(5000), "no"), event(3, "c", "no")];
        let sent = fitted(&events, 1024);
        assert!(sent[0]["data"]["error"]["message"].as_str().unwrap().starts_with("é\u{1}é"));
        assert_eq!((&sent[0]["subject"], &sent[0]["data"]["truncated"]), (&json!("a"), &json!(true)));
        assert_eq!(sent[1], json!({"id": 2, "data": {"truncated": true}}));
        assert_eq!(sent[2], events[2]);
        assert!(fitted(&events, 0).is_empty());
    }
}

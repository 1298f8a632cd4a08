//! Binds a long list item by item. Parsed whole, small records would take thirty times their text.

use std::fmt;

use serde::de::{Deserializer, SeqAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

use super::Input;

const LONG_BYTES: usize = 32 << 10;
/// With only these, a schema takes a list just if it takes each of its items in a list of one.
const KEYS_OF_SINGLE_ITEMS: [&str; 8] =
    ["type", "items", "title", "description", "default", "examples", "$defs", "definitions"];

impl Input {
    pub(super) fn is_a_long_list(&self, written: &RawValue) -> bool {
        let mut keys = self.schema.as_object().into_iter().flat_map(|schema| schema.keys());
        written.get().len() > LONG_BYTES
            && written.get().starts_with('[')
            && !self.schema["items"].is_array()
            && keys.all(|key| KEYS_OF_SINGLE_ITEMS.contains(&key.as_str()))
            && self.validator.is_valid(&Value::Array(Vec::new()))
    }

    /// Adds the bound list to `json`. The error says what is wrong with it.
    pub(super) fn bind_items(&self, list: &RawValue, json: &mut String) -> Result<(), String> {
        json.push('[');
        list.deserialize_seq(Items { input: self, json }).map_err(|cause| cause.to_string())??;
        json.push(']');
        Ok(())
    }
}

struct Items<'a> {
    input: &'a Input,
    json: &'a mut String,
}

impl<'de> Visitor<'de> for Items<'_> {
    type Value = Result<(), String>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
        for index in 0_u64.. {
            let Some(item) = items.next_element::<Value>()? else { break };
            match self.input.bind(Value::Array(vec![item])) {
                Ok(bound) => self.json.extend([if index > 0 { "," } else { "" }, &bound[0].to_string()]),
                Err(mut wrong) => {
                    while items.next_element::<serde::de::IgnoredAny>()?.is_some() {}
                    // It points into the list of one.
                    wrong.pointer = wrong.pointer.replacen("/0", &format!("/{index}"), 1);
                    return Ok(Err(wrong.to_string()));
                }
            }
        }
        Ok(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::{Limits, Workflow};

    #[test]
    fn a_long_list_is_bound_as_it_would_be_whole() {
        let record = json!({"type": "object", "properties": {"id": {"type": "integer"}}});
        for schema in [
            json!({"type": "array", "items": record}),
            json!({"items": record, "uniqueItems": true}),
            json!({}),
            json!({"type": "string"}),
        ] {
            let text = json!({"inputs": {"a": {"default": 1}, "rows": schema}, "nodes": {"n": {"echo": 1}}});
            let workflow =
                Workflow::parse(&text.to_string(), "w", &Limits::default(), &mut |_| unreachable!()).unwrap();
            for last in [json!({"id": 12.0}), json!({"id": "x"}), json!({"id": 0}), json!(5)] {
                let rows: Value = (0..5000).map(|id| json!({"id": id})).chain([last]).collect();
                let given = json!({"rows": rows});
                let shown = |bound: Result<crate::Data, super::super::InputError>| {
                    bound.map(|data| data.identity().to_owned()).map_err(|error| error.to_string())
                };
                let whole = workflow.bind_inputs(given.as_object().unwrap().clone());
                assert!(shown(workflow.bind_json(&format!("{given:#}"), |_| false)) == shown(whole), "{schema}");
            }
        }
    }
}

//! Every key of the format, once: the parser takes its names from here, and the JSON Schema for editors its entries.

use serde_json::{Value, json};

use super::shapes::*;
use crate::kinds::{KINDS, Place, Row};
use crate::recipe::Steps;

/// A key of a node, other than that of its kind.
pub struct Key {
    pub name: &'static str,
    /// The place that it comes with. Any other kind takes it only if its row says so.
    place: Option<Place>,
    meaning: &'static str,
}

impl Key {
    pub fn applies_to(&self, kind: &Row) -> bool {
        self.place.is_some_and(|place| place <= kind.place) || kind.keys.contains(&self.name)
    }
}

const ANYWHERE: Option<Place> = Some(Place::Coordinator);
const ON_A_WORKER: Option<Place> = Some(Place::Worker);
const IN_A_CONTAINER: Option<Place> = Some(Place::Container);
const BY_KIND: Option<Place> = None;

const fn key(name: &'static str, place: Option<Place>, meaning: &'static str) -> Key {
    Key { name, place, meaning }
}

#[rustfmt::skip]
pub const OF_A_NODE: &[Key] = &[
    key("description", ANYWHERE, "For people"),
    key("needs", ANYWHERE, "The nodes that must end first, and whose results this one sees"),
    key("join", ANYWHERE, "Which results of its needs let it start"),
    key("when", ANYWHERE, "False skips the node"),
    key("assert", ANYWHERE, "False fails the node before it starts"),
    key("map", ANYWHERE, "Runs once for each item of a list or cell of a matrix"),
    key("parallel", ANYWHERE, "The most items under way at a time"),
    key("tolerate", ANYWHERE, "How many items may fail, as a count or a percentage"),
    key("loop", ANYWHERE, "Runs, updates the state and tests it, until the test holds"),
    key("allow_failure", ANYWHERE, "Its failure neither fails the run nor holds back other nodes"),
    key("timeout", ON_A_WORKER, "The longest that one attempt, or the graph, may take"),
    key("retry", ON_A_WORKER, "How often a failed task is tried, and after which failures"),
    key("at_most_once", ON_A_WORKER, "A lost worker ends it as outcome_unknown, and it is not repeated"),
    key("queue", ON_A_WORKER, "Only workers that serve this queue take it"),
    key("priority", ON_A_WORKER, "Higher goes first, within the namespace"),
    key("concurrency", ON_A_WORKER, "At most `limit` tasks with this key run at a time, across all runs"),
    key("rate", ON_A_WORKER, "At most `limit` tasks with this key start in any period, across all runs"),
    key("cache", BY_KIND, "Reuses a result with the same definition, image, source, input, input files and secrets"),
    key("with", BY_KIND, "The JSON in the file $DROVEWAY_INPUT, a function's arguments, a script's `input`, or the inputs of a graph or a call"),
    key("files", IN_A_CONTAINER, "What appears under /in, in place of all that its needs made"),
    key("image", IN_A_CONTAINER, "A name in the image store, oci:PATH[:TAG], an archive, a registry reference, or {from, apt, pip, run}"),
    key("user", IN_A_CONTAINER, "USER or USER:GROUP, by name or number, in place of the image's"),
    key("workdir", BY_KIND, "The folder to start in, in place of the image's"),
    key("services", BY_KIND, "Containers that share the task's loopback, are ready before it starts, and end with it"),
    key("env", IN_A_CONTAINER, "Environment variables"),
    key("secrets", IN_A_CONTAINER, "The names of secrets to set as variables"),
    key("network", BY_KIND, "What the node may reach, within the worker's policy"),
    key("capture", BY_KIND, "Makes stdout the output"),
    key("resources", IN_A_CONTAINER, "Limits; memory and CPU are also reserved on the worker"),
    key("volumes", IN_A_CONTAINER, "Read-only folders that workers offer by name, and where they appear"),
];

pub const OF_DEFAULTS: &[&str] = &[
    "image",
    "user",
    "workdir",
    "env",
    "secrets",
    "network",
    "capture",
    "resources",
    "retry",
    "timeout",
    "queue",
    "priority",
];
pub const OF_A_GRAPH: &[&str] = &["nodes", "outputs", "artifacts", "fail_fast"];
pub const OF_ANY_FILE: &[&str] =
    &["name", "description", "inputs", "images", "defaults", "nodes", "outputs", "fail_fast", "artifacts", "$schema"];
pub const OF_A_WORKFLOW: &[&str] = &["finally", "timeout", "concurrency", "priority", "labels", "schedule"];

fn shape(key: &str) -> Value {
    let list = || any_of([json!({"type": "array"}), expression()]);
    let keyed = || [("key", scalar()), ("limit", count())];
    let or_computed = |fixed| any_of([fixed, expression()]);
    match key {
        "network" => object([("allow", one_or_many())], &["allow"]),
        "needs" | "secrets" | "images" => one_or_many(),
        "join" => json!({"enum": ["all", "any", "always"]}),
        "when" => condition(),
        "assert" => object([("that", condition()), ("message", text())], &["that"]),
        "map" => json!({"anyOf": [list(), object([("matrix", map_of(list()))], &["matrix"])]}),
        "parallel" => count(),
        "tolerate" => {
            json!({"anyOf": [{"type": "integer", "minimum": 0}, {"type": "string", "pattern": r"^[\d.]+%$"}]})
        }
        "loop" => object([("state", any()), ("update", any()), ("until", condition()), ("max", count())], &["until"]),
        "allow_failure" | "at_most_once" | "fail_fast" => flag(),
        "timeout" => or_computed(duration()),
        "retry" => {
            let pauses = ["backoff", "max_backoff"].map(|key| (key, or_computed(duration())));
            object(pauses.into_iter().chain([("attempts", or_computed(count())), ("on", one_or_many())]), &[])
        }
        "priority" => json!({"type": "integer"}),
        "concurrency" => object(keyed(), &["key"]),
        "rate" => object(keyed().into_iter().chain([("per", duration())]), &["key", "limit", "per"]),
        "cache" => object([("ttl", duration()), ("key", scalar()), ("files", one_or_many())], &["ttl"]),
        "files" | "volumes" => map_of(text()),
        "env" | "labels" => map_of(scalar()),
        "capture" => json!({"enum": ["text", "json", "lines"]}),
        "resources" => {
            object([("memory", scalar()), ("disk", scalar()), ("cpu", scalar()), ("pids", or_computed(count()))], &[])
        }
        "inputs" => map_of(json!({"type": "object", "description": "A JSON Schema; required unless it has a default"})),
        "defaults" => object(OF_DEFAULTS.iter().map(|key| (*key, shape(key))), &[]),
        "nodes" | "finally" => map_of(json!({"$ref": "#/$defs/node"})),
        "outputs" => map_of(any()),
        "schedule" => {
            let overlap = json!({"enum": ["skip", "queue", "allow", "cancel"]});
            let catch_up = json!({"enum": ["none", "latest", "all", true, false]});
            object(
                [
                    ("cron", one_or_many()),
                    ("timezone", text()),
                    ("overlap", overlap),
                    ("catch_up", catch_up),
                    ("inputs", map_of(any())),
                ],
                &["cron"],
            )
        }
        "services" => {
            let command = any_of([text(), arguments()]);
            let ready = object([("port", count()), ("run", command), ("timeout", duration())], &[]);
            let like_a_nodes = ["image", "env", "secrets", "resources", "user"].map(|key| (key, shape(key)));
            map_of(object(like_a_nodes.into_iter().chain([("args", arguments()), ("ready", ready)]), &["image"]))
        }
        "image" => json!({"$ref": "#/$defs/image"}),
        "with" => any(),
        _ => scalar(),
    }
}

/// The JSON Schema of a workflow file. It checks shapes; names, expressions and cycles are the parser's to check.
pub fn json_schema() -> Value {
    let described = |name: &'static str, mut schema: Value, meaning: &str| {
        schema["description"] = json!(meaning);
        (name, schema)
    };
    let kinds = KINDS.iter().map(|row| described(row.name, (row.schema)(), row.meaning));
    let others = OF_A_NODE.iter().map(|key| described(key.name, shape(key.name), key.meaning));
    let mut node = object(kinds.chain(others), &[]);
    node["oneOf"] = KINDS.iter().map(|row| json!({"required": [row.name]})).collect();
    let mut schema = json!({"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "Droveway workflow"});
    let mut file = object(OF_ANY_FILE.iter().chain(OF_A_WORKFLOW).map(|key| (*key, shape(key))), &["nodes"]);
    file["properties"]["timeout"] = duration();
    file.as_object().into_iter().flatten().for_each(|(key, value)| schema[key] = value.clone());
    schema["patternProperties"] = json!({"^x-": {"description": "Ignored; a place for YAML anchors"}});
    let steps = Steps::KEYS.map(|key| (key, one_or_many()));
    schema["$defs"] = json!({
        "node": node,
        "graph": object(OF_A_GRAPH.iter().map(|key| (*key, shape(key))), &["nodes"]),
        "image": any_of([scalar(), object(steps.into_iter().chain([("from", shape("image"))]), &["from"])]),
    });
    schema
}

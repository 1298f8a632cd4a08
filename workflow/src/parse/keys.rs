//! Every key of the format, once: the parser takes its names from here, and the JSON Schema for editors its entries.

use serde_json::{Value, json};

#[rustfmt::skip]
pub const KINDS: &[&str] = &[
    "run", "shell", "script", "protocol", "aimd", "agent", "stages", "mcp", "model", "http", "echo", "value", "sleep",
    "approval", "graph",
];
const ON_A_WORKER: &[&str] = KINDS.split_at(11).0;
const IN_A_CONTAINER: &[&str] = KINDS.split_at(8).0;

/// A key of a node, the kinds that take it, and what it means.
#[rustfmt::skip]
pub const OF_A_NODE: &[(&str, &[&str], &str)] = &[
    ("run", KINDS, "Starts a program in a container"),
    ("shell", KINDS, "Runs a shell script in a container, and fails if any command of a pipe does; it cannot hold expressions"),
    ("script", KINDS, "Runs JavaScript with the Office libraries, in a container; it cannot hold expressions"),
    ("protocol", KINDS, "Makes one call on an Airalogy protocol package, in a container"),
    ("aimd", KINDS, "Runs an AIMD workflow, or one of its transitions"),
    ("agent", KINDS, "A model that uses tools in a container; its workspace is /out"),
    ("stages", KINDS, "Runs a staged agent workflow, one task for each stage"),
    ("mcp", KINDS, "Calls one tool of an MCP server"),
    ("model", KINDS, "Makes one model call from a worker"),
    ("http", KINDS, "Makes one request from a worker; a status other than 2xx fails"),
    ("echo", KINDS, "Returns the value from a worker, with no container"),
    ("value", KINDS, "Computes a value on the coordinator"),
    ("sleep", KINDS, "Waits, and holds no worker slot"),
    ("approval", KINDS, "Waits for `droveway approve` or `reject`"),
    ("graph", KINDS, "A nested graph, or the path of a file that holds one; its inputs are this node's `with`"),
    ("description", KINDS, "For people"),
    ("needs", KINDS, "The nodes that must end first, and whose results this one sees"),
    ("join", KINDS, "Which results of its needs let it start"),
    ("when", KINDS, "False skips the node"),
    ("assert", KINDS, "False fails the node before it starts"),
    ("map", KINDS, "Runs once for each item of a list or cell of a matrix"),
    ("parallel", KINDS, "The most items under way at a time"),
    ("tolerate", KINDS, "How many items may fail, as a count or a percentage"),
    ("loop", KINDS, "Runs, updates the state and tests it, until the test holds"),
    ("allow_failure", KINDS, "Its failure neither fails the run nor holds back other nodes"),
    ("timeout", &["run", "shell", "script", "protocol", "aimd", "agent", "stages", "mcp", "model", "http", "echo", "graph"], "The longest that one attempt, or the graph, may take"),
    ("retry", ON_A_WORKER, "How often a failed task is tried, and after which failures"),
    ("at_most_once", ON_A_WORKER, "A lost worker ends it as outcome_unknown, and it is not repeated"),
    ("queue", ON_A_WORKER, "Only workers that serve this queue take it"),
    ("priority", ON_A_WORKER, "Higher goes first"),
    ("concurrency", ON_A_WORKER, "At most `limit` tasks with this key run at a time, across all runs"),
    ("rate", ON_A_WORKER, "At most `limit` tasks with this key start in any period, across all runs"),
    ("cache", &["run", "shell", "script", "protocol", "aimd", "stages", "mcp", "model", "http", "echo"], "Reuses a result with the same definition, image, source, input, input files and secrets"),
    ("with", &["run", "shell", "script", "graph"], "The JSON in the file $DROVEWAY_INPUT, a script's `input`, or a graph's inputs"),
    ("files", &["run", "shell", "script", "protocol", "aimd", "agent", "stages", "mcp", "graph"], "What appears under /in, in place of all that its needs made"),
    ("image", IN_A_CONTAINER, "A name in the image store, oci:PATH[:TAG], oci-archive:PATH or a registry reference"),
    ("env", IN_A_CONTAINER, "Environment variables"),
    ("secrets", IN_A_CONTAINER, "The names of secrets to set as variables"),
    ("network", &["run", "shell", "protocol", "aimd", "agent", "stages", "mcp", "http"], "What the node may reach, within the worker's policy"),
    ("capture", &["run", "shell"], "Makes stdout the output"),
    ("resources", IN_A_CONTAINER, "Limits; memory and CPU are also reserved on the worker"),
    ("volumes", IN_A_CONTAINER, "Read-only folders that workers offer by name, and where they appear"),
];

pub const OF_DEFAULTS: &[&str] =
    &["image", "env", "secrets", "network", "capture", "resources", "retry", "timeout", "queue", "priority"];
pub const OF_A_GRAPH: &[&str] = &["nodes", "outputs", "artifacts", "fail_fast"];
pub const OF_ANY_FILE: &[&str] =
    &["name", "description", "inputs", "defaults", "nodes", "outputs", "fail_fast", "artifacts", "$schema"];
pub const OF_A_WORKFLOW: &[&str] = &["finally", "timeout", "concurrency", "priority", "labels", "schedule"];

fn object(properties: impl IntoIterator<Item = (&'static str, Value)>, required: &[&str]) -> Value {
    json!({"type": "object", "properties": properties.into_iter().collect::<Value>(), "required": required, "additionalProperties": false})
}

fn shape(key: &str) -> Value {
    let (text, any, count) = (json!({"type": "string"}), json!({}), json!({"type": "integer", "minimum": 1}));
    let scalar = json!({"type": ["string", "number", "boolean", "null"]});
    let expression = json!({"type": "string", "pattern": r"\$\{\{"});
    let duration = json!({"type": "string", "pattern": r"^\d.*[a-zA-Zµ]$", "examples": ["30s", "10m"]});
    let (list, condition) =
        (json!({"anyOf": [{"type": "array"}, expression]}), json!({"anyOf": [{"type": "boolean"}, expression]}));
    let map_of = |values: &Value| json!({"type": "object", "additionalProperties": values});
    let keyed = [("key", scalar.clone()), ("limit", count.clone())];
    if let Some(family) = super::agentic::FAMILIES.into_iter().find(|family| family.name() == key) {
        return object(family.keys().iter().map(|key| (*key, json!({}))), &[]);
    }
    match key {
        "run" => json!({"anyOf": [{"type": "array", "items": scalar, "minItems": 1}, expression]}),
        "shell" => json!({"type": ["string", "number", "boolean"], "not": expression}),
        "script" => json!({"anyOf": [shape("shell"), object([("path", text), ("project", any)], &["path"])]}),
        "sleep" => json!({"anyOf": [duration, expression]}),
        "approval" => object([("payload", any), ("timeout", duration)], &[]),
        "graph" => json!({"anyOf": [text, {"$ref": "#/$defs/graph"}]}),
        "protocol" => {
            let call = ("call", json!({"enum": super::airalogy::CALLS.map(|(name, _)| name)}));
            let values = ["data", "manifest", "options", "file_bridge"].map(|key| (key, any.clone()));
            let others =
                [call, ("path", text.clone()), ("var", text), ("debug", condition), ("lenient", shape("lenient"))];
            object(others.into_iter().chain(values), &["path", "call"])
        }
        "aimd" => {
            let values = [("records", any.clone()), ("options", any), ("lenient", shape("lenient"))];
            object([("path", text.clone()), ("transition", text)].into_iter().chain(values), &["path"])
        }
        "http" => {
            let secret = object([("secret", text.clone()), ("prefix", text.clone())], &["secret"]);
            let texts = ["method", "url", "save"].map(|key| (key, text.clone()));
            let others = [
                ("query", map_of(&shape("needs"))),
                ("headers", map_of(&json!({"anyOf": [scalar, secret]}))),
                ("body", any),
            ];
            object(texts.into_iter().chain(others), &["url"])
        }
        "network" => object([("allow", shape("needs"))], &["allow"]),
        "needs" | "secrets" => json!({"anyOf": [scalar, {"type": "array", "items": scalar}]}),
        "join" => json!({"enum": ["all", "any", "always"]}),
        "when" => condition,
        "assert" => object([("that", condition), ("message", text)], &["that"]),
        "map" => json!({"anyOf": [list, object([("matrix", map_of(&list))], &["matrix"])]}),
        "parallel" => count,
        "tolerate" => {
            json!({"anyOf": [{"type": "integer", "minimum": 0}, {"type": "string", "pattern": r"^[\d.]+%$"}]})
        }
        "loop" => object([("state", any.clone()), ("update", any), ("until", condition), ("max", count)], &["until"]),
        "allow_failure" | "at_most_once" | "fail_fast" | "lenient" => json!({"type": "boolean"}),
        "timeout" => duration,
        "retry" => object(
            [("attempts", count), ("backoff", duration.clone()), ("max_backoff", duration), ("on", shape("needs"))],
            &[],
        ),
        "priority" => json!({"type": "integer"}),
        "concurrency" => object(keyed, &["key"]),
        "rate" => object(keyed.into_iter().chain([("per", duration)]), &["key", "limit", "per"]),
        "cache" => object([("ttl", duration), ("key", scalar), ("files", shape("needs"))], &["ttl"]),
        "files" | "volumes" => map_of(&text),
        "env" | "labels" => map_of(&scalar),
        "capture" => json!({"enum": ["text", "json", "lines"]}),
        "resources" => {
            object([("memory", scalar.clone()), ("disk", scalar.clone()), ("cpu", scalar), ("pids", count)], &[])
        }
        "inputs" => {
            map_of(&json!({"type": "object", "description": "A JSON Schema; required unless it has a default"}))
        }
        "defaults" => object(OF_DEFAULTS.iter().map(|key| (*key, shape(key))), &[]),
        "nodes" | "finally" => map_of(&json!({"$ref": "#/$defs/node"})),
        "outputs" => map_of(&any),
        "schedule" => {
            let overlap = json!({"enum": ["skip", "queue", "allow", "cancel"]});
            let catch_up = json!({"enum": ["none", "latest", "all", true, false]});
            object(
                [
                    ("cron", text.clone()),
                    ("timezone", text),
                    ("overlap", overlap),
                    ("catch_up", catch_up),
                    ("inputs", map_of(&any)),
                ],
                &["cron"],
            )
        }
        "echo" | "value" | "with" => any,
        _ => scalar,
    }
}

/// The JSON Schema of a workflow file. It checks shapes; names, expressions and cycles are the parser's to check.
pub fn json_schema() -> Value {
    let described = |(key, _, meaning): &(&'static str, _, &str)| {
        let mut schema = shape(key);
        schema["description"] = json!(meaning);
        (*key, schema)
    };
    let mut node = object(OF_A_NODE.iter().map(described), &[]);
    node["oneOf"] = KINDS.iter().map(|kind| json!({"required": [kind]})).collect();
    let mut schema = json!({"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "Droveway workflow"});
    let file = object(OF_ANY_FILE.iter().chain(OF_A_WORKFLOW).map(|key| (*key, shape(key))), &["nodes"]);
    file.as_object().into_iter().flatten().for_each(|(key, value)| schema[key] = value.clone());
    schema["patternProperties"] = json!({"^x-": {"description": "Ignored; a place for YAML anchors"}});
    schema["$defs"] =
        json!({"node": node, "graph": object(OF_A_GRAPH.iter().map(|key| (*key, shape(key))), &["nodes"])});
    schema
}

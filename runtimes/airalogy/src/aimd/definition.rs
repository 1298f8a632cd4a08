//! From the text of a `workflow.aimd` to the normalised workflow. Only the first problem is reported.

use indexmap::{IndexMap, IndexSet};
use serde::Serialize;
use serde_json::{Map, Value};
use serde_saphyr::{MergeKeyPolicy, NonFiniteFloatPolicy, UserMessageFormatter};

use super::fields::{Fields, Read, is_id, mapping, refuse};
use crate::Refused;

const VERSION: &str = "airalogy.workflow.v1";
const FENCE: &str = "```";

/// Serialized, it is the normalised workflow.
#[derive(Debug, Serialize)]
pub struct Definition {
    pub(super) id: String,
    version: &'static str,
    #[serde(flatten)]
    texts: IndexMap<&'static str, String>,
    pub(super) nodes: Vec<Node>,
    pub(super) assigners: Vec<Assigner>,
    pub(super) transitions: Vec<Transition>,
    raw: String,
}

#[derive(Debug, Serialize)]
pub(super) struct Node {
    pub id: String,
    #[serde(flatten)]
    pub texts: IndexMap<&'static str, String>,
}

#[derive(Debug, Serialize)]
pub(super) struct Assigner {
    pub id: String,
    pub runtime: String,
    #[serde(flatten)]
    pub texts: IndexMap<&'static str, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    outputs: Option<IndexMap<String, String>>,
    /// `network` and `secrets`.
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub permissions: IndexMap<&'static str, Vec<String>>,
}

#[derive(Debug, Serialize)]
pub(super) struct Transition {
    pub id: String,
    pub from: Vec<String>,
    pub to: Vec<String>,
    /// `when`, `label` and `run`.
    #[serde(flatten)]
    pub texts: IndexMap<&'static str, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inputs: Option<Map<String, Value>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_iterations: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub assign: Option<IndexMap<String, Map<String, Value>>>,
}

impl Definition {
    /// Every block must be valid. `id` chooses among them.
    pub fn read(text: &str, id: Option<&str>) -> Result<Self, Refused> {
        let text = text.trim_start_matches('\u{feff}');
        let mut bodies = blocks(text);
        if bodies.is_empty() {
            bodies.push(text.to_owned());
        }
        let mut found = bodies.into_iter().map(Self::of_block).collect::<Read<Vec<_>>>()?;
        found.retain(|definition| id.is_none_or(|id| id == definition.id));
        match (found.pop(), id) {
            (Some(only), _) if found.is_empty() => Ok(only),
            (None, Some(id)) => refuse!("workflow id not found: {id}"),
            _ => refuse!("workflow_path must contain exactly one workflow block"),
        }
    }

    fn of_block(raw: String) -> Read<Self> {
        let document = yaml(&raw)?;
        let Some(map) = document.as_object() else { return refuse!("workflow block must be a YAML mapping/object") };
        let top = Fields { map, place: "workflow".to_owned() };
        if top.required("version")? != VERSION {
            return refuse!("workflow.version must be {VERSION}");
        }
        let nodes = listed(&top, "nodes", node)?;
        let node_ids = unique("nodes", nodes.iter().map(|node| &node.id))?;
        let assigners = match map.get("assigners") {
            None => Vec::new(),
            Some(Value::Array(items)) => each(items, "assigners", assigner)?,
            Some(_) => return refuse!("workflow.assigners must be a list"),
        };
        let assigner_ids = unique("assigners", assigners.iter().map(|assigner| &assigner.id))?;
        let transitions = listed(&top, "transitions", |fields| transition(fields, &node_ids, &assigner_ids))?;
        unique("transitions", transitions.iter().map(|transition| &transition.id))?;
        let id = top.id()?;
        let texts = top.texts(&[
            "title",
            "description",
            "logic",
            "default_initial_node",
            "default_research_purpose",
            "default_research_strategy",
        ])?;
        if let Some(unknown) = texts.get("default_initial_node").filter(|id| !node_ids.contains(id)) {
            return refuse!("workflow.default_initial_node references unknown node: {unknown}");
        }
        Ok(Self { id, version: VERSION, texts, nodes, assigners, transitions, raw })
    }
}

fn blocks(text: &str) -> Vec<String> {
    fn after_fence(line: &str) -> Option<&str> {
        line.trim_start_matches([' ', '\t']).strip_prefix(FENCE)
    }
    let opens = |line| {
        let rest = after_fence(line).and_then(|info| info.strip_prefix("workflow"));
        rest.is_some_and(|rest| !rest.starts_with(|next: char| next.is_ascii_alphanumeric() || next == '_'))
    };
    let mut lines = text.split('\n');
    let mut blocks = Vec::new();
    while lines.any(opens) {
        let mut body = Vec::new();
        let mut is_closed = false;
        for line in lines.by_ref() {
            is_closed = after_fence(line).is_some();
            if is_closed {
                break;
            }
            body.push(line);
        }
        blocks.extend(is_closed.then(|| body.join("\n").trim_end().to_owned()));
    }
    blocks
}

/// YAML 1.2 with the core schema.
fn yaml(text: &str) -> Read<Value> {
    let options = serde_saphyr::options! {
        strict_booleans: true,
        merge_keys: MergeKeyPolicy::AsOrdinary,
        allow_numeric_underscores: false,
        lowercase_radix_prefixes_only: true,
        non_finite_float_policy: NonFiniteFloatPolicy::PassThrough,
        with_snippet: false,
    };
    serde_saphyr::from_str_with_options(text, options).map_err(|error| {
        Refused(format!("Invalid workflow YAML: {}", error.render_with_formatter(&UserMessageFormatter)))
    })
}

fn listed<T>(top: &Fields, list: &str, read: impl Fn(&Fields) -> Read<T>) -> Read<Vec<T>> {
    match top.map.get(list) {
        Some(Value::Array(items)) if !items.is_empty() => each(items, list, read),
        _ => refuse!("workflow.{list} must be a non-empty list"),
    }
}

fn each<T>(items: &[Value], list: &str, read: impl Fn(&Fields) -> Read<T>) -> Read<Vec<T>> {
    items.iter().enumerate().map(|(index, item)| read(&Fields::of(item, format!("{list}[{index}]"))?)).collect()
}

fn unique<'a>(list: &str, ids: impl Iterator<Item = &'a String>) -> Read<IndexSet<&'a String>> {
    let mut seen = IndexSet::new();
    for id in ids {
        if !seen.insert(id) {
            return refuse!("workflow.{list} contains duplicate id: {id}");
        }
    }
    Ok(seen)
}

fn node(fields: &Fields) -> Read<Node> {
    let id = fields.id()?;
    let mut texts = fields.texts(&["protocol", "protocol_id"])?;
    if texts.is_empty() {
        return refuse!("{} must define protocol or protocol_id", fields.place);
    }
    texts.extend(fields.texts(&["protocol_version", "title", "description"])?);
    Ok(Node { id, texts })
}

fn assigner(fields: &Fields) -> Read<Assigner> {
    let id = fields.id()?;
    let runtime = fields.required("runtime")?;
    let mut texts = fields.texts(&["entrypoint"])?;
    if runtime == "python" && texts.is_empty() {
        return refuse!("{}.entrypoint is required for python runtime", fields.place);
    }
    texts.extend(fields.texts(&["description"])?);
    let described = |outputs: Fields| {
        outputs.map.keys().map(|key| Ok((key.clone(), outputs.required(key)?))).collect::<Read<IndexMap<_, _>>>()
    };
    let outputs = fields.by_id("outputs")?.map(described).transpose()?;
    let permissions = fields.given("permissions").map(permissions).transpose()?.unwrap_or_default();
    Ok(Assigner { id, runtime, texts, outputs, permissions })
}

fn permissions(value: &Value) -> Read<IndexMap<&'static str, Vec<String>>> {
    let given = mapping(value, "assigner permissions")?;
    let mut lists = IndexMap::new();
    for (key, list) in
        ["network", "secrets"].into_iter().filter_map(|key| Some((key, given.get(key).filter(|list| !list.is_null())?)))
    {
        let text = |item: &Value| item.as_str().map(str::trim).filter(|text| !text.is_empty()).map(str::to_owned);
        match list.as_array().and_then(|items| items.iter().map(text).collect()) {
            Some(texts) => lists.insert(key, texts),
            None => return refuse!("permissions.{key} must be a list of non-empty strings"),
        };
    }
    Ok(lists)
}

fn transition(fields: &Fields, nodes: &IndexSet<&String>, assigners: &IndexSet<&String>) -> Read<Transition> {
    let id = fields.id()?;
    let place = &fields.place;
    let from = fields.node_list("from")?;
    let to = fields.node_list("to")?;
    for (key, ids) in [("from", &from), ("to", &to)] {
        if let Some(unknown) = ids.iter().find(|id| !nodes.contains(id)) {
            return refuse!("{place}.{key} references unknown node: {unknown}");
        }
    }
    let texts = fields.texts(&["when", "run", "label"])?;
    if let Some(unknown) = texts.get("run").filter(|id| !assigners.contains(id)) {
        return refuse!("{place}.run references unknown assigner: {unknown}");
    }
    let inputs = fields.by_id("inputs")?.map(|inputs| inputs.map.clone());
    let max_iterations = fields.given("max_iterations").map(|count| {
        super::positive_integer(count).map_or_else(|| refuse!("{place}.max_iterations must be a positive integer"), Ok)
    });
    let max_iterations = max_iterations.transpose()?;
    let assign = fields.given("assign").map(|value| assign(value, &format!("{place}.assign"), &to)).transpose()?;
    Ok(Transition { id, from, to, texts, inputs, max_iterations, assign })
}

fn assign(value: &Value, place: &str, to: &[String]) -> Read<IndexMap<String, Map<String, Value>>> {
    let given = mapping(value, place)?;
    let targets = to.iter().collect::<IndexSet<_>>();
    let of_target = |(target, value): (&String, &Value)| {
        if !targets.contains(target) {
            return refuse!("{place}.{target} must reference a transition target node");
        }
        let fields = mapping(value, &format!("{place}.{target}"))?;
        match fields.keys().find(|path| !path.contains('.') || !path.split('.').all(is_id)) {
            Some(path) => refuse!("{place}.{target}.{path} must be a workflow field path like var.sample_id"),
            None => Ok((target.clone(), fields.clone())),
        }
    };
    match to {
        [only] if !given.contains_key(only) => Ok([of_target((only, value))?].into()),
        _ => given.iter().map(of_target).collect(),
    }
}

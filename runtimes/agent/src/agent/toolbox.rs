//! The tools that an agent has, and the checks on a call to one.

use std::collections::BTreeSet;

use droveway_workflow::agent::{Agent, Behaviour, Forced, Member, NameOr, Topology};
use droveway_workflow::conversation::text;
use regex_lite::Regex;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::built_in::BuiltIn;
use crate::mcp::Connection;
use crate::model::{Call, Offer};
use crate::{Result, misconfigured, violation};

const USUAL: [&str; 7] = ["fs", "patch", "cmd", "todo", "ask", "plan", "time"];
const NOT_FOR_SUBAGENTS: [&str; 3] = ["ask", "plan", "spawn"];

#[derive(Deserialize)]
struct Listed {
    name: String,
    family: String,
    description: String,
    #[serde(default)]
    writes: bool,
    #[serde(default)]
    needs: Vec<String>,
    #[serde(default)]
    takes: Map<String, Value>,
}

pub enum How {
    BuiltIn(BuiltIn),
    Program(Vec<String>),
    /// The index of the connection, and the server's name for it.
    Mcp(usize, String),
}

pub struct Tool {
    pub offer: Offer,
    family: String,
    pub writes: bool,
    pub how: How,
    /// Hidden until `tool_search` finds it.
    is_dynamic: bool,
}

impl Tool {
    /// By its name, its family, or the start of its name and `*`.
    fn is(&self, pattern: &str) -> bool {
        let name = &self.offer.name;
        name == pattern
            || (self.family == pattern && !pattern.is_empty())
            || pattern.strip_suffix('*').is_some_and(|start| name.starts_with(start))
    }

    /// A sub-agent neither asks people, nor delegates, nor sees other sessions.
    fn is_for_subagents(&self) -> bool {
        !self.is_among(&NOT_FOR_SUBAGENTS)
            && !matches!(self.how, How::BuiltIn(BuiltIn::Task | BuiltIn::TransferToAgent | BuiltIn::Recall))
    }

    fn is_among(&self, patterns: &[impl AsRef<str>]) -> bool {
        patterns.iter().any(|pattern| self.is(pattern.as_ref()))
    }
}

pub struct Toolbox {
    tools: Vec<Tool>,
    forced: Vec<(String, Option<Regex>)>,
}

fn all_tools(node: &Agent, connections: &[Connection]) -> Result<Vec<Tool>> {
    let listed: Vec<Listed> =
        serde_saphyr::from_str(include_str!("tools.yaml")).map_err(|cause| misconfigured(cause.to_string()))?;
    let tool =
        |offer, family: &str, writes, how| Tool { offer, family: family.to_owned(), writes, how, is_dynamic: false };
    let mut tools = Vec::new();
    for Listed { name, family, description, writes, needs, takes } in listed {
        let built_in = BuiltIn::of(&name).ok_or_else(|| misconfigured(format!("{name} is no built-in tool")))?;
        let schema = json!({"type": "object", "properties": takes, "required": needs});
        tools.push(tool(Offer { name, description, schema }, &family, writes, How::BuiltIn(built_in)));
    }
    for (index, connection) in connections.iter().enumerate() {
        let writes = !connection.is_read_only;
        tools.extend(
            connection
                .tools
                .iter()
                .map(|own| tool(own.offer.clone(), "mcp", writes, How::Mcp(index, own.name.clone()))),
        );
    }
    for given in node.tools.iter().flatten() {
        let NameOr::Whole(custom) = given else { continue };
        let name = custom.name.clone();
        let schema = custom.schema.clone().unwrap_or(json!({"type": "object"}));
        let is_plain =
            (1..=64).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
        if !is_plain || custom.run.is_empty() || tools.iter().any(|tool| tool.is(&name)) {
            return Err(misconfigured(format!(
                "the tool {name:?} needs `run`, and a name of its own of up to 64 letters, digits, _ and -"
            )));
        }
        jsonschema::validator_for(&schema)
            .map_err(|cause| misconfigured(format!("the schema of the tool {name}: {cause}")))?;
        let offer = Offer { name, description: custom.description.clone(), schema };
        tools.push(tool(offer, "custom", custom.behaviour != Behaviour::Read, How::Program(custom.run.clone())));
    }
    Ok(tools)
}

fn check_members(node: &Agent, tools: &[Tool]) -> Result<()> {
    if node.topology.is_some() == node.agents.is_empty() {
        return Err(misconfigured("`topology` and `agents` go together"));
    }
    for (index, Member { name, .. }) in node.agents.iter().enumerate() {
        if ["", "supervisor"].contains(&name.as_str()) || node.agents[..index].iter().any(|other| other.name == *name) {
            return Err(misconfigured(format!(
                "each of `agents` needs a name of its own, other than supervisor, and has {name:?}"
            )));
        }
    }
    for member in node.agents.iter().chain(&node.spawn) {
        if let Some(both) = member
            .tools
            .iter()
            .flatten()
            .find(|name| member.deny_tools.contains(name) && tools.iter().any(|tool| tool.is(name)))
        {
            return Err(misconfigured(format!("a sub-agent has {both} in both `tools` and `deny_tools`")));
        }
    }
    Ok(())
}

impl Toolbox {
    /// With `None` for connections, the names of MCP tools are not checked. `member` is set for a sub-agent.
    pub fn new(
        node: &Agent,
        member: Option<&Member>,
        connections: Option<&[Connection]>,
        skills: &[Value],
    ) -> Result<Self> {
        let mut tools = all_tools(node, connections.unwrap_or_default())?;
        let rule = |given: &NameOr<Forced>| match given {
            NameOr::Name(tool) => Ok((tool.clone(), None)),
            NameOr::Whole(Forced { tool, matches }) => Regex::new(matches).map(|test| (tool.clone(), Some(test))),
        };
        let forced: Vec<_> = node
            .always_ask
            .iter()
            .map(rule)
            .collect::<Result<_, _>>()
            .map_err(|cause| misconfigured(format!("`always_ask`: {cause}")))?;
        let name = |given: &NameOr<_>| if let NameOr::Name(name) = given { Some(name.clone()) } else { None };
        let mut chosen = node
            .tools
            .as_ref()
            .map_or(USUAL.map(String::from).into(), |given| given.iter().filter_map(name).collect::<Vec<_>>());
        let of_members = node
            .agents
            .iter()
            .chain(&node.spawn)
            .flat_map(|member| member.tools.iter().flatten().chain(&member.deny_tools));
        let named = chosen
            .iter()
            .chain(&node.deny_tools)
            .chain(&node.dynamic_tools)
            .chain(forced.iter().map(|rule| &rule.0))
            .chain(of_members);
        if let Some(unknown) = named
            .filter(|name| connections.is_some() || !name.starts_with("mcp"))
            .find(|name| !tools.iter().any(|tool| tool.is(name)))
        {
            return Err(misconfigured(no_such_tool(unknown, &tools.iter().collect::<Vec<_>>())));
        }
        check_members(node, &tools)?;
        chosen.extend(["mcp", "custom"].map(String::from));
        chosen.extend(node.spawn.is_some().then(|| "spawn".to_owned()));
        chosen.extend(node.recall.then(|| BuiltIn::Recall.as_str().to_owned()));
        chosen.extend((!node.repos.is_empty()).then(|| "repo".to_owned()));
        chosen.extend(
            node.topology
                .map(|topology| if topology == Topology::Deep { BuiltIn::Task } else { BuiltIn::TransferToAgent })
                .map(|tool| tool.as_str().to_owned()),
        );
        let mut chosen = member.and_then(|member| member.tools.clone()).unwrap_or(chosen);
        chosen.extend(
            [(!skills.is_empty(), BuiltIn::Skill), (!node.dynamic_tools.is_empty(), BuiltIn::ToolSearch)]
                .iter()
                .filter(|(has, _)| *has)
                .map(|(_, tool)| tool.as_str().to_owned()),
        );
        let is_denied = |tool: &Tool| {
            tool.is_among(&node.deny_tools)
                || member.is_some_and(|member| tool.is_among(&member.deny_tools) || !tool.is_for_subagents())
        };
        tools.retain(|tool| tool.is_among(&chosen) && !is_denied(tool));
        tools.iter_mut().for_each(|tool| {
            tool.is_dynamic =
                tool.is_among(&node.dynamic_tools) && !matches!(tool.how, How::BuiltIn(BuiltIn::ToolSearch))
        });
        let dynamic: Vec<_> =
            tools.iter().filter(|tool| tool.is_dynamic).map(|tool| format!("\n- {}", tool.offer.name)).collect();
        for Tool { offer, .. } in &mut tools {
            match BuiltIn::of(&offer.name) {
                Some(BuiltIn::ToolSearch) => offer.description += &dynamic.concat(),
                Some(BuiltIn::OpenRepo) => {
                    offer.description.extend(node.repos.keys().map(|name| format!("\n- {name}")))
                }
                Some(BuiltIn::Skill) => offer.description.extend(
                    skills.iter().map(|skill| format!("\n- {}: {}", text(skill, "name"), text(skill, "description"))),
                ),
                Some(BuiltIn::Task | BuiltIn::TransferToAgent) => {
                    offer.description.extend(
                        node.agents.iter().map(|member| format!("\n- {}: {}", member.name, member.description)),
                    );
                    offer.schema["properties"]["agent"]["enum"] =
                        node.agents.iter().map(|member| member.name.as_str()).collect();
                }
                _ => {}
            }
        }
        Ok(Self { tools, forced })
    }

    fn visible(&self, loaded: &BTreeSet<String>) -> Vec<&Tool> {
        self.tools.iter().filter(|tool| !tool.is_dynamic || loaded.contains(&tool.offer.name)).collect()
    }

    pub fn offers(&self, loaded: &BTreeSet<String>) -> Vec<Offer> {
        self.visible(loaded).into_iter().map(|tool| tool.offer.clone()).collect()
    }

    /// The tool and its arguments, or what to tell the model.
    pub fn admit(&self, call: &Call, loaded: &BTreeSet<String>) -> Result<(&Tool, Value), String> {
        match self.tools.iter().find(|tool| tool.offer.name == call.name) {
            None => Err(no_such_tool(&call.name, &self.visible(loaded))),
            Some(tool) if tool.is_dynamic && !loaded.contains(&call.name) => {
                Err(format!("load {} with tool_search first", call.name))
            }
            Some(tool) => Ok((tool, checked(&tool.offer, call)?)),
        }
    }

    pub fn is_forced(&self, tool: &Tool, arguments: &Value) -> bool {
        fn holds(test: &Regex, value: &Value) -> bool {
            match value {
                Value::Array(items) => items.iter().any(|item| holds(test, item)),
                Value::Object(fields) => fields.values().any(|field| holds(test, field)),
                other => test.is_match(other.as_str().unwrap_or(&other.to_string())),
            }
        }
        self.forced
            .iter()
            .any(|(pattern, test)| tool.is(pattern) && test.as_ref().is_none_or(|test| holds(test, arguments)))
    }

    pub fn search(&self, query: &str, most: usize) -> Vec<&Offer> {
        let dynamic = self.tools.iter().filter(|tool| tool.is_dynamic).map(|tool| &tool.offer);
        if let Some(names) = query.trim().strip_prefix("select:") {
            return dynamic.filter(|offer| names.split(',').any(|name| name.trim() == offer.name)).collect();
        }
        let mut scored: Vec<_> =
            dynamic.filter_map(|offer| Some((score(offer, &query.to_lowercase())?, offer))).collect();
        scored.sort_by_key(|(score, offer)| (std::cmp::Reverse(*score), &offer.name));
        scored.into_iter().take(most).map(|(_, offer)| offer).collect()
    }
}

/// A schema that cannot be compiled is a server's, which checks the call itself.
pub fn checked(offer: &Offer, call: &Call) -> Result<Value, String> {
    let arguments = call.parsed()?;
    let schema = jsonschema::validator_for(&offer.schema).ok();
    schema
        .and_then(|schema| violation(&schema, &arguments))
        .map_or(Ok(arguments), |what| Err(format!("invalid arguments: {what}")))
}

fn score(offer: &Offer, query: &str) -> Option<u32> {
    let name = offer.name.to_lowercase();
    let description = offer.description.to_lowercase();
    let of_word = |word: &str| {
        let bare = word.trim_start_matches('+');
        let parts = || name.split(['_', '-']);
        let in_name = [
            (parts().any(|part| part == bare), 10),
            (parts().any(|part| part.contains(bare)), 5),
            (name.contains(bare), 3),
        ];
        let score = in_name.iter().find(|(holds, _)| *holds).map_or(0, |(_, score)| *score)
            + 2 * u32::from(description.contains(bare));
        Some(score).filter(|score| *score > 0 || bare == word)
    };
    query.split_whitespace().map(of_word).sum::<Option<u32>>().filter(|score| *score > 0)
}

fn no_such_tool(wanted: &str, tools: &[&Tool]) -> String {
    let wanted = crate::cut(wanted, 100);
    let names = tools.iter().map(|tool| tool.offer.name.as_str()).collect::<Vec<_>>();
    let near =
        names.iter().map(|name| (strsim::levenshtein(name, wanted), name)).min().filter(|(distance, _)| *distance <= 3);
    let near = near.map(|(_, name)| format!(" Did you mean {name}?")).unwrap_or_default();
    format!("there is no tool {wanted}.{near} The tools are: {}", names.join(", "))
}

#[test]
fn each_listed_tool_has_a_variant() {
    let listed: Vec<Listed> = serde_saphyr::from_str(include_str!("tools.yaml")).unwrap();
    for Listed { name, .. } in listed {
        assert_eq!(BuiltIn::of(&name).map(BuiltIn::as_str), Some(name.as_str()));
    }
}

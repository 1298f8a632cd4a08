//! MCP servers, over streamable HTTP or on stdio in a container; and the `mcp` node.

mod results;

use std::collections::BTreeMap;
use std::time::Duration;

use droveway_runtime_api::{Host, Origin, ServiceContainer, ServiceSpec};
use droveway_workflow::agent::{Mcp, NameOr, Secret, Server};
use droveway_workflow::conversation::text;
use droveway_workflow::task::http_url;
use droveway_workflow::{Failure, code};
use rmcp::model::{
    CallToolRequestParams, ClientConfig, ClientRequest, Implementation, ListToolsRequest, PaginatedRequestParams,
    ProtocolVersion,
};
use rmcp::service::RunningService;
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::{RoleClient, ServiceExt};
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;

pub use self::results::Output;
use self::results::offered_schema;
use crate::model::Offer;
use crate::{Result, misconfigured};

pub const NAMED: [&str; 2] = ["serpapi", "github"];
const START_PATIENCE: Duration = Duration::from_secs(60);
const CLOSE_PATIENCE: Duration = Duration::from_secs(2);
/// Of all that a server on stdio writes in one attempt.
const STDIO_BYTES_MAX: u64 = 256 << 20;
const NAME_BYTES_MAX: usize = 64;
const TOOLS_MAX: usize = 10_000;
const INSTRUCTIONS_CHARS_MAX: usize = 8000;

pub struct Tool {
    /// As the server calls it. The offer has a name that providers accept.
    pub name: String,
    pub offer: Offer,
    /// As the server gave it.
    schema: Value,
}

pub struct Connection {
    pub name: String,
    pub tools: Vec<Tool>,
    pub is_read_only: bool,
    service: RunningService<RoleClient, ClientConfig>,
    /// What errors must not repeat.
    hidden: Vec<String>,
    _container: Option<Box<dyn ServiceContainer>>,
}

/// One of the servers that variables set up, if they do; or which variables it needs.
pub fn named(host: &dyn Host, name: &str) -> Result<(Server, Origin)> {
    let (names, mode) = match name {
        "serpapi" => (["SERPAPI_MCP_URL", "SERPAPI_API_KEY", "SERPAPI_MCP_AUTH_MODE"], "path"),
        "github" => (["GITHUB_MCP_URL", "GITHUB_PERSONAL_ACCESS_TOKEN", "GITHUB_MCP_AUTH_MODE"], "pat"),
        _ => {
            return Err(misconfigured(format!(
                "no MCP server is named {name}; give its `url` or `run`, or use serpapi or github"
            )));
        }
    };
    let origin = if host.variables(Origin::Task).contains_key(names[0]) { Origin::Task } else { Origin::Operator };
    let variable = |name: &str| host.variables(origin).get(name).map_or("", |value| value.trim());
    let is_on = |name| !["0", "false", "no", "off"].contains(&&*variable(name).to_lowercase());
    let [url, key, given] = names.map(variable);
    let mut server = Server::default();
    if let Some(namespace) = host.withheld_from().filter(|_| origin == Origin::Operator) {
        return Err(misconfigured(format!(
            "the MCP server {name} needs {} in the node's `env` or `secrets`, or a worker with `--model-namespace {namespace}`",
            names.join(", ")
        )));
    }
    if url.is_empty() || key.is_empty() || !given.eq_ignore_ascii_case(mode) || !is_on("AETHER_MCP_ENABLED") {
        return Err(misconfigured(format!(
            "the MCP server {name} needs {}={mode}, and AETHER_MCP_ENABLED not off",
            names.join(", ")
        )));
    }
    if name == "serpapi" {
        let base = url.trim_end_matches('/').trim_end_matches("/mcp");
        server.url = Some(format!("{}/{key}/mcp", base.strip_suffix(&format!("/{key}")).unwrap_or(base)));
    } else {
        server.url = Some(url.to_owned());
        server.read_only = is_on("GITHUB_MCP_READONLY");
        let headers = [("authorization", format!("Bearer {key}")), ("x-mcp-readonly", server.read_only.to_string())];
        server.headers = headers.map(|(name, value)| (name.to_owned(), NameOr::Name(value))).into();
    }
    Ok((server, origin))
}

fn values(host: &dyn Host, table: &BTreeMap<String, NameOr<Secret>>) -> Result<Vec<(String, String)>> {
    let value = |given: &NameOr<Secret>| match given {
        NameOr::Name(text) => Ok(text.clone()),
        NameOr::Whole(Secret { secret, prefix }) => {
            let value = host.variables(Origin::Task).get(secret).map(|value| format!("{prefix}{}", value.trim()));
            value.ok_or_else(|| misconfigured(format!("the secret {secret} is gone, or is named by an expression")))
        }
    };
    table.iter().map(|(name, given)| Ok((name.clone(), value(given)?))).collect()
}

/// Providers take 64 letters, digits, `_` and `-`.
fn acceptable_name(wanted: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let plain: String = wanted.chars().map(|c| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' }).collect();
    let numbered = |number: u32| {
        let ending = if number == 1 { String::new() } else { format!("_{number}") };
        format!("{}{ending}", crate::cut(&plain, NAME_BYTES_MAX - ending.len()))
    };
    (1..).map(numbered).find(|name| !is_taken(name)).unwrap_or_default()
}

pub async fn connect_all(host: &dyn Host, servers: &BTreeMap<String, NameOr<Server>>) -> Result<Vec<Connection>> {
    let mut connections = Vec::new();
    for (name, server) in servers {
        let connection = Connection::open(host, name, server, &connections).await?;
        connections.push(connection);
    }
    Ok(connections)
}

pub async fn close_all(connections: Vec<Connection>) {
    for mut connection in connections {
        // A server that does not hear of it forgets the session by itself.
        let _ = connection.service.close_with_timeout(CLOSE_PATIENCE).await;
    }
}

/// What each server says of how its tools are to be used, for a system prompt.
pub fn instructions<'a>(connections: impl IntoIterator<Item = &'a Connection>) -> impl Iterator<Item = String> {
    connections.into_iter().filter_map(|connection| {
        let said = connection.service.peer_info()?.instructions.clone().filter(|said| !said.trim().is_empty())?;
        Some(format!(
            "The MCP server {} says of its tools:\n{}",
            connection.name,
            crate::cut(&said, INSTRUCTIONS_CHARS_MAX)
        ))
    })
}

/// As JSON, since the client's own type fails a whole list for one tool with no schema.
async fn list_tools(service: &RunningService<RoleClient, ClientConfig>) -> Result<Vec<Value>, String> {
    let mut tools = Vec::new();
    let mut cursor = None;
    loop {
        let request = ListToolsRequest::with_param(PaginatedRequestParams::default().with_cursor(cursor));
        let page = service.send_request(ClientRequest::ListToolsRequest(request)).await;
        let page = json!(page.map_err(|cause| cause.to_string())?);
        tools.extend(page["tools"].as_array().ok_or("its list of tools cannot be read")?.iter().cloned());
        cursor = page["nextCursor"].as_str().filter(|cursor| !cursor.is_empty()).map(str::to_owned);
        match cursor {
            _ if tools.len() > TOOLS_MAX => return Err(format!("it lists over {TOOLS_MAX} tools")),
            Some(_) => {}
            None => return Ok(tools),
        }
    }
}

fn failed(name: &str, hidden: &[String], cause: impl std::fmt::Display) -> Failure {
    let message = hidden
        .iter()
        .filter(|text| text.len() >= 8)
        .fold(cause.to_string(), |message, text| message.replace(text, "***"));
    Failure::new(code::MCP, format!("the MCP server {name}: {message}"))
}

impl Connection {
    async fn open(host: &dyn Host, name: &str, server: &NameOr<Server>, others: &[Self]) -> Result<Self> {
        let (server, origin) = match server {
            NameOr::Name(name) => named(host, name)?,
            NameOr::Whole(server) => (server.clone(), Origin::Task),
        };
        let mut client =
            ClientConfig::new(Default::default(), Implementation::new("droveway", env!("CARGO_PKG_VERSION")));
        client.protocol_version = ProtocolVersion::V_2025_03_26;
        let keys = ["SERPAPI_API_KEY", "GITHUB_PERSONAL_ACCESS_TOKEN"].map(|name| host.variables(origin).get(name));
        let hidden: Vec<String> = keys.into_iter().flatten().map(|key| key.trim().to_owned()).collect();
        let start = async {
            match (&server.url, server.run.is_empty()) {
                (Some(url), true) => {
                    let url = http_url(url).map_err(|cause| failed(name, &hidden, cause))?;
                    let header = |(name, value): (String, String)| Some((name.parse().ok()?, value.parse().ok()?));
                    let headers = values(host, &server.headers)?.into_iter().map(header).collect::<Option<_>>();
                    let headers = headers.ok_or_else(|| failed(name, &[], "a header cannot be sent"))?;
                    let config = StreamableHttpClientTransportConfig::with_uri(url.as_str()).custom_headers(headers);
                    let transport =
                        StreamableHttpClientTransport::with_client(host.client(&url, origin).await?, config);
                    Ok((client.serve(transport).await.map_err(|cause| failed(name, &hidden, cause))?, None))
                }
                (None, false) => {
                    let opening = ServiceSpec {
                        argv: server.run.clone(),
                        env: values(host, &server.env)?,
                        ..ServiceSpec::default()
                    };
                    let opened = host.open(opening).await?;
                    match client.serve((opened.output.take(STDIO_BYTES_MAX), opened.input)).await {
                        Ok(service) => Ok((service, Some(opened.container))),
                        Err(cause) => Err(match tokio::time::timeout(CLOSE_PATIENCE, opened.container.ended()).await {
                            Ok(ended) => failed(name, &hidden, ended),
                            Err(_) => failed(name, &hidden, cause),
                        }),
                    }
                }
                _ => Err(misconfigured(format!("the MCP server {name} needs one of `url` and `run`"))),
            }
        };
        let list = async {
            let (service, container) = start.await?;
            let listed = list_tools(&service).await.map_err(|cause| failed(name, &hidden, cause))?;
            Ok::<_, Failure>((service, container, listed))
        };
        let (service, _container, listed) =
            tokio::time::timeout(START_PATIENCE, list).await.map_err(|_| failed(name, &[], "it does not answer"))??;
        let mut tools: Vec<Tool> = Vec::new();
        for tool in listed {
            if server.read_only && tool["annotations"]["readOnlyHint"] != true {
                continue;
            }
            let is_taken = |name: &str| {
                others.iter().flat_map(|other| &other.tools).chain(&tools).any(|tool| tool.offer.name == name)
            };
            let offer = Offer {
                name: acceptable_name(&format!("mcp_{name}_{}", text(&tool, "name")), is_taken),
                description: text(&tool, "description").to_owned(),
                schema: offered_schema(&tool["inputSchema"]),
            };
            let schema = tool.get("inputSchema").cloned().unwrap_or(json!({"type": "object"}));
            tools.push(Tool { name: text(&tool, "name").to_owned(), offer, schema });
        }
        Ok(Self { name: name.to_owned(), tools, is_read_only: server.read_only, service, hidden, _container })
    }

    /// The whole result, with its text parts joined under `text`. One that has `isError` is a failure.
    pub async fn call(&self, tool: &str, arguments: Value) -> Result<Value> {
        let arguments = if let Value::Object(arguments) = arguments { arguments } else { Default::default() };
        let called =
            self.service.call_tool(CallToolRequestParams::new(tool.to_owned()).with_arguments(arguments)).await;
        let mut result = json!(called.map_err(|cause| failed(&self.name, &self.hidden, cause))?);
        let parts: Vec<_> =
            result["content"].as_array().into_iter().flatten().filter_map(|part| part["text"].as_str()).collect();
        let text = if parts.is_empty() { result.to_string() } else { parts.join("\n") };
        if result["isError"] == true {
            return Err(failed(&self.name, &self.hidden, format!("{tool} failed: {text}")));
        }
        result["text"] = json!(text);
        Ok(result)
    }
}

pub async fn run(node: Mcp, host: &dyn Host) -> Result<Value> {
    let server = node.server.ok_or_else(|| misconfigured("`mcp` has no server"))?;
    let name = if let NameOr::Name(name) = &server { name } else { "of this node" };
    let connection = Connection::open(host, name, &server, &[]).await?;
    let names = || connection.tools.iter().map(|tool| tool.name.as_str()).collect::<Vec<_>>();
    let described = |Tool { name, offer, schema }: &Tool| json!({"name": name, "description": offer.description, "inputSchema": schema});
    let output = match node.tool.as_deref() {
        None => Ok(connection.tools.iter().map(described).collect()),
        Some(tool) if names().contains(&tool) => connection.call(tool, node.arguments.into()).await,
        Some(tool) => Err(failed(name, &[], format!("it offers no tool {tool}, but: {}", names().join(", ")))),
    };
    close_all(vec![connection]).await;
    output
}

#[test]
fn names_are_plain_short_and_unique() {
    assert_eq!(acceptable_name("mcp_a.b_名/c-d", |_| false), "mcp_a_b___c-d");
    let long = acceptable_name(&"x".repeat(99), |name| !name.ends_with("_3"));
    assert!(long.len() == 64 && long.ends_with("x_3"));
}

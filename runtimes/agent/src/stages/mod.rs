//! Aether's staged workflows. Each attempt does one stage, and then gives up its worker.

mod records;

use std::collections::BTreeMap;
use std::path::Path;

use droveway_runtime_api::{Draft, Ending, Host};
use droveway_workflow::agent::{NameOr, Place, Stages};
use droveway_workflow::conversation::{Event, EventName, event, text};
use droveway_workflow::stages::{Definition, Stage, render};
use droveway_workflow::{Failure, code};
use serde_json::{Value, json};

pub use records::Records;

use crate::agent::calls::{CALL_TIME_MAX, CUT_OFF, announced};
use crate::agent::toolbox::checked;
use crate::built_in::BuiltIn;
use crate::journal::Journal;
use crate::mcp::{self, Connection};
use crate::model::{Call, Models, Offer, Provider, Request};
use crate::tool_server::Setup;
use crate::workspace::Workspace;
use crate::{Result, cut, misconfigured};

const CALLS_MAX: u32 = 24;

struct Tool<'a> {
    /// As the workflow and the events have it.
    name: String,
    offer: Offer,
    home: Home<'a>,
}

/// Where a tool is carried out.
#[derive(Clone, Copy)]
enum Home<'a> {
    Container(BuiltIn),
    /// With the server's name for the tool.
    Server(&'a Connection, &'a str),
}

struct Run<'a> {
    journal: Journal<'a>,
    workspace: Workspace<'a>,
    place: Place,
    index: usize,
    stage: &'a Stage,
}

/// Eighteen digits: the local time, and four by chance.
pub fn new_run_id() -> String {
    format!("{}{:04}", jiff::ZonedDateTime::now().strftime("%Y%m%d%H%M%S"), fastrand::u16(..10_000))
}

fn preview(text: &str) -> String {
    let flat = text.split_whitespace().collect::<Vec<_>>().join(" ");
    if cut(&flat, 700) == flat { flat } else { format!("{}...", cut(&flat, 697)) }
}

fn tools(connections: &[Connection]) -> Vec<Tool<'_>> {
    let own = |name: &str, built_in: BuiltIn, description: &str, properties: Value, required: &[&str]| {
        let schema = json!({"type": "object", "properties": properties, "required": required});
        Tool {
            name: name.to_owned(),
            offer: Offer { name: name.to_owned(), description: description.to_owned(), schema },
            home: Home::Container(built_in),
        }
    };
    let text = json!({"type": "string"});
    let count = json!({"type": "integer", "minimum": 1});
    let mut tools = vec![
        own(
            "read",
            BuiltIn::StageRead,
            "Read lines of a text file in this stage's folder or the shared folder.",
            json!({"path": text, "offset": count, "limit": count}),
            &["path"],
        ),
        own(
            "write",
            BuiltIn::StageWrite,
            "Write a text file. A relative path starts at this stage's folder.",
            json!({"path": text, "content": text}),
            &["path", "content"],
        ),
    ];
    for connection in connections {
        let name = |tool: &mcp::Tool| format!("mcp.{}.{}", connection.name, tool.name);
        tools.extend(connection.tools.iter().map(|tool| Tool {
            name: name(tool),
            offer: tool.offer.clone(),
            home: Home::Server(connection, &tool.name),
        }));
    }
    tools
}

pub async fn run(mut node: Stages, host: &dyn Host) -> Result<Ending> {
    let file = host.read_file(&Path::new("/src").join(&node.path)).await?;
    let file = file.ok_or_else(|| misconfigured(format!("there is no file {} in the workflow's folder", node.path)))?;
    let definition = String::from_utf8(file)
        .map_err(|cause| cause.to_string())
        .and_then(|text| Definition::parse(&text).map_err(|cause| cause.0));
    let definition = definition.map_err(|cause| misconfigured(format!("{}: {cause}", node.path)))?;
    let provider = if node.model.is_some() {
        Provider::find(host, node.model.as_deref()).await
    } else {
        Provider::of_aether(host).await
    }?;
    for name in mcp::NAMED.into_iter().filter(|name| mcp::named(host, name).is_ok()) {
        node.mcp.entry(name.to_owned()).or_insert(NameOr::Name(name.to_owned()));
    }
    let connections = mcp::connect_all(host, &node.mcp).await?;
    let journal = Journal::read(host).await?;
    let is_new = journal.staged.is_empty() || journal.history.has_failed;
    let ended =
        if is_new { 0 } else { journal.staged.iter().filter(|event| event.name == EventName::StageFinished).count() };
    let run_id = journal
        .staged
        .first()
        .filter(|_| !is_new)
        .map_or_else(new_run_id, |event| text(&event.data, "runId").to_owned());
    let place = node.place.clone().unwrap_or(Place {
        name: definition.name.clone(),
        run_id,
        run_dir: "/out".to_owned(),
        cwd: "/src".to_owned(),
    });
    let workspace = Workspace::new(host, Setup { alias: Some(place.run_dir.clone().into()), ..Setup::default() });
    let tools = tools(&connections);
    let index = ended.min(definition.stages.len() - 1);
    let mut run = Run { journal, workspace, place, index, stage: &definition.stages[index] };
    if is_new {
        let remote: Vec<_> =
            tools.iter().filter(|tool| matches!(tool.home, Home::Server(..))).map(|tool| &tool.name).collect();
        let created = run.told(
            EventName::SessionCreated,
            json!({"cwd": run.place.cwd, "remoteToolCount": remote.len(), "remoteTools": remote}),
        );
        let started = run.told(EventName::WorkflowStarted, json!({"stageCount": definition.stages.len()}));
        run.journal.add(vec![created, started]).await?;
    }
    if ended < definition.stages.len() {
        run.stage(&node, &Models { providers: vec![provider], retries: 0 }, tools).await?;
    }
    mcp::close_all(connections).await;
    if index + 1 < definition.stages.len() {
        Ok(Ending::Paused { briefly: true })
    } else {
        run.finish(node.lenient).await
    }
}

impl Run<'_> {
    fn told(&self, kind: EventName, fields: Value) -> Event {
        let now = jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%S%.3fZ").to_string();
        let mut data = json!({"type": kind.as_str(), "runId": self.place.run_id, "timestamp": now, "workflowName": self.place.name});
        if !kind.is_of_a_whole_workflow() {
            (data["stageIndex"], data["stageId"]) = (json!(self.index), json!(self.stage.id));
        }
        fields
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(_, value)| !value.is_null())
            .for_each(|(key, value)| data[key] = value.clone());
        event(kind, data)
    }

    /// The results of the stages that have ended.
    fn results(&self) -> Vec<Value> {
        let results = self.journal.staged.iter().filter(|event| event.name == EventName::StageResult);
        results.map(|event| event.data["result"].clone()).collect()
    }

    fn folder(&self) -> String {
        format!("workspace/stages/{}", self.index)
    }

    fn variables(&self, node: &Stages) -> BTreeMap<String, String> {
        let Place { name, run_id, run_dir, .. } = self.place.clone();
        let previous = self
            .results()
            .iter()
            .rfind(|result| result["ok"] == true)
            .map_or("", |result| text(result, "output"))
            .to_owned();
        let own = [
            ("workflowName", name),
            ("runId", run_id),
            ("sharedDir", format!("{run_dir}/workspace/shared")),
            ("stageDir", format!("{run_dir}/{}", self.folder())),
            ("runDir", run_dir),
            ("stageIndex", self.index.to_string()),
            ("previous", previous),
        ];
        let given = node
            .vars
            .iter()
            .map(|(name, value)| (name.clone(), value.as_str().map_or_else(|| value.to_string(), str::to_owned)));
        given.chain(own.map(|(name, value)| (name.to_owned(), value))).collect()
    }

    async fn stage(&mut self, node: &Stages, models: &Models, mut tools: Vec<Tool<'_>>) -> Result<()> {
        let declared = &self.stage.tools;
        let is_named = |tool: &Tool, entry: &String| match tool.home {
            _ if *entry == tool.name => true,
            Home::Server(server, _) => {
                [format!("mcp:{}", server.name), format!("mcp.{}.*", server.name)].contains(entry)
            }
            Home::Container(_) => false,
        };
        tools.retain(|tool| declared.is_empty() || declared.iter().any(|entry| is_named(tool, entry)));
        if !self
            .journal
            .staged
            .iter()
            .any(|event| event.name == EventName::StageStarted && event.data["stageIndex"] == self.index)
        {
            let started = self.told(EventName::StageStarted, json!({"tools": declared}));
            let prompt = match render(&self.stage.prompt, &self.variables(node)) {
                Ok(prompt) => prompt,
                Err(mistake) => return self.end_stage(vec![started], Err(mistake.0)).await,
            };
            let activated = self.told(
                EventName::StageToolsActivated,
                json!({"declaredTools": declared, "tools": tools.iter().map(|tool| &tool.name).collect::<Vec<_>>()}),
            );
            let turn = self.told(EventName::StageTurnStarted, json!({"turnIndex": 0}));
            self.journal
                .add(vec![started, activated, event(EventName::UserMessage, json!({"text": prompt})), turn])
                .await?;
        }
        let offers: Vec<_> = tools.iter().map(|tool| tool.offer.clone()).collect();
        let outcome = loop {
            let round = self.journal.history.open_round().cloned();
            let turn = self.journal.history.turn_calls;
            match &round {
                Some(round) if round.reply.cut_off.is_some() && round.progress.is_empty() => {
                    break Err("the model's reply was cut off".to_owned());
                }
                Some(round) if round.progress.is_empty() => break Ok(round.reply.text.trim().to_owned()),
                _ if turn >= CALLS_MAX => {
                    break Err(format!("the stage has reached its limit of {CALLS_MAX} model calls"));
                }
                _ => {}
            }
            for ((call, progress), number) in round.iter().flat_map(|round| round.calls()).zip(1..) {
                if progress.result.is_none() {
                    self.run_tool(
                        call,
                        progress.has_started,
                        json!({"turnIndex": turn, "toolCallIndex": number}),
                        &tools,
                    )
                    .await?;
                }
            }
            let shown = |piece: Event| {
                (piece.name == EventName::TextDelta).then(|| {
                    self.told(EventName::AssistantDelta, json!({"turnIndex": turn, "delta": piece.data["text"]}))
                })
            };
            let reply =
                match self.journal.call(models, Request { tools: &offers, ..Request::default() }, &shown).await? {
                    Ok(reply) => reply,
                    Err(fault) => break Err(Failure::from(fault).message),
                };
            self.journal.host.note(&format!("{} tokens in, {} out", reply.input_tokens, reply.output_tokens));
            let mut events = vec![
                self.told(EventName::AssistantCompleted, json!({"turnIndex": turn, "text": reply.text})),
                self.told(EventName::StageTurnCompleted, json!({"turnIndex": turn, "assistantText": reply.text})),
                event(EventName::Reply, json!(reply)),
            ];
            events.extend(
                (!reply.calls.is_empty() && turn + 1 < CALLS_MAX)
                    .then(|| self.told(EventName::StageTurnStarted, json!({"turnIndex": turn + 1}))),
            );
            self.journal.add(events).await?;
        };
        self.end_stage(Vec::new(), outcome).await
    }

    async fn run_tool(&mut self, call: &Call, has_started: bool, mut fields: Value, tools: &[Tool<'_>]) -> Result<()> {
        let tool = tools.iter().find(|tool| tool.offer.name == call.name || tool.name == call.name);
        fields["toolName"] = json!(tool.map_or(&call.name, |tool| &tool.name));
        if !has_started {
            let mut started = fields.clone();
            started["args"] = call.parsed().unwrap_or(json!({}));
            started["argsPreview"] = json!(preview(&call.arguments));
            let started = self.told(EventName::ToolStarted, started);
            self.journal.add(vec![announced(call), started]).await?;
        }
        let admitted = tool.ok_or_else(|| format!("the tool {} is not active in this stage", call.name));
        let answer = match admitted.and_then(|tool| Ok((tool, checked(&tool.offer, call)?))) {
            Err(error) => Err(error),
            // A `write` that was cut off has left nothing, and can be made again.
            Ok((Tool { home: Home::Server(server, _), .. }, _)) if has_started && !server.is_read_only => {
                Err(CUT_OFF.to_owned())
            }
            Ok((Tool { home: Home::Server(server, name), .. }, arguments)) => {
                match tokio::time::timeout(CALL_TIME_MAX, server.call(name, arguments)).await {
                    Ok(result) => result.map(|mut result| result["text"].take()).map_err(|failure| failure.message),
                    Err(_) => Err("the call was cut off after 12 minutes".to_owned()),
                }
            }
            Ok((Tool { home: Home::Container(built_in), .. }, mut arguments)) => {
                arguments[".stage"] = json!(self.folder());
                self.workspace.tool_client(&self.journal.history.layers).await?.call(*built_in, arguments).await
            }
        };
        let ok = answer.is_ok();
        let content = answer
            .map_or_else(|error| format!("Error: {error}"), |result| result.as_str().unwrap_or_default().to_owned());
        fields["isError"] = json!(!ok);
        fields["resultPreview"] = json!(preview(&content));
        let events = [
            event(EventName::ToolResult, json!({"id": call.id, "name": call.name, "ok": ok, "content": content})),
            self.told(EventName::ToolFinished, fields),
        ];
        let saved = self.workspace.checkpoint(false).await?.unwrap_or_default();
        self.journal.exchange(saved.into_iter().chain(events.map(Draft::from)).collect(), false).await
    }

    async fn end_stage(&mut self, mut events: Vec<Event>, outcome: Result<String, String>) -> Result<()> {
        let output = outcome.as_deref().unwrap_or_default();
        let error = outcome.as_ref().err();
        let mut result = json!({"id": self.stage.id, "ok": outcome.is_ok(), "output": output});
        error.into_iter().for_each(|error| result["error"] = json!(error));
        events.extend([
            self.told(EventName::StageResult, json!({"result": result})),
            event(EventName::SessionEnd, json!({"summary": output})),
            self.told(
                EventName::StageFinished,
                json!({"ok": outcome.is_ok(), "outputPreview": cut(output, 160), "error": error}),
            ),
        ]);
        self.journal.add(events).await
    }

    async fn finish(&mut self, lenient: bool) -> Result<Ending> {
        let results = self.results();
        let mut records = Records::default();
        let failed = results.iter().find(|result| result["ok"] != true);
        if self.journal.staged.last().is_none_or(|event| event.name != EventName::WorkflowFinished) {
            let finished = self.told(EventName::WorkflowFinished, json!({"ok": failed.is_none()}));
            self.journal.add(vec![finished]).await?;
        }
        if let Some(failed) = failed.filter(|_| !lenient) {
            self.journal.add(vec![event(EventName::Failed, json!({}))]).await?;
            return Err(Failure::new(
                code::AGENT,
                format!("the stage {} failed: {}", text(failed, "id"), text(failed, "error")),
            ));
        }
        self.journal.staged.iter().for_each(|event| records.apply(&event.data, &self.place.run_dir));
        let layers = &self.journal.history.layers;
        let folders = (0..results.len()).map(|index| format!("workspace/stages/{index}"));
        let tool_client = self.workspace.tool_client(layers).await?;
        tool_client.must(BuiltIn::Put, json!(records.files(usize::MAX)), code::OUTPUT).await?;
        for folder in folders.chain(["workspace/shared".to_owned()]) {
            tool_client.must(BuiltIn::Mkdir, json!({"path": folder}), code::OUTPUT).await?;
        }
        let result = json!({"name": self.place.name, "ok": failed.is_none(), "stages": results});
        Ok(Ending::Done(result.to_string(), self.workspace.collect(layers).await?))
    }
}

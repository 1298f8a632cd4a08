//! Aether's staged workflows. Each attempt does one stage, and then gives up its worker.

mod records;

use std::collections::BTreeMap;
use std::path::Path;

use droveway_runtime_api::{Draft, Ending, Host};
use droveway_workflow::agent::{NameOr, Place, Stages};
use droveway_workflow::conversation::Event;
use droveway_workflow::conversation::data::{
    AssistantCompleted, AssistantDelta, Count, SessionCreated, SessionEnd, StageCall, StageFinished, StageOutcome,
    StageResult, StageStarted, StageToolsActivated, StageTurnCompleted, StageTurnStarted, Staged, Stamp, ToolFinished,
    ToolStarted, Verbatim, WorkflowFinished, WorkflowStarted,
};
use droveway_workflow::stages::{Definition, Stage, render};
use droveway_workflow::{Failure, code};
use serde_json::{Value, json};

pub use records::Records;

use crate::agent::calls::{CALL_TIME_MAX, CUT_OFF, announced, answered};
use crate::agent::toolbox::checked;
use crate::built_in::BuiltIn;
use crate::journal::{Journal, attached};
use crate::mcp::{self, Connection, Output};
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
        if is_new { 0 } else { journal.staged.iter().filter(|event| matches!(event, Event::StageFinished(_))).count() };
    let run_id = journal
        .staged
        .first()
        .filter(|_| !is_new)
        .and_then(Event::stamp)
        .map_or_else(new_run_id, |stamp| stamp.run_id.clone());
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
            tools.iter().filter(|tool| matches!(tool.home, Home::Server(..))).map(|tool| tool.name.clone()).collect();
        let created =
            SessionCreated { cwd: run.place.cwd.clone(), remote_tool_count: remote.len(), remote_tools: remote };
        let created = Event::SessionCreated(run.of_workflow(created));
        let started = Event::WorkflowStarted(
            run.of_workflow(WorkflowStarted { stage_count: Count::Known(definition.stages.len() as u64) }),
        );
        run.journal.add(vec![created, started]).await?;
    }
    if ended < definition.stages.len() {
        run.stage(&node, &Models { providers: vec![provider], retries: 0 }, tools, &connections).await?;
    }
    mcp::close_all(connections).await;
    if index + 1 < definition.stages.len() {
        Ok(Ending::Paused { briefly: true })
    } else {
        run.finish(node.lenient).await
    }
}

impl Run<'_> {
    fn of_workflow<T>(&self, body: T) -> Staged<T> {
        let timestamp = jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%S%.3fZ").to_string();
        let stamp = Stamp {
            run_id: self.place.run_id.clone(),
            timestamp,
            workflow_name: self.place.name.clone(),
            stage_index: None,
            stage_id: None,
        };
        Staged { stamp, body }
    }

    fn of_stage<T>(&self, body: T) -> Staged<T> {
        let mut staged = self.of_workflow(body);
        staged.stamp.stage_index = Some(self.index);
        staged.stamp.stage_id = Some(self.stage.id.clone());
        staged
    }

    /// The results of the stages that have ended.
    fn results(&self) -> Vec<Verbatim<StageOutcome>> {
        let result = |event: &Event| match event {
            Event::StageResult(staged) => Some(staged.body.result.clone()),
            _ => None,
        };
        self.journal.staged.iter().filter_map(result).collect()
    }

    fn folder(&self) -> String {
        format!("workspace/stages/{}", self.index)
    }

    fn variables(&self, node: &Stages) -> BTreeMap<String, String> {
        let Place { name, run_id, run_dir, .. } = self.place.clone();
        let previous = self.results().iter().rfind(|result| result.ok).map_or("", |result| &result.output).to_owned();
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

    async fn stage(
        &mut self,
        node: &Stages,
        models: &Models,
        mut tools: Vec<Tool<'_>>,
        connections: &[Connection],
    ) -> Result<()> {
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
            .any(|event| matches!(event, Event::StageStarted(started) if started.stamp.stage_index == Some(self.index)))
        {
            let started = Event::StageStarted(self.of_stage(StageStarted { tools: declared.clone() }));
            let prompt = match render(&self.stage.prompt, &self.variables(node)) {
                Ok(prompt) => prompt,
                Err(mistake) => return self.end_stage(vec![started], Err(mistake.0)).await,
            };
            let names = tools.iter().map(|tool| tool.name.clone()).collect();
            let activated = StageToolsActivated { declared_tools: declared.clone(), tools: names };
            let activated = Event::StageToolsActivated(self.of_stage(activated));
            let turn = Event::StageTurnStarted(self.of_stage(StageTurnStarted { turn_index: 0.into() }));
            let events = [vec![started, activated], self.journal.prompt(&prompt, Vec::new()), vec![turn]];
            self.journal.add(events.concat()).await?;
        }
        let is_used = |server: &&Connection| {
            tools.iter().any(|tool| matches!(tool.home, Home::Server(home, _) if home.name == server.name))
        };
        let system = mcp::instructions(connections.iter().filter(is_used)).collect::<Vec<_>>().join("\n\n");
        let offers: Vec<_> = tools.iter().map(|tool| tool.offer.clone()).collect();
        let outcome = loop {
            let round = self.journal.history.open_round().cloned();
            let turn = self.journal.history.turn_calls;
            match &round {
                Some(round) if round.reply.cut_off.is_some() => {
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
                    self.run_tool(call, progress.has_started, turn, number, &tools).await?;
                }
            }
            let shown = |piece: Event| {
                let Event::TextDelta(piece) = piece else { return None };
                Some(Event::AssistantDelta(
                    self.of_stage(AssistantDelta { turn_index: turn.into(), delta: piece.text }),
                ))
            };
            let request = Request { system: &system, tools: &offers, is_conversation: true, ..Request::default() };
            let reply = match self.journal.call(models, request, &shown).await? {
                Ok(reply) => reply,
                Err(fault) => break Err(Failure::from(fault).message),
            };
            self.journal.host.note(&format!("{} tokens in, {} out", reply.input_tokens, reply.output_tokens));
            let goes_on = !reply.calls.is_empty() && reply.cut_off.is_none() && turn + 1 < CALLS_MAX;
            let completed = AssistantCompleted { turn_index: turn.into(), text: reply.text.clone() };
            let turn_completed = StageTurnCompleted { turn_index: turn.into(), assistant_text: reply.text.clone() };
            let mut events = vec![
                Event::AssistantCompleted(self.of_stage(completed)),
                Event::StageTurnCompleted(self.of_stage(turn_completed)),
                Event::Reply(reply),
            ];
            if goes_on {
                events.push(Event::StageTurnStarted(self.of_stage(StageTurnStarted { turn_index: (turn + 1).into() })));
            }
            self.journal.add(events).await?;
        };
        self.end_stage(Vec::new(), outcome).await
    }

    async fn run_tool(
        &mut self,
        call: &Call,
        has_started: bool,
        turn: u32,
        number: u32,
        tools: &[Tool<'_>],
    ) -> Result<()> {
        let tool = tools.iter().find(|tool| tool.offer.name == call.name || tool.name == call.name);
        let tool_name = tool.map_or(&call.name, |tool| &tool.name).clone();
        let stage_call = StageCall { turn_index: turn.into(), tool_call_index: number.into(), tool_name };
        let mask = self.journal.host.mask();
        if !has_started {
            let args = call.parsed().unwrap_or(json!({}));
            let started =
                ToolStarted { call: stage_call.clone(), args, args_preview: preview(&mask.text(&call.arguments)) };
            let started = Event::ToolStarted(self.of_stage(started));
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
                    Ok(result) => result.map(|result| Output::of(&result)).map_err(|failure| failure.message),
                    Err(_) => Err("the call was cut off after 12 minutes".to_owned()),
                }
            }
            Ok((Tool { home: Home::Container(built_in), .. }, mut arguments)) => {
                arguments[".stage"] = json!(self.folder());
                let said =
                    self.workspace.tool_client(&self.journal.history.layers).await?.call(*built_in, arguments).await;
                said.map(|said| Output { text: said.as_str().unwrap_or_default().to_owned(), ..Output::default() })
            }
        };
        let ok = answer.is_ok();
        let output = answer.unwrap_or_else(|error| Output { text: format!("Error: {error}"), ..Output::default() });
        let content = mask.text(&output.text);
        let finished = ToolFinished { call: stage_call, is_error: !ok, result_preview: preview(&content) };
        let events = [answered(call, ok, content), Event::ToolFinished(self.of_stage(finished))];
        let events = attached(output.images).into_iter().chain(events).map(Draft::from);
        let saved = self.workspace.checkpoint().await?.unwrap_or_default();
        self.journal.exchange(saved.into_iter().chain(events).collect(), false).await
    }

    async fn end_stage(&mut self, mut events: Vec<Event>, outcome: Result<String, String>) -> Result<()> {
        let output = &self.journal.host.mask().text(outcome.as_deref().unwrap_or_default());
        let ok = outcome.is_ok();
        let error = outcome.as_ref().err().cloned();
        let result = StageOutcome { id: self.stage.id.clone(), ok, output: output.to_owned(), error: error.clone() };
        let finished = StageFinished { ok, output_preview: cut(output, 160).to_owned(), error };
        events.extend([
            Event::StageResult(self.of_stage(StageResult { result: result.into() })),
            Event::SessionEnd(SessionEnd { summary: output.to_owned(), ..SessionEnd::default() }),
            Event::StageFinished(self.of_stage(finished)),
        ]);
        self.journal.add(events).await
    }

    async fn finish(&mut self, lenient: bool) -> Result<Ending> {
        let results = self.results();
        let mut records = Records::default();
        let failed = results.iter().find(|result| !result.ok);
        if self.journal.staged.last().is_none_or(|event| !matches!(event, Event::WorkflowFinished(_))) {
            let finished = Event::WorkflowFinished(self.of_workflow(WorkflowFinished { ok: failed.is_none() }));
            self.journal.add(vec![finished]).await?;
        }
        if let Some(failed) = failed.filter(|_| !lenient) {
            self.journal.add(vec![Event::Failed]).await?;
            return Err(Failure::new(
                code::AGENT,
                format!("the stage {} failed: {}", failed.id, failed.error.as_deref().unwrap_or_default()),
            ));
        }
        self.journal.staged.iter().for_each(|event| records.apply(event, &self.place.run_dir));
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

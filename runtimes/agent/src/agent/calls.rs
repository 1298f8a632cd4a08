//! Takes the calls of one reply a step further: refuses, asks, runs, suspends or delegates, in that order.

use std::sync::Arc;
use std::time::Duration;

use droveway_runtime_api::Draft;
use droveway_workflow::agent::Confinement;
use droveway_workflow::code;

use droveway_workflow::conversation::data::{
    Approval, HarnessNote, SubagentAnswer, Subject, Terms, ToolCall, ToolResult,
};
use droveway_workflow::conversation::{Event, Request, text};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use serde_json::{Value, json};

use super::toolbox::{How, Tool};
use super::{Run, approval, context_window, mode, own_tools};
use crate::Result;
use crate::built_in::BuiltIn;
use crate::history::{Item, Progress, Response, Round};
use crate::journal::attached;
use crate::mcp::Output;
use crate::model::Call;
use crate::workspace::{Access, Answer, ToolClient};

pub const CALL_TIME_MAX: Duration = Duration::from_secs(12 * 60);
const APPROVAL_TIME: Duration = Duration::from_secs(30 * 60);
const AT_ONCE_MAX: usize = 16;
pub const CUT_OFF: &str = "the outcome of this call is unknown: its worker was lost while it ran, and it was not repeated. \
    The workspace is as it was at the last checkpoint; anything else may have happened";

const OUT_OF_TOKENS: &str = "your reply reached its limit of tokens in the middle of this call, so it was not run. \
    Do the same in smaller steps, as by writing a long file in several parts";

/// A call that has passed its checks.
pub struct Admitted<'a> {
    pub call: &'a Call,
    pub tool: &'a Tool,
    pub arguments: Value,
    /// It runs unasked because it looks read-only, so it gets no means to write.
    is_confined: bool,
}

impl Admitted<'_> {
    fn writes(&self) -> bool {
        self.tool.writes && !self.is_confined
    }

    /// The part of the workspace that it may change though that is protected.
    fn exempt(&self) -> Option<String> {
        let name = text(&self.arguments, "name");
        match self.tool.how {
            How::BuiltIn(BuiltIn::OpenRepo) => Some(format!("repos/{name}")),
            How::BuiltIn(BuiltIn::RepoCommit) => Some(format!("repos/{name}/.git")),
            _ => None,
        }
    }
}

pub fn announced(call: &Call) -> Event {
    let arguments = call.parsed().unwrap_or_else(|_| json!(call.arguments));
    Event::ToolCall(ToolCall { id: call.id.clone(), name: call.name.clone(), arguments })
}

pub fn answered(call: &Call, ok: bool, content: String) -> Event {
    Event::ToolResult(ToolResult { id: call.id.clone(), name: call.name.clone(), ok, content })
}

impl Run<'_> {
    pub(super) async fn advance_calls(&mut self, round: Round) -> Result<()> {
        let toolbox = self.toolbox;
        let history = &self.journal.history;
        let must_ask = approval::must_ask(mode(self.node, &self.journal), history.has_grant);
        let is_unattended = history.assignment.as_ref().is_some_and(|assignment| assignment.background);
        let mut settled = Vec::new();
        let mut asking = Vec::new();
        let mut ready = Vec::new();
        for (call, progress) in round.calls().filter(|(_, progress)| progress.result.is_none()) {
            let is_cut_off = round.reply.cut_off.is_some() && round.reply.calls.last() == Some(call);
            let admitted =
                if is_cut_off { Err(OUT_OF_TOKENS.to_owned()) } else { toolbox.admit(call, &history.loaded_tools) };
            let admitted = admitted.and_then(|(tool, arguments)| {
                own_tools::check(BuiltIn::of(&call.name), &arguments)?;
                let is_forced = toolbox.is_forced(tool, &arguments);
                let looks_read_only = approval::looks_read_only(BuiltIn::of(&call.name), &arguments);
                let is_confined = must_ask && looks_read_only && !is_forced && !progress.was_asked;
                Ok((is_forced, Admitted { call, tool, arguments, is_confined }))
            });
            match admitted {
                Err(error) => settled.push((call, progress, Err(error))),
                Ok((is_forced, admitted)) => match known_result(&admitted, progress) {
                    Some(answer) => settled.push((call, progress, answer)),
                    None if progress.subagent.is_some() => {}
                    None if progress.was_asked || !(is_forced || (admitted.writes() && must_ask)) => {
                        ready.push(admitted)
                    }
                    None if is_unattended => settled.push((
                        call,
                        progress,
                        Err("disapproved: nobody can approve for a sub-agent in the background".into()),
                    )),
                    None => asking.push((is_forced, admitted)),
                },
            }
        }
        if !settled.is_empty() {
            for (call, progress, answer) in settled {
                self.settle(call, answer, Vec::from_iter((!progress.has_started).then(|| announced(call)))).await?;
            }
            return Ok(());
        }
        if !asking.is_empty() {
            return self.ask(asking).await;
        }
        let rank = |admitted: &Admitted| match BuiltIn::of(&admitted.call.name) {
            Some(tool) if own_tools::LOCAL.contains(&tool) => 0,
            Some(BuiltIn::AskUser | BuiltIn::SubmitPlan) => 2,
            Some(BuiltIn::Spawn | BuiltIn::Task | BuiltIn::TransferToAgent) => 3,
            _ => 1,
        };
        let first = ready.iter().map(rank).min();
        ready.retain(|admitted| Some(rank(admitted)) == first);
        match first {
            Some(0) => self.run_local(&ready[0]).await,
            Some(1) => self.run_next(ready).await,
            Some(2) => self.suspend(&ready[0]).await,
            _ => self.delegate(&ready).await,
        }
    }

    pub(super) fn request(&self, id: &str, subject: Subject) -> Event {
        let timeout_ms = self.node.approval_timeout.unwrap_or(APPROVAL_TIME).as_millis() as u64;
        let mode = mode(self.node, &self.journal);
        let terms = Terms { approval_id: id.to_owned(), timeout_ms, mode, deadline_ms: None };
        Event::Request(Request::new(subject, terms))
    }

    async fn ask(&mut self, asking: Vec<(bool, Admitted<'_>)>) -> Result<()> {
        let mut items = Vec::new();
        for (is_forced, Admitted { call, arguments, .. }) in asking.iter().take(AT_ONCE_MAX) {
            let mut diff = Value::Null;
            if matches!(BuiltIn::of(&call.name), Some(BuiltIn::RepoCommit | BuiltIn::ExportPatch)) {
                let tool_client = self.workspace.tool_client(&self.journal.history.layers).await?;
                diff =
                    tool_client.call(BuiltIn::RepoDiff, json!({"name": arguments["name"]})).await.unwrap_or_default();
            }
            items.push(approval::item(call, arguments, *is_forced, diff["diff"].as_str(), &self.journal.host.mask()));
        }
        let request = self.request(&format!("a{}", self.journal.last), Subject::Approval(Approval { items }));
        self.journal.add(vec![request]).await
    }

    /// `None` for a call that needs no container.
    async fn tool_client_for(&mut self, admitted: &Admitted<'_>) -> Result<Option<Arc<ToolClient>>> {
        let is_command = matches!(
            admitted.tool.how,
            How::Program(_) | How::BuiltIn(BuiltIn::RunCommand | BuiltIn::TaskOutput | BuiltIn::TaskStop)
        );
        let access = match admitted.tool.how {
            How::Mcp(..) => return Ok(None),
            _ if admitted.is_confined => Access::Confined,
            _ if is_command && self.node.sandbox.mode == Confinement::ReadOnly => Access::ReadOnly,
            _ => Access::Full,
        };
        self.workspace.tool_client_with(access, &self.journal.history.layers).await.map(Some)
    }

    /// Runs the first call if it writes, and otherwise all that come before the first that does.
    async fn run_next(&mut self, mut ready: Vec<Admitted<'_>>) -> Result<()> {
        let readers = ready.iter().take_while(|admitted| !admitted.writes()).count();
        // A call that touches a protected path is undone, and must take no other's work with it.
        ready.truncate(readers.clamp(1, if self.node.sandbox.protected.is_empty() { AT_ONCE_MAX } else { 1 }));
        let host = self.journal.host;
        let connections = self.connections;
        let mut running = FuturesUnordered::new();
        let turn = self.journal.history.turns;
        for admitted @ Admitted { tool, arguments, .. } in &ready {
            let tool_client = match self.tool_client_for(admitted).await {
                Err(failure) if admitted.is_confined && failure.code == code::TOO_LARGE => {
                    let refusal = format!(
                        "no read-only copy can be made, so end the command with `;` to have it approved: {failure}"
                    );
                    return self.settle(admitted.call, Err(refusal), vec![announced(admitted.call)]).await;
                }
                tool_client => tool_client?,
            };
            let mut arguments = arguments.clone();
            let perform = async move {
                let limit = CALL_TIME_MAX.as_secs();
                match (&tool.how, tool_client) {
                    (How::Mcp(index, name), _) => {
                        let result =
                            connections[*index].call(name, arguments).await.map_err(|failure| failure.message)?;
                        let Output { text, images } = Output::of(&result);
                        Ok(json!({"output": text, ".images": images}))
                    }
                    (_, None) => Err("the tool has no container".to_owned()),
                    (How::BuiltIn(BuiltIn::WebFetch), Some(tool_client)) => {
                        own_tools::web_fetch(host, &tool_client, text(&arguments, "url")).await
                    }
                    (How::Program(run), Some(tool_client)) => {
                        tool_client
                            .call(BuiltIn::RunCustom, json!({"run": run, "arguments": arguments, ".seconds": limit}))
                            .await
                    }
                    (How::BuiltIn(built_in), Some(tool_client)) => {
                        let seconds = (*built_in == BuiltIn::SkillRun)
                            .then(|| arguments["timeout_secs"].as_f64().unwrap_or(30.0).clamp(1.0, 120.0) as u64);
                        // No later call could reach it there.
                        arguments[".must_end"] = json!(admitted.is_confined);
                        arguments[".without_secrets"] = json!(admitted.is_confined);
                        arguments[".turn"] = json!(turn);
                        arguments[".seconds"] = json!(seconds.unwrap_or(limit));
                        tool_client.call(*built_in, arguments).await
                    }
                }
            };
            let overdue = |_| Err("the call was cut off after 12 minutes".to_owned());
            running.push(async move {
                (admitted, tokio::time::timeout(CALL_TIME_MAX, perform).await.unwrap_or_else(overdue))
            });
        }
        self.journal.add(ready.iter().map(|admitted| announced(admitted.call)).collect()).await?;
        // The calls go on while one's result is being saved. There is room for every result, so none waits to send.
        let (done, mut results) = tokio::sync::mpsc::channel(AT_ONCE_MAX);
        let run = async move {
            while let Some(result) = running.next().await {
                let _ = done.send(result).await;
            }
            Ok(())
        };
        let save = async {
            while let Some((admitted, answer)) = results.recv().await {
                self.settle_with_changes(admitted, answer).await?;
            }
            Ok(())
        };
        tokio::try_join!(run, save).map(drop)
    }

    /// Saves a result together with what its call has done to the workspace.
    async fn settle_with_changes(&mut self, admitted: &Admitted<'_>, mut answer: Answer) -> Result<()> {
        let mut drafts = Vec::new();
        if admitted.writes() || matches!(admitted.tool.how, How::Program(_)) {
            match self.workspace.checkpoint_allowing(admitted.exempt()).await? {
                Ok(saved) => drafts.extend(saved),
                Err(path) => answer = Err(format!("{path} is protected, so all that this call changed was undone")),
            }
        }
        self.save_result(admitted.call, answer, drafts).await
    }

    /// Saves a result together with these events.
    pub(super) async fn settle(&mut self, call: &Call, answer: Answer, events: Vec<Event>) -> Result<()> {
        self.save_result(call, answer, events.into_iter().map(Draft::from).collect()).await
    }

    async fn save_result(&mut self, call: &Call, answer: Answer, mut drafts: Vec<Draft>) -> Result<()> {
        let mut result = json!({"ok": answer.is_ok()});
        let mut fields = answer.unwrap_or_else(|error| json!({"error": error}));
        let images = fields.as_object_mut().and_then(|fields| fields.shift_remove(".images"));
        let images = serde_json::from_value(images.unwrap_or_default()).unwrap_or_default();
        let fields = self.journal.host.mask().value(fields);
        fields.as_object().into_iter().flatten().for_each(|(key, value)| result[key] = value.clone());
        if let count @ 3.. = self.repeats(call) {
            result["repeat_note"] =
                json!(format!("You have made this same call {count} times in a row. Try something else."));
        }
        let ok = result["ok"] == true;
        let mut content = result.to_string();
        if let Some((path, shortened)) = context_window::offloaded(BuiltIn::of(&call.name), &call.id, &content) {
            self.journal.exchange(std::mem::take(&mut drafts), false).await?;
            // Line by line, for read_file.
            let whole = format!("{result:#}").replace("\\n", "\n");
            drafts.extend(self.workspace.put(&self.journal.history.layers, json!({&path: whole})).await?);
            drafts.push(Event::HarnessNote(HarnessNote::Offload { id: call.id.clone(), path }).into());
            content = shortened;
        }
        drafts.extend(attached(images).map(Draft::from));
        drafts.push(answered(call, ok, content).into());
        self.journal.host.note(&format!("{}: {}", call.name, if ok { "ok" } else { "failed" }));

        self.journal.exchange(drafts, false).await
    }

    /// How many calls in a row, up to this one, are the same.
    fn repeats(&self, call: &Call) -> usize {
        let rounds = self
            .journal
            .history
            .items
            .iter()
            .rev()
            .map_while(|item| if let Item::Round(round) = item { Some(round) } else { None });
        let earlier = rounds.flat_map(|round| round.reply.calls.iter().rev()).skip_while(|other| other.id != call.id);
        earlier.take_while(|other| other.name == call.name && other.parsed() == call.parsed()).count()
    }
}

/// What has been decided or answered elsewhere, or can no longer be known.
fn known_result(admitted: &Admitted, progress: &Progress) -> Option<Answer> {
    let disapproved =
        |reason: &str| Some(Err(format!("disapproved by the user: {reason}").trim_end_matches(": ").to_owned()));
    match &progress.answer {
        Some(Response::Subagent(answer)) => Some(Ok(for_the_model(answer))),
        Some(Response::AskUser(decision)) if decision.answers.is_empty() && decision.free_text.is_empty() => {
            Some(Err("the user declined to answer".to_owned()))
        }
        Some(Response::AskUser(decision)) => {
            Some(Ok(json!({"answers": decision.answers, "free_text": decision.free_text})))
        }
        Some(Response::Plan(decision)) if decision.approve => Some(Ok(json!({"approved": true}))),
        Some(Response::Plan(decision)) => disapproved(&decision.reason),
        Some(Response::Approval(item)) if progress.was_asked && !item.approve => disapproved(&item.reason),
        None | Some(Response::Inherited(_)) if progress.was_asked => disapproved(""),
        _ if progress.has_started && admitted.writes() => Some(Err(CUT_OFF.to_owned())),
        _ => None,
    }
}

/// Without its nulls, and without the accounts that only the runtime needs.
fn for_the_model(answer: &SubagentAnswer) -> Value {
    let fields = [
        ("ok", json!(answer.ok)),
        ("text", json!(answer.text)),
        ("error", json!(answer.error.get())),
        ("stop_reason", json!(answer.stop_reason)),
        ("partial", json!(answer.partial.get())),
        ("conflict", json!(answer.conflict)),
    ];
    fields.into_iter().filter(|(_, value)| !value.is_null()).collect()
}

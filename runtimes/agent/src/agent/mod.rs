//! The `agent` node. Each step is chosen from the conversation alone, so any worker can take the next.

mod approval;
pub mod calls;
mod context;
pub mod context_window;
mod own_tools;
mod subagents;
pub mod toolbox;

use std::collections::BTreeMap;

use droveway_runtime_api::{Draft, Ending, Host};
use droveway_workflow::agent::{Agent, Member, Mode};
use droveway_workflow::conversation::data::{Prompt, SessionEnd, TurnError, Usage, UserMessage};
use droveway_workflow::conversation::{Event, Interrupt, State};
use droveway_workflow::{Failure, code, stages};
use serde_json::{Value, json};

use self::context_window::{tokens, tokens_of, tokens_of_tools};
use self::toolbox::Toolbox;
use crate::built_in::BuiltIn;
use crate::journal::Journal;
use crate::mcp::{self, Connection};
use crate::model::{Class, Models, Reply, Request};
use crate::tool_server::Setup;
use crate::workspace::Workspace;
use crate::{Result, misconfigured};

const CALLS_MAX: u32 = 100;
const PAUSED: Ending = Ending::Paused { briefly: false };

struct Run<'a> {
    node: &'a Agent,
    journal: Journal<'a>,
    workspace: Workspace<'a>,
    models: &'a Models,
    toolbox: &'a Toolbox,
    connections: &'a [Connection],
    skills: &'a [Value],
}

pub async fn run(mut node: Agent, host: &dyn Host) -> Result<Ending> {
    let mut journal = Journal::read(host).await?;
    let member =
        journal.history.assignment.as_ref().map(|assignment| subagents::become_subagent(&mut node, assignment));
    let is_session = member.is_none() && !journal.owner.is_empty();
    let models = Models::find(host, node.model.as_deref(), &node.fallback).await?;
    let mut workspace = Workspace::new(host, setup(&node, host.names().0)?);
    workspace.may_compact = member.is_none();
    check(&node, member.as_ref(), &journal).await?;
    begin(&node, &mut journal, is_session).await?;
    if is_session && !journal.conversation.has_work() {
        return Ok(PAUSED);
    }
    let mut skills = Value::Null;
    if !node.skills.is_empty() {
        skills = workspace
            .tool_client(&journal.history.layers)
            .await?
            .must(BuiltIn::ListSkills, json!({"folders": node.skills}), code::CONFIG)
            .await?;
    }
    let skills = skills.as_array().map_or(&[][..], Vec::as_slice);
    let connections = mcp::connect_all(host, &node.mcp).await?;
    let toolbox = Toolbox::new(&node, member.as_ref(), Some(&connections), skills)?;
    let mut run =
        Run { node: &node, journal, workspace, models: &models, toolbox: &toolbox, connections: &connections, skills };
    run.work().await?;
    let ending = run.ending(is_session).await;
    mcp::close_all(connections).await;
    ending
}

fn setup(node: &Agent, session: &str) -> Result<Setup> {
    let is_plain = |name: &str| !name.is_empty() && name.split('/').all(|step| !["", ".", ".."].contains(&step));
    let paths = node.sandbox.protected.iter().chain(node.keep.iter().flatten()).map(|path| path.trim_end_matches('/'));
    if let Some(path) = paths.chain(node.repos.keys().map(String::as_str)).find(|path| !is_plain(path)) {
        return Err(misconfigured(format!("{path:?} is not a plain path inside the workspace")));
    }
    let protected = node.sandbox.protected.clone();
    let repos = node.repos.clone();
    Ok(Setup {
        seed: node.workspace.clone().map(Into::into),
        protected,
        repos,
        session: session.to_owned(),
        alias: None,
    })
}

/// All that can be checked with no container and no connection.
async fn check(node: &Agent, member: Option<&Member>, journal: &Journal<'_>) -> Result<()> {
    Toolbox::new(node, member, None, &[])?;
    instruction(node, journal, "")?;
    for name in node
        .agents
        .iter()
        .chain(&node.spawn)
        .filter_map(|member| member.model.as_deref())
        .chain(node.summary_model.as_deref())
    {
        Models::find(journal.host, Some(name), &[]).await?;
    }
    match (node.context_window, node.max_subagents) {
        (Some(..1000), _) | (_, Some(0)) => {
            Err(misconfigured("`context_window` must be at least 1000, and `max_subagents` at least 1"))
        }
        _ => Ok(()),
    }
}

/// Gives the prompt unless it has been given, and takes up a turn that an earlier attempt has failed in.
async fn begin(node: &Agent, journal: &mut Journal<'_>, is_session: bool) -> Result<()> {
    let Some(prompt) = node.prompt.as_deref().filter(|prompt| !prompt.trim().is_empty()) else {
        return if is_session { Ok(()) } else { Err(misconfigured("`agent` needs a `prompt`")) };
    };
    let digest =
        prompt.bytes().fold(0_u64, |digest, byte| digest.wrapping_mul(1_099_511_628_211) ^ u64::from(byte)).to_string();
    let mut events = Vec::from_iter(journal.history.has_failed.then_some(Event::Turn));
    if journal.history.prompt.as_ref() != Some(&digest) {
        events.extend([Event::Prompt(Prompt { digest }), Event::UserMessage(UserMessage::prompt(prompt.to_owned()))]);
    }
    if events.is_empty() { Ok(()) } else { journal.add(events).await }
}

fn mode(node: &Agent, journal: &Journal) -> Mode {
    journal.conversation.mode.unwrap_or(node.mode)
}

fn instruction(node: &Agent, journal: &Journal, model: &str) -> Result<String> {
    let word = |value: Value| value.as_str().unwrap_or_default().to_owned();
    let mode = mode(node, journal);
    let variables = [
        ("owner", journal.owner.split('@').next().unwrap_or_default().to_owned()),
        ("session", journal.host.names().0.to_owned()),
        ("mode", word(json!(mode))),
        ("model", model.to_owned()),
        ("effort", word(json!(node.effort))),
    ];
    let variables: BTreeMap<_, _> = variables.map(|(name, value)| (name.to_owned(), value)).into();
    let own = stages::render(node.instruction.as_deref().unwrap_or_default(), &variables);
    let planning =
        if mode == Mode::Plan { "\nBefore you change anything, have a plan approved with submit_plan." } else { "" };
    Ok(own.map_err(|cause| misconfigured(format!("`instruction`: {cause}")))? + planning)
}

/// Completes when a person has asked it to stop.
async fn interrupted(host: &dyn Host, mut after: u64) -> Result<()> {
    loop {
        host.listen(after).await?;
        let news = host.exchange(Vec::new(), false, after).await?;
        if news.events.iter().any(|(event, _)| matches!(event, Event::Interrupt(_))) {
            return Ok(());
        }
        after = news.last;
    }
}

fn error(code: &str, message: impl Into<String>) -> Event {
    Event::Error(TurnError { code: code.to_owned(), message: message.into() })
}

impl Run<'_> {
    /// Returns when the conversation has no more work.
    async fn work(&mut self) -> Result<()> {
        while self.journal.conversation.has_work() {
            if let Some(interrupt) = self.journal.conversation.interrupt {
                // Nothing is rolled back, unless the container was cut off in the middle of a request.
                let saved = self.workspace.checkpoint(true).await.ok().and_then(|saved| saved.ok()).flatten();
                self.workspace.close();
                let told = if interrupt == Interrupt::Stop {
                    error("ABORTED", "the turn was stopped")
                } else {
                    Event::Interrupted
                };
                self.journal.exchange(saved.into_iter().chain([told.into()]).collect(), false).await?;
                continue;
            }
            let interrupted = interrupted(self.journal.host, self.journal.last);
            let steps = async {
                while self.journal.conversation.has_work() && self.journal.conversation.interrupt.is_none() {
                    self.step().await?;
                }
                Ok(())
            };
            tokio::select! {
                done = steps => done,
                done = interrupted => done,
            }?;
            self.journal.add(Vec::new()).await?;
        }
        Ok(())
    }

    async fn step(&mut self) -> Result<()> {
        let history = &self.journal.history;
        let most = self.node.max_calls.unwrap_or(CALLS_MAX);
        let told = match history.open_round() {
            _ if self.journal.conversation.state != State::Running => Event::Turn,
            Some(round) if round.progress.iter().any(|call| call.result.is_none()) => {
                return self.advance_calls(round.clone()).await;
            }
            Some(round) if round.progress.is_empty() => match &round.reply.cut_off {
                Some(reason) => error("CUT_OFF", format!("the reply was cut off ({reason})")),
                None => return self.end_turn().await,
            },
            _ if history.turn_calls >= most => {
                error("MAX_ITERATIONS", format!("the turn has reached its limit of {most} model calls"))
            }
            _ if self.node.budget.is_some_and(|budget| history.total_tokens >= budget) => {
                error("BUDGET", format!("it has used {} tokens, and its budget is spent", history.total_tokens))
            }
            _ => return self.call_model().await,
        };
        self.journal.add(vec![told]).await
    }

    async fn call_model(&mut self) -> Result<()> {
        self.journal.exchange(Vec::new(), true).await?;
        let (node, system) = (self.node, instruction(self.node, &self.journal, self.models.name())?);
        let tools = self.toolbox.offers(&self.journal.history.loaded_tools);
        let fixed = tokens(&system) + tokens_of_tools(&tools);
        self.economise(fixed).await?;
        let request = Request {
            system: &system,
            tools: &tools,
            effort: node.effort,
            max_tokens: node.max_tokens,
            temperature: node.temperature,
            ..Request::default()
        };
        let mut reply = self.journal.call(self.models, request, &Some).await?;
        if reply.as_ref().is_err_and(|fault| fault.class == Class::Overflow) {
            self.summarise(tokens_of(&self.journal.history.items).max(1000), false).await?;
            reply = self.journal.call(self.models, request, &Some).await?;
        }
        let events = match reply {
            Ok(reply) => {
                vec![self.usage(&reply, fixed + tokens_of(&self.journal.history.items)), Event::Reply(reply)]
            }
            Err(fault) => vec![error(fault.class.name(), fault.message)],
        };
        self.journal.add(events).await
    }

    /// `sent` stands in where the provider gives no count.
    fn usage(&self, reply: &Reply, sent: usize) -> Event {
        let is_estimate = reply.input_tokens == 0;
        let history = &self.journal.history;
        let written = || tokens(&reply.text) + reply.calls.iter().map(|call| tokens(&call.arguments)).sum::<usize>();
        let (input, output) =
            if is_estimate { (sent as u64, written() as u64) } else { (reply.input_tokens, reply.output_tokens) };
        let [turn, total] = [history.turn_tokens, history.total_tokens]
            .map(|before| before.saturating_add(input).saturating_add(output));
        Event::Usage(Usage {
            input_tokens: input,
            output_tokens: output,
            turn_tokens: turn,
            total_tokens: total,
            estimated: is_estimate,
        })
    }

    async fn end_turn(&mut self) -> Result<()> {
        let is_subagent = self.journal.history.assignment.is_some();
        if let Some(keep) = self.node.keep.as_ref().filter(|_| !is_subagent) {
            let keep: Vec<_> = keep.iter().map(String::as_str).chain(["spill", "plans", ".cache/skill-run"]).collect();
            self.workspace
                .tool_client(&self.journal.history.layers)
                .await?
                .must(BuiltIn::Wipe, json!({"keep": keep}), code::OUTPUT)
                .await?;
        }
        // A command in the background may have written since.
        let saved = self.workspace.checkpoint(self.node.keep.is_none()).await?.unwrap_or_default();
        self.journal.exchange(Vec::from_iter(saved), false).await?;
        let history = &self.journal.history;
        let archive = match history.changed.is_empty() && history.turns > 0 {
            _ if is_subagent => String::new(),
            true => history.archive.clone(),
            false => self.workspace.collect(&history.layers).await?,
        };
        let event = Event::SessionEnd(SessionEnd {
            summary: history.last_text.clone(),
            changed_files: Some(history.changed.iter().cloned().collect()),
            archive: Some(archive.clone()),
            turn_tokens: Some(history.turn_tokens),
            total_tokens: Some(history.total_tokens),
        });
        self.journal.host.note(&format!(
            "the turn has ended after {} model calls and {} tokens",
            history.turn_calls, history.turn_tokens
        ));
        let blobs = Vec::from_iter(Some(archive).filter(|archive| !archive.is_empty()));
        self.journal.exchange(vec![Draft { event, blobs, subagent: 0 }], false).await
    }

    async fn ending(&mut self, is_session: bool) -> Result<Ending> {
        let conversation = &self.journal.conversation;
        let history = &self.journal.history;
        if is_session
            || !conversation.state.is_idle()
            || (history.error.is_none() && !conversation.subagents.is_empty())
        {
            return Ok(PAUSED);
        }
        if history.assignment.is_some() {
            return self.answer_parent().await;
        }
        let error = history.error.clone().unwrap_or_default();
        let failure = |code| Failure::new(code, format!("{}: {}", error.code, error.message));
        let failure = match error.code.as_str() {
            "" => return Ok(Ending::Done(json!(history.last_text).to_string(), history.archive.clone())),
            "TIMEOUT" => failure(code::TIMEOUT),
            "BUDGET" => failure(code::BUDGET),
            "ABORTED" | "MAX_ITERATIONS" => failure(code::AGENT),
            _ => failure(code::MODEL),
        };
        self.journal.add(vec![Event::Failed]).await.and(Err(failure))
    }
}

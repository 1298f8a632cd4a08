//! The `agent` node. Each step is chosen from the conversation alone, so any worker can take the next.

mod approval;
pub mod calls;
mod context;
pub mod context_window;
mod final_check;
mod model_calls;
mod own_tools;
mod prompt;
mod subagents;
pub mod toolbox;

use std::sync::Arc;

use droveway_runtime_api::{Draft, Ending, Host};
use droveway_workflow::agent::{Agent, Member, Mode};
use droveway_workflow::conversation::data::{SessionEnd, TurnError};
use droveway_workflow::conversation::{Event, Interrupt, State};
use droveway_workflow::{Failure, code};
use serde_json::{Value, json};

use self::toolbox::Toolbox;
use crate::built_in::BuiltIn;
use crate::journal::{Journal, digest_of};
use crate::mcp::{self, Connection};
use crate::model::{Models, Reply, ran_out_of_tokens};
use crate::tool_server::Setup;
use crate::workspace::Workspace;
use crate::{Result, misconfigured, read_images};

const CALLS_MAX: u32 = 100;
/// A model that is cut off so often in a row will not do better.
const CUT_OFF_REPLIES_MAX: u32 = 3;
const PAUSED: Ending = Ending::Paused { briefly: false };

struct Run<'a> {
    node: &'a Agent,
    journal: Journal<'a>,
    workspace: Workspace<'a>,
    /// With the name that they were found by.
    models: Option<(Option<String>, Arc<Models>)>,
    /// With the turn that it was read in.
    agents_md: Option<(u32, String)>,
    toolbox: &'a Toolbox,
    connections: &'a [Connection],
    skills: &'a [Value],
}

pub async fn run(mut node: Agent, host: &dyn Host) -> Result<Ending> {
    let mut journal = Journal::read(host).await?;
    let member =
        journal.history.assignment.as_ref().map(|assignment| subagents::become_subagent(&mut node, assignment));
    let is_session = member.is_none() && !journal.owner.is_empty();
    let mut workspace = Workspace::new(host, setup(&node, host)?);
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
    let mut run = Run {
        node: &node,
        journal,
        workspace,
        models: None,
        agents_md: None,
        toolbox: &toolbox,
        connections: &connections,
        skills,
    };
    run.work().await?;
    let ending = run.ending(is_session).await;
    mcp::close_all(connections).await;
    ending
}

fn setup(node: &Agent, host: &dyn Host) -> Result<Setup> {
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
        session: host.names().0.to_owned(),
        skills: node.skills.iter().map(Into::into).collect(),
        ..Setup::default()
    })
}

/// All that can be checked with no container and no connection.
async fn check(node: &Agent, member: Option<&Member>, journal: &Journal<'_>) -> Result<()> {
    if journal.conversation.model.is_none() {
        Models::find(journal.host, node.model.as_deref(), &node.fallback).await?;
    }
    Toolbox::new(node, member, None, &[])?;
    prompt::instruction(node, journal, "")?;
    if !node.images.is_empty() && node.prompt.is_none() {
        return Err(misconfigured("`images` go with a `prompt`"));
    }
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
        (Some(..context::WINDOW_MIN), _) | (_, Some(0)) => {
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

    let mut events = Vec::from_iter(journal.history.has_failed.then_some(Event::Turn));
    if journal.history.prompt != Some(digest_of(prompt)) {
        events.extend(journal.prompt(prompt, read_images(journal.host, &node.images).await?));
    }
    if events.is_empty() { Ok(()) } else { journal.add(events).await }
}

fn mode(node: &Agent, journal: &Journal) -> Mode {
    journal.conversation.mode.unwrap_or(node.mode)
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
                let saved = self.workspace.checkpoint().await.ok().and_then(|saved| saved.ok()).flatten();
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
            Some(round) if self.is_cut_off_for_good(&round.reply) => {
                let reason = round.reply.cut_off.as_deref().unwrap_or_default();
                error("CUT_OFF", format!("the reply was cut off ({reason})"))
            }
            Some(round) if round.progress.iter().any(|call| call.result.is_none()) => {
                return self.advance_calls(round.clone()).await;
            }
            Some(round) if round.progress.is_empty() => {
                return match self.pending_check() {
                    Some(check) => self.run_check(check).await,
                    None => self.end_turn().await,
                };
            }
            _ if history.turn_calls >= most => {
                error("MAX_ITERATIONS", format!("the turn has reached its limit of {most} model calls"))
            }
            _ => return self.call_model().await,
        };
        self.journal.add(vec![told]).await
    }

    /// A model that has run out of tokens in a call is told so, and may try a smaller one.
    fn is_cut_off_for_good(&self, reply: &Reply) -> bool {
        let may_try_again = ran_out_of_tokens(reply)
            && !reply.calls.is_empty()
            && self.journal.history.cut_off_replies < CUT_OFF_REPLIES_MAX;
        reply.cut_off.is_some() && !may_try_again
    }

    async fn end_turn(&mut self) -> Result<()> {
        let is_subagent = self.journal.history.assignment.is_some();
        let saved = match self.node.keep.as_ref().filter(|_| !is_subagent) {
            Some(keep) => {
                let kept = keep.iter().chain(&self.node.sandbox.protected).map(String::as_str);
                let kept: Vec<_> = kept.chain(["spill", "plans", ".cache/skill-run"]).collect();
                self.workspace.change(&self.journal.history.layers, BuiltIn::Wipe, json!({"keep": kept})).await?
            }
            // A command in the background may have written since the last.
            None => self.workspace.checkpoint().await?.unwrap_or_default(),
        };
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
            "" => {
                let output = json!(self.journal.host.mask().text(&history.last_text));
                return Ok(Ending::Done(output.to_string(), history.archive.clone()));
            }
            "CONFIG" => failure(code::CONFIG),
            "TIMEOUT" => failure(code::TIMEOUT),
            "BUDGET" => failure(code::BUDGET),
            "ABORTED" | "MAX_ITERATIONS" | "CHECK_FAILED" => failure(code::AGENT),
            _ => failure(code::MODEL),
        };
        self.journal.add(vec![Event::Failed]).await.and(Err(failure))
    }
}

//! Sub-agents. Each is a task of its own, which starts from its parent's workspace and hands back its changes.

use droveway_runtime_api::{Draft, Ending};
use droveway_workflow::agent::{Agent, Member, Mode};
use droveway_workflow::conversation::data::{Assignment, Key, Spawned, SubagentAnswer, spawn_id};
use droveway_workflow::conversation::{Event, FOREGROUND_PLACES, Phase, text};
use serde_json::json;

use super::Run;
use super::calls::{Admitted, announced, answered};
use crate::built_in::BuiltIn;
use crate::{Result, cut};

const ANSWER_CHARS: usize = 4000;
const UNDER_WAY_MAX: usize = 64;
/// What a call costs is known only when it has ended. So one sub-agent runs for each such part of the rest of a budget.
const TOKENS_FOR_EACH: u64 = 20_000;

/// Turns the node's settings into those of the sub-agent, and returns its own part of them.
pub fn become_subagent(node: &mut Agent, assignment: &Assignment) -> Member {
    let named = node.agents.iter().find(|member| assignment.member.as_ref() == Some(&member.name));
    let member = named.or(node.spawn.as_ref()).cloned().unwrap_or_default();
    node.prompt = Some(assignment.task.clone());
    node.mode = Mode::Auto;
    node.images.clear();
    node.instruction = member.instruction.clone().or(node.instruction.take());
    node.model = member.model.clone().or(assignment.model.clone()).or(node.model.take());
    member
}

impl Run<'_> {
    pub(super) async fn delegate(&mut self, ready: &[Admitted<'_>]) -> Result<()> {
        let saved = self.workspace.checkpoint().await?.unwrap_or_default();
        self.journal.exchange(Vec::from_iter(saved), false).await?;
        for Admitted { call, arguments, .. } in ready {
            let conversation = &self.journal.conversation;
            let history = &self.journal.history;
            let limit = self.node.max_subagents;
            let number = conversation.subagents_spawned + 1;
            let background = BuiltIn::of(&call.name) == Some(BuiltIn::Spawn) && arguments["background"] == true;
            if conversation.subagents.len() >= UNDER_WAY_MAX
                || (background && limit.is_some_and(|limit| limit <= FOREGROUND_PLACES))
            {
                let refusal = "the limit on sub-agents leaves no place for this one; wait, or run it in the foreground";
                self.settle(call, Err(refusal.to_owned()), vec![announced(call)]).await?;
                continue;
            }
            let id = spawn_id(number);
            let takes_over = BuiltIn::of(&call.name) == Some(BuiltIn::TransferToAgent);
            let hints = [("tools", "Tools to prefer"), ("expect", "Answer with")]
                .map(|(key, what)| arguments[key].as_str().map(|hint| format!("\n{what}: {hint}")));
            let task = if takes_over {
                "The conversation has been handed to you. Go on with it."
            } else {
                text(arguments, "task")
            };
            let task: String = [format!("Your task: {task}")].into_iter().chain(hints.into_iter().flatten()).collect();
            let member = arguments["agent"].as_str().filter(|_| BuiltIn::of(&call.name) != Some(BuiltIn::Spawn));
            let spawned = Spawned {
                spawn_id: id.clone(),
                call_id: call.id.clone(),
                agent: member.map(str::to_owned),
                background,
                limit,
                task: cut(&self.journal.host.mask().text(&task), 200).to_owned(),
                affordable: self.tokens_left().map(|left| (left / TOKENS_FOR_EACH).max(1) as usize),
            };
            let assignment = Assignment {
                spawn_id: id.clone(),
                member: member.map(str::to_owned),
                task,
                background,
                items: json!(takes_over.then_some(&history.items)),
                layers: history.layers.clone(),
                model: conversation.model.clone(),
            };
            let mut events = vec![announced(call), Event::Subagent(Phase::Spawned(spawned))];
            if background {
                let content = json!({"ok": true, "agentId": format!("{}.{id}", self.journal.host.names().1), "spawn_id": id, "status": "background"});
                events.push(answered(call, true, content.to_string()));
            }
            let assigned = Draft { event: Event::Assigned(assignment), blobs: Vec::new(), subagent: number };
            self.journal
                .exchange([assigned].into_iter().chain(events.into_iter().map(Into::into)).collect(), false)
                .await?;
        }
        Ok(())
    }

    pub(super) async fn answer_parent(&mut self) -> Result<Ending> {
        let whole = self.journal.host.mask().text(&self.journal.history.last_text);
        let assignment = self.journal.history.assignment.clone().unwrap_or_default();
        let mut said = cut(&whole, ANSWER_CHARS).to_owned();
        if said != whole {
            let path = format!("spill/spawn/{}", assignment.spawn_id);
            said += &format!("\n[The whole answer is in {path}.]");
            self.file(json!({path: whole}), Vec::new()).await?;
        }
        let history = &self.journal.history;
        let error = history.error.clone().unwrap_or_default();
        let mut answer = match error.code.as_str() {
            "" => SubagentAnswer {
                ok: true,
                text: Some(said),
                stop_reason: "completed".to_owned(),
                ..SubagentAnswer::default()
            },
            code => {
                let reason = if code == "MAX_ITERATIONS" { "max_tokens" } else { "error" };
                let partial = Key::Present(Some(said).filter(|said| !said.is_empty()));
                SubagentAnswer { partial, ..SubagentAnswer::failed(Some(error.message), reason) }
            }
        };
        answer.layers = Key::Present(history.layers.get(assignment.layers.len()..).map(<[String]>::to_vec));
        answer.changed = Some(history.changed.iter().cloned().collect());
        answer.tokens = Some(history.total_tokens);
        self.journal
            .add(vec![Event::Answer(answer.into())])
            .await
            .map(|()| Ending::Done("null".to_owned(), String::new()))
    }
}

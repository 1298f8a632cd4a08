//! Clears and summarises the history before a model call.

use droveway_workflow::code;
use droveway_workflow::conversation::data::{Cleared, HarnessNote, Summary};
use droveway_workflow::conversation::{Event, text};
use serde_json::{Value, json};

use super::Run;
use super::context_window::{SUMMARY_INSTRUCTION, clearing, last_tokens, tokens, tokens_of, transcript};
use crate::Result;
use crate::built_in::BuiltIn;
use crate::history::Item;
use crate::model::{Models, Request};

const SKILL_TOKENS_MAX: usize = 25_000;

impl Run<'_> {
    /// Writes files into the workspace, and saves them together with these events.
    pub(super) async fn file(&mut self, files: Value, events: Vec<Event>) -> Result<()> {
        self.workspace.tool_client(&self.journal.history.layers).await?.must(BuiltIn::Put, files, code::OUTPUT).await?;
        let saved = self.workspace.checkpoint(false).await?.unwrap_or_default();
        self.journal.exchange(saved.into_iter().chain(events.into_iter().map(Into::into)).collect(), false).await
    }

    /// `fixed` is the size of the instruction and the tools.
    pub(super) async fn economise(&mut self, fixed: usize) -> Result<()> {
        let Some(window) = self.node.context_window else { return Ok(()) };
        let items = &self.journal.history.items;
        if let Some((upto, files)) = clearing(items, fixed + tokens_of(items), window) {
            let note = Event::HarnessNote(HarnessNote::Clear { results: files.len() });
            self.file(files.into(), vec![Event::Cleared(Cleared { upto }), note]).await?;
        }
        let items = &self.journal.history.items;
        if items.len() > 1 && (fixed + tokens_of(items)) * 10 > window * 7 {
            self.summarise(window, true).await?;
        }
        Ok(())
    }

    /// With no summary, the turn goes on from the last message and the to-do list.
    pub(super) async fn summarise(&mut self, window: usize, asks_a_model: bool) -> Result<()> {
        let history = &self.journal.history;
        let (id, _) = self.journal.host.names();
        let keeps_the_last = matches!(history.items.last(), Some(Item::Round(_)))
            && tokens_of(&history.items[history.items.len() - 1..]) * 10 < window;
        let upto = history.items.len() - usize::from(keeps_the_last);
        let whole = transcript(&history.items[..upto]);
        let path = format!("spill/transcript-{id}-{}.txt", self.journal.last);
        let before = tokens_of(&history.items[..upto]);
        let mut summary = None;
        let mut events = Vec::new();
        if asks_a_model {
            let model = self.node.summary_model.as_deref().or(self.node.model.as_deref());
            let models = Models { retries: 1, ..Models::find(self.journal.host, model, &self.node.fallback).await? };
            let items = [Item::User(last_tokens(&whole, window * 8 / 10).to_owned())];
            if let Ok(reply) =
                models.call(Request { system: SUMMARY_INSTRUCTION, items: &items, ..Request::default() }, &drop).await
            {
                events.push(self.usage(&reply, tokens_of(&items)));
                summary =
                    Some(reply.text).filter(|text| !text.trim().is_empty() && tokens(text) * 2 < before.min(window));
            }
        }
        let mut room = SKILL_TOKENS_MAX.min(window / 10);
        let loaded = self
            .skills
            .iter()
            .filter(|skill| history.loaded_skills.contains(text(skill, "name")))
            .map(|skill| text(skill, "body"));
        let skills: Vec<_> =
            loaded.filter(|body| room.checked_sub(tokens(body)).inspect(|left| room = *left).is_some()).collect();
        let text = format!(
            "[The earlier conversation is in {path}.]\n{}\n{}\nTo-do list: {}\nThe user's last message: {}",
            summary.as_deref().unwrap_or_default(),
            skills.join("\n"),
            history.todos,
            last_tokens(&history.last_message, window * 6 / 10),
        );
        let note = HarnessNote::Compaction {
            summarised: summary.is_some(),
            tokens_before: before,
            tokens_after: tokens(&text),
        };
        events.extend([Event::Summary(Summary { upto, text }), Event::HarnessNote(note)]);
        self.file(json!({path: whole}), events).await
    }
}

//! Clears and summarises the history before a model call.

use droveway_workflow::conversation::data::{Cleared, HarnessNote, Summary};
use droveway_workflow::conversation::{Event, text};
use serde_json::{Value, json};

use super::Run;
use super::context_window::{SUMMARY_INSTRUCTION, clearing, first_tokens, last_tokens, tokens, tokens_of, transcript};
use crate::Result;
use crate::history::Item;
use crate::model::{Class, Fault, Models, Request};

const SKILL_TOKENS_MAX: usize = 25_000;
/// No model has a smaller one.
pub const WINDOW_MIN: usize = 1000;

impl Run<'_> {
    /// Writes files into the workspace, and saves them together with these events.
    pub(super) async fn file(&mut self, files: Value, events: Vec<Event>) -> Result<()> {
        let saved = self.workspace.put(&self.journal.history.layers, files).await?;
        self.journal.exchange(saved.into_iter().chain(events.into_iter().map(Into::into)).collect(), false).await
    }

    /// `fixed` is the size of the system prompt and the tools.
    pub(super) async fn economise(&mut self, fixed: usize) -> Result<()> {
        let Some(window) = self.node.context_window else { return Ok(()) };
        let items = &self.journal.history.items;
        if let Some((upto, files)) = clearing(items, fixed + tokens_of(items), window) {
            let note = Event::HarnessNote(HarnessNote::Clear { results: files.len() });
            self.file(files.into(), vec![Event::Cleared(Cleared { upto }), note]).await?;
        }
        let items = &self.journal.history.items;
        if items.len() > 1 && (fixed + tokens_of(items)) * 10 > window * 7 {
            let upto = self.to_be_summarised(window);
            // With no summary, the turn goes on from the last message and the to-do list.
            let summary = self.summary(upto, window).await?.ok();
            self.replace_with(summary, upto, window).await?;
        }
        Ok(())
    }

    /// The window is not known, but is smaller than the history. If no summary can be had, the history stays whole.
    pub(super) async fn summarise_after_overflow(&mut self) -> Result<Result<(), Fault>> {
        let window = (tokens_of(&self.journal.history.items) / 2).max(WINDOW_MIN);
        let upto = self.to_be_summarised(window);
        match self.summary(upto, window).await? {
            Ok(summary) => self.replace_with(Some(summary), upto, window).await.map(Ok),
            Err(fault) => {
                let message = format!("the conversation is too long, and summarising it failed: {}", fault.message);
                Ok(Err(Fault { class: Class::Overflow, message, ..fault }))
            }
        }
    }

    /// How many of the first items. The last stays if it is small.
    fn to_be_summarised(&self, window: usize) -> usize {
        let items = &self.journal.history.items;
        let is_small = |last: &Item| tokens_of(std::slice::from_ref(last)) * 10 < window;
        let keeps_the_last = items.last().is_some_and(|last| matches!(last, Item::Round(_)) && is_small(last));
        items.len() - usize::from(keeps_the_last)
    }

    /// A transcript that does not fit the window is read in pieces, each with the summary of those before it.
    async fn summary(&mut self, upto: usize, mut window: usize) -> Result<Result<String, Fault>> {
        let model = self.node.summary_model.as_deref().or(self.model_name());
        let models = Models { retries: 1, ..Models::find(self.journal.host, model, &self.node.fallback).await? };
        let whole = transcript(&self.journal.history.items[..upto]);
        let mut unread = whole.as_str();
        let mut summary = String::new();
        while !unread.is_empty() {
            let so_far = first_tokens(&summary, window / 4);
            let piece = first_tokens(unread, window * 9 / 10 - tokens(so_far));
            let heading = if so_far.is_empty() { String::new() } else { format!("[Summary so far]\n{so_far}\n\n") };
            let items = [Item::User(heading + piece)];
            let request = Request { system: SUMMARY_INSTRUCTION, items: &items, ..Request::default() };
            match models.call(request, &drop).await {
                Err(fault) if fault.class == Class::Overflow && window > WINDOW_MIN => {
                    window = (window / 2).max(WINDOW_MIN)
                }
                Err(fault) => return Ok(Err(fault)),
                Ok(reply) => {
                    self.journal.add(vec![self.usage(&reply, tokens_of(&items))]).await?;
                    if reply.text.trim().is_empty() || reply.cut_off.is_some() {
                        return Ok(Err(Fault::fatal("the model gave no whole summary")));
                    }
                    summary = reply.text;
                    unread = &unread[piece.len()..];
                }
            }
        }
        Ok(Ok(first_tokens(&summary, window / 4).to_owned()))
    }

    async fn replace_with(&mut self, summary: Option<String>, upto: usize, window: usize) -> Result<()> {
        let history = &self.journal.history;
        let host = self.journal.host;
        let path = format!("spill/transcript-{}-{}.txt", host.names().0, self.journal.last);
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
            host.mask().text(&skills.join("\n")),
            history.todos,
            last_tokens(&history.last_message, window * 6 / 10),
        );
        let note = HarnessNote::Compaction {
            summarised: summary.is_some(),
            tokens_before: tokens_of(&history.items[..upto]),
            tokens_after: tokens(&text),
        };
        let files = json!({path: transcript(&history.items[..upto])});
        self.file(files, vec![Event::Summary(Summary { upto, text }), Event::HarnessNote(note)]).await
    }
}

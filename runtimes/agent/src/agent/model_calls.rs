//! One call to the model, within the budget and the model's window.

use std::sync::Arc;

use droveway_workflow::conversation::Event;
use droveway_workflow::conversation::data::Usage;

use super::context_window::{tokens, tokens_of, tokens_of_tools};
use super::{Run, error};
use crate::Result;
use crate::model::{Class, Fault, Models, Reply, Request};

/// So often is the history made smaller for one call that overflows.
const SUMMARIES_MAX: usize = 3;

impl Run<'_> {
    /// The one that a message has asked for, or else the node's.
    pub(super) fn model_name(&self) -> Option<&str> {
        self.journal.conversation.model.as_deref().or(self.node.model.as_deref())
    }

    async fn models(&mut self) -> Result<Arc<Models>> {
        let name = self.model_name().map(str::to_owned);
        if let Some((_, models)) = self.models.as_ref().filter(|(known, _)| *known == name) {
            return Ok(Arc::clone(models));
        }
        let models = Arc::new(Models::find(self.journal.host, name.as_deref(), &self.node.fallback).await?);
        self.models = Some((name, Arc::clone(&models)));
        Ok(models)
    }

    /// What is left of the budget that an agent shares with its sub-agents.
    pub(super) fn tokens_left(&self) -> Option<u64> {
        Some(self.node.budget?.saturating_sub(self.journal.history.spent()))
    }

    pub(super) async fn call_model(&mut self) -> Result<()> {
        self.journal.exchange(Vec::new(), true).await?;
        if self.tokens_left() == Some(0) {
            let message = format!("it has used {} tokens, and its budget is spent", self.journal.history.spent());
            return self.journal.add(vec![error("BUDGET", message)]).await;
        }
        let models = match self.models().await {
            Ok(models) => models,
            // A message has named it, and the next may name another.
            Err(failure) => return self.journal.add(vec![error("CONFIG", failure.message)]).await,
        };
        let system = self.system_prompt(models.name()).await?;
        let tools = self.toolbox.offers(&self.journal.history.loaded_tools);
        let fixed = tokens(&system) + tokens_of_tools(&tools);
        self.economise(fixed).await?;
        let request = Request {
            system: &system,
            tools: &tools,
            effort: self.node.effort,
            max_tokens: self.node.max_tokens,
            temperature: self.node.temperature,
            is_conversation: true,
            ..Request::default()
        };
        let events = match self.call_until_it_fits(&models, request).await? {
            Ok(reply) => vec![self.usage(&reply, fixed + tokens_of(&self.journal.history.items)), Event::Reply(reply)],
            Err(fault) => vec![error(fault.class.name(), fault.message)],
        };
        self.journal.add(events).await
    }

    async fn call_until_it_fits(&mut self, models: &Models, request: Request<'_>) -> Result<Result<Reply, Fault>> {
        let mut reply = self.journal.call(models, request, &Some).await?;
        for _ in 0..SUMMARIES_MAX {
            if !reply.as_ref().is_err_and(|fault| fault.class == Class::Overflow) {
                break;
            }
            if let Err(fault) = self.summarise_after_overflow().await? {
                return Ok(Err(fault));
            }
            reply = self.journal.call(models, request, &Some).await?;
        }
        Ok(reply)
    }

    /// `sent` stands in where the provider gives no count.
    pub(super) fn usage(&self, reply: &Reply, sent: usize) -> Event {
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
}

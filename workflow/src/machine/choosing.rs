//! Settles the settings of one attempt that expressions may give.

use std::time::Duration;

use super::evaluator::Evaluator;
use crate::choice::{Choice, ImageChoice, ResourceChoices, RetryChoices};
use crate::parse::suggest;
use crate::retry::{Retry, USUAL_BACKOFF, USUAL_MAX_BACKOFF};
use crate::task::{Resources, Task};
use crate::{Demand, Failure, Node};

impl Evaluator<'_> {
    pub(super) fn chosen<T: Clone>(&self, choice: &Choice<T>) -> Result<T, Failure> {
        let (variable, parse) = match choice {
            Choice::Fixed(value) => return Ok(value.clone()),
            Choice::Computed { variable, parse, .. } => (variable, parse),
        };
        let key = &variable.name;
        let text = self.seeing_the_attempt().variable(key, variable)?;
        let text = text.ok_or_else(|| Failure::expression(format!("`{key}` gave null")))?;
        parse(&text).map_err(|unreadable| {
            let help = unreadable.help.map(|help| format!("; {help}")).unwrap_or_default();
            Failure::expression(format!("`{key}`: {}{help}", unreadable.message))
        })
    }

    fn chosen_if_set<T: Clone>(&self, choice: &Option<Choice<T>>) -> Result<Option<T>, Failure> {
        choice.as_ref().map(|choice| self.chosen(choice)).transpose()
    }

    pub fn timeout(&self, node: &Node) -> Result<Option<Duration>, Failure> {
        self.chosen_if_set(&node.timeout)
    }

    pub fn resources(&self, choices: &ResourceChoices) -> Result<Resources, Failure> {
        Ok(Resources {
            memory_bytes: self.chosen_if_set(&choices.memory_bytes)?,
            cpu_millis: self.chosen_if_set(&choices.cpu_millis)?,
            pids: self.chosen_if_set(&choices.pids)?,
            disk_bytes: self.chosen_if_set(&choices.disk_bytes)?,
        })
    }

    pub(super) fn demand(&self, node: &Node, task: &Task) -> Result<Demand, Failure> {
        let reserved = |part| task.container().map_or(0, |container| container.reserved(part));
        let memory_bytes = reserved(|resources| resources.memory_bytes);
        let cpu_millis = reserved(|resources| resources.cpu_millis);
        let fixed = node.fixed_demand();
        let is_computed = (memory_bytes, cpu_millis) != (fixed.memory_bytes, fixed.cpu_millis);
        Ok(Demand { queue: self.chosen(&node.queue)?, memory_bytes, cpu_millis, is_computed })
    }

    pub(super) fn retry(&self, choices: &RetryChoices) -> Result<Retry, Failure> {
        let backoff = self.chosen_if_set(&choices.backoff)?.unwrap_or(USUAL_BACKOFF);
        Ok(Retry {
            attempts: self.chosen_if_set(&choices.attempts)?.unwrap_or(1),
            backoff,
            max_backoff: self.chosen_if_set(&choices.max_backoff)?.unwrap_or(USUAL_MAX_BACKOFF.max(backoff)),
            on: choices.on.clone(),
        })
    }

    pub(super) fn image(&self, choice: &ImageChoice) -> Result<String, Failure> {
        let name = self.chosen(&choice.name)?;
        if choice.candidates().contains(&name) {
            return Ok(name);
        }
        let hint = suggest(&name, choice.listed.iter().map(String::as_str));
        Err(Failure::expression(format!("`image` gave {name:?}, which is not among the workflow's `images` ({hint})")))
    }
}

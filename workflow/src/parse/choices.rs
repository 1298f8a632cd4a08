//! Reads the settings that may hold expressions, which also see the number of the attempt.

use std::sync::Arc;

use super::Problem;
use super::document::{Item, Tree};
use super::reader::{Read, count, one_or_many, only_keys_like, optional};
use super::templates::Templates;
use crate::choice::{ATTEMPT, Choice, ImageChoice, ResourceChoices, RetryChoices, Variable};
use crate::code;
use crate::expression::OPEN;
use crate::recipe::image_name;
use crate::units::{self, Parse};

const RETRIED_CODES: [&str; 16] = [
    code::EXIT,
    code::EXCEPTION,
    code::TIMEOUT,
    code::HTTP,
    code::NETWORK,
    code::OUT_OF_MEMORY,
    code::OUT_OF_DISK,
    code::OUTPUT,
    code::START,
    code::IMAGE,
    code::INTERNAL,
    code::AIRALOGY,
    code::SCRIPT,
    code::MODEL,
    code::MCP,
    code::AGENT,
];

pub fn variable<'a>(
    name: &str,
    item: &'a Item,
    templates: &mut Templates<'a, '_>,
    is_a_default: bool,
) -> Read<Arc<Variable>> {
    if is_a_default {
        templates.uses.inputs.clear();
    }
    let value = templates.text_or_null(item)?;
    let inputs_depth = templates.uses.inputs.first().copied().filter(|_| is_a_default);
    Ok(Arc::new(Variable { name: name.to_owned(), value, inputs_depth }))
}

fn has_an_expression(item: &Item) -> bool {
    matches!(&item.tree, Tree::Text(text) if text.contains(OPEN))
}

pub struct Choices<'a, 's, 't> {
    pub templates: &'t mut Templates<'a, 's>,
    pub are_defaults: bool,
}

impl<'a> Choices<'a, '_, '_> {
    pub fn read<T>(&mut self, holder: &'a Item, key: &str, parse: Parse<T>) -> Read<Option<Choice<T>>> {
        optional(holder, key, |item| match has_an_expression(item) {
            true => self.computed(key, item, parse),
            false => self.templates.reader.parsed(item, parse).map(Choice::Fixed),
        })
    }

    fn count(&mut self, holder: &'a Item, key: &str) -> Read<Option<Choice<u64>>> {
        optional(holder, key, |item| match has_an_expression(item) {
            true => self.computed(key, item, units::count),
            false => count(item).map(Choice::Fixed),
        })
    }

    fn computed<T>(&mut self, key: &str, item: &'a Item, parse: Parse<T>) -> Read<Choice<T>> {
        let was_read_before = self.templates.uses.locals.remove(ATTEMPT);
        self.templates.locals.push(ATTEMPT);
        let variable = variable(key, item, self.templates, self.are_defaults);
        self.templates.locals.pop();
        let reads_attempt = self.templates.uses.locals.contains(ATTEMPT);
        self.templates.uses.locals.extend(was_read_before.then_some(ATTEMPT));
        Ok(Choice::Computed { variable: variable?, reads_attempt, parse })
    }

    pub fn image(&mut self, holder: &'a Item, outer: &ImageChoice) -> Read<ImageChoice> {
        if let Some(item) = holder.get("image").filter(|item| has_an_expression(item) && outer.listed.is_empty()) {
            return Err(Problem::new(
                &item.span,
                "an expression chooses among the workflow's `images`, and it has none",
            )
            .help("images are pinned at submission, so list them at the top of the file: `images: [base, python]`"));
        }
        let name = match holder.get("image") {
            Some(item) if matches!(item.tree, Tree::Map(_)) => Choice::Fixed(image_name(item, self.templates.reader)?),
            _ => self.read(holder, "image", units::text)?.unwrap_or_else(|| outer.name.clone()),
        };
        Ok(ImageChoice { name, listed: Arc::clone(&outer.listed) })
    }

    pub fn resources(&mut self, item: &'a Item, outer: &ResourceChoices) -> Read<ResourceChoices> {
        only_keys_like(item, &["memory", "cpu", "pids", "disk"], "{memory: 2GiB, cpu: 0.5}")?;
        let outer = outer.clone();
        Ok(ResourceChoices {
            memory_bytes: self.read(item, "memory", units::bytes)?.or(outer.memory_bytes),
            cpu_millis: self.read(item, "cpu", units::cpu_millis)?.or(outer.cpu_millis),
            pids: self.count(item, "pids")?.or(outer.pids),
            disk_bytes: self.read(item, "disk", units::bytes)?.or(outer.disk_bytes),
        })
    }

    pub fn retry(&mut self, item: &'a Item) -> Read<RetryChoices> {
        only_keys_like(item, &["attempts", "backoff", "max_backoff", "on"], "{attempts: 3, backoff: 1s}")?;
        let reader = self.templates.reader;
        let cause = |item: &'a Item| match item.tree {
            Tree::Number(_) => count(item).map(|exit_code| exit_code.to_string()),
            _ => reader.choice(item, &RETRIED_CODES.map(|code| (code, code))).map(str::to_owned),
        };
        Ok(RetryChoices {
            attempts: self.count(item, "attempts")?,
            backoff: self.read(item, "backoff", units::duration)?,
            max_backoff: self.read(item, "max_backoff", units::duration)?,
            on: optional(item, "on", |item| one_or_many(item).iter().map(cause).collect())?,
        })
    }
}

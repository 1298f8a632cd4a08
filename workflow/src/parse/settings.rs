//! The keys that `defaults` and a node both take.

use std::sync::Arc;
use std::time::Duration;

use super::Problem;
use super::choices::{Choices, variable};
use super::document::Item;
use super::reader::{Read, Reader, entries, integer, one_or_many, only_keys_like, optional, required};
use super::templates::Templates;
use crate::choice::{Choice, ImageChoice, ResourceChoices, RetryChoices, Variable};
use crate::network::{BadRule, Rule};
use crate::task::Capture;
use crate::{Workflow, units};

#[derive(Clone)]
pub struct Settings {
    pub image: ImageChoice,
    pub user: Option<String>,
    pub workdir: Option<Arc<Variable>>,
    pub env: Vec<Arc<Variable>>,
    pub secrets: Vec<String>,
    pub network: Option<Vec<Rule>>,
    pub capture: Option<Capture>,
    pub resources: ResourceChoices,
    pub retry: RetryChoices,
    pub timeout: Option<Choice<Duration>>,
    pub queue: Choice<String>,
    pub priority: i32,
}

impl Settings {
    pub fn usual(priority: i32) -> Self {
        Self {
            image: ImageChoice::named("base"),
            user: None,
            workdir: None,
            env: Vec::new(),
            secrets: Vec::new(),
            network: None,
            capture: None,
            resources: ResourceChoices::default(),
            retry: RetryChoices::default(),
            timeout: None,
            queue: Choice::Fixed("default".to_owned()),
            priority,
        }
    }

    /// These settings, changed by the keys of `item`. `env` and `resources` change key by key.
    pub fn under<'a>(&self, item: &'a Item, templates: &mut Templates<'a, '_>, are_defaults: bool) -> Read<Self> {
        let reader = templates.reader;
        let mut env = self.env.clone();
        for entry in optional(item, "env", entries)?.unwrap_or_default() {
            if entry.key.is_empty() || entry.key.contains(['=', '\0']) {
                return Err(Problem::new(&entry.key_span, format!("{:?} cannot be the name of a variable", entry.key)));
            }
            env.push(variable(&entry.key, &entry.value, templates, are_defaults)?);
        }
        let workdir = optional(item, "workdir", |item| variable("", item, templates, are_defaults))?;
        let captures = [("text", Capture::Text), ("json", Capture::Json), ("lines", Capture::Lines)];
        let mut choices = Choices { templates, are_defaults };
        Ok(Self {
            image: choices.image(item, &self.image)?,
            user: optional(item, "user", |item| user(item, reader))?.or_else(|| self.user.clone()),
            workdir: workdir.or_else(|| self.workdir.clone()),
            env,
            secrets: optional(item, "secrets", |item| {
                one_or_many(item).iter().map(|name| secret_name(name, reader)).collect()
            })?
            .unwrap_or_else(|| self.secrets.clone()),
            network: optional(item, "network", |item| network(item, reader))?.or_else(|| self.network.clone()),
            capture: optional(item, "capture", |item| reader.choice(item, &captures))?.or(self.capture),
            resources: optional(item, "resources", |item| choices.resources(item, &self.resources))?
                .unwrap_or_else(|| self.resources.clone()),
            retry: optional(item, "retry", |item| choices.retry(item))?.unwrap_or_else(|| self.retry.clone()),
            timeout: choices.read(item, "timeout", units::period)?.or_else(|| self.timeout.clone()),
            queue: choices.read(item, "queue", units::name)?.unwrap_or_else(|| self.queue.clone()),
            priority: optional(item, "priority", integer)?.unwrap_or(self.priority),
        })
    }
}

fn user<'a>(item: &'a Item, reader: Reader<'a>) -> Read<String> {
    let text = reader.fixed(item)?;
    let parts: Vec<&str> = text.split(':').collect();
    if parts.len() > 2 || parts.iter().any(|part| part.is_empty() || part.contains(char::is_whitespace)) {
        return Err(Problem::new(&item.span, format!("{text:?} cannot be a user"))
            .help("write USER or USER:GROUP, each a name or a number"));
    }
    Ok(text.to_owned())
}

pub fn secret_name<'a>(item: &'a Item, reader: Reader<'a>) -> Read<String> {
    let name = Some(reader.fixed(item)?).filter(|name| Workflow::is_secret_name(name)).ok_or_else(|| {
        Problem::new(&item.span, "this cannot be the name of a secret")
            .help("use up to 128 ASCII letters, digits and `_`")
    })?;
    Ok(name.to_owned())
}

fn network<'a>(item: &'a Item, reader: Reader<'a>) -> Read<Vec<Rule>> {
    let allow = required(only_keys_like(item, &["allow"], r#"{allow: ["*.example.com:443"]}"#)?, "allow")?;
    let rule = |item: &'a Item| {
        reader.fixed(item)?.parse().map_err(|cause: BadRule| Problem::new(&item.span, cause.to_string()))
    };
    one_or_many(allow).iter().map(rule).collect()
}

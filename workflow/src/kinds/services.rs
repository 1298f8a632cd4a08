//! A node's `services`.

use std::sync::Arc;
use std::time::Duration;

use super::variables::with_variables;
use crate::Failure;
use crate::choice::{ResourceChoices, Variable};
use crate::expression::{OPEN, Template};
use crate::machine::Evaluator;
use crate::parse::Problem;
use crate::parse::document::{Entry, Item, Tree};
use crate::parse::reader::{Read, check_name, count, entries, only_keys_like, optional};
use crate::parse::settings::Settings;
use crate::parse::templates::Templates;
use crate::recipe::image_name;
use crate::task::{self, Container};

const KEYS: [&str; 7] = ["image", "args", "env", "secrets", "resources", "user", "ready"];
const SERVICES_MAX: usize = 16;

pub struct Service {
    pub name: String,
    pub image: String,
    args: Template,
    env: Vec<Arc<Variable>>,
    pub secrets: Vec<String>,
    pub resources: ResourceChoices,
    user: Option<String>,
    ready: Option<Ready>,
    ready_timeout: Option<Duration>,
}

#[derive(Debug)]
enum Ready {
    Port(u16),
    Run(Template),
}

impl Service {
    pub fn read_all<'a>(item: &'a Item, templates: &mut Templates<'a, '_>) -> Read<Vec<Self>> {
        let entries = entries(item)?;
        if let Some(extra) = entries.get(SERVICES_MAX) {
            return Err(Problem::new(&extra.key_span, format!("a node has at most {SERVICES_MAX} services")));
        }
        entries.iter().map(|entry| Self::read(entry, templates)).collect()
    }

    fn read<'a>(entry: &'a Entry, templates: &mut Templates<'a, '_>) -> Read<Self> {
        check_name(&entry.key, &entry.key_span)?;
        let item = &entry.value;
        let Some(image) = item.get("image") else {
            return Err(Problem::new(&entry.key_span, format!("the service `{}` has no `image`", entry.key))
                .help("write it like {image: \"postgres:17\", ready: {port: 5432}}"));
        };
        only_keys_like(item, &KEYS, "{image: \"postgres:17\"}")?;
        let image = image_name(image, templates.reader)?;
        // It takes nothing from `defaults`, which are meant for tasks.
        let Settings { env, secrets, resources, user, .. } = Settings::usual(0).under(item, templates, false)?;
        let args = optional(item, "args", |item| templates.arguments(item, "write `args: [one, two]`"))?;
        let ready = item.get("ready");
        let timeout = ready.and_then(|ready| ready.get("timeout"));
        Ok(Self {
            name: entry.key.clone(),
            image,
            args: args.unwrap_or(Template::List(Vec::new())),
            env,
            secrets,
            resources,
            user,
            ready: ready.map(|item| read_ready(item, templates)).transpose()?,
            ready_timeout: timeout.map(|item| templates.reader.period(item)).transpose()?,
        })
    }

    pub fn evaluate(&self, evaluator: &Evaluator) -> Result<task::Service, Failure> {
        let evaluate = || {
            let ready = match &self.ready {
                None => None,
                Some(Ready::Port(port)) => Some(task::Ready::Port(*port)),
                Some(Ready::Run(argv)) => Some(task::Ready::Run(evaluator.texts("ready.run", argv)?)),
            };
            let container = Container {
                secrets: self.secrets.clone(),
                resources: evaluator.resources(&self.resources)?,
                user: self.user.clone(),
                ..with_variables(&self.env, evaluator)?
            };
            let args = evaluator.texts("args", &self.args)?;
            Ok(task::Service { name: self.name.clone(), args, container, ready, ready_timeout: self.ready_timeout })
        };
        evaluate().map_err(|failure: Failure| failure.within(&format!("the service `{}`", self.name)))
    }

    pub fn fingerprint(&self) -> String {
        let Self { name, image, args, env, secrets, user, ready, .. } = self;
        format!("{name:?} {image:?} {args:?} {env:?} {secrets:?} {user:?} {ready:?}")
    }
}

fn read_ready<'a>(item: &'a Item, templates: &mut Templates<'a, '_>) -> Read<Ready> {
    only_keys_like(item, &["port", "run", "timeout"], "{port: 5432} or {run: [pg_isready]}")?;
    match (item.get("port"), item.get("run")) {
        (Some(port), None) => {
            let too_large = |_| Problem::new(&port.span, "a port is a number from 1 to 65535");
            count(port)?.try_into().map(Ready::Port).map_err(too_large)
        }
        (None, Some(run)) => read_command(run, templates).map(Ready::Run),
        _ => Err(Problem::new(&item.span, "`ready` takes either `port` or `run`")),
    }
}

/// A list, or a text for the image's shell.
fn read_command<'a>(item: &'a Item, templates: &mut Templates<'a, '_>) -> Read<Template> {
    match &item.tree {
        Tree::List(items) if items.is_empty() => Err(Problem::new(&item.span, "`run` needs a program")),
        Tree::List(_) => templates.arguments(item, "write `run: [program, argument]`"),
        _ if templates.reader.written(item)?.contains(OPEN) => Err(Problem::new(
            &item.span,
            "a command line cannot hold an expression, because its value would run as code",
        )
        .help("write `run` as a list, or pass the value in the service's `env`")),
        _ => {
            let argv = ["/bin/sh", "-c", templates.reader.written(item)?];
            Ok(Template::List(argv.into_iter().map(|word| Template::Constant(word.into())).collect()))
        }
    }
}

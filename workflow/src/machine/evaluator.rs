//! Turns a node's templates into what it is to do.

use minijinja::Value;
use minijinja::value::ValueKind;

use super::evaluation::Answer;
use super::files::Mount;
use super::map::Items;
use super::scope::Scope;
use super::{Approval, CacheUse, Permit, Plan};
use crate::definition::{Action, Assert, Cache, Keyed, Kind, Nested, Node, Over, Program, Source, Variable};
use crate::expression::{Budget, Template, Type, Uses};
use crate::json::{check_digits, to_json, to_text};
use crate::parse::DURATION_MAX;
use crate::task::{self, Task};
use crate::{Data, Failure, Limits, code};

const KEY_BYTES_MAX: u64 = 256;

pub(super) struct Evaluator<'a> {
    scope: &'a Scope,
    names: Vec<(&'static str, Value)>,
    context: Value,
    limits: &'a Limits,
    budget: &'a Budget,
}

impl<'a> Evaluator<'a> {
    pub fn new(scope: &'a Scope, uses: &Uses, limits: &'a Limits, budget: &'a Budget) -> Result<Self, Failure> {
        let names = scope.names(uses)?;
        Ok(Self { scope, context: Value::from_pairs(names.clone()), names, limits, budget })
    }

    fn seeing(&self, name: &'static str, value: Value) -> Self {
        let names: Vec<_> =
            self.names.iter().filter(|(other, _)| *other != name).cloned().chain([(name, value)]).collect();
        Self { context: Value::from_pairs(names.clone()), names, ..*self }
    }

    pub fn node(&self, node: &Node) -> Result<Answer, Failure> {
        if node.when.as_ref().map(|when| self.condition("when", when)).transpose()? == Some(false) {
            return Ok(Answer::Skip);
        }
        node.assert.iter().filter(|assert| !assert.is_per_item).try_for_each(|assert| self.assert(assert))?;
        let Some(map) = &node.map else { return self.item(node) };
        let items = match &map.over {
            Over::List(list) => Items::List(self.list("map", list)?),
            Over::Matrix(axes) => Items::Matrix(
                axes.iter()
                    .map(|(name, list)| Ok((name.clone().into(), self.list(name, list)?)))
                    .collect::<Result<_, Failure>>()?,
            ),
        };
        if items.len() as u64 > self.limits.map_items {
            return Err(self.too_many("matrix", &items.len().to_string()));
        }
        // One list serves every item, or a map after a map would cost the product of their sizes.
        let is_fixed = node.files.iter().flatten().all(|(_, path)| matches!(path, Template::Constant(_)));
        let shares_files = is_fixed && matches!(node.kind, Kind::Program(_));
        Ok(Answer::Items { items, shared_files: shares_files.then(|| self.files(node)).transpose()? })
    }

    pub fn item(&self, node: &Node) -> Result<Answer, Failure> {
        node.repeat
            .as_ref()
            .map_or_else(|| self.body(node), |repeat| self.data("state", &repeat.state).map(Answer::State))
    }

    pub fn update(&self, node: &Node, result: &Data) -> Result<Answer, Failure> {
        let (Some(repeat), Some((_, round))) = (&node.repeat, &self.scope.state) else {
            return Ok(Answer::Output(result.clone()));
        };
        let after = self.seeing("result", result.value()?);
        let state = repeat.update.as_ref().map_or(Ok(result.clone()), |update| after.data("update", update))?;
        if after.seeing("state", state.value()?).condition("until", &repeat.until)? {
            Ok(Answer::Output(state))
        } else if *round as u64 + 1 >= repeat.max {
            Err(Failure::new(
                code::LOOP_LIMIT,
                format!("`until` did not hold within the loop's `max` of {} rounds", repeat.max),
            ))
        } else {
            Ok(Answer::State(state))
        }
    }

    pub fn body(&self, node: &Node) -> Result<Answer, Failure> {
        node.assert.iter().filter(|assert| assert.is_per_item).try_for_each(|assert| self.assert(assert))?;
        let (task, input, files) = match &node.kind {
            Kind::Value(value) => return self.data("value", value).map(Answer::Output),
            Kind::Sleep(time) => return self.sleep(time),
            Kind::Approval { payload, .. } => return self.approval(payload),
            Kind::Graph(nested) => {
                return Ok(Answer::Graph { inputs: self.graph_inputs(nested)?, mounts: self.mounts(node)? });
            }
            Kind::Echo(value) => (Task::Echo, self.data("echo", value)?, None),
            Kind::Http(http) => {
                let (request, body) = self.request(node, http)?;
                (Task::Http(request), body, None)
            }
            Kind::Program(program) => {
                let files = self.scope.shared_files.clone().map_or_else(|| self.files(node), Ok)?;
                (self.program(node, program)?, self.data("with", &program.with)?, Some(files))
            }
        };
        Ok(Answer::Task(Plan {
            task: self.serialized(&task, "the task's arguments and variables")?,
            input,
            files,
            concurrency: node.concurrency.as_ref().map(|keyed| self.permit("concurrency", keyed)).transpose()?,
            rate: node
                .rate
                .as_ref()
                .map(|(keyed, per)| self.permit("rate", keyed).map(|permit| (permit, *per)))
                .transpose()?,
            cache: node.cache.as_ref().map(|cache| self.cache_use(cache, task)).transpose()?,
        }))
    }

    fn cache_use(&self, cache: &Cache, task: Task) -> Result<Box<CacheUse>, Failure> {
        let version = cache.key.as_ref().map(|key| self.text("cache.key", key)).transpose()?;
        let task = self.serialized(&(task.without_limits(), version), "the task's arguments and variables")?;
        Ok(Box::new(CacheUse {
            ttl: cache.ttl,
            task: hex::encode(ring::digest::digest(&ring::digest::SHA256, task.identity().as_bytes())),
            may_hit: !self.scope.skips_cache,
            key: String::new(),
            secrets: String::new(),
        }))
    }

    pub fn permit(&self, what: &str, keyed: &Keyed) -> Result<Permit, Failure> {
        let key = self.text(what, &keyed.key)?;
        if key.len() as u64 > KEY_BYTES_MAX {
            return Err(Failure::too_large(&format!("the key of `{what}`"), key.len() as u64, KEY_BYTES_MAX));
        }
        Ok(Permit { key, limit: keyed.limit })
    }

    fn assert(&self, assert: &Assert) -> Result<(), Failure> {
        if self.condition("assert", &assert.that)? {
            return Ok(());
        }
        let message = assert.message.as_ref().map(|message| message.evaluate_message(&self.context, self.budget));
        let message = message.transpose().map_err(|failure| failure.within("`assert`"))?;
        Err(Failure::new(code::ASSERT, message.unwrap_or_else(|| "its assertion does not hold".to_owned())))
    }

    fn sleep(&self, time: &Template) -> Result<Answer, Failure> {
        let text = self.text("sleep", time)?;
        let time = humantime::parse_duration(&text).ok().filter(|time| *time <= DURATION_MAX);
        time.map(Answer::Sleep)
            .ok_or_else(|| Failure::expression(format!("`sleep` gave {text:?}, not a duration such as 30s")))
    }

    fn approval(&self, payload: &Template) -> Result<Answer, Failure> {
        let json = to_json(&self.value("payload", payload)?, "`payload`", self.budget.value_bytes)?;
        Ok(Answer::Approval(Approval::of(json)))
    }

    fn graph_inputs(&self, nested: &Nested) -> Result<Data, Failure> {
        let with = self.value("with", &nested.with)?;
        if with.kind() != ValueKind::Map {
            return Err(Failure::expression(format!("`with` gave {}, not a map", Type::of(&with))));
        }
        let json = to_json(&with, "`with`", self.budget.value_bytes)?;
        let Some(inputs) = &nested.inputs else { return Ok(Data::inline(json)) };
        let wrong = |cause: &dyn std::fmt::Display| Failure::expression(format!("`with`: {cause}"));
        check_digits(&json).map_err(|lost| wrong(&lost))?;
        let given = serde_json::from_str(&json).map_err(|cause| wrong(&cause))?;
        inputs.check_spelling(&with).and_then(|()| inputs.bind(given)).map_err(|error| wrong(&error))
    }

    fn mounts(&self, node: &Node) -> Result<Vec<Mount>, Failure> {
        let offered = Mount::offered(node, self.scope);
        let Some(files) = &node.files else { return Ok(offered) };
        files.iter().map(|(name, path)| Mount::chosen(name, &self.text("files", path)?, &offered)).collect()
    }

    fn files(&self, node: &Node) -> Result<Data, Failure> {
        self.serialized(
            &self.mounts(node)?.iter().flat_map(Mount::archives).collect::<Vec<_>>(),
            "the list of input files",
        )
    }

    fn program(&self, node: &Node, program: &Program) -> Result<Task, Failure> {
        let container = self.container(node, program)?;
        Ok(match &program.action {
            Action::Shell { script, capture } => Task::Shell(task::Shell {
                script: self.as_text("shell", &script.into())?,
                capture: *capture,
                container,
            }),
            Action::Run { argv, capture } => {
                let argv = self.list("run", argv)?;
                let argv = argv.iter().map(|argument| self.as_text("run", argument)).collect::<Result<Vec<_>, _>>()?;
                if argv.is_empty() {
                    return Err(Failure::expression("`run` gave an empty list"));
                }
                Task::Program(task::Program { argv, capture: *capture, container })
            }
            &Action::Agentic { family, is_narrowed, .. } => {
                Task::Agentic(task::Agentic { family, is_narrowed, container })
            }
            Action::Script { code, project } => Task::Script(task::Script {
                code: match code {
                    Source::Text(text) => task::Code::Text(text.clone()),
                    Source::Path(path) => task::Code::Path(self.text("path", path)?),
                },
                project: project.as_ref().map(|project| self.typed("project", project)).transpose()?,
                container,
            }),
            Action::Airalogy { is_aimd, path, lenient, .. } => {
                let task = task::Airalogy { path: self.text("path", path)?, lenient: *lenient, container };
                if *is_aimd { Task::Aimd(task) } else { Task::Protocol(task) }
            }
        })
    }

    fn container(&self, node: &Node, program: &Program) -> Result<task::Container, Failure> {
        let mut env = Vec::new();
        let mut unset = Vec::new();
        for Variable { name, value, inputs_depth } in program.env.iter().map(|shared| &**shared) {
            let text = match inputs_depth.and_then(|depth| self.scope.inputs.get(depth)) {
                Some(inputs) => self.seeing("inputs", inputs.value()?).text_unless_null("env", value),
                None => self.text_unless_null("env", value),
            };
            unset.retain(|other| other != name);
            match text? {
                Some(text) => env.push((name.clone(), text)),
                None => {
                    env.retain(|(other, _)| other != name);
                    unset.push(name.clone());
                }
            }
        }
        Ok(task::Container {
            env,
            unset,
            secrets: program.secrets.clone(),
            network: program.network.clone(),
            volumes: program.volumes.clone(),
            resources: program.resources,
            timeout: node.timeout,
        })
    }

    fn serialized(&self, value: &impl serde::Serialize, what: &str) -> Result<Data, Failure> {
        let data = Data::inline(
            serde_json::to_string(value).map_err(|cause| Failure::new(code::INTERNAL, cause.to_string()))?,
        );
        if data.size() > self.budget.value_bytes {
            Err(Failure::too_large(what, data.size(), self.budget.value_bytes))
        } else {
            Ok(data)
        }
    }

    pub fn value(&self, key: &str, template: &Template) -> Result<Value, Failure> {
        template.evaluate(&self.context, self.budget).map_err(|failure| failure.within(&format!("`{key}`")))
    }

    pub fn data(&self, key: &str, template: &Template) -> Result<Data, Failure> {
        self.as_data(key, &self.value(key, template)?)
    }

    pub fn as_data(&self, key: &str, value: &Value) -> Result<Data, Failure> {
        to_json(value, &format!("`{key}`"), self.budget.value_bytes).map(Data::inline)
    }

    fn typed<T: serde::de::DeserializeOwned>(&self, key: &str, template: &Template) -> Result<T, Failure> {
        let json = to_json(&self.value(key, template)?, &format!("`{key}`"), self.budget.value_bytes)?;
        serde_json::from_str(&json).map_err(|cause| Failure::expression(format!("`{key}`: {cause}")))
    }

    pub fn text(&self, key: &str, template: &Template) -> Result<String, Failure> {
        self.as_text(key, &self.value(key, template)?)
    }

    pub fn text_unless_null(&self, key: &str, template: &Template) -> Result<Option<String>, Failure> {
        let value = self.value(key, template)?;
        (!value.is_none()).then(|| self.as_text(key, &value)).transpose()
    }

    pub fn as_text(&self, key: &str, value: &Value) -> Result<String, Failure> {
        let text = to_text(value, self.budget.value_bytes).map_err(|failure| failure.within(&format!("`{key}`")))?;
        let text = Some(text).filter(|text| !text.contains('\0'));
        self.budget.spend(text.as_ref().map_or(0, String::len) as u64)?;
        text.ok_or_else(|| Failure::expression(format!("`{key}` holds a NUL character, which only `with` can carry")))
    }

    /// The text "false" would count as true, so nothing but a boolean is taken.
    fn condition(&self, key: &str, template: &Template) -> Result<bool, Failure> {
        let value = self.value(key, template)?;
        match Type::of(&value) {
            Type::Boolean => Ok(value.is_true()),
            found => Err(Failure::expression(format!(
                "`{key}` gave {found}, not true or false; {}",
                found.way_to(Type::Boolean)
            ))),
        }
    }

    fn list(&self, key: &str, template: &Template) -> Result<Vec<Value>, Failure> {
        let value = self.value(key, template)?;
        let items = value.try_iter().ok().filter(|_| matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable));
        let items =
            items.ok_or_else(|| Failure::expression(format!("`{key}` gave {}, not a list", Type::of(&value))))?;
        let limit = self.limits.map_items as usize;
        if let Some(count) = value.len().filter(|count| *count > limit) {
            return Err(self.too_many(key, &count.to_string()));
        }
        self.budget.spend((value.len().unwrap_or(0) * size_of::<Value>()) as u64)?;
        Some(items.take(limit + 1).collect::<Vec<_>>())
            .filter(|items| items.len() <= limit)
            .ok_or_else(|| self.too_many(key, &format!("over {limit}")))
    }

    fn too_many(&self, key: &str, count: &str) -> Failure {
        Failure::new(code::TOO_LARGE, format!("`{key}` has {count} items; the limit is {}", self.limits.map_items))
    }
}

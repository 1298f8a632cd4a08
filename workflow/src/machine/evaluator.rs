//! Turns a node's templates into what it is to do.

use minijinja::Value;
use minijinja::value::ValueKind;

use super::evaluation::Answer;
use super::files::Mount;
use super::map::Items;
use super::scope::Scope;
use super::{CacheUse, Permit, Plan};
use crate::choice::{ATTEMPT, Variable};
use crate::definition::{Assert, Cache, Keyed, Node, Over};
use crate::expression::{Budget, Template, Type, Uses};
use crate::json::{to_json, to_text};
use crate::task::Task;
use crate::{Data, Failure, Limits, code};

const KEY_BYTES_MAX: u64 = 256;

pub(crate) struct Evaluator<'a> {
    scope: &'a Scope,
    names: Vec<(&'static str, Value)>,
    context: Value,
    limits: &'a Limits,
    budget: &'a Budget,
    attempt: u32,
    is_running: bool,
}

fn is_constant(template: &Template) -> bool {
    matches!(template, Template::Constant(_))
}

impl<'a> Evaluator<'a> {
    pub(super) fn new(
        scope: &'a Scope,
        uses: &Uses,
        limits: &'a Limits,
        budget: &'a Budget,
        attempt: u32,
        is_running: bool,
    ) -> Result<Self, Failure> {
        let names = scope.names(uses)?;
        Ok(Self { scope, context: Value::from_pairs(names.clone()), names, limits, budget, attempt, is_running })
    }

    pub(super) fn seeing_the_attempt(&self) -> Self {
        self.seeing(ATTEMPT, self.attempt.into())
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
        let is_fixed = node.files.iter().flatten().all(|(_, path)| is_constant(path));
        let shares_files = is_fixed && node.kind.program().is_some();
        let shared_files = shares_files.then(|| self.files(node)).transpose()?;
        let has_mounts = node.kind.program().is_some() || node.kind.nested().is_some() || node.kind.call().is_some();
        let shares_mounts = has_mounts && !shares_files;
        let shared_mounts = shares_mounts.then(|| self.with_lists(self.fixed_mounts(node))).transpose()?;
        Ok(Answer::Items { items, shared_files, shared_mounts, loaded: self.scope.loaded.clone() })
    }

    /// Those that are the same for every item of a map. A fault in `files` is left to each item.
    fn fixed_mounts(&self, node: &Node) -> Vec<Mount> {
        let offered = Mount::offered(node, self.scope);
        let Some(files) = &node.files else { return offered };
        let fixed = files.iter().filter(|(_, path)| is_constant(path));
        fixed.filter_map(|(name, path)| self.chosen_mount(name, path, &offered).ok()).collect()
    }

    /// For mounts that many tasks or child runs see, so that each need only name a long list.
    fn with_lists(&self, mut mounts: Vec<Mount>) -> Result<Vec<Mount>, Failure> {
        for mount in mounts.iter_mut().filter(|mount| mount.list.is_none()) {
            let entries = mount.entries();
            mount.list = match self.serialized(&entries, "the list of input files") {
                _ if entries.len() == 1 => None,
                Ok(list) => Some(list),
                // No task may ever need all of it.
                Err(_) if self.budget.is_heavy => None,
                Err(too_large) => return Err(too_large),
            };
        }
        Ok(mounts)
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
        let after = self.seeing("result", result.value(&self.scope.loaded)?);
        let state = repeat.update.as_ref().map_or(Ok(result.clone()), |update| after.data("update", update))?;
        if after.seeing("state", state.value(&self.scope.loaded)?).condition("until", &repeat.until)? {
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
        node.kind.evaluate(self, node)
    }

    /// The answer of a kind whose work a worker does. `files` is for one that may run in a container.
    pub fn task(&self, node: &Node, task: Task, input: Data, files: Option<Data>) -> Result<Answer, Failure> {
        let demand = self.demand(node, &task)?;
        let without_limits = node.varies_by_attempt().then(|| self.digest(&task.clone().without_limits()));
        Ok(Answer::Task(Box::new(Plan {
            attempt: self.attempt,
            task: self.serialized(&task, "the task's arguments and variables")?,
            without_limits: without_limits.transpose()?,
            image: node.kind.image().map(|image| self.image(image)).transpose()?,
            demand,
            retry: self.retry(&node.retry)?,
            input,
            files,
            concurrency: node.concurrency.as_ref().map(|keyed| self.permit("concurrency", keyed)).transpose()?,
            rate: node
                .rate
                .as_ref()
                .map(|(keyed, per)| self.permit("rate", keyed).map(|permit| (permit, *per)))
                .transpose()?,
            cache: node.cache.as_ref().map(|cache| self.cache_use(cache, task)).transpose()?,
        })))
    }

    fn digest(&self, task: &impl serde::Serialize) -> Result<String, Failure> {
        let task = self.serialized(task, "the task's arguments and variables")?;
        Ok(hex::encode(ring::digest::digest(&ring::digest::SHA256, task.identity().as_bytes())))
    }

    fn cache_use(&self, cache: &Cache, task: Task) -> Result<Box<CacheUse>, Failure> {
        let version = cache.key.as_ref().map(|key| self.text("cache.key", key)).transpose()?;
        Ok(Box::new(CacheUse {
            ttl: cache.ttl,
            task: self.digest(&(task.without_limits(), version))?,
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

    pub fn mounts(&self, node: &Node) -> Result<Vec<Mount>, Failure> {
        let shared = self.scope.shared_mounts.as_deref();
        let Some(files) = &node.files else {
            return Ok(shared.map_or_else(|| Mount::offered(node, self.scope), <[Mount]>::to_vec));
        };
        let offered = Mount::offered(node, self.scope);
        let mount = |name: &str, path| match shared.into_iter().flatten().find(|mount| mount.name == name) {
            Some(mount) => Ok(mount.clone()),
            None => self.chosen_mount(name, path, &offered),
        };
        files.iter().map(|(name, path)| mount(name, path)).collect()
    }

    fn chosen_mount(&self, name: &str, path: &Template, offered: &[Mount]) -> Result<Mount, Failure> {
        Mount::chosen(name, &self.text("files", path)?, offered)
    }

    /// A child that has begun has its own already.
    pub fn mounts_for_a_child(&self, node: &Node) -> Result<Vec<Mount>, Failure> {
        if self.is_running { Ok(Vec::new()) } else { self.with_lists(self.mounts(node)?) }
    }

    fn files(&self, node: &Node) -> Result<Data, Failure> {
        self.serialized(
            &self.mounts(node)?.iter().flat_map(Mount::input_files).collect::<Vec<_>>(),
            "the list of input files",
        )
    }

    /// The list of what appears under /in.
    pub fn input_files(&self, node: &Node) -> Result<Data, Failure> {
        self.scope.shared_files.clone().map_or_else(|| self.files(node), Ok)
    }

    /// `None` unsets it.
    pub fn variable(
        &self,
        key: &str,
        Variable { value, inputs_depth, .. }: &Variable,
    ) -> Result<Option<String>, Failure> {
        match inputs_depth.and_then(|depth| self.scope.inputs.get(depth)) {
            Some(inputs) => self.seeing("inputs", inputs.value(&self.scope.loaded)?).text_unless_null(key, value),
            None => self.text_unless_null(key, value),
        }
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

    pub fn map(&self, key: &str, template: &Template) -> Result<Value, Failure> {
        let value = self.value(key, template)?;
        if value.kind() != ValueKind::Map {
            return Err(Failure::expression(format!("`{key}` gave {}, not a map", Type::of(&value))));
        }
        Ok(value)
    }

    pub fn data(&self, key: &str, template: &Template) -> Result<Data, Failure> {
        self.as_data(key, &self.value(key, template)?)
    }

    pub fn as_data(&self, key: &str, value: &Value) -> Result<Data, Failure> {
        self.json(key, value).map(Data::inline)
    }

    pub fn json(&self, key: &str, value: &Value) -> Result<String, Failure> {
        to_json(value, &format!("`{key}`"), self.budget.value_bytes)
    }

    pub fn typed<T: serde::de::DeserializeOwned>(&self, key: &str, template: &Template) -> Result<T, Failure> {
        let json = self.json(key, &self.value(key, template)?)?;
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

    pub fn list(&self, key: &str, template: &Template) -> Result<Vec<Value>, Failure> {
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

    pub fn texts(&self, key: &str, template: &Template) -> Result<Vec<String>, Failure> {
        self.list(key, template)?.iter().map(|item| self.as_text(key, item)).collect()
    }

    fn too_many(&self, key: &str, count: &str) -> Failure {
        Failure::new(code::TOO_LARGE, format!("`{key}` has {count} items; the limit is {}", self.limits.map_items))
    }
}

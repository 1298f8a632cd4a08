//! The expressions of one step. The machine hands them out, so that their cost can be paid elsewhere.

use std::sync::Arc;

use minijinja::Value;
use minijinja::value::ValueKind;

use super::{Record, WorkId};
use crate::definition::{Graph, Kind, Node, Program};
use crate::expression::{Template, Uses, to_json, to_text, type_name};
use crate::task::{self, InputFiles, Task};
use crate::{Data, Failure, Form, Limits, code};

/// A node that has ended: its index in its graph, its id and its record.
pub(super) type Seen = (usize, Arc<str>, Arc<Record>);

/// What expressions can see.
#[derive(Clone)]
pub(super) struct Scope {
    pub run: Value,
    pub inputs: Data,
    /// In the order of their indices.
    pub nodes: Arc<[Seen]>,
    pub item: Option<(Value, usize)>,
}

impl Scope {
    fn large_values<'a>(&'a self, uses: &'a Uses) -> impl Iterator<Item = &'a Data> {
        let outputs = uses.outputs.iter().filter_map(|index| self.node(*index)?.2.output.as_ref());
        uses.inputs.then_some(&self.inputs).into_iter().chain(outputs)
    }

    fn node(&self, index: usize) -> Option<&Seen> {
        self.nodes.binary_search_by_key(&index, |node| node.0).ok().map(|at| &self.nodes[at])
    }

    fn context(&self, uses: &Uses) -> Result<Value, Failure> {
        let mut nodes = Vec::new();
        for (index, id, record) in uses.nodes.iter().filter_map(|index| self.node(*index)) {
            let output =
                record.output.as_ref().filter(|_| uses.outputs.contains(index)).map(Data::value).transpose()?;
            let error = record.error.as_ref().map(error_value);
            let result =
                [("status", record.status.name().into()), ("output", Value::from(output)), ("error", error.into())];
            nodes.push((Value::from(id.clone()), Value::from_pairs(result)));
        }
        let mut names = vec![("run", self.run.clone()), ("nodes", Value::from_pairs(nodes))];
        if uses.inputs {
            names.push(("inputs", self.inputs.value()?));
        }
        if let Some((item, index)) = &self.item {
            names.extend([("item", item.clone()), ("index", (*index).into())]);
        }
        Ok(Value::from_pairs(names))
    }
}

fn error_value(error: &Failure) -> Value {
    Value::from_pairs([
        ("code", Value::from(&error.code)),
        ("message", Value::from(&error.message)),
        ("exit_code", error.exit_code.into()),
    ])
}

pub(super) enum Job {
    /// A node's condition, then its items or its body.
    Node(Arc<Node>),
    Body(Arc<Node>),
    Collect(Vec<Data>),
    Outputs(Arc<Graph>),
}

pub(super) enum Answer {
    Skip,
    Items(Vec<Value>),
    Task { task: Data, input: Data },
    Output(Data),
}

pub struct Evaluation {
    pub(super) work: WorkId,
    pub(super) job: Job,
    pub(super) scope: Scope,
    pub(super) limits: Limits,
}

pub struct Evaluated {
    pub(super) work: WorkId,
    pub(super) answer: Result<Answer, Failure>,
}

impl Evaluated {
    /// The values that were made, which the caller may replace with stored ones.
    pub fn values_mut(&mut self) -> Vec<&mut Data> {
        match &mut self.answer {
            Ok(Answer::Task { task, input }) => vec![task, input],
            Ok(Answer::Output(output)) => vec![output],
            _ => Vec::new(),
        }
    }
}

impl Evaluation {
    /// The values that it reads. Each stored one must be loaded before [`Evaluation::run`].
    pub fn reads(&self) -> Vec<&Data> {
        match &self.job {
            Job::Node(node) | Job::Body(node) => self.scope.large_values(&node.uses).collect(),
            Job::Outputs(graph) => self.scope.large_values(&graph.outputs_use).collect(),
            Job::Collect(outputs) => outputs.iter().collect(),
        }
    }

    pub fn run(self) -> Evaluated {
        Evaluated { work: self.work, answer: self.answer() }
    }

    pub fn fail(self, failure: Failure) -> Evaluated {
        Evaluated { work: self.work, answer: Err(failure) }
    }

    fn answer(&self) -> Result<Answer, Failure> {
        let with = |uses| Ok(Evaluator { context: self.scope.context(uses)?, limits: &self.limits });
        match &self.job {
            Job::Node(node) => {
                let evaluator = with(&node.uses)?;
                if node.when.as_ref().map(|when| evaluator.condition("when", when)).transpose()? == Some(false) {
                    return Ok(Answer::Skip);
                }
                match &node.map {
                    Some(map) => evaluator.list("map", &map.items).map(Answer::Items),
                    None => evaluator.body(node, &self.scope),
                }
            }
            Job::Body(node) => with(&node.uses)?.body(node, &self.scope),
            Job::Outputs(graph) => with(&graph.outputs_use)?.data("outputs", &graph.outputs).map(Answer::Output),
            Job::Collect(outputs) => {
                let mut list = String::from("[");
                for (index, output) in outputs.iter().enumerate() {
                    list += if index == 0 { "" } else { "," };
                    match output.form() {
                        Form::Inline(json) => list += json,
                        Form::Stored { .. } => {
                            list += &to_json(&output.value()?, "an item's output", self.limits.value_bytes)?
                        }
                    }
                }
                Ok(Answer::Output(Data::inline(list + "]")))
            }
        }
    }
}

struct Evaluator<'a> {
    context: Value,
    limits: &'a Limits,
}

impl Evaluator<'_> {
    fn value(&self, key: &str, template: &Template) -> Result<Value, Failure> {
        template.evaluate(&self.context, self.limits.value_bytes).map_err(|failure| failure.within(&format!("`{key}`")))
    }

    fn data(&self, key: &str, template: &Template) -> Result<Data, Failure> {
        to_json(&self.value(key, template)?, &format!("`{key}`"), self.limits.value_bytes).map(Data::inline)
    }

    fn text(&self, key: &str, value: &Value) -> Result<String, Failure> {
        let text = to_text(value, self.limits.value_bytes)?;
        if text.contains('\0') {
            return Err(Failure::new(
                code::EXPRESSION,
                format!("`{key}` holds a NUL character, which a program cannot be given; use `with`"),
            ));
        }
        Ok(text)
    }

    /// The text "false" would count as true, so nothing but a boolean is taken.
    fn condition(&self, key: &str, template: &Template) -> Result<bool, Failure> {
        let value = self.value(key, template)?;
        match value.kind() {
            ValueKind::Bool => Ok(value.is_true()),
            _ => Err(Failure::new(
                code::EXPRESSION,
                format!("`{key}` gave {}, not true or false; compare it, or add `| bool`", type_name(&value)),
            )),
        }
    }

    fn list(&self, key: &str, template: &Template) -> Result<Vec<Value>, Failure> {
        let value = self.value(key, template)?;
        let items = value.try_iter().ok().filter(|_| matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable));
        let items = items
            .ok_or_else(|| Failure::new(code::EXPRESSION, format!("`{key}` gave {}, not a list", type_name(&value))))?;
        let limit = self.limits.map_items as usize;
        let too_many =
            |count: String| Failure::new(code::TOO_LARGE, format!("`{key}` has {count} items; the limit is {limit}"));
        if let Some(count) = value.len().filter(|count| *count > limit) {
            return Err(too_many(count.to_string()));
        }
        Some(items.take(limit + 1).collect::<Vec<_>>())
            .filter(|items| items.len() <= limit)
            .ok_or_else(|| too_many(format!("over {limit}")))
    }

    fn body(&self, node: &Node, scope: &Scope) -> Result<Answer, Failure> {
        let (task, input) = match &node.kind {
            Kind::Value(value) => return self.data("value", value).map(Answer::Output),
            Kind::Echo(value) => (Task::Echo, self.data("echo", value)?),
            Kind::Program(program) => {
                (Task::Program(self.program(node, program, scope)?), self.data("with", &program.with)?)
            }
        };
        let task = serde_json::to_string(&task).map_err(|cause| Failure::new(code::INTERNAL, cause.to_string()))?;
        if task.len() as u64 > self.limits.value_bytes {
            return Err(Failure::too_large(
                "the task's arguments and variables",
                task.len() as u64,
                self.limits.value_bytes,
            ));
        }
        Ok(Answer::Task { task: Data::inline(task), input })
    }

    fn program(&self, node: &Node, program: &Program, scope: &Scope) -> Result<task::Program, Failure> {
        let argv = self
            .list("run", &program.argv)?
            .iter()
            .map(|argument| self.text("run", argument))
            .collect::<Result<Vec<_>, _>>()?;
        if argv.is_empty() {
            return Err(Failure::new(code::EXPRESSION, "`run` gave an empty list"));
        }
        let variable =
            |(name, value): &(String, Template)| Ok((name.clone(), self.text("env", &self.value("env", value)?)?));
        let mut files = Vec::new();
        for (_, id, record) in scope.nodes.iter() {
            files.push(InputFiles { path: id.to_string(), archive: None });
            let archives = record.artifacts.iter().flat_map(|artifacts| artifacts.iter());
            files.extend(
                archives.map(|(folder, digest)| InputFiles {
                    path: format!("{id}/{folder}"),
                    archive: Some(digest.clone()),
                }),
            );
        }
        Ok(task::Program {
            argv,
            env: program.env.iter().map(variable).collect::<Result<_, Failure>>()?,
            capture: program.capture,
            files,
            resources: program.resources,
            timeout: node.timeout,
        })
    }
}

//! The expressions of one step. The machine hands them out, so that their cost can be paid elsewhere.

use std::sync::Arc;
use std::time::Duration;

use minijinja::Value;

use super::calls::Call;
use super::evaluator::Evaluator;
use super::files::Mount;
use super::map::Items;
use super::scope::Scope;
use super::{Approval, Permit, Plan, WorkId};
use crate::data::Loaded;
use crate::definition::{Graph, Keyed, Node};
use crate::expression::{Budget, Uses};
use crate::json::{Document, to_json};
use crate::{Data, Failure, Form, Limits, code};

pub(super) enum Question {
    /// A workflow's concurrency key.
    Permit(Arc<(Keyed, Uses)>),
    /// A node's conditions, and then its items, its loop's first state or its body.
    Node(Arc<Node>),
    /// The loop's first state or the body, for one item.
    Item(Arc<Node>),
    Round(Arc<Node>),
    /// A loop's next state, from a round's result.
    Update(Arc<Node>, Data),
    Collect(Vec<Data>),
    Outputs(Arc<Graph>),
    Approved(Approval),
}

pub(crate) enum Answer {
    Permit(Permit),
    Skip,
    Items {
        items: Items,
        shared_files: Option<Data>,
        shared_mounts: Option<Vec<Mount>>,
        /// The map keeps these while it is open, since each of its items reads them.
        loaded: Loaded,
    },
    /// The state for another round.
    State(Data),
    Task(Box<Plan>),
    Call(Box<Call>),
    Sleep(Duration),
    Approval(Approval),
    Graph {
        inputs: Data,
        mounts: Vec<Mount>,
        timeout: Option<Duration>,
    },
    Output(Data),
}

pub struct Evaluation {
    pub(super) work: WorkId,
    pub(super) path: Arc<str>,
    pub(super) question: Question,
    pub(super) scope: Scope,
    pub(super) limits: Limits,
    /// One more than the tries that have failed. A lost worker is no reason to ask for more, and a resume begins anew.
    pub(super) attempt: u32,
    /// These three are from the work's record.
    pub(super) child: Option<Arc<str>>,
    pub(super) is_running: bool,
    pub(super) is_spent: bool,
}

pub struct Evaluated {
    pub(super) work: WorkId,
    pub(super) answer: Result<Answer, Failure>,
    path: Arc<str>,
    node: Option<Arc<Node>>,
}

/// A task with `cache`, whose key is still to be made.
pub struct CachedTask<'a> {
    pub path: &'a str,
    pub node: &'a Node,
    pub plan: &'a mut Plan,
}

impl Evaluated {
    pub fn cached_task(&mut self) -> Option<CachedTask<'_>> {
        match (&mut self.answer, &self.node) {
            (Ok(Answer::Task(plan)), Some(node)) if plan.cache.is_some() => {
                Some(CachedTask { path: &self.path, node, plan })
            }
            _ => None,
        }
    }

    /// Its run is still to be made or found.
    pub fn call(&mut self) -> Option<&mut Call> {
        if let Ok(Answer::Call(call)) = &mut self.answer { Some(call) } else { None }
    }

    pub fn fail(self, failure: Failure) -> Self {
        Self { answer: Err(failure), ..self }
    }

    /// The values that were made, which the caller may replace with stored ones.
    pub fn values_mut(&mut self) -> Vec<&mut Data> {
        match &mut self.answer {
            Ok(Answer::Task(plan)) => [&mut plan.task, &mut plan.input].into_iter().chain(&mut plan.files).collect(),
            Ok(Answer::Call(call)) => {
                let lists = call.mounts.iter_mut().filter_map(|mount| mount.list.as_mut());
                lists.chain([&mut call.inputs]).collect()
            }
            Ok(Answer::Items { shared_files, shared_mounts, .. }) => {
                let lists = shared_mounts.iter_mut().flatten().filter_map(|mount| mount.list.as_mut());
                lists.chain(shared_files).collect()
            }
            Ok(
                Answer::Output(data)
                | Answer::State(data)
                | Answer::Graph { inputs: data, .. }
                | Answer::Approval(Approval { payload: data, .. }),
            ) => vec![data],
            Ok(Answer::Permit(_) | Answer::Skip | Answer::Sleep(_)) | Err(_) => Vec::new(),
        }
    }
}

impl Evaluation {
    /// Of the work that it is for.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// The digest and the size of each stored value that it must be given before [`Evaluation::run`].
    pub fn unloaded(&self) -> Vec<(String, u64)> {
        let lacking = |data: &Data| match data.form() {
            Form::Stored { digest, size } if self.scope.loaded.get(digest).is_none() => {
                Some((digest.to_string(), *size))
            }
            _ => None,
        };
        self.reads().into_iter().filter_map(lacking).collect()
    }

    pub fn load(&mut self, digest: &str, document: &Document) {
        self.scope.loaded.add(digest, document);
    }

    /// The values that it reads.
    pub fn reads(&self) -> Vec<&Data> {
        match &self.question {
            Question::Permit(keyed) => self.scope.large_values(&keyed.1).collect(),
            Question::Node(node) | Question::Item(node) | Question::Round(node) => {
                self.scope.large_values(&node.uses).collect()
            }
            Question::Update(node, result) => self.scope.large_values(&node.uses).chain([result]).collect(),
            Question::Outputs(graph) => self.scope.large_values(&graph.outputs_use).collect(),
            Question::Collect(outputs) => outputs.iter().collect(),
            Question::Approved(approval) => vec![&approval.payload],
        }
    }

    pub fn run(self) -> Evaluated {
        self.ending_in(self.answer(&Budget::heavy(self.limits.value_bytes)))
    }

    /// Gives up within milliseconds on what [`Evaluation::run`] would take longer for.
    pub fn run_if_light(&self) -> Option<Evaluated> {
        let answer = self.answer(&Budget::light(self.limits.value_bytes));
        (!answer.as_ref().is_err_and(|failure| failure.code == code::TOO_LARGE)).then(|| self.ending_in(answer))
    }

    pub fn fail(self, failure: Failure) -> Evaluated {
        self.ending_in(Err(failure))
    }

    fn ending_in(&self, mut answer: Result<Answer, Failure>) -> Evaluated {
        if let Ok(Answer::Call(call)) = &mut answer {
            call.child.clone_from(&self.child);
            call.has_begun = self.is_running;
            call.is_spent = self.is_spent;
        }
        let node = match &self.question {
            Question::Node(node) | Question::Item(node) | Question::Round(node) => Some(Arc::clone(node)),
            _ => None,
        };
        Evaluated { work: self.work, answer, path: self.path.clone(), node }
    }

    fn answer(&self, budget: &Budget) -> Result<Answer, Failure> {
        let with = |uses| Evaluator::new(&self.scope, uses, &self.limits, budget, self.attempt, self.is_running);
        let json = |value: &Value| to_json(value, "the output", self.limits.value_bytes);
        match &self.question {
            Question::Permit(keyed) => with(&keyed.1)?.permit("concurrency", &keyed.0).map(Answer::Permit),
            Question::Node(node) => with(&node.uses)?.node(node),
            Question::Item(node) => with(&node.uses)?.item(node),
            Question::Round(node) => with(&node.uses)?.body(node),
            Question::Update(node, result) => with(&node.uses)?.update(node, result),
            Question::Outputs(graph) => with(&graph.outputs_use)?.data("outputs", &graph.outputs).map(Answer::Output),
            Question::Approved(Approval { payload, digest, actor, value, comment, .. }) => {
                let mut fields = vec![
                    ("actor", Value::from(actor.clone())),
                    ("payload", payload.value(&self.scope.loaded)?),
                    ("digest", digest.clone().into()),
                ];
                if let Some(value) = value {
                    fields.push(("value", Data::inline(value.as_str()).value(&self.scope.loaded)?));
                }
                if value.is_some() || !comment.is_empty() {
                    fields.push(("comment", comment.clone().into()));
                }
                Ok(Answer::Output(Data::inline(json(&Value::from_pairs(fields))?)))
            }
            Question::Collect(outputs) => {
                let mut list = String::from("[");
                for (index, output) in outputs.iter().enumerate() {
                    list += if index == 0 { "" } else { "," };
                    match output.form() {
                        Form::Inline(text) => list += text,
                        Form::Stored { .. } => list += &json(&output.value(&self.scope.loaded)?)?,
                    }
                }
                Ok(Answer::Output(Data::inline(list + "]")))
            }
        }
    }
}

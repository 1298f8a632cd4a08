//! A checked workflow, with its expressions compiled. Runs share one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use crate::agent::Family;
use crate::choice::{ATTEMPT, Choice, ImageChoice, RetryChoices};
use crate::expression::{Template, Uses};
use crate::inputs::Inputs;
use crate::kinds::{Call, Kind};
use crate::{Limits, Schedule};

pub struct Workflow {
    pub(crate) name: String,
    pub(crate) has_own_name: bool,
    pub(crate) labels: BTreeMap<String, String>,
    pub(crate) inputs: Inputs,
    pub(crate) graph: Arc<Graph>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) priority: i32,
    pub(crate) concurrency: Option<Arc<(Keyed, Uses)>>,
    pub(crate) schedule: Option<Schedule>,
    pub(crate) limits: Limits,
}

impl Workflow {
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether it has the key `name`, and is not named after its file.
    pub fn has_own_name(&self) -> bool {
        self.has_own_name
    }

    pub fn labels(&self) -> &BTreeMap<String, String> {
        &self.labels
    }

    pub fn priority(&self) -> i32 {
        self.priority
    }

    pub fn schedule(&self) -> Option<&Schedule> {
        self.schedule.as_ref()
    }

    /// The top-level nodes in the order of the file, and then those of `finally`.
    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.graph.nodes.iter().map(|node| &**node)
    }

    /// The images that its nodes name, at any depth.
    pub fn images(&self) -> BTreeSet<&str> {
        let of_services = self.all_nodes().flat_map(Node::service_images).map(|(_, image)| image);
        self.all_nodes().flat_map(Node::images).map(String::as_str).chain(of_services).collect()
    }

    /// A node that runs in this image, or has a service that does.
    pub fn user_of_image(&self, name: &str) -> Option<&Node> {
        let uses_it = |node: &&Node| {
            node.images().iter().any(|image| image == name) || node.service_images().any(|(_, image)| image == name)
        };
        self.all_nodes().filter(uses_it).last()
    }

    pub fn has_python(&self) -> bool {
        self.all_nodes().any(|node| node.kind_name == "python")
    }

    /// Each node that calls a stored workflow, at any depth.
    pub fn calls(&self) -> impl Iterator<Item = (&Node, &Call)> {
        self.all_nodes().filter_map(|node| Some((node, node.kind.call()?)))
    }

    pub fn has_at_most_once(&self) -> bool {
        self.all_nodes().any(Node::is_at_most_once)
    }

    /// The key of its runs, unless an expression gives it.
    pub fn fixed_concurrency_key(&self) -> Option<String> {
        self.concurrency.as_ref()?.0.key.constant()?.as_str().map(str::to_owned)
    }

    /// Each node whose work a worker does, with what it asks of one as far as that is known before the run.
    pub fn demands(&self) -> impl Iterator<Item = (&Node, Demand)> {
        self.all_nodes().filter(|node| node.has_tasks).map(|node| (node, node.fixed_demand()))
    }

    pub fn packages(&self) -> BTreeSet<&str> {
        self.all_nodes().filter_map(Node::package).collect()
    }

    /// Whether any task sees the workflow's folder.
    pub fn has_source(&self) -> bool {
        self.all_nodes().any(|node| node.has_container() && node.package().is_none())
    }

    pub fn volumes(&self) -> BTreeSet<&str> {
        self.all_nodes().flat_map(|node| &node.placement.volumes).map(String::as_str).collect()
    }

    pub fn secrets(&self) -> BTreeSet<&str> {
        self.all_nodes().flat_map(Node::secrets).collect()
    }

    pub fn has_conversations(&self) -> bool {
        self.all_nodes().any(Node::has_conversation)
    }

    pub fn has_conversation_at(&self, path: &str) -> bool {
        self.graph.node_at(path).is_some_and(Node::has_conversation)
    }

    /// Whether the work there is an agent or one of its sub-agents.
    pub fn has_agent_at(&self, path: &str) -> bool {
        let of_its_parent = crate::path::split_subagent(path).and_then(|(task, _)| self.graph.node_at(task));
        self.graph.node_at(path).or(of_its_parent).is_some_and(Node::is_agent)
    }

    fn all_nodes(&self) -> impl Iterator<Item = &Node> {
        let mut unseen: Vec<&Node> = self.nodes().collect();
        std::iter::from_fn(move || {
            let node = unseen.pop()?;
            if let Some(nested) = node.kind.nested() {
                unseen.extend(nested.graph.nodes.iter().map(|node| &**node));
            }
            Some(node)
        })
    }
}

pub(crate) struct Graph {
    pub nodes: Vec<Arc<Node>>,
    /// The nodes from this index on are those of `finally`.
    pub ordinary: usize,
    /// For each node, those that need it.
    pub dependents: Vec<Vec<usize>>,
    pub fail_fast: bool,
    pub outputs: Template,
    pub outputs_use: Uses,
    /// The node whose files are the graph's.
    pub artifacts: Option<usize>,
}

impl Graph {
    /// The node that the work at this path belongs to.
    pub fn node_at(&self, path: &str) -> Option<&Node> {
        let mut ids = crate::path::node_ids(path);
        let top = self.node(ids.next()?)?;
        ids.try_fold(top, |holder, id| holder.nested_graph()?.node(id))
    }

    fn node(&self, id: &str) -> Option<&Node> {
        self.nodes.iter().find(|node| node.id() == id).map(|node| &**node)
    }
}

pub struct Node {
    pub(crate) id: Arc<str>,
    pub(crate) needs: Vec<usize>,
    /// It is one of `finally`.
    pub(crate) is_final: bool,
    pub(crate) cache: Option<Cache>,
    pub(crate) join: Join,
    pub(crate) when: Option<Template>,
    pub(crate) assert: Option<Assert>,
    pub(crate) map: Option<Map>,
    pub(crate) repeat: Option<Loop>,
    /// The name of its kind.
    pub(crate) kind_name: &'static str,
    pub(crate) kind: Box<dyn Kind>,
    pub(crate) files: Option<Vec<(String, Template)>>,
    pub(crate) allow_failure: bool,
    pub(crate) has_tasks: bool,
    pub(crate) queue: Choice<String>,
    pub(crate) retry: RetryChoices,
    pub(crate) timeout: Option<Choice<Duration>>,
    pub(crate) concurrency: Option<Keyed>,
    pub(crate) rate: Option<(Keyed, Duration)>,
    pub(crate) placement: Placement,
    /// What any of its expressions reads.
    pub(crate) uses: Uses,
}

/// How all of a node's tasks are handed out.
#[derive(Clone, Debug)]
pub struct Placement {
    pub priority: i32,
    /// Sorted.
    pub volumes: Vec<String>,
    pub at_most_once: bool,
}

/// What one attempt asks of a worker.
#[derive(Clone, Debug)]
pub struct Demand {
    /// Empty while an expression has yet to give it.
    pub queue: String,
    /// What is reserved on the worker; 0 if nothing was declared.
    pub memory_bytes: u64,
    pub cpu_millis: u64,
    /// An expression has given one of these two.
    pub is_computed: bool,
}

pub(crate) struct Cache {
    pub ttl: Duration,
    /// Stands for what else the result depends on, such as the content of a volume.
    pub key: Option<Template>,
    pub files: Option<Vec<String>>,
}

impl Node {
    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn placement(&self) -> &Placement {
        &self.placement
    }

    pub fn secrets(&self) -> Vec<&str> {
        self.kind.secrets()
    }

    /// The path of the Airalogy package that is its /src, in place of the workflow's folder.
    pub fn package(&self) -> Option<&str> {
        self.kind.package()
    }

    /// Those that its tasks may run in.
    pub fn images(&self) -> &[String] {
        self.kind.image().map_or(&[], ImageChoice::candidates)
    }

    pub fn has_container(&self) -> bool {
        self.kind.image().is_some()
    }

    /// The stored workflow that it calls.
    pub fn called(&self) -> Option<&str> {
        self.kind.call().map(|call| &*call.workflow)
    }

    pub fn fixed_demand(&self) -> Demand {
        let reserved = |part| self.kind.program().map_or(0, |program| program.reserved(part));
        Demand {
            queue: self.queue.fixed().cloned().unwrap_or_default(),
            memory_bytes: reserved(|resources| &resources.memory_bytes),
            cpu_millis: reserved(|resources| &resources.cpu_millis),
            is_computed: false,
        }
    }

    pub(crate) fn varies_by_attempt(&self) -> bool {
        self.uses.locals.contains(ATTEMPT)
    }

    /// The name of each service, and its image.
    pub fn service_images(&self) -> impl Iterator<Item = (&str, &str)> {
        let services = self.kind.program().into_iter().flat_map(|program| &program.services);
        services.map(|service| (&*service.name, &*service.image))
    }

    pub fn has_cache(&self) -> bool {
        self.cache.is_some()
    }

    /// The patterns that narrow its /src.
    pub fn cache_files(&self) -> Option<&[String]> {
        self.cache.as_ref()?.files.as_deref()
    }

    pub(crate) fn nested_graph(&self) -> Option<&Graph> {
        self.kind.nested().map(|nested| &*nested.graph)
    }

    /// A call cannot be taken apart, so one such task in what it calls makes all of it so.
    pub(crate) fn is_at_most_once(&self) -> bool {
        self.placement.at_most_once || self.kind.call().is_some_and(Call::has_at_most_once)
    }

    pub(crate) fn has_at_most_once(&self) -> bool {
        let inside = self.nested_graph().into_iter().flat_map(|graph| &graph.nodes);
        self.is_at_most_once() || inside.into_iter().any(|node| node.has_at_most_once())
    }

    /// What a failed task has left is for the nodes that expect a failure. To others it would pass for a result.
    pub(crate) fn sees_files_of_failures(&self) -> bool {
        self.is_final || self.join == Join::Always
    }

    pub(crate) fn has_conversation(&self) -> bool {
        self.kind.family().is_some()
    }

    pub fn is_agent(&self) -> bool {
        self.kind.family() == Some(Family::Agent)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Join {
    All,
    Any,
    Always,
}

#[derive(Debug)]
pub(crate) struct Assert {
    pub that: Template,
    pub message: Option<Template>,
    /// It reads the node's own item or state, so it is checked for each.
    pub is_per_item: bool,
}

pub(crate) struct Map {
    pub over: Over,
    pub parallel: Option<u64>,
    pub tolerate: Tolerance,
}

#[derive(Debug)]
pub(crate) enum Over {
    List(Template),
    Matrix(Vec<(String, Template)>),
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Tolerance {
    Items(u64),
    /// In millionths.
    Share(u64),
}

impl Tolerance {
    pub fn of(self, items: u64) -> u64 {
        match self {
            Self::Items(count) => count,
            Self::Share(millionths) => items.saturating_mul(millionths) / 1_000_000,
        }
    }
}

#[derive(Debug)]
pub(crate) struct Loop {
    pub state: Template,
    /// Without it, the result is the next state.
    pub update: Option<Template>,
    pub until: Template,
    pub max: u64,
}

/// A limit that all work with the same key shares.
pub(crate) struct Keyed {
    pub key: Template,
    pub limit: u64,
}

//! A checked workflow, with its expressions compiled. Runs share one.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;

use crate::Limits;
use crate::expression::{Template, Uses};
use crate::inputs::Input;
use crate::task::{Capture, Resources};

pub struct Workflow {
    pub(crate) name: String,
    pub(crate) inputs: IndexMap<String, Input>,
    pub(crate) graph: Arc<Graph>,
    pub(crate) limits: Limits,
}

impl Workflow {
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The top-level nodes, in the order of the file.
    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.graph.nodes.iter().map(|node| &**node)
    }

    /// The images that its nodes name.
    pub fn images(&self) -> BTreeSet<&str> {
        self.nodes().filter_map(Node::image).collect()
    }
}

pub(crate) struct Graph {
    pub nodes: Vec<Arc<Node>>,
    /// For each node, those that need it.
    pub dependents: Vec<Vec<usize>>,
    pub outputs: Template,
    pub outputs_use: Uses,
}

pub struct Node {
    pub(crate) id: Arc<str>,
    pub(crate) needs: Vec<usize>,
    pub(crate) join: Join,
    pub(crate) when: Option<Template>,
    pub(crate) map: Option<Map>,
    pub(crate) kind: Kind,
    pub(crate) retry: Retry,
    pub(crate) timeout: Option<Duration>,
    pub(crate) queue: String,
    /// What any of its expressions reads.
    pub(crate) uses: Uses,
}

impl Node {
    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn queue(&self) -> &str {
        &self.queue
    }

    pub fn image(&self) -> Option<&str> {
        match &self.kind {
            Kind::Program(program) => Some(&program.image),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Join {
    All,
    Any,
    Always,
}

pub(crate) struct Map {
    pub items: Template,
    pub parallel: Option<u64>,
}

pub(crate) enum Kind {
    /// `run` and `shell`.
    Program(Box<Program>),
    Echo(Template),
    Value(Template),
}

pub(crate) struct Program {
    pub argv: Template,
    pub image: String,
    pub with: Template,
    pub env: Vec<(String, Template)>,
    pub capture: Option<Capture>,
    pub resources: Resources,
}

pub(crate) struct Retry {
    /// All tries, the first included.
    pub attempts: u32,
    pub backoff: Duration,
    pub max_backoff: Duration,
}

impl Default for Retry {
    fn default() -> Self {
        Self { attempts: 1, backoff: Duration::from_secs(1), max_backoff: Duration::from_secs(300) }
    }
}

impl Retry {
    /// The pause doubles with each failure.
    pub fn pause_after(&self, failures: u32) -> Duration {
        self.backoff.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1))).min(self.max_backoff)
    }
}

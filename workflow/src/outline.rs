//! The shape of a workflow, for drawing it.

use crate::Workflow;
use crate::definition::{Action, Graph, Join, Kind, Node, Over};

pub struct Outline {
    pub id: String,
    /// Its kind, and then what else shapes it, such as `map` or `when`.
    pub traits: Vec<&'static str>,
    /// Indices among the nodes beside it.
    pub needs: Vec<usize>,
    pub is_final: bool,
    pub nodes: Vec<Outline>,
}

impl Workflow {
    pub fn outline(&self) -> Vec<Outline> {
        outline(&self.graph)
    }
}

fn outline(graph: &Graph) -> Vec<Outline> {
    let of_node = |(index, node): (usize, &std::sync::Arc<Node>)| Outline {
        id: node.id.to_string(),
        traits: traits(node),
        needs: node.needs.clone(),
        is_final: index >= graph.ordinary,
        nodes: if let Kind::Graph(nested) = &node.kind { outline(&nested.graph) } else { Vec::new() },
    };
    graph.nodes.iter().enumerate().map(of_node).collect()
}

fn traits(node: &Node) -> Vec<&'static str> {
    let kind = match &node.kind {
        Kind::Program(program) => match program.action {
            Action::Shell { .. } => "shell",
            Action::Run { .. } => "run",
            Action::Agentic { family, .. } => family.name(),
            Action::Script { .. } => "script",
            Action::Airalogy { is_aimd: true, .. } => "aimd",
            Action::Airalogy { .. } => "protocol",
        },
        Kind::Http(_) => "http",
        Kind::Echo(_) => "echo",
        Kind::Value(_) => "value",
        Kind::Sleep(_) => "sleep",
        Kind::Approval { .. } => "approval",
        Kind::Graph(_) => "graph",
    };
    let others = [
        node.map.as_ref().map(|map| if matches!(map.over, Over::Matrix(_)) { "matrix" } else { "map" }),
        node.repeat.as_ref().map(|_| "loop"),
        node.when.as_ref().map(|_| "when"),
        (node.join == Join::Any).then_some("join any"),
        (node.join == Join::Always).then_some("join always"),
        node.allow_failure.then_some("may fail"),
    ];
    [kind].into_iter().chain(others.into_iter().flatten()).collect()
}

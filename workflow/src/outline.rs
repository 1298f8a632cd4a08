//! The shape of a workflow, for drawing it.

use crate::Workflow;
use crate::definition::{Graph, Join, Node, Over};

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
        nodes: node.nested_graph().map(outline).unwrap_or_default(),
    };
    graph.nodes.iter().enumerate().map(of_node).collect()
}

fn traits(node: &Node) -> Vec<&'static str> {
    let others = [
        node.map.as_ref().map(|map| if matches!(map.over, Over::Matrix(_)) { "matrix" } else { "map" }),
        node.repeat.as_ref().map(|_| "loop"),
        node.when.as_ref().map(|_| "when"),
        (node.join == Join::Any).then_some("join any"),
        (node.join == Join::Always).then_some("join always"),
        node.allow_failure.then_some("may fail"),
    ];
    [node.kind_name].into_iter().chain(others.into_iter().flatten()).collect()
}

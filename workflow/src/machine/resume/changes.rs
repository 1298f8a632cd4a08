//! What a corrected workflow has changed, node by node.

use std::collections::HashMap;

use crate::definition::{Graph, Node};

pub struct GraphChanges {
    pub nodes: Vec<NodeChanges>,
    /// Each node after those that it needs, and `finally` last.
    pub order: Vec<usize>,
    /// Its `outputs` or `artifacts`, or which nodes it has.
    has_other_ending: bool,
}

#[derive(Default)]
pub struct NodeChanges {
    /// What it did would now come out otherwise, in every item and round.
    pub does_other_work: bool,
    /// Whether or how often it runs may differ, or something inside it does. Items and rounds may still hold.
    pub must_reopen: bool,
    /// It is an approval, and what it lets happen has changed.
    pub must_ask_again: bool,
    /// It, or a task inside it, sees a changed file. That is not enough to repeat it, but is enough to ask a person.
    may_do_other_work: bool,
    pub inside: Option<GraphChanges>,
}

/// How a node's image and source compare with those before.
#[derive(Clone, Copy, PartialEq)]
pub enum Content {
    Same,
    /// Files have changed that it can see, and that nothing shows it to read.
    MayDiffer,
    Other,
}

pub type ContentOf<'a> = &'a dyn Fn(&Node) -> Content;

impl GraphChanges {
    pub fn between(old: Option<&Graph>, new: &Graph, content: ContentOf) -> Self {
        let old_nodes: HashMap<&str, &Node> =
            old.iter().flat_map(|old| &old.nodes).map(|node| (node.id(), &**node)).collect();
        let compare = |node: &Node| {
            let before = old.zip(old_nodes.get(node.id()).copied());
            NodeChanges::between(before, (new, node), content)
        };
        Self {
            nodes: new.nodes.iter().map(|node| compare(node)).collect(),
            order: order_of(new),
            has_other_ending: old.is_none_or(|old| ending_of(old) != ending_of(new)),
        }
    }

    /// Marks each approval that comes before a change. `is_before_a_change` says so of the whole graph.
    pub fn mark_approvals(&mut self, graph: &Graph, is_before_a_change: bool) {
        let mut is_affected = vec![false; graph.nodes.len()];
        for &index in &self.order {
            let follows_a_change = earlier(&graph.nodes[index]).any(|need| is_affected[need]);
            is_affected[index] = follows_a_change || self.nodes[index].has_any() || self.nodes[index].may_do_other_work;
        }
        let mut leads_to_a_change = vec![is_before_a_change; graph.nodes.len()];
        for &index in self.order.iter().rev() {
            if is_affected[index] || leads_to_a_change[index] {
                earlier(&graph.nodes[index]).for_each(|need| leads_to_a_change[need] = true);
            }
        }
        for (index, (node, changes)) in graph.nodes.iter().zip(&mut self.nodes).enumerate() {
            changes.must_ask_again = match (node.kind.nested(), &mut changes.inside) {
                _ if node.kind.is_an_approval() => leads_to_a_change[index],
                (Some(nested), Some(inside)) => {
                    inside.mark_approvals(&nested.graph, leads_to_a_change[index]);
                    inside.nodes.iter().any(|inner| inner.must_ask_again)
                }
                _ => false,
            };
        }
    }
}

impl NodeChanges {
    fn between(before: Option<(&Graph, &Node)>, (graph, node): (&Graph, &Node), content: ContentOf) -> Self {
        let inside = node
            .nested_graph()
            .map(|nested| GraphChanges::between(before.and_then(|(_, old)| old.nested_graph()), nested, content));
        let Some((old_graph, old)) = before else { return Self { does_other_work: true, inside, ..Self::default() } };
        let has_changes_inside =
            inside.as_ref().is_some_and(|inside| inside.has_other_ending || inside.nodes.iter().any(Self::has_any));
        let content = content(node);
        Self {
            does_other_work: old.fingerprint() != node.fingerprint()
                || needs_of(old_graph, old) != needs_of(graph, node)
                || content == Content::Other,
            may_do_other_work: content == Content::MayDiffer
                || inside.iter().flat_map(|inside| &inside.nodes).any(|inner| inner.may_do_other_work),
            must_reopen: old.control() != node.control() || has_changes_inside,
            must_ask_again: false,
            inside,
        }
    }

    fn has_any(&self) -> bool {
        self.does_other_work || self.must_reopen
    }
}

/// Those whose results it sees. A node of `finally` sees some without needing them.
fn earlier(node: &Node) -> impl Iterator<Item = usize> {
    node.needs.iter().chain(&node.uses.nodes).copied()
}

fn needs_of<'a>(graph: &'a Graph, node: &Node) -> Vec<&'a str> {
    let mut needs: Vec<&str> = node.needs.iter().map(|need| graph.nodes[*need].id()).collect();
    needs.sort_unstable();
    needs
}

fn ending_of(graph: &Graph) -> String {
    let artifacts = graph.artifacts.map(|index| graph.nodes[index].id());
    format!("{:?} {artifacts:?} {}", graph.outputs, graph.nodes.len())
}

fn order_of(graph: &Graph) -> Vec<usize> {
    let mut unmet: Vec<usize> = graph.nodes.iter().map(|node| node.needs.len()).collect();
    let mut order: Vec<usize> = (0..unmet.len()).filter(|index| unmet[*index] == 0).collect();
    let mut done = 0;
    while let Some(&index) = order.get(done) {
        for &dependent in &graph.dependents[index] {
            unmet[dependent] -= 1;
            order.extend((unmet[dependent] == 0).then_some(dependent));
        }
        done += 1;
    }
    order.sort_by_key(|index| *index >= graph.ordinary);
    order
}

//! Where the nodes and the edges of a graph are drawn, from left to right.
//!
//! Nodes stand in columns. An edge that passes a column gets a place of its own in it, so it never lies behind a node.

use std::collections::BTreeSet;

use dagre::graph::Graph;
use dagre::{EdgeLabel, LayoutOptions, NodeLabel, RankDir};
use droveway_workflow::Outline;
use serde::Serialize;

const NODE_WIDTH: i32 = 184;
const NODE_HEIGHT: i32 = 58;
const MARGIN: i32 = 8;
const NODES_MAX: usize = 300;
/// The time of a layout grows with the columns that its edges cross, counted over all edges.
const EDGE_LENGTHS_MAX: usize = 2000;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Point {
    x: i32,
    y: i32,
}

#[derive(Serialize)]
pub struct Edge {
    from: usize,
    to: usize,
    /// It only says that a node of `finally` comes later.
    is_implied: bool,
    /// It begins on the right of one node, and ends on the left of the other. Between them are pairs of points, for
    /// where it enters and leaves each column. So it bends only between columns.
    points: Vec<Point>,
}

#[derive(Serialize)]
pub struct Layout {
    size: Point,
    node_size: Point,
    /// The top left corner of each, in the order of the file.
    nodes: Vec<Point>,
    edges: Vec<Edge>,
}

fn edges_of(nodes: &[Outline]) -> Vec<Edge> {
    let edge = |from, to, is_implied| Edge { from, to, is_implied, points: Vec::new() };
    let of_ordinary = nodes.iter().filter(|node| !node.is_final).flat_map(|node| &node.needs);
    let needed: BTreeSet<usize> = of_ordinary.copied().collect();
    let last_ones: Vec<usize> = (0..nodes.len()).filter(|at| !nodes[*at].is_final && !needed.contains(at)).collect();
    let mut edges = Vec::new();
    for (to, node) in nodes.iter().enumerate() {
        edges.extend(node.needs.iter().map(|from| edge(*from, to, false)));
        if node.is_final && !node.needs.iter().any(|need| nodes[*need].is_final) {
            let others = last_ones.iter().filter(|last| !node.needs.contains(last));
            edges.extend(others.map(|from| edge(*from, to, true)));
        }
    }
    edges
}

/// Whether its layout is quick, and small enough to be of use.
pub fn can_be_drawn(nodes: &[Outline]) -> bool {
    if !(1..=NODES_MAX).contains(&nodes.len()) {
        return false;
    }
    let edges = edges_of(nodes);
    if edges.len() > EDGE_LENGTHS_MAX {
        return false;
    }
    let mut columns = vec![0; nodes.len()];
    while let Some(first) = edges.iter().position(|edge| columns[edge.to] <= columns[edge.from]) {
        for edge in &edges[first..] {
            columns[edge.to] = usize::max(columns[edge.to], columns[edge.from] + 1);
        }
    }
    edges.iter().map(|edge| columns[edge.to] - columns[edge.from]).sum::<usize>() <= EDGE_LENGTHS_MAX
}

pub fn lay_out(nodes: &[Outline]) -> Layout {
    let mut edges = edges_of(nodes);
    let graph = placed(nodes.len(), &edges);
    let corner = |at: usize| {
        let centre = graph.node(&at.to_string()).and_then(|node| node.x.zip(node.y)).unwrap_or_default();
        Point { x: centre.0.round() as i32 - NODE_WIDTH / 2, y: centre.1.round() as i32 - NODE_HEIGHT / 2 }
    };
    let corners: Vec<Point> = (0..nodes.len()).map(corner).collect();
    let columns: BTreeSet<i32> = corners.iter().map(|corner| corner.x).collect();
    for edge in &mut edges {
        let (from, to) = (corners[edge.from], corners[edge.to]);
        edge.points.push(Point { x: from.x + NODE_WIDTH, y: from.y + NODE_HEIGHT / 2 });
        let label = graph.edge(&edge.from.to_string(), &edge.to.to_string(), None);
        for bend in label.iter().flat_map(|label| &label.points) {
            let (x, y) = (bend.x.round() as i32 - NODE_WIDTH / 2, bend.y.round() as i32);
            if from.x < x && x < to.x && columns.contains(&x) {
                edge.points.extend([Point { x, y }, Point { x: x + NODE_WIDTH, y }]);
            }
        }
        edge.points.push(Point { x: to.x, y: to.y + NODE_HEIGHT / 2 });
    }
    framed(corners, edges)
}

fn placed(count: usize, edges: &[Edge]) -> Graph<NodeLabel, EdgeLabel> {
    let mut graph = Graph::new();
    for at in 0..count {
        let label = NodeLabel { width: NODE_WIDTH.into(), height: NODE_HEIGHT.into(), ..NodeLabel::default() };
        graph.set_node(at.to_string(), Some(label));
    }
    for edge in edges {
        graph.set_edge(edge.from.to_string(), edge.to.to_string(), Some(EdgeLabel::default()), None);
    }
    let options = LayoutOptions {
        rankdir: RankDir::LR,
        nodesep: 18.0,
        edgesep: 14.0,
        ranksep: 56.0,
        // Nodes then stay in the order of the file, unless another order has fewer crossings.
        tie_keep_first: true,
        ..LayoutOptions::default()
    };
    dagre::layout(&mut graph, Some(options));
    graph
}

/// dagre's own frame leaves out the edges that pass above or below all nodes.
fn framed(mut nodes: Vec<Point>, mut edges: Vec<Edge>) -> Layout {
    let bends = || edges.iter().flat_map(|edge| &edge.points);
    let top = nodes.iter().chain(bends()).map(|point| point.y).min().unwrap_or(0);
    let bottom = nodes.iter().map(|node| node.y + NODE_HEIGHT).chain(bends().map(|point| point.y)).max().unwrap_or(0);
    let right = nodes.iter().map(|node| node.x + NODE_WIDTH).max().unwrap_or(0);
    for point in nodes.iter_mut().chain(edges.iter_mut().flat_map(|edge| &mut edge.points)) {
        point.x += MARGIN;
        point.y += MARGIN - top;
    }
    let size = Point { x: right + 2 * MARGIN, y: bottom - top + 2 * MARGIN };
    Layout { size, node_size: Point { x: NODE_WIDTH, y: NODE_HEIGHT }, nodes, edges }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn graph(needs: impl IntoIterator<Item = Vec<usize>>) -> Vec<Outline> {
        let node = |needs| Outline { id: String::new(), traits: Vec::new(), needs, is_final: false, nodes: Vec::new() };
        needs.into_iter().map(node).collect()
    }

    /// A curve between two points stays within the box that they span.
    fn assert_clear(layout: &Layout) {
        for (number, node) in layout.nodes.iter().enumerate() {
            let overlaps = |from: Point, to: Point| {
                let is_beside = to.x <= node.x || node.x + NODE_WIDTH <= from.x;
                !is_beside && from.y.min(to.y) <= node.y + NODE_HEIGHT && node.y <= from.y.max(to.y)
            };
            for edge in &layout.edges {
                assert!(edge.points.windows(2).all(|pair| pair[0].x < pair[1].x), "{:?}", edge.points);
                assert!(!edge.points.windows(2).any(|pair| overlaps(pair[0], pair[1])), "{:?} {node:?}", edge.points);
            }
            let far_corner = |other: &Point| Point { x: other.x + NODE_WIDTH, y: other.y + NODE_HEIGHT };
            assert!(!layout.nodes[..number].iter().any(|other| overlaps(*other, far_corner(other))), "{node:?}");
            assert!(node.x >= 0 && node.y >= 0 && far_corner(node).y <= layout.size.y, "{node:?}");
        }
    }

    #[test]
    fn no_edge_lies_behind_a_node() {
        assert_clear(&lay_out(&graph([vec![], vec![], vec![1], vec![1], vec![0, 3]])));
        for seed in 0..60 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let count = rng.usize(1..16);
            let mut nodes = graph((0..count).map(|at| (0..at).filter(|_| rng.u8(..4) == 0).collect()));
            nodes[count - 1].is_final = seed % 2 == 0;
            assert!(can_be_drawn(&nodes));
            assert_clear(&lay_out(&nodes));
        }
    }

    #[test]
    fn the_longest_chain_is_drawn_and_a_dense_graph_is_not() {
        let chain = graph((0..NODES_MAX).map(|at| at.checked_sub(1).into_iter().collect()));
        assert!(can_be_drawn(&chain));
        assert_clear(&lay_out(&chain));
        assert!(!can_be_drawn(&graph((0..40).map(|at| (0..at).collect()))));
    }
}

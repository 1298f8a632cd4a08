//! Commands that read a workflow file and run nothing.

use std::path::{Path, PathBuf};

use console::style;
use droveway_proto::v1::Limits;
use droveway_workflow::Outline;

use crate::args::GraphFormat;
use crate::output::{print, table};
use crate::submission::WorkflowFile;
use crate::{Error, Result};

pub fn check(files: &[PathBuf], as_json: bool) -> Result<()> {
    let mut last_error: Option<Error> = None;
    for path in files {
        match WorkflowFile::read(path, &Limits::USUAL).map(|file| file.workflow.nodes().count()) {
            Ok(nodes) if as_json => print(serde_json::json!({"file": path.display().to_string(), "nodes": nodes}))?,
            Ok(nodes) => print(format!("{}: ok, {nodes} node{}", path.display(), if nodes == 1 { "" } else { "s" }))?,
            Err(error) => last_error.replace(error).iter().for_each(Error::print),
        }
    }
    last_error.map_or(Ok(()), Err)
}

pub fn graph(path: &Path, format: GraphFormat) -> Result<()> {
    let nodes = WorkflowFile::read(path, &Limits::USUAL)?.workflow.outline();
    print(match format {
        GraphFormat::Text => table(rows(&nodes, "")),
        GraphFormat::Mermaid => {
            ["flowchart TD".to_owned()].into_iter().chain(mermaid(&nodes, "n", "  ")).collect::<Vec<_>>().join("\n")
        }
    })
}

/// Each node's step: one more than the last step among its needs.
fn steps(nodes: &[Outline]) -> Vec<usize> {
    let (mut steps, mut unknown): (_, Vec<usize>) = (vec![0; nodes.len()], (0..nodes.len()).collect());
    while let Some(&node) = unknown.last() {
        let before = unknown.len();
        unknown.extend(nodes[node].needs.iter().filter(|need| steps[**need] == 0));
        if unknown.len() == before {
            steps[node] = 1 + nodes[node].needs.iter().map(|need| steps[*need]).max().unwrap_or(0);
            unknown.pop();
        }
    }
    steps
}

/// Nodes of one step hang on one stem, as they can run side by side.
fn rows(nodes: &[Outline], indent: &str) -> Vec<Vec<String>> {
    let steps = steps(nodes);
    let mut order: Vec<(bool, usize, &Outline)> =
        nodes.iter().zip(&steps).map(|(node, step)| (node.is_final, *step, node)).collect();
    order.sort_by_key(|(is_final, step, _)| (*is_final, *step));
    let mut all = Vec::new();
    for (rank, side_by_side) in order.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1)).enumerate() {
        all.extend((rank > 0).then(|| vec![format!("{indent}↓")]));
        for (index, (is_final, _, node)) in side_by_side.iter().enumerate() {
            let (stem, below) = match (index == 0, index + 1 == side_by_side.len()) {
                (true, true) => ("●", " "),
                (true, false) => ("┌", "│"),
                (false, false) => ("├", "│"),
                (false, true) => ("└", " "),
            };
            let traits: Vec<&str> = node.traits.iter().copied().chain(is_final.then_some("finally")).collect();
            let needs: Vec<&str> = node.needs.iter().map(|need| nodes[*need].id.as_str()).collect();
            let needs = if needs.is_empty() { String::new() } else { format!("← {}", needs.join(", ")) };
            all.push(vec![
                format!("{indent}{stem} {}", style(&node.id).bold()),
                style(traits.join(", ")).dim().to_string(),
                needs,
            ]);
            all.extend(rows(&node.nodes, &format!("{indent}{below}   ")));
        }
    }
    all
}

/// Mermaid's ids are numbered, as words such as `end` are its own.
fn mermaid(nodes: &[Outline], prefix: &str, indent: &str) -> Vec<String> {
    let mut lines = Vec::new();
    for (index, node) in nodes.iter().enumerate() {
        let id = format!("{prefix}_{index}");
        let traits = node.traits.join(", ");
        if node.is_final && !nodes[index - 1].is_final {
            lines.push(format!("{indent}subgraph {prefix}_finally [\"finally\"]"));
        }
        if node.nodes.is_empty() {
            let (open, close) = if node.traits[0] == "approval" { ("{{", "}}") } else { ("[", "]") };
            lines.push(format!("{indent}{id}{open}\"{}<br/><small>{traits}</small>\"{close}", node.id));
        } else {
            lines.push(format!("{indent}subgraph {id} [\"{} ({traits})\"]", node.id));
            lines.extend(mermaid(&node.nodes, &id, &format!("{indent}  ")));
            lines.push(format!("{indent}end"));
        }
    }
    if nodes.last().is_some_and(|node| node.is_final) {
        lines.push(format!("{indent}end"));
        let needed: std::collections::HashSet<_> =
            nodes.iter().filter(|node| !node.is_final).flat_map(|node| &node.needs).collect();
        let last = (0..nodes.len()).filter(|index| !nodes[*index].is_final && !needed.contains(index));
        lines.extend(last.map(|index| format!("{indent}{prefix}_{index} -.-> {prefix}_finally")));
    }
    for (index, node) in nodes.iter().enumerate() {
        lines.extend(node.needs.iter().map(|need| format!("{indent}{prefix}_{need} --> {prefix}_{index}")));
    }
    lines
}

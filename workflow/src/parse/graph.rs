//! A set of nodes: their names, what each needs, and that no need leads back to itself.

use std::sync::Arc;

use indexmap::IndexSet;

use super::document::{Entry, Item};
use super::reader::{Read, check_name, entries, one_or_many, required};
use super::templates::Templates;
use super::{PROBLEMS_MAX, Parser, Problem, node, suggest};
use crate::definition::Graph;
use crate::expression::{Template, Uses};

impl<'a> Parser<'a> {
    /// A faulty node is noted and passed over, so that one reading reports several.
    pub(super) fn graph(&mut self, item: &'a Item, inputs: &IndexSet<&'a str>) -> Read<Graph> {
        let listed = required(item, "nodes")?;
        let declared = entries(listed)?;
        if declared.is_empty() {
            return Err(Problem::new(&listed.span, "`nodes` is empty"));
        }
        if declared.len() as u64 > self.limits.nodes {
            return Err(Problem::new(
                &listed.span,
                format!("the workflow has {} nodes; the limit is {}", declared.len(), self.limits.nodes),
            ));
        }
        let ids: IndexSet<&str> = declared.iter().map(|entry| entry.key.as_str()).collect();
        let reader = self.reader;
        let templates =
            |needs| Templates { reader, inputs, nodes: &ids, needs, locals: Vec::new(), uses: Uses::default() };

        let (mut nodes, mut all_needs) = (Vec::new(), Vec::new());
        for entry in declared {
            let needs = check_name(&entry.key, &entry.key_span).and_then(|()| self.needs(entry, &ids));
            all_needs.push(needs.clone().unwrap_or_default());
            let node = needs.and_then(|needs| {
                let seen = needs.iter().copied().collect();
                node::read(entry, needs, self.defaults, templates(Some(seen)))
            });
            match node {
                Ok(node) => nodes.push(Arc::new(node)),
                Err(problem) if self.problems.len() + 1 >= PROBLEMS_MAX => return Err(problem),
                Err(problem) => self.problems.push(problem),
            }
        }
        let mut dependents = vec![Vec::new(); declared.len()];
        for (index, needs) in all_needs.iter().enumerate() {
            needs.iter().for_each(|need| dependents[*need].push(index));
        }
        if let Some(cycle) = find_cycle(&all_needs, &dependents) {
            return Err(cycle_problem(&cycle, declared));
        }

        let mut everywhere = templates(None);
        let outputs = item.get("outputs").map(|item| entries(item).and_then(|_| everywhere.value(item))).transpose()?;
        Ok(Graph {
            nodes,
            dependents,
            outputs: outputs.unwrap_or_else(Template::empty_map),
            outputs_use: everywhere.uses,
        })
    }

    fn needs(&self, node: &'a Entry, ids: &IndexSet<&str>) -> Read<Vec<usize>> {
        let index_of = |need: &'a Item| {
            let id = self.reader.fixed(need)?;
            ids.get_index_of(id).ok_or_else(|| {
                Problem::new(&need.span, format!("unknown node `{id}`")).help(suggest(id, ids.iter().copied()))
            })
        };
        let needs: IndexSet<usize> =
            node.value.get("needs").map_or(&[][..], one_or_many).iter().map(index_of).collect::<Read<_>>()?;
        Ok(needs.into_iter().collect())
    }
}

/// Nodes of which each needs the next, and the last needs the first.
fn find_cycle(needs: &[Vec<usize>], dependents: &[Vec<usize>]) -> Option<Vec<usize>> {
    let mut unmet: Vec<usize> = needs.iter().map(Vec::len).collect();
    let mut ready: Vec<usize> = (0..needs.len()).filter(|node| unmet[*node] == 0).collect();
    while let Some(node) = ready.pop() {
        for dependent in &dependents[node] {
            unmet[*dependent] -= 1;
            if unmet[*dependent] == 0 {
                ready.push(*dependent);
            }
        }
    }
    // Every node that is left needs another that is left, so following needs must come round.
    let mut node = unmet.iter().position(|count| *count > 0)?;
    let mut trail = IndexSet::new();
    while trail.insert(node) {
        node = *needs[node].iter().find(|need| unmet[**need] > 0)?;
    }
    Some(trail.into_iter().skip_while(|seen| *seen != node).collect())
}

fn cycle_problem(cycle: &[usize], declared: &[Entry]) -> Problem {
    const SHOWN_MAX: usize = 12;
    let first = &declared[cycle[0]];
    let mut names: Vec<&str> = cycle.iter().take(SHOWN_MAX).map(|node| declared[*node].key.as_str()).collect();
    names.extend((cycle.len() > SHOWN_MAX).then_some("…").into_iter().chain([first.key.as_str()]));
    let span = first.value.get("needs").map_or(&first.key_span, |needs| &needs.span);
    Problem::new(span, format!("these nodes need each other in a cycle: {}", names.join(" → ")))
        .help("remove one of those needs")
}

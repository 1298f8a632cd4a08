//! A set of nodes: their names, what each needs, and that no need leads back to itself.

use std::sync::Arc;

use indexmap::IndexSet;

use super::document::{Entry, Item};
use super::reader::{Read, Reader, check_name, entries, flag, one_or_many, optional, required};
use super::settings::Settings;
use super::templates::Templates;
use super::{PROBLEMS_MAX, Parser, Problem, suggest};
use crate::definition::Graph;
use crate::expression::{Template, Uses};

/// What a graph takes from its file and from the node around it.
#[derive(Clone)]
pub struct Setting<'a> {
    pub inputs: Option<IndexSet<&'a str>>,
    pub depth: usize,
    pub locals: Vec<&'static str>,
    pub defaults: Settings,
    pub fail_fast: bool,
}

impl<'a> Setting<'a> {
    /// For a place that needs none of the `nodes`.
    pub fn templates<'s>(&'s self, reader: Reader<'a>, nodes: &'s IndexSet<&'a str>) -> Templates<'a, 's> {
        let inputs = self.inputs.as_ref();
        let depth = self.depth;
        let locals = self.locals.clone();
        Templates {
            reader,
            inputs,
            depth,
            nodes,
            needs: Default::default(),
            all_before: 0,
            is_final: false,
            locals,
            uses: Uses::default(),
        }
    }
}

impl<'a> Parser<'a, '_, '_> {
    /// A faulty node is noted and passed over, so that one reading reports several.
    pub(super) fn graph(&mut self, item: &'a Item, mut setting: Setting<'a>) -> Read<Graph> {
        setting.fail_fast = optional(item, "fail_fast", flag)?.unwrap_or(setting.fail_fast);
        let (declared, ordinary) = self.declared(item)?;
        let mut ids = IndexSet::new();
        if let Some(twice) = declared.iter().find(|entry| !ids.insert(entry.key.as_str())) {
            return Err(Problem::new(&twice.key_span, format!("`{}` is in both `nodes` and `finally`", twice.key)));
        }

        let mut nodes = Vec::new();
        let mut all_needs = Vec::new();
        for (index, entry) in declared.iter().enumerate() {
            let is_final = index >= ordinary;
            let needs =
                check_name(&entry.key, &entry.key_span).and_then(|()| self.needs(entry, &ids)).and_then(|needs| {
                    match needs.iter().find(|need| !is_final && **need >= ordinary) {
                        Some(need) => Err(Problem::new(
                            &entry.key_span,
                            format!("`{}` cannot need `{}`, which runs last", entry.key, ids[*need]),
                        )),
                        None => Ok(needs),
                    }
                });
            all_needs.push(needs.clone().unwrap_or_default());
            let node = needs.and_then(|needs| {
                let seen = needs.iter().copied().collect();
                let all_before = if is_final { ordinary } else { 0 };
                self.node(
                    entry,
                    needs,
                    &setting,
                    Templates { needs: seen, all_before, is_final, ..setting.templates(self.reader, &ids) },
                )
            });
            match node {
                Ok(node) => nodes.push(Arc::new(node)),
                Err(problem) if self.problems.len() + 1 >= PROBLEMS_MAX || self.shared.must_stop => {
                    return Err(problem);
                }
                Err(problem) => self.problems.push(problem),
            }
        }
        let mut dependents = vec![Vec::new(); declared.len()];
        for (index, needs) in all_needs.iter().enumerate() {
            needs.iter().for_each(|need| dependents[*need].push(index));
        }
        if let Some(cycle) = find_cycle(&all_needs, &dependents) {
            return Err(cycle_problem(&cycle, &declared));
        }

        let mut everywhere = Templates { all_before: ids.len(), ..setting.templates(self.reader, &ids) };
        let outputs = optional(item, "outputs", |item| entries(item).and_then(|_| everywhere.value(item)))?;
        Ok(Graph {
            nodes,
            ordinary,
            dependents,
            fail_fast: setting.fail_fast,
            outputs: outputs.unwrap_or_else(Template::empty_map),
            outputs_use: everywhere.uses,
            artifacts: optional(item, "artifacts", |item| self.index_of(item, &ids))?,
        })
    }

    /// The nodes and then those of `finally`, and how many the former are.
    fn declared(&mut self, item: &'a Item) -> Read<(Vec<&'a Entry>, usize)> {
        let listed = required(item, "nodes")?;
        let ordinary = entries(listed)?;
        if ordinary.is_empty() {
            return Err(Problem::new(&listed.span, "`nodes` is empty"));
        }
        let declared: Vec<_> = ordinary.iter().chain(optional(item, "finally", entries)?.unwrap_or_default()).collect();
        self.shared.nodes += declared.len() as u64;
        if self.shared.nodes > self.shared.limits.nodes {
            self.shared.must_stop = true;
            return Err(Problem::new(
                &listed.span,
                format!("the workflow has {} nodes; the limit is {}", self.shared.nodes, self.shared.limits.nodes),
            ));
        }
        Ok((declared, ordinary.len()))
    }

    fn index_of(&self, node: &'a Item, ids: &IndexSet<&str>) -> Read<usize> {
        let id = self.reader.fixed(node)?;
        ids.get_index_of(id).ok_or_else(|| {
            Problem::new(&node.span, format!("unknown node `{id}`")).help(suggest(id, ids.iter().copied()))
        })
    }

    fn needs(&self, node: &'a Entry, ids: &IndexSet<&str>) -> Read<Vec<usize>> {
        let index_of = |need| self.index_of(need, ids);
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

fn cycle_problem(cycle: &[usize], declared: &[&Entry]) -> Problem {
    const SHOWN_MAX: usize = 12;
    let first = &declared[cycle[0]];
    let mut names: Vec<&str> = cycle.iter().take(SHOWN_MAX).map(|node| declared[*node].key.as_str()).collect();
    names.extend((cycle.len() > SHOWN_MAX).then_some("…").into_iter().chain([first.key.as_str()]));
    let span = first.value.get("needs").map_or(&first.key_span, |needs| &needs.span);
    Problem::new(span, format!("these nodes need each other in a cycle: {}", names.join(" → ")))
        .help("remove one of those needs")
}

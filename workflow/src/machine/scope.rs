//! What the expressions of one piece of work can see.

use std::sync::Arc;

use minijinja::Value;

use super::Record;
use super::files::Mount;
use crate::data::Loaded;
use crate::expression::Uses;
use crate::{Data, Failure};

/// A node that has ended: its index in its graph, its id and its record.
pub(super) type Seen = (usize, Arc<str>, Arc<Record>);

#[derive(Clone)]
pub(super) struct Scope {
    pub run: Value,
    /// Of each graph from the outermost to this one.
    pub inputs: Arc<[Data]>,
    /// In the order of their indices.
    pub nodes: Arc<[Seen]>,
    pub item: Option<(Value, usize)>,
    /// With the number of the round.
    pub state: Option<(Data, usize)>,
    /// What the graph passes down for `/in`.
    pub mounts: Arc<[Mount]>,
    /// The list for `/in`, where all items of a map share one.
    pub shared_files: Option<Data>,
    /// Where they do not, the mounts that are the same for all of them.
    pub shared_mounts: Option<Arc<[Mount]>>,
    /// Those of one evaluation, or those that all items of a map read.
    pub loaded: Loaded,
    pub lineage: u64,
    /// It is part of work that runs again on request.
    pub skips_cache: bool,
}

impl Scope {
    pub fn large_values<'a>(&'a self, uses: &'a Uses) -> impl Iterator<Item = &'a Data> {
        let outputs = uses.outputs.iter().filter_map(|index| self.node(*index)?.2.output.as_ref());
        uses.inputs.iter().filter_map(|depth| self.inputs.get(*depth)).chain(outputs).chain(self.used_state(uses))
    }

    fn used_state(&self, uses: &Uses) -> Option<&Data> {
        self.state.as_ref().filter(|_| uses.locals.contains("state")).map(|(state, _)| state)
    }

    pub fn node(&self, index: usize) -> Option<&Seen> {
        self.nodes.binary_search_by_key(&index, |node| node.0).ok().map(|at| &self.nodes[at])
    }

    pub fn names(&self, uses: &Uses) -> Result<Vec<(&'static str, Value)>, Failure> {
        let mut nodes = Vec::new();
        for (index, id, record) in uses.nodes.iter().filter_map(|index| self.node(*index)) {
            let output = record
                .output
                .as_ref()
                .filter(|_| uses.outputs.contains(index))
                .map(|data| data.value(&self.loaded))
                .transpose()?;
            let error = record.error.as_ref().map(|error| Value::from_pairs(error_fields(error)));
            let result =
                [("status", record.status.name().into()), ("output", Value::from(output)), ("error", error.into())];
            nodes.push((Value::from(id.clone()), Value::from_pairs(result)));
        }
        let mut names = vec![("run", self.run.clone()), ("nodes", Value::from_pairs(nodes))];
        if let Some(inputs) = self.inputs.last().filter(|_| uses.inputs.contains(&(self.inputs.len() - 1))) {
            names.push(("inputs", inputs.value(&self.loaded)?));
        }
        names.extend(self.item.iter().flat_map(|(item, index)| [("item", item.clone()), ("index", (*index).into())]));
        names.extend(self.state.as_ref().map(|(_, round)| ("iteration", (*round).into())));
        names.extend(
            self.used_state(uses).map(|data| data.value(&self.loaded)).transpose()?.map(|state| ("state", state)),
        );
        Ok(names)
    }

    /// The lineage of an item, from its JSON. Store format 1 also has records that hash the usual spelling of its numbers.
    pub fn lineage_of_item(&self, json: &str, recorded: Option<u64>) -> u64 {
        let own = self.lineage_with(&format!("item {json}"));
        let is_its_own_too = |recorded: &u64| {
            let usual = || serde_json::from_str::<serde_json::Value>(json).unwrap_or_default().to_string();
            *recorded == own || *recorded == self.lineage_with(json) || *recorded == self.lineage_with(&usual())
        };
        recorded.filter(is_its_own_too).unwrap_or(own)
    }

    /// The lineage of work that is given this value.
    pub fn lineage_with(&self, value: &str) -> u64 {
        super::record::hash(self.lineage.to_le_bytes().into_iter().chain(value.bytes()))
    }
}

pub(super) fn error_fields(error: &Failure) -> [(&'static str, Value); 3] {
    [
        ("code", error.code.clone().into()),
        ("message", error.message.clone().into()),
        ("exit_code", error.exit_code.into()),
    ]
}
